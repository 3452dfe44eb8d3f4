"""Special functions that JAX lacks, or has only with a poor gradient.

Even functions of x take x², in which they are smooth at zero.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .polynomials import evaluate_polynomial

_SERIES_THRESHOLD = 0.1
_SINHC = [1 / math.factorial(2 * k + 1) for k in range(8)]
_DECAY_MEAN = [(-1) ** k / math.factorial(k + 1) for k in range(11)]
_COSH = [1 / math.factorial(2 * k) for k in range(8)]
_ACOSH_SQUARED = [-2 * (-2) ** k / (k * k * math.comb(2 * k, k)) for k in range(1, 15)]
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
_STIRLING_SHIFT = 10


def compute_log_sphere_area(dimension: float) -> float:
    """Of the unit sphere in a space of this dimension."""
    return math.log(2) + dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2)


def compute_safe_sqrt(square: Array) -> Array:
    """A square root whose derivative at zero is zero, as suits a length."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def compute_decay_mean(x: Array) -> Array:
    """(1 − exp(−x)) / x, for x ≥ 0."""
    return _evaluate_series_or_closed_form(_DECAY_MEAN, lambda x: -jnp.expm1(-x) / x, x)


def compute_cosh_of_root(square: Array) -> Array:
    return _evaluate_series_or_closed_form(_COSH, lambda square: jnp.cosh(jnp.sqrt(square)), square)


def compute_sinhc_of_root(square: Array) -> Array:
    """sinh(x) / x."""
    return _evaluate_series_or_closed_form(
        _SINHC, lambda square: jnp.sinh(x := jnp.sqrt(square)) / x, square
    )


def compute_x_coth_of_root(square: Array) -> Array:
    """x coth x."""
    small = square < _SERIES_THRESHOLD
    near, x = jnp.where(small, square, 0), jnp.sqrt(jnp.where(small, 1, square))
    return jnp.where(
        small,
        evaluate_polynomial(_COSH, near) / evaluate_polynomial(_SINHC, near),
        -x - 2 * x / jnp.expm1(-2 * x),
    )


def compute_log_sinhc_of_root(square: Array) -> Array:
    """log(sinh(x) / x), which does not overflow."""
    small = square < _SERIES_THRESHOLD
    near, x = jnp.where(small, square, 0), jnp.sqrt(jnp.where(small, 1, square))
    series = jnp.log1p(near * evaluate_polynomial(_SINHC[1:], near))
    return jnp.where(small, series, x + jnp.log(-jnp.expm1(-2 * x) / (2 * x)))


def compute_log_cosh_of_root(square: Array) -> Array:
    return compute_log_sinhc_of_root(4 * square) - compute_log_sinhc_of_root(square)


def compute_acosh1p_squared(q: Array) -> Array:
    """The x² at which cosh x − 1 = q."""
    return _evaluate_series_or_closed_form(
        [0, *_ACOSH_SQUARED], lambda q: 4 * jnp.arcsinh(jnp.sqrt(q / 2)) ** 2, q
    )


def compute_log_gamma_ratio(z: Array, shift: Any) -> Array:
    """log Γ(z + shift) / Γ(z), for a real shift, where z and z + shift have Re > 0.

    It is accurate for large z, where a difference of log Γ would cancel.
    """
    steps = jnp.arange(_STIRLING_SHIFT, dtype=z.dtype).reshape(-1, *(1,) * z.ndim)
    recurrence = _compute_log1p((shift + 0 * z)[None] / (z[None] + steps)).sum(0)
    low, high = z + _STIRLING_SHIFT, z + _STIRLING_SHIFT + shift
    leading = (low - 0.5) * _compute_log1p(shift / low) + shift * (jnp.log(high) - 1)
    series = (
        evaluate_polynomial(_STIRLING, 1 / high / high) / high
        - evaluate_polynomial(_STIRLING, 1 / low / low) / low
    )
    return leading + series - recurrence


def _compute_log1p(z: Array) -> Array:
    """For Re z > −1. XLA's complex logarithm is not vectorized, and takes five times as long."""
    if not jnp.iscomplexobj(z):
        return jnp.log1p(z)
    x, y = z.real, z.imag
    return jax.lax.complex(jnp.log1p(x * (2 + x) + y * y) / 2, jnp.arctan(y / (1 + x)))


def _evaluate_series_or_closed_form(
    series: Sequence[float], closed_form: Callable[[Array], Array], x: Array
) -> Array:
    small = x < _SERIES_THRESHOLD
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    return jnp.where(small, evaluate_polynomial(series, near), closed_form(far))
