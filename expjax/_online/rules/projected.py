"""Two rules that step along the regrets and project on the simplex: eagerly, and lazily."""

from typing import ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..feedback import Feedback
from ..numerics.export import serializable
from ..numerics.simplex import project_on_simplex
from .base import AbstractScoringRule, validate_prior
from .regret_sums import AbstractRegretRule, RegretSums, rescale_regrets


@final
class FollowTheRegularizedLeader(AbstractRegretRule, AbstractScoringRule):
    """Follows the best mix of experts so far, under a squared penalty on leaving the prior.

    Choose it for a steady mix of a few experts. The weights are the point of the simplex nearest to
    prior + R/√G. R sums the regrets against each expert, and G their squared distances from each
    round's mean. With an entropy penalty it would be `AdaHedge`.

    Its regret is of the order of √G, without knowing the losses' range (Orabona and Pál 2018). They
    neither centre the regrets nor have sleepers. No bound is reported.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    imputes_squares: ClassVar[bool] = False

    def compute_squares(self, regrets: Array, awake: Array) -> Array:
        return _compute_deviations(regrets, awake > 0) ** 2

    def compute_scores(self, state: RegretSums, prior: Float[Array, " experts"]) -> Array:
        return _project_available(
            prior / prior.sum() + _compute_step_size(state) * state.sums, prior > 0
        )


@serializable
class GradientState(NamedTuple):
    weights: Float[Array, " experts"]
    sizes: RegretSums


@final
class OGD(AbstractScoringRule):
    """Online gradient descent on the weights, with an adaptive step size.

    Choose it when the best mix drifts, since it keeps no sums of old regrets. In each round the
    weights move by r/(2√G), and are projected back onto the simplex. Here r is the vector of the
    round's regrets, and G sums their squared distances from each round's mean.

    Zinkevich (2003) steps by 1/√t, for gradients of known size. With this step the regret against
    any fixed mix is at most 2.5√G, whatever the data's units and level. A sleeper keeps its weight,
    which that proof does not cover. No bound is reported.

    Args:
        prior: The first weights, of any sum. By default they are equal.
    """

    prefers_tangents: ClassVar[bool] = True

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = validate_prior(prior)

    def init(self, n_experts: int, dtype: np.dtype) -> GradientState:
        zero = jnp.zeros((), dtype)
        return GradientState(
            jnp.exp(self.get_log_prior(n_experts, dtype)), RegretSums(zero, zero, zero)
        )

    def compute_scores(self, state: GradientState, prior: Float[Array, " experts"]) -> Array:
        return state.weights

    def update(self, state: GradientState, feedback: Feedback) -> GradientState:
        is_updated = (feedback.awake > 0) & self.is_supported(len(state.weights))
        sizes, regrets = rescale_regrets(state.sizes, feedback)
        sizes = sizes._replace(
            squares=sizes.squares + (_compute_deviations(regrets, is_updated) ** 2).sum()
        )
        mass = jnp.where(is_updated, state.weights, 0).sum()
        point = (state.weights + _compute_step_size(sizes) / 2 * regrets) / jnp.where(
            mass > 0, mass, 1
        )
        moved = mass * _project_available(point, is_updated | ~is_updated.any())
        return GradientState(jnp.where(is_updated, moved, state.weights), sizes)

    def add_experts(self, state: GradientState, count: int) -> GradientState:
        prior = jnp.exp(self.get_log_prior(len(state.weights) + count, state.weights.dtype))
        weights = jnp.concatenate([state.weights * prior[:-count].sum(), prior[-count:]])
        return state._replace(weights=weights)


def _compute_deviations(regrets: Array, mask: Array) -> Array:
    count = jnp.maximum(mask.sum(dtype=regrets.dtype), 1)
    return jnp.where(mask, regrets - jnp.where(mask, regrets, 0).sum() / count, 0)


def _compute_step_size(state: RegretSums) -> Array:
    total = state.squares.sum()
    return jnp.where(total > 0, jax.lax.rsqrt(jnp.where(total > 0, total, 1)), 0)


def _project_available(point: Array, mask: Array) -> Array:
    # A point that lies 1 below the greatest gets no weight.
    floor = jax.lax.stop_gradient(jnp.where(mask, point, -jnp.inf)).max() - 2
    return project_on_simplex(jnp.where(mask, point, floor))
