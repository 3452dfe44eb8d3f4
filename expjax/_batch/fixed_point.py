"""Fixed points by Anderson's acceleration, with implicit derivatives."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import gmres
from jaxtyping import Array, Float, Int

from .._core.arrays import mask_invalid
from .._core.products import dot

_HISTORY_LENGTH = 6
# The error below which points are extrapolated. Further out, that can jump to another fixed point.
_MAX_EXTRAPOLATION_ERROR = 0.3
# That threshold is multiplied by the first factor if the error grows, and otherwise by the second.
_THRESHOLD_DECREASE, _THRESHOLD_INCREASE = 0.3, 1.05
# Steps shorten while the cosine between successive moves is below this, and lengthen otherwise.
_MIN_COSINE = 0.5
_STEP_DECREASE, _STEP_INCREASE, _MIN_STEP_SIZE = 0.85, 1.05, 0.02
_KRYLOV_SIZE = 40

Vector = Float[Array, " size"]
# From a point, the count of steps so far and a relative step length, to the next point and a unit
# for each coordinate.
Step = Callable[[Vector, Array, Array], tuple[Vector, Vector]]


class Iteration(NamedTuple):
    point: Vector
    # The latest points, newest first, and the moves that `step` made from them.
    points: Float[Array, "memory size"]
    moves: Float[Array, "memory size"]
    history_count: Int[Array, ""]
    error: Float[Array, ""]
    threshold: Float[Array, ""]
    step_size: Float[Array, ""]
    steps: Int[Array, ""]


def init_iteration(start: Vector) -> Iteration:
    history = jnp.broadcast_to(start, (_HISTORY_LENGTH, len(start)))
    zero, one = jnp.zeros((), int), jnp.ones((), start.dtype)
    threshold = one * _MAX_EXTRAPOLATION_ERROR
    return Iteration(start, history, 0 * history, zero, one * jnp.inf, threshold, one, zero)


def advance_iteration(
    step: Step,
    iteration: Iteration,
    tolerance: Array | float,
    warmup_steps: Array | int,
    max_steps: Array | int,
) -> Iteration:
    """Iterate until `error`, the largest move relative to its unit, is at most `tolerance`.

    `step` may change during the first `warmup_steps`. If it gives NaN, the iteration ends at the
    last point that it could evaluate. To differentiate, use `attach_implicit_derivative`.
    """

    def run_step(iteration: Iteration) -> Iteration:
        target, unit = step(iteration.point, iteration.steps, iteration.step_size)
        move = (target - iteration.point) / iteration.step_size
        error = jnp.abs(move / unit).max()
        error = jnp.where((iteration.steps >= warmup_steps) | jnp.isnan(error), error, jnp.inf)
        points = jnp.concatenate([iteration.point[None], iteration.points[:-1]])
        moves = jnp.concatenate([move[None], iteration.moves[:-1]])

        extrapolated = iteration.history_count > 1
        failed = jnp.isnan(error)
        # An extrapolation that overflows is only taken back.
        error = jnp.where(failed & extrapolated, jnp.inf, error)
        has_regressed = extrapolated & (error > iteration.error)
        threshold = jnp.where(
            has_regressed,
            _THRESHOLD_DECREASE * iteration.threshold,
            _THRESHOLD_INCREASE * iteration.threshold,
        )
        history_count = jnp.where(error < threshold, iteration.history_count + 1, 1)
        is_oscillating = _compute_cosine(moves[0] / unit, moves[1] / unit) < _MIN_COSINE
        change = jnp.where(is_oscillating, _STEP_DECREASE, _STEP_INCREASE)
        step_size = iteration.step_size * jnp.where(extrapolated | jnp.isinf(error), 1, change)

        point = _extrapolate_point(points, moves, unit, history_count, iteration.step_size)
        # An extrapolation against the move would approach an unstable fixed point.
        point = jnp.where(
            _compute_cosine((point - iteration.point) / unit, move / unit) > 0, point, target
        )
        return Iteration(
            point=jnp.where(failed, iteration.points[0], point),
            points=points,
            moves=moves,
            history_count=history_count,
            error=error,
            threshold=jnp.minimum(threshold, _MAX_EXTRAPOLATION_ERROR),
            step_size=jnp.clip(step_size, _MIN_STEP_SIZE, 1),
            steps=iteration.steps + 1,
        )

    return jax.lax.while_loop(
        lambda state: (state.error > tolerance) & (state.steps < max_steps), run_step, iteration
    )


def _compute_cosine(left: Vector, right: Vector) -> Array:
    return (left * right).sum() / jnp.sqrt((left**2).sum() * (right**2).sum())


def _extrapolate_point(
    points: Array, moves: Array, unit: Vector, history_count: Array, step_size: Array
) -> Vector:
    """A step from the combination of the remembered points whose move is shortest."""
    usable = jnp.arange(1, _HISTORY_LENGTH) < history_count
    changes = jnp.where(usable[:, None], (moves[1:] - moves[:1]) / unit[None], 0)
    gram = dot(changes, changes.T)
    limits = jnp.finfo(gram.dtype)
    ridge = limits.eps**0.5 * jnp.diag(gram) + limits.tiny**0.5
    coefficients = jnp.linalg.solve(gram + jnp.diag(ridge), -dot(changes, moves[0] / unit))
    targets = points + step_size * moves
    return targets[0] + dot(coefficients, targets[1:] - targets[:1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach_implicit_derivative(
    step: Callable[[Vector, Any], tuple[Vector, Vector]], point: Vector, parameters: Any
) -> Vector:
    """`point`, a fixed point of `step(·, parameters)`, which moves as the parameters do.

    The derivative is NaN if its linear system could not be solved.
    """
    return point


@attach_implicit_derivative.defjvp
def _compute_implicit_jvp(
    step: Callable[[Vector, Any], tuple[Vector, Vector]], primals: Any, tangents: Any
) -> tuple[Vector, Vector]:
    point, parameters = attach_implicit_derivative(step, *primals), primals[1]
    (_, unit), (tangent, _) = jax.jvp(lambda p: step(point, p), (parameters,), (tangents[1],))
    _, linear = jax.linearize(lambda x: step(x, parameters)[0], point)
    unit = jax.lax.stop_gradient(unit)
    shift = jax.lax.custom_linear_solve(
        lambda x: x - linear(x * unit) / unit,
        tangent / unit,
        _solve_linear_system,
        _solve_linear_system,
    )
    return point, shift * unit


def _solve_linear_system(apply: Callable[[Vector], Vector], target: Vector) -> Vector:
    eps = float(jnp.finfo(target.dtype).eps)
    size = jnp.maximum(jnp.abs(target).max(), jnp.finfo(target.dtype).tiny ** 0.5)
    target = target / size
    solution, _ = gmres(
        apply, target, tol=eps**0.6, restart=_KRYLOV_SIZE, maxiter=10, solve_method="incremental"
    )
    residual_norm = jnp.linalg.norm(apply(solution) - target)
    return mask_invalid(residual_norm <= eps**0.3 * jnp.linalg.norm(target), solution * size)
