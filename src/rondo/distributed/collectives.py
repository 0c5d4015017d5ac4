"""Several learners that each take a share of every minibatch, and add up their gradients."""

import json
import socket
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo.errors import RondoError
from rondo.learning.gradients import Gradients
from rondo.learning.means import Means, Number, as_number, read
from rondo.learning.optimisers import Optimiser
from rondo.maths.trees import Array, Columns

dist: Any = torch.distributed  # It declares no types for its stores and groups.
_TIME_TO_CONNECT = timedelta(seconds=30)  # Every learner is running by then.
_NO_LIMIT = timedelta(days=20)  # Its milliseconds fit in 32 bits.


class LearnerLost(RondoError):
    """Another learner has died, hung or disconnected."""


def create_store(host: str, size: int) -> tuple[Any, int]:
    """The rendezvous store and its port. The socket is made here, since torch's own would listen
    on every interface."""
    if sys.platform == "win32":  # Torch is built without libuv there, and takes no socket.
        store = dist.TCPStore(host, 0, size, True, wait_for_workers=False, use_libuv=False)
        return store, store.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        host, port, size, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return store, port


def connect_to_store(host: str, port: int, size: int) -> Any:
    """A further learner's connection to the store that `create_store` made."""
    try:
        return dist.TCPStore(
            host, port, size, False, _TIME_TO_CONNECT, use_libuv=sys.platform != "win32"
        )
    except RuntimeError as error:
        raise RondoError(
            f"A learner cannot reach the main process at {host}:{port} ({error}). Allow "
            "connections between the nodes, or use num_learners=1."
        ) from None


class ProcessGroup:
    """One learner's Gloo and NCCL process groups. They are private, so torch's default group stays
    free for the user, and one process can hold several runs."""

    def __init__(self, store: Any, rank: int, size: int, host: str) -> None:
        self.rank, self.size, self._store = rank, size, store
        gloo = dist.ProcessGroupGloo
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=host)]
        options._timeout = _TIME_TO_CONNECT
        try:
            self._groups = {"cpu": gloo(dist.PrefixStore("gloo", store), rank, size, options)}
        except RuntimeError as error:
            raise LearnerLost(f"The learners could not connect to each other ({error}).") from None
        self.set_timeout(None)

    def set_timeout(self, seconds: float | None) -> None:
        """Set how long an exchange waits for the other learners before it raises `LearnerLost`."""
        limit = _NO_LIMIT.total_seconds()
        self._groups["cpu"].set_timeout(timedelta(seconds=min(seconds or limit, limit)))

    def all_reduce(self, values: Tensor) -> None:
        """Replace `values` with its sum over all learners."""
        kind = values.device.type
        if kind != "cpu":
            # Gloo notices a learner that has left. NCCL would wait.
            self.all_reduce(torch.zeros(1))
        if kind not in self._groups:
            store = dist.PrefixStore("nccl", self._store)
            self._groups[kind] = dist.ProcessGroupNCCL(store, self.rank, self.size)
        try:
            self._groups[kind].allreduce([values]).wait()
        except RuntimeError as error:
            raise LearnerLost(str(error)) from None

    def gather(self, value: Any) -> list[Any]:
        """Every learner's JSON value."""
        text = json.dumps(value).encode()
        lengths = torch.zeros(self.size, dtype=torch.int64)
        lengths[self.rank] = len(text)
        self.all_reduce(lengths)
        rows = np.zeros((self.size, int(lengths.max())), np.uint8)
        rows[self.rank, : len(text)] = np.frombuffer(text, np.uint8)
        self.all_reduce(torch.from_numpy(rows))
        return [json.loads(row.tobytes().rstrip(b"\0")) for row in rows]

    def close(self) -> None:
        """Disconnect. The others notice at once, even if a traceback still holds this object."""
        self._groups.clear()


class SharedGradients:
    """The gradient of a minibatch of which each learner computes a share.

    A loss is a mean over the rows that count. So the mean of the shares' gradients, weighted by
    those rows, is the gradient that one learner would get.
    """

    def __init__(
        self,
        process_group: ProcessGroup,
        optimisers: Sequence[Optimiser],
        local: Gradients,
        batch: Columns,
    ) -> None:
        self._local, self._optimisers, self._process_group = local, optimisers, process_group
        self._counts = batch["loss_mask"].reshape(len(batch["loss_mask"]), -1).sum(axis=1)
        self._means, self._weight = Means(), 0.0

    def compute(self, rows: Array) -> Number:
        """Compute the gradient of these rows' loss together, and return that loss."""
        share = rows[self._process_group.rank :: self._process_group.size]
        weight = float(self._counts[share].sum() / self._counts[rows].sum())
        # A learner with no share still computes a gradient, which keeps its generator in step.
        loss = self._local.compute(share if len(share) else rows[:1])
        metrics = self._local.take_metrics()
        if weight:
            self._means.add(metrics, weight)
            self._weight += weight
        gradients = [optimiser.get_gradient() for optimiser in self._optimisers]
        total = torch.cat([*gradients, gradients[0].new_zeros(1) + loss]) * weight
        self._process_group.all_reduce(total)
        start = 0
        for optimiser in self._optimisers:
            optimiser.set_gradient(total[start : start + optimiser.size])
            start += optimiser.size
        return as_number(total[-1])

    def take_metrics(self) -> dict[str, Number]:
        """The means over all learners since the last call."""
        means = Means()
        for metrics, weight in self._process_group.gather([read(self._means.take()), self._weight]):
            means.add(metrics, weight)
        self._weight = 0.0
        return means.take()
