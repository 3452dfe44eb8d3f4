from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .axes import (
    GREY,
    assign_colors,
    downsample_indices,
    draw_side_legend,
    prepare_axes,
    validate_names,
)

# Weights are averaged within bins of rounds, since those of `Stacking` vary from round to round.
_MAX_BIN_COUNT = 120


def plot_weights(
    weights: ArrayLike, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Figure:
    """Plots the experts' weights over time, and returns the figure.

    Use it to see which experts the forecaster relied on, and when. The weights are stacked, or
    drawn as lines if some are negative. More than 120 rounds are averaged within 120 bins.

    Args:
        weights: `trace.weights`. Those of many levels are averaged over the levels. For a result
            of `combine`, call its `plot`, or pass only the experts' columns of its `weights`.
        names: The names of the experts. The nine of most weight are listed, and the others are
            grey.
        ax: Where to draw. By default, in a new figure.
    """
    weights = np.asarray(weights, float)
    if weights.ndim not in (2, 3) or not weights.size:
        raise ValueError(f"`weights` must have shape [rounds, experts], but has {weights.shape}.")
    means: np.ndarray = np.nan_to_num(np.atleast_3d(weights).mean(2))
    return draw_weights(means, names, ax, assign_colors(abs(means).sum(0)))


def draw_weights(
    weights: np.ndarray, names: Sequence[str] | None, ax: Axes | None, colors: dict[int, Any]
) -> Figure:
    """`weights` has shape [rounds, experts]. The experts in `colors` are listed."""
    names, (figure, ax) = validate_names(names, weights.shape[1]), prepare_axes(ax)
    rounds = downsample_indices(len(weights), _MAX_BIN_COUNT)
    weights = np.add.reduceat(weights, rounds) / np.diff(rounds, append=len(weights))[:, None]
    listed = sorted(colors, key=lambda index: -abs(weights[:, index]).sum())
    others = np.delete(weights, listed, 1)
    labels = [names[index] for index in listed] + [f"{others.shape[1]} others"] * bool(others.size)
    if weights.min() < 0 or weights.sum(1).max() > 1.001:
        handles = [ax.plot(rounds, weights[:, k], color=colors[k], linewidth=1)[0] for k in listed]
        handles += ax.plot(rounds, others, color=GREY, linewidth=0.6, zorder=1)[:1]
    else:
        layers = [*weights.T[listed], others.sum(1)][: len(labels)]
        layer_colors = [*(colors[index] for index in listed), GREY]
        handles = ax.stackplot(rounds, layers, colors=layer_colors, linewidth=0)[::-1]
        labels.reverse()
        ax.set_ylim(0, 1)
    draw_side_legend(ax, list(zip(handles, labels, strict=True)))
    ax.set(xlabel="round", ylabel="weight")
    ax.margins(x=0)
    return figure
