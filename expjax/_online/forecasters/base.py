"""The interface of every forecaster."""

import abc
from collections.abc import Iterable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike

from ..._core.compilation import bind_as_partial
from ..._core.hyperparameters import replace_leaves
from ..._core.violations import validate_type
from .. import live
from ..feedback import Feedback
from ..guarantee import Bound, BoundAssumptions, Guarantee
from ..learner import AbstractLearner
from ..records import DenseChunk, Forecast, RowForecast, State
from ..rules.base import AbstractOpenLoopRule, AbstractRule
from ..validation import validate_reduction


class AbstractForecaster(AbstractLearner):
    """The base class of all forecasters, which combine the experts' forecasts round by round.

    Pass a forecaster to `run` if the data are in arrays. Call its methods yourself if the rounds
    arrive one at a time. The methods never modify a state: they return a new one.

    Examples:
        >>> import numpy as np
        >>> import expjax as ej
        >>> forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1.0))
        >>> state = forecaster.init(n_experts=2)
        >>> forecast = forecaster.predict(state, advice=[1.0, 2.0])
        >>> state = forecaster.update(state, forecast, outcome=1.0)
        >>> print(np.asarray(forecaster.weights(state)).round(2))
        [0.73 0.27]
    """

    def init(self, n_experts: int, dtype: DTypeLike = float, *, delay: int = 0) -> State:
        """Returns the state before the first round.

        With a `delay`, each update first affects the prediction that is made `delay` updates later.
        The state has the same structure as the one that `run(delay=delay)` returns.
        """
        return live.init(self, n_experts, dtype, delay)

    @bind_as_partial
    def predict(
        self,
        state: State,
        advice: Any,
        awake: ArrayLike | None = None,
        gate_logits: ArrayLike | None = None,
    ) -> Forecast:
        """Combines one round's `advice`, of shape `[experts, ...]`. `awake` is as in `run`.

        `gate_logits`, of shape `[experts]`, is added to the log weights. An expert with −inf has no
        weight in this forecast, but its loss is still learned. Learning from a forecast whose gate
        differs between experts voids the guarantee.
        """
        return live.predict(self, state, advice, awake, gate_logits, False)

    @bind_as_partial
    def update(
        self,
        state: State,
        forecast: Forecast,
        outcome: Any = None,
        importance: ArrayLike | None = None,
    ) -> State:
        """Learns the outcome of a forecast, and returns the new state. `importance` is as in `run`.

        Call it once for each forecast. Outcomes may arrive late and in any order, but a forecast
        that was made before an earlier outcome was learned voids the guarantee.
        """
        return live.update(self, state, forecast, outcome, importance, False)

    @bind_as_partial
    def predict_batch(
        self,
        state: State,
        advice: Any,
        awake: ArrayLike | None = None,
        gate_logits: ArrayLike | None = None,
    ) -> Forecast:
        """Predicts each row of `advice`, of shape `[rows, experts, ...]`, from one state.

        Forecasts of classes may have several axes of rows, such as `[batch, tokens]`. `awake`,
        `gate_logits`, the result and the outcomes then start with the same axes.
        """
        return live.predict(self, state, advice, awake, gate_logits, True)

    @bind_as_partial
    def update_batch(
        self,
        state: State,
        forecasts: Forecast,
        outcomes: Any = None,
        importance: ArrayLike | None = None,
        reduction: Literal["mean"] | None = None,
    ) -> State:
        """Learns the outcomes of what `predict_batch` returned. A row with NaN is ignored.

        With `reduction=None` the rows are learned in order, which voids the guarantee if there are
        several. With "mean" there is one update from the rows' mean losses. That ignores their
        order and keeps the guarantee, and the state's totals then sum the batches' means.
        """
        is_mean = validate_reduction(reduction)
        return live.update(self, state, forecasts, outcomes, importance, True, is_mean)

    @bind_as_partial
    def weights(self, state: State, awake: ArrayLike | None = None) -> Array:
        """Returns the weights for the next round, with no gate. `awake` is as in `predict`."""
        return live.compute_weights(self, state, awake)

    def add_experts(self, state: State, count: int = 1) -> State:
        """Returns `state` with `count` more experts at the end, who start with zero regret.

        If the rule has a prior, it must have entries for the new experts too.
        """
        return live.add_experts(self, state, count)

    def guarantee(self, state: State) -> Guarantee:
        """Returns the regret bound for the rounds that led to `state`.

        The bound assumes that this forecaster ran all of those rounds.
        """
        return live.compute_guarantee(self, state)

    # The rest is for the driver and for tuning.

    def get_max_rate(self, n_outcomes: Array | float) -> Array | float:
        """The largest learning rate that a bound allows; 0 if no bound depends on one."""
        return 0.0

    def get_rate_limits(self, n_outcomes: float) -> list[tuple[Array | None, Array | float]]:
        """The leaves that a bound limits, with their limits."""
        limit = self.get_max_rate(n_outcomes)
        is_unlimited = self.rule.fixed_rate is None or (isinstance(limit, float) and not limit)
        return [] if is_unlimited else [(self.rule.fixed_rate, limit)]

    def get_prior_size(self, path: str, n_experts: int | None) -> int | None:
        """The length that the prior at this path must have."""
        return n_experts

    def is_outside_loss(self, paths: Iterable[str]) -> bool:
        """Whether the hyperparameters at these paths are no part of a loss."""
        without = replace_leaves(self, dict.fromkeys(paths))
        remaining, original = (jax.tree.leaves((f.loss, f.scoring_loss)) for f in (without, self))
        return len(remaining) == len(original)


class AbstractRuleForecaster(AbstractForecaster):
    """A forecaster whose learner is its rule, and which combines advice by the rule's weights."""

    # The rest is for the driver.

    @abc.abstractmethod
    def combine_advice(self, log_weights: Array, advice: Array) -> tuple[Array, Array]:
        """The prediction, and the normalised weights to report, for one round or many."""

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> Any:
        return self.rule.init(n_experts, dtype)

    def predict_row(
        self, learner_state: Any, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        is_available, activity, is_issued = self.rule.find_available_experts(awake)
        log_weights = self.rule.compute_row_log_weights(learner_state, is_available, activity, gate)
        return RowForecast(*self.combine_advice(log_weights, advice), is_issued)

    def update_learner(self, learner_state: Any, feedback: Feedback) -> Any:
        return self.rule.update(learner_state, feedback)

    def grow_learner(self, learner_state: Any, count: int) -> Any:
        return self.rule.add_experts(learner_state, count)

    @property
    def is_open_loop(self) -> bool:
        return isinstance(self.rule, AbstractOpenLoopRule)

    def predict_open_loop(self, learner_state: Any, chunk: DenseChunk) -> tuple[Array, Array, Any]:
        assert isinstance(self.rule, AbstractOpenLoopRule)
        log_weights, learner_state = self.rule.scan_log_weights(learner_state, chunk)
        predictions, weights = self.combine_advice(log_weights, chunk.advice)
        own, _ = self.compute_losses(self.loss, predictions, weights, chunk.advice, chunk.outcomes)
        total = jnp.where(chunk.is_known, own, 0).sum()
        return predictions, weights, self.rule.add_own_loss(learner_state, total)

    def get_bound(self, state: State) -> Bound:
        dtype = state.total_loss.dtype
        max_rate = self.get_max_rate(state.n_outcomes.astype(dtype))
        assumptions = BoundAssumptions(max_rate, self.loss.greatest, state.rounds.astype(dtype))
        return self.rule.get_bound(state.learner_state, assumptions)


def validate_forecaster(forecaster: object) -> AbstractForecaster:
    example = "expjax.AggregatingAlgorithm(expjax.BrierLoss())"
    if isinstance(forecaster, AbstractRule):
        example += "` or, for a matrix of losses, `expjax.Allocator(rule)"
    return validate_type("forecaster", forecaster, AbstractForecaster, example)
