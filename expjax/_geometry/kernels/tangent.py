"""A Gaussian kernel in a tangent space, for sizes and ranges that the heat kernel lacks."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..._core.arrays import attach_derivatives, mask_invalid
from ..._core.constraints import satisfies_constraints
from ..models.euclidean import (
    compute_dots,
    compute_pairwise_dots,
    compute_pairwise_squared_distances,
)
from ..spaces.base import AbstractSpace
from ..spaces.points import AbstractPointSpace
from .base import AbstractKernel, scale_constraint, validate_point_space

# In higher dimension, differences take far longer than a matrix product.
_MAX_DIMENSION_FOR_DIFFERENCES = 64


class TangentKernel(AbstractKernel):
    """The kernel exp(−|u − v|²/4t), where u and v are the points' `log_map` at `center`.

    Choose it for large matrices, or where `HeatKernel` decays too fast in high dimension.

    It is not the space's heat kernel, but its limit as the curvature tends to zero with u and v
    fixed. It is positive definite by construction, and tends to 1 as t grows. On matrices of any
    size, it is the log-Euclidean Gaussian kernel after whitening by `center`. It is invariant under
    an isometry that is applied to `center` too.

    Args:
        space: `Hyperbolic(n)`, `PoincareBall(n)`, `SPD(n)` or `HPD(n)`.
        t: Half the squared length scale.
        center: One point, such as `space.frechet_mean` of the training points. By default it is
            the origin. `unconstrain` and `wrap_kernel` do not train it.
    """

    space: AbstractPointSpace
    center: Array | None
    t: Array = scale_constraint.field()
    fixed_paths: ClassVar[tuple[str, ...]] = ("space", "center")

    def __init__(self, space: AbstractSpace, t: ArrayLike, center: ArrayLike | None = None) -> None:
        self.space = validate_point_space(space)
        self.t = scale_constraint.leaf("t", t)
        if center is not None:
            (point,) = self.space._convert_points(center=center)
            if point.shape != self.space.point_shape:
                raise ValueError(
                    f"`center` must have shape {self.space.point_shape}, but has {point.shape}."
                )
            center = self.space._validate_point_sets(point, point, ("center", "center"))[0]
        self.center = None if center is None else jnp.asarray(center)

    @property
    def _is_costly_per_pair(self) -> bool:
        return False

    def _compute_matrix(self, X: Array, Y: Array, as_log: bool) -> Array:
        center = (self.space.origin if self.center is None else self.center).astype(X.dtype)
        rows = self.space._convert_to_coordinates(center, X)
        columns = rows if Y is X else self.space._convert_to_coordinates(center, Y)
        squares = compute_squared_distances(rows, columns)
        t = jnp.maximum(self.t.astype(squares.dtype), jnp.finfo(squares.dtype).tiny)
        logs = -squares / (4 * mask_invalid(satisfies_constraints(self), t))
        return logs if as_log else jnp.exp(logs)


def compute_squared_distances(A: Float[Array, "N n"], B: Float[Array, "M n"]) -> Array:
    """Euclidean, and exactly zero between equal rows."""
    offset = jax.lax.stop_gradient(jnp.nanmean(B, 0, keepdims=True))
    a, b = A - offset, B - offset
    sums = compute_dots(a, a)[:, None] + compute_dots(b, b)[None]
    by_product = sums - 2 * compute_pairwise_dots(a, b)
    if A.shape[1] <= _MAX_DIMENSION_FOR_DIFFERENCES:
        return attach_derivatives(compute_pairwise_squared_distances(A, B), by_product)
    is_rounding = by_product <= 4 * A.shape[1] ** 0.25 * jnp.finfo(A.dtype).eps * sums
    return attach_derivatives(jnp.where(is_rounding, 0, by_product), by_product)
