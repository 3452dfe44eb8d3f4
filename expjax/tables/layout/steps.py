"""One schedule for all the series of a panel, for a forecaster that learns across them."""

from typing import NamedTuple

import numpy as np

from .groups import find_run_starts, group_rows
from .panel import Panel
from .schedule import Timing, label_batches


class Steps(NamedTuple):
    """Each step learns the outcomes that have become known, and then forecasts its rounds."""

    # Increasing. Those after the last forecast only learn.
    cutoffs: np.ndarray
    # For each round. One that is never learned has the learning step `len(cutoffs)`.
    forecast_steps: np.ndarray
    learning_steps: np.ndarray
    # [rounds, 3]: the indices of its scopes, which are all series, its series, and its series and
    # horizon. They are numbered in order of first use, so later rounds leave them as they are.
    scopes: np.ndarray
    # For each round, the table's horizon, or else the rank of its time among those of its batch.
    horizons: np.ndarray
    # The rounds in order of their forecast steps.
    order: np.ndarray
    assumption: str

    def find_pending_rounds(self, step: int) -> np.ndarray:
        """The rounds that await their outcomes when `step` starts."""
        return self.order[
            ((self.forecast_steps < step) & (self.learning_steps >= step))[self.order]
        ]


def build_steps(panel: Panel, timing: Timing) -> Steps:
    """`panel` is in sorted order."""
    cutoffs, batch_keys, statement = label_batches(panel, timing)
    # No outcome is known while any series is forecasting it.
    first_rounds, batches = group_rows(*batch_keys)
    first_times = np.full(len(first_rounds), np.inf)
    np.minimum.at(first_times, batches, panel.times)
    cutoffs = np.fmin(cutoffs, np.nextafter(first_times, -np.inf)[batches])

    # With a delay, an outcome is known once its series has had that many later times.
    is_new_time = find_run_starts(panel.series, panel.times)
    later = np.r_[np.flatnonzero(is_new_time), -1].take(
        is_new_time.cumsum() - 1 + timing.delay, mode="clip"
    )
    releases = np.where(
        (later >= 0) & (panel.series[later] == panel.series), panel.times[later], np.inf
    )
    is_final = (releases > cutoffs.max(initial=-np.inf)) & (releases < np.inf)
    grid = np.union1d(cutoffs, releases[is_final])
    forecast_steps, learning_steps = grid.searchsorted(cutoffs), grid.searchsorted(releases)

    order = np.argsort(forecast_steps, stable=True)
    series, is_start = (
        panel.series[order],
        find_run_starts(forecast_steps[order], panel.series[order]),
    )
    time_counts = (is_start | find_run_starts(panel.times[order])).cumsum()
    ranks = 1 + time_counts - np.maximum.accumulate(np.where(is_start, time_counts, 0))
    horizons = np.where(np.isnan(panel.horizons[order]), ranks, panel.horizons[order])
    (series_starts, series), (lane_starts, lanes) = group_rows(series), group_rows(series, horizons)
    indices = 1 + np.r_[series_starts, lane_starts].argsort(stable=True).argsort()
    scopes = np.zeros((len(panel), 3), np.int32)
    scopes[order, 1:] = np.c_[indices[series], indices[len(series_starts) + lanes]]
    return Steps(
        grid, forecast_steps, learning_steps, scopes, horizons[order.argsort()], order, statement
    )
