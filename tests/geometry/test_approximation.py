"""Special functions, tables and quadrature."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

from expjax._geometry.approximation import chebyshev, special
from expjax._geometry.approximation.elementwise import call_elementwise
from expjax._geometry.approximation.quadrature import compute_log_peak_integral
from expjax._geometry.approximation.surface import Surface
from expjax._geometry.approximation.tabulation import evaluate_by_table


@pytest.mark.parametrize(
    ("actual", "exact"),
    [
        (special.compute_cosh_of_root, lambda s: mp.cosh(mp.sqrt(s))),
        (special.compute_sinhc_of_root, lambda s: mp.sinh(mp.sqrt(s)) / mp.sqrt(s)),
        (special.compute_log_sinhc_of_root, lambda s: mp.log(mp.sinh(mp.sqrt(s)) / mp.sqrt(s))),
        (special.compute_acosh1p_squared, lambda q: mp.acosh(1 + q) ** 2),
        (special.compute_decay_mean, lambda x: -mp.expm1(-x) / x),
    ],
)
@mp.workdps(80)
def test_special_functions_match_mpmath_around_series_threshold(actual, exact):
    x = np.array([1e-20, 1e-5, 0.0999, 0.1001, 3, 900])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(actual)))(x)
    np.testing.assert_allclose(values, [float(exact(mp.mpf(each))) for each in x], rtol=2e-14)
    np.testing.assert_allclose(slopes, [float(mp.diff(exact, each)) for each in x], rtol=1e-13)


@mp.workdps(40)
def test_log_gamma_ratio_matches_mpmath():
    z = np.array([1, 0.25 + 3j, 1 - 1e9j, 500 + 2j])
    expected = [complex(mp.rf(mp.mpc(each), 7.5)) for each in z]
    ratio = jnp.exp(jax.jit(special.compute_log_gamma_ratio)(z, 7.5))
    np.testing.assert_allclose(ratio, expected, rtol=1e-13)


def test_surface_value_and_mixed_derivative_match_closed_form():
    fit = chebyshev.fit_square(lambda x, y: np.log(0.2 + x + y * y), 1e-14)
    surface = Surface.build_from_chebyshev(fit, 7, 1e-14)
    x, y = np.append(np.random.default_rng(0).random((2, 200)), [[0, 1], [0, 1]], 1)
    mixed = jax.jit(jax.vmap(jax.grad(jax.grad(surface), 1)))
    np.testing.assert_allclose(surface(x, y), np.log(0.2 + x + y * y), rtol=0, atol=1e-13)
    np.testing.assert_allclose(mixed(x, y), -2 * y / (0.2 + x + y * y) ** 2, rtol=0, atol=1e-7)


def test_unconverged_fit_raises():
    with pytest.raises(ArithmeticError, match="did not converge"):
        chebyshev.fit_square(lambda x, y: abs(x - y), 1e-12)


@pytest.mark.parametrize("size", [500, 2**17])
def test_table_is_accurate_over_float64_range(size):
    x = np.append([0, np.nan], np.geomspace(1e-290, 1e290, size))

    def compute_scaled_log(power, x):
        return power * jnp.log1p(x)

    @jax.jit
    def compute_value_and_slope(x):
        return jax.jvp(
            lambda x: evaluate_by_table(compute_scaled_log, jnp.array(3.0), x, doublings=4),
            (x,),
            (x**0,),
        )

    values, slopes = compute_value_and_slope(x)
    np.testing.assert_allclose(values, 3 * np.log1p(x), rtol=1e-12)
    np.testing.assert_allclose(slopes, 3 / (1 + x), rtol=5e-12)


def test_peak_integral_differentiates_in_reverse_mode():
    def compute_log_gamma(a):
        start = jnp.full_like(a, -20)  # far from the peak
        return compute_log_peak_integral(
            lambda y: a[None] * y - jnp.exp(y), start, 0.1 + 0 * a, abs, 16
        )

    a = np.array([1.5, 4.0, 30.0])
    second = jax.jit(jax.vmap(jax.grad(jax.grad(lambda a: call_elementwise(compute_log_gamma, a)))))
    np.testing.assert_allclose(second(a), [float(mp.psi(1, each)) for each in a], rtol=1e-11)
    assert np.isnan(compute_log_gamma(jnp.array(-1.0)))
