"""The classes that a stored file may name, by their stored names.

A stored name is part of the format: it stays the same if its class is renamed or moved.
"""

import equinox as eqx

from ..._online.forecasters.aggregating import AggregatingAlgorithm
from ..._online.forecasters.allocator import Allocator
from ..._online.forecasters.randomized import Randomized
from ..._online.forecasters.rescored import Rescored
from ..._online.forecasters.ridge import OnlineRidge, VovkAzouryWarmuth
from ..._online.forecasters.robust import Median, TrimmedMean
from ..._online.forecasters.weighted_average import WeightedAverage
from ..._online.losses.brier import BrierLoss
from ..._online.losses.crps import CRPSLoss
from ..._online.losses.function import FunctionLoss
from ..._online.losses.given import GivenLoss
from ..._online.losses.log import LogLoss
from ..._online.losses.pinball import PinballLoss
from ..._online.losses.point import AbsoluteLoss, ExpectileLoss, PercentageLoss
from ..._online.losses.square import SquareLoss
from ..._online.rules.ada_hedge import AdaHedge
from ..._online.rules.bandit import Exp3IX, TsallisINF
from ..._online.rules.boa import BOA
from ..._online.rules.fixed_share import FixedShare
from ..._online.rules.follow_the_leader import FollowTheLeader
from ..._online.rules.forgetting import Forgetting
from ..._online.rules.hedge import Hedge
from ..._online.rules.markov_share import MarkovShare
from ..._online.rules.ml_ewa import MLEWA
from ..._online.rules.ml_poly import MLPoly
from ..._online.rules.ml_prod import MLProd
from ..._online.rules.projected import OGD, FollowTheRegularizedLeader
from ..._online.rules.screened import Screened
from ..._online.rules.simple_average import SimpleAverage
from ..._online.rules.squint import Squint
from ..._online.rules.weak_aggregating import WeakAggregating
from ..._online.stacking.forecaster import Stacking
from ..._online.stacking.layers import LearnedLayers
from ..._tuning.calibrated import Calibrated
from ..._tuning.grid import Grid

CLASSES_BY_NAME: dict[str, type[eqx.Module]] = {
    "AbsoluteLoss": AbsoluteLoss,
    "AdaHedge": AdaHedge,
    "AggregatingAlgorithm": AggregatingAlgorithm,
    "Allocator": Allocator,
    "BOA": BOA,
    "BrierLoss": BrierLoss,
    "CRPSLoss": CRPSLoss,
    "Calibrated": Calibrated,
    "Screened": Screened,
    "Exp3IX": Exp3IX,
    "ExpectileLoss": ExpectileLoss,
    "FixedShare": FixedShare,
    "FollowTheLeader": FollowTheLeader,
    "FollowTheRegularizedLeader": FollowTheRegularizedLeader,
    "Forgetting": Forgetting,
    "FunctionLoss": FunctionLoss,
    "GivenLoss": GivenLoss,
    "Grid": Grid,
    "Hedge": Hedge,
    "LearnedLayers": LearnedLayers,
    "LogLoss": LogLoss,
    "MLEWA": MLEWA,
    "MLPoly": MLPoly,
    "MLProd": MLProd,
    "MarkovShare": MarkovShare,
    "Median": Median,
    "OGD": OGD,
    "OnlineRidge": OnlineRidge,
    "PercentageLoss": PercentageLoss,
    "PinballLoss": PinballLoss,
    "Randomized": Randomized,
    "Rescored": Rescored,
    "SimpleAverage": SimpleAverage,
    "SquareLoss": SquareLoss,
    "Squint": Squint,
    "Stacking": Stacking,
    "TrimmedMean": TrimmedMean,
    "TsallisINF": TsallisINF,
    "VovkAzouryWarmuth": VovkAzouryWarmuth,
    "WeakAggregating": WeakAggregating,
    "WeightedAverage": WeightedAverage,
}
NAMES_BY_CLASS = {cls: name for name, cls in CLASSES_BY_NAME.items()}
