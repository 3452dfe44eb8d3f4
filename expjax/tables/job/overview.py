"""The figures of a table's combination. Importing this loads matplotlib."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...plot.axes import assign_colors
from ...plot.calibration import plot_calibration
from ...plot.losses import plot_losses
from ...plot.regret import draw_regret
from ...plot.weights import draw_weights
from .scores import Results
from .summary import Summary


def plot_overview(results: Results, summary: Summary) -> Figure:
    """Four plots of the whole table."""
    figure = Figure(figsize=(15, 9), layout="constrained")
    rows = figure.add_gridspec(2)
    halves = (figure.add_subfigure(half) for half in (rows[0], rows[1]))
    (weights, regret), (losses, calibration) = (half.subplots(1, 2) for half in halves)
    panel, series_count = results.panel, len(results.panel.get_slices())
    colors = draw_mean_weights(results, weights)
    # The bound is for one series, from its first round.
    has_bound = series_count == 1 and np.isfinite(panel.outcomes).sum() == summary.rounds
    differences = sum_by_time(results, results.expert_losses - results.losses[:, None])
    bound = results.regret_bound if has_bound else np.inf
    draw_regret(differences, bound, panel.experts, regret, colors)
    plot_losses(summary, losses)
    plot_calibration(results.predictions, panel.outcomes, panel.levels or None, calibration)
    scope = f" over all {series_count:,} series" * (series_count > 1)
    weights.set_title("Weights" + (scope and f", averaged{scope}"))
    regret.set(title="Regret" + (scope and f", summed{scope}"), xlabel=weights.get_xlabel())
    losses.set_title("Losses")
    calibration.set_title("Calibration")
    return figure


def draw_mean_weights(results: Results, ax: Axes) -> dict[int, tuple[float, ...]]:
    """Returns the colours of the experts that it lists."""
    weights = np.atleast_3d(results.weights).mean(2)
    sums = sum_by_time(results, np.c_[weights, np.nan_to_num(weights).any(1)])
    weights = sums[:, :-1] / np.maximum(sums[:, -1:], 1)
    colors = assign_colors(abs(weights).sum(0))
    draw_weights(weights, results.panel.experts, ax, colors)
    ax.set_xlabel("round" if len(weights) == len(results.panel) else "period")
    return colors


def sum_by_time(results: Results, values: np.ndarray) -> np.ndarray:
    """A row for each distinct time, with NaN as 0. One series keeps a row for each round."""
    times, values = results.panel.times, np.where(np.isnan(values), 0, values)
    if len(results.panel.get_slices()) == 1:
        return values
    order = times.argsort(stable=True)
    return np.add.reduceat(values[order], np.unique(times[order], return_index=True)[1])
