"""The exact heat kernel, against references and against its defining equations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej
from tests.geometry import oracles
from tests.geometry.oracles import build_gauss_rule, compute_error, map_to_floats, read_rows

COLUMNS = ("t", "r", "log_heat", "d_dt", "d_dr")
GRADIENT_ROWS = read_rows("rank_one_grad.csv")


def sample_arguments(seed, count=60):
    """Exact in float32, over the whole stated range."""
    random = np.random.default_rng(seed)
    t, r = 10 ** random.uniform(-4, 3, count), 10 ** random.uniform(-3, 2.3, count)
    return t.astype(np.float32).astype(float), r.astype(np.float32).astype(float)


def compute_value_and_gradients(space, t, r):
    return jax.jit(jax.vmap(jax.value_and_grad(space.log_heat_kernel, (0, 1))))(t, r)


@pytest.mark.parametrize(("a", "b"), oracles.REFERENCE_PAIRS)
@pytest.mark.slow
def test_reference_values_and_gradients(a, b):
    rows = [row for row in GRADIENT_ROWS if (int(row["m_alpha"]), int(row["m_2alpha"])) == (a, b)]
    t, r, *expected = np.array([[float(row[key]) for row in rows] for key in COLUMNS])
    value, slopes = compute_value_and_gradients(ej.RankOne(a, b), t, r)
    assert compute_error(value, expected[0]) < 1e-12
    assert compute_error(slopes, expected[1:]) < 1e-10


@pytest.mark.parametrize(("a", "b"), oracles.REFERENCE_PAIRS)
def test_reference_values_in_float32(a, b):
    t, r, expected = oracles.read_rank_one_reference(a, b, "log_heat")
    value = ej.RankOne(a, b).log_heat_kernel(np.float32(t), np.float32(r))
    assert value.dtype == np.float32
    assert compute_error(value, expected) < 2e-5


@pytest.mark.parametrize("n", [11, 47, 127])
def test_odd_dimensions_match_mpmath_including_zero_crossings(n):
    """At the crossing, terms of several hundred cancel."""
    space, (t, r) = ej.Hyperbolic(n), sample_arguments(n)
    t[:30] = np.geomspace(1e-4, 0.018, 30).astype(np.float32)
    low, high = np.full(60, 1e-3), np.full(60, 3.0)
    for _ in range(20):
        middle = (low + high) / 2
        above = np.asarray(space.log_heat_kernel(t, middle)) > 0
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    r[:30] = low[:30].astype(np.float32)
    expected = map_to_floats(partial(oracles.compute_log_heat_odd, n), t, r)
    assert (abs(expected) < 1).sum() >= 20
    assert compute_error(space.log_heat_kernel(t, r), expected) < 1e-12
    assert compute_error(space.log_heat_kernel(np.float32(t), np.float32(r)), expected) < 2e-5


@pytest.mark.parametrize("n", [2, 90])
def test_even_dimensions_satisfy_dimension_recurrence(n):
    t, r = sample_arguments(n)
    value, (_, slope) = compute_value_and_gradients(ej.Hyperbolic(n), t, r)
    expected = value + np.log(-slope / (2 * np.pi * np.sinh(r))) - n * t
    assert compute_error(ej.Hyperbolic(n + 2).log_heat_kernel(t, r), expected) < 1e-11


def test_extreme_times_and_distances_match_mpmath():
    t, r = (x.ravel() for x in np.meshgrid([1e-30, 1e-9, 1e7, 1e30], [1e-12, 1, 1e4, 1e9]))
    expected = map_to_floats(partial(oracles.compute_log_heat_odd, 11), t, r)
    assert compute_error(ej.Hyperbolic(11).log_heat_kernel(t, r), expected) < 1e-12


@pytest.mark.parametrize("name", ["H^2", "H^1000", "CH^9", "HH^5", "OH^2", "SL(2,R)", "SU(1,1)"])
def test_mass_is_one(name):
    space = ej.symmetric_space(name)
    t = np.array([[1e-3], [0.2], [5.0]])
    centre = np.hypot(2 * space.rho * t, np.sqrt(2 * space.dimension * t))
    r, weights = build_gauss_rule(np.maximum(centre - 15 * t**0.5, 0), centre + 15 * t**0.5, 100)
    density = np.exp(space.log_heat_kernel(t, r) + space.log_volume_density(r))
    rounding = 1e-12 + 2e-15 * space.rho**2 * t.ravel()
    assert (abs((weights * density).sum(1) - 1) < rounding).all()


@pytest.mark.parametrize(("a", "b"), [(5, 0), (12, 3)])
def test_heat_equation(a, b):
    log_h, (t, r) = ej.RankOne(a, b).log_heat_kernel, sample_arguments(a)

    def compute_both_sides(t, r):
        in_t, in_r = jax.grad(log_h, (0, 1))(t, r)
        drift = a / jnp.tanh(r) + 2 * b / jnp.tanh(2 * r)
        return in_t, jax.grad(jax.grad(log_h, 1), 1)(t, r) + in_r**2 + drift * in_r

    assert compute_error(*jax.jit(jax.vmap(compute_both_sides))(t, r)) < 1e-9


def test_semigroup_law():
    space, s, t, d = ej.Hyperbolic(4), 0.3, 0.7, 1.9
    (r, r_weights), (angle, angle_weights) = (
        build_gauss_rule(0, 12, 100),
        build_gauss_rule(0, np.pi, 80),
    )
    third = np.arccosh(
        np.cosh(r)[:, None] * np.cosh(d) - np.outer(np.sinh(r), np.cos(angle)) * np.sinh(d)
    )
    mean = np.exp(space.log_heat_kernel(t, third)) @ (
        angle_weights * np.sin(angle) ** 2 * 2 / np.pi
    )
    total = r_weights @ (mean * np.exp(space.log_heat_kernel(s, r) + space.log_volume_density(r)))
    assert compute_error(np.log(total), space.log_heat_kernel(s + t, d)) < 1e-12


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_tabulated_heat_kernel_matches_mpmath(dtype, tolerance):
    t, r = sample_arguments(0)
    for time in t[:4]:
        value = ej.Hyperbolic(47).log_heat_kernel(dtype(time), np.resize(r, 10_000).astype(dtype))
        assert (
            compute_error(
                value[:60], map_to_floats(partial(oracles.compute_log_heat_odd, 47, time), r)
            )
            < tolerance
        )


@pytest.mark.parametrize("name", ["SO(5,C)", "Sp(2,C)", "SO(2,2)", "CH^2 x R^1"])
def test_mass_is_one_in_rank_two(name):
    space = ej.symmetric_space(name)
    angle, angle_weights = (
        np.concatenate([build_gauss_rule(k, k + 1, 24) for k in range(8)], 1) * np.pi / 4
    )
    r, r_weights = build_gauss_rule(0, 12, 80)
    H = r[:, None, None] * np.stack([np.cos(angle), np.sin(angle)], -1)
    signed = space.log_heat_kernel(0.2, H) + space.log_volume_density(H)
    mass = (r * r_weights) @ np.exp(signed) @ angle_weights / space.roots.weyl_order
    assert mass == pytest.approx(1, abs=1e-11)


def test_product_space_kernel_is_product_of_factor_kernels():
    factors = ej.Hyperbolic(4), ej.symmetric_space("SL(3,C)"), ej.symmetric_space("R^2")
    H, t = np.array([0.7, 1.0, -0.25, -0.75, 0.3, -2.0]), 0.6
    parts = zip(factors, (H[0], H[1:4], H[4:]), strict=True)
    expected = sum(space.log_heat_kernel(t, part) for space, part in parts)
    assert compute_error(ej.symmetric_space(*factors).log_heat_kernel(t, H), expected) < 1e-14
    assert ej.symmetric_space("H^4 × SL(3,C) x R^2") == ej.symmetric_space(*factors)
