"""A pytree of arrays as one array, whose last axis holds all the entries of one tree."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.arrays import AnyArray, as_real_array, get_working_dtype, is_traced

_MAX_EXACT_FLOAT32_INTEGER = 2**24


@dataclasses.dataclass(frozen=True)
class PytreeLayout:
    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    # None for floats, which take the precision of the computation.
    dtypes: tuple[np.dtype | None, ...]

    def unpack(self, packed: Array) -> Any:
        leaves, start = [], 0
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            end = start + math.prod(shape)
            leaf = packed[..., start:end].reshape(packed.shape[:-1] + shape)
            leaves.append(leaf if dtype is None else leaf.astype(dtype))
            start = end
        return jax.tree.unflatten(self.structure, leaves)


def pack_tree(
    name: str, tree: Any, axes: list[str], keep_integers: bool
) -> tuple[PytreeLayout, AnyArray]:
    """Every leaf starts with the same `axes`. A list of numbers, or of such lists, is one leaf."""
    items, structure = jax.tree.flatten_with_path(tree, is_leaf=_is_nested_list)
    if not items:
        raise ValueError(f"`{name}` is needed, but holds no array.")
    labels = [name + jax.tree_util.keystr(path) for path, _ in items]
    leaves = [as_real_array(label, leaf) for label, (_, leaf) in zip(labels, items, strict=True)]
    leading, dtype = leaves[0].shape[: len(axes)], get_working_dtype(*leaves)
    for label, leaf in zip(labels, leaves, strict=True):
        if leaf.ndim < len(axes) or leaf.shape[: len(axes)] != leading:
            raise ValueError(
                f"Every array in `{name}` must start with the same [{', '.join(axes)}], but "
                f"`{label}` has shape {leaf.shape} and `{labels[0]}` has {leaves[0].shape}."
            )
        if keep_integers and _is_integer(leaf) and not is_traced(leaf):
            _check_exact(label, np.asarray(leaf))
    layout = PytreeLayout(
        structure,
        tuple(leaf.shape[len(axes) :] for leaf in leaves),
        tuple(
            jax.dtypes.canonicalize_dtype(leaf.dtype)
            if keep_integers and _is_integer(leaf)
            else None
            for leaf in leaves
        ),
    )
    flat = [x.reshape(*leading, math.prod(s)) for x, s in zip(leaves, layout.shapes, strict=True)]
    if len(flat) == 1:
        return layout, flat[0]
    library = np if all(isinstance(leaf, np.ndarray) for leaf in flat) else jnp
    return layout, library.concatenate([leaf.astype(dtype) for leaf in flat], -1)


def _is_nested_list(node: Any) -> bool:
    return isinstance(node, list) and all(np.isscalar(x) or _is_nested_list(x) for x in node)


def _is_integer(array: AnyArray) -> bool:
    return not jnp.issubdtype(array.dtype, jnp.floating)


def _check_exact(label: str, integers: np.ndarray) -> None:
    if (
        max(int(integers.max(initial=0)), -int(integers.min(initial=0)))
        > _MAX_EXACT_FLOAT32_INTEGER
    ):
        raise ValueError(
            f"`{label}` holds integers beyond 2²⁴, which may be rounded. If they are quantities, "
            "give them as floats."
        )
