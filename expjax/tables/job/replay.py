"""A compiled loop over any schedule, for all the series of a panel. Call it in 64-bit mode.

Outcomes arrive in the panel's order, so each step predicts one round from the state after the
outcomes that it may use, and then updates the latest state with that forecast. States are rows of
one array: those that the caller keeps, and a ring buffer of those that a later round will read.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._online.forecasters.base import AbstractForecaster
from ..._online.records import Forecast, State
from ..layout.panel import Panel
from .packing import pack_records, unpack_records

_MAX_STORE_BYTES = 2**30
_MIN_ROW_COUNT = 2**7
_MAX_ENTRIES_PER_CALL = 2**20


class Snapshots(NamedTuple):
    """`states[i]` is that of `series[i]` after its first `counts[i]` rounds."""

    series: np.ndarray
    counts: np.ndarray
    states: State

    def take(self, indices: np.ndarray) -> "Snapshots":
        return jax.tree.map(lambda array: array[indices], self)

    def get_positions(self, offsets: np.ndarray) -> np.ndarray:
        return get_positions(offsets, self.series, self.counts)


class Replay(NamedTuple):
    # NaN for the rounds that were skipped.
    predictions: np.ndarray
    weights: np.ndarray
    snapshots: Snapshots
    # For each series, the state after all of its rounds.
    final_states: State


def get_positions(offsets: np.ndarray, series: np.ndarray, counts: Any) -> np.ndarray:
    """One index for all series' states: a series of n rounds has n + 1 of them."""
    return offsets[series] + series + counts


def build_empty_snapshots(forecaster: AbstractForecaster, n_experts: int) -> Snapshots:
    initial = forecaster.init(n_experts, np.float64)
    states = jax.tree.map(lambda leaf: np.empty((0, *leaf.shape), leaf.dtype), initial)
    return Snapshots(np.empty(0, int), np.empty(0, int), states)


def replay_rounds(
    forecaster: AbstractForecaster,
    panel: Panel,
    known_counts: np.ndarray,
    given: Snapshots,
    start_counts: np.ndarray,
    kept_positions: np.ndarray,
    report_progress: Callable[[int], None],
) -> Replay:
    """Runs each series from round `start_counts[series]`.

    `given` has the earlier states that those rounds read. The states at `kept_positions` are
    returned.
    """
    offsets, all_series = panel.get_offsets(), np.arange(len(start_counts))
    rounds = np.flatnonzero(np.arange(len(panel)) >= (offsets[:-1] + start_counts)[panel.series])
    series, origins = panel.series[rounds], get_positions(offsets, all_series, 0)
    reads = get_positions(offsets, series, known_counts[rounds])
    ends = get_positions(offsets, all_series, np.diff(offsets))

    # Slot 0 has the initial state. Then come the given states, the kept ones and the ring buffer.
    slots = np.full(len(panel) + len(all_series), -1)
    slots[origins] = 0
    slots[given.get_positions(offsets)] = 1 + np.arange(len(given.series))
    kept = np.union1d(kept_positions, ends)
    kept = kept[slots[kept] < 0]
    slots[kept] = 1 + len(given.series) + np.arange(len(kept))
    is_transient = np.zeros(len(slots), bool)
    is_transient[reads] = slots[reads] < 0
    ranks = is_transient.cumsum()
    ring_size = 2 + int((ranks[rounds + series + 1] - ranks[reads]).max(initial=0))
    ring_start = 1 + len(given.series) + len(kept)
    slots[is_transient] = ring_start + ranks[is_transient] % ring_size
    # A state that nothing reads accumulates in the slot of the next one that something does.
    stored = np.flatnonzero(slots >= 0)
    sources, targets = (slots[stored[stored.searchsorted(rounds + series + i)]] for i in (0, 1))

    initial = forecaster.init(len(panel.experts), np.float64)
    initial_row = pack_records(jax.device_get(initial), (), np)[None]
    slot_count = round_up_size(ring_start + ring_size)
    if slot_count * initial_row.nbytes > _MAX_STORE_BYTES:
        raise ValueError(
            f"These series, horizons and delay need {slot_count:,} states at once, which is past "
            f"the limit of {_MAX_STORE_BYTES // 2**30} GiB. Split the table by series."
        )
    store = np.zeros((slot_count, initial_row.shape[1]))
    store[: 1 + len(given.series)] = np.r_[
        initial_row, pack_records(given.states, given.series.shape, np)
    ]

    n_experts, *shape = panel.advice.shape[1:]
    predictions = np.full((len(panel), *shape), np.nan)
    weights = np.full((len(panel), n_experts, *forecaster.level_shape), np.nan)
    max_length = max(_MAX_ENTRIES_PER_CALL // store.shape[1] // max(shape, default=1), 1)
    length, has_gaps = min(round_up_size(len(rounds)), max_length), has_level_gaps(panel)
    slot_triples = np.c_[slots[reads], sources, targets]
    for start in range(0, len(rounds), length):
        part = rounds[start : start + length]
        inputs = slot_triples[start : start + length], panel.advice[part], panel.outcomes[part]
        padded = [np.resize(array, (length, *array.shape[1:])) for array in inputs]
        store, *outputs = _run_steps(forecaster, initial, store, *padded, len(part), has_gaps)
        predictions[part], weights[part] = (np.asarray(array)[: len(part)] for array in outputs)
        report_progress(len(part))
    kept_states, final_states = (
        unpack_records(np.asarray(store)[slots[positions]], initial)
        for positions in (kept_positions, ends)
    )
    if np.isnan(np.asarray(final_states.total_loss)).any():
        raise ValueError(forecaster.loss.nan_message)
    kept_series = np.searchsorted(origins, kept_positions, "right") - 1
    snapshots = Snapshots(kept_series, kept_positions - origins[kept_series], kept_states)
    return Replay(predictions, weights, snapshots, final_states)


def has_level_gaps(panel: Panel) -> bool:
    """Whether some expert gives only some of the levels."""
    if len(panel.levels) < 2:
        return False
    is_missing = np.isnan(panel.advice)
    return bool((is_missing.any(2) != is_missing.all(2)).any())


@functools.partial(jax.jit, static_argnums=7, donate_argnums=2)
def _run_steps(
    forecaster: AbstractForecaster,
    template: State,
    store: Array,
    slots: Array,
    advice: Array,
    outcomes: Array,
    count: int,
    has_gaps: bool,
) -> tuple[Array, Array, Array]:
    def run_step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        store, predictions, weights = carry
        visible_slot, source_slot, target_slot = slots[index]
        # Without the barrier, XLA fuses these reads into later operations and copies `store`.
        rows = jax.lax.optimization_barrier((store[visible_slot], store[source_slot]))
        visible, latest = (unpack_records(row, template) for row in rows)
        if has_gaps:
            forecast, *outputs = _predict_with_gaps(forecaster, visible, advice[index])
        else:
            forecast = forecaster.predict(visible, advice[index])
            outputs = [forecast.prediction, forecast.weights]
        latest = forecaster.update(latest, forecast, outcomes[index])
        store = store.at[target_slot].set(pack_records(latest, ()))
        return store, predictions.at[index].set(outputs[0]), weights.at[index].set(outputs[1])

    predictions = jnp.zeros((len(advice), *advice.shape[2:]))
    weights = jnp.zeros((*advice.shape[:2], *forecaster.level_shape))
    return jax.lax.fori_loop(0, count, run_step, (store, predictions, weights))


def _predict_with_gaps(
    forecaster: AbstractForecaster, state: State, advice: Array
) -> tuple[Forecast, Array, Array]:
    """The forecast to learn from, its prediction and its weights, if experts omit levels.

    An omitted quantile is replaced by the others' combination, so it earns no regret, as a sleeper.
    """
    is_given = ~jnp.isnan(advice)
    is_awake, is_covered = is_given.any(1, keepdims=True), is_given.any(0)
    values = jnp.where(is_given, advice, 0)
    weights = forecaster.predict(state, jnp.where(is_awake, values, jnp.nan)).weights
    weights = jnp.where(is_given, weights.reshape(len(advice), -1), 0)
    weights = jnp.where(weights.sum(0, keepdims=True) > 0, weights, is_given.astype(weights.dtype))
    weights /= jnp.where(is_covered, weights.sum(0), 1)[None]
    combined = jnp.where(is_covered, (weights * values).sum(0), jnp.inf)
    # The covered levels get their quantiles in order. The others repeat a neighbour's.
    ordered = jnp.sort(combined)[jnp.maximum(is_covered.cumsum() - 1, 0)]
    filled = jnp.where(is_given, advice, jnp.where(is_covered, combined, ordered)[None])
    forecast = forecaster.predict(state, jnp.where(is_awake, filled, jnp.nan))
    weights = weights if forecaster.level_shape else forecast.weights
    return forecast, jnp.where(is_covered, ordered, jnp.nan), weights


def round_up_size(count: int, minimum: int = _MIN_ROW_COUNT) -> int:
    """To one of a few sizes, so that a new table seldom needs a new compilation."""
    return max(1 << max(int(count) - 1, 0).bit_length(), minimum)
