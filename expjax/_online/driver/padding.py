"""Pads concrete input to one of a few lengths, so that a new length needs no compilation.

The loop skips whole chunks of padding. Input beyond the largest length takes several calls, which
also bounds the memory that its copy needs.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..._core.alignment import allocate_aligned
from ..numerics.summation import TILE
from ..records import Rounds
from .loop import RunResult
from .plan import Plan, get_chunk_capacity, round_chunk_steps

_MAX_CHUNKS_PER_CALL = 8
# A chunk with fewer elements or rounds takes less time than the overhead of its loop iteration.
_MIN_CHUNK_ELEMENTS, _MIN_CHUNK_ROUNDS = 2**15, 2**8
# The source of a transposition should stay in the cache.
_ELEMENTS_PER_COPY = 2**15


def choose_padded_length(plan: Plan, shape: tuple[int, ...], copy_count: int) -> tuple[Plan, int]:
    """The plan with its chunk length, and the length of a call, for advice of this `shape`."""
    assert plan.max_steps
    step_size = math.prod(shape[1:]) * plan.batch_size
    # On the CPU, larger calls get new memory pages each time, and overlap less with the copying.
    call_steps = max(get_chunk_capacity(plan.platform) // 2 // step_size, 1)
    steps = max(1 << (shape[0] // plan.batch_size - 1).bit_length(), TILE // plan.batch_size)
    min_steps = max(
        _MIN_CHUNK_ELEMENTS // copy_count // step_size, _MIN_CHUNK_ROUNDS // plan.batch_size
    )
    chunk_steps = min(max(steps // _MAX_CHUNKS_PER_CALL, min_steps, 1), call_steps)
    chunk_steps = steps if chunk_steps >= steps else round_chunk_steps(chunk_steps)
    chunk_steps = min(chunk_steps, plan.max_steps)
    count = min(math.ceil(steps / chunk_steps), _MAX_CHUNKS_PER_CALL, call_steps // chunk_steps)
    return plan._replace(max_steps=chunk_steps), max(count, 1) * chunk_steps * plan.batch_size


def split_rounds(rounds: Rounds, length: int) -> list[Rounds]:
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, rounds))
    starts = range(0, len(rounds.advice), length)
    return [structure.unflatten([leaf[at : at + length] for leaf in leaves]) for at in starts]


def pad_rounds(rounds: Rounds, plan: Plan, length: int, dtype: np.dtype) -> Rounds:
    """A copy in `dtype`. The last round is repeated to the end of its chunk."""
    assert plan.max_steps
    chunk_length = plan.max_steps * plan.batch_size

    def pad_array(array: np.ndarray, is_transposed: bool = False) -> np.ndarray:
        shape, count = (length, *array.shape[1:]), len(array)
        padded = allocate_aligned(shape[::-1] if is_transposed else shape, dtype)
        rows = padded.T if is_transposed else padded
        step = max(TILE, _ELEMENTS_PER_COPY // array[0].size) if is_transposed else count
        with np.errstate(over="ignore"):
            for start in range(0, count, step):
                rows[start : min(start + step, count)] = array[start : start + step]
            rows[count : math.ceil(count / chunk_length) * chunk_length] = array[-1]
        return padded

    padded = jax.tree.map(pad_array, dataclasses.replace(rounds, advice=None))
    return dataclasses.replace(padded, advice=pad_array(rounds.advice, plan.is_transposed))


class SeriesBuffer:
    """Joins the saved series of several calls, whose rounds are on `axis`."""

    def __init__(self, round_count: int, axis: int, report_progress: Callable[[int], Any]) -> None:
        self.round_count, self.axis, self.report_progress = round_count, axis, report_progress
        self.series: dict[str, np.ndarray] = {}
        self.pending: list[tuple[RunResult, int]] = []
        self.copied_count = 0

    def append(self, result: RunResult, count: int) -> RunResult:
        """Copies the previous result while XLA computes this one, which has `count` rounds."""
        if self.pending:
            self._copy_oldest_result()
        self.pending.append((result, count))
        return result

    def join(self) -> RunResult:
        """The last result, with the series of all."""
        return self._copy_oldest_result()._replace(saved=jax.device_put(self.series))

    def _copy_oldest_result(self) -> RunResult:
        result, count = self.pending.pop(0)
        result.carry.max_regret.block_until_ready()
        prefix, start = (slice(None),) * self.axis, self.copied_count
        for name, part in result.saved.items():
            if name not in self.series:
                shape = *part.shape[: self.axis], self.round_count, *part.shape[self.axis + 1 :]
                self.series[name] = allocate_aligned(shape, part.dtype)
            self.series[name][*prefix, start : start + count] = np.asarray(part)[*prefix, :count]
        self.copied_count += count
        self.report_progress(count)
        return result
