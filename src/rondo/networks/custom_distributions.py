"""A module's own `distribution`, adapted to the actions that Rondo stores."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    ComposeTransform,
    Distribution,
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
    kl_divergence,
)

from rondo.errors import ConfigError
from rondo.maths.trees import Tree, map_tree
from rondo.networks.actions import ActionLayout


class JoinedDistribution:
    """Several distributions as one. Row i is row `order[i]` of their rows laid end to end."""

    def __init__(self, parts: Sequence[Any], sizes: list[int], order: Tensor) -> None:
        self.parts, self._sizes, self._order = parts, sizes, order

    def _join(self, values: Sequence[Tree]) -> Tree:
        trees = [tuple(value) if isinstance(value, list) else value for value in values]
        return map_tree(lambda *parts: torch.cat(parts)[self._order], *trees)

    def sample(self) -> Tree:
        """An action for each row."""
        return self._join([part.sample() for part in self.parts])

    @property
    def mode(self) -> Tree:
        """The likeliest action of each row."""
        return self._join([_mode(part) for part in self.parts])

    def log_prob(self, actions: Tree) -> Tensor:
        """The log-probability of each row's action."""
        # The parts may have rows that were left out. Any valid action serves for those.
        source = self._order.new_zeros(sum(self._sizes))
        source[self._order] = torch.arange(len(self._order), device=source.device)
        values: Tensor = self._join(
            [
                _sum_per_row(part, part.log_prob(map_tree(lambda a, rows=rows: a[rows], actions)))
                for part, rows in zip(self.parts, source.split(self._sizes), strict=True)  # type: ignore[no-untyped-call]
            ]
        )
        return values

    def with_mask(self, mask: Tensor) -> "JoinedDistribution":
        """The same without the options that `mask` forbids, in the parts that can be masked."""
        whole = mask.new_ones(sum(self._sizes), mask.shape[1]).index_copy(0, self._order, mask)
        pairs = zip(self.parts, whole.split(self._sizes), strict=True)  # type: ignore[no-untyped-call]
        return JoinedDistribution([_masked(*pair) for pair in pairs], self._sizes, self._order)

    def entropy(self) -> Tensor | None:
        """Each row's entropy, if the parts have one."""
        values = [_entropy(part) for part in self.parts]
        return None if values[0] is None else self._join(values)

    def kl(self, other: "JoinedDistribution") -> Tensor | None:
        """KL(self || other) for each row, if the parts have it in closed form."""
        values = [_kl(*pair) for pair in zip(self.parts, other.parts, strict=True)]
        return None if values[0] is None else self._join(values)


class CustomDistribution:
    """A module's `distribution`, which takes and gives actions as `ActionDistribution` does."""

    def __init__(self, layout: ActionLayout, given: Any, mask: Tensor | None, owner: str) -> None:
        self.layout, self._owner = layout, owner
        self.given = given if mask is None else _masked(given, mask)

    def sample(self) -> Tensor:
        """A matrix of actions, drawn with torch's global generator."""
        return self._as_matrix(self.given.sample(), "sample()")

    @property
    def mode(self) -> Tensor:
        """The matrix of the likeliest actions."""
        try:
            return self._as_matrix(_mode(self.given), "mode")
        except NotImplementedError:
            raise ConfigError(
                f"The distribution of {self._owner} has no `mode`, which greedy acting needs. "
                "Define that property in a subclass."
            ) from None

    def _as_matrix(self, actions: Tree, source: str) -> Tensor:
        try:
            return self.layout.to_matrix(actions)
        except ValueError as error:
            raise ConfigError(
                f"The distribution of {self._owner} must give actions of {self.layout.space}, with "
                f"a leading row axis, but its {source} gave {error}."
            ) from None

    def log_prob(self, actions: Tensor) -> Tensor:
        """The log-probability of each row's action."""
        values = _sum_per_row(self.given, self.given.log_prob(self.layout.to_structure(actions)))
        return self._checked(values, len(actions), "log_prob(actions)")

    def entropy(self) -> Tensor:
        """Each row's entropy. Without a closed form it is -log p(a) of a fresh sample, with the
        gradient -E[(log p - baseline) grad log p]."""
        if (values := _entropy(self.given)) is not None:
            return self._checked(values, None, "entropy()")
        logp = self.log_prob(self.sample().detach())
        fixed = logp.detach()
        return -fixed - (fixed - fixed.mean()) * (logp - fixed)

    def kl(self, other: "CustomDistribution") -> Tensor | None:
        """KL(self || other) for each row, or None if there is no closed form."""
        values = _kl(self.given, other.given)
        return None if values is None else self._checked(values, None, "kl(other)")

    def _checked(self, values: Any, rows: int | None, source: str) -> Tensor:
        if not isinstance(values, Tensor) or values.ndim != 1 or rows not in (None, len(values)):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else repr(values)
            raise ConfigError(
                f"The distribution of {self._owner} gave {found} for {source}. It must give one "
                "number for each row: sum over the parts of an action."
            )
        return values


def _masked(distribution: Any, mask: Tensor) -> Any:
    """The distribution under an action mask. One that cannot be masked is returned unchanged, and
    the actions that it draws are checked later."""
    if hasattr(distribution, "with_mask"):
        return distribution.with_mask(mask)
    if type(distribution) is Independent:
        base = _masked(distribution.base_dist, mask)
        return Independent(base, distribution.reinterpreted_batch_ndims)
    if type(distribution) is Categorical and distribution.logits.shape[1:].numel() == mask.shape[1]:
        logits = distribution.logits
        return Categorical(logits=logits.masked_fill(~mask.reshape(logits.shape), -torch.inf))
    return distribution


def _sum_per_row(distribution: Any, values: Any) -> Any:
    """One number for each row. Torch's distributions give one for each part of an action."""
    is_by_part = isinstance(distribution, Distribution) and values.ndim > 1
    return values.flatten(1).sum(1) if is_by_part else values


def _mode(distribution: Any) -> Tree:
    """The greedy action, also for those of torch's distributions that lack a `mode`."""
    inherited = getattr(type(distribution), "mode", None)
    if inherited is Independent.mode:
        return _mode(distribution.base_dist)
    if inherited is Bernoulli.mode:  # Which is NaN at even odds.
        return (distribution.probs > 0.5).float()
    if inherited is Distribution.mode and isinstance(distribution, TransformedDistribution):
        return ComposeTransform(distribution.transforms)(_mode(distribution.base_dist))
    if inherited is Distribution.mode and isinstance(distribution, MixtureSameFamily):
        modes = _mode(distribution.component_distribution)
        heaviest = distribution.mixture_distribution.mode
        axis = heaviest.ndim
        index = heaviest[(..., *[None] * (modes.ndim - axis))].expand_as(modes)
        return modes.gather(axis, index).select(axis, 0)
    mode = distribution.mode
    return mode() if callable(mode) else mode


def _entropy(distribution: Any) -> Any:
    try:
        method = getattr(distribution, "entropy", None)
        return None if method is None else _sum_per_row(distribution, method())
    except NotImplementedError:
        return None


def _kl(one: Any, other: Any) -> Any:
    try:
        if hasattr(one, "kl"):
            return one.kl(other)
        if isinstance(one, Distribution):
            return _sum_per_row(one, kl_divergence(one, other))
        return None
    except NotImplementedError:
        return None
