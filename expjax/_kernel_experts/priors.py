"""Priors and transitions for experts that have positions, such as in an embedded hierarchy."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.arrays import mask_invalid
from .._core.constraints import fraction
from .._core.violations import validate_type
from .._geometry.kernels.base import AbstractKernel, compute_gram, validate_point_sets


def kernel_transition(
    kernel: AbstractKernel, positions: ArrayLike, alpha: ArrayLike
) -> Float[Array, "experts experts"]:
    """Builds a transition matrix for `MarkovShare` that moves in proportion to a kernel.

    Choose it over `FixedShare` when the best expert tends to switch to a nearby one.

    Args:
        kernel: Such as `HeatKernel(Hyperbolic(2), t)`. A greater t makes far moves likelier.
        positions: A point of the kernel's space for each expert.
        alpha: The probability of a move to another expert in a round, from 0 to 1.
    """
    return _build_transition_matrix(
        _compute_validated_log_gram(kernel, positions, None), fraction.leaf("alpha", alpha)
    )


def kernel_prior(
    kernel: AbstractKernel, positions: ArrayLike, around: ArrayLike | None = None
) -> Float[Array, " experts"]:
    """Builds a prior over experts that have `positions` in the kernel's space.

    Give `around`, one point or several, to favour the experts near them: the prior is proportional
    to the kernel's sum over those points. Omit it to correct for redundant experts: the prior is
    then inversely proportional to the kernel's sum over all `positions`, so a branch of a hierarchy
    gains no weight from having many similar experts.
    """
    logs = _compute_validated_log_gram(kernel, positions, around)
    return _build_prior(logs.reshape(len(logs), -1), -1 if around is None else 1)


def _compute_validated_log_gram(kernel: Any, positions: Any, around: Any) -> Array:
    kernel = validate_type("kernel", kernel, AbstractKernel, "expjax.HeatKernel(space, 1.0)")
    (positions,) = kernel.space._convert_points(positions=positions)
    kernel.space._check_point_list("positions", positions, minimum=2)
    points = validate_point_sets(kernel, positions, around, ("positions", "around"))
    return compute_gram(kernel, *points, as_log=True)


@jax.jit
def _build_transition_matrix(logs: Array, alpha: Array) -> Array:
    same, alpha = jnp.eye(len(logs), dtype=bool), alpha.astype(logs.dtype)
    moves = jax.nn.softmax(logs, axis=1, where=~same)
    return mask_invalid(fraction.holds(alpha), jnp.where(same, 1 - alpha, alpha * moves))


@jax.jit
def _build_prior(logs: Array, power: int) -> Array:
    """No weight is rounded to zero, which would exclude its expert permanently."""
    weights = jax.nn.softmax(power * jax.nn.logsumexp(logs, 1))
    return jnp.maximum(weights, jnp.finfo(weights.dtype).tiny ** 0.5)
