"""Nyström's approximation of a Gram matrix, from its columns at a subset of landmark points."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..._core.arrays import attach_derivatives
from ..._core.products import dot


def select_landmarks(X: Array, count: int) -> Array:
    """A uniform sample with a fixed seed, or X itself if it has at most `count` points."""
    return X if len(X) <= count else X[np.random.default_rng(0).choice(len(X), count, False)]


def build_projection(gram: Float[Array, "m m"], rank: int) -> Float[Array, "m rank"]:
    """P, for which k(X, landmarks) P has the `rank` leading features. `gram` is the landmarks'."""
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(gram))
    jitter, split = estimate_spectral_error(values), len(values) - rank
    dropped, kept = vectors[:, :split], vectors[:, split:][:, ::-1]
    kept_values = values[split:][::-1]

    # Rotations within the kept subspace do not change F Fᵀ, and are singular at equal
    # eigenvalues. So the derivative has only the subspace's own motion.
    gaps = kept_values[None] - values[:split, None]
    coupling = dot(dropped.T, dot(gram, kept)) / jnp.where(gaps > jitter, gaps, jnp.inf)
    basis = kept + dot(dropped, coupling)
    reduced = dot(basis.T, dot(gram, basis)) + jitter * jnp.eye(rank, dtype=gram.dtype)
    expression = solve_triangular(jnp.linalg.cholesky(reduced), basis.T, lower=True).T
    return attach_derivatives(kept / jnp.sqrt(kept_values + jitter)[None], expression)


def estimate_spectral_error(values: Float[Array, " m"]) -> Float[Array, ""]:
    """A diagonal shift that exceeds the errors in these ascending eigenvalues of a Gram matrix."""
    return 4 * jnp.maximum(-values[0], jnp.finfo(values.dtype).eps * jnp.maximum(values[-1], 1))
