"""What the aggregates of a finite dictionary share: their interface and their result."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.alignment import copy_aligned
from .._core.arrays import AnyArray, cast_floats, get_working_dtype, is_traced
from .._core.constraints import check_constraints, positive, satisfies_constraints, simplex
from .._core.log_domain import compute_log_prior
from .dictionary import Dictionary, Members, Mixture, compute_stein_risk
from .guarantee import (
    ESTIMATED_NOISE,
    TUNED,
    OracleInequality,
    build_selection_inequality,
    build_void_inequality,
)
from .inputs import (
    MAX_SQUARABLE_EXPONENT,
    are_all_finite,
    build_optional_leaf,
    check_length,
    mask_invalid_tree,
    validate_finite,
    validate_points,
    validate_responses,
    validate_shape,
)
from .noise import AbstractNoise, Extent, GaussianNoise, build_gaussian_noise, validate_noise


class Fit(eqx.Module):
    """A weighted mean of a dictionary's members.

    Attributes:
        fitted: The aggregate at the sample's points.
        sure: Stein's unbiased estimate of the summed squared error |fitted − f|². It is None for
            noise that is not Gaussian, and after `tune`. With `noise_estimated` it is only rough.
        degrees_of_freedom: The divergence of `fitted` in y, at this temperature.
        noise: The law that was given, or a `GaussianNoise` at the estimated level.
        noise_estimated: Whether the level came from the data.
        guarantee: The oracle inequality, or why there is none.
    """

    weights: Members
    fitted: Float[Array, " samples"]
    temperature: Float[Array, ""]
    sure: Float[Array, ""] | None
    degrees_of_freedom: Float[Array, ""]
    noise: AbstractNoise
    noise_estimated: bool = eqx.field(static=True)
    guarantee: OracleInequality

    def predict(self, points: Any) -> Array:
        """The aggregate at new points, from the members' predictions there: [..., members]."""
        return predict_linear("predictions", points, self.weights)

    def as_tuned(self) -> Self:
        """Without the risk estimate and the guarantee, which a choice made on y voids."""
        return dataclasses.replace(
            self, sure=None, guarantee=build_void_inequality(self.weights, TUNED)
        )


class ResolvedHyperparameters(NamedTuple):
    """An aggregate's hyperparameters with defaults applied, and their guarantee."""

    noise: Any
    noise_estimated: bool
    temperature: Float[Array, ""]
    log_prior: Members
    guarantee: OracleInequality

    def drop_guarantee(self, reason: str) -> "ResolvedHyperparameters":
        reason = ESTIMATED_NOISE if self.noise_estimated else reason
        return self._replace(guarantee=build_void_inequality(self.log_prior, reason))

    def build_fit[AnyFit: Fit](
        self, kind: type[AnyFit], mixture: Mixture, degrees_of_freedom: Array, **extra_fields: Any
    ) -> AnyFit:
        """`extra_fields` has the fields that `kind` adds to those of a `Fit`."""
        sure, samples = None, len(mixture.fitted)
        if isinstance(self.noise, GaussianNoise):
            sure = compute_stein_risk(
                mixture.residual_sum, degrees_of_freedom, self.noise.sigma**2, samples
            )
        return kind(
            weights=mixture.weights,
            fitted=mixture.fitted,
            temperature=self.temperature,
            sure=sure,
            degrees_of_freedom=degrees_of_freedom,
            noise=self.noise,
            noise_estimated=self.noise_estimated,
            guarantee=self.guarantee,
            **extra_fields,
        )


class AbstractAggregate(eqx.Module):
    """The settings of an estimator, apart from any data, for `sweep`, `tune` and `jax.grad`."""

    noise: eqx.AbstractVar[Any]
    temperature: eqx.AbstractVar[Float[Array, ""] | None]
    # The noise law is a fact about the data, and not a choice.
    fixed_paths: ClassVar[tuple[str, ...]] = ("noise",)

    @abc.abstractmethod
    def fit(self, inputs: Any, y: ArrayLike, /) -> Any:
        """Fits the aggregate. The result has `fitted`, `temperature`, `sure` and `predict`."""

    def defaults(self, fit: Any) -> dict[str, Array]:
        """The values that `fit` used for the hyperparameters that are None."""
        return {"temperature": fit.temperature}


class AbstractFiniteAggregate(AbstractAggregate):
    """Checks the data and compiles; a subclass gives `combine`."""

    prior: eqx.AbstractVar[Members | None]

    def fit(self, predictions: ArrayLike, y: ArrayLike, /) -> Any:
        predictions = validate_shape("predictions", predictions, "samples", "members")
        y = validate_responses(y, "predictions", len(predictions))
        self.check_settings(predictions.shape[1])
        fit = run_compiled_fit(self, copy_aligned(predictions), y)
        raise_if_nan_fit(fit, "predictions", predictions)
        return fit

    def defaults(self, fit: Fit) -> dict[str, Array]:
        return super().defaults(fit) | {"prior": jnp.full_like(fit.weights, 1 / len(fit.weights))}

    def check_settings(self, members: int) -> None:
        check_constraints(self)
        if self.prior is not None:
            check_length("`prior`", len(self.prior), "weights", "the dictionary", members)

    def resolve_hyperparameters(
        self,
        members: Dictionary,
        estimated_variance: Array,
        least_temperature: Callable[[Any, Extent], Array],
        statement: str,
    ) -> ResolvedHyperparameters:
        """`least_temperature(noise, extent)` is the default, from which `statement` holds."""
        noise, extent = (
            self.noise or build_gaussian_noise(estimated_variance),
            Extent.of(members.predictions),
        )
        minimum = least_temperature(noise, extent)
        temperature = minimum if self.temperature is None else self.temperature
        log_prior, tail = compute_log_prior(self.prior, members.excess), noise.tail_term(extent)
        guarantee = build_selection_inequality(log_prior, temperature, minimum, statement, tail)
        resolved = ResolvedHyperparameters(
            noise, self.noise is None, temperature, log_prior, guarantee
        )
        return resolved if self.noise else resolved.drop_guarantee(ESTIMATED_NOISE)

    @abc.abstractmethod
    def combine(self, dictionary: Any, y: Array) -> Fit:
        """On checked arrays of one dtype, under a trace."""


@jax.jit
def run_compiled_fit(aggregate: AbstractFiniteAggregate, dictionary: Any, y: Any) -> Any:
    dtype = get_working_dtype(y, *jax.tree.leaves(dictionary))
    dictionary, y = jax.tree.map(lambda x: x.astype(dtype), (dictionary, y))
    aggregate = cast_floats(aggregate, dtype)
    fit = aggregate.combine(dictionary, y)
    valid = satisfies_constraints(aggregate) & are_all_finite(fit.fitted, fit.degrees_of_freedom)
    return mask_invalid_tree(valid, fit)


def raise_if_nan_fit(fit: Fit, name: str, predictions: AnyArray) -> None:
    """Validate `predictions` only after a NaN fit, since validation takes as long as the fit."""
    if is_traced(fit.temperature) or np.isnan(np.asarray(fit.temperature)):
        validate_finite(name, predictions, MAX_SQUARABLE_EXPONENT)


def predict_linear(name: str, points: Any, weights: Array) -> Array:
    """The axes of a batch of fits come first, and then those of the points."""
    points = jnp.asarray(validate_points(name, points, weights.shape[-1]), weights.dtype)
    return jnp.inner(weights, points, precision="highest")


def validate_settings(
    noise: Any, temperature: Any, prior: Any, kind: type = AbstractNoise
) -> tuple[Any, Array | None, Array | None]:
    return (
        validate_noise(noise, kind),
        build_optional_leaf(positive, "temperature", temperature),
        build_optional_leaf(simplex, "prior", prior),
    )
