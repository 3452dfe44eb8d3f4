"""The losses of issued forecasts, and their totals. Call these in 64-bit mode."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._online.forecasters.base import AbstractForecaster
from ..._online.losses.base import AbstractLoss
from ..._online.losses.categorical import AbstractCategoricalLoss
from ..._online.oracles.problem import compute_round_losses
from ..layout.groups import take_or_nan
from ..layout.panel import Panel
from .replay import has_level_gaps

_MIN_CHUNK_ROUNDS, _MAX_CHUNK_ENTRIES = 2**7, 2**20


class Totals(NamedTuple):
    """Sums over rounds."""

    # Those with an outcome, and of those the ones with a forecast.
    round_count: int
    scored_count: int
    total_loss: float
    plain_mean_loss: float
    expert_losses: np.ndarray
    expert_round_counts: np.ndarray
    max_regret: float

    def add_totals(self, later: "Totals") -> "Totals":
        """`later` may have more experts."""
        padding = 0, len(later.expert_losses) - len(self.expert_losses)
        own = *self[:4], *(np.pad(array, padding) for array in self[4:6])
        sums = (one + other for one, other in zip(own, later[:6], strict=True))
        return Totals(*sums, max(self.max_regret, later.max_regret))  # pyright: ignore


@dataclasses.dataclass(frozen=True)
class Results:
    """The forecasts for a panel in sorted order. The arrays have a row for each round."""

    forecaster: AbstractForecaster
    panel: Panel
    predictions: np.ndarray
    weights: np.ndarray
    losses: np.ndarray
    expert_losses: np.ndarray
    totals: Totals
    regret_bound: float
    guarantee: str
    assumption: str
    # For each round, how many forecasts were set aside as outliers.
    outlier_counts: np.ndarray | None = None
    # Of prediction intervals. `bounds` has the axes [rounds, coverages, lower and upper].
    coverages: Sequence[float] = ()
    bounds: np.ndarray | None = None

    def compute_bias(self) -> np.ndarray:
        """The predictions less the weighted advice."""
        advice, weights = np.atleast_3d(self.panel.advice), np.atleast_3d(self.weights)
        weighted = (weights * np.where(np.isnan(advice), 0, advice)).sum(1)
        return self.predictions - weighted.reshape(self.predictions.shape)

    def get_bound_columns(self, rounds: np.ndarray) -> dict[str, np.ndarray]:
        """The index −1 gives NaN."""
        if self.bounds is None:
            return {}
        names = (f"{side}_{each}" for each in self.coverages for side in ("lower", "upper"))
        return dict(
            zip(
                names,
                take_or_nan(self.bounds, rounds).reshape(len(rounds), 2 * len(self.coverages)).T,
                strict=True,
            )
        )


def find_outliers(results: Results) -> np.ndarray:
    """[rounds, experts]: whether a forecast was set aside."""
    is_outlier = np.zeros(results.expert_losses.shape, bool)
    if results.outlier_counts is not None:
        rounds = np.flatnonzero(results.outlier_counts > 0)
        has_weight = np.atleast_3d(results.weights[rounds]).any(2)
        is_outlier[rounds] = results.panel.take(rounds).find_awake_experts() & ~has_weight
    return is_outlier


def is_binary(loss: AbstractLoss, panel: Panel) -> bool:
    """Whether the advice is the probability of an outcome of 1, under a loss for classes."""
    return isinstance(loss, AbstractCategoricalLoss) and panel.advice.ndim == 2


def encode_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.stack([1 - probabilities, probabilities], -1)


def score_forecasts(
    forecaster: AbstractForecaster,
    panel: Panel,
    predictions: np.ndarray,
    weights: np.ndarray,
    initial_regrets: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, Totals]:
    """Each round's loss, the experts' losses, and totals. `initial_regrets` is for each series."""
    loss, (length, n_experts) = forecaster.scoring_loss, panel.advice.shape[:2]
    losses, has_gaps = np.empty((length, n_experts + 2)), has_level_gaps(panel)
    step = max(1 << (length - 1).bit_length(), _MIN_CHUNK_ROUNDS)
    step = min(step, max(_MAX_CHUNK_ENTRIES // int(np.prod(panel.advice.shape[1:])), 1))
    for start in range(0, length, step):
        part = slice(start, start + step)
        advice = panel.advice[part]
        forecasts = np.concatenate(
            [predictions[part, None], average_without_nan(advice, 1)[:, None], advice], 1
        )
        forecasts = encode_probabilities(forecasts) if is_binary(loss, panel) else forecasts
        losses[part] = _compute_losses(loss, forecasts, panel.outcomes[part], step, has_gaps)
    own, plain, experts = losses[:, 0], losses[:, 1], losses[:, 2:]
    is_scored, is_expert_scored = ~np.isnan(own), ~np.isnan(experts)
    if not forecaster.blends_advice:
        own[is_scored] = np.nansum(weights * np.where(weights > 0, experts, 0), 1)[is_scored]
    with np.errstate(invalid="ignore"):
        regrets = own[:, None] - experts
        regrets[np.isnan(regrets)] = 0
        offsets = panel.get_offsets().tolist()
        for series, (start, stop) in enumerate(itertools.pairwise(offsets)):
            np.cumsum(regrets[start:stop], 0, out=regrets[start:stop])
            if initial_regrets is not None:
                regrets[start:stop] += initial_regrets[series]
    totals = Totals(
        round_count=int(np.count_nonzero(~np.isnan(panel.outcomes))),
        scored_count=int(is_scored.sum()),
        total_loss=float(own.sum(where=is_scored)),
        plain_mean_loss=float(plain.sum(where=is_scored)),
        expert_losses=experts.sum(0, where=is_expert_scored),
        expert_round_counts=is_expert_scored.sum(0),
        max_regret=float(np.fmax.reduce(regrets, None, initial=-np.inf)),
    )
    return own, experts, totals


def _compute_losses(
    loss: AbstractLoss, forecasts: np.ndarray, outcomes: np.ndarray, length: int, has_gaps: bool
) -> np.ndarray:
    """[rounds, forecasts]. The input is padded to `length` rounds, so that it compiles once."""
    if has_gaps:
        errors, levels = forecasts - outcomes[:, None, None], np.asarray(loss.levels)  # pyright: ignore
        return average_without_nan(errors * ((errors > 0) - levels), 2)
    is_missing = np.isnan(forecasts).reshape(*forecasts.shape[:2], -1).any(2)
    is_missing |= np.isnan(outcomes)[:, None]
    padded = [np.resize(array, (length, *array.shape[1:])) for array in (forecasts, outcomes)]
    loss, advice = loss.validate_forecasts("advice", padded[0], ["rounds", "experts"])
    loss, targets = loss.validate_outcomes("outcomes", padded[1], (length,))
    losses = np.asarray(compute_round_losses(loss, advice, targets, np.ones(length)))
    return np.where(is_missing, np.nan, losses[: len(outcomes)])


def average_without_nan(values: np.ndarray, axis: int) -> np.ndarray:
    """`nanmean`, with no warning where all are NaN."""
    is_given = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis, where=is_given) / is_given.sum(axis)
