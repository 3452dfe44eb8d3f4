"""Experts with different priors, their exponential weights, and the debiased estimate.

Each expert is a posterior mean under normal priors, whose variances are derived from the pilot.
"""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.products import dot
from .design import Coefficients, Covariance
from .likelihoods import compute_held_out_deviance, expand_logistic_loss
from .neighbours import Neighbours
from .pilot import Pilot
from .problem import Normals, Posterior
from .propagation import compute_selection_dof
from .sample import Sample, System, WorkingResponses, build_system

EXPERT_NAMES = "sparse", "correlated", "smooth", "wide", "warm", "ridge", "weak_ridge"
# The sparse expert's risk estimate omits its choices among correlated columns. Without such
# choices the correlated expert equals it, so that one takes most of their prior weight.
_LOG_PRIOR = -3.5, 0.0, -2.5, 0.5, -1.5, 0.0, 0.0
# The scale and the temperature of the wide and warm experts, relative to the pilot's.
_WIDE_RATIOS = (4.0, 1.0), (8.0, 2.0)
# The prior variances of the correlated and smooth experts, relative to the smoothed squares.
_CORRELATED_VARIANCE, _SMOOTH_VARIANCE = 0.11, 0.2
# The ridge experts' prior ratios of signal variance to noise variance.
_SIGNAL_TO_NOISE, _LOGISTIC_SIGNAL_TO_NOISE = (1.0, 8.0), (6.0, 150.0)
# In units of σ². The estimate of the deviance is the noisier one.
_RISK_TEMPERATURE, _LOGISTIC_RISK_TEMPERATURE = 4.0, 12.0
_NEWTON_STEPS = 10
# Columns replace each other above this similarity: in the estimate, and in the intervals.
_MIN_SIMILARITY, _MIN_INTERVAL_SIMILARITY = 0.3, 0.0
# In units of σ². Above the Bayes temperature of 2, intervals allow for unlikely replacements too.
_INTERVAL_TEMPERATURE = 8.0
# In units of σ/√tr XᵀX. Intervals allow for the weak effects that this prior admits.
_INTERVAL_SCALE = 4.0


class Expert(NamedTuple):
    """`variances` are for a noise variance of half the pilot's temperature.

    `selection_dof` is the degrees of freedom that choosing `variances` from the data has cost.
    """

    variances: Coefficients
    selection_dof: Float[Array, ""]


class ExpertFit(NamedTuple):
    """`loss` + 2σ² · `degrees_of_freedom` estimates the risk: squared error, or deviance."""

    coef: Coefficients
    intercept: Float[Array, ""]
    loss: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]

    def predict(self, x: Array) -> Array:
        return self.intercept + dot(x, self.coef)

    @staticmethod
    @jax.jit
    def from_posterior(system: System, posterior: Posterior) -> "ExpertFit":
        coef = posterior.mean
        loss = system.problem.design.compute_residual_sum(coef)
        return ExpertFit(coef, system.compute_intercept(coef), loss, posterior.degrees_of_freedom)


class Candidates(NamedTuple):
    """The experts, in the order of `EXPERT_NAMES`, and what they were derived from.

    Attributes:
        posterior: The pilot's.
        interval_variances: The prior variances under which the estimate is debiased, at least.
    """

    experts: tuple[Expert, ...]
    system: System
    posterior: Posterior
    interval_variances: Coefficients


class Inference(NamedTuple):
    """The aggregate, and the debiased estimates and posterior covariance around it."""

    fit: ExpertFit
    expert_weights: Float[Array, " experts"]
    residual_sum: Float[Array, ""]
    noise_variance: Float[Array, ""]
    debiased: Normals
    posterior_variances: Coefficients
    covariance: Covariance
    x_centre: Coefficients
    intercept_variance: Float[Array, ""]
    remaining_dof: Float[Array, ""]


@jax.jit(static_argnames="leader_count")
def build_candidates(sample: Sample, pilot: Pilot, leader_count: int) -> Candidates:
    system = build_system(sample, pilot.responses)
    problem, temperature = system.problem, pilot.sites.temperature
    scale = problem.compute_scale(temperature)

    def build_expert(scale: Array, temperature_ratio: Array) -> tuple[Expert, Normals]:
        """The sites that one step of EP gives under other hyperparameters, and their moments."""
        cavities = Normals(pilot.cavities.means, temperature_ratio * pilot.cavities.variances)
        mean, variance, site_variances = moments = problem.compute_moments(cavities, scale)
        selection_dof = compute_selection_dof(problem, cavities, moments)
        return Expert(site_variances / temperature_ratio, selection_dof), Normals(mean, variance)

    # Intervals have their own hyperparameters, since a given prior may shrink real effects away.
    noise_variance = problem.settings.noise_variance.get_value(temperature)
    interval_scale = _INTERVAL_SCALE * jnp.sqrt(noise_variance / sample.total_square)
    interval_ratio = noise_variance / temperature
    factors, ratios = jnp.array([(1.0, 1.0), *_WIDE_RATIOS], scale.dtype).T
    hyperparameters = (
        jnp.append(factors * scale, interval_scale),
        jnp.append(ratios, interval_ratio),
    )
    stacked = jax.vmap(build_expert)(*hyperparameters)
    (sparse, (coef, variance)), (wide, _), (warm, _), (interval, (interval_coef, _)) = (
        jax.tree.map(operator.itemgetter(index), stacked) for index in range(len(ratios) + 1)
    )
    neighbours = Neighbours.from_fit(problem, coef, leader_count)
    replacements = neighbours.compute_replacement_kernel(temperature, _MIN_SIMILARITY)
    shared = neighbours.spread_variances(replacements, sparse.variances)
    clustering = neighbours.compute_clustering(coef)
    kernel = neighbours.compute_smoothing_kernel()
    unclustered = neighbours.spread_variances(kernel, _SMOOTH_VARIANCE * coef**2)
    smoothed = neighbours.spread_variances(kernel, _CORRELATED_VARIANCE * clustering * coef**2)
    # In a cluster, the smoothed variance replaces all of a site's but a squared standard error.
    excess = jnp.maximum(shared - temperature / problem.squared_norms, 0)
    ridge_variance = temperature / 2 * sample.weights.sum() / sample.total_square
    experts = (
        sparse._replace(variances=shared),
        sparse._replace(variances=smoothed + shared - clustering * excess),
        sparse._replace(variances=unclustered + scale**2 / 2),
        *(
            each._replace(variances=neighbours.spread_variances(replacements, each.variances))
            for each in (wide, warm)
        ),
        *(
            Expert(jnp.full_like(coef, ratio * ridge_variance), jnp.zeros_like(scale))
            for ratio in (_LOGISTIC_SIGNAL_TO_NOISE if sample.is_logistic else _SIGNAL_TO_NOISE)
        ),
    )

    # The variance of a Bernoulli indicator of which column has each leader's effect.
    indicator_variances = replacements * (1 - replacements) * neighbours.squared_ratios
    variance += dot(coef[neighbours.leaders] ** 2, indicator_variances)
    posterior = Posterior(
        mean=coef,
        variance=jnp.where(problem.is_varying, variance, 0),
        degrees_of_freedom=(variance / pilot.cavities.variances).sum(where=problem.is_varying),
        temperature=temperature,
        converged=pilot.converged,
        unconverged_columns=pilot.unconverged_columns,
        steps=pilot.steps,
        monte_carlo_error=jnp.zeros_like(coef),
    )

    alternatives = neighbours.compute_replacement_kernel(
        _INTERVAL_TEMPERATURE * noise_variance, _MIN_INTERVAL_SIMILARITY
    )
    spread = neighbours.spread_variances(alternatives, interval_coef**2) / (2 * interval_ratio)
    return Candidates(experts, system, posterior, jnp.maximum(interval.variances, spread))


@jax.jit
def fit_expert(
    sample: Sample, responses: WorkingResponses, candidates: Candidates, expert: Expert
) -> ExpertFit:
    pilot_coef, temperature = candidates.posterior.mean, candidates.posterior.temperature

    def solve_system(system: System) -> tuple[ExpertFit, Covariance]:
        prior = system.problem.build_normal_prior(expert.variances, pilot_coef, temperature)
        conditioned = system.problem.design.condition(*prior, temperature / 2)
        coef = prior.means + prior.variances * conditioned.score
        degrees_of_freedom = conditioned.trace + expert.selection_dof
        intercept = system.compute_intercept(coef)
        fit = ExpertFit(coef, intercept, conditioned.residual_sum, degrees_of_freedom)
        return fit, conditioned.covariance

    if not sample.is_logistic:
        return solve_system(candidates.system)[0]

    def run_newton_step(responses: WorkingResponses, _: None) -> tuple[WorkingResponses, None]:
        fit = solve_system(build_system(sample, responses))[0]
        return expand_logistic_loss(sample, responses, fit.predict(sample.x)), None

    responses, _ = jax.lax.scan(run_newton_step, responses, length=_NEWTON_STEPS)
    system = build_system(sample, responses)
    fit, covariance = solve_system(system)
    variances = system.compute_predictor_variances(sample.x, covariance, temperature)
    deviance = compute_held_out_deviance(sample, responses, fit.predict(sample.x), variances)
    return fit._replace(loss=deviance + 2 * (expert.selection_dof - fit.degrees_of_freedom))


@jax.jit
def aggregate_experts(
    sample: Sample, responses: WorkingResponses, candidates: Candidates, fits: list[ExpertFit]
) -> Inference:
    """`fits` are those of the first experts. Weights are ∝ prior · exp(−risk / temperature)."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *fits)
    system, posterior, count = candidates.system, candidates.posterior, len(fits)
    log_prior = jnp.array(_LOG_PRIOR[:count], stacked.loss.dtype)
    temperature = _LOGISTIC_RISK_TEMPERATURE if sample.is_logistic else _RISK_TEMPERATURE
    weights = jax.nn.softmax(log_prior - _estimate_risks(system, stacked) / temperature)
    fit = jax.tree.map(lambda values: dot(weights, values), stacked)
    if sample.is_logistic:
        predictor = fit.predict(sample.x)
        responses = expand_logistic_loss(sample, responses._replace(predictor=predictor), predictor)
        system = build_system(sample, responses)

    problem = system.problem
    residual_sum = problem.design.compute_residual_sum(fit.coef)
    noise_variance = problem.estimate_noise_variance(residual_sum, fit.degrees_of_freedom)
    variances = candidates.interval_variances
    if count > 1:
        mixture = dot(weights, jnp.stack([each.variances for each in candidates.experts[:count]]))
        variances = jnp.maximum(variances, mixture)
    # At the Bayes temperature 2σ², with the same ratios of prior variance to noise variance.
    variances *= 2 * noise_variance / posterior.temperature
    prior = problem.build_normal_prior(variances, fit.coef, 2 * noise_variance)
    debiased, conditioned = problem.compute_cavities(prior, 2 * noise_variance)
    posterior_variances = 1 / (1 / prior.variances + 1 / debiased.variances)
    return Inference(
        fit=fit,
        expert_weights=weights,
        residual_sum=residual_sum,
        noise_variance=noise_variance,
        debiased=debiased,
        posterior_variances=jnp.where(problem.is_varying, posterior_variances, 0),
        covariance=conditioned.covariance,
        x_centre=system.x_centre,
        intercept_variance=system.intercept_variance,
        remaining_dof=problem.compute_remaining_dof(fit.degrees_of_freedom),
    )


def _estimate_risks(system: System, fits: ExpertFit) -> Array:
    """Over σ², up to a constant: SURE or AIC if σ is known, and otherwise the logarithm of GCV."""
    settings = system.problem.settings
    stein_risks = fits.loss / settings.noise_variance.value + 2 * fits.degrees_of_freedom
    remaining_dof = system.problem.compute_remaining_dof(fits.degrees_of_freedom)
    variances = system.problem.estimate_noise_variance(fits.loss, fits.degrees_of_freedom)
    log_gcv = settings.residual_dof * jnp.log(variances / remaining_dof)
    return jnp.where(settings.noise_variance.is_given, stein_risks, log_gcv)
