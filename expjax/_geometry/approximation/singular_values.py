"""Singular values of many small matrices, by Hestenes' rotations of their columns.

The rotations run across the batch in vector registers, where LAPACK takes a matrix at a time. They
also keep the relative accuracy of the small values of a badly scaled matrix.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from ..._core.arrays import attach_derivatives, mask_invalid

_MAX_JACOBI_SIZE = 12
_MAX_SWEEPS = 30


def compute_log_squared_singular_values(
    matrices: Inexact[Array, "batch n n"],
) -> Float[Array, "batch n"]:
    """The largest first.

    At ties, a symmetric function of them has its true first derivatives, and NaN second ones.
    """
    by_svd = _mask_hessian_at_ties(2 * jnp.log(jnp.linalg.svd(matrices, compute_uv=False)))
    if not 1 < matrices.shape[-1] <= _MAX_JACOBI_SIZE:
        return by_svd
    squares = _compute_squared_lengths(
        _orthogonalize_columns(jax.lax.stop_gradient(matrices).transpose(2, 1, 0))
    )
    return attach_derivatives(jnp.log(_sort_values_descending(squares)).T, by_svd)


@jax.custom_jvp
def _mask_hessian_at_ties(logs: Array) -> Array:
    """JAX's own second derivative would drop the term that is 0/0 there."""
    return logs


@jax.custom_jvp
def _build_unit_slopes(logs: Array) -> Array:
    return jnp.ones_like(logs)


_mask_hessian_at_ties.defjvp(
    lambda x, dx: (_mask_hessian_at_ties(*x), dx[0] * _build_unit_slopes(*x))
)


@_build_unit_slopes.defjvp
def _compute_unit_slopes_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (logs,), (tangent,) = primals, tangents
    apart = (logs[:, :-1] - logs[:, 1:] > jnp.finfo(logs.dtype).eps ** 0.5).all(1, keepdims=True)
    return _build_unit_slopes(logs), mask_invalid(apart, 0 * tangent)


def _orthogonalize_columns(columns: Inexact[Array, "column row batch"]) -> Array:
    size, half = len(columns), len(columns) // 2
    circle = size - 1 + size % 2  # round-robin ordering, in which the remaining column is fixed
    eps = jnp.finfo(columns.dtype).eps

    def run_round(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        columns, is_unconverged = state
        left, right = columns[:half], columns[half : 2 * half][::-1]
        first, second = _compute_squared_lengths(left), _compute_squared_lengths(right)
        overlap, gap = (left.conj() * right).sum(1), (second - first) / 2
        coupling = _compute_squared_modulus(overlap)
        divisor = gap + jnp.copysign(jnp.hypot(gap, abs(overlap)), gap)
        inverse = jnp.where(divisor == 0, 0, 1 / divisor)
        cos = jax.lax.rsqrt(1 + coupling * inverse * inverse)
        sin = (overlap * (inverse * cos).astype(columns.dtype))[:, None]
        cos = cos.astype(columns.dtype)[:, None]
        rotated = [cos * left - sin.conj() * right, (sin * left + cos * right)[::-1]]
        columns = jnp.concatenate([*rotated, columns[2 * half :]])
        moved = coupling * abs(inverse) > 4 * eps * jnp.minimum(first, second)
        successor = [columns[1:circle], columns[:1], columns[circle:]]
        return jnp.concatenate(successor), is_unconverged | moved.any(0)

    def run_jacobi_sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        columns, is_unconverged, count = state
        start = columns, jnp.zeros_like(is_unconverged)
        return *jax.lax.fori_loop(0, circle, run_round, start), count + 1

    start = columns, jnp.ones(columns.shape[-1], bool), jnp.int32(0)
    columns, _, _ = jax.lax.while_loop(
        lambda x: x[1].any() & (x[2] < _MAX_SWEEPS), run_jacobi_sweep, start
    )
    return columns


def _sort_values_descending(values: Float[Array, "n batch"]) -> Array:
    """By counting, which is far faster than XLA's sort of short vectors."""
    index = jnp.arange(len(values))[:, None]
    others, own = values[:, None], values[None]
    ranks = ((others > own) | ((others == own) & (index[:, None] < index[None]))).sum(0)
    return jnp.where(ranks[None] == index[:, None], own, 0 * own).sum(1)


def _compute_squared_lengths(columns: Array) -> Array:
    return _compute_squared_modulus(columns).sum(1)


def _compute_squared_modulus(x: Array) -> Array:
    return (x * x.conj()).real
