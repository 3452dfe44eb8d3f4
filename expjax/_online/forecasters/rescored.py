from typing import final

from ..guarantee import Bound
from ..losses.base import AbstractLoss, validate_loss
from ..losses.categorical import AbstractCategoricalLoss
from ..records import State
from .base import AbstractForecaster, validate_forecaster
from .wrapper import AbstractWrapper


@final
class Rescored(AbstractWrapper):
    """Wraps a forecaster of probabilities, so that it is scored by another loss than its own.

    Choose it to compare forecasters that learn from different losses. For example,
    `Rescored(AggregatingAlgorithm(LogLoss()), BrierLoss())` is the Bayes mixture under Brier loss.
    The predictions and weights do not change.

    Args:
        forecaster: The forecaster, which still learns from its own loss.
        score: The loss by which the losses and the regret are reported.
    """

    forecaster: AbstractForecaster
    score: AbstractLoss

    def __init__(self, forecaster: AbstractForecaster, score: AbstractLoss) -> None:
        self.forecaster = validate_forecaster(forecaster)
        self.score = validate_loss(score)
        losses = forecaster.loss, score
        if not all(isinstance(x, AbstractCategoricalLoss) and not x.is_logarithmic for x in losses):
            raise ValueError("`Rescored` needs two losses of probabilities: BrierLoss or LogLoss.")
        if len({getattr(loss, "ignore_index", None) for loss in losses}) > 1:
            raise ValueError("`Rescored` needs one `ignore_index` in both losses, or NaN padding.")

    @property
    def scoring_loss(self) -> AbstractLoss:
        return self.score

    def get_bound(self, state: State) -> Bound:
        return Bound("A forecaster's bound holds only for the loss that it learns from.")
