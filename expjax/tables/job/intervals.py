"""Prediction intervals around point forecasts, from their past errors. Call it in 64-bit mode.

Each candidate is a running volatility times a quantile of all series' recent errors in units of
that volatility, as in normalised conformal prediction. `Stacking` combines them under pinball loss.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.progress import show_progress
from ..._online.forecasters.base import AbstractForecaster
from ..._online.losses.pinball import PinballLoss
from ..._online.stacking.forecaster import Stacking
from ..layout.panel import Panel
from ..layout.schedule import Timing
from ..layout.steps import Steps, build_steps
from .pooled import run_pooled
from .scores import Results, find_outliers

_SLOW_MEMORY, _FAST_MEMORY = 100, 6
# An error counts for at most this multiple of its series' geometric mean.
_MAX_ERROR_RATIO = 100
# Quantiles are of at least this many of the latest scaled errors, if there are as many. They are
# renewed when this fraction of them is new.
_WINDOW_SIZE, _RENEWAL_FRACTION = 2000, 0.05
_MAX_COVERAGE_COUNT = 20


def validate_coverages(coverages: Sequence[float] | float) -> list[float]:
    """In increasing order."""
    try:
        values = sorted({float(each) for each in np.ravel(coverages)})
    except (TypeError, ValueError):
        values = [np.nan]
    if len(values) > _MAX_COVERAGE_COUNT or not all(0 < each < 1 for each in values):
        raise ValueError(
            f"`intervals` takes up to {_MAX_COVERAGE_COUNT} coverages strictly between 0 and 1, as "
            f"in 0.8,0.9, but is {coverages!r}."
        )
    return values


def check_point_forecasts(forecaster: AbstractForecaster, panel: Panel) -> None:
    if panel.levels or panel.advice.ndim > 2 or not forecaster.loss.has_units:
        raise ValueError(
            "`intervals` are made from point forecasts, but these are quantiles or probabilities. "
            "Leave the option out."
        )


def add_intervals(
    results: Results, timing: Timing, coverages: list[float], progress: bool
) -> Results:
    """A bound is NaN only if neither a past error nor the experts' spread shows a scale."""
    panel, predictions, steps = (
        results.panel,
        results.predictions,
        build_steps(results.panel, timing),
    )
    levels = np.r_[1 - np.array(coverages[::-1]), 1 + np.array(coverages)] / 2
    advice, errors = (
        np.where(find_outliers(results), np.nan, panel.advice),
        panel.outcomes - predictions,
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        volatilities = _compute_volatilities(advice, errors, steps)
        quantiles = _compute_quantiles(errors[:, None] / volatilities, steps, levels)
    offsets = volatilities[:, :, None] * quantiles[steps.forecast_steps]
    names = list(map(str, range(offsets.shape[1])))
    candidates = dataclasses.replace(
        panel, experts=names, levels=levels.tolist(), advice=predictions[:, None, None] + offsets
    )
    with show_progress("intervals", len(panel), "rows", progress) as report_progress:
        run = run_pooled(Stacking(PinballLoss(levels)), candidates, steps, report_progress)
    bounds, middle = run.forecasts.predictions, predictions[:, None]

    is_negative = np.where(np.isnan(errors), np.nan, panel.outcomes < 0)
    negative_counts, counts = _sum_known_values(is_negative, steps.scopes[:, 1], steps, np.inf)
    # If every error so far was 0, the interval is the prediction alone.
    bounds = np.where(np.isnan(bounds) & (counts > 0)[:, None], middle, bounds)
    # As for the forecasts themselves, a series that has never been negative is taken to stay so.
    is_nonnegative = (negative_counts == 0) & ~(advice < 0).any(1)
    bounds = np.where(is_nonnegative[:, None], np.maximum(bounds, 0), bounds)
    lower, upper = np.split(bounds, 2, 1)
    bounds = np.stack([np.minimum(lower[:, ::-1], middle), np.maximum(upper, middle)], 2)
    return dataclasses.replace(results, coverages=coverages, bounds=bounds)


def compute_row_medians(values: np.ndarray) -> np.ndarray:
    """`nanmedian` over the second axis, which is kept, with no warning where all are NaN."""
    counts = np.isfinite(values).sum(1, keepdims=True)
    indices = np.concatenate([counts - 1, counts], 1) // 2
    return np.take_along_axis(np.sort(values, 1), indices, 1).mean(1, keepdims=True)


def _compute_volatilities(advice: np.ndarray, errors: np.ndarray, steps: Steps) -> np.ndarray:
    """[rounds, candidates]: estimates of each error's size, from what was known at its cutoff."""
    all_series, series, horizons = steps.scopes.T

    def average_known_values(
        values: np.ndarray, scopes: np.ndarray, memory: float, prior: Any, prior_count: float = 1
    ) -> np.ndarray:
        total, count = _sum_known_values(values, scopes, steps, memory)
        weight = np.where(np.isnan(prior), 0, prior_count)
        return (total + weight * np.nan_to_num(prior)) / (count + weight)

    distances = abs(advice - compute_row_medians(advice))
    spreads, sizes = np.nansum(distances, 1) / np.isfinite(advice).sum(1), abs(errors)
    prior = np.where(spreads > 0, spreads, np.nan)
    typical = np.exp(average_known_values(np.log(sizes), series, _SLOW_MEMORY, np.log(prior)))
    sizes = np.where(sizes > _MAX_ERROR_RATIO * typical, _MAX_ERROR_RATIO * typical, sizes)
    slow = average_known_values(sizes, series, _SLOW_MEMORY, prior, 0.5)
    slow = average_known_values(sizes, horizons, _SLOW_MEMORY, slow, 3)

    # Factors on `slow`: for recent errors, and for the experts' present disagreement.
    ratios = np.minimum(sizes / slow, _MAX_ERROR_RATIO**0.5)
    own, sibling = (
        average_known_values(ratios, scopes, _FAST_MEMORY, 1) for scopes in (horizons, series)
    )
    common = average_known_values(ratios, all_series, 2, 1)
    mean_spreads = average_known_values(spreads, horizons, _SLOW_MEMORY, spreads, 0.1)
    disagreement = 0.1 + np.nan_to_num(spreads / mean_spreads, nan=1)
    products = disagreement, disagreement * sibling, disagreement * own * common
    factors = 1, own, sibling, common, disagreement, *np.sqrt(products)
    return np.stack([np.where(slow > 0, slow, np.nan) * factor for factor in factors], 1)


def _sum_known_values(
    values: np.ndarray, scopes: np.ndarray, steps: Steps, memory: float
) -> np.ndarray:
    """[2, rounds]: discounted sums over a scope's steps so far, of their mean values and of 1."""
    stride, is_known = np.int64(len(steps.cutoffs) + 1), np.isfinite(values)
    keys = (stride * scopes + steps.learning_steps)[is_known]
    keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(inverse, values[is_known]) / counts, np.ones(len(keys))])
    # A parallel prefix sum, which unlike a filter's never mixes two scopes' units.
    owners, shift = keys // stride, 1
    while (is_same := owners[shift:] == owners[:-shift]).any():
        sums[:, shift:] += np.where(is_same, (1 - 1 / memory) ** shift * sums[:, :-shift], 0)
        shift *= 2
    latest = keys.searchsorted(stride * scopes + steps.forecast_steps, "right") - 1
    return np.pad(sums, [(0, 0), (0, 1)])[
        :, np.where(np.r_[owners, -1][latest] == scopes, latest, -1)
    ]


def _compute_quantiles(scores: np.ndarray, steps: Steps, levels: np.ndarray) -> np.ndarray:
    """[steps, candidates, levels]: conformal quantiles of the latest known `scores`."""
    known = np.flatnonzero(np.isfinite(scores).all(1))
    known = known[steps.learning_steps[known].argsort(stable=True)]
    stops = steps.learning_steps[known].searchsorted(np.arange(len(steps.cutoffs)), "right")
    quantiles = np.empty((len(stops), scores.shape[1], len(levels)))
    # A logistic law with a mean size of 1 serves until there are enough errors for a level.
    prior, step = np.log(levels / (1 - levels)) / np.log(4), 0
    while step < len(stops):
        stop = stops[step]
        start = (
            stops[index - 1] if (index := stops.searchsorted(stop - _WINDOW_SIZE, "right")) else 0
        )
        window, estimate = scores[known[start:stop]], 0
        share = np.minimum(len(window) * np.minimum(levels, 1 - levels) / 2, 1)
        if len(window):
            estimate = np.quantile(window, levels, 0, method="weibull").T
        following = stops.searchsorted(stop + _RENEWAL_FRACTION * min(stop, _WINDOW_SIZE), "right")
        quantiles[step:following] = share * estimate + (1 - share) * prior
        step = following
    return np.sort(quantiles, 2)
