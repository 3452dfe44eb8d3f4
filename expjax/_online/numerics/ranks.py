"""Order statistics of weighted values on a last axis. Tied values share their weight equally."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Up to this count, comparing all pairs is faster than XLA's sort on the CPU.
_MAX_PAIRWISE_COUNT = 48
# Covers the rounding error of a sum of masses.
_RANK_TOLERANCE = 1e-4


class Ranks(NamedTuple):
    """Each value occupies the ranks from `start` to `stop`, together with those that equal it."""

    start: Float[Array, "entries experts"]
    stop: Float[Array, "entries experts"]
    # The positive entries have a mean of 1, so the ranks run from 0 to `size`.
    mass: Float[Array, "entries experts"]
    size: Float[Array, "entries 1"]


def compute_ranks(values: Float[Array, "entries experts"], mass: Array) -> Ranks:
    """`mass` broadcasts to `values`, and has a positive entry in each row."""
    values, mass = jax.lax.stop_gradient(values), jnp.broadcast_to(mass, values.shape)
    count = (mass > 0).sum(1, values.dtype, keepdims=True)
    mass = mass * (count / mass.sum(1, keepdims=True))
    if values.shape[1] <= _MAX_PAIRWISE_COUNT:
        others, own = values[:, None], values[:, :, None]
        start, stop = (
            jnp.where(is_before, mass[:, None], 0).sum(2)
            for is_before in (others < own, others <= own)
        )
        return Ranks(start, stop, mass, count)

    def rank_by_sorting(values: Array, mass: Array) -> tuple[Array, ...]:
        order = jnp.argsort(values)
        totals = jnp.cumulative_sum(mass[order], include_initial=True)
        return tuple(totals[jnp.searchsorted(values[order], values, x)] for x in ("left", "right"))

    start, stop = jax.vmap(rank_by_sorting)(values, mass)
    return Ranks(start, stop, mass, count)


def compute_trimmed_weights(ranks: Ranks, trim_fraction: Array | float) -> Array:
    """The weights of a trimmed mean. A fraction of 0 gives the mean, and one of 0.5 the median.

    A positive fraction drops at least one value at each end, if three or more have mass.
    """
    start, stop, mass, count = ranks
    cut = jnp.maximum(jnp.floor(count * trim_fraction + _RANK_TOLERANCE), 1)
    cut = jnp.where(trim_fraction > 0, jnp.minimum(cut, (count - 1) / 2), 0)
    overlap = jnp.maximum(jnp.minimum(stop, count - cut) - jnp.maximum(start, cut), 0)
    weights = mass * overlap / jnp.where(stop > start, stop - start, 1)
    return weights / weights.sum(-1, keepdims=True)


def select_middle_values(
    values: Float[Array, "entries experts"], mass: Array
) -> tuple[Array, Array]:
    """The lower and the upper median of each row."""
    start, stop, mass, count = compute_ranks(values, mass)
    lower = jnp.where((mass > 0) & (stop >= count / 2 - _RANK_TOLERANCE), values, jnp.inf)
    upper = jnp.where((mass > 0) & (start <= count / 2 + _RANK_TOLERANCE), values, -jnp.inf)
    return lower.min(1), upper.max(1)
