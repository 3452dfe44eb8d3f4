"""Bandit feedback: only the loss of the arm that was sampled is seen."""

from typing import Any, ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from ..._core.arrays import (
    as_real_array,
    cast_floats,
    get_working_dtype,
    mask_invalid,
    select_tree,
    to_host,
    validate_count,
)
from ..._core.compilation import bind_as_partial
from ..._core.constraints import finite, fraction, satisfies_constraints
from ..._core.violations import (
    ViolationMasks,
    check_interval,
    describe_entry,
    get_interval_violations,
    merge_violations,
    raise_first_violation,
    validate_type,
)
from ..component import AbstractComponent
from ..feedback import Feedback
from ..fingerprint import compute_digest
from ..guarantee import Guarantee
from ..numerics.export import serializable
from ..numerics.summation import CompensatedSum
from ..rules.bandit import AbstractBanditRule, TsallisINF
from ..rules.running_sum import Totals


@serializable
class BanditState(NamedTuple):
    """All that a `Bandit` stores between rounds. `Bandit.init` returns the first one."""

    rule_state: Totals
    loss: CompensatedSum
    # A hash of the hyperparameters of the updates so far. A change voids the bound.
    digest: UInt32[Array, "2"]
    is_bounded: Bool[Array, ""]

    @property
    def total_loss(self) -> Float[Array, ""]:
        """The sum of the losses so far, with each batch counted by its mean."""
        return self.loss.high

    @property
    def rounds(self) -> Int[Array, ""]:
        """The number of updates so far."""
        return self.rule_state.rounds


@final
class Bandit(AbstractComponent):
    """Chooses one of K actions, or arms, in each round, and learns from its loss alone.

    Choose it when you see only the loss of what you tried, such as the data source that a batch
    came from. If you see every loss, `Allocator` learns faster.

    Args:
        rule: `TsallisINF()`, which is the default, or `Exp3IX()`.
        low: The least possible loss. A loss outside the interval is an error, so clip it first.
        high: The greatest possible loss.
        exploration: The share of the probability that is spread equally over the arms.

    Examples:
        >>> import jax
        >>> import expjax as ej
        >>> bandit, losses = ej.Bandit(), [0.9, 0.1, 0.9]
        >>> state = bandit.init(n_arms=3)
        >>> for key in jax.random.split(jax.random.key(0), 100):
        ...     action, probabilities = bandit.sample_action(state, key)
        ...     state = bandit.update(state, action, losses[action])
        >>> print(bandit.weights(state).argmax())
        1
    """

    rule: AbstractBanditRule
    low: Float[Array, ""] = finite.field()
    high: Float[Array, ""] = finite.field()
    exploration: Float[Array, ""] = fraction.field()
    fixed_paths: ClassVar[tuple[str, ...]] = ("low", "high", "exploration")

    def __init__(
        self,
        rule: AbstractBanditRule | None = None,
        *,
        low: ArrayLike = 0,
        high: ArrayLike = 1,
        exploration: ArrayLike = 0,
    ) -> None:
        rule = TsallisINF() if rule is None else rule
        self.rule = validate_type("rule", rule, AbstractBanditRule, "expjax.TsallisINF()")
        self.low, self.high = finite.leaf("low", low), finite.leaf("high", high)
        self.exploration = fraction.leaf("exploration", exploration)
        check_interval(low, high)

    def init(self, n_arms: int, dtype: DTypeLike = float) -> BanditState:
        """Returns the state before the first round."""
        dtype = get_working_dtype(np.empty(0, dtype))
        return _init_state(self, validate_count("n_arms", n_arms, 1), dtype)

    @bind_as_partial
    def weights(self, state: BanditState) -> Float[Array, " arms"]:
        """Returns the probability of each arm in the next round."""
        return _compute_probabilities(self, state)

    @bind_as_partial
    def sample_action(
        self, state: BanditState, key: PRNGKeyArray, shape: tuple[int, ...] = ()
    ) -> tuple[Int[Array, "*batch"], Float[Array, " arms"]]:
        """Returns an arm's index, or independent ones of this `shape`, and the probabilities."""
        return _sample_action(self, state, key, tuple(shape))

    @bind_as_partial
    def update(self, state: BanditState, action: ArrayLike, loss: ArrayLike) -> BanditState:
        """Learns the loss of an action that was sampled from this `state`.

        Arrays of actions and losses make one update from their mean. A loss of NaN is left out,
        which voids the guarantee.
        """
        action, loss = as_real_array("action", action), as_real_array("loss", loss)
        if action.shape != loss.shape:
            raise ValueError(f"`action` has shape {action.shape}, but `loss` has {loss.shape}.")
        concrete = to_host((self, action, loss))
        masks = _get_violations(*concrete, len(state.rule_state.losses.high))
        for name, array, violations in zip(("action", "loss"), concrete[1:], masks, strict=True):
            raise_first_violation(violations, lambda at, x=(name, array): describe_entry(*x, at))
        return _update_state(self, state, action, loss)

    def guarantee(self, state: BanditState) -> Guarantee:
        """Returns the bound on the regret against each arm, in expectation over the actions."""
        n_arms, dtype = len(state.rule_state.losses.high), state.total_loss.dtype
        bandit, rounds = cast_floats(self, dtype), state.rounds.astype(dtype)
        bound = self.rule.get_bound_factor(n_arms) * jnp.sqrt(rounds) + bandit.exploration * rounds
        bound = jnp.where(_is_bounded(bandit, state), (bandit.high - bandit.low) * bound, jnp.inf)
        bound = mask_invalid(~jnp.isnan(state.total_loss), bound)
        statement = (
            f"(high − low)({self.rule.bound_statement} + exploration · T) after T rounds, in "
            "expectation over the actions."
        )
        return Guarantee(bound, jnp.full(n_arms, bound), statement)


def _get_violations(
    bandit: Bandit, action: Any, loss: Any, n_arms: int
) -> tuple[ViolationMasks, ViolationMasks]:
    is_index = (action >= 0) & (action < n_arms) & (action.round() == action)
    return (
        {f"it must be the index of an arm, from 0 to {n_arms - 1}": ~is_index},
        get_interval_violations(loss, bandit.low, bandit.high, "bandit"),
    )


def _is_bounded(bandit: Bandit, state: BanditState) -> Array:
    is_unchanged = compute_digest(bandit)[0] == state.digest[0]
    return state.is_bounded & (is_unchanged | (state.rounds == 0))


@jax.jit(static_argnums=(1, 2))
def _init_state(bandit: Bandit, n_arms: int, dtype: np.dtype) -> BanditState:
    totals, loss = bandit.rule.init(n_arms, dtype), CompensatedSum.zeros((), dtype)
    return BanditState(totals, loss, compute_digest(bandit), jnp.array(True))


@jax.jit
def _compute_probabilities(bandit: Bandit, state: BanditState) -> Array:
    ones = jnp.ones_like(state.rule_state.losses.high)
    weights = bandit.rule.compute_weights(state.rule_state, ones > 0, ones)
    share = bandit.exploration.astype(ones.dtype)
    is_valid = ~jnp.isnan(state.total_loss) & satisfies_constraints(bandit)
    return mask_invalid(is_valid, (1 - share) * weights + share / len(ones))


@jax.jit(static_argnums=3)
def _sample_action(
    bandit: Bandit, state: BanditState, key: PRNGKeyArray, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    probabilities = _compute_probabilities(bandit, state)
    action = jax.random.choice(key, len(probabilities), shape, p=probabilities)
    return jnp.where(jnp.isnan(probabilities[0]), -1, action), probabilities


@jax.jit
def _update_state(bandit: Bandit, state: BanditState, action: Array, loss: Array) -> BanditState:
    probabilities = _compute_probabilities(bandit, state)
    n_arms, dtype = len(probabilities), probabilities.dtype
    bandit, action, loss = cast_floats(bandit, dtype), action.ravel(), loss.ravel().astype(dtype)
    is_invalid = [merge_violations(x).any() for x in _get_violations(bandit, action, loss, n_arms)]
    is_known = ~jnp.isnan(loss)
    count, loss = is_known.sum(dtype=dtype), jnp.where(is_known, loss, bandit.low)
    scaled = (loss - bandit.low) / ((bandit.high - bandit.low) * jnp.maximum(count, 1))
    sums = jnp.zeros_like(probabilities).at[action.astype(jnp.int32)].add(scaled)
    offset = bandit.rule.get_implicit_exploration(n_arms, state.rounds.astype(dtype))
    estimates = sums / jnp.maximum(probabilities + offset, jnp.finfo(dtype).tiny ** 0.5)
    feedback = Feedback(scaled.sum(), estimates, jnp.ones_like(estimates))
    updated = bandit.rule.update(state.rule_state, feedback)
    mean_loss = jnp.where(is_known, loss, 0).sum() / jnp.maximum(count, 1)
    is_valid = ~(is_invalid[0] | is_invalid[1]) & (bandit.low < bandit.high)
    return BanditState(
        select_tree(count > 0, updated, state.rule_state),
        state.loss.plus(mask_invalid(is_valid, mean_loss)),
        compute_digest(bandit),
        _is_bounded(bandit, state) & is_known.all(),
    )
