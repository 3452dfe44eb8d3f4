"""A normal law restricted to [−limit, limit], also when that lies far out in its tail."""

import math

import jax.numpy as jnp
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array

# Below this log probability, float32 could not hold the probability itself.
_DEEP_TAIL = -50.0


def compute_log_mass(limit: Array, mean: Array, deviation: Array) -> Array:
    log_below_top, inside_fraction = _compute_tail_masses(limit, mean, deviation)
    return log_below_top + jnp.log(inside_fraction)


def compute_truncated_quantile(limit: Array, mean: Array, deviation: Array, share: Array) -> Array:
    """The point with this `share`, below 1, of the mass between it and the end nearer `mean`."""
    log_below_top, inside_fraction = _compute_tail_masses(limit, mean, deviation)
    standard = _compute_normal_quantile(log_below_top + jnp.log1p(-share * inside_fraction))
    point = jnp.clip(jnp.abs(mean) + deviation * standard, -limit, limit)
    return jnp.where(mean < 0, -point, point)


def _compute_tail_masses(limit: Array, mean: Array, deviation: Array) -> tuple[Array, Array]:
    """With the mean reflected to be positive: log P(below limit), and the share above −limit."""
    log_below_top = _compute_log_cdf((limit - jnp.abs(mean)) / deviation)
    log_below_bottom = _compute_log_cdf((-limit - jnp.abs(mean)) / deviation)
    inside_fraction = -jnp.expm1(log_below_bottom - log_below_top)
    return log_below_top, jnp.maximum(inside_fraction, jnp.finfo(mean.dtype).tiny)


def _compute_log_cdf(x: Array) -> Array:
    """Right to 1e-7, which is enough for sampling, and several times faster than `log_ndtr`."""
    deep, inverse = x**2 / 2 > -_DEEP_TAIL, 1 / x**2
    series = 1 - inverse * (1 - 3 * inverse * (1 - 5 * inverse * (1 - 7 * inverse)))
    deep &= x < 0
    factor = jnp.where(deep, series / (-x * math.sqrt(2 * math.pi)), erfc(-x / math.sqrt(2)) / 2)
    return jnp.log(factor) - jnp.where(deep, x**2 / 2, 0)


def _compute_normal_quantile(log_probability: Array) -> Array:
    """In the deep tail, it solves log Φ(−x) = −x²/2 − log(x√2π) − 1/x² by iteration."""
    depth = -2 * log_probability - math.log(2 * math.pi)
    square = depth
    for _ in range(3):
        square = depth - jnp.log(square) - 2 / square
    below_one = jnp.minimum(jnp.exp(log_probability), 1 - jnp.finfo(depth.dtype).eps)
    return jnp.where(log_probability < _DEEP_TAIL, -jnp.sqrt(square), ndtri(below_one))
