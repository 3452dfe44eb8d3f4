import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from .._core.violations import validate_type
from .._tuning.sweep import Sweep
from .axes import prepare_axes

_LABELS = {"max_regret": "greatest regret", "total_loss": "total loss"}
# The bound is drawn only if the curve then spans at least this fraction of the axis.
_MIN_CURVE_FRACTION = 0.5


def plot_sweep(
    sweep: Sweep,
    y: str = "max_regret",
    x: ArrayLike | None = None,
    xlabel: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plots a result of `sweep` against the swept hyperparameter, and returns the figure.

    Use it to see how sensitive a forecaster is to that value, as in Figures 7 to 10 of Vovk and
    Zhdanov.

    Args:
        sweep: A sweep over one key, or over two for a surface.
        y: "max_regret" or "total_loss". The first is drawn with its bound where one holds. A bound
            so high that it would flatten the curve is given in the legend.
        x: Positions to use for the swept values, such as c = 1/η.
        xlabel: The label of the horizontal axis. By default it is the key.
        ax: Where to draw. By default, in a new figure.
    """
    validate_type("sweep", sweep, Sweep, "expjax.sweep(forecaster, grid, advice, outcomes)")
    if y not in _LABELS:
        raise ValueError(f"`y` must be one of {list(_LABELS)}, but is {y!r}.")
    if len(sweep.values) == 2:
        if x is not None or xlabel is not None:
            raise ValueError("`x` and `xlabel` are for a sweep over one key, but this has two.")
        return _plot_surface(sweep, y, ax)
    (name, values), *_ = sweep.values.items()
    x, results = np.asarray(values if x is None else x, float), np.asarray(getattr(sweep, y))
    if results.ndim != 1 or x.shape != results.shape:
        raise ValueError(
            f"It takes a sweep over one or two keys, and a position for each value, but the grid "
            f"has shape {results.shape} and the positions have shape {x.shape}."
        )
    figure, ax = prepare_axes(ax, (6, 4))
    order = x.argsort()
    ax.plot(x[order], results[order], label=_LABELS[y])
    bound = np.asarray(sweep.regret_bound)[order]
    if y == "max_regret" and np.isfinite(bound).any():
        _draw_bound(ax, x[order], np.where(np.isfinite(bound), bound, np.nan))
    ax.set(xlabel=name if xlabel is None else xlabel, ylabel=_LABELS[y])
    return figure


def _draw_bound(ax: Axes, x: np.ndarray, bound: np.ndarray) -> None:
    """The curve sets the axis. A bound can be far above it, and grows without limit as η falls."""
    (low, high), minimum = ax.get_ylim(), np.nanmin(bound)
    top = max(high, minimum + 0.1 * (minimum - low))
    is_shown = high - low >= _MIN_CURVE_FRACTION * (top - low)
    label = "bound" if is_shown else f"bound, off the scale: {minimum:.4g} or more"
    ax.plot(x, bound, "k--", linewidth=1.2, label=label)
    ax.set_ylim(min(low, minimum), top if is_shown else high)
    ax.legend()


def _plot_surface(sweep: Sweep, y: str, ax: Axes | None) -> Figure:
    """A cell for each point, coloured by its excess over the minimum, which is marked."""
    results, (figure, ax) = np.asarray(getattr(sweep, y), float), prepare_axes(ax, (7, 5))
    minimum = np.nanmin(results)
    # The differences that matter lie near the minimum.
    norm = PowerNorm(0.4, minimum, results[np.isfinite(results)].max(initial=minimum))
    image = ax.imshow(results.T, origin="lower", aspect="auto", norm=norm, cmap="viridis_r")
    figure.colorbar(image, ax=ax, label=_LABELS[y])
    ax.plot(*np.unravel_index(np.nanargmin(results), results.shape), "r*", markersize=12)
    for axis, (name, values) in zip((ax.xaxis, ax.yaxis), sweep.values.items(), strict=True):
        ticks = range(0, len(values), -(-len(values) // 8))
        axis.set_ticks(
            ticks, [f"{float(values[i]):.3g}" if values.ndim == 1 else str(i) for i in ticks]
        )
        axis.set_label_text(name)
    return figure
