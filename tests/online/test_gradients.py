"""Gradients at the points where an unguarded formula gives NaN."""

import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import BRIER, assert_close, insert_gaps, make_class_game

RULES = {
    "hedge": lambda eta, alpha, prior: ej.Hedge(eta, prior),
    "fixed-share": ej.FixedShare,
}


def make_degenerate_games():
    advice, outcomes = make_class_game(64)
    advice[:, 1] = advice[:, 0]  # tied throughout
    advice[:9] = advice[:9, :1]
    awake = np.random.default_rng(0).choice([0, 0.5, 1], size=(64, 4))
    return (advice, outcomes, np.ones((64, 4))), (*insert_gaps(advice, outcomes), awake)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.slow
def test_derivatives_are_correct_with_sleepers_ties_zero_prior_and_zero_alpha(rule):
    def compute_total_loss(point, outcomes, awake):
        *settings, advice = point
        forecaster = ej.AggregatingAlgorithm(BRIER, RULES[rule](*settings))
        return ej.run(forecaster, advice, outcomes, awake, save=()).total_loss

    @jax.jit
    def compute_derivatives(point, direction, *other_arguments):
        return jax.jvp(
            lambda x: jax.value_and_grad(compute_total_loss)(x, *other_arguments),
            (point,),
            (direction,),
        )

    advice_direction = make_class_game(64, seed=1)[0] - make_class_game(64)[0]
    direction, step = (0.3, 0.01, np.array([0.2, -0.1, 0, 0.3]), advice_direction), 1e-8
    for advice, *other_arguments in make_degenerate_games():
        point = (0.7, 0.0, np.array([0.3, 0.3, 0, 0.4]), advice)
        moved = jax.tree.map(lambda x, change: x + step * change, point, direction)
        (value, gradient), (_, curvature) = compute_derivatives(point, direction, *other_arguments)
        (later, later_gradient), _ = compute_derivatives(moved, direction, *other_arguments)
        assert all(np.isfinite(leaf).all() for leaf in (*gradient, *curvature))
        derivative = sum(np.sum(g * change) for g, change in zip(gradient, direction, strict=True))
        assert_close(derivative, (later - value) / step, 1e-5)
        differences = jax.tree.map(lambda a, b: (a - b) / step, later_gradient, gradient)
        assert_close(curvature, differences, 1e-4)


@pytest.mark.parametrize("rule", [ej.Hedge(0.7), pytest.param(ej.MLPoly(), marks=pytest.mark.slow)])
def test_gradient_in_awake_is_correct_when_all_experts_are_awake(rule):
    game, ones = make_class_game(70), np.ones((70, 4))
    direction = -np.random.default_rng(0).random((70, 4))

    def compute_total(awake):
        return ej.run(ej.WeightedAverage(BRIER, rule), *game, awake, save=()).total_loss

    totals = [compute_total(ones + step * direction) for step in (0, 1e-6, 2e-6)]
    expected = (4 * totals[1] - 3 * totals[0] - totals[2]) / 2e-6
    assert abs(expected) > 0.01
    assert_close((jax.grad(compute_total)(ones) * direction).sum(), expected, 1e-6)
