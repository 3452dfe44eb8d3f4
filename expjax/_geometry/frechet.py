"""The Fréchet mean, by gradient descent with secant step sizes, differentiated implicitly."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from .._core.products import dot
from .protocols import PointSpace

_MAX_ITERATIONS = 300
# If steps this small do not reduce the gradient, it is dominated by rounding error.
_MIN_STEP_SIZE = 1e-3


class _Iterate(NamedTuple):
    center: Array
    direction: Array  # the mean of the points' coordinates, which is minus the gradient
    residual: Array


@jax.jit
def compute_frechet_mean(
    space: PointSpace, X: Array, weights: Float[Array, " points"], tolerance: float
) -> tuple[Array, Array]:
    """The mean, and its gradient's norm over 1 + the mean distance, at unit scale."""
    space, scale = space._split_scale(weights.dtype)
    X, weights = scale * X, weights / weights.sum()
    eps = float(jnp.finfo(weights.dtype).eps)

    def evaluate_center(center: Array, X: Array, weights: Array) -> _Iterate:
        coordinates = space._convert_to_coordinates(center, X)
        direction = dot(weights, coordinates)
        mean_distance = dot(weights, jnp.linalg.norm(coordinates, axis=1))
        return _Iterate(center, direction, jnp.linalg.norm(direction) / (1 + mean_distance))

    def move_center(center: Array, step: Array) -> Array:
        return space._convert_from_coordinates(center, step[None])[0]

    constants = jax.lax.stop_gradient((X, weights))
    best = _run_gradient_descent(
        lambda center: evaluate_center(center, *constants),
        move_center,
        constants[0][weights.argmax()],
        jnp.maximum(tolerance, 4 * eps).astype(weights.dtype),
    )

    def solve_tangent(jacobian: Callable[[Array], Array], vector: Array) -> Array:
        # Minus the Jacobian is the objective's Hessian, whose eigenvalues are at least 1.
        return -cg(lambda x: -jacobian(x), vector, tol=8 * eps, maxiter=_MAX_ITERATIONS)[0]

    step = jax.lax.custom_root(
        lambda step: evaluate_center(move_center(best.center, step), X, weights).direction,
        jnp.zeros_like(best.direction),
        lambda _, zero: zero,
        solve_tangent,
    )
    return move_center(best.center, step) / scale, best.residual


def _run_gradient_descent(
    evaluate: Callable[[Array], _Iterate],
    move: Callable[[Array, Array], Array],
    start: Array,
    tolerance: Array,
) -> _Iterate:
    def take_step(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        best, step_size, count = state
        trial = evaluate(move(best.center, step_size * best.direction))
        change = best.direction - trial.direction
        secant = step_size * dot(best.direction, change) / dot(change, change)
        is_better = jnp.linalg.norm(trial.direction) < jnp.linalg.norm(best.direction)
        limit = jnp.where(is_better, 1, step_size / 2)
        return (
            jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, best),
            jnp.where(secant > 0, jnp.clip(secant, step_size / 8, limit), limit),
            count + 1,
        )

    def is_running(state: tuple[_Iterate, Array, Array]) -> Array:
        best, step_size, count = state
        is_stalled = (step_size < _MIN_STEP_SIZE) | (count >= _MAX_ITERATIONS)
        return (best.residual > tolerance) & ~is_stalled

    initial = evaluate(start), jnp.ones_like(tolerance), jnp.int32(0)
    return jax.lax.while_loop(is_running, take_step, initial)[0]
