"""Plain HTTP requests to the tests' own servers, and fuzzing them from their schemas."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection

from hypothesis import given
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from tests.fuzz import mutating

JSON = {"Content-Type": "application/json"}


def send(url, path, body=None, headers=JSON):
    """The status and the answer. `body` is bytes or a JSON value, and None makes it a GET."""
    content = json.dumps(body).encode() if isinstance(body, dict | list) else body
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def free_port(count=1):
    """The first of `count` free ports in a row, below those that the system hands out."""
    for port in range(20_000 + hash(object()) % 10_000, 32_000):
        try:
            for one in range(port, port + count):
                socket.create_server(("127.0.0.1", one)).close()
        except OSError:
            continue
        return port
    raise AssertionError("No port is free.")


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def fuzz(url, adapt=lambda path, body: body, examples=25):
    """Call every route with bodies from its schema, whole and then damaged. Returns the statuses
    by route. No answer may be a 5xx, and each refusal must give a cause."""
    statuses = {}
    for path, methods in send(url, "/openapi.json")[1]["paths"].items():
        (route,) = methods.values()
        seen = statuses[path] = set()
        names = {
            entry["name"]: entry["schema"].get("enum", ["1"])[0] for entry in route["parameters"]
        }
        if "requestBody" not in route:
            seen.add(send(url, path.format(**names))[0])
            continue
        schema = route["requestBody"]["content"]["application/json"]["schema"]
        _fuzz_route(url, path.format(**names), from_schema(schema), adapt, seen, examples)
    return statuses


def _fuzz_route(url, path, bodies, adapt, seen, examples):
    @mutating.examples(examples)
    @given(st.data())
    def check(data):
        body = data.draw(bodies)
        for damages in 0, 1, 1:
            sent = adapt(path, body)
            if damages:
                sent = data.draw(mutating.mutated(sent, ANYTHING | mutating.scalars) | ANYTHING)
            status, answer = send(url, path, json.dumps(sent).encode())
            assert status == 200 or (400 <= status < 500 and answer["error"]), (sent, answer)
            seen.add(status)

    check()
