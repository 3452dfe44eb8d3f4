"""Rules and losses that users write, and `expjax.testing`."""

import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej
from expjax.testing import check_loss, check_rule
from tests.games import BRIER, PRIOR, assert_close, insert_gaps, make_class_game, make_game_for

pytestmark = pytest.mark.slow

NUMBERS = make_game_for(ej.OnlineRidge(1), 20)


class PlainHedge(ej.AbstractRule):
    eta: jax.Array = ej.constraints.positive.field()

    def init(self, n_experts, dtype):
        return jnp.zeros(n_experts, dtype)

    def compute_log_weights(self, state, is_available):
        return self.eta * state

    def update(self, state, feedback):
        return state + feedback.regrets


class OverconfidentHedge(PlainHedge):
    def get_bound(self, state, assumptions):
        return ej.Bound("False.", lambda cost, total: 0.01 * cost)


class WideningHedge(PlainHedge):
    def update(self, state, feedback):
        return (state + feedback.regrets).astype(float)


class DetachedHedge(PlainHedge):
    def update(self, state, feedback):
        return state + jax.lax.stop_gradient(feedback.regrets)


class SummedHedge(ej.AbstractRunningSumRule):
    eta: jax.Array = ej.constraints.positive.field()

    def score_totals(self, totals):
        return -self.eta * totals.excess


class HuberLoss(ej.AbstractLoss):
    width: jax.Array = ej.constraints.positive.field()
    convex = True

    def evaluate(self, prediction, outcome):
        return self.width**2 * (jnp.hypot(1.0, (prediction - outcome) / self.width) - 1)


class CosineLoss(ej.AbstractLoss):
    def evaluate(self, prediction, outcome):
        return 1 - jnp.cos(np.pi * (prediction - outcome))


class VectorBrierLoss(ej.AbstractLoss):
    forecast_ndim = 1

    def evaluate(self, prediction, outcome):
        return (
            (prediction - jax.nn.one_hot(outcome.astype(int), 3, dtype=outcome.dtype)) ** 2
        ).sum()


@pytest.mark.parametrize("rule_class", [PlainHedge, SummedHedge])
def test_user_rule_gets_prior_and_sleepers_but_no_bound(rule_class):
    for game in (make_class_game(60), insert_gaps(*make_class_game(60))):
        actual, expected = (
            ej.run(ej.WeightedAverage(BRIER, each(0.1, prior=PRIOR)), *game)
            for each in (rule_class, ej.Hedge)
        )
        assert_close(actual.saved, expected.saved)
        assert expected.guarantee.holds and not actual.guarantee.holds


def test_user_rule_can_be_swept_and_tuned():
    game, grid = make_class_game(30), {"eta": [0.1, 2]}
    own, builtin = (ej.WeightedAverage(BRIER, each(1.0)) for each in (PlainHedge, ej.Hedge))
    assert_close(*(ej.sweep(each, grid, *game).total_loss for each in (own, builtin)))
    assert_close(
        *(ej.tune(each, *game, guaranteed=False, steps=5).values for each in (own, builtin))
    )
    with pytest.raises(ValueError, match="must be a positive"):
        ej.sweep(own, {"eta": [-1]}, *game)


def test_declared_constraints_are_checked_on_construction():
    for build in (lambda: PlainHedge(-1), lambda: HuberLoss(0), lambda: PlainHedge(1, prior=[0])):
        with pytest.raises(ValueError, match=r"`(eta|width|prior)` must be"):
            jax.jit(build)()


@pytest.mark.parametrize("base", [ej.Hedge, ej.LogLoss, ej.WeightedAverage, ej.Calibrated])
def test_builtin_classes_are_final(base):
    with pytest.raises(TypeError, match=f"`{base.__name__}` is final"):
        type("Subclass", (base,), {})


def test_update_that_the_cumulative_sum_would_ignore_is_rejected():
    with pytest.raises(TypeError, match=r"`AbstractRunningSumRule\.update` is final"):
        type("Subclass", (SummedHedge,), {"update": lambda self, state, feedback: state})


def test_user_loss_has_a_bound_only_if_declared_convex():
    advice, outcomes = np.tile([0.0, 2], (40, 1)), np.zeros(40)
    trace = ej.run(ej.WeightedAverage(CosineLoss(), ej.AdaHedge(), False), advice, outcomes)
    assert_close(trace.max_regret, 80)
    assert not trace.guarantee.holds
    trace = ej.run(ej.WeightedAverage(HuberLoss(1), ej.AdaHedge()), advice, outcomes)
    assert 0 < trace.max_regret <= trace.regret_bound < np.inf


def test_user_loss_of_vectors_equals_the_builtin_one():
    game = insert_gaps(*make_class_game(60))
    actual, expected = (
        ej.run(ej.WeightedAverage(loss, ej.Hedge(0.5)), *game)
        for loss in (VectorBrierLoss(), BRIER)
    )
    assert_close(actual.saved, expected.saved)
    assert_close(VectorBrierLoss()(game[0], game[1][:, None]), expected.expert_losses)


@pytest.mark.parametrize(
    "rule",
    [
        PlainHedge(0.5, prior=PRIOR),
        SummedHedge(0.5),
        ej.FixedShare(1, 1),
        ej.Forgetting(ej.BOA(), 0.1),
    ],
)
def test_check_rule_accepts_correct_rules(rule):
    assert check_rule(rule) is None


@pytest.mark.parametrize(
    ("rule_class", "message"),
    [
        (WideningHedge, "keep the state's types"),
        (OverconfidentHedge, "within the reported bounds"),
        (DetachedHedge, "finite difference"),
    ],
)
def test_check_rule_rejects_faulty_rules(rule_class, message):
    with pytest.raises(AssertionError, match=message):
        check_rule(rule_class(0.5))


@pytest.mark.parametrize(
    ("loss", "game"),
    [(HuberLoss(0.5), NUMBERS), (ej.SquareLoss(-1, 3), NUMBERS), (BRIER, make_class_game(20))],
)
def test_check_loss_accepts_correct_losses(loss, game):
    assert check_loss(loss, *game) is None


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"convex": True}, "`convex` is true"),
        ({"greatest": 1.0}, "between 0 and `greatest`"),
        ({"exp_concavity": lambda *_: 0.1}, "must be concave"),
    ],
)
def test_check_loss_rejects_false_declarations(claims, message):
    with pytest.raises(AssertionError, match=message):
        check_loss(type("ClaimedLoss", (CosineLoss,), claims)(), *NUMBERS)


def test_at_most_six_frames_lie_between_run_and_a_rule():
    stacks = []

    class RecordingHedge(SummedHedge):
        def score_totals(self, totals):
            package = Path(ej.__file__).parent
            frames = traceback.extract_stack()
            stacks.append([each for each in frames if Path(each.filename).is_relative_to(package)])
            return super().score_totals(totals)

    advice, outcomes = make_class_game(60)
    for game in ((advice, outcomes), insert_gaps(advice[:30], outcomes[:30])):
        ej.run(ej.AggregatingAlgorithm(BRIER, RecordingHedge(1)), *game)
    assert {stack[0].name for stack in stacks} == {"run"}
    counts = [sum("rules" not in Path(each.filename).parts for each in x[1:]) for x in stacks]
    assert max(counts) <= 6
