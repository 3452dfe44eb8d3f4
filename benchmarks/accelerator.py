"""Sweeps and panels in float32, beside a hand-written `vmap(scan)` with no checks or regret.

The sizes are for a GPU. On a CPU they shrink, and the fused columns time the ordinary loop.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import expjax as ej

from .simulated import draw_point_game
from .timing import format_speedups, print_table, time_warm_calls

DIVISOR = 20 if jax.default_backend() == "cpu" else 1
UNROLL_FACTORS = 1, 8


def scan_fixed_share(unroll, eta, alpha, advice, outcomes):
    def run_step(weights, row):
        forecasts, outcome = row
        posterior = weights * jnp.exp(-eta * (forecasts - outcome) ** 2)
        shared = alpha / len(weights) + (1 - alpha) / posterior.sum() * posterior
        return shared, (jnp.sum(weights * forecasts) - outcome) ** 2

    prior = jnp.full_like(advice[0], 1 / advice.shape[1])
    return jax.lax.scan(run_step, prior, (advice, outcomes), unroll=unroll)[1].sum()


def scan_boa(unroll, advice, outcomes):
    def run_step(state, row):
        (sums, squares, rates), (forecasts, outcome) = state, row
        scores = rates * jnp.exp(rates * sums - jnp.max(rates * sums))
        prediction = jnp.sum(scores * forecasts) / scores.sum()
        regrets = 2 * (prediction - outcome) * (prediction - forecasts)
        squares = 0.98 * squares + regrets**2
        rates = jax.lax.rsqrt(2.2 * squares + 1e-30)
        return (0.98 * sums + regrets * (1 - rates * regrets), squares, rates), prediction

    zeros = jnp.zeros_like(advice[0])
    return jax.lax.scan(run_step, (zeros, zeros, zeros + 1), (advice, outcomes), unroll=unroll)[1]


def make_inputs(*shape):
    return jax.device_put([array.astype(np.float32) for array in draw_point_game(*shape)])


def compare_calls(name, plain, library, *arguments):
    """`plain` first takes a factor of unrolling, of which the best counts."""
    calls = {each: jax.jit(functools.partial(plain, each)) for each in UNROLL_FACTORS}
    calls |= {"expjax": jax.jit(functools.partial(library, False))}
    calls |= {"`fused=True`": jax.jit(functools.partial(library, True))}
    calls = {key: functools.partial(call, *arguments) for key, call in calls.items()}
    expected, *others = (np.asarray(call()) for call in calls.values())
    for actual in others:
        # Rounding in float32 makes a few runs of an adaptive rule diverge from each other.
        assert np.median(abs(actual - expected)) < 1e-3 * np.median(abs(expected))
    times = time_warm_calls(calls, turn_count=2, repeat_count=2)
    times = {"`vmap(scan)`": min(map(times.pop, UNROLL_FACTORS)), **times}
    return {"Job": name} | format_speedups(times, "`vmap(scan)`")


def compare_sweeps():
    forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.FixedShare(0.5, 0.01))
    alphas = np.geomspace(1e-3, 0.3, 32, dtype=np.float32)

    def run_plain(unroll, etas, *inputs):
        def run_point(eta, alpha):
            return scan_fixed_share(unroll, eta, alpha, *inputs)

        return jax.vmap(jax.vmap(run_point, (None, 0)), (0, None))(etas, alphas)

    def run_library(fused, etas, *inputs):
        grid = {"eta": etas, "alpha": alphas}
        return ej.sweep(forecaster, grid, *inputs, fused=fused).total_loss

    def differentiate(function):
        return lambda option, *arguments: jax.grad(lambda *x: function(option, *x).sum())(
            *arguments
        )

    etas, length = np.geomspace(0.01, 1, 32, dtype=np.float32), 20_000 // DIVISOR
    name, inputs = f"`FixedShare`, 1,024 settings × {length:,} × 12", make_inputs(length, 12)
    yield compare_calls(name, run_plain, run_library, etas, *inputs)
    yield compare_calls(
        "Its gradient", *map(differentiate, (run_plain, run_library)), etas, *inputs
    )


def compare_panel(series_count, length, n_experts):
    forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.Forgetting(ej.BOA(), 0.02))
    return compare_calls(
        f"BOA with forgetting, {series_count:,} series × {length:,} × {n_experts}",
        lambda unroll, *inputs: jax.vmap(functools.partial(scan_boa, unroll))(*inputs),
        lambda fused, *inputs: ej.run_many(forecaster, *inputs, fused=fused).predictions,
        *make_inputs(series_count, length, n_experts),
    )


def print_report():
    with jax.enable_x64(False):
        shapes = [(30_000 // DIVISOR, 1000, 10), (1500, 5000 // DIVISOR, 27)]
        rows = [*compare_sweeps(), *(compare_panel(*shape) for shape in shapes)]
    print_table("Sequential rules in float32, under `jit` (ms)", rows)
