"""Pytrees as rows of a float64 matrix, which XLA updates in place. It holds any 32-bit integer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def pack_records(tree: Any, shape: tuple[int, ...], library: Any = jnp) -> Any:
    """A row for each index of `shape`, with which the shape of every leaf starts."""
    leaves = (x.reshape(*shape, math.prod(x.shape[len(shape) :])) for x in jax.tree.leaves(tree))
    return library.concatenate([leaf.astype(np.float64) for leaf in leaves], -1)


def unpack_records(rows: Any, template: Any) -> Any:
    """The leaves of `template` have the shapes of one record."""
    leaves, structure = jax.tree.flatten(template)
    stops = np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1]
    parts = (np if isinstance(rows, np.ndarray) else jnp).split(rows, stops, -1)
    return structure.unflatten(
        part.reshape(rows.shape[:-1] + leaf.shape).astype(leaf.dtype)
        for part, leaf in zip(parts, leaves, strict=True)
    )
