"""The statistics that make learning independent of the env's units.

They sit inside a network: it takes raw observations and gives values in the env's units, while its
layers see and predict numbers of about 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rondo.envs.spaces import Space, channel_axis, is_image, space_tree
from rondo.maths.scaling import COUNT, LIMIT, MEAN, NON_BINARY, SQUARES, add_rows, standardise
from rondo.maths.trees import Array, State, Tree, from_leaves, leaves
from rondo.networks.recurrent import History

CLIP = 10.0
NO_TRANSFORM = np.zeros((0, 0), np.float32)


class _BoxStatistics:
    """The statistics of one Box of floats: per channel for an image, and otherwise per entry."""

    def __init__(self, box: spaces.Box) -> None:
        self.shape = list(box.shape)
        self._channels = channel_axis(box.shape) if is_image(box) else None
        if self._channels is not None:
            self.shape = [n if axis == self._channels else 1 for axis, n in enumerate(box.shape)]
        self.moments = np.zeros((4, math.prod(self.shape)))
        self.transform = np.zeros((3, math.prod(self.shape)), np.float32)

    def add(self, rows: Array) -> None:
        if self._channels is not None:
            rows = np.moveaxis(rows, 1 + self._channels, -1)
        add_rows(
            self.moments, np.ascontiguousarray(rows, np.float32).reshape(-1, self.moments.shape[1])
        )

    def refresh(self, is_on: bool) -> None:
        mean, moments = self.moments[MEAN], self.moments
        deviation = np.sqrt(moments[SQUARES].clip(0) / np.maximum(moments[COUNT], 1))
        # A feature that has not varied beyond float32's rounding tells nothing yet.
        factor = np.divide(
            1, deviation, np.zeros_like(mean), where=deviation > 1e-6 * abs(mean) + 1e-30
        )
        # Flags, masks and one-hot choices are well scaled as they are, however rare.
        scaled = (moments[NON_BINARY] > 0) & is_on
        self.transform[:LIMIT] = np.where(scaled, mean, 0), np.where(scaled, factor, 1)
        self.transform[LIMIT] = CLIP if is_on else np.finfo(np.float32).max


def _is_plain(obs: Tree) -> bool:
    """Whether it is a float32 CPU tensor that needs no gradient and is not being traced."""
    return (
        type(obs) is Tensor
        and obs.dtype == torch.float32
        and obs.device.type == "cpu"
        and not (obs.requires_grad or torch.compiler.is_compiling())
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    )


class Standardised(NamedTuple):
    """Observations that are standardised elsewhere, and that the normaliser only unwraps."""

    obs: Tree


class ObservationNormaliser:
    """(x - mean) / deviation for each float of an observation, clipped to 10, by the moments of all
    that has been learnt from. It is a forward pre-hook of the layers that read observations."""

    def __init__(self, space: Space) -> None:
        parts = leaves(space_tree(space))
        self._leaves = {
            index: _BoxStatistics(part)
            for index, part in enumerate(parts)
            if isinstance(part, spaces.Box) and part.dtype.kind == "f"
        }
        self._shapes = [part.shape for part in parts]
        self._joined: Array | None = None
        # One kernel call costs a fraction of torch's four, which small networks would notice.
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and self._leaves
        self._vector = self._leaves[0].transform if is_vector else None
        self.is_on = True  # False in a policy that was trained without one.
        self._refresh()

    def _refresh(self) -> None:
        self._tensors: dict[torch.device, dict[int, Tensor]] = {}
        for leaf in self._leaves.values():
            leaf.refresh(self.is_on)
        self._refresh_joined()

    def _refresh_joined(self) -> None:
        if self._joined is None:
            return
        start = 0
        for index, shape in enumerate(self._shapes):
            if leaf := self._leaves.get(index):
                whole = np.broadcast_to(leaf.transform.reshape(3, *leaf.shape), (3, *shape))
                self._joined[:, start : start + math.prod(shape)] = whole.reshape(3, -1)
            start += math.prod(shape)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}

    @property
    def transform(self) -> Array:
        """The argument of `standardise` for all leaves, flat and joined. It changes in place."""
        if self._vector is not None:
            return self._vector
        if self._joined is None:
            neutral = np.array([[0], [1], [np.finfo(np.float32).max]], np.float32)
            self._joined = neutral.repeat(sum(map(math.prod, self._shapes)), axis=1)
            self._refresh_joined()
        return self._joined

    @property
    def has_counted(self) -> bool:
        """Whether it has statistics of any observation."""
        return any(leaf.moments[COUNT].any() for leaf in self._leaves.values())

    def update(self, obs: Tree) -> None:
        """Count a batch of observations."""
        if self.is_on and len((parts := leaves(obs))[0]):
            for index, leaf in self._leaves.items():
                leaf.add(parts[index])
            self._refresh()

    def attach(self, module: nn.Module) -> None:
        """Have a module's first argument standardised."""
        if not any(
            isinstance(hook, ObservationNormaliser) for hook in module._forward_pre_hooks.values()
        ):
            module.register_forward_pre_hook(self)

    def __call__(self, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.standardise(arguments[0]), *arguments[1:]

    def standardise(self, obs: Tree) -> Tree:
        """A tree of tensors as the layers read it."""
        if isinstance(obs, Standardised):
            return obs.obs
        if isinstance(obs, History):
            return obs.map(self.standardise)
        if self._vector is not None and _is_plain(obs) and obs.shape[1:] == self._vector.shape[1:]:
            return torch.from_numpy(standardise(obs.contiguous().numpy(), self._vector))
        parts = leaves(obs)
        device = parts[0].device
        if (tensors := self._tensors.get(device)) is None:
            tensors = {
                index: torch.from_numpy(leaf.transform.reshape(3, *leaf.shape)).to(device)
                for index, leaf in self._leaves.items()
            }
            if not torch.compiler.is_compiling():
                self._tensors[device] = tensors
        for index, (shift, factor, limit) in tensors.items():
            parts[index] = ((parts[index] - shift) * factor).clamp(-limit, limit)
        return from_leaves(obs, parts)

    def snapshot(self) -> Any:
        """The statistics to send to a runner's copy, as views."""
        return self.is_on, [(leaf.moments, leaf.transform) for leaf in self._leaves.values()]

    def load_snapshot(self, snapshot: Any) -> None:
        """Take what `snapshot` gave."""
        self.is_on, arrays = snapshot
        for leaf, (moments, transform) in zip(self._leaves.values(), arrays, strict=True):
            leaf.moments[:], leaf.transform[:] = moments, transform
        self._tensors = {}  # Those on a GPU are copies.
        self._refresh_joined()

    def moments(self) -> State:
        """The moments of each Box: rows of the count, the mean, the summed squared deviations,
        and the count of values other than 0 and 1."""
        return {str(at): leaf.moments.copy() for at, leaf in self._leaves.items()}

    def get_state(self) -> State:
        """Its `moments`, or nothing while it is off."""
        return self.moments() if self.is_on else {}

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave. An empty state turns it off."""
        self.is_on = bool(state)
        for index, leaf in self._leaves.items():
            leaf.moments[:] = state[str(index)] if state else 0
        self._refresh()


class RewardNormaliser:
    """`scale`, the size of one unit of a critic's output in the env's units.

    It is mean(x^power)^(1/power), over all the rewards or returns that it has been given and that
    were not 0. With the default `power` that is their root mean square.
    """

    def __init__(self, is_on: bool, power: int = 2) -> None:
        self.is_on, self.power = is_on, power
        self._count, self._total, self.scale = 0, 0.0, 1.0

    def update(self, values: Array) -> None:
        """Count a vector of rewards or returns."""
        if self.is_on:
            values = values.astype(np.float64, copy=False)
            self._count += int(np.count_nonzero(values))
            halves = values ** (self.power // 2)
            self._total += float(halves @ halves)
            self._refresh()

    def _refresh(self) -> None:
        mean = self._total / self._count if self._total > 0 and self._count > 0 else 1.0
        self.scale = math.sqrt(mean) ** (2 / self.power)

    def to_values(self, outputs: Tensor) -> Tensor:
        """A state-value head's outputs in the env's units.

        The gradient is divided by the scale in place of being multiplied. So a squared error in
        the env's units, in any loss, weighs against the policy's loss as the scaled error would.
        """
        if self.scale == 1:
            return outputs
        fixed = outputs.detach()
        return torch.add(fixed * self.scale, outputs - fixed, alpha=1 / self.scale)

    def snapshot(self) -> Any:
        """The statistics to send to a runner's copy."""
        return self.is_on, self._count, self._total, self.scale

    def load_snapshot(self, snapshot: Any) -> None:
        """Take what `snapshot` gave."""
        self.is_on, self._count, self._total, self.scale = snapshot

    def moments(self) -> State:
        """The count, and the sum of the powers."""
        return {"moments": np.array([self._count, self._total], np.float64)}

    def get_state(self) -> State:
        """Its `moments`, or nothing while it is off."""
        return self.moments() if self.is_on else {}

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave. An empty state turns it off."""
        self.is_on = bool(state)
        count, total = state["moments"] if state else (0, 0.0)
        self._count, self._total = int(count), float(total)
        self._refresh()
