"""How the evidence for a coefficient extends to the columns that are correlated with its own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..._core.products import dot
from .design import Coefficients
from .problem import Problem

Kernel = Float[Array, "leaders columns"]

# Above this similarity, two coefficients are more often one effect that is split than a cluster.
_DUPLICATE_SIMILARITY = 0.85


class Neighbours(NamedTuple):
    """Relations of the *leaders*, the columns with the largest effects, to all columns.

    Attributes:
        similarity: The squared correlation, less the largest value that chance would give.
        gains: The decrease of the residual sum of squares if a column replaces the leader.
        squared_ratios: The leader's squared norm over the column's, to convert variances.
    """

    leaders: Int[Array, " leaders"]
    similarity: Kernel
    gains: Kernel
    squared_ratios: Kernel

    @staticmethod
    def from_fit(problem: Problem, coef: Coefficients, leader_count: int) -> "Neighbours":
        design, squared_norms = problem.design, problem.squared_norms
        is_eligible = problem.is_shrunk & problem.is_varying
        sizes = jnp.where(is_eligible, jax.lax.stop_gradient(coef**2 * squared_norms), -1)
        leaders = jnp.argsort(-sizes)[:leader_count]
        products = jax.vmap(design.compute_gram_row)(leaders)
        squared_correlations = products**2 / jnp.outer(squared_norms[leaders], squared_norms)
        column_count = problem.is_varying.sum(dtype=coef.dtype) + 1
        threshold = jnp.minimum(2 * jnp.log(column_count) / problem.settings.residual_dof, 0.5)
        similarity = jnp.maximum(squared_correlations - threshold, 0) / (1 - threshold)
        similarity = jnp.where(is_eligible[leaders, None] & is_eligible[None], similarity, 0)
        correlations = design.compute_correlations(design.compute_residual(coef))
        return Neighbours(
            leaders=leaders,
            similarity=similarity.at[jnp.arange(len(leaders)), leaders].set(1),
            gains=(correlations[None] + products * coef[leaders, None]) ** 2 / squared_norms[None],
            squared_ratios=squared_norms[leaders, None] / squared_norms[None],
        )

    def compute_smoothing_kernel(self) -> Kernel:
        """Each leader's weights on the columns, which depend only on their correlation."""
        return self.similarity**2 / (self.similarity**2).sum(1, keepdims=True)

    def compute_clustering(self, coef: Coefficients) -> Coefficients:
        """From 0 to 1, as the effects of similar columns grow from 70% to 95% of an effect."""
        sizes = jnp.abs(coef[None]) / jnp.sqrt(self.squared_ratios)
        own = jnp.abs(coef[self.leaders])
        similarity = jnp.where(self.similarity < _DUPLICATE_SIMILARITY, self.similarity, 0)
        others = (similarity * sizes).at[jnp.arange(len(own)), self.leaders].set(0).sum(1)
        ratios = jnp.clip(4 * (others / jnp.where(own > 0, own, 1) - 0.7), 0, 1)
        return jnp.zeros_like(coef).at[self.leaders].set(ratios)

    def compute_replacement_kernel(self, temperature: Array, min_similarity: float) -> Kernel:
        """The posterior probability that each leader's effect belongs to a similar column.

        Nearly equal columns give the posterior a mode for each, of which EP finds only one.
        """
        logits = jnp.where(self.similarity > min_similarity, self.gains / temperature, -jnp.inf)
        return jax.nn.softmax(logits, axis=1)

    def spread_variances(self, kernel: Kernel, variances: Coefficients) -> Coefficients:
        """Distribute each leader's entry of `variances` by its row of `kernel`."""
        shared = dot(variances[self.leaders], kernel * self.squared_ratios)
        return variances.at[self.leaders].set(0) + shared
