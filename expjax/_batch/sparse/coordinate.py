"""One Gibbs sweep: each coefficient is drawn from its exact law, given the others."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..._core.products import dot
from .mixture import NormalMixture
from .problem import Problem
from .truncated_normal import compute_log_mass, compute_truncated_quantile


def run_coordinate_sweep(
    problem: Problem, mixture: NormalMixture, temperature: Array, coef: Array, key: PRNGKeyArray
) -> Array:
    """`coef` is [chains, columns]."""
    design, is_varying, squared_norms, radius = (
        problem.design,
        problem.is_varying,
        problem.squared_norms,
        problem.settings.radius,
    )
    noise_variances = problem.compute_conditional_variances(temperature)
    term_key, size_key = jax.random.split(key)
    running_sum = np.tri(len(mixture.variances), dtype=coef.dtype)
    uniform = functools.partial(jax.random.uniform, shape=coef.T.shape, dtype=coef.dtype)
    if radius is None:
        sizes = jax.random.normal(size_key, coef.T.shape, coef.dtype)
    else:
        sizes = uniform(size_key)

    def sample_coefficient(
        carry: tuple[Array, Array], inputs: tuple[Array, ...]
    ) -> tuple[tuple, Array]:
        (residuals, squared_radius), (column, old, choice, size) = carry, inputs
        correlations = jax.vmap(design.compute_correlation, (0, None))(residuals, column)
        observed, noise_variance = (
            old + correlations / squared_norms[column],
            noise_variances[column],
        )
        factors = mixture.variances / (mixture.variances + noise_variance)
        spreads = jnp.sqrt(factors * noise_variance)

        def sample_term(log_masses: Array | None) -> tuple[Array, Array]:
            sums = dot(
                running_sum, mixture.weigh_terms(observed, noise_variance[None], log_masses)[1]
            )
            term = (sums[:-1] < (choice * sums[-1])[None]).sum(0)
            return factors[term] * observed, spreads[term]

        if radius is None:
            centre, spread = sample_term(None)
            new = centre + spread * size
        else:
            limit = compute_coefficient_limit(radius, squared_radius, old)
            masses = compute_log_mass(limit[None], jnp.outer(factors, observed), spreads[:, None])
            new = compute_truncated_quantile(limit, *sample_term(masses), size)
        new = jnp.where(is_varying[column], new, 0)
        residuals -= jnp.outer(new - old, design.residual_updates[column])
        return (residuals, squared_radius + new**2 - old**2), new

    _, new = jax.lax.scan(
        sample_coefficient,
        (jax.vmap(design.compute_residual)(coef), (coef**2).sum(1)),
        (jnp.arange(len(is_varying)), coef.T, uniform(term_key), sizes),
    )
    return new.T


def compute_coefficient_limit(radius: Array, squared_radius: Array, coef: Array) -> Array:
    """How large a coefficient may be, given the others."""
    minimum = jnp.finfo(coef.dtype).eps * radius**2
    return jnp.sqrt(jnp.maximum(radius**2 - squared_radius + coef**2, minimum))
