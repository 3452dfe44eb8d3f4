"""The aggregate with exponential weights, over a finite dictionary."""

from jaxtyping import Array, ArrayLike, Float

from .._core.constraints import positive, simplex
from .._core.log_domain import compute_tempered_weights
from .aggregate import AbstractFiniteAggregate, Fit, ResolvedHyperparameters, validate_settings
from .dictionary import Dictionary, Members, Mixture
from .noise import AbstractNoise, Extent

_STATEMENT = (
    "The remainder is temperature · log(1/prior), plus the noise law's tail term, if the "
    "temperature is at least the law's least, and if neither it, the prior nor the dictionary "
    "depends on y."
)


class EWA(AbstractFiniteAggregate):
    """The settings of `ewa`. `EWA(...).fit(predictions, y)` is `ewa(predictions, y, ...)`.

    Choose it to pass the settings to `sweep` or `tune`.
    """

    noise: AbstractNoise | None
    temperature: Float[Array, ""] | None = positive.field()
    prior: Members | None = simplex.field()

    def __init__(
        self,
        noise: AbstractNoise | None = None,
        temperature: ArrayLike | None = None,
        prior: ArrayLike | None = None,
    ) -> None:
        self.noise, self.temperature, self.prior = validate_settings(noise, temperature, prior)

    def combine(self, dictionary: Array, y: Array) -> Fit:
        members = Dictionary.from_predictions(dictionary, y)
        resolved = resolve_ewa_hyperparameters(self, members)
        return resolved.build_fit(
            Fit, *compute_aggregate(members, resolved.log_prior, resolved.temperature)
        )


def resolve_ewa_hyperparameters(
    aggregate: AbstractFiniteAggregate, members: Dictionary
) -> ResolvedHyperparameters:
    def get_min_temperature(noise: AbstractNoise, extent: Extent) -> Array:
        return noise.least_temperature(extent)

    return aggregate.resolve_hyperparameters(
        members, members.estimate_noise_variance(), get_min_temperature, _STATEMENT
    )


def compute_aggregate(
    members: Dictionary, log_prior: Members, temperature: Array
) -> tuple[Mixture, Array]:
    """The aggregate, and its degrees of freedom."""
    mixture = members.compute_mixture(
        compute_tempered_weights(members.excess, log_prior, temperature)
    )
    return mixture, 2 * mixture.spread / temperature


def ewa(
    predictions: ArrayLike,
    y: ArrayLike,
    noise: AbstractNoise | None = None,
    temperature: ArrayLike | None = None,
    prior: ArrayLike | None = None,
) -> Fit:
    """Average a dictionary with weights ∝ prior · exp(−residual sum of squares / temperature).

    Its risk exceeds that of member j by at most temperature · log(1/prior_j), if the members were
    built without `y`. For members fitted to `y`, see `affine_ewa`. To batch over temperatures,
    priors or responses, use `sweep` or `jax.vmap`.

    Args:
        predictions: `[samples, members]`: each member's values at the sample's points.
        y: `[samples]`: the responses.
        noise: Such as `GaussianNoise(sigma)`. By default it is taken as Gaussian, with the best
            member's mean squared residual as its variance, and no guarantee is reported.
        temperature: In units of y². By default the least at which the guarantee holds.
        prior: A weight for each member, of any sum. By default they are equal.

    Examples:
        >>> import numpy as np
        >>> import expjax as ej
        >>> x = np.linspace(0, 1, 200)
        >>> y = x**2 + 0.1 * np.random.default_rng(0).normal(size=200)
        >>> fit = ej.ewa(np.stack([x, x**2, x**3], axis=1), y, ej.GaussianNoise(0.1))
        >>> int(fit.weights.argmax())
        1
    """
    return EWA(noise, temperature, prior).fit(predictions, y)
