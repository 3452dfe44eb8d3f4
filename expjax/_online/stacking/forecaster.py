"""`Stacking`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.arrays import append_axes, select_tree
from ..feedback import Feedback
from ..forecasters.base import AbstractForecaster, validate_forecaster
from ..forecasters.ensemble import mix_members, replace_forecast
from ..forecasters.robust import AbstractRankForecaster
from ..forecasters.weighted_average import WeightedAverage
from ..losses.base import AbstractLoss, validate_loss
from ..losses.square import SquareLoss
from ..numerics.export import serializable
from ..numerics.ranks import Ranks, compute_ranks
from ..records import RowForecast, TrainingExample
from ..rules.ada_hedge import AdaHedge
from ..rules.base import AbstractRule, validate_rule
from ..rules.forgetting import Forgetting
from ..validation import replace_loss
from .layers import (
    BASELINE_TRIM_FRACTIONS,
    SCOPE_COUNT,
    Candidates,
    LearnedLayers,
    Mixer,
    ScopeSums,
    repeat_for_scopes,
)
from .scale import (
    ScaleSums,
    Screening,
    init_scale,
    is_on_outcome_scale,
    scale_row,
    screen_advice,
    update_scale,
)

# Of the mean, the median, the trimmed mean and the learned forecast.
_DEFAULT_PRIOR = 2.0, 1.0, 1.0, 12.0
_DEFAULT_FORGET = 0.002
# The learned forecast is mostly noise at first. After this many rows it has half its weight.
_WARMUP_ROW_COUNT = 40
_SERIES_SCOPE = 1


@serializable
class Scopes(NamedTuple):
    """The part of the learner's state that a panel keeps for each series, and for each horizon.

    Each array has a first axis of scopes. One series alone has `SCOPE_COUNT` of them.
    """

    scale: ScaleSums
    sums: ScopeSums | None


@serializable
class StackingState(NamedTuple):
    scopes: Scopes
    row_count: Array
    chooser: Any
    mixers: tuple[Mixer, ...]
    base_states: tuple[Any, ...]


@serializable
class StackingAuxiliary(NamedTuple):
    screening: Screening
    # [members, entries], and their mixture before it is limited to the outcomes' range.
    predictions: Array
    mixture: Array
    candidates: Candidates | None
    base_forecasts: tuple[RowForecast, ...]


class StackingFeedback(NamedTuple):
    """But for that of the base forecasters, a batch's feedback is the sum of its rows'."""

    # For each scope: the count of rows, the terms of the scale, and those of the candidates.
    scopes: tuple[Array, ScaleSums, Any]
    # The count of rows, the chooser's regrets, and the mixers'.
    shared: tuple[Array, Array, tuple[Array, ...]]
    # For each base forecaster, its feedback and whether it made a forecast.
    bases: tuple[tuple[Any, Array], ...] = ()


@final
class Stacking(AbstractRankForecaster):
    """Combines robust averages with a learned forecast. It is the default of `combine`.

    Choose it for real forecasts, when you want accuracy and need no regret bound. It first excludes
    forecasts that are outliers. By default it then learns weights for four members: the mean, the
    median, the trimmed mean, and a learned forecast. The learned forecast mixes weights from past
    performance, an adaptive rule and shrunken linear combinations, each at two time scales, and
    corrects the bias of that mixture.

    Its `weights` are the effective ones on the experts. They sum to 1, and some may be negative.
    The bias term is the prediction less the weighted advice. Since the weights depend on the
    advice, `weights(state)` gives those for a round in which all experts agree.

    Args:
        loss: The loss that scores each forecast. With a loss for probabilities, or one of your own,
            the default is a convex combination with no bias term.
        base_forecasters: Members to use instead of the default ones. Each learns independently.
        rule: The rule that weighs the members, from their losses in units of a running scale. It
            learns from tangents where `WeightedAverage` would. The default is `AdaHedge` with slow
            forgetting, on the losses themselves.

    Examples:
        Three experts have errors of different sizes. The combination beats their mean.

        >>> import numpy as np
        >>> import expjax as ej
        >>> random = np.random.default_rng(0)
        >>> outcomes = 10 + np.sin(np.arange(300) / 10)
        >>> advice = outcomes[:, None] + random.normal(0, [0.2, 0.5, 1.0], (300, 3))
        >>> trace = ej.run(ej.Stacking(ej.SquareLoss()), advice, outcomes)
        >>> mean_error = np.mean((advice.mean(axis=1) - outcomes) ** 2)
        >>> print(f"stacking {trace.losses.mean():.2f}, mean {mean_error:.2f}")
        stacking 0.04, mean 0.13
    """

    loss: AbstractLoss
    base_forecasters: tuple[AbstractForecaster, ...]
    layers: LearnedLayers | None
    chooser: AbstractRule
    linearize: bool = eqx.field(static=True)

    def __init__(
        self,
        loss: AbstractLoss,
        base_forecasters: Sequence[AbstractForecaster] | None = None,
        rule: AbstractRule | None = None,
    ) -> None:
        self.loss = validate_loss(loss)
        self.layers = LearnedLayers() if base_forecasters is None else None
        self.base_forecasters = () if self.layers else _validate_bases(loss, base_forecasters)
        self.linearize = rule is not None and validate_rule(rule).prefers_tangents
        prior = np.array(_DEFAULT_PRIOR) if self.layers else None
        self.chooser = Forgetting(AdaHedge(prior), _DEFAULT_FORGET) if rule is None else rule
        if self.chooser.prior is not None and len(self.chooser.prior) != self._member_count:
            raise ValueError(
                f"The prior of `rule` has {len(self.chooser.prior)} weights, but it weighs "
                f"{self._member_count} members."
            )

    # The rest is for the driver and for `tune`.

    def get_prior_size(self, path: str, n_experts: int | None) -> int | None:
        return self._member_count if path.startswith("chooser.") else n_experts

    @property
    def prior_shape(self) -> tuple[int, ...] | None:
        return next(filter(None, (base.prior_shape for base in self.base_forecasters)), None)

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> StackingState:
        scale = jax.tree.map(repeat_for_scopes, init_scale(n_experts, dtype))
        layers, entry_count = self.layers, max(self.level_shape, default=1)
        return StackingState(
            Scopes(scale, layers and layers.init_scopes(n_experts, entry_count, dtype)),
            jnp.zeros((), dtype),
            self.chooser.init(self._member_count, dtype),
            layers.init_mixers(dtype) if layers else (),
            tuple(base.init_learner_state(n_experts, dtype) for base in self._bases),
        )

    def predict_row(
        self, learner_state: StackingState, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        shape, values = advice.shape[:-1], advice.reshape(-1, len(awake))
        scale = ScaleSums(*(sums[_SERIES_SCOPE] for sums in learner_state.scopes.scale))
        mass, is_issued = self.compute_mass(awake, gate if self.layers else None)
        screening = screen_advice(self.loss, scale, values, mass)
        values = _fill_omitted_forecasts(values, screening.mass)
        ranks, candidates, bases = compute_ranks(values, screening.mass), None, ()
        if self.layers:
            candidates, predictions, weights = self._predict_members(
                learner_state, values, ranks, screening
            )
            members = RowForecast(
                predictions.reshape(-1, *shape), weights, jnp.ones(len(weights), bool)
            )
            warmup = jnp.log1p(_WARMUP_ROW_COUNT / (learner_state.row_count + 1))
            member_gate = jnp.pad(-warmup[None], (len(weights) - 1, 0))
        else:
            arguments = values.reshape(advice.shape), screening.mass, gate
            pairs = zip(self._bases, learner_state.base_states, strict=True)
            bases = tuple(
                base.predict_row(state, *self._prepare_row(base, *arguments))
                for base, state in pairs
            )
            members, member_gate = self._stack_bases(bases, ranks), None
        outer = WeightedAverage(self.loss, self.chooser)
        mixture, weights, has_member, _ = mix_members(
            outer, learner_state.chooser, members, member_gate
        )
        predictions = members.prediction.reshape(self._member_count, -1)
        auxiliary = StackingAuxiliary(screening, predictions, mixture.ravel(), candidates, bases)
        prediction = self._limit_prediction(mixture, values, scale) if self.layers else mixture
        return RowForecast(prediction, weights, is_issued & has_member, auxiliary)

    def compute_feedback(self, example: TrainingExample) -> StackingFeedback:
        screening, predictions, mixture, candidates, base_forecasts = example.auxiliary
        arguments = example.advice, example.outcome, example.importance
        row, scale_terms = scale_row(self.loss, screening, *arguments)
        if self.linearize:
            slopes = row.compute_slopes(mixture[:, None])
            regrets = (slopes * (mixture[None] - predictions).T).sum(0)
        else:
            losses = row.compute_losses(jnp.concatenate([mixture[None], predictions]).T)
            regrets = losses[0] - losses[1:]
        values, mass = example.advice.reshape(-1, len(screening.mass)), screening.mass
        terms, mixer_regrets, bases = None, (), []
        if self.layers:
            is_convex = not is_on_outcome_scale(self.loss)
            terms, mixer_regrets = self.layers.compute_terms(
                row, candidates, values, mass, is_convex
            )
        else:
            values = _fill_omitted_forecasts(values, mass)
            for base, forecast in zip(self._bases, base_forecasts, strict=True):
                advice, awake, _ = self._prepare_row(
                    base, values.reshape(example.advice.shape), mass, None
                )
                own = replace_forecast(example._replace(advice=advice, awake=awake), forecast)
                bases.append((base.compute_feedback(own), forecast.is_issued))
            regrets = jnp.where(jnp.stack([is_issued for _, is_issued in bases]), regrets, 0)
        counts = jnp.ones(SCOPE_COUNT, regrets.dtype)
        scopes = counts, jax.tree.map(repeat_for_scopes, scale_terms), terms
        return StackingFeedback(
            scopes, (counts[0], row.clip_regrets(regrets), mixer_regrets), tuple(bases)
        )

    def average_feedback(self, rows: StackingFeedback, is_counted: Array) -> StackingFeedback:
        bases = tuple(
            (
                base.average_feedback(feedback, is_counted & is_issued),
                (is_counted & is_issued).any(),
            )
            for base, (feedback, is_issued) in zip(self._bases, rows.bases, strict=True)
        )
        sums = jax.tree.map(lambda x: jnp.where(append_axes(is_counted, x), x, 0).sum(0), rows[:2])
        return StackingFeedback(*sums, bases=bases)

    def update_learner(
        self, learner_state: StackingState, feedback: StackingFeedback
    ) -> StackingState:
        triples = zip(self._bases, learner_state.base_states, feedback.bases, strict=True)
        return self.update_shared_state(learner_state, feedback.shared)._replace(
            scopes=self.update_scopes(learner_state.scopes, feedback.scopes),
            base_states=tuple(
                select_tree(is_issued, base.update_learner(state, own), state)
                for base, state, (own, is_issued) in triples
            ),
        )

    def update_shared_state(self, learner_state: StackingState, sums: Any) -> StackingState:
        """The chooser and the mixers, from the sum of `StackingFeedback.shared`."""
        regrets, mixer_regrets = jax.tree.map(lambda x: x / jnp.maximum(sums[0], 1), sums[1:])
        feedback = Feedback(jnp.zeros_like(sums[0]), -regrets, jnp.ones_like(regrets))
        mixers = (
            self.layers.update_mixers(learner_state.mixers, mixer_regrets) if self.layers else ()
        )
        chooser = self.chooser.update(learner_state.chooser, feedback)
        return learner_state._replace(
            row_count=learner_state.row_count + sums[0], chooser=chooser, mixers=mixers
        )

    def update_scopes(self, scopes: Scopes, sums: Any) -> Scopes:
        """Any number of scopes, each from its own sum of `StackingFeedback.scopes`."""
        counts = jnp.maximum(sums[0], 1)
        scale, terms = jax.tree.map(lambda x: x / append_axes(counts, x), sums[1:])
        updated = (
            self.layers.update_scopes(scopes.sums, terms, counts)
            if self.layers and scopes.sums
            else None
        )
        return Scopes(update_scale(scopes.scale, scale), updated)

    def grow_learner(self, learner_state: StackingState, count: int) -> StackingState:
        scale, sums = learner_state.scopes
        scale = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, count)]) if x.ndim > 1 else x, scale)
        if sums:
            grown = [jnp.pad(array, [(0, 0), (0, 0), (0, count)]) for array in sums[:5]]
            sums = ScopeSums._make([*grown, *sums[5:]])
        pairs = zip(self._bases, learner_state.base_states, strict=True)
        base_states = tuple(base.grow_learner(state, count) for base, state in pairs)
        return learner_state._replace(scopes=Scopes(scale, sums), base_states=base_states)

    @property
    def _member_count(self) -> int:
        return len(self.base_forecasters or _DEFAULT_PRIOR)

    @property
    def _bases(self) -> tuple[AbstractForecaster, ...]:
        """A `FunctionLoss` learns its data's layout from the forecaster that is run."""
        if not self.loss.outcome_ndim:
            return self.base_forecasters
        return tuple(replace_loss(base, self.loss) for base in self.base_forecasters)

    def _predict_members(
        self, learner_state: StackingState, values: Array, ranks: Ranks, screening: Screening
    ) -> tuple[Candidates, Array, Array]:
        """The candidates, and the predictions and weights of the default members."""
        sums, has_units = learner_state.scopes.sums, is_on_outcome_scale(self.loss)
        assert self.layers is not None
        assert sums is not None
        fractions = np.array(BASELINE_TRIM_FRACTIONS, values.dtype)[:, None, None]
        ranks = Ranks(*(array[None] for array in ranks))
        baselines = self.compute_rank_weights(ranks, fractions)  # pyright: ignore
        candidates, weights = self.layers.predict_row(
            sums,
            learner_state.mixers,
            values,
            screening.mass,
            baselines,
            screening.sums.compute_means()[0] if has_units else None,
        )
        weights = jnp.concatenate([baselines, weights[None]])
        if has_units:
            offsets = [
                candidates.offsets[: len(baselines)],
                (candidates.mixture + candidates.bias)[None],
            ]
            predictions = candidates.reference[None] + jnp.concatenate(offsets)
        else:
            predictions = (weights * values[None]).sum(2)
        return candidates, predictions, self.convert_to_expert_weights(weights)

    def _prepare_row(
        self, base: AbstractForecaster, advice: Array, mass: Array, gate: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """For a base that rejects sleepers, their forecasts are replaced by the others' mean."""
        return advice, mass if base.allows_sleepers else jnp.ones_like(mass), gate

    def _stack_bases(self, forecasts: tuple[RowForecast, ...], ranks: Ranks) -> RowForecast:
        is_kept, shares = ranks.mass > 0, ranks.mass / ranks.size
        weights = jnp.stack([jnp.broadcast_to(x.weights.T, is_kept.shape) for x in forecasts])
        omitted = jnp.where(is_kept[None], 0, weights)
        weights += omitted.sum(2, keepdims=True) * shares[None] - omitted
        predictions, _, is_issued, _ = zip(*forecasts, strict=True)
        return RowForecast(
            jnp.stack(predictions), self.convert_to_expert_weights(weights), jnp.stack(is_issued)
        )

    def _limit_prediction(self, prediction: Array, values: Array, scale: ScaleSums) -> Array:
        """A correction must not make a count or an amount of rain negative."""
        if not is_on_outcome_scale(self.loss):
            return prediction
        if isinstance(self.loss, SquareLoss) and self.loss.low is not None:
            return jnp.clip(prediction, self.loss.low, self.loss.high)
        is_nonnegative = (scale.negative_count == 0) & (values >= 0).all()
        return jnp.where(is_nonnegative & (prediction < 0), 0, prediction)


def _fill_omitted_forecasts(values: Array, mass: Array) -> Array:
    """Sleepers and outliers get the mean of the other forecasts."""
    kept = jnp.where(mass[None] > 0, values, 0)
    return jnp.where(mass[None] > 0, values, (kept * mass[None]).sum(1, keepdims=True) / mass.sum())


def _validate_bases(loss: AbstractLoss, bases: Any) -> tuple[AbstractForecaster, ...]:
    if not isinstance(bases, Sequence) or not bases:
        raise ValueError(f"`base_forecasters` must be a list of at least one, but is {bases!r}.")
    for index, base in enumerate(map(validate_forecaster, bases)):
        if type(base.loss) is not type(loss) and base.loss.forecast_ndim != loss.forecast_ndim:
            raise ValueError(
                f"`base_forecasters[{index}]` has a {type(base.loss).__name__}, whose forecasts "
                f"have another shape than those of `loss`, a {type(loss).__name__}."
            )
    return tuple(bases)
