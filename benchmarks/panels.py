"""Many series at once, beside a loop over them."""

import functools

import jax
import numpy as np

import expjax as ej

from . import rule_loops
from .simulated import draw_point_game
from .timing import format_speedups, print_table, time_warm_calls

SHAPES = [(3072, 370, 9), (320, 3100, 27), (10_007, 53, 12), (41, 20_000, 6)]
FORECASTER = ej.WeightedAverage(ej.SquareLoss(), ej.Forgetting(ej.BOA(), 0.02))
RUN_MANY = functools.partial(ej.run_many, FORECASTER, save="predictions")


def compare_with_loop(shape):
    advice, outcomes = on_host = draw_point_game(*shape)
    on_device, with_sleepers = jax.device_put(on_host), advice.copy()
    with_sleepers[:, 5::7, 1] = np.nan
    calls = {
        "Numba": lambda: rule_loops.run_forgetting_boa(*on_host, 0.98),
        "JAX arrays": lambda: RUN_MANY(*on_device).predictions,
        "NumPy arrays": lambda: RUN_MANY(*on_host).predictions,
        "Under `jit`": functools.partial(jax.jit(lambda *x: RUN_MANY(*x).predictions), *on_device),
    }
    expected, *others = (call() for call in calls.values())
    for actual in others:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
    calls["With sleepers"] = lambda: RUN_MANY(with_sleepers, outcomes).predictions
    times = time_warm_calls(calls, turn_count=3, repeat_count=2)
    return {"Series × T × K": " × ".join(f"{size:,}" for size in shape)} | format_speedups(
        times, "Numba"
    )


def print_report():
    print_table("`run_many` with BOA and forgetting (ms)", map(compare_with_loop, SHAPES))
