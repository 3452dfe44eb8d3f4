"""Axes, colours, names and legends, for all plots."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core.terminal import escape_unprintable

# Grey is kept for the experts who are not named.
COLORS = [c for i, c in enumerate(matplotlib.color_sequences["tab10"]) if i != 7]
GREY = "0.8"
_MAX_POINT_COUNT = 2000
_MAX_NAME_LENGTH = 40


def prepare_axes(ax: Axes | None, size: tuple[float, float] = (9, 5)) -> tuple[Figure, Axes]:
    ax = Figure(figsize=size, layout="constrained").add_subplot() if ax is None else ax
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def assign_colors(priorities: np.ndarray) -> dict[int, Any]:
    """By index, for the experts of highest priority. If all fit, each has a fixed colour."""
    listed = np.sort(np.argsort(-priorities, stable=True)[: len(COLORS)])
    return dict(zip(listed.tolist(), COLORS, strict=False))


def validate_names(names: Sequence[str] | None, count: int, noun: str = "expert") -> list[str]:
    """Printable and truncated. Draw them with `disable_math_parsing`."""
    names = [f"{noun} {index}" for index in range(count)] if names is None else list(names)
    if len(names) != count:
        raise ValueError(f"There are {len(names)} `names` for {count} {noun}s.")
    printable = (escape_unprintable(str(name)) for name in names)
    return [
        name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}…"
        for name in printable
    ]


def disable_math_parsing(texts: Iterable[Any]) -> None:
    """A dollar sign in a name would otherwise start a formula."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


def draw_side_legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    handles, labels = zip(*entries, strict=True)
    legend = ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    disable_math_parsing(legend.get_texts())


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """The first label is at the top."""
    ax.set_yticks(range(len(labels)), labels)
    disable_math_parsing(ax.get_yticklabels())
    ax.invert_yaxis()


def downsample_indices(count: int, max_count: int = _MAX_POINT_COUNT) -> np.ndarray:
    """At most `max_count` evenly spaced indices, including the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, max_count)).round().astype(int))
