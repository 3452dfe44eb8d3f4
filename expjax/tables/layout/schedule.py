"""What was known when: for each round of a panel, the outcomes that it may use."""

from typing import NamedTuple

import numpy as np

from .groups import find_run_starts, group_rows
from .panel import Panel
from .times import DAY, HOUR

_MONTH = 365.25 / 12 * DAY


class Timing(NamedTuple):
    """The options that restrict a schedule beyond the panel's cutoffs and horizons."""

    # Of every round, in periods.
    horizon: int | None = None
    # The number of latest times before a cutoff whose outcomes are not yet known.
    delay: int = 0


class Schedule(NamedTuple):
    """For a panel in sorted order, whose outcomes arrive in that order."""

    # A round may use an outcome if and only if that outcome's time is at most its cutoff.
    cutoffs: np.ndarray
    # So it may use the first `known_counts` rounds of its series.
    known_counts: np.ndarray
    # Rounds with one label are of one series, and are forecast together.
    batches: np.ndarray
    # What was assumed, in a sentence.
    assumption: str


def build_schedule(panel: Panel, timing: Timing) -> Schedule:
    """`panel` is in sorted order."""
    cutoffs, batch_keys, assumption = label_batches(panel, timing)
    first_rounds, batches = group_rows(panel.series, *batch_keys)
    # No outcome is known while it is itself being forecast.
    cutoffs = np.fmin(cutoffs, np.nextafter(panel.times[first_rounds], -np.inf)[batches])

    # Ranks make (series, time) one sorted integer, so that one search serves all series.
    grid = np.unique(panel.times)
    series_offsets = panel.series * (len(grid) + 1)
    is_new_time = find_run_starts(panel.series, panel.times)
    time_starts = np.flatnonzero(is_new_time)
    ranks = (series_offsets + np.searchsorted(grid, panel.times))[time_starts]
    time_counts = np.searchsorted(ranks, series_offsets + np.searchsorted(grid, cutoffs, "right"))
    stops = np.r_[time_starts, len(panel)][np.maximum(time_counts - timing.delay, 0)]
    known_counts = np.maximum(stops - panel.get_offsets()[panel.series], 0)
    if timing.delay:
        cutoffs = np.where(known_counts > 0, panel.times[stops - 1], -np.inf)
    return Schedule(cutoffs, known_counts, batches, assumption)


def label_batches(panel: Panel, timing: Timing) -> tuple[np.ndarray, tuple[np.ndarray, ...], str]:
    """Each round's stated cutoff or NaN, keys that its batch shares, and what that assumes."""
    horizons = np.fmax(panel.horizons, np.nan if timing.horizon is None else timing.horizon)
    cutoffs, statement = panel.cutoffs, "Each row uses only the outcomes up to its cutoff"
    if not np.isnan(horizons).all():
        shifted, unit = shift_times(panel.times, panel.days, panel.series, -horizons)
        cutoffs = np.fmin(cutoffs, shifted)
        statement = f"Each row uses only the outcomes up to its time less its horizon{unit}"
    has_cutoff = ~np.isnan(cutoffs)
    # Without a cutoff, the rows of one day or else of one time are forecast together.
    labels = np.where(has_cutoff, cutoffs, np.where(np.isnan(panel.days), panel.times, panel.days))
    if not has_cutoff.any():
        is_new_time = find_run_starts(panel.series, panel.times)
        statement = "No cutoff or horizon is given, so " + (
            "each day's rows are forecast together"
            if (is_new_time & ~find_run_starts(panel.series, labels)).any()
            else "each row uses the outcomes of all earlier times"
        )
    delay = f", and never those of the {timing.delay:,} latest times" * bool(timing.delay)
    return cutoffs, (labels, has_cutoff), f"{statement}{delay}."


def shift_times(
    times: np.ndarray, days: np.ndarray, series: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, str]:
    """`times` plus `counts` periods, and the period in words.

    For numbers the period is 1. For dates it is the shortest step within a series.
    """
    if np.isnan(days).all():
        return times + counts, ""
    order = np.lexsort((times, series))
    steps = np.diff(times[order])[np.diff(series[order]) == 0]
    steps = steps[steps > 0]
    period = steps.min() if len(steps) else DAY
    if period < DAY - HOUR:
        unit = f"{period / HOUR:g} h" if period >= HOUR else f"{period / 1e6:g} s"
        return times + counts * period, f", in periods of {unit}"
    day_counts = np.round(steps / DAY) if len(steps) else np.ones(1)
    length = day_counts.min()
    dates = np.nan_to_num(days).astype(int).astype("M8[D]")
    if length >= 28 and ((day_counts % length).any() or length % 7):
        month_count = round(length * DAY / _MONTH)
        period, unit = month_count * _MONTH, f"{month_count} month{'s' * (month_count > 1)}"
        shifted = times + counts * period
    elif length == 1 and np.ptp(dates).astype(int) > 7 and np.is_busday(dates).all():
        offsets = np.busday_offset(dates, np.floor(np.nan_to_num(counts)).astype(int)) - dates
        shifted, period, unit = times + DAY * offsets.astype(int) + 0 * counts, DAY, "1 weekday"
    else:
        period, unit = length * DAY, f"{length:g} day{'s' * int(length > 1)}"
        shifted = times + counts * period
    # Months and days with a change of clocks vary in length, so a nearby time is the one meant.
    grid, tolerance = np.unique(times), min(period / 7, 5 * DAY)
    nearest = grid[np.searchsorted(grid, shifted - tolerance).clip(max=len(grid) - 1)]
    shifted = np.where(abs(nearest - shifted) <= tolerance, nearest, shifted)
    return shifted, f", in periods of {unit}"
