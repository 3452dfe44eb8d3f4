"""The rules that set their own rates: against plain formulas, and against opera's defects."""

import functools

import jax
import numpy as np
import pytest
from scipy.optimize import brentq

import expjax as ej
from tests.games import PRIOR, assert_close

SQUARE = ej.SquareLoss()
RULES = {
    "default": lambda prior=None: ej.Forgetting(ej.BOA(prior), 0.02),
    "ml-poly": ej.MLPoly,
    "ml-ewa": ej.MLEWA,
    "ml-prod": ej.MLProd,
    "ada-hedge": ej.AdaHedge,
    "squint": ej.Squint,
    "ogd": ej.OGD,
    "ftrl": ej.FollowTheRegularizedLeader,
}
LENGTH = 32  # short enough for the plain scan, which compiles fastest


def make_game(seed=0):
    random = np.random.default_rng(seed)
    outcomes = random.normal(size=LENGTH)
    return outcomes[:, None] + random.normal(size=(LENGTH, 4)) * [0.5, 1, 1, 2], outcomes


def run_case(name, advice, outcomes, prior=PRIOR):
    return jax.device_get(ej.run(ej.WeightedAverage(SQUARE, RULES[name](prior)), advice, outcomes))


def project_reference(point):
    level = brentq(
        lambda x: np.maximum(point - x, 0).sum() - 1, point.min() - 1, point.max(), xtol=1e-15
    )
    return np.maximum(point - level, 0)


def compute_reference_scores(name, regrets):
    """From the whole history [rounds, experts] of regrets, in the data's own units."""
    sums, squares = regrets.cumsum(0), (regrets**2).cumsum(0)
    largest, log_count = np.maximum.accumulate(abs(regrets).max(1))[:, None], np.log(4)
    spread = np.sqrt(np.cumsum(4 * regrets.var(1)))
    if name == "ml-poly":
        return PRIOR * sums[-1].clip(0) / (largest[-1] ** 2 + squares[-1])
    if name == "ml-ewa":
        return PRIOR * np.exp(sums[-1] * np.sqrt(log_count / squares[-1]))
    if name == "ml-prod":
        rates = np.minimum(0.5 / largest, np.sqrt(log_count / (largest**2 + squares)))
        return PRIOR * rates[-1] * np.exp(rates[-1] * (np.log1p(rates * regrets) / rates).sum(0))
    if name == "squint":
        rates = 0.5 ** np.arange(1, 17)[:, None] / largest[-1]
        return PRIOR * (rates * np.exp(rates * sums[-1] - rates**2 * squares[-1])).sum(0)
    if name == "ftrl":
        return project_reference(PRIOR + sums[-1] / spread[-1])
    if name == "ogd":
        return functools.reduce(
            lambda w, r: project_reference(w + r), regrets / spread[:, None] / 2, PRIOR
        )
    total, square, gap, weights = 0, 0, 0, PRIOR
    for r in regrets:
        if name == "default":
            square = 0.98 * square + r**2
            rate = 1 / np.sqrt(2.2 * square)
            total = 0.98 * total + r - rate * r**2
            weights = PRIOR * rate * np.exp(rate * total)
        else:
            best = (
                gap / log_count * np.log(weights @ np.exp(r * log_count / gap)) if gap else r.max()
            )
            total, gap = total + r, gap + best - weights @ r
            weights = PRIOR * np.exp(total * log_count / gap)
            weights /= weights.sum()
    return weights


@pytest.fixture(params=RULES, scope="module")
def name(request):
    return request.param


def test_weights_follow_the_formula(name):
    advice, outcomes = make_game()
    trace = run_case(name, advice, outcomes)
    z = trace.predictions[:, None]
    regrets = 2 * (z - outcomes[:, None]) * (z - advice)
    assert_close(trace.weights[0], PRIOR)
    for t in range(1, LENGTH):
        scores = compute_reference_scores(name, regrets[:t])
        assert_close(trace.weights[t], scores / scores.sum())


@pytest.mark.parametrize(("unit", "level"), [(1e-5, 0), (3e100, 0), (1, 6e4)])
def test_weights_are_scale_and_shift_invariant_with_a_mean_expert(name, unit, level):
    advice, outcomes = make_game(1)
    advice[:, 3] = advice[:, :3].mean(1)
    advice[7:12, 1] = np.nan
    expected = run_case(name, advice, outcomes, np.ones(4)).weights
    actual = run_case(name, unit * advice + level, unit * outcomes + level, np.ones(4)).weights
    assert_close(actual, expected, 1e-8)


def test_rules_handle_single_identical_and_perfect_experts(name):
    advice, outcomes = make_game()
    single_run = run_case(name, np.where([1, 0, 0, 0], advice, np.nan), outcomes)
    assert_close(single_run.predictions, advice[:, 0])
    same = run_case(name, np.repeat(0.1 * advice[:, :1], 4, 1), outcomes)
    assert_close(same.weights, np.tile(PRIOR, (LENGTH, 1)))
    advice[:, 2] = outcomes
    gains = run_case(name, advice, outcomes).weights[-1] / PRIOR
    assert gains.argmax() == 2 and gains[2] > 1.5


def test_a_zero_prior_and_a_sleeper_never_have_weight(name):
    advice, outcomes = make_game()
    advice[:, 1] = np.nan
    weights = run_case(name, advice, outcomes, np.array([0.0, 1, 1, 1])).weights
    assert (weights[:, :2] == 0).all()
    assert_close(weights.sum(1), np.ones(LENGTH))


def test_a_round_in_which_all_sleep_changes_nothing(name):
    advice, outcomes = make_game()
    gap = run_case(name, np.insert(advice[:-1], 9, np.nan, 0), np.insert(outcomes[:-1], 9, 5))
    assert np.isnan(gap.predictions[9])
    assert_close(np.delete(gap.weights, 9, 0), run_case(name, advice, outcomes).weights[:-1])


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"ml-ewa"}))
def test_inaccurate_new_expert_gets_little_weight(name, regional_load):
    advice, outcomes = regional_load
    forecaster = ej.WeightedAverage(SQUARE, RULES[name]())
    noisy = outcomes * np.random.default_rng(0).normal(1, 0.1, len(outcomes))
    for inaccurate in (0.9 * advice.mean(1), 2 * outcomes, noisy):
        advice = np.column_stack(
            [advice[:, :64], np.where(np.arange(398) < 100, np.nan, inaccurate)]
        )
        # An importance of 1 keeps to one path, and so halves the compilation.
        trace = ej.run(forecaster, advice, outcomes, importance=np.ones(398), save="weights")
        weights = np.asarray(trace.weights)[:, -1]
        assert weights.max() < 0.2 and weights[-30:].mean() < 0.04


def test_default_rule_meets_its_target_on_regional_load(regional_load):
    advice, outcomes = regional_load
    predictions = ej.run(ej.WeightedAverage(SQUARE), advice, outcomes).predictions
    assert np.mean(abs(predictions / outcomes - 1)) < 0.0138


def test_float32_handles_large_units(weekly_load):
    advice, outcomes = (1e6 * each[:LENGTH] for each in weekly_load)
    forecaster = ej.WeightedAverage(SQUARE)
    with jax.enable_x64(False):
        single = ej.run(ej.WeightedAverage(SQUARE), advice, outcomes).weights
    assert_close(single, ej.run(forecaster, advice, outcomes).weights, 1e-3)


def test_infinite_regret_is_clipped_to_the_largest_so_far():
    weights = ej.run(ej.Allocator(ej.MLEWA()), [[1, 3], [np.inf, 1], [0, 0]]).weights
    assert np.isfinite(weights).all() and weights[2, 0] < weights[1, 0]


def test_forgetting_discounts_hedges_sums():
    losses = np.random.default_rng(0).random((LENGTH, 3))
    trace = ej.run(ej.Allocator(ej.Forgetting(ej.Hedge(2), 0.1), greatest=1), losses)
    sums = 0.9 ** np.arange(LENGTH - 1)[::-1] @ losses[:-1]
    assert_close(trace.weights[-1], jax.nn.softmax(-2 * sums))
    assert trace.regret_bound == np.inf
    with pytest.raises(ValueError, match="no running sums"):
        ej.Forgetting(ej.OGD(), 0.1)
