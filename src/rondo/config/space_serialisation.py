"""Gymnasium spaces, which have no JSON form of their own, as dicts."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

MOST_ENTRIES = 2**26  # In all the spaces of one value in a file: bounds are allocated at once.


def describe_space(space: spaces.Space[Any]) -> dict[str, Any] | None:
    """A space as a dict, or None for a space of no fixed size."""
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


def numeric(dtype: Any) -> Any:
    """The dtype's name, if it is numeric. Others can declare gigabytes for one entry, and raise."""
    if not isinstance(dtype, str) or np.dtype(dtype).kind not in "biufc":
        raise ValueError("its dtype must be one of numbers, such as float32")
    return dtype


def entries_of(description: Any) -> int:
    """How many entries `make_space` would allocate, leaving out the spaces inside this one."""
    match description:
        case {"type": "Box", "shape": shape} | {"type": "MultiBinary", "n": shape}:
            sides = shape if isinstance(shape, list | tuple) else [shape]
            if len(sides) > 64 or not all(type(side) is int and side >= 0 for side in sides):
                raise ValueError("a shape is a short list of whole numbers")
            return int(math.prod(max(side, 1) for side in sides))
    return 0


def make_space(description: dict[str, Any]) -> spaces.Space[Any]:
    """The inverse of `describe_space`."""
    match description:
        case {"type": "Dict", "spaces": pairs}:
            return spaces.Dict([(key, part) for key, part in pairs])
        case {"type": "Tuple", "spaces": parts}:
            return spaces.Tuple(parts)
        case {"type": "MultiBinary", "n": size}:
            return spaces.MultiBinary(size)
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            return spaces.Box(
                np.full(shape, low, numeric(dtype)),
                np.full(shape, high, dtype),
                tuple(shape),
                dtype,
            )
        case {"type": "Discrete", "n": size, "start": start, "dtype": dtype}:
            # Gymnasium 1.2.0 has no dtype here.
            return spaces.Discrete(
                size, start=start, **({} if dtype == "int64" else {"dtype": dtype})
            )
        case {"type": "MultiDiscrete", "nvec": sizes, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(sizes, numeric(dtype), start=start)
    raise ValueError("it describes no space of fixed size")
