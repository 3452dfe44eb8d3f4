"""The linear model's algebra, in whichever of n and M is smaller."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from ..._core.products import dot

Coefficients = Float[Array, " columns"]

# Narrower designs are padded to this column count, so that they share one compiled solver.
MIN_COLUMN_COUNT = 16


class Covariance(NamedTuple):
    """diag(`diagonal`) + `sign` · factorᵀ factor."""

    diagonal: Coefficients
    factor: Float[Array, "rank columns"]
    sign: Float[Array, ""]

    def project_variance(
        self, directions: Float[Array, "*batch columns"]
    ) -> Float[Array, "*batch"]:
        """The variance of each direction's product with the coefficients."""
        low_rank = (dot(directions, self.factor.T) ** 2).sum(-1)
        return jnp.maximum(dot(directions**2, self.diagonal) + self.sign * low_rank, 0)


class Conditioned(NamedTuple):
    """The posterior under independent normal priors on the coefficients.

    Attributes:
        precision: Of the data's estimate of each coefficient, about its prior mean.
        score: That precision times the estimate's excess over the prior mean.
        residual_sum: The residual sum of squares of the posterior mean.
        trace: Of the hat matrix.
        covariance: The posterior's.
    """

    precision: Coefficients
    score: Coefficients
    residual_sum: Float[Array, ""]
    trace: Float[Array, ""]
    covariance: Covariance


class AbstractDesign(eqx.Module):
    """Columns X and responses y. A `residual` represents y − Xλ in the smaller dimension.

    Attributes:
        squared_norms: Each column's squared length.
        residual_updates: Row j is the decrease of a residual per unit of coefficient j.
    """

    squared_norms: eqx.AbstractVar[Coefficients]
    residual_updates: eqx.AbstractVar[Float[Array, "columns rank"]]

    @abc.abstractmethod
    def compute_residual(self, coef: Coefficients) -> Array: ...

    @abc.abstractmethod
    def compute_correlations(self, residual: Array) -> Coefficients:
        """Xᵀ(y − Xλ)."""

    @abc.abstractmethod
    def compute_correlation(self, residual: Array, column: Array) -> Array:
        """One entry of `compute_correlations`."""

    @abc.abstractmethod
    def compute_residual_sum(self, coef: Coefficients) -> Array: ...

    @abc.abstractmethod
    def compute_gram_row(self, column: Array) -> Coefficients:
        """A row of XᵀX."""

    @abc.abstractmethod
    def condition(
        self, means: Coefficients, variances: Coefficients, noise_variance: Array
    ) -> Conditioned:
        """Under independent normal priors with these means and variances."""


class WideDesign(AbstractDesign):
    """Works on n × n matrices. A residual is y − Xλ itself.

    X is kept both ways round: matrix products are fastest by rows, and Gibbs sweeps by columns.
    """

    x: Float[Array, "rows columns"]
    residual_updates: Float[Array, "columns rows"]
    y: Float[Array, " rows"]
    squared_norms: Coefficients

    def __init__(self, x: Array, y: Array) -> None:
        self.x, self.residual_updates, self.y, self.squared_norms = x, x.T, y, (x**2).sum(0)

    def compute_residual(self, coef: Coefficients) -> Array:
        return self.y - dot(self.x, coef)

    def compute_correlations(self, residual: Array) -> Coefficients:
        return dot(residual, self.x)

    def compute_correlation(self, residual: Array, column: Array) -> Array:
        return (self.residual_updates[column] * residual).sum()

    def compute_residual_sum(self, coef: Coefficients) -> Array:
        return (self.compute_residual(coef) ** 2).sum()

    def compute_gram_row(self, column: Array) -> Coefficients:
        return dot(self.residual_updates[column], self.x)

    def condition(
        self, means: Coefficients, variances: Coefficients, noise_variance: Array
    ) -> Conditioned:
        # The covariance of y is noise_variance · (inverse_factorᵀ inverse_factor)⁻¹.
        _, inverse_factor = _factorize_matrix(
            dot(self.x * (variances / noise_variance)[None], self.x.T)
        )
        residual = dot(dot(inverse_factor, self.compute_residual(means)), inverse_factor)
        # The costliest product is dead code for a caller that needs only the mean and the trace.
        columns = dot(inverse_factor, self.x)
        factor = columns * (variances / jnp.sqrt(noise_variance))[None]
        return Conditioned(
            precision=(columns**2).sum(0) / noise_variance,
            score=dot(residual, self.x) / noise_variance,
            residual_sum=(residual**2).sum(),
            trace=(1 - (inverse_factor**2).sum(0)).sum(),
            covariance=Covariance(variances, factor, -jnp.ones_like(noise_variance)),
        )


class TallDesign(AbstractDesign):
    """Works on M × M matrices. A residual is Xᵀ(y − Xλ).

    All is expanded about a near least-squares `anchor`, so that a good fit suffers no cancellation.
    """

    residual_updates: Float[Array, "columns columns"]
    squared_norms: Coefficients
    anchor: Coefficients
    anchor_residual: Coefficients
    anchor_residual_sum: Float[Array, ""]

    def __init__(self, x: Array, y: Array) -> None:
        self.residual_updates = dot(x.T, x)
        self.squared_norms = jnp.diag(self.residual_updates)
        # Equal columns and columns of zeros have no least-squares fit without it.
        ridge = (
            jnp.where(self.squared_norms > 0, self.squared_norms, 1) * jnp.finfo(x.dtype).eps ** 0.5
        )
        lower = jnp.linalg.cholesky(jax.lax.stop_gradient(self.residual_updates + jnp.diag(ridge)))
        self.anchor = cho_solve((lower, True), jax.lax.stop_gradient(dot(y, x)))
        residual = y - dot(x, self.anchor)
        self.anchor_residual, self.anchor_residual_sum = dot(residual, x), (residual**2).sum()

    def compute_residual(self, coef: Coefficients) -> Array:
        return self.anchor_residual - dot(self.residual_updates, coef - self.anchor)

    def compute_correlations(self, residual: Array) -> Coefficients:
        return residual

    def compute_correlation(self, residual: Array, column: Array) -> Array:
        return residual[column]

    def compute_residual_sum(self, coef: Coefficients) -> Array:
        gain = dot(coef - self.anchor, self.anchor_residual + self.compute_residual(coef))
        return jnp.maximum(self.anchor_residual_sum - gain, 0)

    def compute_gram_row(self, column: Array) -> Coefficients:
        return self.residual_updates[column]

    def condition(
        self, means: Coefficients, variances: Coefficients, noise_variance: Array
    ) -> Conditioned:
        roots = jnp.sqrt(variances / noise_variance)
        lower, inverse_factor = _factorize_matrix(self.residual_updates * jnp.outer(roots, roots))
        shift = roots * dot(
            dot(inverse_factor, roots * self.compute_residual(means)), inverse_factor
        )
        # 1 − diag(inverse_factorᵀ inverse_factor), with the ones cancelled by hand.
        pivots = self.squared_norms * roots**2 - (jnp.tril(lower, -1) ** 2).sum(1)
        leverage = pivots / (1 + pivots) - (jnp.tril(inverse_factor, -1) ** 2).sum(0)
        factor = inverse_factor * jnp.sqrt(variances)[None]
        return Conditioned(
            precision=leverage / variances,
            score=shift / variances,
            trace=leverage.sum(),
            residual_sum=self.compute_residual_sum(means + shift),
            covariance=Covariance(jnp.zeros_like(variances), factor, jnp.ones_like(noise_variance)),
        )


def build_design(x: Float[Array, "rows columns"], y: Float[Array, " rows"]) -> AbstractDesign:
    row_count, column_count = x.shape
    is_tall = column_count < max(row_count, MIN_COLUMN_COUNT + 1)
    return (TallDesign if is_tall else WideDesign)(x, y)


def _factorize_matrix(matrix: Array) -> tuple[Array, Array]:
    """The Cholesky factor of 1 + `matrix`, and its inverse, with which a product beats a solve."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    lower = jax.lax.linalg.cholesky(identity + matrix, symmetrize_input=False)
    return lower, solve_triangular(lower, identity, lower=True)
