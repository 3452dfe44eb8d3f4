from fractions import Fraction
from itertools import accumulate

import jax
import numpy as np

from expjax._online.numerics.summation import TILE, CompensatedSum, compute_running_sums


def compute_exact_sum(total):
    return sum(Fraction(float(part)) for part in total)


def test_compensated_sum_is_exact_in_float32():
    terms = np.random.default_rng(0).random(5000, np.float32)
    start = CompensatedSum(np.float32(1e8), np.float32(0))
    total, _ = jax.lax.scan(lambda total, term: (total.plus(term), None), start, terms)
    assert abs(compute_exact_sum(total) - 10**8 - compute_exact_sum(terms)) < 1e-4


def test_running_sums_match_exact_sums():
    terms = np.random.default_rng(0).random(50_000, np.float32)
    sums = jax.jit(compute_running_sums)(terms)
    zero = CompensatedSum.zeros((), np.float32)
    tile_starts, total = jax.device_get((sums.get_tile_offsets(zero), sums.add_to(zero)))
    actual = (np.float64(tile_starts.high) + tile_starts.low).repeat(TILE) + np.ravel(
        sums.within_tile
    )
    expected = np.array(list(accumulate(map(float, terms), initial=0)))
    # A plain float32 sum of this size has a spacing of 2e-3.
    assert np.abs(actual[: len(terms)] - expected[:-1]).max() < 1e-4
    assert abs(compute_exact_sum(total) - expected[-1]) < 1e-4
