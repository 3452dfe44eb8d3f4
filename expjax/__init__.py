"""Differentiable aggregation by exponential weights, in JAX."""

from ._core.startup import ALL_MODULES, IS_COMMAND

# A library user needs the rest at once, so that `jax.export` knows the records' types.
__lazy_modules__ = (
    ALL_MODULES
    if IS_COMMAND
    else [
        "expjax.tables.job.combination",
        "expjax.tables.job.summary",
        "expjax.tables.storage.archive",
    ]
)

from . import bounds, constraints, testing
from ._batch.affine import AffineEWA, AffineFit, affine_ewa
from ._batch.aggregate import Fit
from ._batch.convergence import ConvergenceWarning
from ._batch.finite import EWA, ewa
from ._batch.guarantee import OracleInequality
from ._batch.noise import (
    AbstractNoise,
    BoundedNoise,
    Extent,
    GaussianNoise,
    LaplaceNoise,
    SymmetricNoise,
)
from ._batch.parametric import FamilyFit, quadrature_ewa, sampled_ewa
from ._batch.q_aggregation import QAggregation, QFit, q_aggregate
from ._batch.smoothers import Projections, RidgePath, Smoothers
from ._batch.sparse.prior import SparsityPrior
from ._batch.sparse.regression import SparseEWA, sparse_ewa
from ._batch.sparse.result import SparseFit, SparsityInequality
from ._batch.sparse.solvers import EP, Gibbs
from ._batch.temperatures import ewa_over_temperatures
from ._geometry.estimates import Estimates
from ._geometry.kernels.base import AbstractKernel
from ._geometry.kernels.stationary import HeatKernel, MaternKernel
from ._geometry.kernels.tangent import TangentKernel
from ._geometry.roots import RootSystem
from ._geometry.spaces.base import AbstractSpace
from ._geometry.spaces.general import symmetric_space
from ._geometry.spaces.hyperbolic import Hyperbolic, PoincareBall
from ._geometry.spaces.matrices import HPD, QPD, SPD
from ._geometry.spaces.points import AbstractPointSpace
from ._geometry.spaces.rank_one import RankOne
from ._geometry.transforms import SphericalTransform
from ._kernel_experts.aggregate import HeatFit, heat_ewa
from ._kernel_experts.priors import kernel_prior, kernel_transition
from ._kernel_experts.smoothers import diffusion_times, heat_experts
from ._online.adversary import adversarial_game
from ._online.driver.run import run, run_many
from ._online.feedback import Feedback
from ._online.forecasters.aggregating import AggregatingAlgorithm
from ._online.forecasters.allocator import Allocator
from ._online.forecasters.base import AbstractForecaster
from ._online.forecasters.randomized import Randomized
from ._online.forecasters.rescored import Rescored
from ._online.forecasters.ridge import OnlineRidge, VovkAzouryWarmuth
from ._online.forecasters.robust import Median, TrimmedMean
from ._online.forecasters.weighted_average import WeightedAverage
from ._online.guarantee import Bound, BoundAssumptions, Guarantee
from ._online.losses.base import AbstractLoss
from ._online.losses.brier import BrierLoss
from ._online.losses.crps import CRPSLoss
from ._online.losses.function import FunctionLoss
from ._online.losses.log import LogLoss
from ._online.losses.pinball import PinballLoss
from ._online.losses.point import AbsoluteLoss, ExpectileLoss, PercentageLoss
from ._online.losses.square import SquareLoss
from ._online.mixability import MixabilityCheck, check_mixability
from ._online.odds import implied_probabilities, overround
from ._online.oracles.combinations import best_convex, best_linear
from ._online.oracles.experts import best_expert, best_sequence
from ._online.oracles.problem import Oracle
from ._online.paper import paper_forecasters
from ._online.records import Forecast, State
from ._online.rules.ada_hedge import AdaHedge
from ._online.rules.bandit import Exp3IX, TsallisINF
from ._online.rules.base import AbstractRule, AbstractScoringRule
from ._online.rules.boa import BOA
from ._online.rules.fixed_share import FixedShare
from ._online.rules.follow_the_leader import FollowTheLeader
from ._online.rules.forgetting import Forgetting
from ._online.rules.hedge import Hedge
from ._online.rules.markov_share import MarkovShare
from ._online.rules.ml_ewa import MLEWA
from ._online.rules.ml_poly import MLPoly
from ._online.rules.ml_prod import MLProd
from ._online.rules.projected import OGD, FollowTheRegularizedLeader
from ._online.rules.regret_sums import AbstractRegretRule
from ._online.rules.running_sum import AbstractRunningSumRule
from ._online.rules.screened import Screened
from ._online.rules.simple_average import SimpleAverage
from ._online.rules.squint import Squint
from ._online.rules.weak_aggregating import WeakAggregating
from ._online.stacking.forecaster import Stacking
from ._online.trace import Trace
from ._online.training.bandit import Bandit, BanditState
from ._online.training.mixing import exponential_weights, mix_parameters
from ._online.training.simplex_weights import simplex_weights
from ._tuning.aggregates import AggregateSweep, TunedAggregate
from ._tuning.calibrated import Calibrated
from ._tuning.sweep import Sweep, sweep
from ._tuning.tune import History, Tuned, tune
from ._tuning.unconstrain import unconstrain
from .tables.job.combination import Combination, combine
from .tables.job.summary import Summary
from .tables.storage.archive import load, save

__version__ = "0.2.0"


__all__ = [
    "BOA",
    "EP",
    "EWA",
    "HPD",
    "MLEWA",
    "OGD",
    "QPD",
    "SPD",
    "AbsoluteLoss",
    "AbstractForecaster",
    "AbstractKernel",
    "AbstractLoss",
    "AbstractNoise",
    "AbstractPointSpace",
    "AbstractRegretRule",
    "AbstractRule",
    "AbstractRunningSumRule",
    "AbstractScoringRule",
    "AbstractSpace",
    "AdaHedge",
    "AffineEWA",
    "AffineFit",
    "AggregateSweep",
    "AggregatingAlgorithm",
    "Allocator",
    "Bandit",
    "BanditState",
    "Bound",
    "BoundAssumptions",
    "BoundedNoise",
    "BrierLoss",
    "CRPSLoss",
    "Calibrated",
    "Combination",
    "ConvergenceWarning",
    "Estimates",
    "Exp3IX",
    "ExpectileLoss",
    "Extent",
    "FamilyFit",
    "Feedback",
    "Fit",
    "FixedShare",
    "FollowTheLeader",
    "FollowTheRegularizedLeader",
    "Forecast",
    "Forgetting",
    "FunctionLoss",
    "GaussianNoise",
    "Gibbs",
    "Guarantee",
    "HeatFit",
    "HeatKernel",
    "Hedge",
    "History",
    "Hyperbolic",
    "LaplaceNoise",
    "LogLoss",
    "MLPoly",
    "MLProd",
    "MarkovShare",
    "MaternKernel",
    "Median",
    "MixabilityCheck",
    "OnlineRidge",
    "Oracle",
    "OracleInequality",
    "PercentageLoss",
    "PinballLoss",
    "PoincareBall",
    "Projections",
    "QAggregation",
    "QFit",
    "Randomized",
    "RankOne",
    "Rescored",
    "RidgePath",
    "RootSystem",
    "Screened",
    "SimpleAverage",
    "Smoothers",
    "SparseEWA",
    "SparseFit",
    "SparsityInequality",
    "SparsityPrior",
    "SphericalTransform",
    "SquareLoss",
    "Squint",
    "Stacking",
    "State",
    "Summary",
    "Sweep",
    "SymmetricNoise",
    "TangentKernel",
    "Trace",
    "TrimmedMean",
    "TsallisINF",
    "Tuned",
    "TunedAggregate",
    "VovkAzouryWarmuth",
    "WeakAggregating",
    "WeightedAverage",
    "adversarial_game",
    "affine_ewa",
    "best_convex",
    "best_expert",
    "best_linear",
    "best_sequence",
    "bounds",
    "check_mixability",
    "combine",
    "constraints",
    "diffusion_times",
    "ewa",
    "ewa_over_temperatures",
    "exponential_weights",
    "heat_ewa",
    "heat_experts",
    "implied_probabilities",
    "kernel_prior",
    "kernel_transition",
    "load",
    "mix_parameters",
    "overround",
    "paper_forecasters",
    "q_aggregate",
    "quadrature_ewa",
    "run",
    "run_many",
    "sampled_ewa",
    "save",
    "simplex_weights",
    "sparse_ewa",
    "sweep",
    "symmetric_space",
    "testing",
    "tune",
    "unconstrain",
]
