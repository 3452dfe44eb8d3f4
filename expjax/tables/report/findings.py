"""The figures of a report: gains and their uncertainty, the models' roles, and breakdowns."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.special

from ..._core.devices import use_float64
from ..job.intervals import compute_row_medians
from ..job.scores import Results, average_without_nan, find_outliers, score_forecasts
from ..layout.steps import Steps

_MAX_BLOCK_COUNT, _MIN_BLOCK_COUNT = 20, 4
# A model is dispensable if the loss without it is at most this fraction higher.
_MAX_DISPENSABLE_COST = 0.002
_RECENT_FRACTION = 0.1


class Gain(NamedTuple):
    """The fraction of a baseline's loss that the combination saves, with its 95% interval."""

    baseline: str
    estimate: float
    # NaN if there are too few cutoffs.
    low: float
    high: float


class Model(NamedTuple):
    name: str
    round_count: int
    # Its loss over the combination's, in its own rounds.
    relative_loss: float
    mean_weight: float
    recent_weight: float
    # The fraction by which the loss rises if the others' forecasts take its weight.
    removal_cost: float
    outlier_count: int

    @property
    def is_dispensable(self) -> bool:
        return self.removal_cost <= _MAX_DISPENSABLE_COST


class Group(NamedTuple):
    """A series or a horizon."""

    label: float
    round_count: int
    mean_loss: float
    loss_share: float
    # Over the mean, and over the median.
    gains: tuple[float, float]


def compute_baseline_losses(results: Results) -> np.ndarray:
    """[rounds, 2]: the losses of the experts' mean and median."""
    advice = results.panel.advice
    with np.errstate(invalid="ignore"):
        means = average_without_nan(advice, 1)
        medians = compute_row_medians(advice)[:, 0]
        if results.panel.classes:
            totals = medians.sum(1, keepdims=True)
            medians = np.where(totals > 0, medians / totals, means)
    return _score_alternatives(results, np.stack([means, medians], 1))


def list_gains(results: Results, steps: Steps, baseline_losses: np.ndarray) -> list[Gain]:
    """Over the mean, the median, and the best of the models that forecast most rounds."""
    counts, ratios = _compare_experts(results)
    ratios = np.where(2 * counts > counts.max(), ratios, np.inf)
    best = int(np.nan_to_num(ratios, nan=np.inf).argmin())
    names = "the mean", "the median", f"the best model, {results.panel.experts[best]}"
    columns = *baseline_losses.T, results.expert_losses[:, best]
    return [
        Gain(name, *estimate_gain(results.losses, x, steps))
        for name, x in zip(names, columns, strict=True)
    ]


def estimate_gain(
    losses: np.ndarray, baseline: np.ndarray, steps: Steps
) -> tuple[float, float, float]:
    """By batch means: blocks of consecutive cutoffs count as independent, and rows within do not.

    A block is at least twice as long as the usual wait for an outcome, since windows overlap.
    """
    is_scored = ~np.isnan(losses) & ~np.isnan(baseline)
    losses, baseline = losses[is_scored], baseline[is_scored]
    with np.errstate(all="ignore"):
        ratio = losses.sum() / baseline.sum()
        cutoffs, ranks = np.unique(steps.forecast_steps[is_scored], return_inverse=True)
        delays = cutoffs.searchsorted(steps.learning_steps[is_scored]) - ranks
        count = min(
            int(len(cutoffs) / max(2 * delays.sum() / max(len(delays), 1) - 1, 1)), _MAX_BLOCK_COUNT
        )
        if count < _MIN_BLOCK_COUNT:
            return 1 - ratio, np.nan, np.nan
        residuals = (
            np.bincount(ranks * count // len(cutoffs), losses - ratio * baseline) / baseline.sum()
        )
        # The interval is symmetric in the logarithm of the ratio, which cannot be negative.
        error = np.sqrt(count / (count - 1) * (residuals**2).sum()) / ratio
        factor = np.exp(scipy.special.stdtrit(count - 1, 0.975) * error)
        return 1 - ratio, 1 - ratio * factor, 1 - ratio / factor


def list_models(results: Results, steps: Steps) -> list[Model]:
    """In decreasing order of mean weight."""
    weights = np.nan_to_num(np.atleast_3d(results.weights).mean(2))
    is_issued = weights.any(1)
    is_recent = steps.forecast_steps >= np.quantile(steps.forecast_steps, 1 - _RECENT_FRACTION)
    means = [weights[x].sum(0) / max(x.sum(), 1) for x in (is_issued, is_issued & is_recent)]
    columns = *_compare_experts(results), *means, _compute_removal_costs(results)
    rows = zip(results.panel.experts, *columns, find_outliers(results).sum(0), strict=True)
    return sorted((Model(*row) for row in rows), key=lambda model: -model.mean_weight)


def list_groups(results: Results, labels: np.ndarray, baseline_losses: np.ndarray) -> list[Group]:
    is_scored = ~np.isnan(results.losses)
    distinct, groups, counts = np.unique(labels[is_scored], return_inverse=True, return_counts=True)
    own, *baselines = (
        np.bincount(groups, x[is_scored], 0) for x in (results.losses, *baseline_losses.T)
    )
    with np.errstate(all="ignore"):
        gains = zip(*(1 - own / baseline for baseline in baselines), strict=True)
        columns = distinct, counts.tolist(), own / counts, own / own.sum(), gains
    return [Group(*row) for row in zip(*columns, strict=True)]


def _compare_experts(results: Results) -> tuple[np.ndarray, np.ndarray]:
    """Each expert's count of scored rounds, and its loss in them over the combination's."""
    is_scored = ~np.isnan(results.expert_losses) & ~np.isnan(results.losses)[:, None]
    own, experts = (
        np.where(is_scored, x, 0).sum(0) for x in (results.losses[:, None], results.expert_losses)
    )
    with np.errstate(all="ignore"):
        return is_scored.sum(0), experts / own


def _compute_removal_costs(results: Results) -> np.ndarray:
    """The other experts keep their issued weights, so this omits what they would learn instead."""
    advice, weights = np.atleast_3d(results.panel.advice), np.atleast_3d(results.weights)
    is_used = ~np.isnan(advice) & ~find_outliers(results)[:, :, None]
    advice, shares = np.where(is_used, advice, 0), is_used * (np.maximum(weights, 0) + 1e-6)
    with np.errstate(all="ignore"):
        totals = (shares * advice).sum(1, keepdims=True) - shares * advice
        others = totals / (shares.sum(1, keepdims=True) - shares)
        changes = np.where(
            is_used & (is_used.sum(1, keepdims=True) > 1), weights * (others - advice), 0
        )
        forecasts = results.predictions[:, None] + changes.reshape(results.panel.advice.shape)
        if not results.forecaster.loss.has_units:
            forecasts = forecasts.clip(0, 1)
        costs = (
            np.nansum(_score_alternatives(results, forecasts), 0) / np.nansum(results.losses) - 1
        )
    # Where an expert is alone, there would be no forecast without it.
    is_alone = (is_used & (is_used.sum(1, keepdims=True) == 1)).any((0, 2))
    return np.where(is_alone, np.inf, costs)


def _score_alternatives(results: Results, forecasts: np.ndarray) -> np.ndarray:
    panel = dataclasses.replace(results.panel, advice=forecasts)
    with use_float64():
        return score_forecasts(
            results.forecaster, panel, results.predictions, np.zeros(forecasts.shape[:2])
        )[1]
