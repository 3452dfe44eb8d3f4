"""A transposition that really moves the data, at close to the speed of memory."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._core.batching import match_varying_axes

_MIN_ROWS = 16
_ELEMENTS_PER_STEP = 4096


def _slice_and_transpose(array: Array, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size).T


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def slice_transposed(array: Array, start: Array, size: int) -> Array:
    """`array[start : start + size].T`.

    On the CPU, XLA would leave the data in place and make every consumer stride through them, or
    else gather them in an order that misses the cache. A loop over a few rows at a time does not.
    """
    step = _MIN_ROWS * max(1, _ELEMENTS_PER_STEP // (_MIN_ROWS * math.prod(array.shape[1:])))

    def transpose_in_steps(array: Array, start: Array) -> Array:
        def copy_rows(index: Array, result: Array) -> Array:
            # The last step overlaps the one before, if the rows do not divide evenly.
            offset = jnp.minimum(index * step, size - step).astype(start.dtype)
            rows = _slice_and_transpose(array, start + offset, step)
            return jax.lax.dynamic_update_slice_in_dim(result, rows, offset, -1)

        result = jnp.empty((*array.shape[:0:-1], size), array.dtype)
        result, _ = match_varying_axes((result, array))
        return jax.lax.fori_loop(0, -(-size // step), copy_rows, result)

    if size <= step:
        return _slice_and_transpose(array, start, size)
    return jax.lax.platform_dependent(
        array,
        start,
        cpu=transpose_in_steps,
        default=functools.partial(_slice_and_transpose, size=size),
    )


@slice_transposed.defjvp
def _slice_transposed_jvp(
    size: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    array, start = primals
    return slice_transposed(array, start, size), _slice_and_transpose(tangents[0], start, size)
