"""The accuracy of the default of `combine`: on real forecasts, with outliers, and of intervals."""

import itertools

import equinox as eqx
import numpy as np
import pandas as pd
from scipy.stats import gmean

import expjax as ej

from .stacking_data import (
    OUTLIERS,
    compute_baseline_losses,
    compute_interval_scores,
    compute_rolling_bounds,
    compute_total_loss,
    load_real_sets,
    simulate_panel,
)
from .timing import SHARED, print_table

SEEDS, LENGTH, OUTLIER_ROUND = range(10), 500, 100
EXPERT_NOISE = {"7 equal": [1] * 7, "3 unequal": [0.1, 2, 3], "2 unequal": [0.3, 1]}
# The short memory, the larger power and the mixing rate.
GRID = list(itertools.product([7.0, 20.0, 60.0], [13.0, 40.0, 120.0], [0.7, 1.4, 2.8]))


def compute_loss(frame, **options):
    return compute_total_loss(frame, ej.combine(frame, "y", **options).predictions["prediction"])


def compute_grid_losses(frame):
    default = ej.combine(frame, "y").forecaster

    def select_leaves(forecaster):
        return forecaster.layers.memories, forecaster.layers.powers, forecaster.layers.mixing_rate

    for memory, power, rate in GRID:
        memories, powers, _ = select_leaves(default)
        leaves = np.r_[memory, memories[1:]], np.r_[powers[:-1], power], np.array(rate)
        yield compute_loss(frame, rule=eqx.tree_at(select_leaves, default, leaves))


def list_accuracies(frames):
    """The last column has the grid's point that is best on the other nine sets."""
    baselines = np.array([compute_baseline_losses(frame) for frame in frames.values()])
    grid = (
        np.array([list(compute_grid_losses(frame)) for frame in frames.values()]) / baselines[:, :1]
    )
    held_out = [row[gmean(np.delete(grid, i, 0)).argmin()] for i, row in enumerate(grid)]
    options = {"rule": "boa", "forget": 0.02}, {}
    losses = np.array([[compute_loss(frame, **x) for x in options] for frame in frames.values()])
    ratios = np.c_[baselines[:, 1:], losses] / baselines[:, :1]
    ratios = np.c_[ratios, losses[:, 1] / baselines.min(1), held_out]
    header = "Median", "Trimmed", "BOA", "`Stacking`", "Over the best baseline", "Left out"
    for name, row in zip([*frames, "Geometric mean"], [*ratios, gmean(ratios)], strict=True):
        yield {"Set": name} | {column: f"{x:.3f}" for column, x in zip(header, row, strict=True)}


def list_interval_scores(frames):
    ratios = []
    for name, frame in frames.items():
        table = ej.combine(frame, "y", intervals=0.9).predictions
        outcomes, bounds = frame.y.to_numpy(), table[["lower_0.9", "upper_0.9"]].to_numpy()
        baseline = compute_rolling_bounds(frame, table["prediction"].to_numpy(), 0.9)
        scores = np.array([compute_interval_scores(x, outcomes, 0.9) for x in (bounds, baseline)])
        ratios.append(np.divide(*scores[:, np.isfinite(scores[1])].sum(1)))
        is_covered = ((bounds[:, 0] <= outcomes) & (outcomes <= bounds[:, 1]))[
            np.isfinite(outcomes)
        ]
        yield {"Set": name, "Coverage": f"{is_covered.mean():.1%}", "Score": f"{ratios[-1]:.3f}"}
    yield {"Set": "Geometric mean", "Coverage": "", "Score": f"{gmean(ratios):.3f}"}


def list_class_losses():
    """Brier loss over that of the plain mean."""
    survey = {
        "model": "ID",
        "value": "Prob.Forecast",
        "time": "DATE.FC.due",
        "cutoff": "DATE.issued",
    }
    tables = {"solar_flares": ("rlz.C1", {}), "spf_recession": ("gdp.first.recess", survey)}
    for name, (outcome, options) in tables.items():
        frame, row = pd.read_csv(SHARED / f"data/tables/published/{name}.csv"), {"Table": name}
        for rule in ("aggregating", "stacking"):
            own, mean, *_ = ej.combine(
                frame, outcome, loss="brier", rule=rule, **options
            ).summary.entries
            row[rule] = f"{own.total_loss / mean.total_loss:.3f}"
        yield row


def list_outlier_costs():
    """The worst ratio over the seeds and the kinds of outlier, which the best expert makes."""

    def compute_late_loss(frame):
        forecaster, advice = ej.WeightedAverage(ej.SquareLoss()), frame.iloc[:, 3:].to_numpy()
        return ej.run(forecaster, advice, frame.y.to_numpy()).losses[OUTLIER_ROUND + 20 :].sum()

    for name, deviations in EXPERT_NOISE.items():
        ratios = {"Once": [], "From then on": [], "`WeightedAverage`": []}
        for seed, corrupt in itertools.product(SEEDS, OUTLIERS.values()):
            clean = simulate_panel(deviations, LENGTH, seed=seed)
            is_once, is_later = clean.time == OUTLIER_ROUND, clean.time >= OUTLIER_ROUND
            for column, is_outlier in {"From then on": is_later, "Once": is_once}.items():
                blank = clean.assign(model_0=clean.model_0.mask(is_outlier))
                frame = clean.assign(model_0=clean.model_0.mask(is_outlier, corrupt(clean.model_0)))
                ratios[column].append(compute_loss(frame) / compute_loss(blank))
            ratios["`WeightedAverage`"].append(compute_late_loss(frame) / compute_late_loss(clean))
        yield {"Experts": name} | {column: f"{max(x):.3f}" for column, x in ratios.items()}


def list_equal_expert_costs():
    for length in (200, 500, 2000):
        frames = [simulate_panel([1] * 7, length, seed=seed) for seed in SEEDS]
        ratios = [compute_loss(frame) / compute_baseline_losses(frame)[0] for frame in frames]
        yield {
            "Rounds": f"{length:,}",
            "Mean": f"{np.mean(ratios):.3f}",
            "Worst": f"{max(ratios):.3f}",
        }


def print_report():
    print_table("Seven equal experts: loss over their mean's", list_equal_expert_costs())
    print_table("Loss with outliers, over that with blanks or with none", list_outlier_costs())
    if not (frames := load_real_sets()):
        print(f"\nNot measuring real forecasts: there are none in {SHARED}.")
        return
    print_table("Loss over the plain mean's", list_accuracies(frames))
    print_table("Brier loss over the plain mean's", list_class_losses())
    point_sets = {name: frame for name, frame in frames.items() if "level" not in frame}
    print_table("90% intervals, beside rolling ones", list_interval_scores(point_sets))
