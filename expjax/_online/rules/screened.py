from typing import Any, ClassVar, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..._core.arrays import select_tree
from ..._core.constraints import positive
from ..feedback import Feedback, zero_if_infinite
from ..numerics.export import serializable
from .base import AbstractRule, validate_rule
from .wrapper import AbstractRuleWrapper

_RETENTION = 0.98
# The limit is wider until the mean size has had about this many rounds.
_WARMUP_COUNT = 3


@serializable
class ScreenedState(NamedTuple):
    inner: Any
    # Discounted sums over the rounds with any regret: of their clipped sizes, and of 1.
    size_total: Float[Array, ""]
    round_count: Float[Array, ""]
    follows_outlier: Bool[Array, ""]


@final
class Screened(AbstractRuleWrapper):
    """Wraps a rule so that it skips a round whose regrets are far larger than the recent ones.

    Choose it when a forecast or an outcome may be an outlier. One such round would set the rate of
    a rule like `BOA`, which then hardly learns for thousands of rounds. Further such rounds in a
    row are learned, scaled down to the limit. If the first round proves to have been an outlier,
    the rule starts again. Other rounds are learned as they are. It voids the rule's bound.

    Args:
        rule: The rule to wrap.
        limit: The largest size of a round, as a multiple of the recent mean. A round's size is the
            sum of its absolute regrets.
    """

    rule: AbstractRule
    limit: Float[Array, ""] = positive.field()
    fixed_paths: ClassVar[tuple[str, ...]] = ("limit",)

    def __init__(self, rule: AbstractRule, limit: ArrayLike = 10.0) -> None:
        self.rule = validate_rule(rule)
        self.limit = positive.leaf("limit", limit)

    def get_inner_state(self, state: ScreenedState) -> Any:
        if not isinstance(state, ScreenedState):
            raise ValueError(
                "`state` is of a rule with no `Screened`, unlike this forecaster's. Resume it with "
                "the forecaster that `load` returns."
            )
        return state.inner

    def init(self, n_experts: int, dtype: np.dtype) -> ScreenedState:
        inner = self.rule.init(n_experts, dtype)
        return ScreenedState(inner, jnp.zeros((), dtype), jnp.zeros((), dtype), jnp.array(False))

    def update(self, state: ScreenedState, feedback: Feedback) -> ScreenedState:
        size = abs(zero_if_infinite(feedback.regrets)).sum()
        count = jnp.maximum(state.round_count, 1)
        limit = self.limit * (1 + _WARMUP_COUNT / count)
        is_restart = (state.round_count == 1) & (size > 0) & (state.size_total > limit * size)
        state = select_tree(is_restart, self.init(len(feedback.awake), size.dtype), state)
        limit *= state.size_total / count
        is_outlier = (size > limit) & (limit > 0)
        clipped = jnp.where(is_outlier, limit, size)
        factor = jnp.where(is_outlier & state.follows_outlier, limit, 0) / jnp.where(
            is_outlier, size, 1
        )
        factor = jnp.where(is_outlier, factor, 1)
        own_loss, expert_losses, awake = feedback
        inner = self.rule.update(
            state.inner, Feedback(factor * own_loss, factor * expert_losses, awake)
        )
        retention = jnp.where(size > 0, _RETENTION, 1).astype(size.dtype)
        sums = (
            retention * state.size_total + clipped,
            retention * state.round_count + jnp.sign(size),
        )
        return ScreenedState(inner, *sums, is_outlier)

    def discount(self, state: ScreenedState, factor: Array) -> ScreenedState:
        return state._replace(inner=self.rule.discount(self.get_inner_state(state), factor))

    def add_experts(self, state: ScreenedState, count: int) -> ScreenedState:
        return state._replace(inner=self.rule.add_experts(state.inner, count))
