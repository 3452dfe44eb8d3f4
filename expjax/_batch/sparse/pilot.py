"""The pilot fit: rounds of EP, between which rows are reweighted and columns are screened.

On a large design EP runs on a *working set* of columns. Under the default prior, the other columns
have negligible coefficients, which is checked after each round.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._core.arrays import select_tree
from ..._core.products import dot
from ..host_loops import ProgressCallback, repeat_until_done
from .likelihoods import downweight_outliers, expand_logistic_loss, init_responses
from .mixture import build_normal_mixture
from .problem import Normals
from .propagation import (
    ANNEALING_STEPS,
    Marginals,
    Propagation,
    Sites,
    StoppingRule,
    compute_marginals,
    find_moving_columns,
    get_sites,
    init_propagation,
    run_propagation,
)
from .sample import Sample, System, WorkingResponses, build_system, centre_columns

_MAX_GAUSSIAN_ROUNDS, _MAX_LOGISTIC_ROUNDS = 5, 30
_ANNEALED_ROUNDS = 3
# The damping of logistic rounds is multiplied by the second factor whenever a change is reversed.
_LOGISTIC_DAMPING, _DAMPING_DECREASE = 0.5, 0.7
# On the change of a fitted probability, and of an outlier's weight, from one round to the next.
_PROBABILITY_TOLERANCE, _WEIGHT_TOLERANCE = 2e-3, 0.1
# A column must be in the working set if its posterior mean exceeds this fraction of its cavity's.
_MAX_EXCLUDED_SHRINKAGE = 0.05


class Pilot(NamedTuple):
    """The state between rounds. Arrays over columns cover all columns.

    Attributes:
        working_set: The indices of the columns that the next round fits.
        is_covered: Whether the last working set had every column that it needed.
        change: Of each fitted probability, in the last round of a logistic fit.
    """

    responses: WorkingResponses
    working_set: Int[Array, " size"]
    sites: Sites
    cavities: Normals
    converged: Bool[Array, ""]
    unconverged_columns: Bool[Array, " columns"]
    is_covered: Bool[Array, ""]
    steps: Int[Array, ""]
    rounds: Int[Array, ""]
    change: Float[Array, " rows"]
    damping: Float[Array, ""]
    is_done: Bool[Array, ""]


def fit_pilot(
    sample: Sample,
    working_set_size: int,
    is_robust: bool,
    tolerance: float,
    max_steps: int,
    report_progress: ProgressCallback,
) -> Pilot:
    """If the working set proves too small, the fit is repeated on all columns."""
    column_count = sample.x.shape[1]

    def run_round(pilot: Pilot) -> Pilot:
        system, state, rule = _start_round(sample, pilot, tolerance, max_steps)
        state = run_propagation(system.problem, state, rule, report_progress)
        return _finish_round(sample, pilot, system, state, rule, is_robust)

    def run_rounds(size: int, steps: Array | int) -> Pilot:
        max_rounds = _MAX_GAUSSIAN_ROUNDS if is_robust or size < column_count else 1
        max_rounds = _MAX_LOGISTIC_ROUNDS if sample.is_logistic else max_rounds
        return repeat_until_done(run_round, sample, _init_pilot(sample, steps, size), max_rounds)

    pilot = run_rounds(working_set_size, 0)
    if working_set_size == column_count:
        return pilot

    def refit_all_columns(screened: Pilot) -> Pilot:
        refitted = run_rounds(column_count, screened.steps)
        return refitted._replace(working_set=screened.working_set)

    is_done = pilot.is_covered | (pilot.steps >= max_steps) | ~sample.is_valid
    return repeat_until_done(refit_all_columns, sample, pilot._replace(is_done=is_done), 1)


@jax.jit(static_argnames="size")
def _init_pilot(sample: Sample, steps: Array, size: int) -> Pilot:
    responses, zeros = init_responses(sample), jnp.zeros_like(sample.x[0])
    weights = sample.weights * responses.precisions
    x, _ = centre_columns(sample, sample.x, weights)
    y, _ = centre_columns(sample, responses.values[:, None], weights)
    squared_norms = (x**2).sum(0)
    priorities = dot(y[:, 0], x) ** 2 / jnp.where(squared_norms > 0, squared_norms, 1)
    prior, false = Normals(zeros, zeros + 1), jnp.array(False)
    return Pilot(
        responses=responses,
        working_set=_select_columns(sample, priorities, size),
        sites=Sites(prior, jnp.ones_like(sample.total_square)),
        cavities=prior,
        converged=false,
        unconverged_columns=zeros > 0,
        is_covered=false,
        steps=jnp.zeros((), int) + steps,
        rounds=jnp.zeros((), int),
        change=jnp.zeros_like(weights),
        damping=jnp.full((), _LOGISTIC_DAMPING, zeros.dtype),
        is_done=false,
    )


def _select_columns(sample: Sample, priorities: Array, size: int) -> Array:
    if size == len(priorities):
        return jnp.arange(size)
    priorities = jnp.where(sample.is_shrunk, jax.lax.stop_gradient(priorities), jnp.inf)
    return jnp.sort(jnp.argsort(-priorities)[:size])


def _get_column_index(sample: Sample, pilot: Pilot) -> Array | slice:
    """A slice of all columns needs no copy."""
    return slice(None) if len(pilot.working_set) == sample.x.shape[1] else pilot.working_set


@jax.jit
def _start_round(
    sample: Sample, pilot: Pilot, tolerance: Array, max_steps: Array
) -> tuple[System, Propagation, StoppingRule]:
    columns = _get_column_index(sample, pilot)
    system = build_system(sample, pilot.responses, columns)
    problem, zeros = system.problem, jnp.zeros_like(system.x_centre)
    variance = sample.settings.residual_dof / problem.squared_norms.sum()
    sites = select_tree(
        pilot.rounds == 0,
        Sites(Normals(zeros, zeros + variance), problem.initial_temperature),
        pilot.sites._replace(prior=Normals(*(each[columns] for each in pilot.sites.prior))),
    )
    annealing_steps = jnp.where(pilot.rounds < _ANNEALED_ROUNDS, ANNEALING_STEPS, 0)
    rule = StoppingRule(
        jnp.asarray(tolerance, zeros.dtype), annealing_steps, max_steps - pilot.steps
    )
    return system, init_propagation(sites), rule


@jax.jit(static_argnames="is_robust")
def _finish_round(
    sample: Sample,
    pilot: Pilot,
    system: System,
    state: Propagation,
    rule: StoppingRule,
    is_robust: bool,
) -> Pilot:
    problem, columns, previous = system.problem, _get_column_index(sample, pilot), pilot.responses
    sites = get_sites(problem, state)
    marginals = compute_marginals(problem, sites)
    coef = sites.prior.means + sites.prior.variances * marginals.conditioned.score
    x = sample.x[:, columns]
    predictor = system.compute_intercept(coef) + dot(x, coef)

    responses, is_stationary = previous, jnp.array(True)
    converged = state.iteration.error <= rule.tolerance
    if sample.is_logistic:
        # Full steps oscillate: a closer fit lowers the weights, which shrinks the coefficients.
        change = jax.nn.sigmoid(predictor) - jax.nn.sigmoid(previous.predictor)
        is_reversed = (sample.weights * pilot.change * (change + pilot.change / 2)).sum() < 0
        is_reversed &= pilot.rounds > _ANNEALED_ROUNDS
        damping = jnp.where(is_reversed, _DAMPING_DECREASE * pilot.damping, pilot.damping)
        pilot = pilot._replace(change=change, damping=damping)
        damping = jnp.where(pilot.rounds < _ANNEALED_ROUNDS, 1, damping)
        target = previous.predictor + damping * (predictor - previous.predictor)
        responses = expand_logistic_loss(sample, previous, target)
        is_stationary = jnp.abs(change).max(where=sample.weights > 0, initial=0)
        is_stationary = is_stationary <= _PROBABILITY_TOLERANCE
        converged &= is_stationary
    elif is_robust:
        covariance = marginals.conditioned.covariance
        variances = system.compute_predictor_variances(x, covariance, sites.temperature)
        remaining_dof = problem.compute_remaining_dof(marginals.degrees_of_freedom)
        coef = jnp.zeros_like(sample.x[0]).at[columns].set(coef)
        responses = downweight_outliers(sample, previous, predictor, variances, coef, remaining_dof)
        change = jnp.abs(jnp.log(responses.precisions / previous.precisions))
        is_stationary = change.max(where=sample.weights > 0, initial=0) <= _WEIGHT_TOLERANCE

    is_moving = find_moving_columns(state, rule.tolerance)
    updated = pilot._replace(sites=sites, cavities=marginals.cavities, is_covered=jnp.array(True))
    is_saturated = jnp.array(False)
    if not isinstance(columns, slice):
        updated, is_saturated = _screen_columns(sample, updated, system, marginals, predictor)
    steps, is_final = pilot.steps + state.steps, is_stationary & updated.is_covered
    return updated._replace(
        responses=responses,
        converged=converged & updated.is_covered,
        unconverged_columns=jnp.zeros_like(sample.is_shrunk).at[columns].set(is_moving),
        steps=steps,
        rounds=pilot.rounds + 1,
        is_done=is_final | is_saturated | ~(state.iteration.error <= rule.tolerance),
    )


def _screen_columns(
    sample: Sample, pilot: Pilot, system: System, marginals: Marginals, predictor: Array
) -> tuple[Pilot, Array]:
    """Extend the sites and cavities of `pilot` to all columns, and revise its working set.

    Also returns whether over half of the working set has large coefficients.
    """
    columns, responses, temperature = pilot.working_set, pilot.responses, pilot.sites.temperature
    weights, noise_variance = sample.weights * responses.precisions, temperature / 2
    x, _ = centre_columns(sample, sample.x, weights)
    residual, _ = centre_columns(sample, (responses.values - predictor)[:, None], weights)
    squared_norms = (x**2).sum(0)
    squared_norms = jnp.where(squared_norms > 0, squared_norms, squared_norms.max(initial=1))
    explained = marginals.conditioned.covariance.project_variance(dot(x.T, x[:, columns]))
    floor = squared_norms * jnp.finfo(x.dtype).eps ** 0.5
    unexplained = jnp.maximum(squared_norms - explained / noise_variance, floor)

    def merge_normals(outside: Normals, inside: Normals) -> Normals:
        return jax.tree.map(lambda full, part: full.at[columns].set(part), outside, inside)

    outside = Normals(dot(residual[:, 0], x) / unexplained, noise_variance / unexplained)
    means, variances = cavities = merge_normals(outside, pilot.cavities)
    scale = system.problem.compute_scale(temperature)
    mixture = build_normal_mixture(scale, variances.min(), (means**2 + variances).max())
    site_variances = mixture.compute_moments(means, variances).equivalent_variance
    is_needed = site_variances > _MAX_EXCLUDED_SHRINKAGE * variances
    prior = merge_normals(Normals(0 * means, site_variances), pilot.sites.prior)

    # The second term retains collinear columns, which have large sites but uninformative cavities.
    site_sizes = prior.variances * squared_norms / noise_variance
    revised = _select_columns(sample, means**2 / variances + 10 * site_sizes, len(columns))
    is_saturated = 2 * (site_sizes[columns] > 1).sum() > len(columns)
    is_covered = ~is_needed.at[columns].set(False).any() & ~is_saturated
    return pilot._replace(
        working_set=jnp.where(is_covered, columns, revised),
        sites=Sites(prior, temperature),
        cavities=cavities,
        is_covered=is_covered,
    ), is_saturated
