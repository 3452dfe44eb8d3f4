"""Nested scans. On the CPU, XLA compiles an inner loop over few elements into one kernel."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from .summation import TILE

_MAX_ELEMENTS_PER_KERNEL = 8192


def split_tiles[Tree](rows: Tree, batch_size: int = 1) -> Tree:
    """Reshapes the first axis to [tiles, steps], with a third axis if `batch_size` is above 1."""
    leaves = jax.tree.leaves(rows)
    count = steps = leaves[0].shape[0] // batch_size
    if isinstance(count, int) and count % TILE == 0:
        limit = max(TILE, _MAX_ELEMENTS_PER_KERNEL * count // max(leaf.size for leaf in leaves))
        steps = max(steps for steps in range(TILE, limit + 1, TILE) if count % steps == 0)
    shape = (count // steps, steps, batch_size)[: 2 + (batch_size > 1)]
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), rows)


def merge_tiles[Tree](tiles: Tree, batch_size: int = 1) -> Tree:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2 + (batch_size > 1) :]), tiles)


def scan_in_tiles(step: Callable[[Any, Any], Any], carry: Any, rows: Any) -> tuple[Any, Any]:
    carry, outputs = jax.lax.scan(functools.partial(jax.lax.scan, step), carry, split_tiles(rows))
    return carry, merge_tiles(outputs)
