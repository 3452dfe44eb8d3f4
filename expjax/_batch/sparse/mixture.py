"""The prior q₀ as a finite mixture of centred normals, for which every conditional is explicit.

Under q₀ with scale 1, a rate r is Gamma(3), a variance is exponential with rate r²/2, and the
coefficient is normal with that variance. The variance is integrated by the trapezoid rule.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TERM_COUNT = 64
# In log variance, how far the nodes reach past the least and the greatest scale in play.
_BELOW, _ABOVE = 2.0, 6.0
# Below the least scale the nodes thin out double-exponentially, over this much of their range.
_THINNING = 2.5
# Nodes in log rate, about the mode of the integrand.
_RATE_STEP = 0.2
_RATE_OFFSETS = np.arange(-4.4, 2.1, _RATE_STEP)
_LOG_5 = 1.61


class Moments(NamedTuple):
    """`equivalent_variance` is that of the centred normal prior with the same posterior `mean`."""

    mean: Array
    variance: Array
    equivalent_variance: Array


class NormalMixture(NamedTuple):
    variances: Float[Array, " terms"]
    log_weights: Float[Array, " terms"]

    def weigh_terms(
        self, observed: Array, noise_variance: Array, log_masses: Array | None = None
    ) -> tuple[Array, Array]:
        """Each term's shrinkage factor and weight, if `observed` is the coefficient plus noise.

        The terms are on the first axis, and their weights are not normalised. Under a constraint,
        `log_masses` has each term's log probability of meeting it.
        """
        variances, log_weights = (x.reshape(-1, *[1] * observed.ndim) for x in self)
        root = jax.lax.rsqrt(variances + noise_variance[None])
        exponents = log_weights - (observed[None] * root) ** 2 / 2
        if log_masses is not None:
            exponents += log_masses
        shift = jax.lax.stop_gradient(exponents.max(0, keepdims=True))
        return variances * root**2, jnp.exp(exponents - shift) * root

    def compute_moments(self, observed: Array, noise_variance: Array) -> Moments:
        """The coefficient's posterior, if `observed` is the coefficient plus noise."""
        factors, weights = self.weigh_terms(observed, noise_variance)
        weights /= weights.sum(0, keepdims=True)
        factor = (weights * factors).sum(0)
        spread = (weights * (factors - factor[None]) ** 2).sum(0)
        # (1 − factor) / noise_variance, without cancellation.
        complement = (weights / (self.variances[:, None] + noise_variance[None])).sum(0)
        variance = factor * noise_variance + spread * observed**2
        return Moments(factor * observed, variance, factor / complement)


def build_normal_mixture(
    scale: Array, minimum: Array, maximum: Array, terms: int = TERM_COUNT
) -> NormalMixture:
    """q₀ with this `scale`, for noise variances from `minimum` and squared sizes to `maximum`.

    With 64 terms, posterior means are right to 1e-6 of the noise's standard deviation while these
    and scale² lie within a factor of 1e9.
    """
    log_scale = 2 * jnp.log(scale)
    low = jax.lax.stop_gradient(jnp.minimum(log_scale, jnp.log(minimum))) - _BELOW
    high = jax.lax.stop_gradient(jnp.maximum(log_scale, jnp.log(maximum))) + _ABOVE
    step = (high - low + _THINNING) / (terms - 1)
    nodes = step * jnp.arange(terms, dtype=scale.dtype) - _THINNING
    log_variances = low + nodes - jnp.exp(-nodes)
    widths = step * (1 + jnp.exp(-nodes))
    log_weights = _compute_log_mixing_density(log_variances - log_scale) + jnp.log(widths)
    return NormalMixture(jnp.exp(log_variances), log_weights)


def _compute_log_mixing_density(u: Array) -> Array:
    """Of the log variance u: e^u/4 · ∫ r⁴ exp(−r − r² e^u/2) dr."""
    # The mode is near 5 for a small variance and √5 e^(−u/2) for a large one.
    log_mode = jax.lax.stop_gradient(-jnp.logaddexp(-2 * _LOG_5, u - _LOG_5) / 2)
    log_rates = log_mode[None] + _RATE_OFFSETS.astype(u.dtype)[:, None]
    exponents = 5 * log_rates - jnp.exp(log_rates) - jnp.exp(2 * log_rates + u[None]) / 2
    return u + jax.nn.logsumexp(exponents, 0) + float(np.log(_RATE_STEP / 4))
