"""Products and differences of coordinate vectors, which lie along the last axis."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_MAX_UNROLLED = 32


def compute_dots(a: Any, b: Any) -> Any:
    """In NumPy if both are NumPy's, and otherwise in JAX."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.vecdot(a, b)
    return (a * b).sum(-1)


def compute_pairwise_dots(A: Float[Array, "N n"], B: Float[Array, "M n"]) -> Float[Array, "N M"]:
    return jnp.matmul(A, B.T, precision="highest")


def compute_pairwise_squared_distances(
    A: Float[Array, "N n"], B: Float[Array, "M n"]
) -> Float[Array, "N M"]:
    """From differences. A matrix product would cancel for close points."""
    blocks = -(-A.shape[1] // _MAX_UNROLLED)
    width = -(-A.shape[1] // blocks)

    def split_into_blocks(points: Array) -> Array:
        padded = jnp.pad(points.T, ((0, blocks * width - points.shape[1]), (0, 0)))
        return padded.reshape(blocks, width, len(points))

    def add_block(total: Any, block: tuple[Array, Array]) -> tuple[Array, None]:
        for a, b in zip(*block, strict=True):
            total += (a[:, None] - b[None]) ** 2
        return total, None

    a, b = jax.lax.optimization_barrier((split_into_blocks(A), split_into_blocks(B)))
    if blocks == 1:
        return add_block(0, (a[0], b[0]))[0]
    return jax.lax.scan(add_block, jnp.zeros((len(A), len(B)), A.dtype), (a, b))[0]


def get_triangle_indices(size: int) -> np.ndarray:
    """[size, size]: the index of each entry of a symmetric matrix within its upper triangle."""
    indices, (i, j) = np.zeros((size, size), int), np.triu_indices(size)
    indices[i, j] = indices[j, i] = np.arange(len(i))
    return indices
