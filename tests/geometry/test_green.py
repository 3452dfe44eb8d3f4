"""Green and Poisson kernels."""

from functools import partial

import jax
import mpmath as mp
import numpy as np
import pytest

import expjax as ej
from tests.geometry import oracles
from tests.geometry.oracles import build_gauss_rule, compute_error, map_to_floats


def sample_arguments(seed, count):
    random = np.random.default_rng(seed)
    zeta = 10 ** random.uniform(-6, 2.3, count) * (np.arange(count) % 5 > 0)
    r = np.where(
        np.arange(count) % 3, 10 ** random.uniform(-8, 2.3, count), random.uniform(0, 4, count)
    )
    return zeta.astype(np.float32).astype(float), r.astype(np.float32).astype(float)


@pytest.mark.parametrize(("a", "b"), oracles.REFERENCE_PAIRS[::2])
def test_log_green_matches_reference_and_mpmath(a, b):
    known, (zeta, r) = oracles.read_rank_one_reference(a, b, "log_green"), sample_arguments(a, 12)
    zeta, r, expected = np.hstack(
        [known, [zeta, r, map_to_floats(partial(oracles.compute_log_green, a, b), zeta, r)]]
    )
    assert compute_error(ej.RankOne(a, b).log_green(zeta, r), expected) < 1e-12


def test_float32_matches_mpmath():
    zeta, r = sample_arguments(0, 60)
    r[0] = 2.0**50
    value = ej.RankOne(40, 1).log_green(np.float32(zeta), np.float32(r))
    assert value.dtype == np.float32
    assert (
        compute_error(value, map_to_floats(partial(oracles.compute_log_green, 40, 1), zeta, r))
        < 2e-5
    )


def test_tabulated_green_function_matches_mpmath_in_high_dimension():
    """There the kernel has complex zeros close to the real axis, which a coarse table misses."""
    r = np.append(np.linspace(0.5, 6, 40), [1e-30, 1e-8, 200])
    value = ej.Hyperbolic(128).log_green(0.0, np.resize(np.append(r, 0), 1000))
    with mp.workdps(100):
        expected = map_to_floats(lambda r: mp.log(oracles.compute_green(127, 0, 0, r)), r)
    assert compute_error(value[:43], expected) < 1e-12
    assert value[43] == np.inf


@pytest.mark.parametrize("a", [2, 6])
def test_green_gradients_match_mpmath_including_zero_zeta(a):
    zeta, r = sample_arguments(a, 15)
    slopes = jax.jit(jax.vmap(jax.grad(ej.RankOne(a).log_green, (0, 1))))(zeta, r)

    @mp.workdps(70)
    def compute_slope(orders, *at):
        return mp.diff(lambda *x: mp.log(oracles.compute_green(a, 0, *x)), at, orders, h=1e-22)

    assert (
        compute_error(
            slopes, [map_to_floats(partial(compute_slope, x), zeta, r) for x in ((1, 0), (0, 1))]
        )
        < 1e-10
    )


def test_green_function_of_flat_spaces_matches_closed_form():
    zeta, x = np.array([0.5, 2.0, 0.0]), np.array([0.0, 1.5, 1.0])
    line = ej.symmetric_space("R^1").log_green(zeta, x[:, None])
    assert compute_error(line[:2], -zeta[:2] * x[:2] - np.log(2 * zeta[:2])) < 1e-13
    assert line[2] == np.inf
    space = ej.symmetric_space("R^3").log_green(zeta, [1.0, 2.0, -2.0])
    assert compute_error(space, -3 * zeta - np.log(12 * np.pi)) < 1e-13


def test_green_function_of_complex_group_matches_closed_form():
    H, zeta = np.array([1.5, 0.25, -1.75]), 0.8
    heights, r = np.array([1.25, 2, 3.25]) / 2, np.linalg.norm(H)
    euclidean = (zeta / r) ** 3 * float(mp.besselk(3, zeta * r)) / (2 * np.pi) ** 4
    expected = np.log(euclidean * np.prod(heights / np.sinh(heights)))
    assert compute_error(ej.symmetric_space("SL(3,C)").log_green(zeta, H), expected) < 1e-13


def test_poisson_kernel_of_h3_matches_closed_form():
    t, r = np.geomspace(1e-4, 1e3, 30), np.resize([0, 1e-3, 0.5, 7, 200], 30)

    def compute_closed_form(t, r):
        reach = mp.hypot(t, r)
        return mp.log(t * mp.besselk(2, reach) / (2 * (mp.pi * reach) ** 2) / mp.sinc(1j * r).real)

    assert (
        compute_error(
            ej.Hyperbolic(3).log_poisson_kernel(t, r), map_to_floats(compute_closed_form, t, r)
        )
        < 1e-13
    )


def test_poisson_spherical_transform_equals_multiplier():
    space, t, lam = ej.RankOne(2, 1), 0.9, 1.3
    r, weights = np.hstack([build_gauss_rule(0, 3, 60), build_gauss_rule(3, 24, 120)])
    density = np.exp(space.log_poisson_kernel(t, r) + space.log_volume_density(r))
    total = weights @ (density * space.spherical(lam, r))
    assert total == pytest.approx(np.exp(-t * np.hypot(lam, 2)), rel=1e-12)
