"""The fused loop. With no GPU, its kernel is lowered for CUDA and run in Pallas' interpreter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej
from expjax._core.alignment import allocate_aligned
from expjax._core.compilation import use_fast_path
from expjax._online.driver import execution
from expjax._online.fusion.kernel import run_kernel
from expjax._online.fusion.scan import fused_scan, fused_scan_p
from expjax._online.fusion.simplify import simplify_step
from expjax._online.numerics import threads

from ..games import FORECASTERS, PRIOR, assert_close, get_results, insert_gaps, make_game_for

# Their steps index an array by a grid.
UNSUPPORTED = {"calibrated", "calibrated-square"}


def interpret_kernels(function, *arguments, **options):
    """The result, and the loops that ran as kernels.

    The interpreter has global state and ordered effects, so all around it runs eagerly.
    """
    from jax.experimental.pallas.mosaic_gpu import InterpretGPUParams

    loops, run_scan = [], fused_scan_p.impl

    def interpret_loop(*operands, loop):
        with jax.disable_jit(False):
            if (step := simplify_step(loop.step)) is None:
                return run_scan(*operands, loop=loop)
            loops.append(loop := loop._replace(step=step))
            kernel = functools.partial(run_kernel, loop=loop, interpret=InterpretGPUParams())
            return jax.block_until_ready(jax.jit(kernel)(*operands))

    with pytest.MonkeyPatch.context() as patch, jax.disable_jit():
        patch.setattr(fused_scan_p, "impl", interpret_loop)
        return function(*arguments, **options), loops


def make_panel(forecaster, length=7, series_count=2):
    games = [insert_gaps(*make_game_for(forecaster, length, s), s) for s in range(series_count)]
    return [np.stack(arrays).astype(np.float32) for arrays in zip(*games, strict=True)]


def count_kernels(function, *arguments):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    return lowered.as_text().count("custom_call @mosaic_gpu")


def run_recurrence(scan_function, rate, start, rows):
    def run_step(carry, row):
        values, count = carry
        values = jnp.tanh(rate * values + row[0]) * jnp.where(row[1], 1.0, 0.5)
        return (values, count + 1), (values.sum(), count)

    (values, _), (sums, counts) = scan_function(run_step, (start, 0), (rows, rows.sum(1) > 0))
    return values, sums * counts.astype(sums.dtype)


def sum_squares(function):
    return lambda *arguments: sum((x**2).sum() for x in function(*arguments))


def apply_nested_vmap(function):
    def call_mapped(rate, start, rows):
        over_rates = jax.vmap(function, (0, None, None))
        return jax.vmap(over_rates, (None, None, 1))(
            rate * np.arange(3.0), start, rows[:, None] * np.array([[[1.0], [-2]]])
        )

    return call_mapped


TRANSFORMATIONS = {
    "value": lambda f: f,
    "vmap": apply_nested_vmap,
    "forward": lambda f: jax.jacfwd(f, (0, 2)),
    "reverse": lambda f: jax.grad(sum_squares(f), (0, 1, 2)),
    "reverse-of-vmap": lambda f: jax.grad(sum_squares(apply_nested_vmap(f)), (0, 1, 2)),
    "vmap-of-reverse": lambda f: apply_nested_vmap(jax.grad(sum_squares(jax.checkpoint(f)))),
    "hessian": lambda f: jax.hessian(sum_squares(f), (0, 1)),
    "unused-carry": lambda f: lambda *arguments: f(*arguments)[0],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_equal_those_of_lax_scan(name):
    random = np.random.default_rng(0)
    arguments = 0.7, random.normal(size=3), random.normal(size=(5, 3))
    actual, expected = (
        jax.jit(TRANSFORMATIONS[name](functools.partial(run_recurrence, each)))(*arguments)
        for each in (fused_scan, jax.lax.scan)
    )
    assert_close(actual, expected, 1e-12)


OPERATIONS = {
    "log1p": lambda x: jnp.log1p(
        jnp.append(abs(x) * 1e-6, np.array([np.inf, -1, 0, 3e30], x.dtype))
    ),
    "expm1": lambda x: jnp.expm1(
        jnp.append(x * 1e-6, np.array([np.inf, -np.inf, 0.4, 20], x.dtype))
    ),
    "powers": lambda x: x**3 + x**-2 + x**0 + jnp.square(x) + jnp.sign(x),
    "extrema": lambda x: (x[x.argmax()], x[x.argmin()], x.prod(), jax.lax.clamp(-x * x, x, x * x)),
    "integers": lambda x: jnp.where(x > 0, np.int32(-3), x.astype("int32") % 2) < 0,
    "products": lambda x: jnp.einsum("bij,bkj->bki", x.reshape(1, 2, 2), x.reshape(1, 2, 2) + 1),
    "indexing": lambda x: (jnp.pad(x[::-2], (1, 2)), jnp.split(x, [1]), jnp.stack(jnp.unstack(x))),
    "update": lambda x: jax.lax.dynamic_update_index_in_dim(x, x.sum(), x.argmax() + 1, 0),
    "functions": lambda x: jax.nn.sigmoid(x) + jnp.exp2(x) + jnp.sqrt(abs(x)) + x.round(),
    "constant": lambda x: jnp.arange(2, dtype="float32"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rewritten_primitives_keep_their_values(name, dtype):
    def run_loop(scan_function, rows):
        return jax.vmap(lambda x: scan_function(lambda c, r: (c, OPERATIONS[name](r)), (), x))(rows)

    rows = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(dtype) * 2
    actual, loops = interpret_kernels(run_loop, fused_scan, rows)
    expected = run_loop(jax.lax.scan, rows)
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, 100 * np.finfo(dtype).eps)
    assert loops
    assert count_kernels(functools.partial(run_loop, fused_scan), rows) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", FORECASTERS)
def test_kernel_equals_the_ordinary_loop(name):
    forecaster = FORECASTERS[name](0.5, PRIOR)
    panel, run = make_panel(forecaster), functools.partial(ej.run_many, forecaster, delay=1)
    actual, loops = interpret_kernels(run, *panel, fused=True)
    assert_close(get_results(actual), get_results(run(*panel)), 2e-5)
    assert bool(loops) == (name not in UNSUPPORTED)
    assert count_kernels(functools.partial(run, fused=True), *panel) == (name not in UNSUPPORTED)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "fixed-share", "aggregating-log"])
def test_gradient_runs_in_kernels(name):
    def compute_gradient(forecaster, advice, outcomes, fused):
        def compute_total(forecaster, advice):
            return ej.run_many(forecaster, advice, outcomes, fused=fused).total_loss.sum()

        return jax.grad(compute_total, (0, 1))(forecaster, advice)

    forecaster = FORECASTERS[name](0.5, PRIOR)
    arguments = forecaster, *make_panel(forecaster)
    actual, loops = interpret_kernels(compute_gradient, *arguments, fused=True)
    assert_close(actual, compute_gradient(*arguments, fused=False), 2e-4)
    assert any(loop.is_reversed for loop in loops)
    assert count_kernels(functools.partial(compute_gradient, fused=True), *arguments) >= 2


@pytest.mark.slow
def test_sweep_and_tune_accept_fused():
    forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.FixedShare(0.5, 0.05))
    game = [x.astype(np.float32) for x in make_game_for(forecaster, 16)]
    sweep = functools.partial(ej.sweep, forecaster, {"eta": [0.1, 1], "alpha": [0, 0.1]}, *game)
    actual, loops = interpret_kernels(sweep, fused=True)
    assert_close(actual.total_loss, sweep().total_loss, 1e-5)
    assert {loop.lane_count for loop in loops} == {4}
    tune = functools.partial(ej.tune, forecaster, *game, steps=2)
    actual, loops = interpret_kernels(tune, fused=True)
    assert_close(actual.values, tune().values, 1e-4)
    assert any(loop.is_reversed for loop in loops)


class InverseLoss(ej.AbstractRule):
    def init(self, n_experts, dtype):
        return jnp.ones(n_experts, dtype)

    def compute_log_weights(self, state, is_available):
        return -jnp.log(state)

    def update(self, state, feedback):
        return state + feedback.charges


class Rank(InverseLoss):
    def compute_log_weights(self, state, is_available):
        return -jnp.argsort(jnp.argsort(state)).astype(state.dtype)


@pytest.mark.parametrize(
    ("rule", "dtype", "n_experts", "expected_count"),
    [
        (InverseLoss(), "float32", 3, 1),
        (Rank(), "float32", 3, 0),
        (InverseLoss(), "float64", 3, 1),
        (InverseLoss(), "float32", 500, 0),
    ],
)
def test_unsupported_step_falls_back_to_a_scan(rule, dtype, n_experts, expected_count):
    run = functools.partial(ej.run, ej.WeightedAverage(ej.SquareLoss(), rule), fused=True)
    game = np.ones((5, n_experts), dtype), np.ones(5, dtype)
    assert count_kernels(run, *game) == expected_count


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["default", "aggregating-log", "markov-share", "ada-hedge", "ogd", "calibrated-square"]
)
def test_wide_panel_equals_its_narrow_parts(name):
    """From 16 series on, the CPU vectorises a step over them. `delay` rules out running sums."""
    forecaster = FORECASTERS[name](0.5, PRIOR)
    advice, outcomes = (x.astype(float) for x in make_panel(forecaster, 9, 16))

    def compute_gradient(rows):
        def compute_total(advice):
            trace = ej.run_many(forecaster, advice, outcomes[rows], delay=1)
            return trace.total_loss.sum(), get_results(trace)

        return jax.grad(compute_total, has_aux=True)(advice[rows])

    expected = compute_gradient(slice(3))
    assert_close(jax.tree.map(lambda x: x[:3], compute_gradient(slice(16))), expected, 1e-9)


def test_vectorised_step_keeps_a_users_platform_branch_and_drops_a_fast_path():
    def run_step(total, row):
        term = jax.lax.platform_dependent(cpu=lambda: row, default=lambda: -row)
        # These branches differ only to show which one ran.
        return total + use_fast_path(row > 0, lambda: term, lambda: 2 * term), None

    totals = jax.jit(jax.vmap(lambda rows: fused_scan(run_step, 0.0, rows)[0]))(np.ones((3, 5)))
    np.testing.assert_array_equal(totals, [10, 10, 10])


def test_threads_give_the_results_of_one_call(monkeypatch):
    forecaster = FORECASTERS["ml-poly"](0.5, PRIOR)
    advice, outcomes = make_panel(forecaster, 9, 19)
    expected = get_results(jax.jit(ej.run_many)(forecaster, advice, outcomes))
    monkeypatch.setattr(execution, "_MIN_THREADED_ELEMENTS", 0)
    for module in execution, threads:
        monkeypatch.setattr(module, "count_threads", lambda: 3)
    assert_close(get_results(ej.run_many(forecaster, advice, outcomes)), expected, 1e-5)
    advice[17, 3, 2] = np.inf
    with pytest.raises(ValueError, match=r"series 17.*round 3, expert 2"):
        ej.run_many(forecaster, advice, outcomes)


@pytest.mark.slow
@pytest.mark.parametrize("has_sleeper", [False, True])
def test_large_unaligned_panel_equals_its_series_run_alone(has_sleeper, monkeypatch):
    """Each thread then copies several parts into one buffer, and the search is in blocks."""
    for module in execution, threads:
        monkeypatch.setattr(module, "count_threads", lambda: 2)
    forecaster, random = ej.WeightedAverage(ej.SquareLoss(), ej.BOA()), np.random.default_rng(0)
    advice = allocate_aligned((1 + 1500 * 160 * 10,), np.dtype(float))[1:].reshape(1500, 160, 10)
    advice[...], outcomes = random.normal(size=advice.shape), random.normal(size=(1500, 160))
    advice[-1, -1, -1] = np.nan if has_sleeper else 9
    np.testing.assert_equal(threads.compute_range(advice), (advice.min(), advice.max()))
    predictions = ej.run_many(forecaster, advice, outcomes, save="predictions").predictions
    for index in (*range(0, 1500, 150), -1):
        expected = ej.run(forecaster, advice[index], outcomes[index]).predictions
        assert_close(predictions[index], expected, 1e-9)


@pytest.mark.slow
def test_threads_keep_the_precision_of_the_calling_thread(monkeypatch):
    forecaster = FORECASTERS["fixed-share"](0.5, PRIOR)
    arguments = {"eta": np.geomspace(0.1, 1, 5)}, *make_game_for(forecaster, 20)
    expected = ej.sweep(forecaster, *arguments).total_loss
    monkeypatch.setattr(execution, "_MIN_THREADED_ELEMENTS", 0)
    for module in execution, threads:
        monkeypatch.setattr(module, "count_threads", lambda: 2)
    assert_close(ej.sweep(forecaster, *arguments).total_loss, expected)
    with jax.enable_x64(False):
        actual = ej.sweep(FORECASTERS["fixed-share"](0.5, PRIOR), *arguments).total_loss
    assert actual.dtype == np.float32
    assert_close(actual, expected, 1e-5)
