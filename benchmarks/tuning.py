"""Sweeps, gradients and `tune`: their time, and the memory of a whole process."""

import multiprocessing
import resource
import sys

import jax
import numpy as np

import expjax as ej

from .compiled_loop import run_brier_game
from .online import draw_game, format_shape
from .timing import format_speedups, print_table, time_call, time_warm_calls

FORECASTER = ej.AggregatingAlgorithm(ej.BrierLoss())


def sweep_losses(etas, advice, outcomes):
    return ej.sweep(FORECASTER, {"eta": etas}, advice, outcomes, progress=False).total_loss


def compute_total_loss(eta, prior, advice, outcomes):
    forecaster = ej.AggregatingAlgorithm(ej.BrierLoss(), ej.Hedge(eta, prior))
    return ej.run(forecaster, advice, outcomes, save=()).total_loss


def time_sweeps(count, shape):
    etas, on_host = np.geomspace(0.01, 5, count), draw_game(*shape)
    on_device, jitted = jax.device_put(on_host), jax.jit(sweep_losses)
    mapped = jax.jit(jax.vmap(compute_total_loss, (0, None, None, None)))
    calls = {
        "Numba": lambda: np.array([run_brier_game(*on_host, eta, False)[1].sum() for eta in etas]),
        "`sweep`": lambda: sweep_losses(etas, *on_host),
        "`jit(sweep)`": lambda: jitted(etas, *on_device),
        "`jit(vmap(run))`": lambda: mapped(etas, None, *on_device),
    }
    jax.clear_caches()
    cold = time_call(calls["`sweep`"])
    expected, *others = (call() for call in calls.values())
    for actual in others:  # at a large η, Numba's weights underflow
        np.testing.assert_allclose(actual[: count // 2], expected[: count // 2], rtol=1e-9)
    times = format_speedups(time_warm_calls(calls, turn_count=5, repeat_count=1), "Numba")
    return (
        {"values": str(count)} | format_shape(shape) | times | {"first call": f"{cold * 1e3:,.0f}"}
    )


def time_gradients(shape):
    point = 0.5, np.linspace(1, 2, shape[1]), *jax.device_put(draw_game(*shape))
    forward, gradient = (
        jax.jit(compute_total_loss),
        jax.jit(jax.value_and_grad(compute_total_loss, (0, 1))),
    )
    times = time_warm_calls(
        {"forward": lambda: forward(*point), "gradient": lambda: gradient(*point)}, repeat_count=2
    )
    row = {name: f"{time * 1e3:.3g}" for name, time in times.items()}
    return (
        format_shape(shape)
        | row
        | {"forward passes": f"{times['gradient'] / times['forward']:.2f}"}
    )


def time_tuners(shape):
    data = draw_game(*shape)
    sharing = ej.AggregatingAlgorithm(ej.BrierLoss(), ej.FixedShare(0.01, 0.5))
    grid = {"eta": np.geomspace(0.01, 1, 12), "alpha": np.geomspace(1e-4, 0.5, 11)}
    calls = {
        "`tune` of η": lambda: ej.tune(FORECASTER, *data, progress=False),
        "`tune` of η, α": lambda: ej.tune(sharing, *data, progress=False),
        "12×11 `sweep` of η, α": lambda: ej.sweep(sharing, grid, *data, progress=False),
        "`Calibrated`, 13 η": lambda: ej.run(ej.Calibrated(FORECASTER), *data, save="predictions"),
    }
    cold = {name: time_call(call) for name, call in calls.items()}
    warm = time_warm_calls(calls, turn_count=2, repeat_count=1)
    return format_shape(shape) | {name: f"{warm[name]:.3f} ({cold[name]:.1f})" for name in calls}


def measure_extra_memory(differentiate):
    """In a fresh process, whose peak so far is that of its inputs."""

    def get_peak_bytes():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    jax.config.update("jax_enable_x64", True)
    advice, outcomes = draw_game(1_000, 100, 3)
    data = np.tile(advice, (100, 1, 1)), np.tile(outcomes, 100)
    etas, before = np.geomspace(0.01, 5, 256), get_peak_bytes()
    call = jax.grad(lambda *point: sweep_losses(*point).sum()) if differentiate else sweep_losses
    time = time_call(lambda: call(etas, *data))
    return f"{(get_peak_bytes() - before) / 1e6:,.0f} MB, {time:.0f} s"


def print_report():
    cases = [
        (128, (20_000, 8, 3)),
        (64, (5_000, 100, 3)),
        (1_000, (700, 5, 2)),
        (7, (90_001, 20, 4)),
    ]
    print_table("A sweep of η (ms)", [time_sweeps(*case) for case in cases])
    shapes = [(20_000, 8, 3), (262_144, 8, 3), (32_768, 128, 3), (50_000, 16, 10), (1_000, 8, 3)]
    print_table("A gradient in η and the prior (ms)", list(map(time_gradients, shapes)))
    print_table("Choosing: warm (and cold) seconds", [time_tuners((20_000, 8, 3))])
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        peaks = dict(
            zip(("sweep", "gradient"), pool.map(measure_extra_memory, [0, 1], 1), strict=True)
        )
    print_table("256 settings at 100,000×100×3: peak memory above the inputs", [peaks])
