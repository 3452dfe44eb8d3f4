"""XLA runs a sequential loop on one CPU core, so independent loops get a thread each."""

import functools
import math
import operator
import os
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ..._core.alignment import allocate_aligned, copy_aligned
from ..._core.arrays import is_traced

# Several parts for each thread balance the load, and keep the memory of one call small.
_MAX_PARTS_PER_THREAD = 16
_VECTOR_LENGTH = 8
_ELEMENTS_PER_BLOCK, _MIN_THREADED_BLOCKS = 2**18, 8


def count_threads() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def compute_range(array: np.ndarray) -> tuple[float, float]:
    """The minimum and the maximum, or NaN. A large array is read once, in cached blocks."""
    block_count = min(array.size // _ELEMENTS_PER_BLOCK, len(array))
    if block_count < _MIN_THREADED_BLOCKS:
        return float(array.min()), float(array.max())
    with ThreadPoolExecutor(count_threads()) as pool:
        ranges = [*pool.map(lambda x: (x.min(), x.max()), np.array_split(array, block_count))]
    return float(np.min(ranges)), float(np.max(ranges))


def map_in_threads(
    function: Any, min_part_size: int, shared: Any, batch: Any, **static: Any
) -> Any:
    """The jitted `function(shared, batch)`, on parts of the first axis of a concrete `batch`."""
    count, thread_count = len(jax.tree.leaves(batch)[0]), count_threads()
    part_count = min(math.ceil(count / min_part_size / thread_count), _MAX_PARTS_PER_THREAD)
    size = math.ceil(count / (part_count * thread_count))
    size += -size % _VECTOR_LENGTH if size > _VECTOR_LENGTH else 0
    batch = jax.tree.map(np.asarray, batch)
    # A new thread does not inherit these settings.
    is_x64, checks_nans = jax.config.jax_enable_x64, jax.config.jax_debug_nans
    traced = function.trace(shared, jax.tree.map(lambda x: x[:size], batch), **static)
    # A user's loss may close over a traced value.
    if is_traced(traced.jaxpr.consts):
        return function(shared, batch, **static)
    compiled: Callable[..., Any] = traced.lower().compile()
    results = jax.tree.map(
        lambda x: allocate_aligned((count, *x.shape[1:]), x.dtype), traced.out_info
    )

    starts = queue.SimpleQueue()
    for start in [*range(0, count, size), *[None] * thread_count]:
        starts.put(start)

    def run_parts(_: int) -> None:
        # New memory pages cost more than the copy into them, so a thread reuses its buffers.
        allocators = jax.tree.map(lambda _: functools.cache(allocate_aligned), batch)
        for start in iter(starts.get, None):
            # The last part overlaps the one before, and stores only its own results.
            first = min(start, count - size)
            with jax.enable_x64(is_x64), jax.debug_nans(checks_nans):
                part = jax.tree.map(operator.itemgetter(slice(first, first + size)), batch)
                part = compiled(shared, jax.tree.map(copy_aligned, part, allocators))
            for result, values in zip(*map(jax.tree.leaves, (results, part)), strict=True):
                result[start : start + size] = np.asarray(values)[start - first :]

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(run_parts, range(thread_count)))
    return jax.device_put(results)
