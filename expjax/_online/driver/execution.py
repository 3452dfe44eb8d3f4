"""Starts a run, plans it and calls the compiled loop, for `run`, `run_many`, `sweep` and `tune`."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.arrays import get_working_dtype, is_traced
from ..._core.batching import (
    count_per_device,
    use_automatic_axes,
)
from ..._core.devices import get_platform, is_on_host
from ..._core.hyperparameters import replace_leaves
from ..history import resize_history
from ..learner import AbstractLearner
from ..numerics.summation import CompensatedSum
from ..numerics.threads import count_threads, map_in_threads
from ..records import Rounds, State
from ..step import check_state_size, start_state
from .loop import RunResult, run_batch, run_loop
from .padding import SeriesBuffer, choose_padded_length, pad_rounds, split_rounds
from .plan import (
    LoopCarry,
    LoopInputs,
    Plan,
    drop_full_awake,
    has_running_sums,
    is_open_loop,
    plan_for_platform,
    select_path,
)
from .schedule import pad_blocks, take_rounds

_MAX_HOST_ELEMENTS = 2**18
# On the CPU this compiles a fifth sooner, and runs as fast unless a round has many elements.
# Only an outermost `jit` takes options.
_MAX_SMALL_ROUND_ELEMENTS = 64
_CPU_OPTIONS = {"xla_backend_optimization_level": 1}
_VECTOR_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# Less work than this takes no longer than starting the threads.
_MIN_THREADED_ELEMENTS = 2**19


def execute_plan(
    forecaster: AbstractLearner,
    state: State | None,
    rounds: Rounds,
    plan: Plan,
    is_mean: bool = False,
    settings: dict[str, Array] | None = None,
    report_progress: Callable[[int], Any] = int,
) -> RunResult:
    """`settings` maps paths of hyperparameters to their values at each point of a grid."""
    rounds, positions = drop_full_awake(rounds), None
    if is_mean and rounds.is_block_start is not None:
        rounds, batch_size, positions = pad_blocks(rounds)
        plan = plan._replace(batch_size=batch_size)
    carry = start_carry(forecaster, state, rounds, plan.batch_size, settings)
    inputs = LoopInputs(forecaster, carry, rounds, None, settings)
    is_eager = not is_traced(inputs)
    default = plan_for_platform(plan, inputs, plan.platform or get_platform(inputs))

    def bind_plan(plan: Plan) -> Callable[[], RunResult]:
        may_search = not is_eager or not _is_large_jax_array(rounds.advice)
        return _bind_loop(inputs, select_path(plan, forecaster, rounds, may_search), is_eager)

    if is_eager and _is_paddable(inputs):
        copy_count = forecaster.copy_count * count_per_device(carry.max_regret.size, plan.mesh)
        plan, length = choose_padded_length(default, rounds.advice.shape, copy_count)
        plan = plan._replace(is_transposed=not plan.path and is_open_loop(forecaster, rounds))
        buffer = SeriesBuffer(len(rounds.advice), carry.max_regret.ndim, report_progress)
        for part in split_rounds(rounds, length):
            count, padded = len(part.advice), pad_rounds(part, plan, length, carry.max_regret.dtype)
            inputs = LoopInputs(forecaster, carry, padded, np.int32(count), settings)
            with jax.debug_nans(False):  # The losses of padding are NaN.
                result = _bind_loop(inputs, select_path(plan, forecaster, part), is_eager)()
            carry = buffer.append(result, count).carry
        result = buffer.join()
    elif is_eager or plan.platform or carry.max_regret.size == 1:
        result = bind_plan(default)()
    else:
        cpu, gpu = (plan_for_platform(plan, inputs, platform) for platform in ("cpu", "gpu"))
        # A second trace takes time, so it is only for work that devices would split differently.
        if cpu.max_width == gpu.max_width:
            result = bind_plan(default)()
        else:
            result = jax.lax.platform_dependent(cpu=bind_plan(cpu), default=bind_plan(gpu))

    if not rounds.delay:
        state = dataclasses.replace(result.carry.state, history=None)
        result = result._replace(carry=result.carry._replace(state=state))
    if positions is None:
        return result
    return result._replace(saved=take_rounds(result.saved, positions, int(settings is not None)))


def start_carry(
    forecaster: AbstractLearner,
    state: State | None,
    rounds: Rounds,
    batch_size: int = 1,
    settings: dict[str, Array] | None = None,
) -> LoopCarry:
    dtype = get_working_dtype(rounds.advice, *([] if state is None else [state.total_loss]))
    shape = rounds.advice.shape
    series_count, n_experts = (shape[0], shape[2]) if rounds.has_series_axis else (None, shape[1])
    # Within a block, every round predicts from the state at its start.
    is_frozen = rounds.is_block_start is not None and batch_size == 1
    options = n_experts, dtype, rounds.delay, is_frozen, series_count
    return _start_carry(forecaster, state, settings, *options)


@jax.jit(static_argnums=(3, 4, 5, 6, 7))
def _start_carry(
    forecaster: AbstractLearner,
    state: State | None,
    settings: dict[str, Array] | None,
    n_experts: int,
    dtype: np.dtype,
    delay: int,
    is_frozen: bool,
    series_count: int | None,
) -> LoopCarry:
    def start_element(values: dict[str, Array], state: State | None) -> LoopCarry:
        state = start_state(replace_leaves(forecaster, values), state, n_experts, dtype, delay)
        state = resize_history(state, 1) if is_frozen and not delay else state
        return LoopCarry(state, CompensatedSum.zeros((), dtype), jnp.array(-jnp.inf, dtype))

    count = len(next(iter(settings.values()))) if settings else series_count
    if count is None:
        return start_element({}, state)
    ndim = 0 if state is None else state.total_loss.ndim
    state = jax.tree.map(lambda x: x.reshape(count, *x.shape[ndim:]), state) if ndim else state
    carry = jax.vmap(start_element, (0, 0 if ndim else None), axis_size=count)(
        settings or {}, state
    )
    if settings or delay:
        cause = (
            f"A grid of {count:,} points" if settings else f"`delay={delay}` on {count:,} series"
        )
        check_state_size(cause, carry, 1)
    return carry


def _bind_loop(inputs: LoopInputs, plan: Plan, is_eager: bool) -> Callable[[], RunResult]:
    """The compiled loop that suits `inputs`, with its arguments."""
    forecaster, carry, rounds, row_count, settings = inputs
    shape = rounds.advice.shape
    shape = shape[::-1] if plan.is_transposed else shape[rounds.has_series_axis :]
    is_eager_on_cpu = is_eager and plan.platform == "cpu"
    is_small = math.prod(shape[1:]) <= _MAX_SMALL_ROUND_ELEMENTS
    options = _VECTOR_OPTIONS if plan.has_lanes else _CPU_OPTIONS if is_small else {}
    call = _jit_loop(carry.max_regret.ndim > 0, tuple(options.items()) if is_eager_on_cpu else ())
    is_threaded = (
        is_eager_on_cpu and not plan.mesh and _is_faster_in_threads(inputs, math.prod(shape))
    )
    rounds = rounds.to_floats(is_aligned=not is_threaded)
    if not carry.max_regret.ndim:
        arguments: Any = forecaster, carry, rounds, row_count
    else:
        common, own = (None, rounds) if settings is None else (rounds, None)
        arguments = (
            LoopInputs(forecaster, None, common, row_count),
            LoopInputs(None, carry, own, None, settings),
        )
    if is_threaded:
        return functools.partial(map_in_threads, call, plan.max_width, *arguments, plan=plan)
    call = functools.partial(call, plan=plan)
    return functools.partial(call if plan.mesh else use_automatic_axes(call, inputs), *arguments)


@functools.cache
def _jit_loop(is_batch: bool, options: tuple[tuple[str, Any], ...]) -> Any:
    function = run_batch if is_batch else run_loop
    return jax.jit(function, static_argnames="plan", compiler_options=dict(options) or None)


def _is_faster_in_threads(inputs: LoopInputs, advice_size: int) -> bool:
    width = inputs.carry.max_regret.size
    # Running sums already use every core, and their points share work.
    is_sequential = not has_running_sums(inputs.forecaster, inputs.rounds)
    is_large = is_sequential and width > 1 and width * advice_size >= _MIN_THREADED_ELEMENTS
    return is_large and count_threads() > 1 and _is_uncommitted_on_host(inputs)


def _is_large_jax_array(advice: Any) -> bool:
    """In each warm call, a pass over it on the host would cost more than it saves."""
    return isinstance(advice, jax.Array) and advice.size > _MAX_HOST_ELEMENTS


def _is_paddable(inputs: LoopInputs) -> bool:
    rounds = inputs.rounds
    is_sequence = not rounds.has_series_axis and len(rounds.advice) > 0
    return (
        is_sequence and not _is_large_jax_array(rounds.advice) and _is_uncommitted_on_host(inputs)
    )


def _is_uncommitted_on_host(inputs: LoopInputs) -> bool:
    """Whether NumPy can read the rounds, and the results may be on the default device."""
    arrays = inputs.rounds.advice, inputs.carry.max_regret
    return (
        is_on_host(inputs.rounds)
        and jax.sharding.get_abstract_mesh().empty
        and not any(getattr(x, "committed", False) for x in arrays)
    )
