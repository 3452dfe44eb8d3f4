"""`run` and `run_many`."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import ArrayLike

from ..._core.arrays import AnyArray, is_traced
from ..._core.devices import gather_to_host, get_mesh
from ..forecasters.base import AbstractForecaster, validate_forecaster
from ..records import Rounds, State
from ..trace import SERIES, Trace, validate_save
from ..validation import (
    RoundArguments,
    check_state,
    raise_if_invalid,
    validate_reduction,
    validate_rounds,
)
from .execution import execute_plan, start_carry
from .loop import RunResult, run_loop
from .plan import Path, Plan


def run(
    forecaster: AbstractForecaster,
    advice: Any,
    outcomes: Any = None,
    awake: ArrayLike | None = None,
    state: State | None = None,
    delay: int = 0,
    *,
    blocks: ArrayLike | None = None,
    reduction: Literal["mean"] | None = None,
    importance: ArrayLike | None = None,
    save: str | Iterable[str] = SERIES,
    fused: bool = False,
) -> Trace:
    """Runs a forecaster over a sequence of rounds, and returns what happened in each.

    In each round the forecaster combines the experts' forecasts, which are called advice. It then
    sees the outcome and updates its weights. Use `run` when the data of one series are in arrays.
    Use `run_many` for many series, and `combine` for a data frame. It compiles itself, and also
    works under `jax.jit`, `jax.vmap` and `jax.grad`.

    Args:
        forecaster: The method of combination, such as `AggregatingAlgorithm(BrierLoss())`.
        advice: The experts' forecasts, of shape `[rounds, experts, ...]`. An expert whose forecast
            contains a NaN sleeps: it takes no part in that round. The dtype sets the precision.
            With `FunctionLoss`, `advice` and `outcomes` may be pytrees.
        outcomes: The observed values, of shape `[rounds]`. For `BrierLoss` and `LogLoss` they are
            class indices. A round whose outcome is NaN is forecast, but not learned from. Only
            `Allocator` needs no outcomes.
        awake: How far each expert takes part in each round, from 0 to 1, of shape
            `[rounds, experts]`.
        state: The `trace.state` of an earlier run, to resume from there.
        delay: How many rounds late the outcomes arrive: outcome t first affects prediction t + 1 +
            `delay`. With `blocks`, it counts blocks.
        blocks: Groups of rounds that are forecast together, before any of their outcomes is used.
            Give a length, or a label for each round, such as its day. Each call starts a new block,
            and so does each change of label.
        reduction: How a block is learned, as in `update_batch`: round by round if None, or in one
            update from its mean losses if "mean".
        importance: A factor on each round's losses, both as learned and as reported, of shape
            `[rounds]`. A round with 0 is treated as one without an outcome.
        save: The series to keep, among "predictions", "weights", "losses", "expert_losses" and
            "regret". By default all are kept. With `()`, memory does not grow with the number of
            rounds.
        fused: Whether the loop over rounds is one kernel on an NVIDIA GPU, from Ampere on. Where
            the kernel does not support the forecaster, or on another device, the result comes from
            an ordinary loop. It has been tested only in an interpreter.

    Returns:
        A `Trace` with the predictions, weights, losses, regret and final state.

    Raises:
        ValueError: If the input is invalid. The message names the round and the expert. Under a JAX
            transformation, where values cannot be inspected, the results are NaN from that round on
            instead.

    Examples:
        Two experts forecast a number. The first is more accurate, and so gains weight.

        >>> import numpy as np
        >>> import expjax as ej
        >>> advice = np.array([[1.0, 2.0], [2.0, 3.0], [3.0, 4.0]])
        >>> outcomes = np.array([1.0, 2.0, 3.0])
        >>> trace = ej.run(ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1.0)), advice, outcomes)
        >>> print(np.asarray(trace.predictions).round(2))
        [1.5  2.27 3.12]
        >>> print(np.asarray(trace.weights[-1]).round(2))
        [0.88 0.12]
    """
    arguments = RoundArguments(advice, outcomes, awake, importance, blocks, delay)
    forecaster, rounds = validate_rounds(validate_forecaster(forecaster), arguments)
    if state is not None:
        check_state(state, rounds.advice.shape[1], (), rounds.delay)
    plan = Plan(validate_save(save), is_fused=fused)
    result = execute_plan(forecaster, state, rounds, plan, validate_reduction(reduction))
    raise_if_invalid(result.carry.state.total_loss, forecaster, state, rounds)
    return Trace(*get_trace_fields(forecaster, result))


def run_many(
    forecaster: AbstractForecaster,
    advice: Any,
    outcomes: Any = None,
    awake: ArrayLike | None = None,
    state: State | None = None,
    delay: int = 0,
    *,
    blocks: ArrayLike | None = None,
    reduction: Literal["mean"] | None = None,
    importance: ArrayLike | None = None,
    save: str | Iterable[str] = SERIES,
    mesh: Mesh | None = None,
    fused: bool = False,
) -> Trace:
    """Runs a forecaster over many independent series at once.

    It takes the arguments of `run`, and every array that it takes or returns has the series on an
    extra first axis. Prefer it to `jax.vmap(run)`: it raises errors for invalid values, runs only
    as many series at a time as suit the device, and distributes any number of them over devices.

    Args:
        forecaster: The forecaster, of which each series has its own state.
        state: The state of an earlier call, or that of one run from which every series resumes.
        mesh: The devices over which to distribute the series. By default they are those of
            `advice`, if it is sharded.

    Examples:
        The two series have different best experts.

        >>> import numpy as np
        >>> import expjax as ej
        >>> advice = np.tile([0.0, 1.0], (2, 3, 1))  # 2 series, 3 rounds, 2 experts
        >>> outcomes = np.array([[0.0, 0.0, 0.0], [1.0, 1.0, 1.0]])
        >>> forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1.0))
        >>> trace = ej.run_many(forecaster, advice, outcomes)
        >>> print(np.asarray(trace.weights[:, -1]).round(2))
        [[0.88 0.12]
         [0.12 0.88]]
    """
    arguments = RoundArguments(advice, outcomes, awake, importance, blocks, delay)
    forecaster, rounds = validate_rounds(validate_forecaster(forecaster), arguments, True)
    if state is not None:
        check_state(state, rounds.advice.shape[2], rounds.advice.shape[:1], rounds.delay)
    plan = Plan(validate_save(save), mesh=mesh or get_mesh(rounds.advice), is_fused=fused)
    result = execute_plan(forecaster, state, rounds, plan, validate_reduction(reduction))
    raise_for_series(result, forecaster, state, rounds)
    return Trace(*get_trace_fields(forecaster, result))


def run_together(
    forecasters: Sequence[AbstractForecaster], advice: AnyArray, outcomes: AnyArray
) -> list[Trace]:
    """`run` for each, as one program that is quick to compile. Only the first saves its series."""
    rounds, *_ = (validate_rounds(f, RoundArguments(advice, outcomes))[1] for f in forecasters)
    pairs = list(zip(forecasters, _run_together(forecasters, rounds.to_floats()), strict=True))
    for forecaster, result in pairs:
        raise_if_invalid(result.carry.state.total_loss, forecaster, None, rounds)
    return [Trace(*get_trace_fields(*pair)) for pair in pairs]


@jax.jit
def _run_together(forecasters: Sequence[AbstractForecaster], rounds: Rounds) -> list[RunResult]:
    plans = [Plan(() if index else SERIES, Path.GENERAL) for index in range(len(forecasters))]
    return [
        run_loop(forecaster, start_carry(forecaster, None, rounds), rounds, None, plan)
        for forecaster, plan in zip(forecasters, plans, strict=True)
    ]


def find_invalid_run(result: RunResult) -> int | None:
    """The flat index of the first run whose total is NaN, if it is concrete and there is one."""
    total = result.carry.state.total_loss
    indices = [] if is_traced(total) else np.flatnonzero(np.isnan(gather_to_host(total)))
    return int(indices[0]) if len(indices) else None


def raise_for_series(
    result: RunResult,
    forecaster: AbstractForecaster,
    state: State | None,
    rounds: Rounds,
    names_series: bool = True,
) -> None:
    if (index := find_invalid_run(result)) is None:
        return
    index %= len(rounds.advice)  # The series are the last axis of a sweep.
    series = jax.tree.map(lambda array: gather_to_host(array)[index], rounds)
    try:
        raise_if_invalid(np.nan, forecaster, state, series)
    except ValueError as error:
        raise ValueError(f"In series {index}: {error}" if names_series else str(error)) from None


def get_trace_fields(forecaster: AbstractForecaster, result: RunResult) -> tuple[Any, ...]:
    (state, total_loss, max_regret), guarantee, saved = result
    if "predictions" in saved:
        saved = saved | {"predictions": forecaster.loss.unpack_forecasts(saved["predictions"])}
    return total_loss.high, max_regret, guarantee, state, saved
