"""Reading named entries of envs' infos as columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rondo.envs.batch import EnvBatch
from rondo.maths.trees import Array, Columns


class InfoReader:
    """A reader of the same keys from the latest info of any agent. Each must be a number, or an
    array of numbers whose shape never changes."""

    def __init__(self, envs: EnvBatch, keys: Sequence[str]) -> None:
        self._envs, self._keys = envs, keys
        self._shapes: dict[str, tuple[int, ...]] = {}

    def read(self, slots: Sequence[int]) -> Columns:
        """A new array for each key, with a row for each slot. All are float32, so that the type
        of an entry that is 0 in one step and 0.5 in the next does not depend on the batch."""
        envs = self._envs
        infos = [(slot, envs.unobserved_ends.get(slot, envs.infos[slot])) for slot in slots]
        return {
            key: np.array([self._entry(slot, info, key) for slot, info in infos], np.float32)
            for key in self._keys
        }

    def _entry(self, slot: int, info: Any, key: str) -> Array:
        if key not in info:
            raise self._envs.broke_contract(
                slot,
                f"the learner asks for info[{key!r}], but this info has the keys {list(info)}. "
                "Give it on every step, the last included",
            )
        try:
            value = np.asarray(info[key])
        except (TypeError, ValueError, RuntimeError):  # A ragged list, or a tensor on a GPU.
            value = np.asarray(None)
        if value.dtype.kind not in "biuf":
            raise self._envs.broke_contract(
                slot, f"info[{key!r}] is {info[key]!r}, not a number or an array of numbers"
            )
        if value.dtype.kind in "iu" and (value.astype(np.float32) != value).any():
            raise self._envs.broke_contract(
                slot,
                f"info[{key!r}] is {info[key]!r}, which float32 would round. Give a float",
            )
        if value.shape != (shape := self._shapes.setdefault(key, value.shape)):
            raise self._envs.broke_contract(
                slot, f"info[{key!r}] has the shape {value.shape}, and had {shape} before"
            )
        return value
