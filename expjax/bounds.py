"""The oracle inequalities of Dalalyan and Tsybakov, as functions of the true regression function.

Each bounds the summed risk E|fitted − truth|², which is n times the paper's, and is infinite where
the temperature is too low. By default they take the sharper later form. With `paper=True` they
take the paper's temperature, which is higher, and its factor n/(n + 1) on the remainder.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ._batch.dictionary import Members
from ._batch.finite import EWA
from ._batch.guarantee import build_selection_inequality, mask_below_min_temperature
from ._batch.inputs import are_all_finite, check_length, mask_invalid_tree, validate_array
from ._batch.noise import AbstractNoise, Extent, GaussianNoise
from ._batch.sparse.prior import SparsityPrior
from ._core.alignment import copy_aligned
from ._core.arrays import AnyArray, cast_floats, get_working_dtype, mask_invalid
from ._core.constraints import check_constraints, positive, satisfies_constraints, simplex
from ._core.log_domain import compute_log_prior, compute_safe_log, compute_tempered_weights
from ._core.products import dot
from ._core.violations import validate_type

# The maximum number of array elements in one chunk of draws.
_MAX_CHUNK_ELEMENTS = 2**20


class RiskBound(NamedTuple):
    """A bound on the summed risk, and the distribution p over the members that gives it."""

    risk: Float[Array, ""]
    comparator: Members


class SampledBound(NamedTuple):
    """A bound on the summed risk that is itself a mean over draws, and its standard error."""

    risk: Float[Array, ""]
    monte_carlo_error: Float[Array, ""]


class SparsityRecipe(NamedTuple):
    """The temperature and prior that Corollary 3 prescribes, and its bound on the summed risk."""

    risk: Float[Array, ""]
    temperature: Float[Array, ""]
    prior: SparsityPrior


class _Terms(NamedTuple):
    errors: Members
    log_prior: Members
    # The coefficient of the KL divergence from the prior.
    divergence_cost: Array
    tail: Array | float
    temperature: Array
    minimum: Array


def pac_bayes(
    predictions: ArrayLike,
    truth: ArrayLike,
    noise: AbstractNoise,
    temperature: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    *,
    comparator: ArrayLike | None = None,
    paper: bool = False,
) -> RiskBound:
    """Theorem 1: Σ p_j |f_j − truth|² + temperature · KL(p, prior), by default at the best p.

    With `paper=True`, the noise law makes it Proposition 1 or 2, or the repaired Corollary 1 or 2.

    Use it in a simulation, where `truth` is known, to compare the risk of `ewa` with that of any
    mixture of the members.

    Args:
        predictions: As for `ewa`, and so are `noise` and `prior`.
        truth: `[samples]`: the regression function at the sample's points.
        temperature: By default the least for which the bound holds.
        comparator: p, of any sum.
        paper: Whether to take the paper's form.
    """
    members, f, settings = _validate_dictionary(
        predictions, truth, _validate_noise_law(noise), temperature, prior
    )
    if comparator is not None:
        comparator = simplex.leaf("comparator", comparator)
        check_length("`comparator`", len(comparator), "weights", "the dictionary", members.shape[1])
    return _run_compiled(_compute_pac_bayes, members, f, settings, comparator, paper=paper)


def _compute_pac_bayes(
    members: Array, f: Array, settings: EWA, p: Members | None, paper: bool
) -> RiskBound:
    terms = _compute_terms(members, f, settings, paper)
    p = None if p is None else mask_invalid(simplex.holds(p), p / p.sum())
    risk, p = _compute_comparator_risk(p, terms.errors, terms.log_prior, terms.divergence_cost)
    return RiskBound(
        mask_below_min_temperature(terms.temperature, terms.minimum, risk + terms.tail), p
    )


def model_selection(
    predictions: ArrayLike,
    truth: ArrayLike,
    noise: AbstractNoise,
    temperature: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    *,
    paper: bool = False,
) -> RiskBound:
    """Theorem 2: the least over j of |f_j − truth|² + temperature · log(1/prior_j).

    The arguments are those of `pac_bayes`.

    Use it to compare the risk of `ewa` with that of the best single member.
    """
    validated = _validate_dictionary(
        predictions, truth, _validate_noise_law(noise), temperature, prior
    )
    return _run_compiled(_compute_model_selection, *validated, paper=paper)


def _compute_model_selection(members: Array, f: Array, settings: EWA, paper: bool) -> RiskBound:
    terms = _compute_terms(members, f, settings, paper)
    inequality = build_selection_inequality(
        terms.log_prior, terms.divergence_cost, terms.divergence_cost, "", terms.tail
    )
    risks = terms.errors + inequality.remainders
    best = jnp.zeros_like(risks).at[risks.argmin()].set(1)
    return RiskBound(
        mask_below_min_temperature(terms.temperature, terms.minimum, risks.min()), best
    )


def symmetric_noise(
    predictions: ArrayLike,
    truth: ArrayLike,
    errors: ArrayLike,
    temperature: ArrayLike,
    prior: ArrayLike | None = None,
) -> SampledBound:
    """Theorem 3, repaired: the paper's bound plus a remainder, for any symmetric noise.

    It needs a temperature above 2L². The remainder has an exponential where the paper has a square,
    so it is finite only if the noise has exponential moments.

    Use it when you can sample the noise but none of the noise laws describes it.

    Args:
        predictions: As for `pac_bayes`, and so are `truth`, `temperature` and `prior`.
        errors: `[draws, samples]`: draws of the noise, over which the remainder is averaged.
    """
    temperature = positive.leaf("temperature", temperature)
    members, f, settings = _validate_dictionary(predictions, truth, None, temperature, prior)
    draws = validate_array("errors", errors, "draws", "samples")
    check_length("`errors`", draws.shape[1], "columns", "`truth`", len(f))
    return _run_compiled(_compute_symmetric_noise, members, f, settings, draws)


def _compute_symmetric_noise(members: Array, f: Array, settings: EWA, draws: Array) -> SampledBound:
    n, beta, draws = len(f), jnp.asarray(settings.temperature), draws.astype(f.dtype)
    minimum = 2 * jnp.square(Extent.of(members, f).distance)

    def compute_remainder(draw: tuple[Array, Array]) -> Array:
        error, gaps = draw[0], members - draw[1][:, None]
        jumps = 4 * (1 + 1 / n) * jnp.abs(gaps * error[:, None]) / beta
        # The paper's α is as large as the temperature allows: (β − 2L²) / 4(1 + 1/n).
        variance_term = (beta - minimum) * gaps**2 / (n * beta**2)
        return n * beta * ((jnp.expm1(jumps) - jumps) / (2 * n + 2) - variance_term).sum(0).max()

    fitted = jax.vmap(lambda error: settings.combine(members, f + error).fitted)(draws)
    chunk = max(_MAX_CHUNK_ELEMENTS // members.size, 1)
    remainders = jax.lax.map(compute_remainder, (draws, fitted), batch_size=chunk)
    errors = _compute_squared_errors(members, f)
    risk, _ = _compute_comparator_risk(
        None,
        errors,
        compute_log_prior(settings.prior, errors),
        _compute_divergence_cost(beta, n, paper=True),
    )
    return SampledBound(
        mask_below_min_temperature(beta, minimum, risk + remainders.mean()),
        remainders.std(ddof=1) / math.sqrt(len(draws)),
    )


def sparsity(
    x: ArrayLike,
    truth: ArrayLike,
    coef: ArrayLike,
    noise: AbstractNoise,
    temperature: ArrayLike,
    prior: SparsityPrior,
    *,
    paper: bool = False,
) -> Float[Array, ""]:
    """Theorem 4: |X coef − truth|² + 4 · temperature · Σ log(1 + |coef_j|/τ) + a small remainder.

    It is for `sparse_ewa` with no intercept and no standardising. The paper's form, and noise that
    is not Gaussian, need a prior with a radius.

    Args:
        x: `[samples, columns]`.
        truth: `[samples]`: the regression function at the sample's points.
        coef: Any coefficients to compare with, such as the true ones.
        noise: The noise law.
        temperature: That of the fit, and so is `prior`.
        paper: Whether to take the paper's form.
    """
    x, f = _validate_truth("x", x, truth, "columns")
    settings = EWA(_validate_noise_law(noise), positive.leaf("temperature", temperature))
    check_constraints(validate_type("prior", prior, SparsityPrior, "expjax.SparsityPrior(0.01)"))
    return _run_compiled(
        _compute_sparsity, x, f, _validate_coef(coef, x), settings, prior, paper=paper
    )


def _compute_sparsity(
    x: Array, f: Array, coef: Array, settings: Any, prior: SparsityPrior, paper: bool
) -> Array:
    noise, beta, coef = settings.noise, settings.temperature, coef.astype(f.dtype)
    extent = Extent(len(f))
    if prior.radius is not None:
        height = prior.radius * jnp.linalg.norm(x, axis=1).max()
        max_error = jnp.linalg.norm(f) + prior.radius * _compute_spectral_norm(x)
        extent = Extent(len(f), 2 * height, height, max_error / math.sqrt(len(f)))
    remainder = prior.oracle_remainder(
        coef, _compute_divergence_cost(beta, len(f), paper), (x**2).sum()
    )
    risk = ((dot(x, coef) - f) ** 2).sum() + remainder + noise.tail_term(extent, paper)
    return mask_below_min_temperature(beta, _compute_min_temperature(noise, extent, paper), risk)


def sparsity_recipe(
    x: ArrayLike,
    truth: ArrayLike,
    coef: ArrayLike,
    noise: GaussianNoise,
    radius: ArrayLike,
    margin: ArrayLike = 0.5,
) -> SparsityRecipe:
    """Corollary 3: settings for `sparse_ewa` under which the remainder is of order S log M.

    The temperature is far too high for practical use. The bound is infinite unless `coef` is
    within (1 − margin) · radius of zero. The first four arguments are those of `sparsity`.
    """
    if not isinstance(noise, GaussianNoise):
        raise TypeError(f"Corollary 3 needs `expjax.GaussianNoise(sigma)`, but got {noise!r}.")
    x, f = _validate_truth("x", x, truth, "columns")
    sizes = positive.leaf("radius", radius), positive.leaf("margin", margin)
    return _run_compiled(
        _compute_recipe, x, f, _validate_coef(coef, x), _validate_noise_law(noise), *sizes
    )


def _compute_recipe(
    x: Array, f: Array, coef: Array, noise: GaussianNoise, radius: Array, margin: Array
) -> SparsityRecipe:
    (n, columns), coef = x.shape, coef.astype(f.dtype)
    radius = mask_invalid(positive.holds(radius) & positive.holds(margin), radius)
    slack = margin * radius
    gain = _compute_spectral_norm(x) / math.sqrt(n)
    distance = jnp.sqrt((f**2).mean()) + radius * gain
    beta = noise.paper_temperature(Extent(n, distance=distance))
    scale = slack / (columns * math.sqrt(n))

    logs = 1 + jnp.maximum(-jnp.log(scale), 0) + jnp.maximum(compute_safe_log(jnp.abs(coef)), 0)
    constant = (math.e * gain * slack) ** 2 + 2 * beta
    risk = (
        ((dot(x, coef) - f) ** 2).sum()
        + 4 * _compute_divergence_cost(beta, n, paper=True) * logs.sum(where=coef != 0)
        + constant / (math.sqrt(columns) * min(math.sqrt(columns), n**1.5))
    )
    risk = jnp.where(jnp.linalg.norm(coef) > radius - slack, jnp.inf, risk)
    return SparsityRecipe(risk, beta, SparsityPrior(scale, radius))


@jax.jit(static_argnames=("bound", "paper"))
def _run_compiled(
    bound: Callable[..., Any], matrix: Any, f: Any, *others: Any, **form: bool
) -> Any:
    """`bound` on arguments of one dtype, or NaN if any of them is bad."""
    dtype = get_working_dtype(matrix, f)
    matrix, f, others = matrix.astype(dtype), f.astype(dtype), cast_floats(others, dtype)
    valid = are_all_finite(matrix.sum(), f, *jax.tree.leaves(others))
    for module in (each for each in others if isinstance(each, eqx.Module)):
        valid &= satisfies_constraints(module)
    return mask_invalid_tree(valid, bound(matrix, f, *others, **form))


def _compute_terms(members: Array, f: Array, settings: Any, paper: bool) -> _Terms:
    extent, errors = Extent.of(members, f), _compute_squared_errors(members, f)
    minimum = _compute_min_temperature(settings.noise, extent, paper)
    beta = minimum if settings.temperature is None else settings.temperature
    log_prior, tail = (
        compute_log_prior(settings.prior, errors),
        settings.noise.tail_term(extent, paper),
    )
    return _Terms(
        errors, log_prior, _compute_divergence_cost(beta, len(f), paper), tail, beta, minimum
    )


def _compute_squared_errors(members: Array, f: Array) -> Members:
    return ((members - f[:, None]) ** 2).sum(0)


def _compute_comparator_risk(
    p: Members | None, errors: Members, log_prior: Members, divergence_cost: Array
) -> tuple[Array, Members]:
    """Σ p · errors + price · KL(p, prior), and p, which by default minimises that."""
    p = compute_tempered_weights(errors, log_prior, divergence_cost) if p is None else p
    used = p > 0
    log_ratios = jnp.log(jnp.where(used, p, 1)) - jnp.where(used, log_prior, 0)
    return dot(p, errors + divergence_cost * log_ratios), p


def _compute_spectral_norm(x: Array) -> Array:
    """From the smaller Gram matrix, which loses nothing of the greatest singular value."""
    gram = dot(x.T, x) if x.shape[1] < len(x) else dot(x, x.T)
    return jnp.sqrt(jnp.linalg.eigvalsh(gram)[-1])


def _compute_divergence_cost(temperature: Array, samples: int, paper: bool) -> Array:
    return temperature * (samples / (samples + 1) if paper else 1)


def _compute_min_temperature(noise: AbstractNoise, extent: Extent, paper: bool) -> Array:
    return noise.paper_temperature(extent) if paper else noise.least_temperature(extent)


def _validate_dictionary(
    predictions: ArrayLike,
    truth: ArrayLike,
    noise: AbstractNoise | None,
    temperature: ArrayLike | None,
    prior: ArrayLike | None,
) -> tuple[AnyArray, AnyArray, EWA]:
    members, f = _validate_truth("predictions", predictions, truth, "members")
    settings = EWA(noise, temperature, prior)
    settings.check_settings(members.shape[1])
    return members, f, settings


def _validate_noise_law(noise: AbstractNoise) -> AbstractNoise:
    check_constraints(validate_type("noise", noise, AbstractNoise, "expjax.GaussianNoise(1)"))
    return noise


def _validate_truth(
    name: str, matrix: ArrayLike, truth: ArrayLike, columns: str
) -> tuple[AnyArray, AnyArray]:
    matrix = validate_array(name, matrix, "samples", columns)
    truth = validate_array("truth", truth, "samples")
    check_length(f"`{name}`", len(matrix), "rows", "`truth`", len(truth))
    return copy_aligned(matrix), truth


def _validate_coef(coef: ArrayLike, x: AnyArray) -> AnyArray:
    coef = validate_array("coef", coef, "columns")
    check_length("`coef`", len(coef), "entries", "a row of `x`", x.shape[1])
    return coef
