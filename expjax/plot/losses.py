from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core.violations import validate_type
from .axes import COLORS, label_rows, prepare_axes, validate_names

_MAX_EXPERT_COUNT = 12
_STYLES = {
    "combination": (COLORS[3], "D"),
    "mean": (COLORS[1], "o"),
    "oracle": (COLORS[2], "s"),
    "expert": (COLORS[0], "o"),
}


@runtime_checkable
class Summary(Protocol):
    """As much of `expjax.Summary` as is drawn."""

    @property
    def entries(self) -> Sequence[Any]: ...


def plot_losses(summary: Summary, ax: Axes | None = None) -> Figure:
    """Plots the mean loss of a combination beside its benchmarks, and returns the figure.

    Use it to see whether combining helped. The benchmarks are the experts, their plain mean, and
    the oracles, which are the best combinations in hindsight.

    Args:
        summary: `combine(...).summary`. Experts after the twelve best share the last row.
        ax: Where to draw. By default, in a new figure.
    """
    validate_type("summary", summary, Summary, "expjax.combine(...).summary")
    entries = sorted(
        (e for e in summary.entries if np.isfinite(e.mean_loss)), key=lambda e: e.mean_loss
    )
    others = [entry for entry in entries if entry.kind == "expert"][_MAX_EXPERT_COUNT:]
    listed = [entry for entry in entries if entry not in others]
    figure, ax = prepare_axes(ax)
    for row, entry in enumerate(listed):
        color, marker = _STYLES[entry.kind]
        ax.plot(entry.mean_loss, row, color=color, marker=marker)
    labels = validate_names([entry.name for entry in listed], len(listed))
    if others:
        ax.plot(
            [entry.mean_loss for entry in others], [len(listed)] * len(others), "|", color=COLORS[0]
        )
        labels.append(f"{len(others)} other experts")
    if entries and entries[0].mean_loss > 0 and entries[-1].mean_loss > 20 * entries[0].mean_loss:
        ax.set_xscale("log")
    label_rows(ax, labels)
    ax.grid(axis="y", color="0.92")
    ax.set_xlabel("mean loss")
    return figure
