"""Many scalar equations at once, with implicit derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

# Enough for bisection alone to cross the widest bracket that the callers give.
_MAX_ITERATIONS = 200


def find_decreasing_root(
    function: Callable[[Array], Array],
    initial_value: float,
    low: Array,
    high: Array,
    tolerance: float,
) -> Array:
    """Where an elementwise, decreasing `function` is within `tolerance` of zero; NaN if nowhere.

    Newton's method, which falls back on bisection whenever it would leave [low, high]. Its last two
    steps are differentiated, which at a root gives the implicit derivatives up to the third.
    """

    def compute_value_and_slope(x: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (x,), (jnp.ones_like(x),))

    def refine_root(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, _, count = carry
        value, slope = jax.lax.stop_gradient(compute_value_and_slope(x))
        low, high = jnp.where(value > 0, x, low), jnp.where(value > 0, high, x)
        newton = x - value / slope
        is_unconverged = jnp.abs(value) > tolerance
        fallback = jnp.where(is_unconverged, (low + high) / 2, x)
        x = jnp.where((newton >= low) & (newton <= high), newton, fallback)
        return x, low, high, is_unconverged, count + 1

    low, high = jax.lax.stop_gradient((low, high))
    root, _, _, is_unconverged, _ = jax.lax.while_loop(
        lambda carry: jnp.any(carry[3]) & (carry[4] < _MAX_ITERATIONS),
        refine_root,
        (jnp.clip(initial_value, low, high), low, high, jnp.ones(low.shape, bool), jnp.array(0)),
    )
    for _ in range(2):
        value, slope = compute_value_and_slope(root)
        root -= value / slope
    return jnp.where(is_unconverged, jnp.nan, root)
