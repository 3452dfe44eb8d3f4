import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import (
    BRIER,
    PRIOR,
    assert_close,
    insert_gaps,
    make_class_game,
    make_switching_game,
)

ETAS = np.array([0.1, 0.5, 4.0])


@pytest.mark.slow
def test_calibrated_equals_the_aggregating_algorithm_over_copies():
    inner = ej.WeightedAverage(BRIER, ej.Hedge(1, PRIOR))
    calibrated = ej.Calibrated(inner, {"eta": ETAS})
    for advice, outcomes in (make_class_game(120), insert_gaps(*make_class_game(120))):
        copies = ej.sweep(inner, {"eta": ETAS}, advice, outcomes, save=("predictions", "weights"))
        above = ej.run(ej.AggregatingAlgorithm(BRIER), copies.predictions.swapaxes(0, 1), outcomes)
        trace = ej.run(calibrated, advice, outcomes)
        assert_close(trace.predictions, above.predictions)
        assert_close(trace.weights, np.einsum("tj,jtk->tk", above.weights, copies.weights))
        assert_close(calibrated.copy_bound(trace.state), np.full(3, np.log(3)))
        assert_close(calibrated.copy_weights(trace.state), jax.nn.softmax(-copies.total_loss))
        assert trace.total_loss <= copies.total_loss.min() + np.log(3)


def test_calibrated_bound_adds_ln_j_to_the_smallest_copy_bound():
    calibrated = ej.Calibrated(ej.AggregatingAlgorithm(BRIER), {"eta": ETAS})
    advice, outcomes = make_class_game(120)
    advice[7, 1] = np.nan
    bound = np.log(3) + np.log(4) / 0.5
    guarantee = ej.run(calibrated, advice, outcomes).guarantee
    assert_close(guarantee.per_expert, np.array([bound, np.inf, bound, bound]))


@pytest.mark.slow
def test_default_grid_tracks_a_switching_expert():
    game = make_switching_game(500)
    inner = ej.AggregatingAlgorithm(BRIER, ej.FixedShare(0.001, 0.9))
    calibrated = ej.Calibrated(inner)
    trace = ej.run(calibrated, *game, save=())
    assert trace.total_loss <= ej.tune(inner, *game).fitted_loss + np.log(calibrated.grid.size)


def test_default_grid_is_scale_invariant_for_an_unbounded_loss():
    random = np.random.default_rng(0)
    outcomes = random.normal(size=120)
    advice = outcomes[:, None] + random.normal(size=(120, 4)) * np.array([0.1, 1, 1, 2])
    advice[:3] = advice[:3, :1] * (1 + 2e-16 * np.arange(4))  # which does not determine the unit
    calibrated = ej.Calibrated(ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1)))
    one, other = (ej.run(calibrated, unit * advice, unit * outcomes) for unit in (1, 3e7))
    assert_close(one.weights, other.weights, 1e-8)
    assert one.weights[-1, 0] > 0.9


def test_randomized_copies_are_scored_by_expected_loss():
    losses = np.random.default_rng(0).random((120, 4)) * np.array([0.7, 1, 1, 1])
    inner = ej.Allocator(ej.Hedge(1), greatest=1)
    calibrated = ej.Calibrated(inner, {"eta": ETAS})
    copies = ej.sweep(inner, {"eta": ETAS}, losses, save="losses")
    above = ej.run(ej.Allocator(ej.AdaHedge()), copies.losses.T)
    trace = ej.run(calibrated, losses)
    assert_close(trace.losses, above.losses)
    assert (trace.total_loss - copies.total_loss <= calibrated.copy_bound(trace.state)).all()
    assert trace.max_regret <= trace.regret_bound < np.inf


def test_calibrated_rejects_invalid_arguments():
    square = ej.AggregatingAlgorithm(ej.SquareLoss(0, 1))
    with pytest.raises(ValueError, match="share one loss"):
        ej.Calibrated(square, {"high": [1, 2]})
    with pytest.raises(ValueError, match="no rate to calibrate"):
        ej.Calibrated(ej.WeightedAverage(BRIER, ej.FollowTheLeader()))
    with pytest.raises(ValueError, match="2 weights, but the grid has 3"):
        ej.Calibrated(square, {"eta": ETAS}, ej.Hedge(1, [1, 1]))
    with pytest.raises(ValueError, match="ambiguous"):
        ej.unconstrain(ej.Calibrated(square), "prior")
