"""Euclidean projection on the probability simplex."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.reductions import max_over, sum_over

_MAX_UNROLLED_SIZE = 4


def project_on_simplex(x: Float[Array, "n *batch"]) -> Float[Array, "n *batch"]:
    """The nearest probability vector: (x − threshold)⁺, at the threshold where that sums to one.

    Michelot's iteration finds the threshold without a sort, which is slow on the CPU. Each step
    drops the coordinates below it, so it is exact after at most n steps, and usually after two.
    """
    # A coordinate more than 1 below the largest ends at zero, however far below it is.
    x = jnp.maximum(x - max_over(jax.lax.stop_gradient(x))[None], -2)

    def refine_threshold(threshold: Array, x: Array) -> Array:
        is_active = x > threshold[None]
        return (sum_over(jnp.where(is_active, x, 0)) - 1) / sum_over(is_active.astype(x.dtype))

    fixed = jax.lax.stop_gradient(x)
    threshold = (sum_over(fixed) - 1) / len(x)
    if len(x) <= _MAX_UNROLLED_SIZE:
        for _ in range(len(x) - 2):
            threshold = refine_threshold(threshold, fixed)
    else:
        _, threshold = jax.lax.while_loop(
            lambda thresholds: jnp.any(thresholds[1] > thresholds[0]),
            lambda thresholds: (
                thresholds[1],
                jnp.maximum(thresholds[1], refine_threshold(thresholds[1], fixed)),
            ),
            (jnp.full_like(threshold, -jnp.inf), threshold),
        )
    # Once the kept coordinates are known, this last step carries the exact derivative.
    return jnp.maximum(x - refine_threshold(threshold, x)[None], 0)
