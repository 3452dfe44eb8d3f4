"""float32 with data far from zero."""

import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import assert_close

LEVELS = np.array([0.2, 0.5, 0.8])
RANDOM = np.random.default_rng(0)
OUTCOMES = RANDOM.normal(size=2000)
ADVICE = OUTCOMES[:, None] + RANDOM.normal(size=(2000, 5)) * np.array([0.15, 0.3, 0.3, 0.5, 1])


def compute_error(forecaster, advice, outcomes):
    predictions = np.float64(ej.run(forecaster, advice, outcomes, save="predictions").predictions)
    return ((predictions.T - outcomes) ** 2).mean()


@pytest.mark.parametrize(
    "forecaster",
    [
        ej.WeightedAverage(ej.SquareLoss()),
        *(
            pytest.param(ej.WeightedAverage(*arguments), marks=pytest.mark.slow)
            for arguments in (
                (ej.AbsoluteLoss(), ej.MLPoly()),
                (ej.SquareLoss(), ej.AdaHedge()),
                (ej.SquareLoss(), ej.MLEWA(), False),
                (ej.SquareLoss(), ej.Hedge(0.002)),
                (ej.PinballLoss(LEVELS),),
                (ej.FunctionLoss(lambda prediction, outcome: (prediction - outcome) ** 2),),
            )
        ),
    ],
)
@pytest.mark.parametrize("has_outlier", [False, True])
def test_large_offset_costs_only_the_rounding_of_the_prediction(forecaster, has_outlier):
    advice, outcomes = np.float32(ADVICE + 1e6), np.float32(OUTCOMES + 1e6)
    if has_outlier:
        advice[1500, 4] = 1e6 + 30
    if isinstance(forecaster.loss, ej.PinballLoss):
        advice = advice[..., None].repeat(3, -1)
    single = compute_error(forecaster, advice, outcomes)
    double = compute_error(forecaster, np.float64(advice), np.float64(outcomes))
    # Rounding to a spacing of 1/16 adds a variance of 1/3072.
    assert single < 1.1 * double + 1 / 3072


def test_lossy_float32_cast_is_rejected():
    forecaster = ej.WeightedAverage(ej.SquareLoss())
    advice, outcomes = ADVICE[:30] + 1e9, OUTCOMES[:30] + 1e9
    calls = [
        lambda: ej.run(forecaster, advice, outcomes),
        lambda: ej.run(forecaster, advice.tolist(), outcomes.tolist()),
        lambda: ej.run(forecaster, np.int64(1000 * advice), np.int64(1000 * outcomes)),
        lambda: ej.run(ej.Allocator(ej.AdaHedge()), advice),
        lambda: ej.run_many(forecaster, advice[None], outcomes[None]),
        lambda: ej.sweep(forecaster, {"forget": [0.1]}, advice, outcomes),
        lambda: ej.tune(forecaster, advice, outcomes),
        lambda: forecaster.predict(forecaster.init(5), advice[0]),
        lambda: forecaster.predict_batch(forecaster.init(5), advice),
    ]
    with jax.enable_x64(False):
        for call in calls:
            with pytest.raises(ValueError, match="jax_enable_x64"):
                call()
        accepted = ej.run(forecaster, advice - 999e6, outcomes - 999e6).total_loss
    assert_close(accepted, ej.run(forecaster, advice, outcomes).total_loss, 0.25)
