"""Tensors as the Open Inference Protocol sends them: as JSON lists, or as bytes after the JSON."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rondo.envs.spaces import write
from rondo.errors import suggest
from rondo.maths.trees import Array
from rondo.policy.tensor_signature import Form
from rondo.web.guard import Refusal
from rondo.web.routes import Body

MOST_ROWS = 10_000
_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}


class Tensor(Body):
    """One input. Its `data` is flat or nested, or else `binary_data_size` bytes follow the JSON."""

    name: str
    shape: list[Annotated[int, Field(ge=0)]]
    datatype: str
    parameters: dict[str, Any] = {}
    data: list[Any] | None = None


def describe(forms: Mapping[str, Form]) -> list[dict[str, Any]]:
    """The metadata of tensors, with -1 for the number of rows."""
    return [
        {"name": name, "datatype": DATATYPES[dtype], "shape": [-1, *shape]}
        for name, (dtype, shape) in forms.items()
    ]


def read_tensors(
    tensors: Iterable[Tensor], raw: bytes, forms: Mapping[str, Form]
) -> dict[str, Array]:
    """Arrays in the dtypes of `forms`, with equally many rows and only finite numbers."""
    arrays: dict[str, Array] = {}
    for tensor in tensors:
        name, shape = tensor.name, tensor.shape
        if name in arrays:
            raise Refusal(422, f"The input {name!r} is given twice.")
        if name not in forms:
            raise Refusal(422, f"The model has no input {name!r}. {suggest(name[:50], forms)}")
        if tensor.datatype not in _DTYPES:
            raise Refusal(422, f"The datatype of {name!r} must be one of {list(_DTYPES)}.")
        dtype, row_shape = forms[name]
        rows = len(next(iter(arrays.values()))) if arrays else shape[0] if shape else 1
        if shape != [rows, *row_shape]:
            raise Refusal(422, f"{name!r} has the shape {shape}, not {[rows, *row_shape]}.")
        if not 1 <= rows <= MOST_ROWS:
            raise Refusal(422, f"A request has from 1 to {MOST_ROWS:,} rows, not {rows:,}.")
        values, raw = _values(tensor, raw)
        arrays[name] = np.empty(shape, dtype)
        write(arrays[name], slice(None), values, repr(name))
        if not np.isfinite(arrays[name]).all():
            raise Refusal(422, f"{name!r} holds a number that is not finite (NaN or infinity).")
    if raw:
        raise Refusal(422, f"The body ends with {len(raw)} bytes that belong to no input.")
    return arrays


def _values(tensor: Tensor, raw: bytes) -> tuple[Array, bytes]:
    """A tensor's values in its shape, and the bytes that are left for the next."""
    dtype, count = _DTYPES[tensor.datatype], math.prod(tensor.shape)
    if tensor.data is None:
        size = count * dtype.itemsize
        if tensor.parameters.get("binary_data_size") != size or len(raw) < size:
            raise Refusal(422, f"{tensor.name!r} needs 'data', or {size} bytes after the JSON.")
        return np.frombuffer(raw, dtype, count).reshape(tensor.shape), raw[size:]
    try:
        return np.array(tensor.data).reshape(tensor.shape), raw
    except ValueError:
        message = f"The data of {tensor.name!r} must be {count} numbers, for shape {tensor.shape}."
        raise Refusal(422, message) from None


def write_tensor(name: str, array: Array, as_bytes: bool) -> tuple[dict[str, Any], bytes]:
    """An output's JSON, and the bytes that follow the JSON for it. Text is always in the JSON."""
    entry = {"name": name, "datatype": DATATYPES.get(array.dtype, "BYTES"), "shape": array.shape}
    if as_bytes and array.dtype in DATATYPES:
        return entry | {"parameters": {"binary_data_size": array.nbytes}}, array.tobytes()
    return entry | {"data": array.ravel().tolist()}, b""
