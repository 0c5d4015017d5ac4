"""The matrix products of a linear layer, on tiles (see `layers.py`).

BLAS spends much of its time on these sizes arranging its operands, and its rounding depends on its
threads. Here every output is one chain of multiply-adds, whatever other rows share the batch.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rondo.fused.kernels.vectors import (
    FLOATS,
    LANES,
    VECTOR,
    Pointer,
    at,
    call,
    lane,
    place,
    returning,
    shuffled,
    spread,
)
from rondo.maths.compiling import helper

# The sizes of the blocks of sums that fit in the registers.
_UNITS, _TILES, _INPUTS = 4, 4 if LANES == 16 else 3, LANES // 4
_INT = ir.IntType(64)


def _sums(builder: Any, first: list[Any], count: Any, factors: Callable[[Any], Any]) -> list[Any]:
    """A loop that adds the product of every left and every right factor to a sum of its own."""
    cells = [cgutils.alloca_once_value(builder, value) for value in first]
    with cgutils.for_range(builder, count) as loop:
        lefts, rights = factors(loop.index)
        pairs = ((left, right) for left in lefts for right in rights)
        for cell, pair in zip(cells, pairs, strict=True):
            builder.store(call(builder, "fmuladd", *pair, builder.load(cell)), cell)
    return [builder.load(cell) for cell in cells]


def _offset(builder: Any, start: Any, count: int, stride: Any) -> Any:
    return builder.add(start, builder.mul(_INT(count), stride))


def _block(units: int, tiles: int) -> Any:
    @returning(types.none)
    def block(builder: Any, *arguments: Any) -> None:
        target, source, features, matrix, unit_stride, input_stride, inputs = arguments

        def factors(index: Any) -> Any:
            start = builder.mul(index, input_stride)
            weights = [_offset(builder, start, unit, unit_stride) for unit in range(units)]
            vectors = [_offset(builder, index, tile, features) for tile in range(tiles)]
            return (
                [spread(builder, builder.load(builder.gep(matrix, [i]))) for i in weights],
                [builder.load(place(builder, source, i), align=4) for i in vectors],
            )

        places = [
            place(builder, target, _offset(builder, _INT(unit), tile, features))
            for unit in range(units)
            for tile in range(tiles)
        ]
        first = [builder.load(address, align=4) for address in places]
        for address, value in zip(places, _sums(builder, first, inputs, factors), strict=True):
            builder.store(value, address, align=4)

    return block


_many_tiles, _many_tiles_one_unit = _block(_UNITS, _TILES), _block(1, _TILES)
_one_tile, _one_tile_one_unit = _block(2 * _UNITS, 1), _block(1, 1)


@helper
def add_product(
    target: Pointer,
    source: Pointer,
    tiles: int,
    features: int,
    matrix: Pointer,
    units: int,
    inputs: int,
    unit_stride: int,
    input_stride: int,
) -> None:
    """target[unit] += matrix[unit, i] * source[i], summed over i, in every tile."""
    tile = 0
    while tile < tiles:
        are_many, unit = tile + _TILES <= tiles, 0
        x = at(source, tile * features * LANES)
        while unit < units:
            y, w = at(target, (tile * features + unit) * LANES), at(matrix, unit * unit_stride)
            if are_many and unit + _UNITS <= units:
                _many_tiles(y, x, features, w, unit_stride, input_stride, inputs)
                unit += _UNITS
            elif are_many:
                _many_tiles_one_unit(y, x, features, w, unit_stride, input_stride, inputs)
                unit += 1
            elif unit + 2 * _UNITS <= units:
                _one_tile(y, x, features, w, unit_stride, input_stride, inputs)
                unit += 2 * _UNITS
            else:
                _one_tile_one_unit(y, x, features, w, unit_stride, input_stride, inputs)
                unit += 1
        tile += _TILES if are_many else 1


@returning(VECTOR)
def _dot_products(builder: Any, grads: Any, source: Any, tiles: Any, features: Any) -> Any:
    """For _UNITS gradients and _INPUTS inputs, each pair's product summed over all rows."""

    def factors(tile: Any) -> Any:
        start = builder.mul(tile, features)
        return (
            [
                builder.load(place(builder, pointer, builder.add(start, _INT(i))), align=4)
                for i in range(count)
            ]
            for pointer, count in ((grads, _UNITS), (source, _INPUTS))
        )

    sums, span = _sums(builder, [FLOATS(None)] * LANES, tiles, factors), 1
    while len(sums) > 1:  # Each round merges pairs of vectors, and halves the lanes of each sum.
        own = [i + (LANES - span) * bool(i & span) for i in range(LANES)]
        sums = [
            builder.fadd(
                shuffled(builder, a, b, own),
                shuffled(builder, a, b, [i + span for i in own]),
                flags=("contract",),
            )
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
        span *= 2
    return sums[0]


@returning(types.none)
def _add_to_rows(builder: Any, matrix: Any, stride: Any, sums: Any) -> None:
    for unit in range(_UNITS):
        part = shuffled(builder, sums, sums, [*range(unit * _INPUTS, (unit + 1) * _INPUTS)])
        row = builder.gep(matrix, [builder.mul(_INT(unit), stride)])
        address = builder.bitcast(row, part.type.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=4), part), address, align=4)


@helper
def add_outer_product(
    matrix: Pointer,
    grads: Pointer,
    source: Pointer,
    tiles: int,
    features: int,
    units: int,
    inputs: int,
) -> None:
    """matrix[unit, i] += grads[unit] * source[i], summed over all rows. It reads, and ignores, up
    to three features past the end of each."""
    for unit in range(0, units, _UNITS):
        for i in range(0, inputs, _INPUTS):
            sums = _dot_products(at(grads, unit * LANES), at(source, i * LANES), tiles, features)
            corner = at(matrix, unit * inputs + i)
            if unit + _UNITS <= units and i + _INPUTS <= inputs:
                _add_to_rows(corner, inputs, sums)
                continue
            for row in range(min(_UNITS, units - unit)):
                for column in range(min(_INPUTS, inputs - i)):
                    corner[row * inputs + column] += lane(sums, row * _INPUTS + column)
