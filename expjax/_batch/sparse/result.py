"""The result of `sparse_ewa`."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..._core.arrays import append_axes, is_traced, mask_invalid
from ..._core.constraints import proper_fraction
from ..guarantee import TUNED
from ..inputs import check_length, densify_matrix, validate_array, validate_points
from ..noise import GaussianNoise
from .design import Coefficients, Covariance
from .prior import SparsityPrior
from .student import compute_student_p_values, compute_student_quantile
from .units import Units


class SparsityInequality(eqx.Module):
    """E|fitted − f|² ≤ |X coef + c − f|² + `remainder(coef)`, for every `coef` and every true f.

    c is any constant if there is an intercept, and otherwise zero.

    Attributes:
        holds: Whether the assumptions are met. If not, every remainder is infinite.
        statement: The inequality and its assumptions, or why there is none.
    """

    holds: Bool[Array, ""]
    statement: str = eqx.field(static=True)
    prior: SparsityPrior
    temperature: Float[Array, ""]
    # From the user's coefficients to those under the prior, whose columns have this tr XᵀX.
    column_sizes: Coefficients
    total_square: Float[Array, ""]
    intercept_risk: Float[Array, ""]

    def remainder(self, coef: ArrayLike) -> Float[Array, ""]:
        _reject_batch(self.column_sizes)
        coef = jnp.asarray(validate_array("coef", coef, "columns"), self.temperature.dtype)
        check_length("`coef`", len(coef), "entries", "the fit", len(self.column_sizes))
        bound = self.prior.oracle_remainder(
            coef * self.column_sizes, self.temperature, self.total_square
        )
        return jnp.where(self.holds, bound + self.intercept_risk, jnp.inf)


class Uncertainty(eqx.Module):
    """The inputs of predictions and intervals."""

    # Subtracted from each row of x before its precision is reduced.
    origin: Coefficients
    units: Units
    credible_std: Coefficients
    # In the solvers' units. The intercept is independent of the coefficients at `x_centre`.
    covariance: Covariance
    x_centre: Coefficients
    intercept_variance: Float[Array, ""]
    noise_variance: Float[Array, ""]
    # Of the estimate of σ; infinite if σ is known.
    residual_dof: Float[Array, ""]


class SparseFit(eqx.Module):
    """A sparse linear model, in the units of the data.

    Attributes:
        std: Each coefficient's posterior standard deviation. Unless you gave the temperature, it
            is for the Bayes temperature 2σ².
        debiased_coef: Each coefficient's estimate when it alone is not shrunk. With its
            `standard_error`, it gives `coef_interval`, `p_values` and `select_columns`.
        fitted: The predictions at the sample's points.
        noise: The law that was given, or a `GaussianNoise` at the estimated level. It is None for
            the logistic likelihood, and so is `sure`.
        noise_estimated: Whether the level came from the data.
        row_weights: The factor on each row's weight, which is below 1 for an outlier.
        expert_weights: The weight of each expert in the aggregate, by name.
        temperature: That of the sparse expert, and so is `prior`, with its `scale` and `radius`.
        sure: Stein's estimate of |fitted − f|². For an aggregate of several experts, or with
            `noise_estimated`, it is only a rough guide.
        degrees_of_freedom: With one for the intercept.
        converged: Whether EP reached a fixed point, or the chains agree.
        unconverged_columns: A mask of the coefficients for which that failed.
        sampled: Whether the result is from the Gibbs solver.
        steps: EP's steps, or the sweeps of each chain.
        monte_carlo_error: The standard error of each entry of `coef`; zero unless `sampled`.
        guarantee: The sparsity oracle inequality, or why there is none.
    """

    coef: Coefficients
    intercept: Float[Array, ""]
    std: Coefficients
    debiased_coef: Coefficients
    standard_error: Coefficients
    fitted: Float[Array, " samples"]
    likelihood: str = eqx.field(static=True)
    noise: GaussianNoise | None
    noise_estimated: bool = eqx.field(static=True)
    row_weights: Float[Array, " samples"]
    expert_weights: dict[str, Float[Array, ""]]
    temperature: Float[Array, ""]
    prior: SparsityPrior
    sure: Float[Array, ""] | None
    degrees_of_freedom: Float[Array, ""]
    converged: Bool[Array, ""]
    unconverged_columns: Bool[Array, " columns"]
    sampled: Bool[Array, ""]
    steps: Int[Array, ""]
    monte_carlo_error: Coefficients
    guarantee: SparsityInequality
    uncertainty: Uncertainty

    @property
    def scale(self) -> Float[Array, ""]:
        """The prior's τ, as used."""
        return self.prior.scale

    @property
    def p_values(self) -> Coefficients:
        """Two-sided, for the hypothesis that a coefficient is zero."""
        residual_dof = jnp.asarray(self.uncertainty.residual_dof)[..., None]
        return compute_student_p_values(self.debiased_coef / self.standard_error, residual_dof)

    def predict(self, x: ArrayLike) -> Array:
        """At new rows, `[..., columns]`. For the logistic likelihood, the probability of a 1."""
        return self._apply_inverse_link(self._predict_linear(x))

    def predict_std(self, x: ArrayLike, *, noise: bool = True) -> Array:
        """The standard deviation of a new response, or without `noise` of the prediction itself.

        For the logistic likelihood, it is that of the log odds.
        """
        return _predict_std(self.uncertainty, self._validate_rows(x), float(noise))

    def predict_interval(
        self, x: ArrayLike, level: ArrayLike = 0.95, *, noise: bool = True
    ) -> tuple[Array, Array]:
        """Lower and upper limits for new responses, or without `noise` for their means.

        For the logistic likelihood, they are limits for the probability.
        """
        deviations = self.predict_std(x, noise=noise)
        low, high = self._compute_interval(self._predict_linear(x), deviations, level)
        return self._apply_inverse_link(low), self._apply_inverse_link(high)

    def coef_interval(self, level: ArrayLike = 0.95) -> tuple[Coefficients, Coefficients]:
        """Confidence limits around `debiased_coef`, which cover effects of any size."""
        return self._compute_interval(self.debiased_coef, self.standard_error, level)

    def credible_interval(self, level: ArrayLike = 0.95) -> tuple[Coefficients, Coefficients]:
        """Posterior limits around `coef`. They often miss effects of a few standard errors."""
        return self._compute_interval(self.coef, self.uncertainty.credible_std, level)

    def select_columns(self, false_discovery_rate: ArrayLike = 0.1) -> Bool[Array, " columns"]:
        """A mask of the columns that the Benjamini-Hochberg procedure selects from `p_values`."""
        p_values = self.p_values
        rate = proper_fraction.leaf("false_discovery_rate", false_discovery_rate)
        rate = mask_invalid(proper_fraction.holds(rate), rate.astype(p_values.dtype))
        ordered = jnp.sort(p_values)
        ranks = jnp.cumsum(jnp.ones_like(ordered), axis=-1)
        is_rejected = ordered <= rate * ranks / ordered.shape[-1]
        return p_values <= ordered.max(-1, keepdims=True, where=is_rejected, initial=-1)

    def as_tuned(self) -> Self:
        """Without the risk estimate and the guarantee, which a choice made on y voids."""
        void = dataclasses.replace(self.guarantee, holds=jnp.array(False), statement=TUNED)
        return dataclasses.replace(self, sure=None, guarantee=void)

    def _predict_linear(self, x: ArrayLike) -> Array:
        return _predict(self.uncertainty.units, self._validate_rows(x), self.coef)

    def _apply_inverse_link(self, predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor) if self.likelihood == "logistic" else predictor

    def _compute_interval(
        self, centre: Array, deviation: Array, level: ArrayLike
    ) -> tuple[Array, Array]:
        level = proper_fraction.leaf("level", level).astype(centre.dtype)
        quantile = compute_student_quantile(level, self.uncertainty.residual_dof)
        quantile = mask_invalid(proper_fraction.holds(level), quantile)
        half_width = append_axes(quantile, deviation) * deviation
        return centre - half_width, centre + half_width

    def _validate_rows(self, x: ArrayLike) -> Array:
        _reject_batch(self.coef)
        points = validate_points("x", densify_matrix("x", x), len(self.coef))
        origin = self.uncertainty.origin
        if not is_traced((points, origin)) and isinstance(points, np.ndarray):
            return jnp.asarray(points - np.asarray(origin), self.coef.dtype)
        return jnp.asarray(points, origin.dtype) - jnp.broadcast_to(origin, points.shape)


def _reject_batch(coefficients: Array) -> None:
    if coefficients.ndim > 1:
        raise ValueError("This is a batch of fits: use `jax.vmap` to call this on each.")


_predict = jax.jit(Units.predict)


@jax.jit
def _predict_std(uncertainty: Uncertainty, x: Array, noise_fraction: float) -> Array:
    rows = uncertainty.units.transform_rows(x) - jnp.broadcast_to(uncertainty.x_centre, x.shape)
    variance = uncertainty.covariance.project_variance(rows) + uncertainty.intercept_variance
    variance += noise_fraction * uncertainty.noise_variance
    return uncertainty.units.y_size * jnp.sqrt(variance)
