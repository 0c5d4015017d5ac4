"""State as a part of a checkpoint: plain data in which each array is {"$tensor": name}."""

from typing import Any

import numpy as np

from rondo.checkpoint.store import Arrays, Checkpoint, Part, reading
from rondo.checkpoint.tensors import can_store
from rondo.config.serialisation import find_unsaved, from_plain, to_plain
from rondo.errors import CheckpointError


def pack(state: Any, arrays: Arrays) -> Any:
    """The plain form of `state`, whose arrays are added to `arrays`."""

    def store(array: np.ndarray[Any, Any]) -> Any:
        if not can_store(array.dtype):
            return {"$unsaved": f"an array of {array.dtype}"}
        arrays[name := str(len(arrays))] = array
        return {"$tensor": name}

    plain = to_plain(state, store_array=store)
    for key, description in find_unsaved(plain):
        raise CheckpointError(
            f"Nothing was saved: the state at {key} is {description}. State must be made of JSON "
            "values and NumPy arrays of numbers."
        )
    return plain


def as_part(state: Any) -> Part:
    """`state` as plain data and arrays."""
    arrays: Arrays = {}
    return pack(state, arrays), arrays


def unpack(plain: Any, arrays: Arrays) -> Any:
    """The inverse of `pack`. It never loads code, since state names none."""
    return from_plain(plain, load=None, arrays=arrays)


def read_state(checkpoint: Checkpoint, part: str, lazily: bool = False) -> Any:
    """The state that `as_part` made a part of, with LazyArrays if `lazily`."""
    with reading(checkpoint.path_of(part)):
        return unpack(checkpoint.data(part), checkpoint.arrays(part, lazily))
