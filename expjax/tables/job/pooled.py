"""A run of the default `Stacking`, whose series learn together. Call it in 64-bit mode."""

import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._online.forecasters.base import AbstractForecaster
from ..._online.stacking.forecaster import Stacking, StackingState
from ..._online.stacking.layers import SCOPE_COUNT
from ..._online.validation import replace_loss
from ..layout.panel import Panel
from ..layout.steps import Steps
from .packing import pack_records, unpack_records
from .pooled_loop import (
    Forecasts,
    Memory,
    Templates,
    build_templates,
    get_record_size,
    run_segment,
)
from .pooled_segments import plan_segments
from .replay import has_level_gaps, round_up_size

_MAX_MEMORY_BYTES = 2**31
# Increase it whenever the records of `Memory` change. A job then runs its rounds again.
_CHECKPOINT_VERSION = 1


class Checkpoint(NamedTuple):
    """The memory after the step at `cutoff`. It only shortens a later run, which can do without."""

    cutoff: Any
    # Of all the input that led to it.
    digest: np.ndarray
    shared: np.ndarray
    scopes: np.ndarray
    pending: np.ndarray


class PooledRun(NamedTuple):
    # NaN for the rounds before the checkpoint that was given.
    forecasts: Forecasts
    is_run: np.ndarray
    checkpoint: Checkpoint | None
    # The learner's state after the last step, for the given scopes.
    get_state: Callable[[np.ndarray], StackingState]


def is_pooled(forecaster: AbstractForecaster) -> bool:
    return isinstance(forecaster, Stacking) and not forecaster.base_forecasters


def run_pooled(
    forecaster: Any,
    panel: Panel,
    steps: Steps,
    report_progress: Callable[[int], None],
    given: Checkpoint | None = None,
    keeps_checkpoint: bool = False,
) -> PooledRun:
    """Starts from `given` if the rounds up to its cutoff are as they were."""
    loss, advice = forecaster.loss.validate_forecasts("advice", panel.advice, ["rounds", "experts"])
    loss, outcomes = loss.validate_outcomes("outcomes", panel.outcomes, (len(panel),))
    forecaster, data = replace_loss(forecaster, loss), (np.asarray(advice), np.asarray(outcomes))
    start = int(steps.cutoffs.searchsorted(given.cutoff, "right")) if given else 0
    if given and not np.array_equal(given.digest, _compute_digest(panel, steps, start)):
        given, start = None, 0
    is_learned = ~np.isnan(panel.outcomes) & panel.find_awake_experts().any(1)
    plan = plan_segments(steps, is_learned, start, math.prod(advice.shape[1:]))
    slots, options = plan.indices[:, 0], (plan.width, has_level_gaps(panel))

    initial = jax.device_get(_init_state(forecaster, len(panel.experts)))
    templates = build_templates(forecaster, initial, plan.build_segment(*data, 0, 0), *options)
    memory = _build_memory(initial, templates, plan.indices)
    if given:
        memory.scopes[: len(given.scopes)] = given.scopes
        memory.pending[slots[steps.find_pending_rounds(start)]] = given.pending
        memory = memory._replace(shared=unpack_records(given.shared, memory.shared))

    shapes = panel.advice.shape[2:], (len(panel.experts), *forecaster.level_shape), ()
    forecasts = Forecasts(*(np.full((len(panel), *shape), np.nan) for shape in shapes))
    is_run, checkpoint, kept_step, end = (
        steps.forecast_steps >= start,
        given,
        -1,
        len(steps.cutoffs),
    )
    if keeps_checkpoint:
        # A job does not need the steps that follow its last forecast.
        kept_step, end = (
            _select_checkpoint_step(panel, steps),
            int(steps.forecast_steps.max(initial=-1)) + 1,
        )
    while start < end:
        stop = min(plan.find_stop(start), kept_step if start < kept_step else end)
        memory, outputs = run_segment(
            forecaster, memory, plan.build_segment(*data, start, stop), *options
        )
        rounds = plan.get_issued_rounds(start, stop)
        for array, output in zip(forecasts, outputs, strict=True):
            array[rounds] = np.asarray(output)[: len(rounds)].reshape(-1, *array.shape[1:])
        if stop == kept_step:
            checkpoint = _build_checkpoint(panel, steps, stop, memory, slots)
        report_progress(len(rounds))
        start = stop
    shared, scopes = jax.device_get(memory[:2])
    if not np.isfinite(scopes[:-1]).all():
        raise ValueError(forecaster.loss.nan_message)

    def get_state(indices: np.ndarray) -> StackingState:
        return shared._replace(scopes=unpack_records(scopes[indices], templates.scope))

    return PooledRun(forecasts, is_run, checkpoint, get_state)


def _build_checkpoint(
    panel: Panel, steps: Steps, step: int, memory: Memory, slots: np.ndarray
) -> Checkpoint:
    """It holds copies, since the next segment overwrites `memory`."""
    shared, scopes, _, pending = jax.device_get(memory)
    scope_count = steps.scopes[steps.forecast_steps < step].max() + 1
    arrays = (
        pack_records(shared, (), np),
        scopes[:scope_count].copy(),
        pending[slots[steps.find_pending_rounds(step)]],
    )
    return Checkpoint(steps.cutoffs[step - 1], _compute_digest(panel, steps, step), *arrays)


@jax.jit(static_argnums=1)
def _init_state(forecaster: Stacking, n_experts: int) -> StackingState:
    return forecaster.init_learner_state(n_experts, np.dtype(np.float64))


def _build_memory(initial: StackingState, templates: Templates, indices: np.ndarray) -> Memory:
    """For the `indices` of a `SegmentPlan`. Each scope's sums start at 0."""
    sizes = templates.scope, templates.feedback.scopes, templates.pending
    scope_size, feedback_size, pending_size = map(get_record_size, sizes)
    slot_rows, scope_rows = (
        round_up_size(int(x.max(initial=0)) + 2) for x in (indices[:, 0], indices[:, 1:])
    )
    shapes = (
        (scope_rows, scope_size),
        (scope_rows, feedback_size // SCOPE_COUNT),
        (slot_rows, pending_size),
    )
    if (size := 8 * sum(rows * columns for rows, columns in shapes)) > _MAX_MEMORY_BYTES:
        raise ValueError(
            f"These series, horizons and experts need {size / 2**30:,.1f} GiB of state, which is "
            f"past the limit of {_MAX_MEMORY_BYTES // 2**30} GiB. Split the table by series, or "
            "choose a `rule`."
        )
    return Memory(initial._replace(scopes=None), *map(np.zeros, shapes))  # pyright: ignore


def _select_checkpoint_step(panel: Panel, steps: Steps) -> int:
    """The first step that awaits an outcome of a series that is still forecast."""
    rounds, last_step = np.arange(len(panel)), steps.forecast_steps.max(initial=-1)
    last_known, is_known = np.full(len(panel.series_names), -1), ~np.isnan(panel.outcomes)
    np.maximum.at(last_known, panel.series[is_known], rounds[is_known])
    is_active = np.isin(panel.series, panel.series[steps.forecast_steps == last_step])
    is_pending = is_active & (rounds > last_known[panel.series])
    return int(steps.learning_steps[is_pending].min(initial=last_step + 1))


def _compute_digest(panel: Panel, steps: Steps, step_count: int) -> np.ndarray:
    """Of the input to the first `step_count` steps."""
    rounds = steps.order[: np.count_nonzero(steps.forecast_steps < step_count)]
    learning_steps = np.minimum(steps.learning_steps[rounds], step_count)
    outcomes = np.where(learning_steps < step_count, panel.outcomes[rounds], 0)
    digest = hashlib.sha256(repr((_CHECKPOINT_VERSION, panel.advice.shape[1:])).encode())
    for array in (
        panel.advice[rounds],
        outcomes,
        steps.scopes[rounds],
        steps.forecast_steps[rounds],
        learning_steps,
    ):
        digest.update(np.ascontiguousarray(array))
    return np.frombuffer(digest.digest(), np.uint8)
