"""The gradients of an on-policy batch's minibatches."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

from rondo.learning.devices import CPU
from rondo.learning.means import Means, Number
from rondo.maths.trees import Array, Columns, take
from rondo.networks.module import rows_of
from rondo.networks.tensors import to_tensors


class Gradients(Protocol):
    """A source of gradients on one batch, which it leaves in the optimisers unapplied."""

    def compute(self, rows: Array) -> Number:
        """Compute the gradient of these rows' loss, and return that loss."""

    def take_metrics(self) -> dict[str, Number]:
        """The means of the loss's metrics since the last call."""


class Autograd:
    """Gradients by torch, from a learner's `backward`. The batch goes to a GPU once."""

    def __init__(
        self, backward: Callable[[Columns], Any], batch: Columns, device: torch.device
    ) -> None:
        self._backward, self._device, self._means = backward, device, Means()
        self._batch = batch if device == CPU else to_tensors(batch, device)

    def compute(self, rows: Array) -> Number:
        """Compute the gradient of these rows' loss, and return that loss."""
        if self._device == CPU:  # NumPy gathers small batches faster.
            minibatch = to_tensors(take(self._batch, rows))
        else:
            minibatch = rows_of(self._batch, to_tensors(rows, self._device))
        loss, metrics, _ = self._backward(minibatch)
        self._means.add({**metrics, "total_loss": loss})
        return loss

    def take_metrics(self) -> dict[str, Number]:
        """The means of the loss's metrics since the last call."""
        return self._means.take()
