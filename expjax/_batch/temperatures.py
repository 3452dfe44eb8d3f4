"""An average over temperatures, in place of a choice among them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from .._core.constraints import simplex
from .._core.log_domain import compute_tempered_weights
from .._core.products import dot
from .aggregate import AbstractFiniteAggregate, Fit, validate_settings
from .dictionary import Dictionary, Members, compute_stein_risk
from .finite import compute_aggregate, resolve_ewa_hyperparameters
from .noise import GaussianNoise

# In units of σ².
_TEMPERATURES = np.geomspace(1, 64, 13)
_STATEMENT = "None: the temperature depends on the data."


class _TemperatureAverage(AbstractFiniteAggregate):
    noise: GaussianNoise | None
    temperature: None
    prior: Members | None = simplex.field()

    def combine(self, dictionary: Array, y: Array) -> Fit:
        members = Dictionary.from_predictions(dictionary, y)
        resolved = resolve_ewa_hyperparameters(self, members).drop_guarantee(_STATEMENT)
        variance = resolved.noise.sigma**2
        temperatures = variance * _TEMPERATURES.astype(y.dtype)

        def compute_sure(temperature: Array, members: Dictionary) -> tuple[Array, tuple]:
            mixture, degrees_of_freedom = compute_aggregate(
                members, resolved.log_prior, temperature
            )
            return compute_stein_risk(mixture.residual_sum, degrees_of_freedom, variance, len(y)), (
                mixture,
                degrees_of_freedom,
            )

        def compute_sure_derivative(temperature: Array, direction: Array) -> Array:
            def compute_shifted_sure(shift: Array) -> Array:
                return compute_sure(temperature, members.shift_responses(shift))[0]

            return jax.jvp(compute_shifted_sure, (jnp.zeros_like(y),), (direction,))[1]

        sures, (each, degrees_of_freedom) = jax.vmap(compute_sure, (0, None))(temperatures, members)
        temperature_weights = compute_tempered_weights(sures, jnp.zeros_like(sures), 4 * variance)
        mixture = members.compute_mixture(dot(temperature_weights, each.weights))
        # The temperatures' weights depend on y, which adds degrees of freedom.
        slopes = jax.vmap(compute_sure_derivative)(temperatures, each.fitted - mixture.fitted[None])
        degrees_of_freedom = dot(temperature_weights, degrees_of_freedom - slopes / (4 * variance))
        mean_temperature = jnp.exp(dot(temperature_weights, jnp.log(temperatures)))
        return resolved._replace(temperature=mean_temperature).build_fit(
            Fit, mixture, degrees_of_freedom
        )


def ewa_over_temperatures(
    predictions: ArrayLike,
    y: ArrayLike,
    noise: GaussianNoise | None = None,
    prior: ArrayLike | None = None,
) -> Fit:
    """Average `ewa` over temperatures from σ² to 64σ², with shares ∝ exp(−SURE / 4σ²).

    It costs little where 4σ² is good, and gains much where a higher temperature is better. Its
    `sure` counts the cost of choosing, so it is unbiased. Its `temperature` is the geometric mean.
    The arguments are those of `ewa`.
    """
    settings = validate_settings(noise, None, prior, GaussianNoise)
    return _TemperatureAverage(settings[0], None, settings[2]).fit(predictions, y)
