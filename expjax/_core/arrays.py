"""Conversions at the boundary, where a value may be concrete or traced."""

import numbers
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

AnyArray = Array | np.ndarray


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_real_array(name: str, value: Any) -> AnyArray:
    """`value` as an array of real numbers, left on the host or the device where it is."""
    if isinstance(value, jax.Array):
        array = value
    elif isinstance(value, np.ma.MaskedArray):
        array = np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    elif isinstance(value, list | tuple) and is_traced(value):
        array = jnp.asarray(value)
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"`{name}` is ragged: fill the gaps with NaN.") from error
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"`{name}` must hold real numbers, but its dtype is {array.dtype}.")
    return array


def validate_count(name: str, count: int, minimum: int) -> int:
    if not isinstance(count, numbers.Integral) or count < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}, but is {count!r}.")
    return int(count)


def get_working_dtype(*arrays: AnyArray) -> np.dtype:
    """The widest float among `arrays` that JAX allows, and at least float32."""
    widths = [array.dtype.itemsize for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(np.float32 if max(widths, default=8) < 8 else np.float64)


def cast_floats[Tree](tree: Tree, dtype: np.dtype) -> Tree:
    def cast_leaf(leaf: Any) -> Any:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype) if is_float else leaf

    return jax.tree.map(cast_leaf, tree)


def to_host[Tree](tree: Tree) -> Tree:
    """Concrete leaves as NumPy arrays, so that arithmetic on them is not staged by a trace."""
    return jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), tree)


def mask_invalid(valid: Array, value: Array) -> Array:
    """NaN where not `valid`. A product, since a `where` would leave a plausible zero gradient."""
    return value * jnp.where(valid, 1, jnp.nan).astype(value.dtype)


def append_entries(vector: Array, count: int, value: Array | float) -> Array:
    return jnp.concatenate([vector, jnp.full(count, value, vector.dtype)])


def select_tree[Tree](condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), chosen, otherwise)


@jax.custom_jvp
def attach_derivatives[Tree](value: Tree, expression: Tree) -> Tree:
    """`value`, with the derivatives of an equal `expression`, which is otherwise dead code."""
    return value


attach_derivatives.defjvp(lambda primals, tangents: (attach_derivatives(*primals), tangents[1]))


def snap_value(value: Array, target: Array | float, noise: Array) -> Array:
    """`target` where `value` is within `noise` of it, but with the derivatives of `value`."""
    snapped = jax.lax.stop_gradient(jnp.where(jnp.abs(value - target) <= noise, target, value))
    return attach_derivatives(snapped, value)


def append_axes(array: Any, like: Any) -> Array:
    """Append axes to `array` so that it broadcasts against the leading axes of `like`."""
    return array.reshape(array.shape + (1,) * (like.ndim - array.ndim))
