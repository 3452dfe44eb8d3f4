"""Kernel ridge regression with an intercept, and exact leave-one-out residuals for each penalty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import attach_derivatives
from .._core.products import dot
from .._geometry.approximation.special import compute_safe_sqrt
from .._geometry.kernels import nystrom

# Multiples of the centred kernel's mean diagonal, so that they also suit a nearly constant kernel.
RELATIVE_PENALTIES = 10 ** np.arange(-6, 0.6, 0.5)
# A Cauchy law of the logarithm. Its tails let the data select any penalty.
LOG_PENALTY_PRIOR = -np.log1p(np.log(3 * RELATIVE_PENALTIES) ** 2)
# Below this weight, a coefficient divided by the weight is dominated by rounding error.
_SMALL_WEIGHT = 1e-3


class RidgeFits(NamedTuple):
    """A prediction is (k(x, landmarks) − `column_means`) · `coefficients`, for centred targets."""

    penalties: Float[Array, " penalty"]
    residuals: Float[Array, "penalty point output"]
    coefficients: Float[Array, "penalty landmark output"]
    column_means: Float[Array, " landmark"]


def fit_exactly(gram: Float[Array, "point point"], targets: Array, weights: Array) -> RidgeFits:
    """Minimises Σ weights · (targets − fit)² + penalty · |fit|². A residual omits its whole row."""
    fractions, roots = weights / weights.sum(), compute_safe_sqrt(weights)[:, None]
    means = dot(fractions, gram)
    centered = gram - means[None] - means[:, None] + dot(fractions, means)
    weighted, outer = roots * centered * roots.T, roots * roots.T / weights.sum()
    variance = _compute_variance(weighted, weights)
    # The null vector `roots` gets the eigenvalue `variance`. With 0, its term below would cancel.
    penalties, solutions, diagonals = _solve_penalized(
        weighted + variance * outer, variance, roots * targets
    )
    diagonals = (diagonals - fractions[None] / (variance + penalties)[:, None])[..., None]
    coefficients = roots[None] * solutions
    coefficients -= fractions[None, :, None] * coefficients.sum(1, keepdims=True)
    # Two forms of one quotient. The first divides by the weight, and the second by the penalty.
    is_small = (weights < _SMALL_WEIGHT)[None, :, None]
    errors = jnp.where(
        is_small,
        (targets[None] - dot(centered[None], coefficients)) / penalties[:, None, None],
        coefficients / jnp.where(is_small, 1, weights[None, :, None]),
    )
    return RidgeFits(penalties, errors / diagonals, coefficients, means)


def fit_low_rank(
    cross_gram: Float[Array, "point landmark"], landmark_gram: Array, targets: Array, weights: Array
) -> RidgeFits:
    """The same for Nyström's approximation of the kernel, in time linear in the points."""
    means = dot(weights / weights.sum(), cross_gram)
    projection = nystrom.build_projection(landmark_gram, len(landmark_gram))
    features = dot(cross_gram - means[None], projection)
    weighted = weights[:, None] * features
    scatter = dot(weighted.T, features)
    penalties, slopes, quadratic_forms = _solve_penalized(
        scatter, _compute_variance(scatter, weights), dot(weighted.T, targets), features
    )
    leverages = weights[None] * (1 / weights.sum() + quadratic_forms)
    divisors = jnp.maximum(1 - leverages, jnp.finfo(targets.dtype).eps)
    fitted = jnp.einsum("nr,prc->pnc", features, slopes, precision="highest")
    residuals = (targets[None] - fitted) / divisors[..., None]
    return RidgeFits(penalties, residuals, dot(projection[None], slopes), means)


def _compute_variance(matrix: Array, weights: Array) -> Array:
    return jnp.maximum(matrix.trace() / weights.sum(), jnp.finfo(matrix.dtype).eps)


def _solve_penalized(
    matrix: Array, variance: Array, right_side: Array, rows: Array | None = None
) -> tuple[Array, Array, Array]:
    """The penalties and, with G = (matrix + penalty)⁻¹, G · right_side and diag(rows G rowsᵀ)."""
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(matrix))
    penalties = variance * RELATIVE_PENALTIES.astype(matrix.dtype)
    penalties += nystrom.estimate_spectral_error(values)
    gains = 1 / (values[None] + penalties[:, None])
    solutions = dot(vectors[None], gains[..., None] * dot(vectors.T, right_side)[None])
    diagonals = dot(gains, (vectors if rows is None else dot(rows, vectors)).T ** 2)

    # The derivative of `eigh` is singular at equal eigenvalues, of which a kernel has many.
    def solve_directly(penalty: Array) -> tuple[Array, Array]:
        inverse = jnp.linalg.inv(matrix + penalty * jnp.eye(len(matrix), dtype=matrix.dtype))
        diagonal = inverse.diagonal() if rows is None else (dot(rows, inverse) * rows).sum(1)
        return dot(inverse, right_side), diagonal

    expression = jax.lax.map(jax.checkpoint(solve_directly), penalties)
    return penalties, *attach_derivatives((solutions, diagonals), expression)
