from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._batch.sparse.result import SparseFit
from .axes import COLORS, GREY, label_rows, prepare_axes, validate_names

_MAX_LISTED_COUNT = 25


def plot_coefficients(
    fit: SparseFit, names: Sequence[str] | None = None, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """Plots a sparse fit's coefficients with their intervals, and returns the figure.

    Use it to see which features matter. They are listed by decreasing significance. An interval is
    centred on `debiased_coef`, so the shrunken `coef` of a weak effect may lie outside it.

    Args:
        fit: The result of `sparse_ewa`.
        names: The names of the features. Those after the first 25 share the last row.
        level: The level of the confidence intervals. One that contains zero is grey.
        ax: Where to draw. By default, in a new figure.
    """
    coef, (low, high) = np.asarray(fit.coef), map(np.asarray, fit.coef_interval(level))
    if coef.ndim != 1:
        raise ValueError(f"`fit` must be one fit, but its coefficients have shape {coef.shape}.")
    names, (figure, ax) = validate_names(names, len(coef), "column"), prepare_axes(ax, (7, 6))
    debiased = np.asarray(fit.debiased_coef)
    order = np.argsort(-np.abs(debiased / fit.standard_error), stable=True)
    listed, others = order[:_MAX_LISTED_COUNT], order[_MAX_LISTED_COUNT:]
    colors = [COLORS[0] if low[index] > 0 or high[index] < 0 else GREY for index in listed]
    rows = range(len(listed))
    ax.hlines(rows, low[listed], high[listed], colors=colors, linewidth=2)
    ax.plot(debiased[listed], rows, "|", color="0.2", label="debiased estimate and interval")
    ax.plot(coef[listed], rows, "o", color="0.2", markersize=3, label="shrunken estimate")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    labels = [names[index] for index in listed]
    if len(others):
        ax.plot(coef[others], np.full(len(others), len(listed)), "|", color="0.4")
        labels.append(f"{len(others):,} others")
    ax.axvline(0, color="0.4", linewidth=0.6, zorder=0)
    label_rows(ax, labels)
    ax.set_xlabel(f"coefficient, with its {level:.0%} interval")
    return figure
