"""Sums of squares over a finite dictionary that keep their small differences in float32."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import attach_derivatives
from .._core.products import dot
from .._core.reductions import all_if_vmapped

Members = Float[Array, " members"]
Samples = Float[Array, " samples"]

# The tolerance for rounding in the losses, relative to the noise variance, by dtype item size.
_TOLERANCES = {4: 2e-4, 8: 1e-9}


class Mixture(NamedTuple):
    """A weighted mean of the members. `spread` is their variance about it, summed over samples."""

    weights: Members
    fitted: Samples
    residual_sum: Float[Array, ""]
    spread: Float[Array, ""]


class Dictionary(NamedTuple):
    """The members, measured from the one that fits best.

    Attributes:
        residual: y less the best member.
        excess: Each member's residual sum of squares, less the best one's.
    """

    predictions: Float[Array, "samples members"]
    best: Samples
    residual: Samples
    excess: Members

    @staticmethod
    def from_predictions(predictions: Array, y: Array) -> "Dictionary":
        """A batch shares a matrix product, unless the terms that cancel in it are too large."""
        best, excess = _subtract_best_loss(
            predictions, (predictions**2).sum(0) - 2 * dot(y, predictions)
        )
        rounding = jnp.finfo(y.dtype).eps * ((y**2).sum() + (best**2).sum())
        is_accurate = rounding <= _TOLERANCES[y.dtype.itemsize] * ((y - best) ** 2).mean()
        best, excess = jax.lax.cond(
            all_if_vmapped(is_accurate),
            lambda: (best, excess),
            lambda: _compute_excess_from_residuals(predictions, y),
        )
        return Dictionary(predictions, best, y - best, excess)

    def shift_responses(self, shift: Samples) -> "Dictionary":
        """For responses of y + `shift`, but still measured from the same member."""
        gains = dot(shift, self.predictions) - dot(shift, self.best)
        return self._replace(residual=self.residual + shift, excess=self.excess - 2 * gains)

    def compute_mixture(self, weights: Members) -> Mixture:
        fitted = dot(self.predictions, weights)
        shift = fitted - self.best
        spread = dot(weights, self.excess) + dot(shift, 2 * self.residual - shift)
        residual_sum = ((self.residual - shift) ** 2).sum()
        return Mixture(weights, fitted, residual_sum, jnp.maximum(spread, 0))

    def estimate_noise_variance(self) -> Array:
        """The best member's mean squared residual, which includes its bias."""
        return floor_variance((self.residual**2).mean(), self.best)


def _subtract_best_loss(predictions: Array, losses: Members) -> tuple[Samples, Members]:
    index = losses.argmin()
    return predictions[:, index], losses - losses[index]


def _compute_excess_from_residuals(predictions: Array, y: Array) -> tuple[Samples, Members]:
    """A second pass, as a difference of squares, loses nothing to the size of the losses."""
    best, excess = _subtract_best_loss(predictions, ((predictions - y[:, None]) ** 2).sum(0))
    sums = predictions + (best - 2 * y)[:, None]
    exact = ((predictions - best[:, None]) * sums).sum(0)
    is_one_pass_accurate = len(y) * jnp.finfo(y.dtype).eps <= min(_TOLERANCES.values())
    return best, attach_derivatives(excess, exact) if is_one_pass_accurate else exact


def floor_variance(variance: Array, values: Array) -> Array:
    """Replace a `variance` of 0 by the rounding level of `values`, to keep it positive."""
    limits = jnp.finfo(variance.dtype)
    floor = jax.lax.stop_gradient(((limits.eps * values) ** 2).mean())
    return jnp.where(variance > 0, variance, jnp.maximum(floor, limits.tiny**0.4))


def compute_stein_risk(
    residual_sum: Array, degrees_of_freedom: Array, variance: Array, samples: Array | int
) -> Array:
    return residual_sum + (2 * degrees_of_freedom - samples) * variance
