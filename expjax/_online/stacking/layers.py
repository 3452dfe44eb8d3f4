"""The learned forecast of `Stacking`: many candidates, their mixture, and a bias correction.

Each candidate is the trimmed mean plus a weighted sum of the experts' deviations from it. Its
coefficients come from discounted sums, which are kept for each scope and each memory. So a row
costs time in proportion to the experts, and any rows of a batch can be summed in any order.
"""

import dataclasses
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._core.arrays import append_axes
from ..._core.constraints import positive
from ..._core.products import dot
from ..component import AbstractComponent
from ..numerics.export import serializable
from ..rules.regret_sums import compute_inverse_root
from .scale import ScaledRow, divide_or_zero

# All series, one series, and one series at one horizon.
SCOPE_COUNT = 3
BASELINE_TRIM_FRACTIONS = 0.0, 0.5, 0.2
# A performance ratio starts with this many rows at the experts' mean ratio.
_PRIOR_ROW_COUNT = 2
_ADAPTIVE_RATE, _LINEAR_RATE, _BIAS_RATE = 2.0, 0.25, 0.6
# Adaptive and linear candidates clip deviations at this multiple of their mean size.
_MAX_DEVIATION = 1.5
# In units of the error scale.
_MAX_RESIDUAL = 5
_ZERO_BIAS_PRIOR = 0.25
# Added to sums of squared scaled regrets, so that a rate stays finite.
_MIN_SQUARES = 1e-6

_positive_vector = dataclasses.replace(
    positive, requirement="a vector of positive, finite numbers", ndim=1
)


@serializable
class ScopeSums(NamedTuple):
    """Discounted sums for each scope on a first axis."""

    losses: Float[Array, "scopes memories experts"]
    # The trimmed mean's, in the rows in which each expert took part.
    reference_losses: Float[Array, "scopes memories experts"]
    # Of the adaptive candidates.
    regrets: Float[Array, "scopes memories experts"]
    squared_regrets: Float[Array, "scopes memories experts"]
    # Of the linear candidates, in their coefficients.
    gradients: Float[Array, "scopes memories experts"]
    squared_gradients: Float[Array, "scopes memories"]
    # Of the mixture.
    residuals: Float[Array, "scopes bias_memories entries"]
    residual_counts: Float[Array, "scopes bias_memories"]


class ScopeTerms(NamedTuple):
    """What a row adds to `ScopeSums`."""

    losses: Float[Array, "scopes experts"]
    reference_losses: Float[Array, "scopes experts"]
    regrets: Float[Array, "scopes memories experts"]
    gradients: Float[Array, "scopes memories experts"]
    residuals: Float[Array, "scopes entries"]


@serializable
class Mixer(NamedTuple):
    """Exponential weights on linearised regrets, at one rate that follows their size."""

    regrets: Float[Array, " options"]
    squared_regrets: Float[Array, ""]

    def compute_weights(self, rate: Array | float, prior: np.ndarray) -> Array:
        exponents = rate * self.regrets / jnp.sqrt(self.squared_regrets + _MIN_SQUARES)
        return jax.nn.softmax(exponents + np.log(prior).astype(exponents.dtype))

    def add_regrets(self, regrets: Array, retention: Array, prior: np.ndarray) -> "Mixer":
        square = (prior.astype(regrets.dtype) * regrets**2).sum()
        return Mixer(retention * self.regrets + regrets, retention * self.squared_regrets + square)


@serializable
class Candidates(NamedTuple):
    """What `LearnedLayers` needs in order to learn from a forecast."""

    # The trimmed mean. The other arrays are offsets from it.
    reference: Float[Array, " entries"]
    # The baselines, then the performance, adaptive and linear candidates.
    offsets: Float[Array, "candidates entries"]
    mixture: Float[Array, " entries"]
    # The first is 0.
    biases: Float[Array, "options entries"]
    bias: Float[Array, " entries"]


@final
class LearnedLayers(AbstractComponent):
    """The hyperparameters of the default `Stacking`, for `sweep` and `tune`.

    Attributes:
        memories: In updates, less one: the time scales of the candidates. The last is the mixers'.
        powers: A performance candidate's weights are a ratio of losses to minus such a power.
        bias_memories: In updates, less one: the time scales of the bias corrections.
        mixing_rate: The rate at which the candidates' weights follow their regrets.
    """

    memories: Array = _positive_vector.field()
    powers: Array = _positive_vector.field()
    bias_memories: Array = _positive_vector.field()
    mixing_rate: Array = positive.field()

    def __init__(self) -> None:
        self.memories = np.array([20.0, 1000.0])  # pyright: ignore
        self.powers = np.array([3.0, 40.0])  # pyright: ignore
        self.bias_memories = np.array([0.1, 3.0, 100.0])  # pyright: ignore
        self.mixing_rate = np.array(1.4)  # pyright: ignore

    # The rest is for `Stacking`.

    def init_scopes(self, n_experts: int, entry_count: int, dtype: np.dtype) -> ScopeSums:
        shape, bias_shape = ((SCOPE_COUNT, len(x)) for x in (self.memories, self.bias_memories))
        shapes = *[(*shape, n_experts)] * 5, shape, (*bias_shape, entry_count), bias_shape
        return ScopeSums(*(jnp.zeros(each, dtype) for each in shapes))

    def init_mixers(self, dtype: np.dtype) -> tuple[Mixer, ...]:
        return tuple(Mixer(jnp.zeros(len(x), dtype), jnp.zeros((), dtype)) for x in self._priors)

    def predict_row(
        self,
        sums: ScopeSums,
        mixers: tuple[Mixer, ...],
        advice: Float[Array, "entries experts"],
        mass: Float[Array, " experts"],
        baseline_weights: Float[Array, "baselines entries experts"],
        error_scale: Array | None,
    ) -> tuple[Candidates, Float[Array, "entries experts"]]:
        """The candidates, and their mixture's weights. With no `error_scale`, it is convex."""
        is_convex, reference_weights = error_scale is None, baseline_weights[-1]
        reference = _average_advice(reference_weights, advice)
        deviations, factors = _compute_deviations(advice, mass, reference, is_convex)
        performance, clipped = self._compute_coefficients(sums, mass, is_convex)
        offsets = [
            (baseline_weights * deviations[None]).sum(2),
            dot(performance, deviations.T),
            dot(clipped, (factors * deviations).T),
        ]
        fractions = mixers[0].compute_weights(self.mixing_rate, self._priors[0])
        parts = jnp.split(fractions, np.cumsum([len(each) for each in offsets[:2]]))
        coefficients = (parts[0][:, None, None] * baseline_weights).sum(0)
        coefficients += dot(parts[1], performance)[None] + dot(parts[2], clipped)[None] * factors
        weights = coefficients + (1 - coefficients.sum(1, keepdims=True)) * reference_weights

        biases = sums.residuals / (sums.residual_counts[..., None] + 1)
        biases = biases.reshape(-1, biases.shape[-1]) * (0 if error_scale is None else error_scale)
        biases = jnp.pad(jnp.broadcast_to(biases, (len(biases), len(advice))), [(1, 0), (0, 0)])
        bias = dot(mixers[1].compute_weights(_BIAS_RATE, self._priors[1]), biases)
        mixture = (coefficients * deviations).sum(1)
        return Candidates(reference, jnp.concatenate(offsets), mixture, biases, bias), weights

    def compute_terms(
        self, row: ScaledRow, candidates: Candidates, advice: Array, mass: Array, is_convex: bool
    ) -> tuple[ScopeTerms, tuple[Array, ...]]:
        """A row's terms for each scope, and its regrets for each mixer."""
        reference, offsets, mixture, biases, bias = candidates
        deviations, factors = _compute_deviations(advice, mass, reference, is_convex)
        activity = jnp.minimum(mass, 1)
        losses = row.compute_losses(reference[:, None] + jnp.pad(deviations, [(0, 0), (0, 1)]))

        shape = SCOPE_COUNT, len(self.memories), len(mass)
        count, probe = shape[0] * shape[1], jnp.full_like(bias, row.error_scale)
        probes = [] if is_convex else [row.outcome - reference + sign * probe for sign in (1, -1)]
        points = jnp.concatenate(
            [offsets[-2 * count :], jnp.stack([mixture + bias, mixture, *probes])]
        )
        slopes = row.compute_slopes((reference[None] + points).T).T
        gradients = dot(slopes[: 2 * count], factors * deviations)
        regrets = (slopes * points).sum(1)[:count, None] - gradients[:count]
        final_slope, mixture_slope, *probe_slopes = slopes[2 * count :]
        residuals = jnp.zeros_like(bias[:1])
        if probe_slopes:
            # For square loss this is the residual, in units of the error scale.
            residuals = divide_or_zero(-mixture_slope, jnp.maximum(*map(abs, probe_slopes)))
        terms = ScopeTerms(
            repeat_for_scopes(activity * losses[:-1]),
            repeat_for_scopes(activity * losses[-1]),
            row.clip_regrets(activity[None] * regrets).reshape(shape),
            row.clip_regrets(activity[None] * gradients[count:]).reshape(shape),
            repeat_for_scopes(jnp.clip(residuals, -_MAX_RESIDUAL, _MAX_RESIDUAL)),
        )
        differences = mixture[None] - offsets, bias[None] - biases
        return terms, tuple(row.clip_regrets(dot(each, final_slope)) for each in differences)

    def update_scopes(self, sums: ScopeSums, means: ScopeTerms, counts: Array) -> ScopeSums:
        """One update of any number of scopes, from the means of `counts` rows."""
        retention, bias_retention = (
            (x / (1 + x))[None] for x in (self.memories, self.bias_memories)
        )
        # Performance ratios count rows, so that a wide batch soon outweighs their prior.
        losses = ((counts[:, None] * x)[:, None] for x in (means.losses, means.reference_losses))
        squared_gradients = (means.gradients**2).sum(2)
        terms = *losses, means.regrets, means.regrets**2, means.gradients, squared_gradients
        terms = *terms, means.residuals[:, None], 1
        retentions = [retention] * 6 + [bias_retention] * 2
        triples = zip(retentions, sums, terms, strict=True)
        return ScopeSums(*(append_axes(r, total) * total + term for r, total, term in triples))

    def update_mixers(
        self, mixers: tuple[Mixer, ...], regrets: tuple[Array, ...]
    ) -> tuple[Mixer, ...]:
        retention = self.memories[-1] / (1 + self.memories[-1])
        triples = zip(mixers, regrets, self._priors, strict=True)
        return tuple(mixer.add_regrets(each, retention, prior) for mixer, each, prior in triples)

    @property
    def _priors(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the candidates, and of the bias corrections."""
        count = SCOPE_COUNT * len(self.memories) * (len(self.powers) + 2)
        count += len(BASELINE_TRIM_FRACTIONS)
        bias_count = SCOPE_COUNT * len(self.bias_memories)
        biases = np.full(bias_count, (1 - _ZERO_BIAS_PRIOR) / bias_count)
        return np.full(count, 1 / count), np.r_[_ZERO_BIAS_PRIOR, biases]

    def _compute_coefficients(
        self, sums: ScopeSums, mass: Array, is_convex: bool
    ) -> tuple[Array, Array]:
        """[candidates, experts]: for the experts' deviations, and for their clipped deviations."""
        losses, references, regrets, squares, gradients = (
            x.reshape(-1, len(mass)) for x in sums[:5]
        )
        shares = mass / mass.sum()

        def average_experts(values: Array) -> Array:
            return (shares[None] * values).sum(1, keepdims=True)

        mean_ratio = (average_experts(losses) + 1) / (average_experts(references) + 1)
        ratios = (losses + _PRIOR_ROW_COUNT * mean_ratio) / (references + _PRIOR_ROW_COUNT)
        exponents = -self.powers[:, None, None] * jnp.log(ratios)[None]
        performance = _compute_softmax(exponents.reshape(-1, len(mass)), mass[None])
        rates = compute_inverse_root(squares + 0.1 * average_experts(squares) + _MIN_SQUARES)
        adaptive = _compute_softmax(_ADAPTIVE_RATE * rates * regrets, mass[None] * rates)
        norms = compute_inverse_root(sums.squared_gradients.reshape(-1, 1) + _MIN_SQUARES)
        linear = (0 if is_convex else -_LINEAR_RATE) * mass[None] * gradients * norms
        return performance, jnp.concatenate([adaptive, linear])


def _compute_softmax(exponents: Array, factors: Array) -> Array:
    """Each row of `factors` times the exponential, normalised."""
    exponents = jnp.where(factors > 0, exponents, -jnp.inf)
    weights = factors * jnp.exp(exponents - jax.lax.stop_gradient(exponents).max(1, keepdims=True))
    return weights * (1 / weights.sum(1, keepdims=True))


def _average_advice(weights: Array, advice: Array) -> Array:
    """Exact where the forecasts with weight are equal, and accurate under a common offset."""
    origin = jax.lax.stop_gradient(jnp.where(weights > 0, advice, -jnp.inf).max(1))
    return origin + (weights * (advice - origin[:, None])).sum(1)


def _compute_deviations(
    advice: Array, mass: Array, reference: Array, is_convex: bool
) -> tuple[Array, Array]:
    """The deviations from `reference`, which are 0 without mass, and the factors that clip them."""
    deviations = jnp.where(mass[None] > 0, advice - reference[:, None], 0)
    if is_convex:
        return deviations, jnp.ones_like(deviations)
    sizes = abs(deviations)
    limits = _MAX_DEVIATION * (mass[None] * sizes).sum(1, keepdims=True) / mass.sum()
    return deviations, jnp.where(sizes > limits, divide_or_zero(limits, sizes), 1)


def repeat_for_scopes(terms: Array) -> Array:
    return jnp.broadcast_to(terms, (SCOPE_COUNT, *terms.shape))
