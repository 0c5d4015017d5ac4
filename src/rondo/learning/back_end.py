"""The choice between torch and compiled kernels for a learner's loss and layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from rondo.fused import gate
from rondo.fused.autograd import FusedCritics, FusedLayers
from rondo.fused.loss import FusedLoss
from rondo.networks.policy_network import stand_ins


class BackEnd:
    """The part of a learner that runs as kernels: its whole `loss`, or else its layers."""

    def __init__(self) -> None:
        self.loss: FusedLoss | None = None
        self._layers: dict[nn.Module, FusedLayers | FusedCritics] = {}
        self.is_reviewed = self._is_paused = False

    @property
    def has_kernels(self) -> bool:
        """Whether kernels compute the loss or any layers."""
        return self.loss is not None or bool(self._layers)

    def choose(self, learner: Any) -> None:
        """Use kernels for the loss, or else the layers, where they are sure to match torch."""
        self._drop_loss(learner)
        self.loss, self._is_paused = gate.fuse(learner), False
        self._layers = {} if self.loss else gate.fuse_layers(learner)

    def _drop_loss(self, learner: Any) -> None:
        self.loss = learner.runtime.targets.buffers = None
        for adam in learner.runtime.adams:
            adam.kernel = None

    def review(self, learner: Any) -> None:
        """Choose again if a network has changed before this iteration's first update. If a user's
        code changes later, as an episode hook may do at any step, torch finishes the iteration."""
        if not self.is_reviewed:
            self.is_reviewed = True
            traced: list[Any] = self.loss.programs if self.loss else [*self._layers.values()]
            if self._is_paused or not all(one.watch.holds() for one in traced):
                self.choose(learner)
        elif self.loss and any(program.is_stale for program in self.loss.programs):
            self._drop_loss(learner)
            self._is_paused = True

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """A context in which the networks' layers run as kernels."""
        token = stand_ins.set(self._layers)
        try:
            yield
        finally:
            stand_ins.reset(token)
