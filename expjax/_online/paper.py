"""The algorithms that Vovk and Zhdanov compare in the Brier game."""

import math

from .._core.arrays import validate_count
from .forecasters.aggregating import AggregatingAlgorithm
from .forecasters.base import AbstractForecaster
from .forecasters.randomized import Randomized
from .forecasters.rescored import Rescored
from .forecasters.weighted_average import WeightedAverage
from .losses.brier import BrierLoss
from .losses.log import LogLoss
from .rules.follow_the_leader import FollowTheLeader
from .rules.hedge import Hedge
from .rules.simple_average import SimpleAverage
from .rules.weak_aggregating import WeakAggregating


def paper_forecasters(
    n_experts: int, n_outcomes: int, beta: float = 0.5
) -> dict[str, AbstractForecaster]:
    """Returns every algorithm of Vovk and Zhdanov (2009) by name, with Algorithm 1 first.

    Use it to repeat the paper's comparison under Brier loss on your own data. Each algorithm has
    the parameter for which the paper states its bound. Hedge and SAA-HA have a bound for every
    `beta` strictly between 0 and 1.
    """
    if not 0 < beta < 1:
        raise ValueError(f"`beta` must lie strictly between 0 and 1, but is {beta}.")
    loss = BrierLoss()
    concavity = loss.exp_concavity(validate_count("n_outcomes", n_outcomes, 2))
    # A lone expert would give c = 0, though any c follows it.
    c = math.sqrt(math.log(max(validate_count("n_experts", n_experts, 1), 2))) / loss.greatest
    hedge = Hedge(-math.log(beta) / loss.greatest)
    return {
        "aggregating algorithm": AggregatingAlgorithm(loss),
        "weighted average": WeightedAverage(loss, Hedge(concavity)),
        "weak aggregating": WeightedAverage(loss, WeakAggregating(c)),
        "Hedge": Randomized(loss, hedge),
        "SAA-HA": Randomized(loss, hedge, substitute=True),
        "follow the leader": WeightedAverage(loss, FollowTheLeader()),
        "simple average": WeightedAverage(loss, SimpleAverage()),
        "Bayes mixture": Rescored(AggregatingAlgorithm(LogLoss()), loss),
    }
