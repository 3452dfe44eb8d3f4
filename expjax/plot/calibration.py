from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .axes import COLORS, prepare_axes

_BIN_COUNT = 10


def plot_calibration(
    predictions: ArrayLike,
    outcomes: ArrayLike,
    levels: Sequence[float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plots what happened against what was forecast, and returns the figure.

    Use it to find systematic errors: calibrated forecasts lie on the diagonal. The error bars are
    two standard errors, for independent rounds.

    Args:
        predictions: Numbers of shape `[rounds]`, probabilities of shape `[rounds, classes]`, or
            quantiles. Numbers and probabilities are sorted into ten bins of equal count.
        outcomes: The outcomes, of shape `[rounds]`. Those that are NaN are ignored.
        levels: The quantile levels, if the predictions are quantiles.
        ax: Where to draw. By default, in a new figure.
    """
    predictions, outcomes = np.asarray(predictions, float), np.asarray(outcomes, float)
    if outcomes.ndim != 1 or predictions.ndim > 2 or predictions.shape[:1] != outcomes.shape:
        raise ValueError(
            f"`predictions` has shape {predictions.shape} and `outcomes` has shape "
            f"{outcomes.shape}, but each round needs one of each."
        )
    columns = predictions if predictions.ndim == 2 else predictions[:, None]
    is_known = ~np.isnan(columns).any(1) & ~np.isnan(outcomes)
    columns, outcomes = columns[is_known], outcomes[is_known, None]
    if levels is not None:
        if len(levels) != columns.shape[1]:
            raise ValueError(f"There are {len(levels)} `levels` for {columns.shape[1]} quantiles.")
        labels = "level", "share of outcomes below the quantile"
        is_below = 1.0 * (outcomes <= columns)
        groups = [(np.full(len(each), x), each) for x, each in zip(levels, is_below.T, strict=True)]
    else:
        labels = "forecast", "mean outcome"
        if predictions.ndim == 2:
            labels = "probability", "frequency"
            outcomes = np.equal(outcomes, np.arange(columns.shape[1])).astype(float)
        bins = np.array_split(columns.ravel().argsort(), _BIN_COUNT)
        groups = [(columns.ravel()[each], np.ravel(outcomes)[each]) for each in bins]
    figure, ax = prepare_axes(ax, (5, 5))
    if points := [
        (x.mean(), y.mean(), 2 * (y - x).std() / len(y) ** 0.5) for x, y in groups if len(y)
    ]:
        x, y, error = np.transpose(points)
        ax.errorbar(x, y, error, color=COLORS[0], marker="o", markersize=4)
        ax.axline((x[0], x[0]), slope=1, color="0.4", linewidth=0.8, linestyle="--")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return figure
