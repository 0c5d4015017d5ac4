"""Gymnasium spaces from the stubs of pickled ones."""

import math
from typing import Any

from gymnasium import spaces

from rondo.envs.spaces import Space
from rondo.errors import IncompatibleError
from rondo.interop.importing.pickles import Stub, as_array, as_dtype, name_of

# A few bytes of pickle can name one part many times over, so entries and parts are counted.
_MOST_ENTRIES, _COST_OF_A_PART = 2**24, 2**10


def space_of(pickled: Any) -> Space:
    left = _MOST_ENTRIES

    def spend(entries: int) -> None:
        nonlocal left
        left -= max(entries, 0)
        if left < 0:
            raise ValueError("a space is far too large")

    def make(part: Any) -> Space:
        spend(_COST_OF_A_PART)
        is_gymnasiums = isinstance(part, Stub) and part.module.startswith("gymnasium.spaces.")
        match part.name if is_gymnasiums else None:
            case "Box":
                low, high = as_array(part.state["low"]), as_array(part.state["high"])
                spend(low.size)
                return spaces.Box(low, high, low.shape, as_dtype(part.state["dtype"]).type)
            case "Discrete":
                spend(int(part.state["n"]))
                _require_zero(part.state.get("start", 0) != 0, part.name)
                return spaces.Discrete(part.state["n"])
            case "MultiDiscrete":
                sizes, start = as_array(part.state["nvec"]), part.state.get("start")
                spend(sum(map(int, sizes.flat)))
                _require_zero(start is not None and bool(as_array(start).any()), part.name)
                return spaces.MultiDiscrete(sizes, sizes.dtype.type)
            case "MultiBinary":
                shape = part.state["_shape"]
                spend(math.prod(map(int, shape)))
                return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
            case "Tuple":
                return spaces.Tuple(map(make, part.state["spaces"]))
            case "Dict" if all(isinstance(key, str) for key in part.state["spaces"]):
                return spaces.Dict([(k, make(entry)) for k, entry in part.state["spaces"].items()])
        raise IncompatibleError(
            f"Its space holds a {name_of(part)}. Only Box, Discrete, MultiDiscrete and MultiBinary "
            "are imported, with Tuples of them, and Dicts whose keys are strings."
        )

    return make(pickled)


def _require_zero(starts_elsewhere: bool, kind: str) -> None:
    if starts_elsewhere:
        raise IncompatibleError(
            f"Its space holds a {kind} whose start is not 0, which RLlib ignores and Rondo honours."
        )
