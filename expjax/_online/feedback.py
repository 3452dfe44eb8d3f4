"""The losses from which a rule learns."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.arrays import append_axes


class Feedback(NamedTuple):
    """The losses of one round, or their means over a batch, as a rule's `update` receives them.

    You need it only to write your own rule.

    Attributes:
        own_loss: The forecaster's loss.
        expert_losses: Each expert's loss. The entry of a sleeping expert is meaningless.
        awake: How far each expert took part, from 0 to 1.
    """

    own_loss: Float[Array, ""]
    expert_losses: Float[Array, " experts"]
    awake: Float[Array, " experts"]

    @property
    def charges(self) -> Float[Array, " experts"]:
        """Each expert's loss as far as it is awake, and the forecaster's as far as it sleeps."""
        # An infinite loss of the forecaster must not remove the sleepers' weight permanently.
        return compute_charges(zero_if_infinite(self.own_loss), self.expert_losses, self.awake)

    @property
    def regrets(self) -> Float[Array, " experts"]:
        """`awake` · (the forecaster's loss − the expert's), which is 0 for a sleeper."""
        return _scale_loss(self.awake, zero_if_infinite(self.own_loss) - self.expert_losses)


def build_feedback(own: Array, experts: Array, awake: Array, importance: Array | None) -> Feedback:
    if importance is None:
        return Feedback(own, experts, awake)
    return Feedback(importance * own, importance * experts, awake)


def average_feedback(rows: Feedback, is_counted: Bool[Array, " rows"]) -> Feedback:
    """Feedback whose `charges` and `regrets` are the means of those of the counted rows."""
    awake = average_rows(rows.awake, is_counted)
    own = zero_if_infinite(rows.own_loss)[..., None]
    weighted = _scale_loss(rows.awake, rows.expert_losses) + (awake[None] - rows.awake) * own
    experts = average_rows(weighted, is_counted) / jnp.where(awake > 0, awake, 1)
    return Feedback(average_rows(rows.own_loss, is_counted), experts, awake)


def average_rows(values: Array, is_counted: Bool[Array, " rows"]) -> Array:
    count = jnp.maximum(is_counted.sum(dtype=values.dtype), 1)
    return jnp.where(append_axes(is_counted, values), values, 0).sum(0) / count


def compute_charges(own: Array, experts: Array, awake: Array) -> Array:
    """An expert's regret then grows by awake · (own − its loss), and every bound holds for that."""
    return _scale_loss(awake, experts) + _scale_loss(1 - awake, own)


def zero_if_infinite(loss: Array) -> Array:
    return jnp.where(jnp.isfinite(loss), loss, 0)


def _scale_loss(fraction: Array, loss: Array) -> Array:
    """Their product, with 0 · ∞ = 0."""
    return fraction * jnp.where(~jnp.isfinite(loss) & (fraction == 0), 0, loss)
