"""One run of a forecaster over a panel. Call these in 64-bit mode."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from ..._core.arrays import to_host
from ..._core.progress import show_progress
from ..._online.driver.run import run
from ..._online.forecasters.base import AbstractForecaster
from ..._online.records import State
from ..layout.groups import find_run_starts
from ..layout.panel import Panel
from ..layout.parsing import ParsedTable
from ..layout.schedule import Schedule, Timing, build_schedule
from ..layout.steps import build_steps
from .pooled import is_pooled, run_pooled
from .replay import build_empty_snapshots, has_level_gaps, replay_rounds
from .scores import Results, encode_probabilities, is_binary, score_forecasts

_ENTRIES_PER_CALL = 2**22
# A call of `run` costs about as much as this many steps of `replay_rounds`.
_MIN_ROUNDS_PER_CALL = 500
_MAX_SHORT_SERIES = 20


def validate_panel(parsed: ParsedTable, panel: Panel, forecaster: AbstractForecaster) -> Panel:
    """Raises what `run` would, but with the table's own lines and names.

    A negative probability of a 0/1 outcome is a code for a missing one. `parsed.notes` counts them.
    """
    table, roles, loss = parsed.table, parsed.roles, to_host(forecaster.loss)
    if loss.outcome_ndim or not panel.experts:
        return panel
    if is_binary(loss, panel):
        is_code = (panel.advice < 0) & ((panel.advice < 0).mean(0) < 0.5)
        rows = parsed.first_rows[is_code.any(1)]
        parsed.notes.extend(
            table.format_count("Rows with a negative probability, taken as blank", rows)
        )
        panel = dataclasses.replace(panel, advice=np.where(is_code, np.nan, panel.advice))
    advice = encode_panel(forecaster, panel).advice
    with np.errstate(all="ignore"):
        for cause, mask in loss.get_outcome_violations(panel.outcomes, advice.shape[2:]).items():
            for index in np.flatnonzero(mask)[:1]:
                cause = "it must be 0 or 1" if is_binary(loss, panel) else cause
                cause = f"it is {panel.outcomes[index]:g}, but {cause}."
                name = roles.outcome.name if roles.outcome else parsed.layout.outcome
                raise table.build_error(parsed.first_rows[index], name, cause)
        violations = loss.get_forecast_violations(advice.T)
        if not forecaster.allows_sleepers:
            is_asleep = np.isnan(advice.T)
            violations["a linear rule needs a forecast from every expert"] = (
                is_asleep & ~is_asleep.all(0)
            )
        for cause, mask in violations.items():
            for index, expert in np.argwhere(mask.T)[:1] if mask.any() else ():
                cause = f"the forecast is {panel.advice[index, expert]}, but {cause}."
                raise table.build_error(parsed.first_rows[index], panel.experts[expert], cause)
    return panel


def run_backtest(
    forecaster: AbstractForecaster, panel: Panel, timing: Timing, progress: bool
) -> tuple[Results, Callable[[], dict[str, State]]]:
    """`panel` is in sorted order. The function that is returned gives each series' last state."""
    if is_pooled(forecaster):
        return _run_pooled_backtest(forecaster, panel, timing, progress)
    schedule, encoded = build_schedule(panel, timing), encode_panel(forecaster, panel)
    slices = panel.get_slices()
    is_long = len(slices) <= max(_MAX_SHORT_SERIES, len(panel) // _MIN_ROUNDS_PER_CALL)
    with show_progress("combine", len(panel), "rows", progress) as report_progress:
        if is_long and _is_regular(panel, schedule, timing.delay) and not has_level_gaps(panel):
            arguments = forecaster, encoded, schedule, timing.delay, report_progress
            predictions, weights, states, bound, guarantee = _run_blocks(*arguments)
            get_states = states.copy
        else:
            predictions, weights, _, stack = replay_rounds(
                forecaster,
                encoded,
                schedule.known_counts,
                given=build_empty_snapshots(forecaster, len(panel.experts)),
                start_counts=np.zeros(len(panel.series_names), int),
                kept_positions=np.empty(0, int),
                report_progress=report_progress,
            )
            bound, guarantee = compute_bound(forecaster, stack)

            def get_states() -> dict[str, State]:
                pairs = ((i, name) for i, name in enumerate(panel.series_names) if name in slices)
                return {name: jax.tree.map(lambda x, i=i: x[i], stack) for i, name in pairs}

    predictions = predictions[:, 1] if is_binary(forecaster.loss, panel) else predictions
    scores = score_forecasts(forecaster, panel, predictions, weights)
    statements = guarantee, schedule.assumption
    return Results(forecaster, panel, predictions, weights, *scores, bound, *statements), get_states


def encode_panel(forecaster: AbstractForecaster, panel: Panel) -> Panel:
    """With advice in the form that the forecaster's loss takes."""
    if not is_binary(forecaster.loss, panel):
        return panel
    return dataclasses.replace(panel, advice=encode_probabilities(panel.advice))


def compute_bound(forecaster: AbstractForecaster, states: State) -> tuple[float, str]:
    """The greatest regret bound of a stack of states, and its statement."""
    guarantee = _compute_guarantees(forecaster, states)
    return float(np.max(np.asarray(guarantee.regret))), guarantee.statement


_compute_guarantees = jax.jit(jax.vmap(AbstractForecaster.guarantee, (None, 0)))


def _run_pooled_backtest(
    forecaster: AbstractForecaster, panel: Panel, timing: Timing, progress: bool
) -> tuple[Results, Callable[[], dict[str, State]]]:
    steps = build_steps(panel, timing)
    with show_progress("combine", len(panel), "rows", progress) as report_progress:
        pooled = run_pooled(forecaster, encode_panel(forecaster, panel), steps, report_progress)
    (predictions, weights, outlier_counts), get_learner_state = pooled.forecasts, pooled.get_state
    predictions = predictions[:, 1] if is_binary(forecaster.loss, panel) else predictions
    losses, expert_losses, totals = score_forecasts(forecaster, panel, predictions, weights)

    def get_states() -> dict[str, State]:
        """Each continues alone from what all series learned, at the horizon of its first round."""
        initial, states = jax.device_get(forecaster.init(len(panel.experts), np.float64)), {}
        for name, span in panel.get_slices().items():
            is_scored = ~np.isnan(losses[span])
            own, experts = losses[span][is_scored], expert_losses[span][is_scored]
            charges = np.where(np.isnan(experts), own[:, None], experts).sum(0)
            states[name] = dataclasses.replace(
                initial,
                learner_state=get_learner_state(steps.scopes[span.start]),
                loss=initial.loss._replace(high=np.asarray(own.sum())),
                charges=initial.charges._replace(high=charges),
                rounds=np.asarray(len(own), np.int32),
            )
        return states

    arrays = predictions, weights, losses, expert_losses, totals
    return Results(
        forecaster, panel, *arrays, np.inf, "", steps.assumption, outlier_counts
    ), get_states


def _is_regular(panel: Panel, schedule: Schedule, delay: int) -> bool:
    """Whether `run`, which is several times faster, can express it by `blocks` and `delay`."""
    is_start = find_run_starts(schedule.batches)
    starts = np.flatnonzero(is_start)[np.maximum(is_start.cumsum() - 1 - delay, 0)]
    expected_counts = np.maximum(starts - panel.get_offsets()[panel.series], 0)
    return np.array_equal(schedule.known_counts, expected_counts)


def _run_blocks(
    forecaster: AbstractForecaster,
    panel: Panel,
    schedule: Schedule,
    delay: int,
    report_progress: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray, dict[str, State], float, str]:
    length, n_experts, *shape = panel.advice.shape
    predictions = np.empty((length, *shape))
    weights = np.empty((length, n_experts, *forecaster.level_shape))
    states, bound, guarantee = {}, -np.inf, ""
    is_start, step = find_run_starts(schedule.batches), _ENTRIES_PER_CALL // panel.advice[0].size
    for name, span in panel.get_slices().items():
        # Each call has about `step` rounds, and starts a block.
        starts = span.start + np.flatnonzero(is_start[span])
        cuts = np.unique(starts[starts.searchsorted(range(starts[0], starts[-1] + 1, step or 1))])
        for rounds in map(slice, cuts, [*cuts[1:], span.stop]):
            trace = run(
                forecaster,
                panel.advice[rounds],
                panel.outcomes[rounds],
                state=states.get(name),
                # A longer delay gives the same forecasts, but needs more memory.
                delay=min(delay, max(len(starts), _MIN_ROUNDS_PER_CALL)),
                blocks=None if len(starts) == span.stop - span.start else is_start[rounds].cumsum(),
                save=("predictions", "weights"),
            )
            predictions[rounds], weights[rounds] = trace.predictions, trace.weights
            states[name], guarantee = trace.state, trace.guarantee.statement
            bound = max(bound, float(trace.regret_bound))
            report_progress(rounds.stop - rounds.start)
    return predictions, weights, states, bound, guarantee
