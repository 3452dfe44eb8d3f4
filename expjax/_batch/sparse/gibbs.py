"""The reference solver: Gibbs sampling over several chains at once, Rao-Blackwellised."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..._core.arrays import attach_derivatives
from ..._core.log_domain import softmax
from ..._core.products import dot
from ..host_loops import ProgressCallback, advance_in_chunks
from .coordinate import compute_coefficient_limit, run_coordinate_sweep
from .design import Coefficients
from .mixture import TERM_COUNT, NormalMixture, build_normal_mixture
from .prior import SparsityPrior
from .problem import Posterior, Problem
from .transfer import Partners, run_transfer_sweep

# Draws that are dropped. Over the first half of them, the prior narrows to its own scale.
_BURN_IN = 128
# The share of its way to the chains' estimate that the log temperature goes at each of those draws.
_ADAPTATION_RATE = 0.15
# The chains' halves agree if their means vary by less than this share of the variance: R̂ < 1.05.
_MAX_DISAGREEMENT = 0.1
# A conditional is untouched by the radius if it ends this many standard deviations short of it.
_CLEARANCE = 8.0
# Fewer terms of the mixture than usual, whose error is still far below that of sampling.
_SWEEP_TERM_COUNT = 40

Draws = Float[Array, "chains draws columns"]


class _Chains(NamedTuple):
    coef: Float[Array, "chains columns"]
    draws: Draws
    temperature: Array
    # The index of the next draw, burn-in included, and the sweeps from one draw to the next.
    draw_index: Array
    spacing: Array
    steps: Array
    is_done: Array


def sample_posterior(
    problem: Problem,
    guess: Posterior,
    key: PRNGKeyArray,
    max_sweeps: int,
    draws_shape: tuple[int, int],
    report_progress: ProgressCallback,
) -> Posterior:
    """Until the chains agree, the draws are taken again, twice as many sweeps apart.

    `draws_shape` is (chains, draws). The chains start from `guess`, and a wide prior scatters them.
    """
    chains, partners = _init_chains(problem, guess, draws_shape)
    # A sweep is bound by memory and latency, so each element counts as many operations.
    sweep_cost = 100 * draws_shape[0] * problem.design.residual_updates.size
    inputs = problem, partners, key, max_sweeps
    chains = advance_in_chunks(_advance_chains, inputs, chains, sweep_cost, report_progress)
    return _summarize_chains(problem, chains)


@jax.jit(static_argnames="draws_shape")
def _init_chains(
    problem: Problem, guess: Posterior, draws_shape: tuple[int, int]
) -> tuple[_Chains, Partners]:
    problem, guess = jax.lax.stop_gradient((problem, guess))
    origin, radius = jnp.where(guess.converged, guess.mean, 0), problem.settings.radius
    if radius is not None:
        origin *= jnp.minimum(1, 0.99 * radius / jnp.linalg.norm(origin))
    draws, zero = jnp.broadcast_to(origin, (*draws_shape, len(origin))), jnp.zeros((), int)
    temperature = jnp.where(guess.converged, guess.temperature, problem.initial_temperature)
    chains = _Chains(draws[:, 0], draws, temperature, zero, zero + 1, zero, jnp.array(False))
    return chains, Partners.from_problem(problem)


@jax.jit
def _advance_chains(
    inputs: tuple[Problem, Partners, PRNGKeyArray, Array], chains: _Chains, step_limit: Array
) -> _Chains:
    problem, partners, key, max_sweeps = inputs
    problem, draw_count = jax.lax.stop_gradient(problem), _BURN_IN + chains.draws.shape[1]

    def sample_draw(chains: _Chains) -> _Chains:
        coef, temperature = _sweep_chains(problem, partners, chains, key)
        # The burn-in writes to index 0, which the first draw that is kept overwrites.
        draws = chains.draws.at[:, jnp.maximum(chains.draw_index - _BURN_IN, 0)].set(coef)
        index, steps = chains.draw_index + 1, chains.steps + chains.spacing
        return chains._replace(
            coef=coef, draws=draws, temperature=temperature, draw_index=index, steps=steps
        )

    def run_pass(chains: _Chains) -> _Chains:
        chains = jax.lax.while_loop(
            lambda state: (state.draw_index < draw_count) & (state.steps < step_limit),
            sample_draw,
            chains,
        )
        is_complete = chains.draw_index == draw_count
        disagrees = _compute_disagreement(chains.draws).max() > _MAX_DISAGREEMENT
        is_repeated = is_complete & disagrees & (2 * chains.steps < max_sweeps)
        return chains._replace(
            draw_index=jnp.where(is_repeated, 0, chains.draw_index),
            spacing=jnp.where(is_repeated, 2, 1) * chains.spacing,
            is_done=is_complete & ~is_repeated,
        )

    return jax.lax.while_loop(
        lambda state: ~state.is_done & (state.steps < step_limit), run_pass, chains
    )


def _sweep_chains(
    problem: Problem, partners: Partners, chains: _Chains, key: PRNGKeyArray
) -> tuple[Array, Array]:
    """The coefficients and the temperature after `spacing` sweeps."""
    temperature, index = chains.temperature, chains.draw_index.astype(chains.coef.dtype)
    widening = jnp.where(chains.spacing == 1, jnp.maximum(1 - 2 * index / _BURN_IN, 0), 0)
    scale = problem.compute_scale(temperature, widening)
    mixture = _build_mixture(problem, temperature, chains.coef, widening, _SWEEP_TERM_COUNT)

    def run_sweep(offset: Array, coef: Array) -> Array:
        first, second = jax.random.split(jax.random.fold_in(key, chains.steps + offset))
        moved = run_transfer_sweep(problem, partners, temperature, scale, coef, first)
        # While the fit is poor, transfers would build large pairs that cancel, and then persist.
        coef = jnp.where(widening > 0.5, coef, moved)
        return run_coordinate_sweep(problem, mixture, temperature, coef, second)

    coef = jax.lax.fori_loop(0, chains.spacing, run_sweep, chains.coef)
    weights = jnp.full(len(coef), 1 / len(coef), coef.dtype)
    target = problem.estimate_temperature(
        *_compute_fit_statistics(problem, temperature, coef, weights)
    )
    adapted = temperature * jnp.maximum(target / temperature, 0.01) ** _ADAPTATION_RATE
    # The temperature is constant at the end of the burn-in, and for the draws that are kept.
    constant = problem.get_known_temperature(temperature)
    return coef, jnp.where(index < 0.9 * _BURN_IN, adapted, constant)


def _build_mixture(
    problem: Problem,
    temperature: Array,
    coef: Array,
    widening: Array | float = 0.0,
    terms: int = TERM_COUNT,
) -> NormalMixture:
    """With nodes out to the greatest size that a coefficient has, or could get from y alone."""
    variances = problem.compute_conditional_variances(temperature)
    maximum = (problem.settings.residual_dof / problem.squared_norms + variances).max() + (
        coef**2
    ).max()
    return build_normal_mixture(
        problem.compute_scale(temperature, widening), variances.min(), maximum, terms
    )


def _compute_fit_statistics(
    problem: Problem, temperature: Array, draws: Array, weights: Array
) -> tuple[Array, Array]:
    """The posterior mean's residual sum of squares, and its degrees of freedom."""
    mean_value = dot(weights, jax.vmap(problem.design.compute_residual_sum)(draws))
    spread = (mean_value - problem.design.compute_residual_sum(dot(weights, draws))) / (
        1 - 1 / len(draws)
    )
    return mean_value - spread, 2 * spread / temperature


def _compute_disagreement(draws: Draws) -> Array:
    """The fraction of each coefficient's variance that lies between the chains' halves."""
    chains, count, columns = draws.shape
    halves = draws[:, count % 2 :].reshape(2 * chains, count // 2, columns)
    variance = draws.var((0, 1))
    return halves.mean(1).var(0, ddof=1) / jnp.where(variance == 0, 1, variance)


def _compute_draw_weights(problem: Problem, temperature: Array, draws: Array) -> Array:
    """The draws are constants. These weights carry the derivative of the posterior's density, so
    that the derivative of a mean is its covariance with the score."""
    log_densities = SparsityPrior(problem.compute_scale(temperature)).log_density(draws)
    log_densities = log_densities.astype(draws.dtype)
    log_densities -= jax.vmap(problem.design.compute_residual_sum)(draws) / temperature
    return softmax(log_densities - jax.lax.stop_gradient(log_densities))


def _attach_temperature_derivative(problem: Problem, temperature: Array, draws: Array) -> Array:
    """`temperature`, moving as the solution of the equation that defines it does."""

    def compute_target(temperature: Array) -> Array:
        weights = _compute_draw_weights(problem, temperature, draws)
        return problem.estimate_temperature(
            *_compute_fit_statistics(problem, temperature, draws, weights)
        )

    value, slope = jax.jvp(compute_target, (temperature,), (jnp.ones_like(temperature),))
    return attach_derivatives(temperature, value / (1 - jax.lax.stop_gradient(slope)))


@jax.jit
def _summarize_chains(problem: Problem, run: _Chains) -> Posterior:
    design, (chains, _, columns) = problem.design, run.draws.shape
    draws = run.draws.reshape(-1, columns)
    if problem.settings.radius is not None:
        # Equal to the draws, but they stretch with the radius.
        draws *= problem.settings.radius / jax.lax.stop_gradient(problem.settings.radius)
    temperature = _attach_temperature_derivative(problem, run.temperature, draws)
    mixture = _build_mixture(problem, temperature, draws)
    noise_variances = problem.compute_conditional_variances(temperature)

    def compute_conditional_moments(coef: Coefficients) -> tuple[Coefficients, Coefficients]:
        observed = (
            coef
            + design.compute_correlations(design.compute_residual(coef)) / problem.squared_norms
        )
        means, variances, _ = mixture.compute_moments(observed, noise_variances)
        usable = problem.is_varying
        if problem.settings.radius is not None:
            limits = compute_coefficient_limit(problem.settings.radius, (coef**2).sum(), coef)
            usable &= jnp.abs(observed) + _CLEARANCE * jnp.sqrt(noise_variances) < limits
        return jnp.where(usable, means, coef), jnp.where(usable, variances, 0)

    means, variances = jax.lax.map(jax.checkpoint(compute_conditional_moments), draws)
    weights = _compute_draw_weights(problem, temperature, draws)
    mean = dot(weights, means)
    variance = dot(weights, variances + (means - mean[None]) ** 2)
    chain_means = jax.lax.stop_gradient(means).reshape(chains, -1, columns).mean(1)
    is_mixed = _compute_disagreement(run.draws) <= _MAX_DISAGREEMENT
    return Posterior(
        mean=mean,
        variance=variance,
        degrees_of_freedom=_compute_fit_statistics(problem, temperature, draws, weights)[1],
        temperature=temperature,
        converged=is_mixed.all(),
        unconverged_columns=~is_mixed,
        steps=run.steps,
        monte_carlo_error=chain_means.std(0, ddof=1) / chains**0.5,
    )
