import jax
import mpmath
import numpy as np
import pytest

import expjax as ej
from tests.games import assert_close

RANDOM = np.random.default_rng(0)
OUTCOMES = 6e4 + 8e3 * RANDOM.normal(size=120)
ADVICE = OUTCOMES[:, None] + 1e3 * RANDOM.normal(size=(120, 4))
PRIOR = np.array([1.0, -0.5, 0, 0.5])


def solve_ridge(rows, targets, penalty):
    """The normal equations, at 60 digits."""
    with mpmath.workdps(60):
        x, prior = mpmath.matrix(rows.tolist()), mpmath.matrix(PRIOR)
        right = x.T * mpmath.matrix(targets) + penalty * prior
        return np.array(list(mpmath.lu_solve(x.T * x + penalty * mpmath.eye(4), right)), float)


@pytest.mark.parametrize("penalty", [1e7, 1, 1e-6])
def test_ridge_does_not_drift_at_a_small_penalty(penalty):
    weights = ej.run(ej.OnlineRidge(penalty, PRIOR), ADVICE, OUTCOMES).weights
    for t in (2, 9, 119):
        assert_close(weights[t], solve_ridge(ADVICE[:t], OUTCOMES[:t], penalty), 1e-7)


def test_vovk_azoury_warmuth_includes_current_advice_and_keeps_its_bound():
    trace = ej.run(ej.VovkAzouryWarmuth(1e6, PRIOR), ADVICE, OUTCOMES)
    assert_close(
        trace.weights[50], solve_ridge(ADVICE[:51], [*OUTCOMES[:50], ADVICE[50] @ PRIOR], 1e6)
    )
    best = solve_ridge(ADVICE, OUTCOMES, 1e6)
    penalised = ((ADVICE @ best - OUTCOMES) ** 2).sum() + 1e6 * ((best - PRIOR) ** 2).sum()
    _, log_det = np.linalg.slogdet(np.eye(4) + ADVICE.T @ ADVICE / 1e6)
    assert trace.total_loss <= penalised + abs(ADVICE @ PRIOR - OUTCOMES).max() ** 2 * log_det


def test_importance_and_forgetting_weigh_the_rows():
    importance = RANDOM.random(120)
    forecaster = ej.OnlineRidge(1e-3, PRIOR, forget=0.05)
    weights = ej.run(forecaster, ADVICE, OUTCOMES, importance=importance).weights
    roots = np.sqrt(importance[:119] * 0.95 ** np.arange(119)[::-1])
    assert_close(
        weights[119], solve_ridge(roots[:, None] * ADVICE[:119], roots * OUTCOMES[:119], 1e-3), 1e-7
    )


def test_forgetting_is_stable_with_duplicate_experts():
    advice, outcomes = np.tile(ADVICE[:, [0, 0, 1, 2]], (200, 1)), np.tile(OUTCOMES, 200)
    weights = ej.run(ej.OnlineRidge(1e5, forget=0.05), advice, outcomes).weights[-1]
    assert abs(weights[0] - weights[1]) < 0.1 and abs(weights).max() < 1


def test_the_penalty_has_a_gradient():
    def compute_total_loss(penalty):
        return ej.run(ej.OnlineRidge(penalty), ADVICE[:30], OUTCOMES[:30]).total_loss

    difference = (compute_total_loss(1e6 + 1) - compute_total_loss(1e6 - 1)) / 2
    assert_close(jax.jit(jax.grad(compute_total_loss))(1e6), difference, 1e-6)


def test_sleepers_are_rejected():
    advice = ADVICE.copy()
    advice[17, 2] = np.nan
    with pytest.raises(ValueError, match=r"round 17, expert 2.*fully awake"):
        ej.run(ej.OnlineRidge(1, PRIOR), advice, OUTCOMES)
