"""The input of the pooled loop: rounds in the order of their steps, in segments of one size."""

from typing import NamedTuple

import numpy as np

from ..layout.steps import Steps
from .pooled_loop import Segment
from .replay import round_up_size

# In forecasts' entries: a chunk stays in the cache, and a segment ends in about a second.
_MAX_CHUNK_ENTRIES, _MAX_SEGMENT_ENTRIES = 2**12, 2**20
_MAX_SEGMENT_ROWS = 2**14


class SegmentPlan(NamedTuple):
    # The rounds to learn and to forecast, in order, and where each step starts among them.
    learned_rounds: np.ndarray
    issued_rounds: np.ndarray
    offsets: np.ndarray
    # For each round, its indices in `Memory.pending` and in `Memory.scopes`.
    indices: np.ndarray
    # The rows of a chunk, and the most rows or steps of a segment.
    width: int
    capacity: int

    def find_stop(self, start: int) -> int:
        """The step before which a segment that starts at `start` is full."""
        limits = (
            side.searchsorted(side[start] + self.capacity, "right") for side in self.offsets.T
        )
        return int(min(min(limits) - 1, start + self.capacity))

    def get_issued_rounds(self, start: int, stop: int) -> np.ndarray:
        return self.issued_rounds[self.offsets[start, 1] : self.offsets[stop, 1]]

    def build_segment(
        self, advice: np.ndarray, outcomes: np.ndarray, start: int, stop: int
    ) -> Segment:
        def pad_rows(array: np.ndarray) -> np.ndarray:
            count = self.capacity + self.width - len(array)
            return np.pad(array, [(0, count)] + [(0, 0)] * (array.ndim - 1))

        learned = self.learned_rounds[self.offsets[start, 0] : self.offsets[stop, 0]]
        issued = self.get_issued_rounds(start, stop)
        offsets = self.offsets[start : stop + 1] - self.offsets[start]
        arrays = self.indices[learned], outcomes[learned], self.indices[issued], advice[issued]
        return Segment(stop - start, *map(pad_rows, (offsets, *arrays)))


def plan_segments(
    steps: Steps, is_learned: np.ndarray, first_step: int, entry_count: int
) -> SegmentPlan:
    """From `first_step` on, for rounds whose advice has `entry_count` numbers."""
    live = steps.order[steps.learning_steps[steps.order] >= first_step]
    issued, learned = live[steps.forecast_steps[live] >= first_step], live[is_learned[live]]
    learned = learned[steps.learning_steps[learned].argsort(stable=True)]
    slots = np.zeros(len(is_learned), np.int32)
    slots[live] = _assign_slots(steps.forecast_steps[live], steps.learning_steps[live])

    sides = steps.learning_steps[learned], steps.forecast_steps[issued]
    offsets = np.stack([side.searchsorted(np.arange(len(steps.cutoffs) + 1)) for side in sides], 1)
    row_counts = np.diff(offsets, axis=0)
    mean_count = len(issued) / max(np.count_nonzero(row_counts[:, 1]), 1)
    width = round_up_size(int(min(mean_count, _MAX_CHUNK_ENTRIES / entry_count)), 1)
    capacity = min(len(live), _MAX_SEGMENT_ROWS, _MAX_SEGMENT_ENTRIES // entry_count)
    capacity = round_up_size(max(capacity, int(row_counts.max(initial=0))))
    return SegmentPlan(learned, issued, offsets, np.c_[slots, steps.scopes], width, capacity)


def _assign_slots(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The fewest slots for intervals in order of `starts`. Freed slots are reused in order."""
    freed, rows = stops.argsort(stable=True), np.arange(len(starts))
    count = (rows + 1 - stops[freed].searchsorted(starts, "right")).max(initial=0)
    slots = np.r_[rows[:count], freed[: len(rows) - count]]
    while (slots >= count).any():
        slots = slots[slots]
    return slots
