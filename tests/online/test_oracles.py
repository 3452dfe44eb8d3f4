import itertools

import jax
import numpy as np
import pytest
from scipy.stats import norm

import expjax as ej
from tests.games import BRIER, LOG, assert_close, make_class_game

RANDOM = np.random.default_rng(0)
OUTCOMES = 5 + RANDOM.normal(size=40)
ADVICE = OUTCOMES[:, None] + RANDOM.normal(size=(40, 4)) + np.array([0, 0.5, -1, 3])
GRID, LEVELS = np.linspace(1, 9, 7), np.array([0.2, 0.7])
GAMES = {
    "square": (ej.SquareLoss(), ADVICE, OUTCOMES),
    "absolute": (ej.AbsoluteLoss(), ADVICE, OUTCOMES),
    "percentage": (ej.PercentageLoss(), -ADVICE, -OUTCOMES),
    "expectile": (ej.ExpectileLoss(0.9), ADVICE, OUTCOMES),
    "levels": (ej.PinballLoss(LEVELS), norm.ppf(LEVELS, ADVICE[..., None]), OUTCOMES),
    "function": (ej.FunctionLoss(lambda p, y: (p - y) ** 4, convex=True), ADVICE, OUTCOMES),
    "crps": (ej.CRPSLoss(GRID), norm.cdf(GRID, ADVICE[..., None]), OUTCOMES),
    "brier": (BRIER, *make_class_game(40)),
    "log": (LOG, *make_class_game(40)),
}


@pytest.mark.parametrize(
    ("name", "oracle"),
    [(name, ej.best_convex) for name in GAMES]
    + [(name, ej.best_linear) for name in list(GAMES)[:6]],
)
def test_oracle_is_a_local_minimum(name, oracle):
    (loss, advice, outcomes), importance = GAMES[name], RANDOM.random(40)
    actual = oracle(loss, advice, outcomes, importance=importance)
    weights = actual.weights.reshape(4, -1)
    if oracle is ej.best_convex:
        steps = RANDOM.dirichlet(np.full(4, 0.3), (300, weights.shape[1])).swapaxes(1, 2) - weights
    else:
        steps = RANDOM.normal(size=(300, *weights.shape))
    mixes = weights + steps * np.r_[0, np.geomspace(1e-6, 1, 299)][:, None, None]
    predictions = (
        (mixes[:, None] * advice.reshape(40, 4, -1)).sum(2).reshape(300, *advice[:, 0].shape)
    )
    totals = (
        np.asarray(
            loss(predictions, outcomes) if name != "function" else (predictions - outcomes) ** 4
        )
        @ importance
    )
    assert actual.exact
    assert_close((actual.total_loss, actual.predictions), (totals[0], predictions[0]))
    assert totals.min() >= actual.total_loss * (1 - 1e-10)


@pytest.mark.parametrize("loss", [ej.SquareLoss(), ej.AbsoluteLoss()])
def test_oracles_handle_duplicate_and_perfect_experts(loss):
    for oracle in (ej.best_convex, ej.best_linear):
        twice = oracle(loss, ADVICE[:, [0, 0, 1, 2, 3]], OUTCOMES)
        assert_close(twice.total_loss, oracle(loss, ADVICE, OUTCOMES).total_loss)
        assert oracle(loss, np.c_[ADVICE, OUTCOMES], OUTCOMES).total_loss < 1e-10


@pytest.mark.parametrize("switches", [1, 2, 9])
def test_best_sequence_matches_enumeration(switches):
    advice, outcomes = ADVICE[:7, :3].copy(), OUTCOMES[:7].copy()
    advice[1, :2] = advice[5, 2] = advice[3] = outcomes[4] = np.nan
    losses = np.nan_to_num((advice - outcomes[:, None]) ** 2, nan=np.inf, posinf=np.inf)
    losses[3:5] = 0
    paths = [
        p for p in itertools.product(range(3), repeat=7) if np.count_nonzero(np.diff(p)) <= switches
    ]
    actual = ej.best_sequence(ej.SquareLoss(), advice, outcomes, switches=switches)
    assert_close(actual.total_loss, min(losses[range(7), path].sum() for path in paths))
    assert np.isnan(actual.predictions).tolist() == [False] * 3 + [True] + [False] * 3


def test_oracles_use_float64_in_either_mode():
    expected = ej.best_convex(ej.SquareLoss(), ADVICE + 1e6, OUTCOMES + 1e6)
    with jax.enable_x64(False):
        assert (
            ej.best_convex(ej.SquareLoss(), ADVICE + 1e6, OUTCOMES + 1e6).total_loss
            == expected.total_loss
        )


def test_oracles_reject_invalid_input():
    square, gaps = ej.SquareLoss(), np.where(np.eye(40, 4), np.nan, ADVICE)
    with pytest.raises(ValueError, match="Expert 0 sleeps in round 0"):
        ej.best_linear(square, gaps, OUTCOMES)
    with pytest.raises(ValueError, match="avoids every sleeper"):
        ej.best_sequence(square, gaps, OUTCOMES, switches=0)
    with pytest.raises(ValueError, match="No round has both"):
        ej.best_expert(square, ADVICE, np.nan * OUTCOMES)
    with pytest.raises(ValueError, match="round 0, expert 0"):
        ej.best_expert(square, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf), OUTCOMES)
    with pytest.raises(ValueError, match="use `best_convex`"):
        ej.best_linear(*GAMES["brier"])


def test_chunked_rounds_give_the_same_result(monkeypatch):
    monkeypatch.setattr("expjax._online.oracles.problem._ENTRIES_PER_CALL", 1500)
    monkeypatch.setattr("expjax._online.oracles.solvers._ENTRIES_PER_BATCH", 3200)
    random = np.random.default_rng(0)
    advice, outcomes, importance = random.random((1000, 3)), *random.random((2, 1000))
    weights, (least,), *_ = np.linalg.lstsq(
        advice * importance[:, None] ** 0.5, outcomes * importance**0.5
    )
    linear = ej.best_linear(ej.SquareLoss(), advice, outcomes, importance=importance)
    assert_close((linear.weights, linear.total_loss), (weights, least))
    totals = importance @ (advice - outcomes[:, None]) ** 2
    best = ej.best_expert(ej.SquareLoss(), advice, outcomes, importance=importance)
    assert_close(best.total_loss, totals.min())


@pytest.mark.parametrize("name", ["square", "absolute", "expectile", "function"])
@pytest.mark.parametrize("oracle", [ej.best_convex, ej.best_linear])
@pytest.mark.parametrize("outlier", [1e8, -1e16, 1e50])
def test_outlier_costs_no_more_than_removing_its_expert(name, oracle, outlier):
    loss, advice = GAMES[name][0], ADVICE.copy()
    advice[7, 3] = outlier
    actual, reduced = oracle(loss, advice, OUTCOMES), oracle(loss, advice[:, :3], OUTCOMES)
    assert actual.exact and actual.total_loss <= reduced.total_loss * (1 + 1e-6)
