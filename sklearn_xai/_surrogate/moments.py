"""The kernels of `fit`. BLAS is slow on its matrices, which are thin and very long.

`stacked` has a row per variable and a column per sample, padded with zeros to whole `BLOCK`s of
rows and `WIDE` vectors of columns.
"""

from typing import Any

import numpy as np

from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import NARROW, WIDE, add_to, load, splat, store, total
from sklearn_xai._utils.types import Array

BLOCK = 4
_TILE = 512
_LEAST_ROOM = 1e-12


@kernel
def shift_and_scale(rows: Array, origin: int, scales: Array, out: Array) -> None:
    """Subtract sample `origin` from every sample, and multiply each by its scale."""
    for row in range(len(rows)):
        values, scaled, shift = rows[row], out[row], np.float64(rows[row, origin])
        for sample in range(len(values)):
            scaled[sample] = (values[sample] - shift) * scales[sample]


@helper
def _load_block(array: Array, offset: int, stride: int) -> Any:
    return (
        load(array, offset, NARROW),
        load(array, offset + stride, NARROW),
        load(array, offset + 2 * stride, NARROW),
        load(array, offset + 3 * stride, NARROW),
    )


@helper
def _add_scaled(sums: Any, block: Any, factor: Any) -> Any:
    return (
        sums[0] + block[0] * factor,
        sums[1] + block[1] * factor,
        sums[2] + block[2] * factor,
        sums[3] + block[3] * factor,
    )


@helper
def _add_totals(out: Array, column: int, sums: Any) -> None:
    out[column] += total(sums[0])
    out[column + 1] += total(sums[1])
    out[column + 2] += total(sums[2])
    out[column + 3] += total(sums[3])


@kernel
def add_moments(stacked: Array, moments: Array) -> None:
    """Turn `moments` from zeros into `stacked @ stacked.T`."""
    size, stride = stacked.shape
    zero = splat(0.0, NARROW)
    for start in range(0, stride, _TILE):
        for i in range(0, size, BLOCK):
            for j in range(0, i + 1, BLOCK):
                first = second = third = fourth = (zero, zero, zero, zero)
                for sample in range(start, min(start + _TILE, stride), NARROW):
                    ones = _load_block(stacked, i * stride + sample, stride)
                    others = _load_block(stacked, j * stride + sample, stride)
                    first = _add_scaled(first, others, ones[0])
                    second = _add_scaled(second, others, ones[1])
                    third = _add_scaled(third, others, ones[2])
                    fourth = _add_scaled(fourth, others, ones[3])
                _add_totals(moments[i], j, first)
                _add_totals(moments[i + 1], j, second)
                _add_totals(moments[i + 2], j, third)
                _add_totals(moments[i + 3], j, fourth)
    for i in range(size):
        for j in range(i):
            moments[j, i] = moments[i, j]


@helper
def _multiply(maps: Array, tile: Array, out: Array) -> None:
    """Set `out` to `maps @ tile`, where `tile` is one vector wide."""
    for row in range(0, len(maps), BLOCK):
        zero = splat(0.0, WIDE)
        sums = (zero, zero, zero, zero)
        for j in range(maps.shape[1]):
            factors = maps[row, j], maps[row + 1, j], maps[row + 2, j], maps[row + 3, j]
            sums = _add_scaled(sums, factors, load(tile, j * WIDE, WIDE))
        store(out, row * WIDE, sums[0])
        store(out, (row + 1) * WIDE, sums[1])
        store(out, (row + 2) * WIDE, sums[2])
        store(out, (row + 3) * WIDE, sums[3])


@kernel
def add_jackknife_squares(
    stacked: Array,
    rows: Array,
    means: Array,
    maps: Array,
    centred: Array,
    mapped: Array,
    squares: Array,
) -> None:
    """Add (influence · left-out residual)² to the lanes of `squares` (features, targets, WIDE).

    `rows` lists the features and then the targets. `centred` and `mapped` are scratch.
    """
    n_features, n_targets, stride = squares.shape[0], squares.shape[1], stacked.shape[1]
    for start in range(0, stride, WIDE):
        roots = load(stacked, start, WIDE)
        for j in range(len(rows)):
            values = load(stacked, rows[j] * stride + start, WIDE)
            store(centred, j * WIDE, values - means[j] * roots)
        _multiply(maps, centred, mapped)
        room = 1.0 - roots * roots  # One less the leverage.
        for j in range(n_features):
            room = room - load(mapped, j * WIDE, WIDE) * load(centred, j * WIDE, WIDE)
        store(centred, 0, room)
        for lane in range(WIDE):
            centred[0, lane] = 1 / max(centred[0, lane], _LEAST_ROOM)
        for k in range(n_targets):
            place = (n_features + k) * WIDE
            residuals = load(centred, place, WIDE) - load(mapped, place, WIDE)
            residuals = residuals * load(centred, 0, WIDE)
            for j in range(n_features):
                moves = load(mapped, j * WIDE, WIDE) * residuals
                add_to(squares, (j * n_targets + k) * WIDE, moves * moves)
