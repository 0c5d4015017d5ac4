"""safetensors files, written and read in pieces. The library takes and gives only whole arrays."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import IO, Any

import numpy as np

from rondo.maths.lazy import LazyArray, pieces
from rondo.maths.trees import Array

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{
        f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
        for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
        for size in sizes
    },
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LARGEST_HEADER = 10**8  # The format's limit.


def can_store(dtype: np.dtype[Any]) -> bool:
    """Whether safetensors has this type."""
    return dtype.newbyteorder("<") in _NAMES


def size_of(arrays: Mapping[str, Array | LazyArray]) -> int:
    """The bytes of their values."""
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values())


def encode(arrays: Mapping[str, Array | LazyArray]) -> Iterator[bytes]:
    """The file's contents, in small pieces."""
    header, end = {}, 0
    # With the widest types first, every array is aligned.
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize):
        begin, end = end, end + size_of({name: array})
        dtype = _NAMES[array.dtype.newbyteorder("<")]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (begin, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in header:
        array = arrays[name] if arrays[name].shape else np.reshape(arrays[name], 1)
        for _, rows in pieces(array):
            yield np.asarray(rows, rows.dtype.newbyteorder("<")).tobytes()


def decode_lazily(file: IO[bytes]) -> dict[str, Array | LazyArray]:
    """The file's arrays, whose rows are read on demand while it is open."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _LARGEST_HEADER):
        raise ValueError("its header is too long")
    header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    arrays: dict[str, Array | LazyArray] = {}
    position = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        shape, dtype = tuple(entry["shape"]), _DTYPES[entry["dtype"]]
        if not all(type(extent) is int and extent >= 0 for extent in shape):
            raise ValueError(f"the array {name} has the shape {shape}")
        begin, position = position, position + math.prod(shape) * dtype.itemsize
        if entry["data_offsets"] != [begin, position] or 8 + length + position > size:
            raise ValueError(f"the array {name} is not where its header says")
        read = partial(_read_rows, file, 8 + length + begin, shape[1:], dtype)
        arrays[name] = LazyArray(shape, dtype, read) if shape else read(0, 1).reshape(())
    return arrays


def _read_rows(
    file: Any, offset: int, row_shape: tuple[int, ...], dtype: np.dtype[Any], start: int, stop: int
) -> Array:
    rows = np.empty((stop - start, *row_shape), dtype)
    file.seek(offset + start * math.prod(row_shape) * dtype.itemsize)
    if file.readinto(rows.reshape(-1).view(np.uint8)) != rows.nbytes:
        raise OSError("the file has become shorter")
    return rows
