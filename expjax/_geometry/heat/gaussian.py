"""The logarithm of the Euclidean heat kernel.

In high dimension its two terms are of order 100 and cancel, so in float32 their leading parts are
computed exactly.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.arrays import attach_derivatives

_MAX_UNCOMPENSATED_DIMENSION = 8


def compute_log_gaussian(
    dimension: int, t: Float[Array, "*batch"], H: Float[Array, "*batch d"]
) -> Array:
    plain = -dimension / 2 * (jnp.log(t) + math.log(4 * math.pi)) - (H * H).sum(-1) / t / 4
    if t.dtype.itemsize == 8 or dimension <= _MAX_UNCOMPENSATED_DIMENSION or H.shape[-1] > 1:
        return plain
    exact = _compute_compensated_log(dimension, *jax.lax.stop_gradient((t, H[..., 0])))
    return attach_derivatives(jnp.where(jnp.isfinite(exact), exact, plain), plain)


def _compute_compensated_log(dimension: int, t: Array, r: Array) -> Array:
    # r²/t as twelve leading bits and the rest. Products of such halves are exact.
    (r_high, r_low), (t_high, t_low), (quotient, _) = (
        _split_mantissa(r),
        _split_mantissa(t),
        _split_mantissa(r * r / t),
    )
    excess = (r_high * r_high - quotient * t_high) - quotient * t_low + r_low * (r_high + r)

    # log 4πt as a multiple of 2⁻⁶, and the rest.
    rounded = jnp.round(64 * (jnp.log(t) + math.log(4 * math.pi))) / 64
    scaled = jnp.exp(-rounded) * (4 * math.pi)
    remainder = jnp.log(t * scaled)

    return (-dimension / 2 * rounded - quotient / 4) - (dimension / 2 * remainder + excess / t / 4)


def _split_mantissa(x: Array) -> tuple[Array, Array]:
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    high = jax.lax.bitcast_convert_type(bits & -(2**12), x.dtype)
    return high, x - high
