"""A job's record of every round, and of the forecast that was issued for it.

The next forecast is that of one run over the recorded rounds, as corrected so far. Snapshots of the
states only shorten that run. Issued forecasts never change, and they are what is scored.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..._core.progress import show_progress
from ..._online.forecasters.base import AbstractForecaster
from ..layout.groups import take_or_nan
from ..layout.panel import Panel
from ..layout.schedule import Timing, build_schedule
from ..layout.steps import build_steps
from .backtest import compute_bound, encode_panel
from .intervals import add_intervals
from .pooled import Checkpoint, is_pooled, run_pooled
from .pooled_loop import Forecasts
from .replay import Snapshots, build_empty_snapshots, get_positions, replay_rounds
from .scores import Results, Totals, is_binary, score_forecasts


class Records(NamedTuple):
    """For each round of a ledger."""

    # As issued. NaN until then.
    predictions: np.ndarray
    weights: np.ndarray
    # As in `Schedule`, when the round was last run. NaN if it is new or has changed since.
    known_counts: np.ndarray
    # 1 if the latest run gives another forecast than the issued one, which voids the bound.
    is_superseded: np.ndarray
    # A checksum of the row's text that has no role, or NaN if it has none.
    text_digests: np.ndarray
    # As in `Results`, when the forecast was issued.
    outlier_counts: np.ndarray
    # As issued, for each of `Ledger.coverages`.
    bounds: np.ndarray

    def take(self, rounds: np.ndarray) -> "Records":
        """The index −1 gives a blank record."""
        return Records(*(take_or_nan(array, rounds) for array in self))


class Archive(NamedTuple):
    """What a job of format 1 kept of the rounds that it had learned: not their advice."""

    digests: np.ndarray
    outcomes: np.ndarray
    predictions: np.ndarray
    totals: Totals


@dataclasses.dataclass(frozen=True)
class Ledger:
    forecaster: AbstractForecaster
    panel: Panel
    records: Records
    snapshots: Snapshots
    # For each series, the count of rounds up to which snapshots stand for an archive, or else −1.
    archived_counts: np.ndarray
    archive: Archive | None = None
    # In place of the snapshots, if the series learn together.
    checkpoint: Checkpoint | None = None
    # Of all the prediction intervals that any run has asked for.
    coverages: tuple[float, ...] = ()

    def get_archived_snapshots(self) -> Snapshots:
        snapshots = self.snapshots
        return snapshots.take(snapshots.counts <= self.archived_counts[snapshots.series])


def build_ledger(forecaster: AbstractForecaster, panel: Panel) -> Ledger:
    """With no forecast issued yet."""
    length, n_experts, *shape = panel.advice.shape
    shapes = shape, (n_experts, *forecaster.level_shape), (), (), (), (), (0, 2)
    records = Records(*(np.full((length, *each), np.nan) for each in shapes))
    snapshots = build_empty_snapshots(forecaster, n_experts)
    return Ledger(forecaster, panel, records, snapshots, np.full(len(panel.series_names), -1))


class _Rerun(NamedTuple):
    """A run over the rounds that are new or follow a change."""

    # With the states from which the next run will start.
    ledger: Ledger
    forecasts: Forecasts
    is_run: np.ndarray
    regret_bound: float
    guarantee: str
    assumption: str


def issue_forecasts(ledger: Ledger, timing: Timing, progress: bool) -> tuple[Ledger, Results]:
    """The panel is in sorted order."""
    forecaster, panel = ledger.forecaster, ledger.panel
    rerun = _rerun_pooled if is_pooled(forecaster) else _rerun_each_series
    ledger, forecasts, is_run, bound, guarantee, assumption = rerun(ledger, timing, progress)
    latest = forecasts.predictions
    latest = latest[:, 1] if is_binary(forecaster.loss, panel) else latest
    records, axes = Records(*map(np.copy, ledger.records)), tuple(range(1, latest.ndim))
    predictions, weights = records.predictions, records.weights
    is_new = is_run & np.isnan(predictions).all(axes)
    predictions[is_new] = latest[is_new]
    records.outlier_counts[is_new] = forecasts.outlier_counts[is_new]
    is_new |= is_run & np.isnan(weights.reshape(len(weights), -1)[:, 0])
    weights[is_new] = forecasts.weights[is_new]
    is_equal = np.isclose(predictions[is_run], latest[is_run], 1e-12, 0, equal_nan=True).all(axes)
    records.is_superseded[is_run] = ~is_equal
    ledger = dataclasses.replace(ledger, records=records)

    initial_regrets = None
    if ledger.archive:
        archived = ledger.get_archived_snapshots()
        initial_regrets = np.zeros((len(panel.series_names), len(panel.experts)))
        initial_regrets[archived.series] = archived.states.regrets
    scores = score_forecasts(forecaster, panel, predictions, weights, initial_regrets)
    losses, expert_losses, totals = scores
    totals = ledger.archive.totals.add_totals(totals) if ledger.archive else totals
    bound = np.inf if ((records.is_superseded > 0) & ~np.isnan(losses)).any() else bound
    arrays = predictions, weights, losses, expert_losses, totals
    return ledger, Results(
        forecaster, panel, *arrays, bound, guarantee, assumption, records.outlier_counts
    )


def issue_intervals(
    ledger: Ledger, results: Results, timing: Timing, coverages: list[float], progress: bool
) -> tuple[Ledger, Results]:
    """Bounds that were issued stand. A new coverage gets bounds for the earlier rounds too."""
    results = add_intervals(results, timing, coverages, progress)
    known = (*ledger.coverages, *(x for x in coverages if x not in ledger.coverages))
    widths = [(0, 0), (0, len(known) - len(ledger.coverages)), (0, 0)]
    bounds = np.pad(ledger.records.bounds, widths, constant_values=np.nan)
    columns = [known.index(coverage) for coverage in coverages]
    bounds[:, columns] = np.where(np.isnan(bounds[:, columns]), results.bounds, bounds[:, columns])  # pyright: ignore
    ledger = dataclasses.replace(
        ledger, records=ledger.records._replace(bounds=bounds), coverages=known
    )
    return ledger, dataclasses.replace(results, bounds=bounds[:, columns])


def _rerun_pooled(ledger: Ledger, timing: Timing, progress: bool) -> _Rerun:
    panel, steps = encode_panel(ledger.forecaster, ledger.panel), build_steps(ledger.panel, timing)
    with show_progress("combine", len(panel), "rows", progress) as report_progress:
        pooled = run_pooled(
            ledger.forecaster, panel, steps, report_progress, ledger.checkpoint, True
        )
    ledger = dataclasses.replace(ledger, checkpoint=pooled.checkpoint)
    return _Rerun(ledger, pooled.forecasts, pooled.is_run, np.inf, "", steps.assumption)


def _rerun_each_series(ledger: Ledger, timing: Timing, progress: bool) -> _Rerun:
    forecaster, panel = ledger.forecaster, ledger.panel
    schedule, offsets = build_schedule(panel, timing), panel.get_offsets()
    known_counts = schedule.known_counts
    counts = np.arange(len(panel)) - offsets[panel.series]
    given, start_counts = _select_snapshots(ledger, known_counts, counts)
    kept_positions = _select_kept_positions(ledger, known_counts, counts, start_counts)
    is_run = counts >= start_counts[panel.series]
    with show_progress("combine", int(is_run.sum()), "rows", progress) as report_progress:
        arguments = known_counts, given, start_counts, kept_positions, report_progress
        replay = replay_rounds(forecaster, encode_panel(forecaster, panel), *arguments)
    records = ledger.records._replace(known_counts=known_counts.astype(float))
    ledger = dataclasses.replace(ledger, records=records, snapshots=replay.snapshots)
    forecasts = Forecasts(replay.predictions, replay.weights, np.zeros(len(panel)))
    bound, guarantee = compute_bound(forecaster, replay.final_states)
    return _Rerun(ledger, forecasts, is_run, bound, guarantee, schedule.assumption)


def _select_snapshots(
    ledger: Ledger, known_counts: np.ndarray, counts: np.ndarray
) -> tuple[Snapshots, np.ndarray]:
    """The snapshots that are still valid, and the round from which each series must run."""
    panel, snapshots, offsets = ledger.panel, ledger.snapshots, ledger.panel.get_offsets()
    min_counts = np.maximum(ledger.archived_counts, 0)
    valid_counts, is_changed = np.diff(offsets), ledger.records.known_counts != known_counts
    np.minimum.at(valid_counts, panel.series[is_changed], counts[is_changed])
    snapshots = snapshots.take(
        snapshots.counts <= np.maximum(valid_counts, min_counts)[snapshots.series]
    )
    start_counts = min_counts.copy()
    np.maximum.at(start_counts, snapshots.series, snapshots.counts)
    # A series starts again if one of its rounds would read an earlier state that was not kept.
    starts = start_counts[panel.series]
    readers = np.flatnonzero((counts >= starts) & (known_counts > 0) & (known_counts < starts))
    reads = get_positions(offsets, panel.series[readers], known_counts[readers])
    restarted = panel.series[readers[~np.isin(reads, snapshots.get_positions(offsets))]]
    start_counts[restarted] = min_counts[restarted]
    return snapshots.take(snapshots.counts <= start_counts[snapshots.series]), start_counts


def _select_kept_positions(
    ledger: Ledger, known_counts: np.ndarray, counts: np.ndarray, start_counts: np.ndarray
) -> np.ndarray:
    """The states from which the next file will most likely run.

    A series' checkpoint is what was known to the round after its last outcome.
    """
    panel, offsets = ledger.panel, ledger.panel.get_offsets()
    is_known, outcome_counts = ~np.isnan(panel.outcomes), np.zeros_like(start_counts)
    np.maximum.at(outcome_counts, panel.series[is_known], counts[is_known] + 1)
    is_early, checkpoints = counts <= outcome_counts[panel.series], start_counts.copy()
    np.maximum.at(checkpoints, panel.series[is_early], known_counts[is_early])
    is_reader = (counts >= checkpoints[panel.series]) & (known_counts < checkpoints[panel.series])
    positions = [
        get_positions(offsets, np.arange(len(checkpoints)), checkpoints),
        get_positions(offsets, panel.series[is_reader], known_counts[is_reader]),
        ledger.get_archived_snapshots().get_positions(offsets),
    ]
    return np.unique(np.concatenate(positions))
