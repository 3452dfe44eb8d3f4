"""Rewrites a step in the primitives that `scalarize` and Mosaic GPU both support."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import partial_eval as pe
from jaxtyping import Array

from ..._core.arrays import select_tree
from .loop import CALLS, evaluate_jaxpr
from .scalarize import ELEMENTWISE, INDEXING, REDUCTIONS

# Beyond this many scalar operations, a step takes too long to compile and spills its registers.
_MAX_OPERATIONS = 8192
_DTYPES = {np.dtype(name) for name in ("bool", "int32", "int64", "uint32", "float32", "float64")}
# Mosaic GPU has these primitives for one kind of first operand.
_REQUIRED_KINDS = {"rem": "i", "select_n": "b"}
# Nothing reads the values of these, once the branch for the platform is chosen.
_UNSPECIFIED = {"empty", "empty2", "platform_index"}


class _UnsupportedError(Exception):
    pass


def simplify_step(step: Any) -> Any:
    """An equivalent jaxpr with no calls or branches, or None if a kernel cannot run `step`."""
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in step.in_avals]
    try:
        jaxpr = jax.make_jaxpr(functools.partial(_inline_jaxpr, step))(*types)
    except _UnsupportedError:
        return None
    jaxpr: Any = pe.dce_jaxpr(jaxpr, True, instantiate=True)[0]
    arrays = [*jaxpr.in_avals, *(x.aval for each in jaxpr.eqns for x in each.outvars)]
    is_supported = all(x.dtype in _DTYPES for x in arrays) and all(
        x.size for x in (*jaxpr.in_avals, *jaxpr.out_avals)
    )
    return jaxpr if is_supported and count_operations(jaxpr) <= _MAX_OPERATIONS else None


def count_operations(jaxpr: Any) -> int:
    return sum(
        max(x.aval.size for x in (*each.invars, *each.outvars))
        for each in jaxpr.eqns
        if each.primitive.name not in INDEXING
    )


def _inline_jaxpr(jaxpr: Any, *arguments: Any) -> list[Any]:
    return evaluate_jaxpr(jaxpr, arguments, _rewrite_equation)


def _rewrite_equation(equation: Any, operands: list[Any]) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if any(x.aval.size > _MAX_OPERATIONS for x in equation.outvars):
        raise _UnsupportedError
    if name in CALLS:
        return _inline_jaxpr(params[CALLS[name]], *operands)
    if platforms := params.get("branches_platforms"):
        index = next(i for i, names in enumerate(platforms) if names is None or "cuda" in names)
        return _inline_jaxpr(params["branches"][index], *operands[1:])
    if name == "cond" and len(params["branches"]) == 2:
        results = (_inline_jaxpr(branch, *operands[1:]) for branch in params["branches"])
        return _inline_function(select_tree, operands[0] == 0, *results)
    if name in _UNSPECIFIED:
        return [np.zeros(equation.outvars[0].aval.shape, equation.outvars[0].aval.dtype)]
    if name in _REWRITES:
        return _inline_function(functools.partial(_REWRITES[name], **params), *operands)
    is_supported = name in ELEMENTWISE or name in INDEXING or name in REDUCTIONS
    if not is_supported or (
        name in _REQUIRED_KINDS and operands[0].dtype.kind != _REQUIRED_KINDS[name]
    ):
        raise _UnsupportedError
    if name == "select_n" and jnp.issubdtype(operands[1].dtype, jnp.integer):
        # Mosaic GPU may give a selected integer the signedness of the condition.
        return _inline_function(
            lambda flag, no, yes: no + flag.astype(no.dtype) * (yes - no), *operands
        )
    return [equation.primitive.bind(*operands, **params)]


def _inline_function(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return _inline_jaxpr(jax.make_jaxpr(function)(*arguments), *jax.tree.leaves(arguments))


def _compute_log1p(x: Array, **_: Any) -> Array:
    """The quotient cancels the rounding error of 1 + x."""
    sum_ = 1 + x
    factor = jnp.where(sum_ < jnp.inf, x / (sum_ - 1), 1)
    return jnp.where(sum_ == 1, x, jnp.log(sum_) * factor)


def _compute_expm1(x: Array, **_: Any) -> Array:
    half = jnp.tanh(x / 2)
    return jnp.where(abs(x) < 0.5, 2 * half / (1 - half), jnp.exp(x) - 1)


def _find_extremum(reduce: Any, x: Array, *, axes: tuple[int], index_dtype: Any) -> Array:
    indices = lax.broadcasted_iota(index_dtype, x.shape, axes[0])
    is_extreme = (x == reduce(x, axes, keepdims=True)) | (x != x)
    return jnp.where(is_extreme, indices, x.shape[axes[0]] - 1).min(axes)


def _select_by_start(start: Array, options: list[Array]) -> Array:
    chosen = options[0]
    for index, option in enumerate(options[1:], 1):
        chosen = jnp.where(start >= index, option, chosen)
    return chosen


def _slice_dynamically(x: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        offsets = range(x.shape[axis] - size + 1)
        x = _select_by_start(start, [lax.slice_in_dim(x, i, i + size, 1, axis) for i in offsets])
    return x


def _update_dynamically(x: Array, update: Array, *starts: Array) -> Array:
    axes = [axis for axis in range(x.ndim) if update.shape[axis] < x.shape[axis]]
    if any(update.shape[axis] > 1 for axis in axes):
        raise _UnsupportedError
    is_updated = jnp.ones(x.shape, bool)
    for axis in axes:
        indices = lax.broadcasted_iota(starts[axis].dtype, x.shape, axis)
        is_updated &= indices == jnp.clip(starts[axis], 0, x.shape[axis] - 1)
    return jnp.where(is_updated, update, x)


def _pad_array(x: Array, value: Array, *, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    for axis, (before, after, interior) in enumerate(padding_config):
        if interior or min(before, after) < 0:
            raise _UnsupportedError
        ends = [
            jnp.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value) for n in (before, after)
        ]
        x = lax.concatenate([ends[0], x, ends[1]], axis)
    return x


def _split_array(x: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    ends = np.cumsum(sizes).tolist()
    return [lax.slice_in_dim(x, end - n, end, 1, axis) for end, n in zip(ends, sizes, strict=True)]


def _multiply_matrices(left: Array, right: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    """Both operands are laid out as [batch, left's own, right's own, contracted]."""
    (contracted, batch), arrays = dimension_numbers, []
    own = [
        [axis for axis in range(x.ndim) if axis not in (*contracted[i], *batch[i])]
        for i, x in enumerate((left, right))
    ]
    for i, x in enumerate((left, right)):
        start = len(batch[i]) + (0 if i else len(own[0]))
        x = x.transpose(*batch[i], *own[i], *contracted[i])
        arrays.append(jnp.expand_dims(x, range(start, start + len(own[1 - i]))))
    return (arrays[0] * arrays[1]).sum(tuple(range(-len(contracted[0]), 0)))


def _raise_to_power(x: Array, *, y: int) -> Array:
    product = math.prod([x] * (abs(y) - 1), start=x) if y else jnp.ones_like(x)
    return product if y >= 0 else 1 / product


_REWRITES: dict[str, Callable[..., Any]] = {
    "add_any": lax.add,
    "argmax": functools.partial(_find_extremum, jnp.max),
    "argmin": functools.partial(_find_extremum, jnp.min),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "copy": lambda x: x,
    "dot_general": _multiply_matrices,
    "dynamic_slice": _slice_dynamically,
    "dynamic_update_slice": _update_dynamically,
    "expm1": _compute_expm1,
    "integer_pow": _raise_to_power,
    "is_finite": lambda x: abs(x) < jnp.inf,
    "log1p": _compute_log1p,
    "optimization_barrier": lambda *arrays: arrays,
    "pad": _pad_array,
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "split": _split_array,
    "square": lambda x: x * x,
    "stack": lambda *arrays, axis: lax.concatenate(
        [lax.expand_dims(x, [axis]) for x in arrays], axis
    ),
    "stop_gradient": lambda x: x,
    "unstack": lambda x, *, axis: [
        lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])
    ],
}
