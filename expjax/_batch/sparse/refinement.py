"""EP with sites that also match variances, which is the closer to a posterior if it converges."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..fixed_point import advance_iteration, attach_implicit_derivative, init_iteration
from .experts import Candidates, ExpertFit
from .problem import Normals, OptionalValue, Problem
from .propagation import Sites, compute_marginals

_DAMPING, _MAX_STEPS = 0.8, 60
# A site's precision, relative to its cavity's. Exact matching would sometimes make it negative.
_MIN_PRECISION = 0.3
# In the logarithm of a variance.
_MAX_STEP = 2.0


@jax.jit
def refine_fit(candidates: Candidates, sites: Sites, fit: ExpertFit, tolerance: Array) -> ExpertFit:
    """`fit` is kept unless EP converges within a standard deviation of it, and so in its mode."""
    system, posterior = candidates.system, candidates.posterior
    temperature = OptionalValue(sites.temperature, jnp.array(True))
    problem = eqx.tree_at(lambda each: each.settings.temperature, system.problem, temperature)
    fixed, start = jax.lax.stop_gradient((problem, sites.to_vector()))
    iteration = advance_iteration(
        lambda vector, _, step_size: _update_sites(vector, fixed, step_size),
        init_iteration(start),
        jnp.asarray(tolerance, start.dtype),
        jnp.array(0),
        jnp.array(_MAX_STEPS),
    )
    is_converged = iteration.error <= tolerance
    point = jnp.where(is_converged, iteration.point, start)
    refined = Sites.from_vector(attach_implicit_derivative(_update_sites, point, problem))
    mean = compute_marginals(problem, refined).moments.mean
    is_near = ((mean - fit.coef) ** 2 <= posterior.variance).all(where=problem.is_varying)
    coef = jnp.where(is_converged & is_near & problem.is_varying, mean, fit.coef)
    loss = problem.design.compute_residual_sum(coef)
    return fit._replace(coef=coef, intercept=system.compute_intercept(coef), loss=loss)


def _update_sites(
    vector: Array, problem: Problem, step_size: Array | float = 1.0
) -> tuple[Array, Array]:
    """Move all sites toward their targets at once. Also returns a unit for each coordinate."""
    temperature, damping = problem.settings.temperature.value, _DAMPING * step_size
    prior = Sites.from_vector(vector).prior
    cavities, moments, *_ = compute_marginals(problem, Sites(prior, temperature))
    precisions = 1 / moments.variance - 1 / cavities.variances
    precisions = jnp.maximum(precisions, _MIN_PRECISION / cavities.variances)
    growth = jnp.clip(-jnp.log(precisions * prior.variances), -_MAX_STEP, _MAX_STEP)
    # Short steps slow the variances more than the means, which damps their joint oscillation.
    variances = prior.variances * jnp.exp(damping * step_size * growth)

    totals = prior.variances + cavities.variances
    current = prior.means + prior.variances / totals * (cavities.means - prior.means)
    # A site that is still too narrow understates the others' response, so its mean would overshoot.
    means = current + damping * jnp.minimum(variances * precisions, 1) * (moments.mean - current)
    means -= variances * (cavities.means - means) / cavities.variances
    units = jnp.ones_like(vector).at[: len(means)].set(totals / jnp.sqrt(cavities.variances))
    return Sites(Normals(means, variances), temperature).to_vector(), units
