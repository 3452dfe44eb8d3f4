"""The hyperboloid model. A *separation* is q = cosh(distance) − 1, which is smooth at zero.

Minkowski's product gives q only to eps · x₀y₀. Values come instead from the law of cosines,

    q = 2 sinh²((r₁ − r₂)/2) + sinh r₁ sinh r₂ |u₁ − u₂|² / 2,

for unit directions u, in which nothing cancels. It is not smooth at the origin, so derivatives come
from the product.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.arrays import attach_derivatives
from ..._core.violations import ViolationMasks
from ..approximation.special import compute_cosh_of_root, compute_sinhc_of_root
from ..validation import get_max_length
from .euclidean import compute_dots, compute_pairwise_dots, compute_pairwise_squared_distances


def build_origin(dimension: int) -> np.ndarray:
    return np.eye(1, dimension + 1)[0]


def get_max_time_coordinate(dtype: np.dtype) -> float:
    """The x₀ at which rounding moves a point by 10⁻³."""
    return 2.0**-9 / float(jnp.finfo(dtype).eps)


def is_far(x: Any) -> Any:
    return x[..., 0] > get_max_time_coordinate(x.dtype)


def build_range_violation(far: Any, x: Any) -> ViolationMasks:
    radius = np.arccosh(get_max_time_coordinate(x.dtype))
    remedy = "use float64, or " if x.dtype == np.float32 else ""
    rule = (
        f"in {x.dtype}, points more than {radius:.1f}/√−curvature from the origin are too far out "
        f"to be resolved ({remedy}centre the data)"
    )
    return {rule: far}


def find_range_violations(x: Any) -> ViolationMasks:
    limit = get_max_length(x.dtype)
    rule = f"in {x.dtype} a point must be finite, and within {np.arccosh(limit):.0f} of the origin"
    rule += " at curvature −1"
    return {rule: ~(abs(x[..., 0]) <= limit)}


def find_point_violations(x: Any) -> ViolationMasks:
    time = (1 + compute_dots(x[..., 1:], x[..., 1:])) ** 0.5
    off = ~(abs(x[..., 0] - time) <= _get_tolerance(x) * x[..., 0])
    rule = "a point on the hyperboloid must have x₀ = √(x₁² + … + xₙ² − 1/curvature), with x₀ first"
    return find_range_violations(x) | {rule: off}


def find_tangent_violations(x: Any, v: Any) -> ViolationMasks:
    gap = v[..., 0] - compute_dots(x[..., 1:], v[..., 1:]) / x[..., 0]
    off = ~(abs(gap) / (1 + compute_dots(v, v) ** 0.5) <= _get_tolerance(x))
    return {"a tangent vector at x must be finite, with x₀v₀ = x₁v₁ + … + xₙvₙ": off}


def compute_separation(x: Array, y: Array) -> Array:
    a, b = x[..., 1:], y[..., 1:]
    (a_size, a_time), (b_size, b_time) = _compute_sinh_and_cosh(a), _compute_sinh_and_cosh(b)
    chord, squares_gap = a - b, compute_dots(a - b, a + b)

    sinh_radial = squares_gap / _replace_zeros(a_size * b_time + b_size * a_time)
    radial = sinh_radial * (sinh_radial / (1 + jnp.hypot(1, sinh_radial)))
    # u₁ − u₂ times the larger size, from the chord, which is exact for close points.
    smaller, larger = jnp.minimum(a_size, b_size), jnp.maximum(a_size, b_size)
    inner = jnp.where((a_size < b_size)[..., None], a, b) / _replace_zeros(smaller)[..., None]
    direction_gap = chord - inner * (squares_gap / _replace_zeros(a_size + b_size))[..., None]
    # Along a ray only rounding is left, which sinh r would magnify.
    direction_gap = jnp.where(
        abs(direction_gap) <= 4 * jnp.finfo(direction_gap.dtype).eps * abs(chord), 0, direction_gap
    )
    q = radial + compute_dots(direction_gap, direction_gap) * (smaller / _replace_zeros(larger)) / 2

    by_chord = (compute_dots(chord, chord) - (squares_gap / (a_time + b_time)) ** 2) / 2
    return attach_derivatives(
        q, jnp.where(q < 1, by_chord, a_time * b_time - compute_dots(a, b) - 1)
    )


def compute_pairwise_separations(X: Array, Y: Array) -> Array:
    def convert_to_polar(space: Array) -> tuple[Array, ...]:
        size, time = _compute_sinh_and_cosh(space)
        growth = size + size * (size / (1 + time))  # eʳ − 1
        # XLA divides by a reciprocal, which would round a point off its axis.
        on_axis = abs(space) == size[:, None]
        direction = jnp.where(on_axis, jnp.sign(space), space / _replace_zeros(size)[:, None])
        return direction, size, growth, 1 / (1 + growth)

    A, B = X[:, 1:], Y[:, 1:]
    rows, columns = jax.lax.optimization_barrier((convert_to_polar(A), convert_to_polar(B)))
    (u, a_size, a_growth, a_decay), (v, b_size, b_growth, b_decay) = rows, columns
    radial = (a_growth[:, None] - b_growth[None]) ** 2 * jnp.outer(a_decay, b_decay)
    q = (radial + jnp.outer(a_size, b_size) * compute_pairwise_squared_distances(u, v)) / 2
    return attach_derivatives(
        q,
        compute_pairwise_dots(lift_to_hyperboloid(A), lift_to_hyperboloid(B).at[:, 1:].multiply(-1))
        - 1,
    )


def compute_squared_norm(x: Array, v: Array) -> Array:
    a, w = x[..., 1:], v[..., 1:]
    size_squared, along = compute_dots(a, a), compute_dots(a, w)
    radial = along / jnp.sqrt(1 + size_squared)
    # Away from the origin the two terms of Minkowski's norm cancel, so v is split first.
    split = size_squared > 1
    safe = jnp.where(split, size_squared, 1)
    across = w - a * (along / safe)[..., None]
    return jnp.where(
        split, compute_dots(across, across) + radial**2 / safe, compute_dots(w, w) - radial**2
    )


def compute_exp_map(x: Array, v: Array) -> Array:
    return _follow_geodesic(x[..., 1:], v[..., 1:], compute_squared_norm(x, v))


def step_in_frame(x: Array, step: Array) -> Array:
    """`step` is a vector at the origin, carried to x by parallel transport."""
    a = x[..., 1:]
    velocity = step + a * (compute_dots(a, step) / (1 + _compute_sinh_and_cosh(a)[1]))[..., None]
    return _follow_geodesic(a, velocity, compute_dots(step, step))


def express_in_frame(x: Array, v: Array) -> Array:
    """The `step` for `step_in_frame` that corresponds to the tangent vector v at x."""
    a = x[..., 1:]
    return v[..., 1:] - a * (v[..., 0] / (1 + _compute_sinh_and_cosh(a)[1]))[..., None]


def compute_direction(x: Array, y: Array, q: Array) -> Array:
    """The tangent vector at x that points to y, with length sinh(distance)."""
    a, b = x[..., 1:], y[..., 1:]
    w = (b - a) - q[..., None] * a
    time = compute_dots(a / _compute_sinh_and_cosh(a)[1][..., None], w)
    return jnp.concatenate([time[..., None], w], -1)


def lift_to_hyperboloid(space: Array) -> Array:
    return jnp.concatenate([_compute_sinh_and_cosh(space)[1][..., None], space], -1)


def _follow_geodesic(start: Array, velocity: Array, squared_speed: Array) -> Array:
    square = squared_speed[..., None]
    return lift_to_hyperboloid(
        compute_cosh_of_root(square) * start + compute_sinhc_of_root(square) * velocity
    )


def _compute_sinh_and_cosh(space: Array) -> tuple[Array, Array]:
    """sinh r, which carries no derivative, and cosh r."""
    square = compute_dots(space, space)
    return jnp.sqrt(jax.lax.stop_gradient(square)), jnp.sqrt(1 + square)


def _replace_zeros(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


def _get_tolerance(x: Any) -> float:
    """The float64 tolerance admits data that were stored in float32."""
    return 2e-6 if x.dtype.itemsize == 8 else 1e-4
