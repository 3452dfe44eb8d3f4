"""Positive definite matrices, real or complex, their relative positions and their geodesics."""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from ..._core.arrays import attach_derivatives
from ..._core.compilation import call_unfused
from ..._core.products import dot
from ..._core.violations import ViolationMasks
from ..approximation.singular_values import compute_log_squared_singular_values
from ..approximation.special import compute_sinhc_of_root
from .euclidean import get_triangle_indices

# The asymmetry that float32 arithmetic can leave in a covariance matrix.
_SYMMETRY_TOLERANCE = 1e-4
_MAX_ELEMENTWISE_PRODUCT_SIZE = 12


class Factorization(NamedTuple):
    """X = exp(level) · root · rootᴴ, where the root is triangular and has determinant 1."""

    matrix: Array
    root: Array
    inverse_root: Array
    level: Array


def find_point_violations(x: Any, tolerance: Any = None) -> ViolationMasks:
    """In the order of the first matrix that has each. They do not depend on units."""
    xp = np if isinstance(x, np.ndarray) else jnp
    x = x if xp is np else jax.lax.stop_gradient(x)
    tolerance = compute_rank_tolerance(x) if tolerance is None else tolerance
    finite, diagonal = xp.isfinite(x).all((-2, -1)), xp.real(xp.diagonal(x, 0, -2, -1))
    scale = xp.sqrt(xp.where(diagonal > 0, diagonal, 1)).astype(x.dtype)
    scaled = x / scale[..., None, :] / scale[..., None]
    scaled = xp.where(xp.isfinite(scaled).all((-2, -1), keepdims=True), scaled, 0)
    symmetric = abs(scaled - scaled.conj().mT).max((-2, -1)) <= _SYMMETRY_TOLERANCE
    minimum = xp.linalg.eigvalsh(scaled / 2 + scaled.conj().mT / 2)[..., 0]
    kind = "Hermitian" if np.iscomplexobj(x) else "symmetric"
    rule = "a matrix must be positive definite, and it"
    violations = {
        "a matrix must be finite": ~finite,
        f"a matrix must be {kind}": ~symmetric,
        f"{rule} has a negative eigenvalue": minimum < -tolerance,
        f"{rule} is singular in {x.dtype} up to the rounding of its entries (add a small multiple "
        "of the identity; or, if all matrices share a null space, as after average referencing, "
        "project them onto its complement, as `heat_ewa` does)": ~(minimum > tolerance),
    }
    if xp is jnp:
        return violations
    return dict(sorted(violations.items(), key=lambda item: np.append(item[1], True).argmax()))


def find_tangent_violations(v: Any) -> ViolationMasks:
    magnitude, asymmetry = (abs(each).max((-2, -1)) for each in (v, v - v.conj().mT))
    is_valid = (asymmetry <= _SYMMETRY_TOLERANCE * magnitude) & (magnitude < np.inf)
    return {"a tangent vector must be a finite matrix equal to its conjugate transpose": ~is_valid}


def compute_rank_tolerance(x: Any) -> Any:
    """For each matrix, scaled to a unit diagonal, the eigenvalue that rounding can explain.

    A float64 matrix whose entries are all float32 values has the rounding errors of float32.
    """
    size, parts = x.shape[-1], (x.real, x.imag) if np.iscomplexobj(x) else (x,)
    if isinstance(x, np.ndarray):
        xp, rounded = np, [part.astype(np.float32) for part in parts]
    else:  # XLA may remove a pair of conversions.
        xp, rounded = jnp, [jax.lax.reduce_precision(part, 8, 23) for part in parts]
    is_float32 = (xp.stack(rounded) == xp.stack(parts)).all((0, -2, -1))
    own = 2 * size * float(jnp.finfo(x.dtype).eps)
    return xp.where(is_float32, max(own, get_float32_tolerance(size)), own).astype(x.real.dtype)


def get_float32_tolerance(size: int) -> float:
    """A bound on the spectral norm of independent float32 rounding errors in a unit matrix."""
    return 4 * math.sqrt(size) * float(np.finfo(np.float32).eps)


def factorize_matrices(x: Inexact[Array, "count n n"]) -> Factorization:
    root = jnp.linalg.cholesky(x)
    half_level = jnp.log(jnp.diagonal(root, 0, -2, -1).real).mean(-1)
    root *= jnp.exp(-half_level).astype(x.dtype)[:, None, None]
    return Factorization(x, root, _invert_triangular_matrix(root), 2 * half_level)


def compute_log_eigenvalues(
    x: Factorization, y: Factorization, rows: Array, columns: Array
) -> Float[Array, "pair n"]:
    """Of X⁻¹Y, for X = x[rows] and Y = y[columns]. The largest is first."""
    left, right = x.inverse_root[rows], y.root[columns]
    if left.shape[-1] <= _MAX_ELEMENTWISE_PRODUCT_SIZE:
        # With the pairs on the last axis, the unrolled product is one vectorized loop.
        factors = call_unfused(lambda a, b: (a.T, b.transpose(1, 2, 0)), left, right)
        terms = (a[None] * b[:, None] for a, b in zip(*factors, strict=True))
        quotients = functools.reduce(operator.add, terms).T
    else:
        quotients = dot(left, right)
    H = compute_log_squared_singular_values(quotients) + (y.level[columns] - x.level[rows])[:, None]
    equal = (x.matrix[rows] == y.matrix[columns]).all((-2, -1))
    return attach_derivatives(jnp.where(equal[:, None], 0, H), H)


def compute_whitened_log(center: Array, x: Array) -> Array:
    """log(L⁻¹ X L⁻ᴴ), for the Cholesky factor L of `center`. Both have the same number of axes."""
    quotient = dot(_invert_root(center), jnp.linalg.cholesky(x))
    # Unlike the eigenvalues of their product, the factors' singular values are never negative.
    vectors, values, _ = jnp.linalg.svd(jax.lax.stop_gradient(quotient))
    logarithm = _compose_from_spectrum(vectors, 2 * jnp.log(values))
    return _attach_spectral_derivative(True, logarithm, dot(quotient, quotient.conj().mT))


def compute_unwhitened_exp(center: Array, logarithm: Array) -> Array:
    """The inverse of `compute_whitened_log`."""
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(logarithm))
    exponential = _compose_from_spectrum(vectors, jnp.exp(values))
    return unwhiten_matrices(center, _attach_spectral_derivative(False, exponential, logarithm))


def whiten_matrices(center: Array, x: Array) -> Array:
    return apply_congruence(_invert_root(center), x)


def unwhiten_matrices(center: Array, x: Array) -> Array:
    return apply_congruence(jnp.linalg.cholesky(center), x)


def apply_congruence(factor: Array, x: Array) -> Array:
    """factor · x · factorᴴ, exactly Hermitian."""
    product = dot(dot(factor, x), factor.conj().mT)
    return product / 2 + product.conj().mT / 2


def flatten_hermitian(x: Array) -> Array:
    """Coordinates whose Euclidean norm is the matrix's Frobenius norm."""
    if jnp.iscomplexobj(x):  # The real part is symmetric, and the imaginary part antisymmetric.
        return (x.real + x.imag).reshape(*x.shape[:-2], x.shape[-1] ** 2)
    return (x * _build_entry_weights(x.shape[-1], x))[..., *np.triu_indices(x.shape[-1])]


def unflatten_hermitian(coordinates: Array, size: int, is_complex: bool) -> Array:
    if is_complex:
        x = coordinates.reshape(*coordinates.shape[:-1], size, size)
        return jax.lax.complex(x + x.mT, x - x.mT) / 2
    x = coordinates[..., get_triangle_indices(size)]
    return x / _build_entry_weights(size, x)


def _build_entry_weights(size: int, like: Array) -> np.ndarray:
    return np.expand_dims(np.sqrt(2 - np.eye(size)), tuple(range(like.ndim - 2))).astype(like.dtype)


def _invert_root(x: Array) -> Array:
    return _invert_triangular_matrix(jnp.linalg.cholesky(x))


def _invert_triangular_matrix(root: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(root.shape[-1], dtype=root.dtype), root.shape)
    return jax.lax.linalg.triangular_solve(root, identity, left_side=True, lower=True)


def _compose_from_spectrum(vectors: Array, values: Array) -> Array:
    return dot(vectors * values.astype(vectors.dtype)[..., None, :], vectors.conj().mT)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_spectral_derivative(is_logarithm: bool, value: Array, argument: Array) -> Array:
    """`value`, the logarithm or exponential of `argument`, differentiable at equal eigenvalues."""
    return value


@_attach_spectral_derivative.defjvp
def _apply_divided_differences(
    is_logarithm: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    value = _attach_spectral_derivative(is_logarithm, *primals)
    logs, vectors = jnp.linalg.eigh(value if is_logarithm else primals[1])
    rows, columns = logs[..., None] / 2, logs[..., None, :] / 2
    slopes = (jnp.exp(rows + columns) * compute_sinhc_of_root((rows - columns) ** 2)).astype(
        value.dtype
    )
    rotated = apply_congruence(vectors.conj().mT, tangents[1])
    return value, apply_congruence(vectors, rotated / slopes if is_logarithm else rotated * slopes)
