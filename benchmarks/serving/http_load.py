"""A load generator that is far cheaper than the servers that it calls."""

import json
import selectors
import socket
import time
from typing import Any, NamedTuple

import numpy as np


class Load(NamedTuple):
    rate: float  # Requests a second.
    p99_ms: float


def request_bytes(path: str, body: Any = None) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


def _is_whole(response: bytes) -> bool:
    head, found, body = response.partition(b"\r\n\r\n")
    if not found or len(body) < int(head.split(b"content-length: ")[1].split(b"\r")[0]):
        return False
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(response.decode())
    return True


def measure(port: int, requests: list[bytes], seconds: float) -> Load:
    """A client for each request, which sends it again as soon as it has the answer."""
    waits, selector = [], selectors.DefaultSelector()
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in requests]
    began = time.perf_counter()
    for connection, request in zip(connections, requests, strict=True):
        selector.register(connection, selectors.EVENT_READ, [request, time.perf_counter(), b""])
        connection.sendall(request)
    while selector.get_map():
        for key, _ in selector.select():
            connection, client = key.fileobj, key.data
            if not (piece := connection.recv(2**16)):
                raise RuntimeError("The server closed the connection.")
            client[2] += piece
            if _is_whole(client[2]):
                waits.append((now := time.perf_counter()) - client[1])
                client[1:] = now, b""
                if now < began + seconds:
                    connection.sendall(client[0])
                else:
                    selector.unregister(connection).fileobj.close()
    return Load(len(waits) / (time.perf_counter() - began), 1e3 * float(np.quantile(waits, 0.99)))
