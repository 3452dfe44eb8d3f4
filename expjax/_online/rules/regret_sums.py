"""Rules that set each expert's rate from its regrets, and so have no rate to choose."""

import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.arrays import append_entries
from ..._core.compilation import use_fast_path
from ..._core.reductions import max_entry
from ..feedback import Feedback
from ..numerics.export import serializable
from .base import AbstractRule, validate_prior


@serializable
class RegretSums(NamedTuple):
    """In units of `largest`, so that no unit of the data overflows a square."""

    # The largest size of a round's regret against any expert.
    largest: Float[Array, ""]
    sums: Float[Array, " experts"]
    squares: Float[Array, " experts"]

    @property
    def log_count(self) -> float:
        return math.log(max(len(self.sums), 2))

    @property
    def inverse_roots(self) -> Array:
        """1/√squares, and 1 for an expert who has had no regret."""
        return compute_inverse_root(jnp.where(self.squares > 0, self.squares, 1))


class AbstractRegretRule(AbstractRule):
    """The base class of rules whose weights depend on running sums of regrets.

    Subclass it and define `compute_log_weights` to write a rule like `BOA` or `Squint`. The state
    has `sums` and `squares` for each expert, in units of the largest regret so far, so the weights
    do not depend on the data's units.
    """

    prefers_tangents: ClassVar[bool] = True
    # Whether a sleeper's squares grow as those awake do on average. Where a rate multiplies the
    # weight, an expert would otherwise be favoured for having no history.
    imputes_squares: ClassVar[bool] = True

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = validate_prior(prior)

    def init(self, n_experts: int, dtype: np.dtype) -> RegretSums:
        return RegretSums(jnp.zeros((), dtype), *jnp.zeros((2, n_experts), dtype))

    def compute_increment(self, regrets: Array, state: RegretSums) -> Array:
        """Returns what a round adds to the sums. `state` already has that round's squares."""
        return regrets

    def compute_squares(self, regrets: Array, awake: Array) -> Array:
        """Returns what a round adds to the squares."""
        squares = regrets**2
        if not self.imputes_squares:
            return squares
        return squares + (1 - awake) * (squares.sum() / jnp.maximum(awake.sum(), 1e-30))

    def update(self, state: RegretSums, feedback: Feedback) -> RegretSums:
        state, regrets = rescale_regrets(state, feedback)
        state = state._replace(
            squares=state.squares + self.compute_squares(regrets, feedback.awake)
        )
        return state._replace(sums=state.sums + self.compute_increment(regrets, state))

    def discount(self, state: RegretSums, factor: Array) -> RegretSums:
        root = jnp.sqrt(factor)
        return RegretSums(state.largest * root, state.sums * root, state.squares)

    def add_experts(self, state: RegretSums, count: int) -> RegretSums:
        squares = state.squares.mean() if self.imputes_squares else 0
        return RegretSums(
            state.largest,
            append_entries(state.sums, count, 0),
            append_entries(state.squares, count, squares),
        )


def compute_inverse_root(x: Array) -> Array:
    """On the CPU, XLA does not vectorise a loop that holds an `rsqrt` of float64."""
    return jnp.sqrt(x) / x if x.dtype.itemsize > 4 else jax.lax.rsqrt(x)


def rescale_regrets(state: RegretSums, feedback: Feedback) -> tuple[RegretSums, Array]:
    """The state and a round's regrets, in a unit that covers both.

    An infinite regret counts as the largest so far.
    """
    regrets = feedback.own_loss - feedback.expert_losses
    clipped = jnp.where(regrets > 0, state.largest, jnp.where(regrets < 0, -state.largest, 0))
    regrets = feedback.awake * jnp.where(jnp.abs(regrets) < jnp.inf, regrets, clipped)
    # In a loop XLA vectorises a sum but not a maximum, and a new maximum is rare.
    exceed_count = (jnp.abs(regrets) > state.largest).astype(regrets.dtype).sum()

    def compute_largest() -> Array:
        maximum = max_entry(jnp.abs(regrets))
        return jnp.where(maximum > state.largest, maximum, state.largest)

    largest = use_fast_path(exceed_count == 0, lambda: state.largest, compute_largest)
    scale = 1 / jnp.where(largest > 0, largest, 1)
    ratio = jnp.where(largest > state.largest, state.largest * scale, 1)
    return RegretSums(largest, state.sums * ratio, state.squares * ratio**2), regrets * scale
