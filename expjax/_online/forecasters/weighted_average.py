from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.arrays import snap_value
from ..._core.constraints import positive
from ..._core.log_domain import softmax
from ..component import delegate_attribute
from ..feedback import Feedback, build_feedback
from ..guarantee import Bound
from ..losses.base import AbstractLoss, validate_loss
from ..losses.log import LogLoss
from ..numerics.smoothing import smooth_rows
from ..records import RowForecast, State, TrainingExample
from ..rules.base import AbstractOpenLoopRule, AbstractRule, validate_rule
from ..rules.default import get_default_rule
from .base import AbstractRuleForecaster

# Two forecasts that are this many units in the last place apart differ only by rounding.
_ROUNDING_ULPS = 16
# In float32 they must also be within this fraction of the advice's mean absolute deviation.
_MAX_NOISE_FRACTION = 2**-8
_FLOAT64_EPSILON = 2.0**-52


@final
class WeightedAverage(AbstractRuleForecaster):
    """Predicts a weighted mean of the experts' forecasts, with weights that a rule learns.

    Choose it when you want to select the rule yourself, or need weights that are nonnegative and
    sum to 1. It works with any loss and any rule. With a `PinballLoss` of many levels, the rule
    runs once for each level, and the weights have the levels on a last axis.

    With `Hedge(1 / c)` it is Kivinen and Warmuth's weighted average algorithm. Its regret under
    Brier loss is then at most c ln K, for K experts, n classes and c ≥ 8(1 − 1/n).

    Args:
        loss: The loss that scores each forecast.
        rule: The rule that sets the weights. The default, `Forgetting(Screened(BOA()), 0.02)`,
            suits data that drift, and recovers from outliers.
        linearize: Whether the rule learns from the tangent of the loss at the prediction (the
            gradient trick). It then competes with the best fixed mix and not only the best expert,
            but only `AdaHedge` reports a bound. By default it is on for the rules that set their
            own rates.
        smoothing: For many levels, λ in the penalty λ Σ (w_next − w)² by which each expert's
            weights are smoothed across levels. They spread over about √λ levels.

    Examples:
        One expert is always 1 too low and the other 3 too high, so the best weights are ¾ and ¼.

        >>> import numpy as np
        >>> import expjax as ej
        >>> outcomes = np.linspace(10, 20, 50)
        >>> advice = np.stack([outcomes - 1, outcomes + 3], axis=1)
        >>> trace = ej.run(ej.WeightedAverage(ej.SquareLoss()), advice, outcomes)
        >>> print(np.asarray(trace.weights[-1]).round(2))
        [0.75 0.25]
    """

    loss: AbstractLoss
    rule: AbstractRule
    linearize: bool = eqx.field(static=True)
    smoothing: Float[Array, ""] | None = positive.field()
    level_shape: ClassVar[Any] = delegate_attribute("loss", "level_shape")

    def __init__(
        self,
        loss: AbstractLoss,
        rule: AbstractRule | None = None,
        linearize: bool | None = None,
        *,
        smoothing: ArrayLike | None = None,
    ) -> None:
        self.loss = validate_loss(loss)
        self.rule = get_default_rule() if rule is None else validate_rule(rule)
        self.linearize = self.rule.prefers_tangents if linearize is None else bool(linearize)
        self.smoothing = None if smoothing is None else positive.leaf("smoothing", smoothing)
        if smoothing is not None and not self.level_shape:
            raise ValueError("`smoothing` is across levels: it needs a `PinballLoss` of many.")

    @property
    def is_open_loop(self) -> bool:
        return super().is_open_loop and not (self.linearize or self.level_shape)

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> Any:
        learner_state = super().init_learner_state(n_experts, dtype)
        return jax.tree.map(
            lambda x: jnp.broadcast_to(x, self.level_shape + x.shape), learner_state
        )

    @property
    def rounding_ulps(self) -> int:
        return super().rounding_ulps + _ROUNDING_ULPS * self._removes_rounding

    def predict_row(
        self, learner_state: Any, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        if self.loss.is_logarithmic:
            return super().predict_row(learner_state, advice, awake, gate)
        is_available, activity, is_issued = self.rule.find_available_experts(awake)

        def compute_gated_weights(state: Any, is_available: Array, activity: Array) -> Array:
            return softmax(self.rule.compute_row_log_weights(state, is_available, activity, gate))

        compute_weights = self.rule.compute_weights if gate is None else compute_gated_weights
        if not self.level_shape:
            weights = compute_weights(learner_state, is_available, activity)
            return RowForecast(self.loss.average(weights, advice), weights, is_issued)
        weights = jax.vmap(compute_weights, (0, None, None))(learner_state, is_available, activity)
        if self.smoothing is not None:
            weights = jnp.maximum(smooth_rows(weights, self.smoothing), 0)
        return RowForecast(self.loss.average(weights, advice), weights.T, is_issued)

    def compute_feedback(self, example: TrainingExample) -> Feedback:
        def compute_at_level(loss: AbstractLoss, weights: Array, advice: Array) -> Feedback:
            """Each level learns from its own quantile, as it was before the sorting."""
            prediction = loss.average(weights, advice)
            row = example._replace(prediction=prediction, weights=weights, advice=advice)
            return self._compute_exact_feedback(loss, row)

        if self.level_shape:
            return jax.vmap(compute_at_level)(self.loss, example.weights, example.advice)
        if isinstance(self.loss, LogLoss) and self.loss.from_logits:
            if not self.linearize:
                return super().compute_feedback(example)
            losses = self.loss.compute_tangent_losses(example.prediction, *example[2:4])
            return build_feedback(jnp.zeros_like(losses[0]), losses, *example[4:6])
        if self._removes_rounding:
            return self._compute_exact_feedback(self.loss, example)
        return super().compute_feedback(example)

    def update_learner(self, learner_state: Any, feedback: Feedback) -> Any:
        update = jax.vmap(self.rule.update) if self.level_shape else self.rule.update
        return update(learner_state, feedback)

    def grow_learner(self, learner_state: Any, count: int) -> Any:
        if not self.level_shape:
            return super().grow_learner(learner_state, count)
        return jax.vmap(lambda each: self.rule.add_experts(each, count))(learner_state)

    def combine_advice(self, log_weights: Array, advice: Array) -> tuple[Array, Array]:
        return self.loss.average_by_log_weights(log_weights, advice), softmax(log_weights)

    def get_bound(self, state: State) -> Bound:
        if self.linearize and not self.rule.has_adaptive_bound:
            return Bound("The bounds of this rule do not cover linearised losses.")
        if not self.loss.convex:
            return Bound("A weighted average has a bound only for a convex loss.")
        if self.level_shape:
            return Bound("No bound is reported for weights that differ by level.")
        return super().get_bound(state)

    def get_max_rate(self, n_outcomes: Array | float) -> Array | float:
        return 0.0 if self.linearize else self.loss.exp_concavity(n_outcomes)

    @property
    def _removes_rounding(self) -> bool:
        """A rule that sets its own rates would magnify a regret that is only rounding."""
        return self.linearize or not isinstance(self.rule, AbstractOpenLoopRule)

    def _compute_exact_feedback(self, loss: AbstractLoss, example: TrainingExample) -> Feedback:
        point, weights, advice, outcome = example[:4]
        weights = weights if point.ndim == 0 else weights[None]
        deviations, residual = advice - point[..., None], jnp.zeros_like(point)
        noise = _ROUNDING_ULPS * _FLOAT64_EPSILON * (weights * abs(advice)).sum(-1)
        if advice.dtype.itemsize < 8:
            # Under a large offset, all of the signal is within a few units in the last place.
            spread = (weights * abs(deviations)).sum(-1)
            scale = float(jnp.finfo(advice.dtype).eps) / _FLOAT64_EPSILON
            noise = jnp.clip(_MAX_NOISE_FRACTION * spread, noise, scale * noise)
            residual = jax.lax.stop_gradient((weights * deviations).sum(-1))
        point = snap_value(point, outcome, noise) if point.ndim == 0 else point
        if self.linearize:
            deviations = snap_value(deviations - residual[..., None], 0.0, noise[..., None])
            slopes = jax.grad(loss.compute_losses)(point, outcome)[..., None]
            losses = jnp.zeros((), point.dtype), (slopes * deviations).sum(tuple(range(point.ndim)))
        else:
            advice = snap_value(advice, point[..., None], noise[..., None])
            losses = (
                loss.compute_losses(point, outcome),
                loss.compute_expert_losses(advice, outcome),
            )
        return build_feedback(*losses, example.awake, example.importance)
