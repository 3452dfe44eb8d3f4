"""Logarithms of weights, with finite gradients where a weight is zero."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .compilation import use_fast_path
from .products import dot
from .reductions import all_over_vmap


def compute_safe_log(x: Array) -> Array:
    """log x, and −inf with a zero gradient where x ≤ 0."""
    vanishes = x <= 0
    return jnp.where(vanishes, -jnp.inf, jnp.log(jnp.where(vanishes, 1, x)))


def compute_log_prior(prior: Array | None, like: Array) -> Array:
    """Of weights with any sum, or of equal ones, once they add up to 1."""
    if prior is None:
        return jnp.full_like(like, -math.log(len(like)))
    return compute_safe_log(prior) - jnp.log(prior.sum())


def log_sum_exp(terms: Callable[[], Array], axis: int) -> Array:
    """At least one entry of `terms()` along `axis` must be finite.

    A long batch is first tried without the usual shift by the maximum, which takes as long as the
    rest. `terms` is a function so that the two attempts share no array that must be stored.
    """

    def compute_shifted_sum() -> Array:
        return jax.nn.logsumexp(terms(), axis)

    x = terms()
    if axis == x.ndim - 1:
        return compute_shifted_sum()
    sums, limits = jnp.exp(x).sum(axis), jnp.finfo(x.dtype)
    in_range = (sums > limits.tiny**0.5) & (sums < limits.max**0.5)
    return use_fast_path(all_over_vmap(in_range.all()), lambda: jnp.log(sums), compute_shifted_sum)


def softmax(x: Array) -> Array:
    """Over the first axis, along which at least one entry must be finite."""
    weights = jnp.exp(x - jax.lax.stop_gradient(x).max(0, keepdims=True))
    return weights / weights.sum(0, keepdims=True)


def compute_tempered_weights(losses: Array, log_prior: Array, temperature: Array) -> Array:
    """Proportional to prior · exp(−losses/temperature), however low the temperature."""
    is_supported = log_prior > -jnp.inf
    minimum = jax.lax.stop_gradient(jnp.where(is_supported, losses, jnp.inf).min())
    return softmax(log_prior - jnp.where(is_supported, losses - minimum, 0) / temperature)


def compute_log_vector_product(log_weights: Array, matrix: Array) -> Array:
    """log(exp(log_weights) @ matrix), for weights up to 1 and a matrix that is not negative."""
    limits = jnp.finfo(matrix.dtype)

    def compute_by_column() -> Array:
        """Each with its own scale, so that a weight far below the rest is kept."""
        source_log_weights = jnp.where(
            matrix > 0, jax.lax.stop_gradient(log_weights)[:, None], -jnp.inf
        )
        offset = jnp.nan_to_num(source_log_weights.max(0), neginf=0)
        gaps = jnp.minimum(log_weights[:, None] - offset[None], 0.4 * math.log(limits.max))
        return offset + compute_safe_log((matrix * jnp.exp(gaps)).sum(0))

    sums = dot(jnp.exp(log_weights), matrix)
    in_range = (sums > limits.tiny**0.5) | ~(matrix > 0).any(0)
    return use_fast_path(
        all_over_vmap(in_range.all()), lambda: compute_safe_log(sums), compute_by_column
    )
