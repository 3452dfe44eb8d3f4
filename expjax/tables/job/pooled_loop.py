"""The compiled loop in which all series of a panel learn together. Call it in 64-bit mode.

A step's rows go in chunks of a fixed width, so its cost follows its own count of rows. Their
feedback is summed for each scope before any update, so neither chunks nor order change a result.
Records are packed as rows of matrices, which XLA updates in place.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.arrays import select_tree
from ..._core.compilation import inline_jit_calls
from ..._online.numerics.ranks import compute_ranks, compute_trimmed_weights
from ..._online.records import TrainingExample
from ..._online.stacking.forecaster import Stacking, StackingState
from .packing import pack_records, unpack_records


class Memory(NamedTuple):
    """The last row of each matrix is written by padding, and is never used."""

    # The chooser and the mixers, with `scopes=None`.
    shared: StackingState
    scopes: Any
    # For each scope, the feedback of the current step. It is 0 between steps.
    feedback: Any
    # The forecasts that await their outcomes.
    pending: Any


class Segment(NamedTuple):
    """Consecutive steps. Each array is padded by at least one chunk."""

    step_count: Any
    # [steps + 1, 2]: where each step starts among the rows to learn and the rows to forecast.
    offsets: Any
    # [rows, 1 + scopes]: the row's index in `Memory.pending`, and those in `Memory.scopes`.
    learned_indices: Any
    outcomes: Any
    forecast_indices: Any
    advice: Any


class Forecasts(NamedTuple):
    predictions: Any
    weights: Any
    outlier_counts: Any


class Templates(NamedTuple):
    """The shapes of the records that the matrices of `Memory` hold."""

    scope: Any
    feedback: Any
    pending: Any


def build_templates(
    forecaster: Stacking, state: StackingState, segment: Segment, width: int, has_gaps: bool
) -> Templates:
    """The loop reuses the traces that this makes."""

    def describe_rows(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((width, *array.shape[1:]), array.dtype)

    def drop_axes(tree: Any, count: int) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[count:], x.dtype), tree)

    scopes = jax.tree.map(lambda leaf: describe_rows(leaf[None]), state.scopes)
    arguments = state._replace(scopes=scopes), describe_rows(segment.advice)
    _, pending = _predict_rows.eval_shape(forecaster, *arguments, has_gaps)
    feedback = _compute_feedback.eval_shape(forecaster, pending, describe_rows(segment.outcomes))
    return Templates(drop_axes(state.scopes, 1), drop_axes(feedback, 1), drop_axes(pending, 1))


@functools.partial(jax.jit, static_argnums=(3, 4), donate_argnums=1)
def run_segment(
    forecaster: Stacking, memory: Memory, segment: Segment, width: int, has_gaps: bool
) -> tuple[Memory, Forecasts]:
    n_experts = segment.advice.shape[1]
    initial = jax.eval_shape(lambda: forecaster.init_learner_state(n_experts, np.dtype(float)))
    state = memory.shared._replace(scopes=jax.tree.map(lambda x: np.empty(x.shape), initial.scopes))
    templates = build_templates(forecaster, state, segment, width, has_gaps)
    terms = jax.tree.map(lambda x: x.update(shape=x.shape[1:]), templates.feedback.scopes)

    def run_chunks(body: Callable[..., Any], step: Array, side: int, carry: Any) -> Any:
        start, stop = segment.offsets[step, side], segment.offsets[step + 1, side]
        table = segment.forecast_indices if side else segment.learned_indices

        def run_chunk(chunk: Array, carry: Any) -> Any:
            first = start + chunk * width
            is_row = first + jnp.arange(width, dtype=first.dtype) < stop
            indices = jnp.where(is_row[:, None], _slice_rows(table, first, width), -1)
            return body(first, indices[:, 0], indices[:, 1:], carry)

        return jax.lax.fori_loop(0, (stop - start + width - 1) // width, run_chunk, carry)

    def run_step(step: Array, carry: tuple[Memory, Forecasts]) -> tuple[Memory, Forecasts]:
        (shared, scopes, feedback, pending), forecasts = carry

        def add_feedback(first: Array, slots: Array, indices: Array, carry: Any) -> Any:
            rows = unpack_records(pending[slots], templates.pending)
            added = _compute_feedback(forecaster, rows, _slice_rows(segment.outcomes, first, width))
            packed = pack_records(added.scopes, indices.shape).reshape(indices.size, -1)
            totals = jnp.where(slots[:, None] >= 0, pack_records(added.shared, (width,)), 0).sum(0)
            return carry[0].at[indices.ravel()].add(packed), carry[1] + totals

        @inline_jit_calls
        def update_scopes(_: Array, __: Array, indices: Array, carry: Any) -> Any:
            indices, (scopes, feedback) = indices.ravel(), carry
            # Without the barrier, XLA fuses these reads into later operations and copies both.
            old, sums = jax.lax.optimization_barrier((scopes[indices], feedback[indices]))
            new = forecaster.update_scopes(
                unpack_records(old, templates.scope), unpack_records(sums, terms)
            )
            # A count of 0 marks a scope that an earlier chunk has updated.
            new = jnp.where(sums[:, :1] > 0, pack_records(new, indices.shape), old)
            return scopes.at[indices].set(new), feedback.at[indices].set(0 * sums)

        def forecast_rows(first: Array, slots: Array, indices: Array, carry: Any) -> Any:
            state = shared._replace(scopes=unpack_records(scopes[indices], templates.scope))
            advice = _slice_rows(segment.advice, first, width)
            outputs, rows = _predict_rows(forecaster, state, advice, has_gaps)
            write = functools.partial(
                jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0
            )
            return carry[0].at[slots].set(pack_records(rows, (width,))), jax.tree.map(
                write, carry[1], outputs
            )

        totals = jnp.zeros(get_record_size(templates.feedback.shared))
        feedback, totals = run_chunks(add_feedback, step, 0, (feedback, totals))
        scopes, feedback = run_chunks(update_scopes, step, 0, (scopes, feedback))
        learned = inline_jit_calls(forecaster.update_shared_state)(
            shared, unpack_records(totals, templates.feedback.shared)
        )
        shared = select_tree(totals[0] > 0, learned, shared)
        pending, forecasts = run_chunks(forecast_rows, step, 1, (pending, forecasts))
        return Memory(shared, scopes, feedback, pending), forecasts

    length, _, *shape = segment.advice.shape
    shapes = shape, (n_experts, *forecaster.level_shape), ()
    forecasts = Forecasts(*(jnp.zeros((length, *each)) for each in shapes))
    return jax.lax.fori_loop(0, segment.step_count, run_step, (memory, forecasts))


def get_record_size(template: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(template))


def _slice_rows(array: Array, first: Array, width: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, first, width, allow_negative_indices=False)


@functools.partial(jax.jit, static_argnums=3)
@inline_jit_calls
def _predict_rows(
    forecaster: Stacking, state: StackingState, advice: Array, has_gaps: bool
) -> tuple[Forecasts, Any]:
    """The outputs, and what is kept until the outcomes. Only `state.scopes` has an axis of rows."""

    def predict_row(scopes: Any, advice: Array) -> tuple[Forecasts, Any]:
        is_given = ~jnp.isnan(advice)
        if has_gaps:
            advice, median_weights = _fill_levels(advice, is_given)
        is_awake = ~forecaster.loss.is_missing(advice)
        advice, awake = forecaster.loss.fill_forecasts(is_awake, advice), is_awake.astype(float)
        prediction, weights, is_issued, auxiliary = forecaster.predict_row(
            state._replace(scopes=scopes), advice, awake, None
        )
        if has_gaps:
            omitted = jnp.where(is_given, 0, weights.T)
            weights += (omitted.sum(1, keepdims=True) * median_weights - omitted).T  # pyright: ignore
            is_issued = is_given.any(1)
        outlier_count = auxiliary.screening.is_outlier.sum(dtype=float)
        is_weighted = jnp.broadcast_to(is_issued, weights.shape)
        outputs = jnp.where(is_issued, prediction, jnp.nan), jnp.where(is_weighted, weights, 0)
        return Forecasts(*outputs, outlier_count), (advice, auxiliary)

    return jax.vmap(predict_row)(state.scopes, jnp.moveaxis(advice, 1, -1))


@jax.jit
@inline_jit_calls
def _compute_feedback(forecaster: Stacking, pending: Any, outcomes: Array) -> Any:
    def compute_for_row(pending: Any, outcome: Array) -> Any:
        advice, auxiliary = pending
        # The default members learn from `auxiliary` alone.
        unused: Any = None
        example = TrainingExample(unused, unused, advice, outcome, unused, None, auxiliary)
        return forecaster.compute_feedback(example)

    return jax.vmap(compute_for_row)(pending, outcomes)


def _fill_levels(advice: Array, is_given: Array) -> tuple[Array, Array]:
    """An omitted quantile becomes the others' median, or else that at the level below or above.

    The arrays have the axes [levels, experts]. The second result has the medians' weights.
    """
    is_covered, values = is_given.any(1, keepdims=True), jnp.where(is_given, advice, 0)
    weights = compute_trimmed_weights(
        compute_ranks(values, (is_given | ~is_covered).astype(float)), 0.5
    )
    medians = (weights * values).sum(1, keepdims=True)
    medians = jnp.where(
        is_covered, medians, jax.lax.cummax(jnp.where(is_covered, medians, -jnp.inf))
    )
    medians = jnp.maximum(medians, jnp.where(is_covered, medians, jnp.inf).min())
    return jnp.where(is_given | ~is_given.any(0, keepdims=True), advice, medians), weights
