"""The vector type and each intrinsic, against NumPy."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_xai._utils.simd import (
    NARROW,
    WIDE,
    WORD,
    add_to,
    aligned_zeros,
    bits_above,
    count_bits,
    item,
    load,
    load_columns,
    lowest_bit,
    nonzero_bits,
    padded,
    prefetch,
    rectify,
    splat,
    store,
    total,
    unpack_bits,
    where,
)

NUMBERS = np.random.default_rng(0).normal(size=200)
WORDS = np.append(
    np.random.default_rng(1).integers(-(2**63), 2**63, 20), [1, -1, -(2**63), 2**62, 2**32]
)


def bits_of(word):
    return [(int(word) >> place) & 1 for place in range(64)]


@pytest.mark.parametrize("lanes", [1, NARROW, WIDE])
def test_vectors_compute_as_arrays_do_at_any_offset(lanes):
    @njit
    def compute(numbers, c, out):
        a, b = load(numbers, 3, lanes), load(numbers, 101, lanes)
        results = (a + b, a - b, a * b, a / b, a + c, c - a, c * a, a / c, c / a, splat(c, lanes))
        for row in range(len(results)):
            store(out, row * out.shape[1] + 1, results[row])
        add_to(out, out.shape[1] * len(results) + 1, a)
        return total(a)

    out, c = np.full((11, lanes + 2), 7.0), 0.3
    a, b = NUMBERS[3 : 3 + lanes], NUMBERS[101 : 101 + lanes]
    assert_allclose(compute(NUMBERS, c, out), a.sum(), rtol=1e-13)
    expected = [a + b, a - b, a * b, a / b, a + c, c - a, c * a, a / c, c / a, [c] * lanes, 7 + a]
    assert_array_equal(out[:, 1:-1], expected)
    assert_array_equal(out[:, [0, -1]], 7)


def test_nan_infinity_and_the_sign_of_zero_survive():
    @njit
    def divide(numbers, out):
        store(out, 0, load(numbers, 0, NARROW) / load(numbers, NARROW, NARROW))

    inf, nan, out = np.inf, np.nan, np.empty(NARROW)
    divide(np.array([[1, -1, 0, nan, inf, inf, -0.0, 5e-324], [0, 0, 0, 1, 2, inf, 1, 1]]), out)
    assert_array_equal(out, [inf, -inf, nan, nan, inf, nan, 0, 5e-324])
    assert np.signbit(out[6])


def test_a_block_of_scattered_rows_is_transposed():
    @njit
    def transpose(numbers, starts, out):
        columns = load_columns(numbers, 5, starts, 2)
        for column in range(NARROW):
            store(out, column * NARROW, columns[column])

    starts = np.array([9, 9, 150, 0, 33, 33, 187, 64, 1, 90], dtype=np.uint32)
    out = np.empty((NARROW, NARROW))
    transpose(NUMBERS, starts, out)
    assert_array_equal(out, NUMBERS[5 + starts[2:, None] + np.arange(NARROW)].T)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_integer_lanes_are_combined_chosen_and_tested(dtype):
    @njit
    def compute(numbers, word, out):
        a, b = load(numbers, 3, WORD), load(numbers, 70, WORD)
        results = (a + b, a * 3, a & b, a | 5, where(word, a, b), where(word, a, 7))
        for row in range(len(results)):
            store(out, row * WORD, results[row])
        store(out, len(results) * WORD, splat(item(numbers, 4), WORD))
        return nonzero_bits(a & 3)

    numbers = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=140, dtype=dtype)
    a, b, out = numbers[3:67], numbers[70:134], np.empty((7, WORD), dtype)
    for word in WORDS:
        assert_array_equal(bits_of(compute(numbers, word, out)), a & 3 != 0)
        chosen = [np.where(bits_of(word), a, other) for other in (b, 7)]
        assert_array_equal(out, [a + b, a * 3, a & b, a | 5, *chosen, np.full(WORD, numbers[4])])


@pytest.mark.parametrize("lanes", [NARROW, WORD])
def test_lanes_above_a_threshold_include_nan_on_request(lanes):
    compare = njit(lambda numbers, *rule: bits_above(load(numbers, 0, lanes), rule[0], rule[1]))
    numbers = np.concatenate([[np.nan, np.inf, -np.inf, 0.25], NUMBERS])[:lanes]
    padding = [0] * (WORD - lanes)
    assert bits_of(compare(numbers, 0.25, True)) == [*(numbers > 0.25), *padding]
    assert bits_of(compare(numbers, 0.25, False)) == [*~(numbers <= 0.25), *padding]


@pytest.mark.parametrize("lanes", [NARROW, 16, WIDE])
def test_bits_are_unpacked_counted_and_found(lanes):
    @njit
    def look(word, out):
        store(out, 0, unpack_bits(word, lanes))
        return count_bits(word), lowest_bit(word)

    out = np.empty(lanes)
    for word in WORDS:
        bits = bits_of(word)
        assert look(word, out) == (sum(bits), bits.index(1))
        assert_array_equal(out, bits[:lanes])


def test_bounds_are_checked_on_request_but_not_for_a_prefetch():
    @njit(boundscheck=True)
    def read(numbers, offset):
        prefetch(numbers, 10**9)
        return total(load(numbers, offset, NARROW))

    assert_allclose(read(NUMBERS, 192), NUMBERS[192:].sum())
    for offset in (193, -1):
        with pytest.raises(IndexError):
            read(NUMBERS, offset)


@pytest.mark.parametrize("dtype", [np.float64, np.uint32])
@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 8)])
def test_aligned_zeros_start_on_a_cache_line(shape, dtype):
    zeros = aligned_zeros(shape, dtype)
    assert_array_equal(zeros, np.zeros(shape, dtype), strict=True)
    assert zeros.ctypes.data % 64 == 0 and zeros.flags.c_contiguous


def test_counts_are_padded_to_whole_vectors():
    assert [padded(count, NARROW) for count in (0, 1, 8, 9)] == [0, 8, 8, 16]


def test_rectify_keeps_the_positive_lanes():
    out = np.empty(WIDE)
    njit(lambda numbers, out: store(out, 0, rectify(load(numbers, 0, WIDE))))(NUMBERS, out)
    assert_array_equal(out, np.maximum(NUMBERS[:WIDE], 0))
