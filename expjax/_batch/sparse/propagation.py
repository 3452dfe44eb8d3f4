"""Expectation propagation: each coefficient's prior is replaced by a centred normal *site*.

The data and all other sites give a normal estimate of a coefficient, its *cavity*. At a fixed
point, a site with its cavity gives the mean that the true prior would. Sites that also match the
variance are closer to the posterior, but often oscillate on correlated columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..fixed_point import Iteration, advance_iteration, attach_implicit_derivative, init_iteration
from ..host_loops import ProgressCallback, advance_in_chunks
from .design import Conditioned
from .mixture import Moments
from .problem import Normals, Problem

ANNEALING_STEPS = 8
_DAMPING = 0.7
# In the logarithm of a variance.
_MAX_STEP = 2.0
# Only the sites of nearly equal columns are damped further, by at most this factor.
_COLLINEARITY_POWER, _MAX_GAIN = 6, 100.0
# The rounding error that reaches the sites, in units of that of y.
_ROUNDING_FACTOR = 100.0


class Sites(NamedTuple):
    """The means of `prior` are zero, except where `Problem.build_normal_prior` shifts them.

    The iteration holds the variances before their cap, and derives the shifts from those.
    """

    prior: Normals
    temperature: Array

    def to_vector(self) -> Array:
        means, variances = self.prior
        return jnp.concatenate([means, jnp.log(jnp.append(variances, self.temperature))])

    @staticmethod
    def from_vector(vector: Array) -> "Sites":
        count = len(vector) // 2
        return Sites(Normals(vector[:count], jnp.exp(vector[count:-1])), jnp.exp(vector[-1]))


class Marginals(NamedTuple):
    cavities: Normals
    moments: Moments
    degrees_of_freedom: Array
    conditioned: Conditioned


class StoppingRule(NamedTuple):
    tolerance: Array
    annealing_steps: Array
    max_steps: Array


class Propagation(NamedTuple):
    iteration: Iteration
    steps: Array
    is_done: Array


def init_propagation(sites: Sites) -> Propagation:
    iteration = init_iteration(jax.lax.stop_gradient(sites.to_vector()))
    return Propagation(iteration, iteration.steps, jnp.array(False))


def run_propagation(
    problem: Problem, state: Propagation, rule: StoppingRule, report_progress: ProgressCallback
) -> Propagation:
    column_count, rank = problem.design.residual_updates.shape
    step_cost = 4 * column_count * rank**2
    return advance_in_chunks(
        _advance_propagation, (problem, rule), state, step_cost, report_progress
    )


@jax.jit
def _advance_propagation(
    inputs: tuple[Problem, StoppingRule], state: Propagation, step_limit: Array
) -> Propagation:
    """The prior starts wide and narrows, so that no coefficient is excluded too early."""
    problem, (tolerance, annealing_steps, max_steps) = jax.lax.stop_gradient(inputs)

    def update_annealed(vector: Array, steps: Array, step_size: Array) -> tuple[Array, Array]:
        widening = jnp.maximum(annealing_steps - steps, 0).astype(vector.dtype) / ANNEALING_STEPS
        target, units = _update_sites(vector, problem, widening, step_size)
        # With a tiny noise level, the rounding of y alone moves the sites, but not the temperature.
        rounding = _ROUNDING_FACTOR * jnp.finfo(vector.dtype).eps * jnp.exp(-vector[-1] / 2)
        return target, units.at[:-1].multiply(jnp.maximum(rounding / tolerance, 1))

    step_limit = jnp.minimum(step_limit, max_steps)
    iteration = advance_iteration(
        update_annealed, state.iteration, tolerance, annealing_steps, step_limit
    )
    is_done = ~(iteration.error > tolerance) | (iteration.steps >= max_steps)
    return Propagation(iteration, iteration.steps, is_done)


def get_sites(problem: Problem, state: Propagation) -> Sites:
    """The fixed point, with its implicit derivative in `problem`."""
    vector = attach_implicit_derivative(_update_sites, state.iteration.point, problem)
    prior, temperature = _cap_sites(problem, Sites.from_vector(vector))
    # The iteration only approaches a given temperature, and just below it there is no guarantee.
    return Sites(prior, problem.get_known_temperature(temperature))


def find_moving_columns(state: Propagation, tolerance: Array) -> Array:
    """A mask of the sites whose variance changed by more than `tolerance` in the last step."""
    moves = state.iteration.moves[0]
    is_moving = ~(jnp.abs(moves[len(moves) // 2 : -1]) <= tolerance)
    return is_moving & ~(state.iteration.error <= tolerance)


def compute_marginals(problem: Problem, sites: Sites, widening: Array | float = 0.0) -> Marginals:
    cavities, conditioned = problem.compute_cavities(*sites)
    moments = problem.compute_moments(cavities, problem.compute_scale(sites.temperature, widening))
    # Stein's count. The trace omits the cost of selecting the coefficients.
    divergence = _compute_shrinkage(cavities, moments).sum(where=problem.is_varying)
    divergence += compute_selection_dof(problem, cavities, moments)
    limit = (problem.settings.residual_dof + conditioned.trace) / 2
    return Marginals(cavities, moments, jnp.clip(divergence, conditioned.trace, limit), conditioned)


def compute_selection_dof(problem: Problem, cavities: Normals, moments: Moments) -> Array:
    """The degrees of freedom that the sites add by depending on the data."""
    excess = moments.variance / cavities.variances - _compute_shrinkage(cavities, moments)
    gains = _estimate_feedback_gains(problem, cavities, moments)
    return (excess / (1 + gains)).sum(where=problem.is_varying)


def _compute_shrinkage(cavities: Normals, moments: Moments) -> Array:
    return moments.equivalent_variance / (moments.equivalent_variance + cavities.variances)


def _update_sites(
    vector: Array, problem: Problem, widening: Array | float = 0.0, step_size: Array | float = 1.0
) -> tuple[Array, Array]:
    """Move all sites toward their targets at once. Also returns a unit for each coordinate."""
    uncapped, damping = Sites.from_vector(vector), _DAMPING * step_size
    prior, _ = sites = _cap_sites(problem, uncapped)
    cavities, moments, degrees_of_freedom, conditioned = compute_marginals(problem, sites, widening)
    # The further a variance is above its cap, the less it affects the fit.
    excess = jnp.where(problem.is_shrunk, uncapped.prior.variances / prior.variances, 1)
    gains = _estimate_feedback_gains(problem, cavities, moments) * 2 / (1 + excess)
    factors = jnp.append(1 / (1 + jax.lax.stop_gradient(gains)), 1)
    targets = jnp.append(
        jnp.where(problem.is_shrunk, moments.equivalent_variance, prior.variances),
        problem.estimate_temperature(conditioned.residual_sum, degrees_of_freedom),
    )
    logs = vector[len(gains) :]
    logs += damping * factors * jnp.clip(jnp.log(targets) - logs, -_MAX_STEP, _MAX_STEP)

    # The means follow the damped variances, since the targets of equal columns oscillate.
    coef = prior.means + prior.variances * conditioned.score
    means = problem.build_normal_prior(jnp.exp(logs[:-1]), coef, jnp.exp(logs[-1])).means
    means = prior.means + step_size * (means - prior.means)
    mean_units = (prior.variances + cavities.variances) / jnp.sqrt(cavities.variances)
    return jnp.append(means, logs), jnp.append(mean_units, factors * jnp.append(excess, 1))


def _cap_sites(problem: Problem, sites: Sites) -> Sites:
    (means, variances), temperature = sites
    capped = problem.build_normal_prior(variances, means, temperature).variances
    return Sites(Normals(means, capped), temperature)


def _estimate_feedback_gains(problem: Problem, cavities: Normals, moments: Moments) -> Array:
    """How strongly the sites of nearly equal columns oppose a change of a site's log variance.

    A wider site widens their cavities, which narrows their sites, and so its own cavity.
    """
    # Relative to a typical column, since a fit that interpolates inflates all the cavities.
    inflation = cavities.variances * problem.squared_norms
    typical = jnp.exp(jnp.log(inflation).mean(where=problem.is_varying))
    collinearity = jnp.where(inflation > typical, 1 - typical / inflation, 0)
    ratios = moments.equivalent_variance / cavities.variances
    shrinkage = _compute_shrinkage(cavities, moments)
    slopes = (moments.variance / cavities.variances / shrinkage - 1) * (1 + ratios) / 2 - 1
    return jnp.where(
        problem.is_shrunk, collinearity**_COLLINEARITY_POWER * jnp.clip(slopes, 0, _MAX_GAIN), 0
    )
