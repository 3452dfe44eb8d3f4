"""Tangent coordinates at a centre that is fitted to the training points."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.arrays import is_traced
from .._core.products import dot
from .._geometry.frechet import compute_frechet_mean
from .._geometry.kernels.nystrom import select_landmarks
from .._geometry.models import positive
from .._geometry.spaces.matrices import AbstractPositiveMatrices
from .._geometry.spaces.points import AbstractPointSpace
from .._geometry.validation import to_host_array, validate_array

_MAX_POINTS_FOR_CENTER = 1024
_CENTER_TOLERANCE = 1e-7
# In units of float32's rounding error: the largest mean eigenvalue of a null direction.
_MAX_NULL_EIGENVALUE = 16


class Subspace(NamedTuple):
    """The complement of the null space that matrices share, in arrays of fixed shape."""

    whitening: Array  # its rows for null directions are zero
    is_null: Array
    # A positive semidefinite matrix whose range is the null space, in the channels' own units.
    completion: Array
    channel_scales: Array

    def restrict_matrices(self, X: Array) -> Array:
        """Whitened on the complement, and the identity on the null space."""
        restricted = positive.apply_congruence(self.whitening[None].astype(X.dtype), X)
        return restricted + jnp.diag(self.is_null).astype(X.dtype)[None]


class Chart(eqx.Module):
    space: AbstractPointSpace
    subspace: Subspace | None
    center: Array

    def compute_coordinates(self, X: Array) -> Array:
        X = X if self.subspace is None else self.subspace.restrict_matrices(X)
        return self.space._convert_to_coordinates(self.center.astype(X.dtype), X)


def find_subspace(space: AbstractPointSpace, X: Any) -> Subspace | None:
    """It is computed at once for concrete X, also under a trace, so that errors can be raised."""
    return _find_subspace(to_host_array(X)) if isinstance(space, AbstractPositiveMatrices) else None


def validate_points(space: Any, subspace: Subspace | None, name: str, X: Any) -> Array:
    """Matrices need to be positive definite only on the subspace."""
    if subspace is None:
        return space._validate_point_sets(X, X, (name, name))[0]
    x = to_host_array(space._validate_shape(name, X))
    completion, scales = map(to_host_array, (subspace.completion, subspace.channel_scales))
    x = jnp.asarray(x) if is_traced(subspace) else x

    def find_violations() -> Any:
        batch_axes = (None,) * (x.ndim - 2)
        levels = _compute_levels(x, scales[batch_axes].astype(x.real.dtype))
        completed = x + levels.astype(x.dtype) * completion[batch_axes].astype(x.dtype)
        return positive.find_point_violations(completed, positive.compute_rank_tolerance(x))

    return validate_array(name, X, find_violations)


@jax.jit
def fit_chart(space: AbstractPointSpace, subspace: Subspace | None, X: Array) -> Chart:
    """Any centre gives valid kernels, so the mean's residual is not checked."""
    sample = select_landmarks(X, _MAX_POINTS_FOR_CENTER)
    sample = sample if subspace is None else subspace.restrict_matrices(sample)
    weights = jnp.ones(len(sample), X.real.dtype)
    return Chart(
        space, subspace, compute_frechet_mean(space, sample, weights, _CENTER_TOLERANCE)[0]
    )


def _find_subspace(X: Any) -> Subspace:
    """A direction is null if it is small in the mean, and within rounding of zero in a matrix."""
    xp, multiply = (jnp, dot) if is_traced(X) else (np, np.matmul)
    # The fit is invariant under congruence, so the basis has no derivative.
    X = jax.lax.stop_gradient(X) if xp is jnp else X
    with np.errstate(all="ignore"):
        tolerances = positive.compute_rank_tolerance(X)
        X = xp.where(xp.isfinite(X), X, 0)
        variances = abs(xp.diagonal(X, 0, 1, 2)).mean(0)
        scales = xp.sqrt(xp.where(variances > 0, variances, 1))
        levels = _compute_levels(X, scales[None])
        divisors = xp.outer(scales, scales)[None] * xp.where(levels > 0, levels, 1)
        normalized = X / divisors.astype(X.dtype)
    values, vectors = xp.linalg.eigh(normalized.mean(0))
    quadratic_forms = (vectors.conj()[None] * multiply(normalized, vectors[None])).sum(1).real
    is_small = abs(values) <= _MAX_NULL_EIGENVALUE * positive.get_float32_tolerance(len(values))
    is_null = is_small & (quadratic_forms <= 2 * tolerances[:, None]).any(0)

    gains = xp.where(is_null, 0, xp.where(is_null, 1, abs(values)) ** -0.5)
    whitening = vectors.conj().T * xp.outer(gains, 1 / scales).astype(X.dtype)
    null_basis = vectors * xp.outer(scales, is_null.astype(scales.dtype)).astype(X.dtype)
    return Subspace(whitening, is_null, multiply(null_basis, null_basis.conj().T), scales)


def _compute_levels(X: Any, channel_scales: Any) -> Any:
    """[..., 1, 1]: each matrix's mean variance, in units of `channel_scales`."""
    return (abs(X.diagonal(0, -2, -1)) / channel_scales**2).mean(-1)[..., None, None]
