"""The sparsity prior of Dalalyan and Tsybakov."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..._core.arrays import is_traced, mask_invalid
from ..._core.constraints import positive, satisfies_constraints
from ..inputs import build_optional_leaf

_MAX_ATTEMPTS = 1000


class SparsityPrior(eqx.Module):
    """Independent coefficients with density q₀(t/τ)/τ, where q₀(t) = 3 / 2(1 + |t|)⁴.

    Use it to evaluate or sample the prior of `sparse_ewa`, or to pass it to `bounds.sparsity`.

    Args:
        scale: τ, which is also their standard deviation.
        radius: L₀. If given, the vector is conditioned on a Euclidean length of at most this.
    """

    scale: Float[Array, ""] = positive.field()
    radius: Float[Array, ""] | None = positive.field()

    def __init__(self, scale: ArrayLike = 1.0, radius: ArrayLike | None = None) -> None:
        self.scale = positive.leaf("scale", scale)
        self.radius = build_radius_leaf(radius)

    def log_density(self, coef: ArrayLike) -> Array:
        """Of vectors on the last axis. With a radius, it lacks the constant −log P(the ball)."""
        coef = jnp.atleast_1d(jnp.asarray(coef))
        coef = coef.astype(coef.dtype if eqx.is_inexact_array(coef) else self.scale.dtype)
        scale = self.scale.astype(coef.dtype)
        logs = (jnp.log(1.5 / scale) - 4 * jnp.log1p(jnp.abs(coef) / scale)).sum(-1)
        return mask_invalid(
            satisfies_constraints(self), jnp.where(self._is_outside_radius(coef), -jnp.inf, logs)
        )

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Vectors on the last axis of `shape`. Those outside the radius are drawn again.

        Raises:
            ValueError: If the ball has too little mass for that. Under a trace, they are NaN.
        """

        def sample_attempt(attempt: Array | int) -> Array:
            return sample_unit_prior(jax.random.fold_in(key, attempt), shape, self.scale.dtype)

        def is_rejected(draws: Array) -> Array:
            return jax.lax.stop_gradient(self)._is_outside_radius(
                jax.lax.stop_gradient(self.scale) * draws
            )

        def resample_rejected(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            draws, attempt = carry
            return jnp.where(
                is_rejected(draws)[..., None], sample_attempt(attempt), draws
            ), attempt + 1

        draws = sample_attempt(0)
        if self.radius is not None:
            draws, _ = jax.lax.while_loop(
                lambda carry: is_rejected(carry[0]).any() & (carry[1] < _MAX_ATTEMPTS),
                resample_rejected,
                (draws, jnp.array(1)),
            )
            if not is_traced((draws, self)) and is_rejected(draws).any():
                raise ValueError(
                    "The prior has too little mass within `radius` to be sampled. Make the radius "
                    "at least scale · √columns."
                )
            draws = mask_invalid(~is_rejected(draws)[..., None], draws)
        return mask_invalid(satisfies_constraints(self), self.scale * draws)

    def oracle_remainder(self, coef: Array, temperature: Array, total_square: Array) -> Array:
        """Theorem 4's bound on the summed risk, less the squared error of `coef`.

        `total_square` is tr XᵀX. The theorem's δ is the greatest that `coef` allows.
        """
        divergence = 4 * jnp.log1p(jnp.abs(coef) / self.scale).sum()
        if self.radius is None:
            return temperature * divergence + self.scale**2 * total_square
        slack, spread = self.radius - jnp.linalg.norm(coef), self.scale * math.sqrt(len(coef))
        lost_mass = 2 * len(coef) * (spread / jnp.maximum(slack, spread)) ** 3
        remainder = temperature * (divergence + lost_mass)
        remainder += self.scale**2 * total_square * jnp.exp(lost_mass)
        return jnp.where(slack < spread, jnp.inf, remainder)

    def _is_outside_radius(self, coef: Array) -> Array:
        radius = jnp.inf if self.radius is None else self.radius.astype(coef.dtype)
        return jnp.linalg.norm(coef, axis=-1) > radius


def compute_unit_density(t: Array) -> Array:
    """q₀."""
    return 1.5 / (1 + jnp.abs(t)) ** 4


def sample_unit_prior(key: PRNGKeyArray, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    signed = jax.random.laplace(key, shape, dtype)
    return jnp.sign(signed) * jnp.expm1(jnp.abs(signed) / 3)


def build_radius_leaf(radius: ArrayLike | None) -> Array | None:
    unbounded = isinstance(radius, float) and radius == math.inf
    return build_optional_leaf(positive, "radius", None if unbounded else radius)
