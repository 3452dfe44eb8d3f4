"""A step of high order for an ordinary differential equation, which is quick to compile."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def take_extrapolated_step(
    slope: Callable[[Array, Array], Array],
    x: Float[Array, " batch"],
    width: Float[Array, " batch"],
    y: Float[Array, "... batch"],
    order: int,
) -> Array:
    """Gragg, Bulirsch and Stoer's: midpoint rules, extrapolated to a step of zero."""
    counts = list(range(2, order + 1, 2))
    weights = [math.prod(n * n / (n * n - m * m) for m in counts if m != n) for n in counts]
    at_start = slope(x, y)

    def add_rule(total: Array, rule: tuple[Array, Array]) -> tuple[Array, None]:
        count, weight = rule
        h = width / count.astype(y.dtype)
        scale = jnp.broadcast_to(h, y.shape)

        # Only changes of y are carried, to avoid cancellation.
        def take_midpoint_step(k: Array, changes: tuple[Array, Array]) -> tuple[Array, Array]:
            previous, latest = changes
            return latest, previous + 2 * scale * slope(x + k.astype(y.dtype) * h, y + latest)

        start = jnp.zeros_like(y), scale * at_start
        _, change = jax.lax.fori_loop(jnp.int32(1), count, take_midpoint_step, start)
        return total + weight * change, None

    rules = jnp.array(counts, np.int32), jnp.array(weights, y.dtype)
    return y + jax.lax.scan(add_rule, jnp.zeros_like(y), rules)[0]
