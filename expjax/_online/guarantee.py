"""Regret bounds, as data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .numerics.export import serializable


@serializable
class Guarantee(eqx.Module):
    """The proven bound on the regret for the rounds so far, which holds for any data.

    Read it from `trace.guarantee` or `forecaster.guarantee(state)`. A bound includes an allowance
    for rounding. It is infinite where its assumptions fail, and after a late outcome, an importance
    above 1, an infinite loss or a change of hyperparameters.

    Attributes:
        regret: The bound on `trace.regret`, at every round up to now.
        per_expert: The bound on the regret against each expert, which a larger prior tightens.
        statement: The bound and its assumptions, or why there is none.
    """

    regret: Float[Array, ""]
    per_expert: Float[Array, " experts"]
    statement: str = eqx.field(static=True)

    @property
    def holds(self) -> Bool[Array, ""]:
        """Whether there is a bound against any expert."""
        return jnp.isfinite(self.per_expert).any(-1)


class BoundAssumptions(NamedTuple):
    """What a rule's `get_bound` may assume of the forecaster whose weights it sets.

    You need it only to give your own rule a regret bound.

    Attributes:
        max_rate: In each round the forecaster loses no more than the weighted mean of the experts'
            losses, and no more than their mix loss at any rate up to this one.
        max_loss: Every loss lies between 0 and this; None if there is no such limit.
        rounds: The number of updates so far.
    """

    max_rate: Array | float
    max_loss: Array | float | None
    rounds: Array


def get_infinite_bound(cost: Array, total: Array) -> Array:
    return jnp.full_like(cost, jnp.inf)


class Bound(NamedTuple):
    """A regret bound as a formula. Return one from `get_bound` in your own rule.

    Attributes:
        statement: The bound and its assumptions, or why there is none.
        formula: Maps an expert's −ln(prior) and total loss to the bound on the regret against it.
            It must not decrease in either. By default it is infinite.
    """

    statement: str
    formula: Callable[[Array, Array], Any] = get_infinite_bound


def is_at_most(rate: Array, limit: Array | float) -> Array:
    """Whether rate ≤ limit, allowing for rounding, as in rate = 1/c."""
    return rate <= limit * (1 + 4 * jnp.finfo(rate.dtype).eps)
