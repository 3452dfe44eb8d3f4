"""The compiled loop over chunks of rounds. Its working memory is that of one chunk."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._core.arrays import attach_derivatives
from ..._core.batching import map_in_chunks, match_varying_axes
from ..._core.hyperparameters import replace_leaves
from ..._core.reductions import all_over_vmap, max_entry
from ..._core.violations import merge_violations
from ..fingerprint import record_updates
from ..fusion.scan import fused_scan
from ..guarantee import Guarantee
from ..learner import AbstractLearner
from ..live import compute_guarantee
from ..numerics.scan import merge_tiles, scan_in_tiles, split_tiles
from ..numerics.summation import RunningSums, compute_running_sums
from ..numerics.transposition import slice_transposed
from ..records import DenseChunk, Rounds, RowForecast, State, fill_unless, transpose_tree
from ..regret import Report, add_running_sums, build_report, score_rows
from ..step import cast_and_check, mask_forecast, propagate_nan, run_step
from ..validation import has_valid_outcome, mask_rounds
from .plan import LoopCarry, LoopInputs, Path, Plan, is_open_loop


class RunResult(NamedTuple):
    carry: LoopCarry
    guarantee: Guarantee
    saved: dict[str, Array]


class DenseLosses(NamedTuple):
    """`is_valid` is whether a chunk is dense. For an open loop, `sums` has the experts' losses
    under `loss`, and then under a different `scoring_loss`."""

    sums: list[RunningSums]
    is_valid: Array


def run_loop(
    forecaster: AbstractLearner, carry: LoopCarry, rounds: Rounds, row_count: Any, plan: Plan
) -> RunResult:
    if plan.is_transposed:
        rounds = dataclasses.replace(rounds, advice=rounds.advice.T)
    dtype, length = carry.max_regret.dtype, rounds.advice.shape[0]
    saved = {
        name: jnp.empty(_get_series_shape(forecaster, name, rounds.advice.shape), dtype)
        for name in plan.save
    }
    forecaster, carry, rounds, saved = match_varying_axes((forecaster, carry, rounds, saved))
    forecaster, before = cast_and_check(forecaster, carry.state, dtype)
    if length == 0:
        return RunResult(carry._replace(state=before), compute_guarantee(forecaster, before), saved)
    count, size = plan.split_rounds(length)
    overlap = count * size - length

    def run_next_chunk(index: Array, loop_state: tuple[LoopCarry, dict]) -> tuple[LoopCarry, dict]:
        # Padding would copy the input. Instead the first chunk ignores its last `overlap` rounds,
        # and the second chunk runs them and overwrites their results.
        (state, total_loss, max_regret), saved = loop_state
        start = jnp.maximum(index * size - overlap, 0).astype(jnp.int32)
        end = jnp.where(index == 0, size - overlap, length) if row_count is None else row_count
        is_padding = start + jnp.arange(size, dtype=jnp.int32) >= end
        chunk = _slice_chunk(forecaster, rounds, plan, start, size, is_padding, dtype)
        run_general = functools.partial(run_chunk, forecaster, plan, chunk, is_padding, None)
        if plan.path == Path.GENERAL:
            state, report, chunk_max = run_general(state)
        else:
            fixed = jax.lax.stop_gradient((forecaster, chunk))
            dense = _score_dense_chunk(*fixed, is_checked=plan.path == Path.DENSE)
            run_dense = functools.partial(run_chunk, forecaster, plan, chunk, is_padding, dense)
            if plan.path == Path.DENSE:
                state, report, chunk_max = run_dense(propagate_nan(dense.is_valid, state))
            else:
                is_dense = dense.is_valid & forecaster.is_warmed_up(state.learner_state)
                # Without checkpoints, a gradient stores zeros for the branch that is not taken.
                branches = map(jax.checkpoint, (run_dense, run_general))
                state, report, chunk_max = jax.lax.cond(all_over_vmap(is_dense), *branches, state)
        total_loss = total_loss.plus(report.added_loss)
        return LoopCarry(state, total_loss, jnp.maximum(max_regret, chunk_max)), {
            name: jax.lax.dynamic_update_slice_in_dim(series, getattr(report, name).T, start, 0)
            for name, series in saved.items()
        }

    count = count if row_count is None or count == 1 else -(-row_count // size)
    loop_state = carry._replace(state=before), saved
    carry, saved = jax.lax.fori_loop(0, count, jax.checkpoint(run_next_chunk), loop_state)
    state = record_updates(forecaster, before, carry.state, rounds.advice.shape[2:])
    return RunResult(carry._replace(state=state), compute_guarantee(forecaster, state), saved)


def run_chunk(
    forecaster: AbstractLearner,
    plan: Plan,
    chunk: Rounds,
    is_padding: Array,
    dense: DenseLosses | None,
    state: State,
) -> tuple[State, Report, Array]:
    """`chunk` and the report have rounds last. The last result is the chunk's largest regret."""
    scan = (
        functools.partial(fused_scan, allows_kernel=plan.is_fused)
        if plan.has_lanes
        else scan_in_tiles
    )
    if dense is not None and is_open_loop(forecaster, chunk):
        # Outside this branch, a derivative would multiply the NaN of a sleeper by zero.
        sums = attach_derivatives(dense.sums, _score_dense_chunk(forecaster, chunk).sums)
        is_known, outcomes = _fill_outcomes(forecaster, chunk)
        inputs = DenseChunk(chunk.advice, outcomes, is_known, sums[0], scan)
        *outputs, learner_state = forecaster.predict_open_loop(state.learner_state, inputs)
        forecast = RowForecast(*outputs, is_issued=jnp.array(True))
        _, losses = score_rows(forecaster, forecast, chunk)
        losses = losses._replace(experts=fill_unless(is_known, sums[-1].terms, jnp.nan))
        outputs = mask_forecast(forecast, chunk, state)
        state, regret, added_loss = add_running_sums(forecaster, state, losses, sums[-1])
        state = dataclasses.replace(state, learner_state=learner_state)
        report = build_report(outputs, losses, regret, added_loss, state)
        return state, report.select(plan.save), max_entry(report.regret)

    def mask_rows(rows: Rounds, is_padding: Array) -> Rounds:
        """On users' axes."""
        rows = transpose_tree(mask_rounds(forecaster, transpose_tree(rows)))
        return dataclasses.replace(rows, is_advice_valid=rows.is_advice_valid | is_padding)

    step, rows = functools.partial(run_step, forecaster, plan.save), transpose_tree(chunk)
    carry = state, jnp.full_like(state.charges.high, -jnp.inf)
    if dense is None and plan.is_fused:
        # Masking in the kernel's registers saves a pass over memory.
        carry, report = scan(lambda c, row: step(c, mask_rows(*row)), carry, (rows, is_padding))
    else:
        rows = mask_rows(rows, is_padding) if dense is None else rows
        if plan.has_lanes:
            carry, report = scan(step, carry, rows)
        else:
            tiles = split_tiles(rows, plan.batch_size)
            carry, report = jax.lax.scan(functools.partial(jax.lax.scan, step), carry, tiles)
            report = merge_tiles(report, plan.batch_size)
    return (
        carry[0],
        transpose_tree(report)._replace(added_loss=report.added_loss.sum()),
        carry[1].max(),
    )


def run_batch(shared: LoopInputs, batch: LoopInputs, plan: Plan) -> RunResult:
    """`run_loop` for each series, or each point of a grid. Each input is in one of the two."""

    def run_element(shared: LoopInputs, element: LoopInputs) -> RunResult:
        forecaster = replace_leaves(shared.forecaster, element.settings or {})
        rounds = element.rounds or shared.rounds
        return run_loop(forecaster, element.carry, rounds, shared.row_count, plan)

    return map_in_chunks(run_element, shared, batch, plan.max_width, plan.mesh, not batch.rounds)


def _slice_chunk(
    forecaster: AbstractLearner,
    rounds: Rounds,
    plan: Plan,
    start: Array,
    size: int,
    is_padding: Array,
    dtype: Any,
) -> Rounds:
    chunk = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, size), rounds)
    chunk = transpose_tree(chunk.astype(dtype).deactivate_padding(is_padding))
    if plan.path == Path.GENERAL or not is_open_loop(forecaster, rounds):
        return chunk
    if plan.is_transposed:
        advice = jax.lax.dynamic_slice_in_dim(rounds.advice.T, start, size, -1)
    else:
        advice = slice_transposed(rounds.advice, start, size)
    return dataclasses.replace(chunk, advice=advice.astype(dtype))


def _fill_outcomes(forecaster: AbstractLearner, chunk: Rounds) -> tuple[Array, Array]:
    is_known = forecaster.loss.is_known(chunk.outcomes)
    _, placeholder = forecaster.loss.get_placeholders(chunk.advice.shape[:-2])
    return is_known, fill_unless(is_known, chunk.outcomes, placeholder)


def _score_dense_chunk(
    forecaster: AbstractLearner, chunk: Rounds, is_checked: bool = False
) -> DenseLosses:
    """`is_checked` is whether the advice is known to be finite."""
    loss, (is_known, outcomes) = forecaster.loss, _fill_outcomes(forecaster, chunk)
    is_valid = has_valid_outcome(loss, chunk).all()
    if loss.accepts_any_finite and not is_open_loop(forecaster, chunk):
        return DenseLosses([], is_valid & (is_checked or jnp.isfinite(chunk.advice.sum())))
    is_invalid = merge_violations(loss.get_forecast_violations(chunk.advice))
    if loss.is_logarithmic:  # Its losses do not show a NaN.
        is_invalid |= loss.is_missing(chunk.advice)
    factor = jnp.where(is_invalid, jnp.nan, is_known[None].astype(outcomes.dtype))
    losses = [loss] if forecaster.scoring_loss is loss else [loss, forecaster.scoring_loss]
    tables = [factor * each.compute_expert_losses(chunk.advice, outcomes) for each in losses]
    sums = []
    if is_open_loop(forecaster, chunk):
        # XLA would otherwise compute the losses again for each of their uses.
        sums = jax.lax.optimization_barrier([compute_running_sums(table) for table in tables])
        tables = [each.tile_sums.high[:, -1] for each in sums]
    is_finite = jnp.isfinite(sum(table.sum() for table in tables))
    return DenseLosses(sums, is_finite & is_valid)


def _get_series_shape(
    forecaster: AbstractLearner, name: str, advice_shape: tuple[int, ...]
) -> tuple[int, ...]:
    length, n_experts, *shape = advice_shape
    weights = n_experts, *forecaster.level_shape
    shapes = {"predictions": shape, "weights": weights, "expert_losses": [n_experts]}
    return length, *shapes.get(name, ())
