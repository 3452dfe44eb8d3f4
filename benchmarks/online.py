"""`run` and live use, beside the baselines. Each result is checked against theirs."""

import functools

import jax
import numpy as np

import expjax as ej
from expjax._online.trace import SERIES

from .compiled_loop import run_brier_game
from .peers import run_plain_scan, run_river_average
from .timing import format_speedups, print_table, time_warm_calls

TARGET_SHAPES = [(262_144, 8, 3), (32_768, 128, 3), (50_000, 16, 10)]
OTHER_SHAPES = [(1_000, 8, 3), (1_000_003, 3, 2), (7_001, 700, 5)]
FORECASTS = ("predictions", "losses", "regret")

jitted_run = jax.jit(ej.run, static_argnames="save")


def draw_game(length, n_experts, n):
    random = np.random.default_rng(0)
    logits = random.normal(size=(length, 1, n))
    advice = np.exp(logits + 0.3 * random.normal(size=(length, n_experts, n)))
    outcomes = (logits[:, 0] + random.gumbel(size=(length, n))).argmax(-1)
    return advice / advice.sum(-1, keepdims=True), outcomes


def format_shape(shape):
    return {"T×K×n": "×".join(f"{size:,}" for size in shape)}


def compare_with_loop(shape, save):
    forecaster, per_expert = ej.AggregatingAlgorithm(ej.BrierLoss()), "weights" in save
    on_host = draw_game(*shape)
    on_device = jax.device_put(on_host)
    calls = {
        "Numba": lambda: run_brier_game(*on_host, 1.0, per_expert),
        "`run`, JAX arrays": lambda: ej.run(forecaster, *on_device, save=save).saved,
        "`run`, NumPy arrays": lambda: ej.run(forecaster, *on_host, save=save).saved,
        "`jit(run)`": lambda: jitted_run(forecaster, *on_device, save=save).saved,
        "plain `scan`": lambda: run_plain_scan(*on_device, 1.0, per_expert),
    }
    expected, *others = (call() for call in calls.values())
    for actual in others:
        predictions = actual["predictions"] if isinstance(actual, dict) else actual[0]
        np.testing.assert_allclose(predictions, expected[0], rtol=0, atol=1e-8)
    return format_shape(shape) | format_speedups(time_warm_calls(calls), "Numba")


def compare_with_river(shape):
    advice, outcomes = draw_game(*shape[:2], 2)
    advice, outcomes = advice[..., 1].copy(), outcomes.astype(float)
    forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(0.5))
    calls = {
        "river": functools.partial(run_river_average, advice.tolist(), outcomes.tolist(), 0.5),
        "`run`": lambda: ej.run(forecaster, advice, outcomes, save="predictions").predictions,
    }
    # River's first weights are not normalised.
    np.testing.assert_allclose(*(np.asarray(call())[1:] for call in calls.values()), atol=1e-8)
    times = time_warm_calls(calls, turn_count=2, repeat_count=1)
    return {"T×K": format_shape(shape[:2])["T×K×n"]} | format_speedups(times, "river")


def print_report():
    for save, what in ((FORECASTS, "predictions, losses and regret"), (SERIES, "all five series")):
        rows = [compare_with_loop(shape, save) for shape in TARGET_SHAPES + OTHER_SHAPES]
        print_table(f"Algorithm 1, saving {what} (ms)", rows)
    print_table("The weighted average (ms)", list(map(compare_with_river, TARGET_SHAPES)))
