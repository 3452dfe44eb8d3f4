"""Transfers of weight between the coefficients of two correlated columns.

Nearly equal columns give the posterior a mode for each. A sampler that moves one coefficient at
a time does not cross between these, but a transfer does.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .prior import compute_unit_density, sample_unit_prior
from .problem import Problem

_PARTNER_COUNT = 4


class Partners(NamedTuple):
    """For each column, those most correlated with it, and their products with it."""

    columns: Int[Array, "columns partners"]
    products: Float[Array, "columns partners"]

    @staticmethod
    def from_problem(problem: Problem) -> "Partners":
        count = len(problem.is_varying)

        def find_partners(column: Array) -> Partners:
            products = problem.design.compute_gram_row(column)
            similarity = (
                (products**2 / problem.squared_norms).astype(jnp.float32).at[column].set(-1)
            )
            _, columns = jax.lax.top_k(similarity, max(min(_PARTNER_COUNT, count - 1), 1))
            return Partners(columns.astype(int), products[columns])

        return jax.lax.map(find_partners, jnp.arange(count), batch_size=min(count, 256))


class _Line(NamedTuple):
    """The residual sum of squares, as one coefficient gains what `sign` times another loses."""

    sign: Array
    curvature: Array
    slope: Array

    @staticmethod
    def from_pair(
        squared_norms: tuple[Array, Array], correlations: tuple[Array, Array], product: Array
    ) -> "_Line":
        sign = jnp.where(product < 0, -1, 1).astype(product.dtype)
        curvature = jnp.maximum(squared_norms[0] + squared_norms[1] - 2 * jnp.abs(product), 0)
        return _Line(sign, curvature, correlations[0] - sign * correlations[1])

    def compute_increase(self, amount: Array) -> Array:
        return amount * (self.curvature * amount - 2 * self.slope)


def run_transfer_sweep(
    problem: Problem,
    partners: Partners,
    temperature: Array,
    scale: Array,
    coef: Float[Array, "chains columns"],
    key: PRNGKeyArray,
) -> Array:
    """A Metropolis step for each coefficient, with a random partner.

    With equal chances, the proposal draws the one or the other from the prior, or draws the amount
    from the likelihood.
    """
    design, shape, keys = problem.design, coef.T.shape, jax.random.split(key, 5)
    columns = jnp.arange(shape[0])
    picks = jax.random.randint(keys[0], columns.shape, 0, partners.columns.shape[1])
    kinds = jax.random.randint(keys[1], shape, 0, 3)
    sizes = jnp.where(
        kinds < 2,
        scale * sample_unit_prior(keys[2], shape, coef.dtype),
        jax.random.normal(keys[3], shape, coef.dtype),
    )
    log_thresholds = jax.random.exponential(keys[4], shape, coef.dtype)

    def propose_transfer(carry: tuple[Array, ...], inputs: tuple[Array, ...]) -> tuple[tuple, None]:
        (values, residuals, squared_radius), (j, k, product, kind, size, log_threshold) = (
            carry,
            inputs,
        )
        correlate = jax.vmap(design.compute_correlation, (0, None))
        correlations = correlate(residuals, j), correlate(residuals, k)
        line = _Line.from_pair(
            (problem.squared_norms[j], problem.squared_norms[k]), correlations, product
        )
        one, other = values[j], line.sign * values[k]
        # Along equal columns the likelihood is flat, and the size of y serves as its spread.
        curvature = jnp.maximum(line.curvature, temperature)
        centre, spread = line.slope / curvature, jnp.sqrt(temperature / 2 / curvature)
        centre = jnp.where(line.curvature > temperature, centre, (other - one) / 2)

        def compute_log_importance(amount: Array) -> Array:
            """The posterior's density over the proposal's, up to a constant."""
            first, second = (
                compute_unit_density((one + amount) / scale),
                compute_unit_density((other - amount) / scale),
            )
            normal = jnp.exp(-(((amount - centre) / spread) ** 2) / 2) / math.sqrt(2 * math.pi)
            proposal = first + second + normal * scale / spread
            return (
                jnp.log(first / proposal)
                + jnp.log(second)
                - line.compute_increase(amount) / temperature
            )

        amount = jnp.select(
            [kind == 0, kind == 1], [size - one, other - size], centre + spread * size
        )
        accepted = compute_log_importance(amount) + log_threshold > compute_log_importance(
            0 * amount
        )
        accepted &= problem.is_varying[j] & problem.is_varying[k] & (j != k)
        growth = 2 * amount * (one - other + amount)
        if problem.settings.radius is not None:
            accepted &= squared_radius + growth < problem.settings.radius**2
        amount, growth = jnp.where(accepted, amount, 0), jnp.where(accepted, growth, 0)
        values = values.at[j].add(amount).at[k].add(-line.sign * amount)
        residuals -= jnp.outer(
            amount, design.residual_updates[j] - line.sign * design.residual_updates[k]
        )
        return (values, residuals, squared_radius + growth), None

    pairs = columns, partners.columns[columns, picks], partners.products[columns, picks]
    start = coef.T, jax.vmap(design.compute_residual)(coef), (coef**2).sum(1)
    (values, *_), _ = jax.lax.scan(propose_transfer, start, (*pairs, kinds, sizes, log_thresholds))
    return values.T
