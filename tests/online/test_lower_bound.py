"""The second half of Theorem 1."""

import math

import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import BRIER, LOG

pytestmark = pytest.mark.slow

LOSSES = [(BRIER, 2), (BRIER, 3), (BRIER, 25), (LOG, 3), (ej.SquareLoss(100, 104), 2)]


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize(("loss", "n_outcomes"), LOSSES)
def test_mixable_exactly_up_to_the_mixability(loss, n_outcomes, x64):
    rates = float(loss.mixability) * np.array([0.01, 1, 1.05, 4])
    loss = jax.device_get(loss)
    with jax.enable_x64(x64):
        checks = jax.vmap(lambda eta: ej.check_mixability(loss, eta, n_outcomes))(rates)
    assert checks.mixable.tolist() == [True, True, False, False]


def test_no_forecast_matches_the_witness():
    check = ej.check_mixability(BRIER, 1.05)
    grid = np.linspace(0, 1, 200_001)

    def compute_losses(p):
        return 2 * np.stack([(1 - p) ** 2, p**2])

    g = -np.log(np.exp(-1.05 * compute_losses(np.asarray(check.witness)[:, 0])).mean(1)) / 1.05
    least_excess = (compute_losses(grid) - g[:, None]).max(0).min()
    assert least_excess == pytest.approx(float(check.excess), abs=1e-5)
    assert least_excess > 1e-3


@pytest.mark.parametrize(("loss", "n_outcomes"), LOSSES[1:])
@pytest.mark.parametrize("n_experts", [2, 11])
def test_adversary_attains_the_bound(loss, n_outcomes, n_experts):
    forecaster = ej.AggregatingAlgorithm(loss)
    game = ej.adversarial_game(forecaster, n_experts, 2000, n_outcomes)
    regret = ej.run(forecaster, *game, save=()).max_regret
    assert 0.998 < regret * loss.mixability / math.log(n_experts) <= 1 + 1e-9


def test_no_other_algorithm_has_lower_adversarial_regret():
    alternatives = list(ej.paper_forecasters(5, 2).values())[1:]
    for forecaster in (*alternatives, ej.AggregatingAlgorithm(BRIER, ej.Hedge(1.5))):
        game = ej.adversarial_game(forecaster, 5, 20_000)
        assert ej.run(forecaster, *game, save=()).max_regret > 0.998 * math.log(5)


def test_unmixable_loss_is_rejected():
    with pytest.raises(ValueError, match="not mixable"):
        ej.check_mixability(ej.SquareLoss(), 1)
    with pytest.raises(ValueError, match="not mixable"):
        ej.adversarial_game(ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1)), 2, 10)
