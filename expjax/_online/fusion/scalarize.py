"""Evaluates a jaxpr one array element at a time. An element is a scalar, or a vector over lanes.

Arrays are NumPy arrays of such objects, so that indexing and reshaping cost nothing at run time.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .loop import evaluate_jaxpr

ELEMENTWISE = {
    *("abs", "add", "and", "convert_element_type", "div", "eq", "exp", "exp2", "ge", "gt", "le"),
    *("log", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "rem", "round"),
    *("rsqrt", "select_n", "sqrt", "sub", "tanh", "xor"),
}
# Each takes the result's type, the operands and the primitive's parameters.
INDEXING: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda result, x, *, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, tuple({*range(result.ndim)} - {*broadcast_dimensions})),
        result.shape,
    ),
    "concatenate": lambda _, *arrays, dimension: np.concatenate(arrays, dimension),
    "iota": lambda result, *, dimension, **_: _split_constant(
        np.indices(result.shape, result.dtype)[dimension]
    ),
    "reshape": lambda result, x, *, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(result.shape),
    "rev": lambda _, x, *, dimensions: np.flip(x, dimensions),
    "slice": lambda _, x, *, start_indices, limit_indices, strides: x[
        ..., *map(slice, start_indices, limit_indices, strides or [1] * x.ndim)
    ],
    "squeeze": lambda result, x, **_: x.reshape(result.shape),
    "transpose": lambda _, x, *, permutation: x.transpose(permutation),
}
REDUCTIONS = {
    "reduce_and": (jax.lax.bitwise_and, True),
    "reduce_max": (jax.lax.max, -np.inf),
    "reduce_min": (jax.lax.min, np.inf),
    "reduce_or": (jax.lax.bitwise_or, False),
    "reduce_prod": (jax.lax.mul, 1),
    "reduce_sum": (jax.lax.add, 0),
}


def evaluate_elementwise(jaxpr: Any, elements: Iterable[Any]) -> list[Any]:
    """From the elements of all inputs, in row-major order, to those of all outputs."""
    elements = iter(elements)
    arguments = [_build_array(x.shape, elements) for x in jaxpr.in_avals]
    results = evaluate_jaxpr(jaxpr, arguments, _evaluate_equation, _split_constant)
    return [element for result in results for element in result.flat]


def _evaluate_equation(equation: Any, operands: list[np.ndarray]) -> list[np.ndarray]:
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    if name in INDEXING:
        return [INDEXING[name](result, *operands, **params)]
    if name in REDUCTIONS:
        (combine, identity), axes = REDUCTIONS[name], params["axes"]
        if not operands[0].size:
            return [_split_constant(np.full(result.shape, identity, result.dtype))]
        rows = np.moveaxis(operands[0], axes, range(-len(axes), 0)).reshape(result.size, -1)
        return [_build_array(result.shape, (_reduce_pairwise(combine, row) for row in rows))]
    apply = functools.partial(equation.primitive.bind, **params)
    groups = zip(*(np.broadcast_to(x, result.shape).flat for x in operands), strict=True)
    return [_build_array(result.shape, (_apply_over_lanes(apply, *group) for group in groups))]


def _apply_over_lanes(function: Callable[..., Any], *elements: Any) -> Any:
    shape = max(map(np.shape, elements))
    return function(*(x if np.shape(x) == shape else jnp.broadcast_to(x, shape) for x in elements))


def _reduce_pairwise(combine: Callable[[Any, Any], Any], elements: np.ndarray) -> Any:
    """A tree has a shorter chain of dependent operations than a sequence."""
    if len(elements) == 1:
        return elements[0]
    halves = np.array_split(elements, 2)
    return _apply_over_lanes(combine, *(_reduce_pairwise(combine, half) for half in halves))


def _build_array(shape: tuple[int, ...], elements: Iterable[Any]) -> np.ndarray:
    return np.fromiter(elements, object, int(np.prod(shape))).reshape(shape)


def _split_constant(value: Any) -> np.ndarray:
    return _build_array(value.shape, np.asarray(value).flat)
