"""From the solvers' results to a `SparseFit` in the user's units."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._core.arrays import AnyArray, cast_floats
from ..._core.products import dot
from ..dictionary import compute_stein_risk
from ..guarantee import ESTIMATED_NOISE, is_below_min_temperature
from ..inputs import are_all_finite, mask_invalid_tree
from ..noise import GaussianNoise
from .design import Covariance
from .experts import EXPERT_NAMES, Candidates, Inference
from .prior import SparsityPrior
from .result import SparseFit, SparsityInequality, Uncertainty
from .sample import AbstractSettings, RowValues, Sample
from .units import Units

_STATEMENT = (
    "Theorem 4, for the exact posterior mean, if the temperature is at least 4σ² and neither it "
    "nor the scale depends on y. The default has none: see `guaranteed=True`."
)
_EXTENDED_MODEL = (
    "None: Theorem 4 covers neither sample weights, unshrunk columns nor logistic loss."
)


@jax.jit(static_argnames=("is_sampled", "is_weighted"))
def build_fit(
    settings: AbstractSettings,
    sample: Sample,
    units: Units,
    candidates: Candidates,
    inference: Inference,
    row_precisions: RowValues,
    x: Array,
    origin: tuple[AnyArray, AnyArray],
    is_sampled: bool,
    is_weighted: bool,
) -> SparseFit:
    """`origin` is what was subtracted from each row of x and y before `build_sample`."""
    posterior, problem, count = candidates.posterior, candidates.system.problem, x.shape[1]
    dtype, sizes, variance = units.y_size.dtype, units.coef_sizes, inference.noise_variance
    coef, is_adaptive = inference.fit.coef[:count] * sizes, len(inference.expert_weights) > 1
    y_centre = units.y_centre + origin[1] + units.y_size * inference.fit.intercept
    units, temperature = units._replace(y_centre=y_centre), posterior.temperature
    scale = units.prior_size * problem.compute_scale(temperature)
    prior = cast_floats(SparsityPrior(scale, settings.radius), dtype)
    degrees_of_freedom = inference.fit.degrees_of_freedom + int(settings.intercept)

    def convert_variances(variances: Array) -> Array:
        return sizes * jnp.sqrt(jnp.where(problem.is_varying, variances, 1)[:count])

    # Below the Bayes temperature 2σ², a posterior is too narrow.
    widening = jnp.sqrt(jnp.maximum(2 * variance / temperature, 1))
    std = convert_variances(posterior.variance)
    credible_std = widening * std
    if is_adaptive:
        credible_std = convert_variances(inference.posterior_variances)
    diagonal, factor, sign = inference.covariance
    uncertainty = Uncertainty(
        origin=jnp.asarray(origin[0]),
        units=units,
        covariance=Covariance(diagonal[:count], factor[:, :count], sign),
        x_centre=inference.x_centre[:count],
        credible_std=credible_std,
        intercept_variance=inference.intercept_variance * variance,
        noise_variance=variance * float(not sample.is_logistic),
        residual_dof=jnp.where(
            sample.settings.noise_variance.is_given, jnp.inf, inference.remaining_dof
        ),
    )
    fitted, noise, sure = units.predict(x, coef), None, None
    if not sample.is_logistic:
        noise = cast_floats(GaussianNoise(units.y_size * jnp.sqrt(variance)), dtype)
        sure = units.y_size**2 * compute_stein_risk(
            inference.residual_sum, degrees_of_freedom, variance, sample.weights.sum()
        )
    standard_error = convert_variances(inference.debiased.variances)
    fit = SparseFit(
        coef=coef,
        intercept=y_centre - dot(units.x_centre + origin[0], coef),
        std=credible_std if settings.temperature is None else std,
        debiased_coef=inference.debiased.means[:count] * sizes,
        standard_error=jnp.where(problem.is_varying[:count], standard_error, jnp.inf),
        fitted=jax.nn.sigmoid(fitted) if sample.is_logistic else fitted,
        likelihood=settings.likelihood,
        noise=noise,
        noise_estimated=settings.noise is None and not sample.is_logistic,
        row_weights=jnp.ones_like(fitted) if sample.is_logistic else row_precisions[: len(x)],
        expert_weights=dict(zip(EXPERT_NAMES, inference.expert_weights, strict=False)),
        temperature=units.y_size**2 * temperature,
        prior=prior,
        sure=sure,
        degrees_of_freedom=degrees_of_freedom,
        converged=posterior.converged & are_all_finite(coef),
        unconverged_columns=posterior.unconverged_columns[:count],
        sampled=jnp.array(is_sampled),
        steps=posterior.steps,
        monte_carlo_error=posterior.monte_carlo_error[:count] * sizes,
        guarantee=_build_guarantee(settings, sample, units, temperature, prior, is_weighted),
        uncertainty=uncertainty,
    )
    return mask_invalid_tree(sample.is_valid, fit)


def _build_guarantee(
    settings: AbstractSettings,
    sample: Sample,
    units: Units,
    temperature: Array,
    prior: SparsityPrior,
    is_weighted: bool,
) -> SparsityInequality:
    (variance, is_noise_given), varies = sample.settings.noise_variance, units.x_gain > 0
    ratio = units.prior_size / units.y_size
    is_extended = is_weighted or sample.is_logistic or bool(settings.unshrunk)
    statement = ESTIMATED_NOISE if settings.noise is None else _STATEMENT
    holds = is_noise_given & ~is_below_min_temperature(temperature, 4 * variance)
    return SparsityInequality(
        holds=holds & (not is_extended),
        statement=_EXTENDED_MODEL if is_extended else statement,
        prior=prior,
        temperature=units.y_size**2 * temperature,
        column_sizes=jnp.where(varies, ratio / jnp.where(varies, units.x_gain, 1), 0),
        total_square=sample.total_square / ratio**2,
        intercept_risk=units.y_size**2 * variance * int(settings.intercept),
    )
