"""The time of `sparse_ewa` and its peers."""

import functools
import importlib.util
import warnings

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import expjax as ej

from . import sparse_peers as peers
from .sparse_designs import MAIN, OTHERS, Design, load_real_data
from .timing import format_speedups, print_table, time_call, time_warm_calls

# The shape, and how many draws are timed.
SHAPES = [((100, 200, 10), 8), ((200, 500, 20), 4), ((1000, 500, 20), 2), ((500, 1000, 20), 2)]
SHAPES += [((2000, 4000, 20), 1)]
# LassoCV takes minutes on larger grouped designs.
MAX_GROUPED_SIZE = 500_000


def duplicate_column(x, y, coef):
    """Replace a null column by a copy of one that has an effect."""
    x = x.copy()
    x[:, np.flatnonzero(coef == 0)[0]] = x[:, np.flatnonzero(coef)[0]]
    return x, y


def time_fits(name, samples, has_baseline=True):
    """Warm, as a mean over data sets, which take different numbers of steps."""
    first_call = time_call(lambda: ej.sparse_ewa(*samples[0], progress=False))
    fits = []
    calls = {"ours": lambda: fits.extend(ej.sparse_ewa(*each, progress=False) for each in samples)}
    if has_baseline:
        calls["LassoCV"] = lambda: [peers.fit_lasso(*each) for each in samples]
    repeat_count = 3 if samples[0][0].size < 200_000 else 1
    times = np.median(
        [[time_call(call) for call in calls.values()] for _ in range(repeat_count)], 0
    )
    times = times / len(samples)
    return {
        "design": name,
        "n × M": "{:,} × {:,}".format(*samples[0][0].shape),
        "`sparse_ewa`": f"{times[0]:.3g}",
        "LassoCV": f"{times[1]:.3g}" if has_baseline else "",
        "ours / LassoCV": f"{times[0] / times[1]:.2f}" if has_baseline else "",
        "converged": f"{np.mean([fit.converged for fit in fits]):.0%}",
        "first call": f"{first_call:.3g}",
    }


def time_designs():
    for shape, count in SHAPES:
        draws = [Design(*shape).draw_sample(seed) for seed in range(count)]
        yield time_fits("independent", [draw[:2] for draw in draws])
        yield time_fits("one duplicate", [duplicate_column(*draw) for draw in draws])
        grouped = Design(*shape, 0.95, group_size=10)
        samples = [grouped.draw_sample(seed)[:2] for seed in range(max(count // 2, 1))]
        yield time_fits("groups of 10 at 0.95", samples, samples[0][0].size <= MAX_GROUPED_SIZE)
    for name in "Eight adjacent effects, 100 × 200", "Rare columns, t(3) noise":
        yield time_fits(name, [OTHERS[name].draw_sample(seed)[:2] for seed in range(4)])
    for name, noise_count in ("diabetes", 200), ("breast cancer", 200), ("digits", 500):
        yield time_fits(f"{name} with noise columns", [load_real_data(name, noise_count)])
    for design in Design(1000, 10_000, 20), Design(100_000, 200, 20):
        yield time_fits("independent", [design.draw_sample(0)[:2]])


def time_solvers(name, design):
    """On one posterior, at the default hyperparameters. The reference is a long run of `Gibbs`."""
    records = []
    for seed in range(600 // design.column_count):
        x, y, _ = design.draw_sample(seed)
        x, y = scale(x), y - y.mean()
        fit = ej.sparse_ewa(x, y)
        settings = fit.temperature, fit.scale
        solve = functools.partial(ej.sparse_ewa, x, y, None, *settings, progress=False)
        reference = solve(solver=ej.Gibbs(jax.random.key(1), draws=512)).coef
        calls = {
            "`Gibbs`": lambda solve=solve: solve(solver=ej.Gibbs()).coef,
            "`EP`": lambda solve=solve: solve().coef,
        }
        if importlib.util.find_spec("numpyro"):
            key = jax.random.key(seed)
            calls["NUTS"] = functools.partial(peers.sample_nuts_mean, key, x, y, *settings)
        distances = [((call() - reference) ** 2).sum() for call in calls.values()]
        times = {key: time_call(call) for key, call in calls.items()}
        times |= time_warm_calls({"`EP`": calls["`EP`"]}, 1, 5)
        records.append([list(times.values()), distances])
    times, distances = np.mean(records, 0)
    return {
        "design": name,
        **format_speedups(dict(zip(calls, times, strict=True)), "`Gibbs`"),
        "squared distances": ", ".join(f"{distance:.0e}" for distance in distances),
    }


def print_report():
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_table("Seconds for a fit", time_designs())
    print_table("Milliseconds for one posterior", (time_solvers(*item) for item in MAIN.items()))
