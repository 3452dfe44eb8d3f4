import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import expjax as ej
from tests.games import BRIER, LOG, assert_close


def test_losses_match_closed_forms_and_broadcast():
    outcomes = np.array([0, 1, 2, np.nan])
    assert_close(BRIER([0.5, 0.5, 0], outcomes), np.array([0.5, 0.5, 1.5, np.nan]))
    assert_close(LOG([0.5, 0.5, 0], outcomes), np.array([np.log(2), np.log(2), np.inf, np.nan]))
    assert_close(ej.SquareLoss()([[1], [3]], [0, 1]), np.array([[1, 0], [9, 4]]))
    assert (BRIER.mixability, LOG.mixability, ej.SquareLoss(1, 5).mixability) == (1, 1, 1 / 8)


@pytest.mark.parametrize("n", [2, 3, 9])
@given(data=st.data())
def test_brier_substitution_is_the_papers_step_3(n, data):
    g = np.array(data.draw(st.lists(st.floats(-5, 5), min_size=n, max_size=n)))
    level = ((2 + np.cumsum(np.sort(g))) / np.arange(1, n + 1)).min()
    assert_close(BRIER.substitute(g), np.maximum(level - g, 0) / 2)


@pytest.mark.parametrize(
    ("loss", "forecast", "outcomes"),
    [
        (BRIER, [0.2, 0.7, 0.1], [0, 1, 2]),
        (LOG, [0.2, 0.7, 0.1], [0, 1, 2]),
        (ej.SquareLoss(-1, 3), 0.4, [-1, 3]),
    ],
)
def test_substitution_recovers_a_forecast_from_its_losses(loss, forecast, outcomes):
    assert_close(loss.substitute(loss(forecast, outcomes) + 7), np.array(forecast))


def test_invalid_input_is_rejected():
    with pytest.raises(ValueError, match="sum to 1"):
        BRIER([0.5, 0.6], 0)
    with pytest.raises(ValueError, match="class index"):
        LOG([0.5, 0.5], 2)
    with pytest.raises(ValueError, match="do not match"):
        BRIER(np.full((3, 2), 0.5), [0, 1])
    with pytest.raises(ValueError, match="each extreme outcome"):
        ej.SquareLoss(0, 1).substitute([1, 2, 3])
    assert np.isnan(jax.jit(BRIER)(np.array([0.5, 0.6]), 0))
