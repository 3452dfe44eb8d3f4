from typing import Any, final

from jaxtyping import ArrayLike

from ..guarantee import Bound
from ..losses.given import GivenLoss
from ..records import State
from ..rules.base import AbstractRule
from .randomized import Randomized
from .wrapper import AbstractWrapper


@final
class Allocator(AbstractWrapper):
    """Learns weights from the experts' losses alone, with no forecasts and no outcomes.

    Choose it when you compute the losses yourself. Call `run(Allocator(rule), losses)`, with losses
    of shape `[rounds, experts]`. Its own loss is their weighted mean, as in Freund and Schapire's
    allocation game. A loss of NaN means that the expert sleeps. An infinite loss is allowed unless
    `greatest` is given.

    Args:
        rule: The rule that sets the weights.
        greatest: If given, losses must lie between 0 and this value. Most regret bounds need it.
    """

    forecaster: Randomized

    def __init__(self, rule: AbstractRule, greatest: ArrayLike | None = None) -> None:
        self.forecaster = Randomized(GivenLoss(greatest), rule)

    def observe(self, state: State, losses: Any, awake: ArrayLike | None = None) -> State:
        """Learns from one round's `losses`, of shape `[experts]`, and returns the new state."""
        return self.update(state, self.predict(state, losses, awake))

    def get_bound(self, state: State) -> Bound:
        return self.forecaster.get_bound(state)
