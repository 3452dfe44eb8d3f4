"""Long sums that keep their small differences, also in float32."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._core.arrays import append_entries
from .export import serializable

TILE = 16


@serializable
class CompensatedSum(NamedTuple):
    """A sum as `high + low`, where `low` is the rounding error of `high`."""

    high: Array
    low: Array

    @staticmethod
    def zeros(shape: tuple[int, ...], dtype: np.dtype) -> "CompensatedSum":
        return CompensatedSum(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))

    def plus(self, term: Array, correction: Array | float = 0.0) -> "CompensatedSum":
        """Knuth's error-free addition. `correction` is the rounding error already in `term`."""
        total = self.high + term
        added = total - self.high
        error = (self.high - (total - added)) + (term - added) + (self.low + correction)
        is_finite = jnp.isfinite(total)
        error = jax.lax.stop_gradient(jnp.where(is_finite, error, 0))
        high = total + error
        low = jnp.where(is_finite, error - (high - total), 0)
        return CompensatedSum(high, jax.lax.stop_gradient(low))

    def plus_rounded(self, term: Array) -> "CompensatedSum":
        """Kahan's addition: half the work of `plus`, with an error of one rounding of `term`."""
        corrected = term + self.low
        high = self.high + corrected
        low = jnp.where(abs(high) < jnp.inf, corrected - (high - self.high), 0)
        return CompensatedSum(high, jax.lax.stop_gradient(low))

    def plus_uncompensated(self, term: Array) -> "CompensatedSum":
        return self._replace(high=self.high + term)

    def minus(self, other: "CompensatedSum") -> Array:
        return (self.high - other.high) + (self.low - other.low)

    def times(self, factor: Array) -> "CompensatedSum":
        """An infinite sum stays infinite, also for a factor of 0."""
        is_infinite = jnp.isinf(self.high)
        high = jnp.where(is_infinite, self.high, factor * jnp.where(is_infinite, 0, self.high))
        return CompensatedSum(high, factor * self.low)

    def append_entries(self, count: int, value: "CompensatedSum") -> "CompensatedSum":
        return jax.tree.map(lambda old, new: append_entries(old, count, new), self, value)


class RunningSums(NamedTuple):
    """All partial sums along the last axis of `terms`, computed in parallel.

    They are compensated at the start of each tile of terms, and plain within it.
    """

    terms: Float[Array, "*batch length"]
    # Before each tile, and after the last.
    tile_sums: CompensatedSum
    # The sum of the earlier terms in the same tile.
    within_tile: Float[Array, "*batch tiles tile"]

    def add_to(self, start: CompensatedSum) -> CompensatedSum:
        return start.plus(*(part[..., -1] for part in self.tile_sums))

    def get_tile_offsets(self, start: CompensatedSum) -> CompensatedSum:
        start = CompensatedSum(*(part[..., None] for part in start))
        return start.plus(*(part[..., :-1] for part in self.tile_sums))

    def get_prefix_sums(self, start: CompensatedSum, offset: Array) -> Array:
        """`start` plus each partial sum, less an `offset` for each tile that keeps it small."""
        high, low = self.get_tile_offsets(start)
        return from_tiles(((high - offset) + low)[..., None] + self.within_tile) + self.terms


def compute_running_sums(terms: Array) -> RunningSums:
    """`terms` must be finite."""
    tiles = to_tiles(terms)
    size = tiles.shape[-1]
    within = jnp.zeros_like(tiles)
    if size > 1:
        is_earlier = np.triu(np.ones((size, size), tiles.dtype), 1)
        within = jnp.matmul(tiles.reshape(-1, size), is_earlier, precision="highest")
        within = within.reshape(tiles.shape)
    totals = within[..., -1] + tiles[..., -1]
    high = jnp.cumulative_sum(totals, axis=-1, include_initial=True)
    errors = jax.lax.stop_gradient(totals - jnp.diff(high))
    low = jnp.cumulative_sum(errors, axis=-1, include_initial=True)
    return RunningSums(terms, CompensatedSum(high, low), within)


def to_tiles(x: Float[Array, "*batch length"]) -> Float[Array, "*batch tiles tile"]:
    """Tiles have `TILE` entries if that divides the length, and otherwise one."""
    length = x.shape[-1]
    size = TILE if isinstance(length, int) and length % TILE == 0 else 1
    return x.reshape(*x.shape[:-1], length // size, size)


def from_tiles(x: Float[Array, "*batch tiles tile"]) -> Float[Array, "*batch length"]:
    return x.reshape(*x.shape[:-2], -1)
