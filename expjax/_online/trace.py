"""The result of `run`."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from .guarantee import Guarantee
from .numerics.export import serializable
from .records import State

SERIES = ("predictions", "weights", "losses", "expert_losses", "regret")


@serializable
class Trace(eqx.Module):
    """The result of `run`: what happened in each round, and the forecaster's final state.

    Attributes:
        total_loss: The sum of `losses`, without the rounds that are NaN there.
        max_regret: The greatest value of `regret`.
        guarantee: The bound on the regret, or why there is none.
        state: The final state. Pass it as `state=` to resume.
        saved: The series that `save=` asked for, by name.
    """

    total_loss: Float[Array, ""]
    max_regret: Float[Array, ""]
    guarantee: Guarantee
    state: State
    saved: dict[str, Any]

    @property
    def predictions(self) -> Any:
        """The prediction of each round, made before its outcome. It is NaN if all experts slept."""
        return self._get_series("predictions")

    @property
    def weights(self) -> Float[Array, "rounds experts"]:
        """The weights that were used for each prediction. A sleeping expert has 0."""
        return self._get_series("weights")

    @property
    def losses(self) -> Float[Array, " rounds"]:
        """The forecaster's loss in each round, or NaN if there is no outcome or no prediction."""
        return self._get_series("losses")

    @property
    def expert_losses(self) -> Float[Array, "rounds experts"]:
        """Each expert's loss in each round, or NaN if it slept or there is no outcome."""
        return self._get_series("expert_losses")

    @property
    def regret(self) -> Float[Array, " rounds"]:
        """The regret after each round: how much more the forecaster has lost than the best expert.

        It is the largest over experts of Σ awake · (the forecaster's loss − the expert's). The sums
        start at the very first round, also in a run that was resumed.
        """
        return self._get_series("regret")

    @property
    def regret_bound(self) -> Float[Array, ""]:
        """The proven upper bound on `regret`. It is infinite where no bound holds."""
        return self.guarantee.regret

    def _get_series(self, name: str) -> Array:
        if name not in self.saved:
            raise AttributeError(f"`{name}` was not saved: add it to `save=`.")
        return self.saved[name]


def validate_save(save: str | Iterable[str]) -> tuple[str, ...]:
    names = {save} if isinstance(save, str) else set(save)
    if unknown := names - set(SERIES):
        raise ValueError(f"`save` names {sorted(unknown)}, but the series are {list(SERIES)}.")
    return tuple(sorted(names))
