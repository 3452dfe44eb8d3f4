"""Oracle inequalities, as data."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

ESTIMATED_NOISE = "None: the noise level was estimated from the data."
TUNED = "None: the settings were chosen on the same data."


class OracleInequality(eqx.Module):
    """E|fitted − f|² ≤ E|member j − f|² + `remainders[j]`, for every j and every true f.

    Attributes:
        remainders: Infinite where an assumption fails.
        statement: The inequality and its assumptions, or why there is none.
    """

    remainders: Float[Array, " members"]
    statement: str = eqx.field(static=True)

    @property
    def holds(self) -> Bool[Array, ""]:
        """Whether there is a bound against any member."""
        return jnp.isfinite(self.remainders).any(-1)


def build_void_inequality(like: Array, reason: str) -> OracleInequality:
    return OracleInequality(jnp.full_like(like, jnp.inf), reason)


def is_below_min_temperature(temperature: Array, minimum: Array) -> Array:
    """Whether `temperature` is below `minimum` by more than rounding."""
    return temperature < minimum * (1 - 16 * jnp.finfo(temperature.dtype).eps)


def mask_below_min_temperature(temperature: Array, minimum: Array, bound: Array) -> Array:
    return jnp.where(is_below_min_temperature(temperature, minimum), jnp.inf, bound)


def build_selection_inequality(
    log_prior: Array, temperature: Array, minimum: Array, statement: str, tail: Array | float = 0.0
) -> OracleInequality:
    """The remainder is temperature · log(1/prior) + tail."""
    excluded = jnp.isneginf(log_prior)
    remainders = tail - temperature * jnp.where(excluded, 0, log_prior)
    remainders = jnp.where(excluded, jnp.inf, remainders)
    return OracleInequality(mask_below_min_temperature(temperature, minimum, remainders), statement)
