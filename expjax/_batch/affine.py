"""Exponential weights for estimators that were fitted to the same responses."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.constraints import positive, simplex
from .._core.log_domain import compute_tempered_weights
from .._core.products import dot
from .aggregate import (
    AbstractFiniteAggregate,
    Fit,
    predict_linear,
    run_compiled_fit,
    validate_settings,
)
from .dictionary import Dictionary, Members, floor_variance
from .inputs import validate_responses
from .noise import GaussianNoise
from .smoothers import AbstractSmoothers

_DEFAULT_TEMPERATURE_RATIO = 8.0
# A member whose trace exceeds this fraction of the row count is not used to estimate σ.
_MAX_TRACE_FRACTION = 0.75
_STATEMENT = (
    "The remainder is temperature · log(1/prior), if the temperature is at least {:g}σ², and if "
    "neither it nor the prior depends on y."
)


class AffineFit(Fit):
    """A `Fit` with the aggregate's regression coefficients, `coef`, if its members have any."""

    coef: Float[Array, " columns"] | None

    def predict(self, points: Any) -> Array:
        """At new rows of X. Without `coef`, from the members' predictions there."""
        if self.coef is None:
            return super().predict(points)
        return predict_linear("x", points, self.coef)


class AffineEWA(AbstractFiniteAggregate):
    """The settings of `affine_ewa`, whose first two arguments go to `fit`.

    Choose it to pass the settings to `sweep` or `tune`.
    """

    noise: GaussianNoise | None
    temperature: Float[Array, ""] | None = positive.field()
    prior: Members | None = simplex.field()

    def __init__(
        self,
        noise: GaussianNoise | None = None,
        temperature: ArrayLike | None = None,
        prior: ArrayLike | None = None,
    ) -> None:
        settings = validate_settings(noise, temperature, prior, GaussianNoise)
        self.noise, self.temperature, self.prior = settings

    def fit(self, family: Any, y: ArrayLike, /) -> AffineFit:
        if not isinstance(family, AbstractSmoothers):
            raise TypeError(
                f"`family` must be an object such as `expjax.RidgePath(x)`, not {type(family)}."
            )
        y = validate_responses(y, "family", family.samples)
        self.check_settings(len(family.traces))
        return run_compiled_fit(self, family, y)

    def combine(self, dictionary: AbstractSmoothers, y: Array) -> AffineFit:
        family, predictions = dictionary, dictionary.fitted(y)
        members, residuals = Dictionary.from_predictions(predictions, y), y[:, None] - predictions
        ratio = family.min_temperature_ratio or _DEFAULT_TEMPERATURE_RATIO
        resolved = self.resolve_hyperparameters(
            members,
            _estimate_noise_variance(residuals, family.traces, y),
            lambda noise, _: ratio * noise.sigma**2,
            _STATEMENT.format(ratio),
        )
        if family.min_temperature_ratio is None:
            resolved = resolved.drop_guarantee("None is known for arbitrary smoothers.")
        risks = members.excess + 2 * resolved.noise.sigma**2 * family.traces
        weights = compute_tempered_weights(risks, resolved.log_prior, resolved.temperature)
        mixture = members.compute_mixture(weights)

        # The weights depend on y, which adds degrees of freedom.
        gaps = predictions - mixture.fitted[:, None]
        slopes = 2 * (residuals * (gaps - family.smooth(gaps))).sum(0)
        degrees_of_freedom = dot(weights, family.traces - slopes / resolved.temperature)
        coefficients = family.coefficients(y)
        coef = None if coefficients is None else dot(coefficients, weights)
        return resolved.build_fit(AffineFit, mixture, degrees_of_freedom, coef=coef)


def _estimate_noise_variance(residuals: Array, traces: Members, y: Array) -> Array:
    """From the member that generalised cross-validation prefers."""
    residual_dof = jnp.maximum(len(y) - traces, 0.5)
    variances = (residuals**2).sum(0) / residual_dof
    eligible = traces <= jnp.maximum(_MAX_TRACE_FRACTION * len(y), traces.min())
    chosen = jnp.where(eligible, variances / residual_dof, jnp.inf).argmin()
    return floor_variance(variances[chosen], y)


def affine_ewa(
    family: AbstractSmoothers,
    y: ArrayLike,
    noise: GaussianNoise | None = None,
    temperature: ArrayLike | None = None,
    prior: ArrayLike | None = None,
) -> AffineFit:
    """Average affine estimators with weights ∝ prior · exp(−unbiased risk estimate / temperature).

    No data are held out: each member pays for its degrees of freedom instead.

    Choose it over `ewa` when the members are fitted to the same `y`, as ridge regressions are.

    Args:
        family: `RidgePath(x)`, `Projections(x, supports)` or `Smoothers(matrices)`.
        y: `[samples]`: the responses.
        noise: By default it is estimated, and no guarantee is reported.
        temperature: By default 4σ² for projections, and otherwise 8σ².
        prior: A weight for each member, of any sum. By default they are equal.
    """
    return AffineEWA(noise, temperature, prior).fit(family, y)
