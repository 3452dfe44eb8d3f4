"""Baselines that weigh experts by the ranks of their forecasts, and learn nothing."""

import dataclasses
from typing import Any, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.constraints import fraction
from ..component import delegate_attribute
from ..feedback import Feedback
from ..losses.base import AbstractLoss, validate_loss
from ..numerics.ranks import Ranks, compute_ranks, compute_trimmed_weights
from ..records import RowForecast
from ..rules.simple_average import SimpleAverage
from .base import AbstractForecaster

_half_fraction = dataclasses.replace(
    fraction,
    requirement="a number from 0 to 0.5",
    holds=lambda x: (x >= 0) & (x <= 0.5),
)


class AbstractRankForecaster(AbstractForecaster):
    """A forecaster whose weights depend on the round's own advice."""

    # The rest is for the driver.

    rule: ClassVar[Any] = property(lambda _: SimpleAverage())
    level_shape: ClassVar[Any] = delegate_attribute("loss", "level_shape")

    def __check_init__(self) -> None:
        if self.loss.is_logarithmic:
            raise ValueError(
                f"{type(self).__name__} compares probabilities, but `loss` has `from_logits=True`. "
                "Apply a softmax to the advice, or use `AggregatingAlgorithm`."
            )

    def compute_mass(self, awake: Array, gate: Array | None) -> tuple[Array, Array]:
        """Each expert's share in the ranking, and whether any is awake. If not, placeholders."""
        is_available, activity, is_issued = self.rule.find_available_experts(awake)
        if gate is not None:
            gate = jnp.where(is_available, gate, -jnp.inf)
            activity *= jnp.exp(gate - gate.max())
        return jnp.where(is_available, activity, 0), is_issued

    def compute_rank_weights(self, ranks: Ranks, trim_fraction: Array | float) -> Array:
        """[..., entries, experts]. Only quantiles may have other weights in each entry."""
        weights = compute_trimmed_weights(ranks, trim_fraction)
        if self.level_shape:
            return weights
        return jnp.broadcast_to(weights.mean(-2, keepdims=True), weights.shape)

    def convert_to_expert_weights(self, weights: Float[Array, "*batch entries experts"]) -> Array:
        """With the axes of `RowForecast.weights`."""
        return weights.swapaxes(-1, -2) if self.level_shape else weights[..., 0, :]


class AbstractTrimmedMean(AbstractRankForecaster):
    trim_fraction: eqx.AbstractVar[Any]

    # The rest is for the driver.

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> tuple[()]:
        return ()

    def predict_row(
        self, learner_state: Any, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        mass, is_issued = self.compute_mass(awake, gate)
        ranks = compute_ranks(advice.reshape(-1, len(awake)), mass)
        weights = self.convert_to_expert_weights(
            self.compute_rank_weights(ranks, self.trim_fraction)
        )
        return RowForecast(self.loss.average(weights.T, advice), weights, is_issued)

    def update_learner(self, learner_state: Any, feedback: Feedback) -> Any:
        return learner_state

    def grow_learner(self, learner_state: Any, count: int) -> Any:
        return learner_state


@final
class Median(AbstractTrimmedMean):
    """Predicts the median of the awake experts' forecasts. It learns nothing, and has no bound.

    Choose it as a baseline that is robust to a minority of outliers. Quantiles get a median at each
    level. For other vectors, such as the probabilities of three classes, an expert's weight is its
    mean share in the entries' medians, so the prediction is still a valid mixture.

    Args:
        loss: The loss by which it is scored.
    """

    loss: AbstractLoss
    trim_fraction: ClassVar[float] = 0.5

    def __init__(self, loss: AbstractLoss) -> None:
        self.loss = validate_loss(loss)


@final
class TrimmedMean(AbstractTrimmedMean):
    """Predicts the mean of the awake experts' forecasts, without the lowest and the highest.

    Choose it as a baseline between the mean and `Median`. It learns nothing, and treats vectors as
    `Median` does.

    Args:
        loss: The loss by which it is scored.
        trim_fraction: The fraction of the forecasts to drop at each end, from 0 to 0.5. Their count
            is rounded down, but is at least one if the fraction is positive and three are awake.
    """

    loss: AbstractLoss
    trim_fraction: Float[Array, ""] = _half_fraction.field()
    fixed_paths: ClassVar[tuple[str, ...]] = ("trim_fraction",)

    def __init__(self, loss: AbstractLoss, trim_fraction: ArrayLike = 0.2) -> None:
        self.loss = validate_loss(loss)
        self.trim_fraction = _half_fraction.leaf("trim_fraction", trim_fraction)
