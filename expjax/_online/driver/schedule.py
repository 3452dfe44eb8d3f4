"""Lays out blocks of any lengths as batches of one size, for `reduction="mean"`."""

from typing import Any

import jax
import numpy as np

from ..._core.arrays import is_traced
from ..records import Rounds

# Padding may multiply the rounds by this much, beyond a number that is always allowed.
_MAX_PADDING_FACTOR, _MIN_REFUSED_ROUNDS = 32, 2**20


def pad_blocks(rounds: Rounds) -> tuple[Rounds, int, np.ndarray | None]:
    """The padded rounds, the size of a batch, and the new index of each round if any has moved."""
    if is_traced(rounds.is_block_start):
        raise ValueError(
            "With `reduction='mean'`, the longest block sets an array shape, so `blocks` cannot be "
            "traced. Pass a length, or labels that are a constant of the traced function."
        )
    is_start: Any = np.asarray(rounds.is_block_start)
    index: Any = np.broadcast_to(np.arange(is_start.shape[-1]), is_start.shape)
    offsets = index - np.maximum.accumulate(np.where(is_start, index, 0), -1)
    size = int(offsets.max(initial=0)) + 1
    targets = (is_start.cumsum(-1) - 1) * size + offsets
    length = int(is_start.sum(-1).max()) * size
    if length == index.shape[-1] and (targets == index).all():
        return rounds, size, None
    if length > max(_MAX_PADDING_FACTOR * index.shape[-1], _MIN_REFUSED_ROUNDS):
        raise ValueError(
            f"`reduction='mean'` pads every block to the longest, which has {size:,} rounds. That "
            f"gives {length:,} rounds, but the limit is {_MAX_PADDING_FACTOR} times the input's."
        )
    sources = np.full((*index.shape[:-1], length), -1)
    np.put_along_axis(sources, targets, index, -1)
    # A padding row repeats the round before it, which is in the same block.
    padded = take_rounds(rounds, np.maximum.accumulate(sources, -1))
    return padded.deactivate_padding(sources < 0), size, targets


def take_rounds(tree: Any, index: np.ndarray, axis: int = 0) -> Any:
    """Indexes from `axis` on. `index` is [rounds], or [series, rounds]."""
    prefix = (slice(None),) * axis + (np.arange(len(index))[:, None],) * (index.ndim - 1)
    return jax.tree.map(lambda array: array[*prefix, index], tree)
