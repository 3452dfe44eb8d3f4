"""A rule holds only its mathematics: the driver does the masking, checking and looping."""

import abc
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..._core.arrays import append_axes, get_working_dtype, is_traced, select_tree
from ..._core.constraints import positive, simplex
from ..._core.log_domain import compute_log_prior, compute_safe_log
from ..._core.violations import validate_type
from ..component import AbstractComponent
from ..feedback import Feedback
from ..guarantee import Bound, BoundAssumptions
from ..records import DenseChunk


class AbstractRule(AbstractComponent):
    """The base class of all rules, which turn the experts' past losses into weights.

    Subclass it to write your own rule. Define `init`, `compute_log_weights` and `update`, and
    declare each hyperparameter as a field from `expjax.constraints`. A rule sees only losses, and
    never forecasts. It has no regret bound unless it defines `get_bound`. Test it with
    `expjax.testing.check_rule`.

    Attributes:
        prior: A weight for each expert, of any sum, or None for equal weights.
        prefers_tangents: Whether `WeightedAverage` linearises the loss by default.
    """

    prior: Float[Array, " experts"] | None = eqx.field(
        default=None, kw_only=True, metadata={"constraint": simplex}
    )
    prefers_tangents: ClassVar[bool] = False
    # Whether its bound is computed from its state, and assumes nothing of the losses' range.
    has_adaptive_bound: ClassVar[bool] = False

    @abc.abstractmethod
    def init(self, n_experts: int, dtype: np.dtype) -> Any:
        """Returns the rule's state before the first round: a pytree whose shapes never change."""

    @abc.abstractmethod
    def compute_log_weights(self, state: Any, is_available: Bool[Array, " experts"]) -> Array:
        """Returns the logarithm of each expert's weight divided by its prior, up to a constant.

        Entries are ignored where `is_available` is false. At least one other must be finite.
        """

    @abc.abstractmethod
    def update(self, state: Any, feedback: Feedback) -> Any:
        """Returns the state after one round, or after one batch."""

    def discount(self, state: Any, factor: Array) -> Any:
        """Multiplies the state's running sums by `factor`. Only `Forgetting` needs this method."""
        raise NotImplementedError

    def add_experts(self, state: Any, count: int) -> Any:
        """Returns the state with `count` more experts, who have slept so far. It is optional."""
        raise ValueError(f"{type(self).__name__} takes no new experts.")

    def get_bound(self, state: Any, assumptions: BoundAssumptions) -> Bound:
        """Returns the regret bound for the rounds that led to `state`. It is optional."""
        return Bound(f"{type(self).__name__} has no regret bound.")

    # The rest is for the driver.

    @property
    def rate(self) -> Array | None:
        """The hyperparameter in inverse units of loss, if the rule has one."""
        return self.fixed_rate

    @property
    def fixed_rate(self) -> Array | None:
        """The η at which a substitution function should mix, if the rule has one."""
        return None

    def compute_weights(self, state: Any, is_available: Array, activity: Array) -> Array:
        """Multiplied by `activity`, and normalised."""
        log_weights = self.apply_prior(self.compute_log_weights(state, is_available), is_available)
        weights = activity * jnp.exp(log_weights - jax.lax.stop_gradient(log_weights).max())
        return weights * (1 / weights.sum())

    @final
    def compute_row_log_weights(
        self, state: Any, is_available: Array, activity: Array, gate: Array | None
    ) -> Array:
        """With the prior, `activity` and `gate`, but not normalised."""
        log_weights = self.compute_log_weights(state, is_available) + jnp.log(activity)
        return self.apply_prior(log_weights if gate is None else log_weights + gate, is_available)

    @final
    def apply_prior(self, log_weights: Array, is_available: Array) -> Array:
        """For experts on the first axis of `log_weights`."""
        log_prior = self.get_log_prior(len(log_weights), log_weights.dtype)
        log_prior, is_available = (append_axes(x, log_weights) for x in (log_prior, is_available))
        return jnp.where(is_available, log_prior + log_weights, -jnp.inf)

    @final
    def find_available_experts(self, awake: Array) -> tuple[Array, Array, Array]:
        """Who may have weight, with what factor, and whether anyone may. If not, placeholders."""
        is_supported = self.is_supported(len(awake))
        is_available = (awake > 0) & is_supported
        has_any = is_available.any()
        activity = jnp.where(is_available, awake, 1)
        return jnp.where(has_any, is_available, is_supported), activity, has_any

    @final
    def is_supported(self, n_experts: int) -> Bool[Array, " experts"]:
        """Whether the prior allows each expert any weight."""
        return jnp.ones(n_experts, bool) if self.prior is None else self.prior > 0

    @final
    def get_log_prior(self, n_experts: int, dtype: np.dtype) -> Float[Array, " experts"]:
        return compute_log_prior(self.prior, jnp.zeros(n_experts, dtype))


class AbstractScoringRule(AbstractRule):
    """The base class of rules that define `compute_scores` instead of `compute_log_weights`.

    Subclass it when your rule's weights can be exactly 0, or need no exponential.
    """

    @abc.abstractmethod
    def compute_scores(self, state: Any, prior: Float[Array, " experts"]) -> Array:
        """Returns the weights up to a factor. If all are 0, the prior is used.

        `prior` has any sum, and is 0 for an expert who is not available.
        """

    # The rest is for the driver.

    def compute_weights(self, state: Any, is_available: Array, activity: Array) -> Array:
        prior = jnp.ones_like(activity) if self.prior is None else self.prior / self.prior.max()
        prior = jnp.where(is_available, prior, 0)
        scores = jnp.where(is_available, activity * self.compute_scores(state, prior), 0)
        total, prior = scores.sum(), activity * prior
        normalized = scores * (1 / jnp.where(total == 0, 1, total))
        return jnp.where(total == 0, prior / prior.sum(), normalized)

    def compute_log_weights(self, state: Any, is_available: Bool[Array, " experts"]) -> Array:
        activity = jnp.ones(len(is_available), jax.tree.leaves(state)[0].dtype)
        log_prior = jnp.where(is_available, self.get_log_prior(len(activity), activity.dtype), 0)
        return compute_safe_log(self.compute_weights(state, is_available, activity)) - log_prior


class AbstractOpenLoopRule(AbstractRule):
    """A rule whose weights ignore the forecaster's loss, so that forecasts can run in parallel."""

    # The rest is for the driver.

    def scan_log_weights(
        self, state: Any, chunk: DenseChunk
    ) -> tuple[Float[Array, "experts rounds"], Any]:
        """The log weights, with the prior, before each round of `chunk`; and the final state."""
        losses = chunk.losses.terms
        is_supported = self.is_supported(len(losses))

        def run_step(state: Any, row: tuple[Array, Array]) -> tuple[Any, Array]:
            losses, is_known = row
            feedback = Feedback(jnp.zeros((), losses.dtype), losses, jnp.ones_like(losses))
            log_weights = self.compute_log_weights(state, is_supported)
            return select_tree(is_known, self.update(state, feedback), state), log_weights

        state, log_weights = chunk.scan(run_step, state, (losses.T, chunk.is_known))
        return self.apply_prior(log_weights.T, is_supported), state

    def add_own_loss(self, state: Any, total: Array) -> Any:
        """Records the forecaster's loss in a chunk, which `add_experts` may need."""
        return state


def validate_rule(rule: object) -> AbstractRule:
    return validate_type("rule", rule, AbstractRule, "expjax.Hedge(1.0)")


def validate_rate(name: str, rate: ArrayLike) -> Array:
    """A JAX array may be 0, as from a schedule for `simplex_weights`. `run` still rejects that."""
    is_concrete = isinstance(rate, jax.Array) and not is_traced(rate)
    is_zero = is_concrete and np.asarray(rate).tolist() == 0
    return jnp.zeros((), get_working_dtype()) if is_zero else positive.leaf(name, rate)


def validate_prior(prior: ArrayLike | None) -> Array | None:
    return None if prior is None else simplex.leaf("prior", prior)
