"""Reductions over a short leading axis of an array whose last axis is long.

XLA's CPU backend hands a `reduce` to a library and does not fuse it with its neighbours. Written
out as elementwise operations, the same reduction is one vectorised loop.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

_MAX_UNROLLED_LENGTH = 16
_MIN_VECTORIZED_LENGTH = 64
_FOLD_COUNT = 8


def materialize_array(x: Array) -> Array:
    """`x`, computed once by a loop of its own, if it is long enough for that to be faster."""
    is_long = x.ndim and isinstance(x.shape[-1], int) and x.shape[-1] >= _MIN_VECTORIZED_LENGTH
    return jax.lax.optimization_barrier(x) if is_long else x


def _reduce_axis(x: Any, axis: int, combine: Callable[[Any, Any], Any], method: str) -> Any:
    axis %= x.ndim
    if (
        axis == x.ndim - 1
        or not isinstance(x.shape[-1], int)
        or x.shape[-1] < _MIN_VECTORIZED_LENGTH
        or x.shape[axis] > _MAX_UNROLLED_LENGTH
    ):
        return getattr(x, method)(axis)
    take = jax.lax.index_in_dim if isinstance(x, jax.Array) else _index_numpy_axis
    return functools.reduce(combine, [take(x, i, axis, False) for i in range(x.shape[axis])])


def _index_numpy_axis(x: Any, index: int, axis: int, keepdims: bool) -> Any:
    return x[(slice(None),) * axis + (index,)]


def sum_over(x: Array, axis: int = 0) -> Array:
    return _reduce_axis(x, axis, operator.add, "sum")


def any_over(x: Array, axis: int = 0) -> Array:
    return _reduce_axis(x, axis, operator.or_, "any")


def max_over(x: Array, axis: int = 0) -> Array:
    return _reduce_axis(x, axis, jnp.maximum, "max")


def min_over(x: Array) -> Array:
    """Over the first axis. A long one is first folded, in slices of which the last may overlap."""
    if len(x) > _MAX_UNROLLED_LENGTH:
        size = -(-len(x) // _FOLD_COUNT)
        starts = (min(index * size, len(x) - size) for index in range(_FOLD_COUNT))
        x = functools.reduce(jnp.minimum, (x[start : start + size] for start in starts))
    return _reduce_axis(x, 0, jnp.minimum, "min")


@jax.custom_jvp
def max_entry(vector: Array) -> Array:
    """`max`, whose own derivative is 0/0 if XLA computes the entries again and rounds otherwise."""
    return vector.max()


max_entry.defjvp(lambda x, tangents: (max_entry(x[0]), tangents[0][x[0].argmax()]))


@jax.custom_batching.custom_vmap
def all_over_vmap(condition: Array) -> Array:
    """A scalar `condition`, joined over every `vmap` axis so that `lax.cond` stays a branch."""
    return condition


def _reduce_vmap_axis(
    axis_size: int, in_batched: list[bool], condition: Array
) -> tuple[Array, bool]:
    return all_over_vmap(jnp.all(condition)), False


all_over_vmap.def_vmap(_reduce_vmap_axis)


@jax.custom_batching.custom_vmap
def all_if_vmapped(condition: Array) -> Array:
    """`all_over_vmap`, but a constant false outside `vmap`, so that its branch is not compiled."""
    return jnp.zeros_like(condition)


all_if_vmapped.def_vmap(_reduce_vmap_axis)
