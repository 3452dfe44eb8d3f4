import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.arrays import append_entries, cast_floats, select_tree
from .._core.hyperparameters import replace_leaves
from .._online.feedback import Feedback, average_feedback, build_feedback
from .._online.fingerprint import record_hyperparameters, restrict_bound
from .._online.forecasters.aggregating import AggregatingAlgorithm
from .._online.forecasters.base import (
    AbstractForecaster,
    AbstractRuleForecaster,
    validate_forecaster,
)
from .._online.forecasters.ensemble import convert_to_advice, mix_members, replace_forecast
from .._online.forecasters.weighted_average import WeightedAverage
from .._online.forecasters.wrapper import AbstractWrapper
from .._online.guarantee import BoundAssumptions, Guarantee
from .._online.learner import compute_prior_costs
from .._online.losses.mixable import is_mixable
from .._online.numerics.export import serializable
from .._online.numerics.summation import compute_running_sums
from .._online.records import DenseChunk, RowForecast, State, TrainingExample
from .._online.rules.ada_hedge import AdaHedge
from .._online.rules.base import AbstractOpenLoopRule, AbstractRule, validate_rule
from .._online.rules.hedge import Hedge
from .._online.step import cast_and_check
from .default_grid import get_default_grid, scale_rates, update_unit
from .grid import Grid


@serializable
class Calibration(NamedTuple):
    """The learner state of `Calibrated`."""

    copies: Any
    chooser: Any
    # The unit of loss for a default grid that has no other; 0 until the losses have shown one.
    unit: Array
    is_always_awake: Array


class CalibrationFeedback(NamedTuple):
    copies: Any
    chooser: Feedback
    # The experts' own losses, without importance, from which `Calibration.unit` is set.
    experts: Feedback


@final
class Calibrated(AbstractWrapper):
    """Runs a copy of a forecaster at each point of a grid, and aggregates the copies online.

    Choose it when you do not know a good learning rate η. Unlike a value from `sweep` or `tune`, it
    uses no hindsight. With J copies and a mixable loss, its total loss is within ln J / mixability
    of the best copy's. Its `guarantee` adds that to the best bound of a copy, for experts who never
    slept.

    Its `weights` are the copies' weights on the experts, averaged by the weight of each copy.

    Args:
        forecaster: The forecaster to copy. It supplies the hyperparameters that are not in the
            grid.
        grid: As for `sweep`. The default covers the rule's rate, and `alpha` for `FixedShare`.
        chooser: The rule that weighs the copies. By default `Hedge` at the mixability, through the
            aggregating algorithm, or else `AdaHedge`.
    """

    forecaster: AbstractForecaster
    grid: Grid
    chooser: AbstractRule
    # Whether the grid's first axis holds rates for a unit of loss that is yet to be seen.
    relative: bool = eqx.field(static=True)

    def __init__(
        self,
        forecaster: AbstractForecaster,
        grid: Mapping[str, ArrayLike] | None = None,
        chooser: AbstractRule | None = None,
    ) -> None:
        validate_forecaster(forecaster)
        values, self.relative = get_default_grid(forecaster) if grid is None else (grid, False)
        self.grid = Grid(forecaster, values)
        if not forecaster.is_outside_loss(self.grid.paths):
            raise ValueError("The copies must share one loss, so `grid` cannot change it.")
        self.forecaster = self.grid.apply_point(forecaster, 0)
        default = Hedge(self.scoring_loss.mixability) if self._uses_substitution else AdaHedge()
        self.chooser = default if chooser is None else validate_rule(chooser)
        if self.chooser.prior is not None and len(self.chooser.prior) != self.grid.size:
            raise ValueError(
                f"The prior of `chooser` has {len(self.chooser.prior)} weights, but the grid has "
                f"{self.grid.size} points."
            )

    def copy_weights(self, state: State) -> Float[Array, "*grid"]:
        """Returns the weight that each point of the grid has for the next round."""
        is_supported = self.chooser.is_supported(self.grid.size)
        activity = jnp.ones(self.grid.size, state.total_loss.dtype)
        chooser = cast_floats(self.chooser, activity.dtype)
        weights = chooser.compute_weights(state.learner_state.chooser, is_supported, activity)
        return weights.reshape(self.grid.shape)

    def copy_bound(self, state: State) -> Float[Array, "*grid"]:
        """Returns the most by which the total loss so far can exceed that of each copy."""
        return _compute_copy_bound(self, state).reshape(self.grid.shape)

    # The rest is for the driver and for `tune`.

    def compute_guarantee(self, state: State) -> Guarantee:
        def compute_for_copy(copy: AbstractForecaster, own: Any) -> Guarantee:
            return copy.compute_guarantee(dataclasses.replace(state, learner_state=own))

        copies = self._map_copies(compute_for_copy, state.learner_state)
        is_awake = state.learner_state.is_always_awake
        # The copy's losses have rounding errors of their own.
        cost = self._compute_chooser_bound(state) + state.rounding_errors[0]
        per_expert = cost[:, None] + jnp.where(is_awake[None], copies.per_expert, jnp.inf)
        return Guarantee(
            regret=(cost + jnp.where(is_awake.all(), copies.regret, jnp.inf)).min(),
            per_expert=per_expert.min(0),
            statement="Against an expert who never slept, the least over the copies of the "
            f"chooser's bound plus the copy's. For a copy: {copies.statement}",
        )

    @property
    def fixed_paths(self) -> tuple[str, ...]:
        return "grid", *(f"forecaster.{path}" for path in self.grid.paths)

    @property
    def copy_count(self) -> int:
        return self.grid.size * self.forecaster.copy_count

    @property
    def is_open_loop(self) -> bool:
        return self.forecaster.is_open_loop and isinstance(self.chooser, AbstractOpenLoopRule)

    @property
    def needs_warmup(self) -> bool:
        return self.forecaster.needs_warmup or self.relative

    def is_warmed_up(self, learner_state: Calibration) -> Array:
        copies = self._map_copies(lambda copy, own: copy.is_warmed_up(own), learner_state)
        return copies.all() & ((learner_state.unit > 0) | (not self.relative))

    def get_rate_limits(self, n_outcomes: float) -> list[tuple[Array | None, Array | float]]:
        own = self._outer.get_rate_limits(n_outcomes) if self.blends_advice else []
        return self.forecaster.get_rate_limits(n_outcomes) + own

    def get_prior_size(self, path: str, n_experts: int | None) -> int | None:
        field, _, subpath = path.partition(".")
        if field == "chooser":
            return self.grid.size
        return self.forecaster.get_prior_size(subpath, n_experts)

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> Calibration:
        chooser, zero = self.chooser.init(self.grid.size, dtype), jnp.zeros((), dtype)
        state = Calibration(None, chooser, zero, jnp.ones(n_experts, bool))
        copies = self._map_copies(lambda copy, _: copy.init_learner_state(n_experts, dtype), state)
        return state._replace(copies=copies)

    def predict_row(
        self, learner_state: Calibration, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        copies = self._map_copies(
            lambda copy, own: copy.predict_row(own, advice, awake, gate), learner_state
        )
        return mix_members(self._outer, learner_state.chooser, copies)

    def compute_feedback(self, example: TrainingExample) -> CalibrationFeedback:
        def compute_for_copy(forecast: RowForecast) -> tuple[Any, Array]:
            row = replace_forecast(example, forecast)
            loss, _ = self.compute_losses(self.scoring_loss, *row[:4])
            return self.forecaster.compute_feedback(row), loss

        copies, losses = jax.vmap(compute_for_copy)(example.auxiliary)
        own, _ = self.compute_losses(self.scoring_loss, *example[:4])
        awake = example.auxiliary.is_issued.astype(own.dtype)
        return CalibrationFeedback(
            copies,
            build_feedback(own, losses, awake, example.importance),
            Feedback(*self.compute_losses(self.loss, *example[:4]), example.awake),
        )

    def average_feedback(self, rows: CalibrationFeedback, is_counted: Array) -> CalibrationFeedback:
        is_copy_counted = is_counted[:, None] & (rows.chooser.awake > 0)
        copies = jax.vmap(self.forecaster.average_feedback, 1)(rows.copies, is_copy_counted)
        return CalibrationFeedback(copies, *(average_feedback(x, is_counted) for x in rows[1:]))

    def update_learner(
        self, learner_state: Calibration, feedback: CalibrationFeedback
    ) -> Calibration:
        def update_copy(copy: AbstractForecaster, own: Any, losses: Any, awake: Array) -> Any:
            return select_tree(awake > 0, copy.update_learner(own, losses), own)

        state, experts = learner_state, feedback.experts
        if self.relative:
            state = state._replace(
                unit=update_unit(state.unit, experts.expert_losses, experts.awake)
            )
        return Calibration(
            self._map_copies(update_copy, state, feedback.copies, feedback.chooser.awake),
            self.chooser.update(state.chooser, feedback.chooser),
            state.unit,
            state.is_always_awake & (experts.awake == 1),
        )

    def grow_learner(self, learner_state: Calibration, count: int) -> Calibration:
        copies = self._map_copies(lambda copy, own: copy.grow_learner(own, count), learner_state)
        is_always_awake = append_entries(learner_state.is_always_awake, count, False)
        return learner_state._replace(copies=copies, is_always_awake=is_always_awake)

    def predict_open_loop(
        self, learner_state: Calibration, chunk: DenseChunk
    ) -> tuple[Array, Array, Calibration]:
        advice, outcomes, is_known, *_ = chunk

        def run_copy(copy: AbstractForecaster, own: Any) -> tuple[Array, Array, Any, Array]:
            predictions, weights, own = copy.predict_open_loop(own, chunk)
            losses, _ = copy.compute_losses(
                self.scoring_loss, predictions, weights, advice, outcomes
            )
            return predictions, weights, own, jnp.where(is_known, losses, 0)

        predictions, weights, copies, losses = self._map_copies(run_copy, learner_state)
        sums = compute_running_sums(losses)
        outer_chunk = chunk._replace(
            advice=convert_to_advice(self._outer, predictions), losses=sums
        )
        prediction, fractions, chooser = self._outer.predict_open_loop(
            learner_state.chooser, outer_chunk
        )
        weights = (fractions[:, None] * weights).sum(0)
        return prediction, weights, learner_state._replace(copies=copies, chooser=chooser)

    @property
    def _uses_substitution(self) -> bool:
        return self.blends_advice and is_mixable(self.scoring_loss)

    @property
    def _outer(self) -> AbstractRuleForecaster:
        """The forecaster whose experts are the copies."""
        if self._uses_substitution:
            return AggregatingAlgorithm(self.scoring_loss, self.chooser)
        return WeightedAverage(self.scoring_loss, self.chooser, linearize=False)

    def _compute_chooser_bound(self, state: State) -> Float[Array, " copies"]:
        dtype = state.total_loss.dtype
        costs = compute_prior_costs(self.chooser, self.grid.size, state)
        if self.blends_advice and not self.scoring_loss.convex:
            return jnp.full_like(costs, jnp.inf)
        rate = (
            self._outer.get_max_rate(state.n_outcomes.astype(dtype)) if self.blends_advice else 0.0
        )
        assumptions = BoundAssumptions(rate, self.scoring_loss.greatest, state.rounds.astype(dtype))
        bound = self.chooser.get_bound(state.learner_state.chooser, assumptions)
        return bound.formula(costs, jnp.zeros_like(costs))

    def _map_copies(self, function: Callable[..., Any], state: Calibration, *rows: Any) -> Any:
        """`function` of each copy, its learner's state and its row of each of `rows`."""
        settings = self.grid.get_settings()
        if self.relative:
            path = self.grid.paths[0]
            settings[path] = scale_rates(settings[path], state.unit)

        def call_copy(values: dict[str, Array], *own: Any) -> Any:
            return function(replace_leaves(self.forecaster, values), *own)

        return jax.vmap(call_copy)(settings, state.copies, *rows)


@jax.jit
def _compute_copy_bound(forecaster: Calibrated, state: State) -> Array:
    forecaster, state = cast_and_check(forecaster, state, state.total_loss.dtype)
    state = record_hyperparameters(forecaster, state, len(state.log_prior))
    return restrict_bound(forecaster._compute_chooser_bound(state), state)
