"""Families of estimators that are affine in the responses: member j is A_j y + b_j."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float

from .._core.alignment import copy_aligned
from .._core.arrays import AnyArray, as_real_array, get_working_dtype
from .._core.products import dot
from .._core.reductions import all_over_vmap
from .._core.violations import describe_entry, raise_first_violation
from .dictionary import Members
from .inputs import check_length, validate_array

Columns = Float[Array, "samples members"]


class AbstractSmoothers(eqx.Module):
    """A family for `affine_ewa`.

    Attributes:
        traces: tr A_j, each member's degrees of freedom.
        min_temperature_ratio: The lowest temperature/σ² with an oracle inequality, or None.
    """

    traces: eqx.AbstractVar[Members]
    samples: eqx.AbstractVar[int]
    min_temperature_ratio: eqx.AbstractClassVar[float | None]

    @abc.abstractmethod
    def smooth(self, vectors: Columns) -> Columns:
        """Column j is A_j times column j."""

    def fitted(self, y: Array) -> Columns:
        return self.smooth(jnp.broadcast_to(y[:, None], (len(y), len(self.traces))))

    def coefficients(self, y: Array) -> Float[Array, "columns members"] | None:
        """Each member's regression coefficients, if it has any."""
        return None


class RidgePath(AbstractSmoothers):
    """Member j minimises |y − Xθ|² + penalties[j] · |θ|². There is no intercept.

    Choose it to aggregate over ridge penalties with `affine_ewa`, in place of cross-validation.

    Args:
        x: `[samples, columns]`.
        penalties: By default 40, from 1e-4 to 1e3 times the mean eigenvalue of XᵀX.
    """

    basis: Float[Array, "samples rank"]
    # From coordinates in the basis to coefficients, but for each member's `gains`.
    rotation: Float[Array, "columns rank"]
    gains: Float[Array, "rank members"]
    factors: Float[Array, "rank members"]
    traces: Members
    samples: int = eqx.field(static=True)
    min_temperature_ratio: ClassVar[float | None] = 8.0

    def __init__(self, x: ArrayLike, penalties: ArrayLike | None = None) -> None:
        x = _convert_to_floats(validate_array("x", x, "samples", "columns"))
        penalties = None if penalties is None else _validate_penalties(penalties)
        self.basis, self.rotation, self.gains, self.factors, self.traces = _decompose_ridge_path(
            x, penalties
        )
        self.samples = len(x)

    def smooth(self, vectors: Columns) -> Columns:
        return dot(self.basis, self.factors * dot(self.basis.T, vectors))

    def coefficients(self, y: Array) -> Array:
        return dot(self.rotation, self.gains * dot(y, self.basis)[:, None])


class Projections(AbstractSmoothers):
    """Member j is least squares on some of the columns.

    Choose it to aggregate over subsets of the columns with `affine_ewa`.

    Args:
        x: `[samples, columns]`.
        supports: `[members, columns]`, true where a member uses a column. By default the members
            are nested: the first column, the first two, and so on.
    """

    basis: Float[Array, "samples rank"]
    # X in that basis, and each member's map from coordinates in it to coefficients.
    reduced: Float[Array, "rank columns"]
    solvers: Float[Array, "members columns rank"]
    traces: Members
    samples: int = eqx.field(static=True)
    min_temperature_ratio: ClassVar[float | None] = 4.0

    def __init__(self, x: ArrayLike, supports: ArrayLike | None = None) -> None:
        x = _convert_to_floats(validate_array("x", x, "samples", "columns"))
        masks = None if supports is None else _validate_masks(supports, x.shape[1])
        self.basis, self.reduced, self.solvers, self.traces = _build_least_squares_maps(x, masks)
        self.samples = len(x)

    def smooth(self, vectors: Columns) -> Columns:
        coordinates = dot(vectors.T, self.basis)
        coefficients = (self.solvers * coordinates[:, None]).sum(-1)
        return dot(self.basis, dot(self.reduced, coefficients.T))

    def coefficients(self, y: Array) -> Array:
        return dot(self.solvers, dot(y, self.basis)).T


class Smoothers(AbstractSmoothers):
    """Any affine estimators. They get a risk estimate, but no oracle inequality.

    Choose it for `affine_ewa` when neither `RidgePath` nor `Projections` describes the members.

    Args:
        matrices: `[members, samples, samples]`.
        offsets: `[samples, members]`; by default zero.
    """

    matrices: Float[Array, "members samples samples"]
    offsets: Columns
    traces: Members
    samples: int = eqx.field(static=True)
    min_temperature_ratio: ClassVar[float | None] = None

    def __init__(self, matrices: ArrayLike, offsets: ArrayLike | None = None) -> None:
        axes = "members", "samples", "samples"
        self.matrices = _convert_to_floats(validate_array("matrices", matrices, *axes))
        members, self.samples, width = self.matrices.shape
        check_length("Each matrix", width, "columns", "its first axis", self.samples)
        offsets = np.zeros((width, members)) if offsets is None else offsets
        offsets = validate_array("offsets", offsets, "samples", "members")
        if offsets.shape != (width, members):
            raise ValueError(f"`offsets` must have shape {width, members}, not {offsets.shape}.")
        self.offsets = jnp.asarray(offsets, self.matrices.dtype)
        self.traces = jnp.trace(self.matrices, axis1=1, axis2=2)

    def smooth(self, vectors: Columns) -> Columns:
        return jnp.einsum("mij,jm->im", self.matrices, vectors, precision="highest")

    def fitted(self, y: Array) -> Columns:
        return super().fitted(y) + self.offsets


def _convert_to_floats(array: Any) -> Array:
    return jnp.asarray(copy_aligned(array), get_working_dtype(array))


def _validate_penalties(penalties: ArrayLike) -> AnyArray:
    sizes = validate_array("penalties", penalties, "members")
    violations = {"it must be positive": sizes <= 0}
    raise_first_violation(violations, lambda index: describe_entry("penalties", sizes, index))
    return sizes


def _validate_masks(supports: ArrayLike, columns: int) -> AnyArray:
    masks = as_real_array("supports", supports)
    if masks.ndim != 2 or masks.shape[1] != columns or not len(masks):
        raise ValueError(
            f"`supports` must be a mask of shape [members, {columns}], but has shape {masks.shape}."
        )
    violations = {"it must be true or false": masks.astype(bool).astype(masks.dtype) != masks}
    raise_first_violation(violations, lambda index: describe_entry("supports", masks, index))
    return masks.astype(bool)


@jax.jit
def _decompose_ridge_path(
    x: Array, penalties: Array | None
) -> tuple[Array, Array, Array, Array, Array]:
    basis, values, rotation = jnp.linalg.svd(x, full_matrices=False)
    if penalties is None:
        unit = jnp.where(values.any(), (values**2).mean(), 1)
        penalties = unit * np.geomspace(1e-4, 1e3, 40).astype(x.dtype)
    penalties = jnp.where(penalties > 0, penalties.astype(x.dtype), jnp.nan)
    gains = values[:, None] / (values[:, None] ** 2 + penalties[None])
    factors = values[:, None] * gains
    return basis, rotation.T, gains, factors, factors.sum(0)


@jax.jit
def _build_least_squares_maps(x: Array, masks: Array | None) -> tuple[Array, Array, Array, Array]:
    """Without `masks`, the members are nested."""
    basis, reduced = jnp.linalg.qr(x)
    # With columns of one size, their units do not decide the rank.
    sizes = jnp.abs(reduced).max(0)
    sizes = jnp.where(sizes > 0, sizes, 1)
    scaled = reduced / sizes[None]
    inverses = (
        _compute_nested_inverses(scaled)
        if masks is None
        else _compute_pseudoinverses(scaled, masks)
    )
    solvers = inverses / sizes[None, :, None]
    return basis, reduced, solvers, (solvers * reduced.T[None]).sum((1, 2))


def _compute_pseudoinverses(matrix: Array, masks: Array) -> Array:
    inverses = jnp.linalg.pinv(jnp.where(masks[:, None], matrix[None], 0))
    return jnp.where(masks[:, :, None], inverses, 0)


def _compute_nested_inverses(triangle: Array) -> Array:
    """If it has full rank, the leading columns of its one inverse serve each member."""
    rank, columns = triangle.shape
    masks = jnp.tri(columns, dtype=bool)
    if rank < columns:
        return _compute_pseudoinverses(triangle, masks)
    identity = jnp.eye(rank, dtype=triangle.dtype)
    trial = solve_triangular(jax.lax.stop_gradient(triangle), identity)
    # This bounds the condition number, and the limit is where `pinv` would start to drop ranks.
    condition = jnp.linalg.norm(triangle) * jnp.linalg.norm(trial)
    regular = condition < 1 / (10 * rank * jnp.finfo(triangle.dtype).eps)
    return jax.lax.cond(
        all_over_vmap(regular),
        lambda: jnp.where(masks[:, None], solve_triangular(triangle, identity)[None], 0),
        lambda: _compute_pseudoinverses(triangle, masks),
    )
