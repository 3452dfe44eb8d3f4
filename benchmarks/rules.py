"""The rules that learn from their own forecasts, and what forecasters need around them."""

import functools

import jax
import numpy as np

import expjax as ej

from . import rule_loops
from .peers import run_river_average
from .simulated import draw_point_game
from .timing import print_table, time_call, time_warm_calls

SQUARE = ej.SquareLoss()
RULES = {
    "`MLPoly`": (ej.MLPoly(), rule_loops.run_ml_poly),
    "`BOA`": (ej.BOA(), rule_loops.run_boa),
    "`Hedge`": (ej.Hedge(0.01), lambda *game: rule_loops.run_hedge(*game, 0.01)),
}


def compare_with_loop(name, length, n_experts):
    (rule, loop), on_host = RULES[name], draw_point_game(length, n_experts)
    run_rule = functools.partial(ej.run, ej.WeightedAverage(SQUARE, rule, True), save="predictions")
    on_device = jax.device_put(on_host)
    calls = {
        "Numba": lambda: loop(*on_host),
        "JAX arrays": lambda: run_rule(*on_device).predictions,
        "NumPy arrays": lambda: run_rule(*on_host).predictions,
    }
    expected, *others = (call() for call in calls.values())
    for actual in others:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)
    times = time_warm_calls(calls, turn_count=3, repeat_count=2)
    row = {
        column: f"{time / length * 1e6:.3g}"
        + f" ({time / times['Numba']:.2f})" * (column != "Numba")
        for column, time in times.items()
    }
    if name == "`Hedge`":
        lists = [each[: 20_000 // n_experts].tolist() for each in on_host]
        river = f"{time_call(lambda: run_river_average(*lists, 0.01)) / len(lists[0]) * 1e6:,.0f}"
    return (
        {"rule": name, "K": f"{n_experts:,}"} | row | {"river": river if name == "`Hedge`" else ""}
    )


def time_live_round():
    (advice, outcomes), forecaster = (
        draw_point_game(1000, 10),
        ej.WeightedAverage(SQUARE, ej.MLPoly()),
    )
    trivial, start = jax.jit(lambda x: x + 1), forecaster.init(10)

    def run_rounds():
        state = start
        for row, outcome in zip(advice, outcomes, strict=True):
            state = forecaster.update(state, forecaster.predict(state, row), outcome)
        return state

    times = time_warm_calls(
        {"live": run_rounds, "trivial": lambda: [trivial(row) for row in advice][-1]}
    )
    return {
        "`predict` and `update`": f"{times['live'] * 1e3:.0f}",
        "a trivial `jit` of the same advice": f"{times['trivial'] * 1e3:.1f}",
        "ratio": f"{times['live'] / times['trivial']:.0f}",
    }


def print_report():
    shapes = [(200_000, 10), (40_000, 100), (4_000, 1_000)]
    rows = [compare_with_loop(name, *shape) for name in RULES for shape in shapes]
    print_table("Linearised square loss (µs a round, and as a multiple of Numba's time)", rows)
    print_table("One live round (µs)", [time_live_round()])
