"""The distance of Brownian motion from its start at time t, sampled exactly by rejection.

The density of r is a normal one, of mean 2ρt and variance 2t, times a factor whose logarithm is
concave. A tangent to that logarithm at the mode gives a normal envelope, and about 70% or more of
its proposals are accepted.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .heat.rank_one import RankOneHeat

_MAX_ROUNDS = 100


def sample_distance(heat: RankOneHeat, key: PRNGKeyArray, t: Array) -> Array:
    return _attach_flow_derivative(
        heat, t, _sample_by_rejection(heat, key, jax.lax.stop_gradient(t))
    )


def compute_log_concave_factor(heat: RankOneHeat, t: Array, r: Array) -> Array:
    """Up to a constant that depends on t."""
    volume = (heat.dimension - 1) * jnp.log(-jnp.expm1(-2 * r))
    return volume + heat.m_2alpha * jnp.log1p(jnp.exp(-2 * r)) + heat.compute_log_excess(t, r, jnp)


def _sample_by_rejection(heat: RankOneHeat, key: PRNGKeyArray, t: Array) -> Array:
    log_factor = functools.partial(compute_log_concave_factor, heat, t)

    def compute_tangent(r: Array) -> tuple[Array, Array, Array]:
        """Its height and slope, and the mean of the envelope that it gives."""
        height, slope = jax.jvp(log_factor, (r,), (jnp.ones_like(r),))
        return height, slope, 2 * t * (heat.rho + slope)

    # The mode is the mean of its own envelope. Each step takes two thirds off the distance to it.
    mode = jax.lax.fori_loop(
        0,
        math.ceil(math.log(heat.dimension) / 2),
        lambda _, r: (r + 2 * compute_tangent(r)[2]) / 3,
        jnp.hypot(2 * heat.rho * t, jnp.sqrt(2 * (heat.dimension - 1) * t)),
    )
    height, slope, mean = compute_tangent(mode)

    def propose_samples(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        samples, is_pending, count = state
        normal_key, uniform_key = jax.random.split(jax.random.fold_in(key, count))
        r = mean + jnp.sqrt(2 * t) * jax.random.normal(normal_key, t.shape, t.dtype)
        acceptance_probability = jnp.exp(log_factor(abs(r)) - height - slope * (r - mode))
        kept = (
            is_pending
            & (r > 0)
            & (jax.random.uniform(uniform_key, t.shape, t.dtype) < acceptance_probability)
        )
        return jnp.where(kept, r, samples), is_pending & ~kept, count + 1

    samples, _, _ = jax.lax.while_loop(
        lambda state: state[1].any() & (state[2] < _MAX_ROUNDS),
        propose_samples,
        (jnp.full_like(t, jnp.nan), jnp.isfinite(mean), jnp.int32(0)),
    )
    return samples


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_flow_derivative(heat: RankOneHeat, t: Array, r: Array) -> Array:
    """r, moving with t so as to keep its quantile. By the heat equation, dr/dt = −∂ log h/∂r."""
    return r


@_attach_flow_derivative.defjvp
def _compute_flow_jvp(
    heat: RankOneHeat, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    t, r = primals[0], _attach_flow_derivative(heat, *primals)
    _, slope = jax.jvp(lambda r: heat.compute_log_correction(t, r * r), (r,), (jnp.ones_like(r),))
    return r, (r / (2 * t) - slope) * tangents[0]
