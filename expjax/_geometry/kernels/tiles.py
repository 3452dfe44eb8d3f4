"""A costly Gram matrix of concrete points on every CPU core, of which XLA's loops use only one."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ..._core.arrays import to_host
from ..._core.devices import get_platform, is_on_host

# All tiles have one shape, so a new number of points compiles nothing.
_TILE_SIZE = 32
_MIN_POINT_COUNT = 3 * _TILE_SIZE


def can_use_tiles(kernel: Any, X: Any, Y: Any) -> bool:
    """For two lists of points. If Y is None, it is X."""
    is_large = min(len(X), len(X if Y is None else Y)) >= _MIN_POINT_COUNT
    return is_large and is_on_host((kernel, X, Y)) and get_platform((kernel, X, Y)) == "cpu"


def compute_in_tiles(function: Callable[..., Array], kernel: Any, X: Any, Y: Any) -> Array:
    """The compiled `function(kernel, X, Y)`. If Y is None, only the upper triangle is computed."""
    kernel, rows, columns = to_host((kernel, X, X if Y is None else Y))
    result, is_x64 = np.empty((len(rows), len(columns)), rows.real.dtype), jax.config.jax_enable_x64

    def fill_tile(corner: tuple[int, ...]) -> None:
        target = result[corner[0] :, corner[1] :][:_TILE_SIZE, :_TILE_SIZE]
        points = (
            each.take(range(start, start + _TILE_SIZE), 0, mode="wrap")
            for each, start in zip((rows, columns), corner, strict=True)
        )
        # A new thread does not inherit these settings.
        with jax.enable_x64(is_x64), jax.default_device("cpu"):
            target[:] = np.asarray(function(kernel, *points))[: len(target), : target.shape[1]]

    corners = itertools.product(*(range(0, count, _TILE_SIZE) for count in result.shape))
    first, *others = (each for each in corners if Y is not None or each[0] <= each[1])
    with ThreadPoolExecutor(getattr(os, "process_cpu_count", os.cpu_count)()) as pool:
        pool.submit(fill_tile, first).result()  # to compile only once
        list(pool.map(fill_tile, others))
    if Y is None:
        result = np.where(np.tri(len(rows), dtype=bool), result.T, result)
    return jax.device_put(result)
