"""The Poincaré ball, with the functions of `hyperboloid`. A point's *margin* is 1 − |p|²."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.arrays import attach_derivatives
from ..._core.violations import ViolationMasks
from ..approximation.special import compute_cosh_of_root, compute_sinhc_of_root
from . import hyperboloid
from .euclidean import compute_dots, compute_pairwise_dots, compute_pairwise_squared_distances


def build_origin(dimension: int) -> np.ndarray:
    return np.zeros(dimension)


def is_far(p: Any) -> Any:
    return ~(_compute_margin(p) >= 2 / hyperboloid.get_max_time_coordinate(p.dtype))


def find_range_violations(p: Any) -> ViolationMasks:
    return hyperboloid.build_range_violation(is_far(p), p)


def find_point_violations(p: Any) -> ViolationMasks:
    return {
        "a point of the Poincaré ball must have |p| < 1/√−curvature": ~(_compute_margin(p) > 0)
    } | find_range_violations(p)


def find_tangent_violations(p: Any, v: Any) -> ViolationMasks:
    return {"a tangent vector must be finite": ~(compute_dots(v, v) < np.inf)}


def compute_separation(x: Array, y: Array) -> Array:
    return 2 * compute_dots(x - y, x - y) / (_compute_margin(x) * _compute_margin(y))


def compute_pairwise_separations(X: Array, Y: Array) -> Array:
    rows, columns = jax.lax.optimization_barrier((2 / _compute_margin(X), 1 / _compute_margin(Y)))
    by_product = (
        compute_dots(X, X)[:, None] + compute_dots(Y, Y)[None] - 2 * compute_pairwise_dots(X, Y)
    )
    return attach_derivatives(compute_pairwise_squared_distances(X, Y), by_product) * jnp.outer(
        rows, columns
    )


def compute_squared_norm(p: Array, v: Array) -> Array:
    return 4 * compute_dots(v, v) / _compute_margin(p) ** 2


def compute_exp_map(p: Array, v: Array) -> Array:
    return step_in_frame(p, express_in_frame(p, v))


def express_in_frame(p: Array, v: Array) -> Array:
    return 2 * v / _compute_margin(p)[..., None]


def step_in_frame(p: Array, step: Array) -> Array:
    """The Möbius sum of p and the point that `step` reaches from the origin."""
    quarter = compute_dots(step, step)[..., None] / 4
    cosh, margin = compute_cosh_of_root(quarter), _compute_margin(p)[..., None]
    w = step * (compute_sinhc_of_root(quarter) / (2 * cosh))
    denominator = compute_dots(p + w, p + w)[..., None] + margin / cosh**2
    return p + margin * (w + compute_dots(w, w)[..., None] * p) / denominator


def compute_direction(x: Array, y: Array, q: Array) -> Array:
    return _compute_margin(x)[..., None] * (
        (y - x) / _compute_margin(y)[..., None] - q[..., None] * x / 2
    )


def convert_from_hyperboloid(x: Array) -> Array:
    return x[..., 1:] / (1 + hyperboloid.lift_to_hyperboloid(x[..., 1:])[..., :1])


def convert_to_hyperboloid(p: Array) -> Array:
    return hyperboloid.lift_to_hyperboloid(2 * p / _compute_margin(p)[..., None])


def _compute_margin(p: Any) -> Any:
    return 1 - compute_dots(p, p)
