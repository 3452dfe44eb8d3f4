import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import expjax as ej
from tests.games import BRIER, PRIOR, assert_close, make_class_game, make_switching_game

pytestmark = pytest.mark.slow

GAME = make_switching_game(600)
AVERAGE = ej.WeightedAverage(BRIER, ej.Hedge(0.01))


def build_fixed_share(eta, alpha, prior=None):
    return ej.AggregatingAlgorithm(BRIER, ej.FixedShare(eta, alpha, prior))


@pytest.mark.parametrize(("seed", "eta", "alpha"), [(0, 0.01, 0.5), (1, 1e-5, 0), (2, 50, 0.99)])
def test_tune_matches_a_grid_from_a_distant_start(seed, eta, alpha):
    game = make_switching_game(600, seed=seed)
    grid = {"eta": np.geomspace(0.01, 1, 12), "alpha": np.geomspace(1e-4, 0.5, 11)}
    best = ej.sweep(build_fixed_share(1, 0), grid, *game).total_loss.min()
    tuned = ej.tune(build_fixed_share(eta, alpha), *game)
    assert tuned.history.fitted_loss[0] > best + 20
    assert tuned.fitted_loss <= best + 1e-3
    assert tuned.converged and not tuned.diverged
    trace = ej.run(tuned.forecaster, *game)
    assert_close(trace.total_loss, tuned.fitted_loss)
    assert np.isfinite(trace.regret_bound)
    assert tuned.history.values["eta"].shape == (tuned.steps,)


def test_eta_leaves_the_guaranteed_range_only_on_request():
    game = make_switching_game(600, segment_count=1)
    assert_close(ej.tune(AVERAGE, *game).values["eta"], 3 / 16, 1e-3)
    assert ej.tune(AVERAGE, *game, guaranteed=False).values["eta"] > 0.3


def test_tuning_is_scale_invariant_in_float32():
    random = np.random.default_rng(0)
    outcomes = random.normal(size=600)
    advice = outcomes[:, None] + random.normal(size=(600, 4)) * np.array([1, 1.1, 1.2, 2])
    with jax.enable_x64(False):
        forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1))
        small, large = (ej.tune(forecaster, u * advice, u * outcomes) for u in (0.01, 1000))
    assert_close(1e10 * float(large.values["eta"]) / float(small.values["eta"]), 1, 0.05)
    assert_close(float(large.fitted_loss) / float(small.fitted_loss) / 1e10, 1, 1e-5)


def test_holdout_is_reported_and_not_fitted():
    advice, outcomes = GAME
    tuned = ej.tune(build_fixed_share(0.1, 0.3), advice, outcomes, holdout=0.25)
    losses = np.asarray(ej.run(tuned.forecaster, advice, outcomes).losses)
    assert_close((tuned.fitted_loss, tuned.held_out_loss), (sum(losses[:450]), sum(losses[450:])))
    other = np.concatenate([outcomes[:450], (outcomes[450:] + 1) % 3])
    repeated = ej.tune(build_fixed_share(0.1, 0.3), advice, other, holdout=150)
    assert_close(repeated.values, tuned.values, 0)
    assert repeated.held_out_loss > tuned.held_out_loss


def test_a_prior_is_learned_across_seasons_of_unequal_length():
    seasons = [make_switching_game(length, segment_count=1, seed=length) for length in (60, 45, 52)]
    forecaster = ej.AggregatingAlgorithm(BRIER)
    tuned = ej.tune(forecaster, *map(list, zip(*seasons, strict=True)), wrt="prior")
    assert tuned.forecaster.rule.prior[0] > 0.7
    totals = [ej.run(tuned.forecaster, *season).total_loss for season in seasons]
    assert_close(tuned.fitted_loss, sum(totals))


@pytest.mark.parametrize("optimizer", [optax.adam(0.2), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_other_optimizers_agree_also_under_jit(optimizer):
    def compute_fitted_loss(eta, optimizer):
        return ej.tune(build_fixed_share(eta, 0.1), *GAME, optimizer=optimizer).fitted_loss

    with jax.numpy_dtype_promotion("standard"):  # which optax needs
        actual = jax.jit(compute_fitted_loss, static_argnums=1)(0.5, optimizer)
    assert abs(actual - compute_fitted_loss(0.5, None)) < 0.05


@pytest.mark.parametrize(("step", "how"), [(-1e3, "ended above"), (np.nan, "not finite")])
def test_divergence_warns_and_returns_the_best_point(step, how):
    optimizer = optax.sgd(lambda count: jax.numpy.where(count < 3, 10.0, step))
    with pytest.warns(RuntimeWarning, match=f"diverged.*{how}"):
        tuned = ej.tune(build_fixed_share(0.5, 0.1), *GAME, optimizer=optimizer, steps=30)
    assert tuned.diverged and not tuned.converged
    assert tuned.fitted_loss == np.nanmin(tuned.history.fitted_loss) < tuned.history.fitted_loss[0]
    assert_close(ej.run(tuned.forecaster, *GAME).total_loss, tuned.fitted_loss)


def test_initial_coordinates_rebuild_the_forecaster():
    start = build_fixed_share(0.3, 0.2, PRIOR)
    params, rebuild = ej.unconstrain(start, ("eta", "alpha", "prior"))
    assert_close(rebuild(params), start)


@given(st.lists(st.floats(-1e30, 1e30), min_size=6, max_size=6))
def test_any_coordinates_are_valid(free):
    _, rebuild = ej.unconstrain(build_fixed_share(1, 0, [1, 2, 0, 1]), ("eta", "alpha", "prior"))
    rule = rebuild(
        {"eta": np.array(free[0]), "alpha": np.array(free[1]), "prior": np.array(free[2:])}
    ).rule
    assert 0 < rule.eta <= 1 and 0 <= rule.alpha <= 1
    assert (np.asarray(rule.prior) > 0).tolist() == [True, True, False, True]
    assert_close(rule.prior.sum(), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": "beta"}, r"It has \['prior', 'eta', 'alpha'\]"),
        ({"wrt": ()}, "at least one"),
        ({"holdout": 600}, "No round is left"),
        ({"holdout": 1.5}, "share below 1"),
        ({"steps": 0}, "at least 1"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        ej.tune(build_fixed_share(1, 0.1), *GAME, **options)


def test_invalid_data_error_names_round_and_expert():
    advice, outcomes = make_class_game(600)
    outcomes[17] = 3
    with pytest.raises(ValueError, match=r"^`outcomes\[17\]` is 3"):
        ej.tune(build_fixed_share(1, 0.1), advice, outcomes)
    with pytest.raises(ValueError, match="no rate to tune"):
        ej.tune(ej.WeightedAverage(BRIER, ej.AdaHedge()), *GAME)
