"""Q-aggregation: between stacking and choosing one member, with a bound in probability."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._core.constraints import positive, proper_fraction, simplex
from .._core.products import dot
from .aggregate import AbstractFiniteAggregate, Fit, validate_settings
from .convergence import warn_unless
from .dictionary import Dictionary, Members
from .fixed_point import attach_implicit_derivative
from .noise import GaussianNoise

_MAX_ITERATIONS = 200_000
_STATEMENT = (
    "The remainder is temperature · log(1/prior), if the temperature is at least "
    "2σ²/min(nu, 1 − nu), and if neither it, the prior nor the dictionary depends on y. With "
    "temperature · log(1/δ) added, it also holds with probability 1 − δ."
)


class QFit(Fit):
    """A `Fit` that also says whether its solver `converged`."""

    converged: Bool[Array, ""]


class _QuadraticProgram(NamedTuple):
    """Minimise |columns · w|²/2 + costs · w over the simplex."""

    columns: Float[Array, "samples members"]
    costs: Members

    def compute_gradient(self, weights: Members) -> Members:
        return dot(dot(self.columns, weights), self.columns) + self.costs


class QAggregation(AbstractFiniteAggregate):
    """The settings of `q_aggregate`, whose first two arguments go to `fit`.

    Choose it to pass the settings to `sweep` or `tune`.
    """

    noise: GaussianNoise | None
    temperature: Float[Array, ""] | None = positive.field()
    prior: Members | None = simplex.field()
    nu: Float[Array, ""] = proper_fraction.field()

    def __init__(
        self,
        noise: GaussianNoise | None = None,
        temperature: ArrayLike | None = None,
        prior: ArrayLike | None = None,
        nu: ArrayLike = 0.5,
    ) -> None:
        settings = validate_settings(noise, temperature, prior, GaussianNoise)
        self.noise, self.temperature, self.prior = settings
        self.nu = proper_fraction.leaf("nu", nu)

    def fit(self, predictions: ArrayLike, y: ArrayLike, /) -> QFit:
        fit = super().fit(predictions, y)
        warn_unless(fit.converged, f"Q-aggregation did not converge in {_MAX_ITERATIONS} steps.")
        return fit

    def combine(self, dictionary: Array, y: Array) -> QFit:
        members = Dictionary.from_predictions(dictionary, y)
        ratio = 2 / jnp.minimum(self.nu, 1 - self.nu)
        resolved = self.resolve_hyperparameters(
            members,
            members.estimate_noise_variance(),
            lambda noise, _: ratio * noise.sigma**2,
            _STATEMENT,
        )
        log_prior, temperature = resolved.log_prior, resolved.temperature
        allowed = log_prior > -jnp.inf
        negative_log_prior = jnp.where(allowed, log_prior.max() - log_prior, 0)
        # The criterion is Σ w_j (RSS_j + temperature · log(1/prior_j)) − (1 − nu) · variance.
        offsets = dictionary - members.best[:, None]
        costs = (members.excess + temperature * negative_log_prior) / (1 - self.nu) - (
            offsets**2
        ).sum(0)
        program = _QuadraticProgram(offsets, costs / 2)

        weights, converged = _solve_program(jax.lax.stop_gradient(program), allowed)
        support = (weights > 0).astype(y.dtype)
        weights = attach_implicit_derivative(_descend_on_support, weights, (program, support))
        degrees_of_freedom = (support.sum() - 1) / (1 - self.nu)
        return resolved.build_fit(
            QFit, members.compute_mixture(weights), degrees_of_freedom, converged=converged
        )


def _solve_program(program: _QuadraticProgram, allowed: Array) -> tuple[Members, Array]:
    """Each step moves weight between the two members for which that gains most.

    The exact line search makes it indifferent to the members' scales.
    """
    columns, costs = program
    squared_norms, limits = (columns**2).sum(0), jnp.finfo(costs.dtype)
    gram = dot(columns.T, columns) if columns.shape[1] <= 4 * columns.shape[0] else None

    def compute_products(member: Array) -> Members:
        return dot(columns[:, member], columns) if gram is None else gram[member]

    def compute_gaps(weights: Members, slopes: Members) -> tuple[Array, Members]:
        """The member that should gain, and by how much each other's slope is above its own."""
        target_index = jnp.where(allowed, slopes, jnp.inf).argmin()
        rounding = 32 * limits.eps * dot(weights, squared_norms + jnp.abs(costs))
        gap = slopes - slopes[target_index]
        return target_index, jnp.where((weights > 0) & (gap > rounding), gap, 0)

    def transfer_weight(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, slopes, steps = carry
        target_index, gap = compute_gaps(weights, slopes)
        target_products = compute_products(target_index)
        curvatures = jnp.maximum(
            squared_norms + squared_norms[target_index] - 2 * target_products, limits.tiny
        )
        source_index = (gap * (gap / curvatures)).argmax()
        amount = jnp.minimum(gap[source_index] / curvatures[source_index], weights[source_index])
        weights = weights.at[target_index].add(amount).at[source_index].add(-amount)
        return (
            weights,
            slopes + amount * (target_products - compute_products(source_index)),
            steps + 1,
        )

    first = jnp.where(allowed, squared_norms / 2 + costs, jnp.inf).argmin()
    weights, slopes, _ = jax.lax.while_loop(
        lambda carry: compute_gaps(*carry[:2])[1].any() & (carry[2] < _MAX_ITERATIONS),
        transfer_weight,
        (
            jnp.zeros_like(costs).at[first].set(1),
            compute_products(first) + costs,
            jnp.zeros((), int),
        ),
    )
    return weights / weights.sum(), ~compute_gaps(weights, slopes)[1].any()


def _descend_on_support(
    weights: Members, given: tuple[_QuadraticProgram, Members]
) -> tuple[Array, Array]:
    """A projected gradient step that leaves the minimum in place, and so gives its derivative."""
    program, support = given[0], jax.lax.stop_gradient(given[1])
    maximum = jax.lax.stop_gradient((support * (program.columns**2).sum(0)).max())
    moved = weights - program.compute_gradient(weights) / jnp.where(maximum > 0, maximum, 1)
    return support * (moved - (dot(support, moved) - 1) / support.sum()), jnp.ones_like(weights)


def q_aggregate(
    predictions: ArrayLike,
    y: ArrayLike,
    noise: GaussianNoise | None = None,
    temperature: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    nu: ArrayLike = 0.5,
) -> QFit:
    """The weights w on the simplex that minimise Dai, Rigollet and Zhang's criterion,

        (1 − nu) |y − f_w|² + nu Σ w_j |y − f_j|² + temperature · Σ w_j log(1/prior_j).

    Choose it over `ewa` for sparse weights, or for a bound that holds with high probability and
    not only on average. The other arguments are those of `ewa`, but the default temperature is
    2σ²/min(nu, 1 − nu).
    """
    return QAggregation(noise, temperature, prior, nu).fit(predictions, y)
