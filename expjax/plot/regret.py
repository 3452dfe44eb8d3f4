from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._online.trace import Trace
from .axes import (
    GREY,
    assign_colors,
    downsample_indices,
    draw_side_legend,
    prepare_axes,
    validate_names,
)


def plot_regret(trace: Trace, names: Sequence[str] | None = None, ax: Axes | None = None) -> Figure:
    """Plots each expert's cumulative loss less the forecaster's, and returns the figure.

    Use it to see when the forecaster gained or lost against each expert, as in the figures of Vovk
    and Zhdanov. An expert whose curve is below zero has done better than the forecaster. No curve
    can fall below minus the regret bound, and a curve is flat while its expert sleeps.

    The curves start from zero and count whole rounds. After a resumed run or a fractional `awake`
    the bound applies to another sum, so it is not drawn.

    Args:
        trace: The result of one `run`, with "losses" and "expert_losses" saved.
        names: The names of the experts. The nine who end lowest are listed, and the others are
            grey.
        ax: Where to draw. By default, in a new figure.
    """
    loss_differences = (
        np.asarray(trace.expert_losses, float) - np.asarray(trace.losses, float)[..., None]
    )
    if loss_differences.ndim != 2:
        raise ValueError(
            f"`trace` must be of one run, but its losses have shape {loss_differences.shape}."
        )
    has_bound = np.allclose(-np.nansum(loss_differences, 0), trace.state.regrets, 1e-3, 1e-2)
    bound = float(trace.regret_bound) if has_bound else np.inf
    return draw_regret(
        loss_differences, bound, names, ax, assign_colors(-np.nansum(loss_differences, 0))
    )


def draw_regret(
    loss_differences: np.ndarray,
    bound: float,
    names: Sequence[str] | None,
    ax: Axes | None,
    colors: dict[int, Any],
) -> Figure:
    """`loss_differences` is each expert's loss less the learner's, in each round."""
    names, (figure, ax) = validate_names(names, loss_differences.shape[1]), prepare_axes(ax)
    curves = np.nancumsum(np.pad(loss_differences, [(1, 0), (0, 0)]), 0)
    rounds, listed = downsample_indices(len(curves)), list(colors)
    lines = ax.plot(rounds, curves[rounds], linewidth=0.6, color=GREY)
    for index, color in colors.items():
        lines[index].set(color=color, linewidth=1.1, zorder=3)
    entries = [(lines[index], names[index]) for index in listed]
    ax.axhline(0, color="0.4", linewidth=0.6, zorder=0)
    if np.isfinite(bound):
        line = ax.axhline(-bound, color="black", linestyle="--", linewidth=1.2)
        ax.update_datalim([(0, -bound)])
        entries.append((line, f"bound, −{bound:.4g}"))
    ax.set(xlabel="round", ylabel="expert's loss − learner's loss")
    ax.margins(x=0)
    ax.autoscale_view()
    if others := sorted(set(range(len(names))) - set(listed)):
        entries.append((lines[others[0]], f"{len(others)} others"))
        # The worst experts would flatten the curves that matter.
        visible = curves[:, listed][np.isfinite(curves[:, listed])]
        low, high = min(curves.min(), -bound if np.isfinite(bound) else 0), 2 * visible.max()
        if low < high:
            ax.set_ylim(low - 0.05 * (high - low), high)
    draw_side_legend(ax, entries)
    return figure
