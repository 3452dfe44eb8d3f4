"""Spherical functions, the c-function, and the transform pair."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import expjax as ej
from tests.geometry import oracles
from tests.geometry.oracles import compute_error, map_to_floats

pytestmark = pytest.mark.slow

H3 = ej.Hyperbolic(3)
POINTS = np.array([0.0, 0.4, 1.0, 3.0])


def compute_relative_error(a, b, lam, r, dtype=np.float64):
    """The error in φ as a fraction of φ₀, also where both underflow."""
    sign, log = ej.RankOne(a, b).sign_and_log_spherical(lam.astype(dtype), r.astype(dtype))
    log_phi0 = map_to_floats(lambda r: mp.log(oracles.compute_spherical(a, b, 0, r)), r)
    expected = map_to_floats(
        lambda *x: oracles.compute_spherical(a, b, *x[:2]) / mp.exp(x[2]), lam, r, log_phi0
    )
    return compute_error(np.asarray(sign) * np.exp(np.asarray(log, float) - log_phi0), expected)


@pytest.mark.parametrize(("a", "b"), oracles.REFERENCE_PAIRS[::2])
def test_spherical_function_matches_reference(a, b):
    lam, r, expected = oracles.read_rank_one_reference(a, b, "spherical")
    phi0 = map_to_floats(lambda r: oracles.compute_spherical(a, b, 0, r), r)
    assert compute_error(ej.RankOne(a, b).spherical(lam, r) / phi0, expected / phi0) < 1e-11


@pytest.mark.parametrize(("a", "b"), [(1, 0), (98, 0), (60, 3)])
def test_spherical_function_matches_mpmath_at_random_points(a, b):
    random = np.random.default_rng(a)
    lam, r = 10 ** random.uniform(-3, 2.3, 60), 10 ** random.uniform(-1, 2.3, 60)
    assert compute_relative_error(a, b, lam * random.choice([-1, 1], 60), r) < 1e-10


def test_float32_matches_mpmath():
    lam, r = (x.ravel() for x in np.meshgrid([0, 0.5, 6.0], [0, 0.125, 2, 5, 30.0]))
    assert compute_relative_error(10, 1, lam, r, np.float32) < 5e-5


def test_derivatives_on_h3():
    def compute_closed_form(lam, r):
        return jnp.sin(lam * r) / (lam * jnp.sinh(r))

    lam, r = np.array([0.01, 0.3, 2.0, 30.0]), np.array([9.0, 0.05, 4.0, 1.0])
    actual, expected = (
        jax.jit(jax.vmap(jax.grad(f, (0, 1)))) for f in (H3.spherical, compute_closed_form)
    )
    assert compute_error(actual(lam, r), expected(lam, r)) < 1e-12
    assert compute_error(actual(0 * lam, 0 * r), 0) < 1e-15


def test_scalar_frequency_or_distance_broadcasts():
    many = np.array([0.01, 0.4, 3.0, 12.0])
    for lam, r in (2.0, many), (many, 2.0):
        assert compute_error(H3.spherical(lam, r), np.sin(lam * r) / (lam * np.sinh(r))) < 1e-14
    slope = jax.grad(lambda lam: H3.spherical(lam, many).sum())(2.0)
    expected = (many * np.cos(2 * many) / 2 - np.sin(2 * many) / 4) / np.sinh(many)
    assert compute_error(slope, expected.sum()) < 1e-13


def test_c_function_matches_gamma_formula():
    a, b, rho = 8, 7, 11

    def compute_c_function(lam):
        z = 1j * lam
        top = 2 ** (rho - z) * mp.gamma((a + b + 1) / 2) * mp.gamma(z)
        return complex(top / (mp.gamma((rho + z) / 2) * mp.gamma((a / 2 + 1 + z) / 2)))

    lam = np.array([1e-6, -0.7, 40, 3 - 2j, -11j, 900])
    ratio = np.exp(ej.RankOne(a, b).log_c_function(lam)) / [compute_c_function(x) for x in lam]
    assert abs(ratio - 1).max() < 1e-11


def test_spectral_integral_matches_heat_kernel_within_reported_error():
    space, r = ej.symmetric_space("HH^2"), np.array([0.0, 0.4, 2.0, 15.0])
    result = space.inverse_spherical_transform(lambda lam: jnp.exp(-0.5 * lam**2), r)
    expected = np.exp(space.log_heat_kernel(0.5, r) + 0.5 * space.rho**2)
    assert (abs(result.value - expected) <= result.error).all()
    assert (result.error[:3] < 1e-10 * expected[:3]).all()
    assert result.error[3] > expected[3]


def test_error_estimate_bounds_slowly_decaying_multipliers():
    r = POINTS[1:]
    green = H3.inverse_spherical_transform(lambda lam: 1 / (lam**2 + 4), POINTS)
    expected = np.exp(-2 * r) / (4 * np.pi * np.sinh(r))
    assert (abs(green.value[1:] - expected) <= green.error[1:]).all()
    assert (green.error[1:] < 1e-7 * expected).all()
    assert green.error[0] == np.inf

    matern = H3.inverse_spherical_transform(lambda lam: (lam**2 + 4) ** -2, POINTS)
    expected = np.append(1 / (16 * np.pi), expected * r / 4)
    assert (abs(matern.value - expected) <= matern.error).all()
    assert (matern.error < 1e-7 * expected).all()


def test_transform_with_cutoff_matches_closed_form():
    r = POINTS[1:]
    result = H3.inverse_spherical_transform(jnp.ones_like, POINTS, cutoff=5.0)
    expected = (np.sin(5 * r) - 5 * r * np.cos(5 * r)) / (r**2 * np.sinh(r))
    expected = np.append(125 / 3, expected) / (2 * np.pi**2)
    assert compute_error(result.value, expected) < 1e-13


def test_error_estimate_bounds_discontinuity_without_cutoff():
    for edge in [5.0, *np.random.default_rng(0).uniform(1, 9, 25)]:
        exact = H3.inverse_spherical_transform(jnp.ones_like, POINTS, cutoff=edge).value
        result = H3.inverse_spherical_transform(lambda lam, edge=edge: lam < edge, POINTS)
        assert (abs(result.value - exact) <= result.error).all()


def test_unresolved_frequency_band_reports_infinite_error():
    def compute_band_multiplier(lam):
        return jnp.exp(-((lam - 500) ** 2) / 8)

    assert H3.inverse_spherical_transform(compute_band_multiplier, POINTS).error[-1] == np.inf


def test_forward_transform_and_its_gradient():
    def transform_heat_kernel(t):
        return H3.spherical_transform(lambda r: jnp.exp(H3.log_heat_kernel(t, r)), POINTS)

    result, slope = jax.jvp(transform_heat_kernel, (0.7,), (1.0,))
    expected = np.exp(-0.7 * (POINTS**2 + 1))
    assert (abs(result.value - expected) <= result.error).all()
    assert result.error.max() < 1e-12
    assert compute_error(slope.value, -(POINTS**2 + 1) * expected) < 1e-12


def test_forward_transform_reports_underflow():
    def build_green_function(zeta):
        return lambda r: jnp.exp(-zeta * r) / (4 * np.pi * jnp.sinh(r))

    assert (
        compute_error(
            H3.spherical_transform(build_green_function(1.0), POINTS).value, 1 / (POINTS**2 + 1)
        )
        < 1e-12
    )
    slow = H3.spherical_transform(build_green_function(0.01), POINTS)
    assert (abs(slow.value - 1 / (POINTS**2 + 1e-4)) <= slow.error).all()
