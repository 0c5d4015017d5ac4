"""Gymnasium spaces, which have no JSON form of their own, as dicts."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

_MOST_ENTRIES = 2**25  # In a Box read from a file, whose bounds are allocated at once.


def describe_space(space: spaces.Space[Any]) -> dict[str, Any] | None:
    """None for a space of no fixed size."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, part] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": list(space.spaces)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, spaces.Box):
        bounds = {"low": _compact(space.low), "high": _compact(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        options = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **options, "dtype": dtype}
    return None


def _compact(bound: np.ndarray[Any, Any]) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()


def _require_modest(shape: list[int]) -> None:
    if math.prod(shape) > _MOST_ENTRIES:
        raise ValueError(f"a space may have at most {_MOST_ENTRIES:,} entries")


def make_space(description: dict[str, Any]) -> spaces.Space[Any]:
    """The inverse of `describe_space`."""
    match description:
        case {"type": "Dict", "spaces": pairs}:
            return spaces.Dict([(key, part) for key, part in pairs])
        case {"type": "Tuple", "spaces": parts}:
            return spaces.Tuple(parts)
        case {"type": "MultiBinary", "n": size}:
            _require_modest(np.ravel(size).tolist())
            return spaces.MultiBinary(size)
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            _require_modest(shape)
            return spaces.Box(
                np.full(shape, low, dtype), np.full(shape, high, dtype), tuple(shape), dtype
            )
        case {"type": "Discrete", "n": size, "start": start, "dtype": dtype}:
            # Gymnasium 1.2.0 has no dtype here.
            return spaces.Discrete(
                size, start=start, **({} if dtype == "int64" else {"dtype": dtype})
            )
        case {"type": "MultiDiscrete", "nvec": sizes, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(sizes, dtype, start=start)
    raise ValueError("it describes no space of fixed size")
