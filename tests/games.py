"""Seeded games, and the table of forecasters that the contract covers."""

import jax
import numpy as np

import expjax as ej

SERIES = ("predictions", "weights", "losses", "expert_losses", "regret")
N_EXPERTS = 4
PRIOR = np.array([0.4, 0.3, 0.2, 0.1])
BRIER, LOG, SQUARE = ej.BrierLoss(), ej.LogLoss(), ej.SquareLoss()

# A new forecaster or rule needs a row here. Each is built from a rate and a prior.
FORECASTERS = {
    "aggregating-brier": lambda rate, prior: ej.AggregatingAlgorithm(BRIER, ej.Hedge(rate, prior)),
    "aggregating-log": lambda rate, prior: ej.AggregatingAlgorithm(LOG, ej.Hedge(rate, prior)),
    "aggregating-square": lambda rate, prior: ej.AggregatingAlgorithm(
        ej.SquareLoss(-1, 3), ej.Hedge(rate / 8, prior)
    ),
    "average-brier": lambda rate, prior: ej.WeightedAverage(BRIER, ej.Hedge(rate * 3 / 16, prior)),
    "linearized": lambda rate, prior: ej.WeightedAverage(BRIER, ej.Hedge(rate, prior), True),
    "weak": lambda rate, prior: ej.WeightedAverage(BRIER, ej.WeakAggregating(rate, prior)),
    "leader": lambda rate, prior: ej.WeightedAverage(BRIER, ej.FollowTheLeader(prior)),
    "simple": lambda rate, prior: ej.WeightedAverage(LOG, ej.SimpleAverage(prior)),
    "hedge": lambda rate, prior: ej.Randomized(BRIER, ej.Hedge(rate, prior)),
    "saa-ha": lambda rate, prior: ej.Randomized(BRIER, ej.Hedge(rate, prior), substitute=True),
    "fixed-share": lambda rate, prior: ej.AggregatingAlgorithm(
        BRIER, ej.FixedShare(rate, 0.05, prior)
    ),
    "markov-share": lambda rate, prior: ej.AggregatingAlgorithm(
        BRIER, ej.MarkovShare(rate, 30 * np.eye(4) + np.eye(4, k=1) + np.eye(4, k=-2), prior)
    ),
    "ada-hedge": lambda rate, prior: ej.WeightedAverage(ej.SquareLoss(), ej.AdaHedge(prior)),
    "default": lambda rate, prior: ej.WeightedAverage(
        SQUARE, ej.Forgetting(ej.BOA(prior), rate / 8)
    ),
    "ml-poly": lambda rate, prior: ej.WeightedAverage(ej.AbsoluteLoss(), ej.MLPoly(prior)),
    "ml-ewa": lambda rate, prior: ej.WeightedAverage(SQUARE, ej.MLEWA(prior), False),
    "ml-prod": lambda rate, prior: ej.WeightedAverage(ej.PinballLoss(0.3), ej.MLProd(prior)),
    "squint": lambda rate, prior: ej.WeightedAverage(ej.ExpectileLoss(0.8), ej.Squint(prior)),
    "ogd": lambda rate, prior: ej.WeightedAverage(SQUARE, ej.OGD(prior)),
    "ftrl": lambda rate, prior: ej.WeightedAverage(SQUARE, ej.FollowTheRegularizedLeader(prior)),
    "calibrated": lambda rate, prior: ej.Calibrated(
        ej.AggregatingAlgorithm(BRIER, ej.Hedge(1, prior)), {"eta": [rate / 4, rate, 4 * rate]}
    ),
    "calibrated-square": lambda rate, prior: ej.Calibrated(
        ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(rate, prior))
    ),
    "bayes-rescored": lambda rate, prior: ej.Rescored(
        ej.AggregatingAlgorithm(LOG, ej.Hedge(rate, prior)), BRIER
    ),
}
WITH_BOUND = {
    *("aggregating-brier", "aggregating-log", "aggregating-square", "average-brier", "weak"),
    *("hedge", "saa-ha", "fixed-share", "markov-share", "ada-hedge", "calibrated"),
}


def make_class_game(length, n_experts=N_EXPERTS, n_classes=3, seed=0, spread=0.7):
    random = np.random.default_rng(seed)
    logits = random.normal(size=(length, 1, n_classes))
    advice = np.exp(logits + spread * random.normal(size=(length, n_experts, n_classes)))
    outcomes = (logits[:, 0] + random.gumbel(size=(length, n_classes))).argmax(-1)
    return advice / advice.sum(-1, keepdims=True), outcomes.astype(float)


def make_switching_game(length, n_experts=N_EXPERTS, segment_count=6, seed=0):
    """The expert who knows the true probabilities changes from each segment to the next."""
    random = np.random.default_rng(seed)
    advice = random.dirichlet([1, 1, 1], size=(length, n_experts))
    rounds = np.arange(length)
    truth = advice[rounds, rounds * segment_count // length % n_experts]
    return advice, (random.random((length, 1)) > truth.cumsum(1)).sum(1).astype(float)


def make_game_for(forecaster, length, seed=0, spread=0.7):
    """For a loss of numbers, the data lie in [−1, 3]."""
    if forecaster.loss.forecast_ndim:
        return make_class_game(length, seed=seed, spread=spread)
    advice, outcomes = make_class_game(length, n_classes=2, seed=seed, spread=spread)
    return 4 * advice[..., 1] - 1, 4 * outcomes - 1


def insert_gaps(advice, outcomes, seed=0):
    """Sleepers, a round in which all sleep, and missing outcomes."""
    random = np.random.default_rng(seed)
    advice, outcomes = advice.copy(), outcomes.copy()
    advice[random.random(advice.shape[:2]) < 0.25] = np.nan
    advice[5] = np.nan
    outcomes[random.random(len(outcomes)) < 0.1] = np.nan
    return advice, outcomes


def assert_close(actual, expected, tolerance=1e-10):
    """Two pytrees. NaN must be at the same indices."""
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(one) == np.shape(other)
        np.testing.assert_allclose(
            np.asarray(one, float), np.asarray(other, float), tolerance, tolerance
        )


def get_results(trace):
    """All of a trace that users see."""
    state = trace.state
    totals = trace.total_loss, trace.max_regret, state.total_loss, state.regrets, state.rounds
    return trace.saved, trace.guarantee.per_expert, totals
