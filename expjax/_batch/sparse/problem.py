"""A Gaussian regression in the solvers' units, and the defaults of its hyperparameters."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .design import AbstractDesign, Coefficients, Conditioned
from .mixture import Moments, build_normal_mixture

_MIN_INITIAL_TEMPERATURE = 0.05


class OptionalValue(NamedTuple):
    """A hyperparameter that may be None. Both cases share their compiled code."""

    value: Float[Array, ""]
    is_given: Bool[Array, ""]

    def get_value(self, default: Array) -> Array:
        return jnp.where(self.is_given, self.value, default)


class Hyperparameters(NamedTuple):
    """In units in which the responses have a mean square of one, or are all zero.

    Attributes:
        residual_dof: The total sample weight, less one for an intercept.
        relative_scale: The default prior scale, over the square root of the temperature.
    """

    residual_dof: Float[Array, ""]
    relative_scale: Float[Array, ""]
    noise_variance: OptionalValue
    temperature: OptionalValue
    scale: OptionalValue
    radius: Float[Array, ""] | None


class Normals(NamedTuple):
    """An independent normal distribution for each coefficient."""

    means: Coefficients
    variances: Coefficients


class Problem(eqx.Module):
    """Coefficients that are not `is_shrunk` have a flat prior."""

    design: AbstractDesign
    is_shrunk: Bool[Array, " columns"]
    settings: Hyperparameters

    @property
    def is_varying(self) -> Bool[Array, " columns"]:
        """A column of zeros keeps a coefficient of zero."""
        return self.design.squared_norms > 0

    @property
    def squared_norms(self) -> Coefficients:
        """The design's, with each zero replaced, so that they are safe divisors."""
        norms = self.design.squared_norms
        return jnp.where(self.is_varying, norms, norms.max(initial=1))

    @property
    def initial_temperature(self) -> Array:
        """Solvers start at least this high, and lower the temperature as the fit improves."""
        known = self.get_known_temperature(jnp.zeros_like(self.settings.residual_dof))
        return jnp.maximum(known, _MIN_INITIAL_TEMPERATURE)

    def get_known_temperature(self, default: Array) -> Array:
        return self.settings.temperature.get_value(self.settings.noise_variance.get_value(default))

    def compute_conditional_variances(self, temperature: Array) -> Coefficients:
        """Of each coefficient under the likelihood alone, given all the others."""
        return temperature / 2 / self.squared_norms

    def compute_scale(self, temperature: Array, widening: Array | float = 0.0) -> Array:
        """τ. As `widening` rises from 0 to 1, τ grows to about a coefficient's standard error."""
        scale = self.settings.scale.get_value(self.settings.relative_scale * jnp.sqrt(temperature))
        standard_error = jnp.sqrt(temperature / self.squared_norms.mean())
        return scale * jnp.maximum(standard_error / scale, 1) ** widening

    def compute_remaining_dof(self, degrees_of_freedom: Array) -> Array:
        """For estimating σ². It stays positive for an interpolating fit."""
        return jnp.maximum(self.settings.residual_dof - degrees_of_freedom, 0.5)

    def estimate_noise_variance(self, residual_sum: Array, degrees_of_freedom: Array) -> Array:
        """σ² as given, or else as a fit with these degrees of freedom estimates it."""
        remaining_dof, dtype = self.compute_remaining_dof(degrees_of_freedom), residual_sum.dtype
        # If the columns can interpolate, a small residual is evidence only with `remaining_dof`.
        can_interpolate = self.is_varying.sum(dtype=dtype) >= self.settings.residual_dof
        floor = jnp.where(can_interpolate, 0.1 * jnp.exp(-(remaining_dof**2) / 2), 0)
        estimate = jnp.maximum(residual_sum / remaining_dof, floor + jnp.finfo(dtype).eps)
        return self.settings.noise_variance.get_value(estimate)

    def estimate_temperature(self, residual_sum: Array, degrees_of_freedom: Array) -> Array:
        variance = self.estimate_noise_variance(residual_sum, degrees_of_freedom)
        return self.settings.temperature.get_value(variance)

    def compute_cavities(self, prior: Normals, temperature: Array) -> tuple[Normals, Conditioned]:
        """Each coefficient's posterior if its own prior is flat and the others keep `prior`."""
        minimum = self.compute_conditional_variances(temperature)
        conditioned = self.design.condition(*prior, temperature / 2)
        precision = jnp.where(
            self.is_varying, conditioned.precision, 1 / (prior.variances + minimum)
        )
        means = jnp.where(self.is_varying, prior.means + conditioned.score / precision, 0)
        # Only rounding can take a cavity's variance below `minimum`.
        return Normals(means, jnp.maximum(1 / precision - prior.variances, minimum)), conditioned

    def compute_moments(self, cavities: Normals, scale: Array) -> Moments:
        """Of each cavity times its coefficient's prior."""
        means, variances = cavities
        mixture = build_normal_mixture(scale, variances.min(), (means**2 + variances).max())
        moments = mixture.compute_moments(means, variances)
        flat_variances = (means**2 + variances) / jnp.finfo(means.dtype).eps
        return Moments(
            jnp.where(self.is_shrunk, moments.mean, means),
            jnp.where(self.is_shrunk, moments.variance, variances),
            jnp.where(self.is_shrunk, moments.equivalent_variance, flat_variances),
        )

    def build_normal_prior(
        self, variances: Coefficients, estimates: Coefficients, temperature: Array
    ) -> Normals:
        """Centred normal priors, with `variances` capped so that the algebra is well conditioned.

        A capped prior is shifted toward `estimates`, which preserves a posterior mean equal to it.
        """
        limits = self.compute_conditional_variances(temperature)
        limits /= jnp.finfo(variances.dtype).eps ** 0.5
        is_capped = ~self.is_shrunk | (variances > limits)
        retained = jnp.where(self.is_shrunk, limits / jnp.where(is_capped, variances, limits), 0)
        return Normals(estimates * (1 - retained), jnp.where(is_capped, limits, variances))


class Posterior(NamedTuple):
    """A solver's result, in the units of its `Problem`."""

    mean: Coefficients
    variance: Coefficients
    degrees_of_freedom: Float[Array, ""]
    temperature: Float[Array, ""]
    converged: Bool[Array, ""]
    unconverged_columns: Bool[Array, " columns"]
    steps: Int[Array, ""]
    monte_carlo_error: Coefficients
