import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

import expjax as ej
from tests.games import assert_close

METHODS = ["power", "basic", "shin", "odds_ratio", "additive"]
# Each method's definition, with a bracket for its parameter.
DEFINITIONS = {
    "power": (lambda a, x, total: a**-x, 0, 1e4),
    "basic": (lambda a, x, total: 1 / (a * x), 1e-6, 10),
    "shin": (
        lambda a, z, total: (mpmath.sqrt(z**2 + 4 * (1 - z) / (a**2 * total)) - z) / (2 - 2 * z),
        -1,
        1,
    ),
    "odds_ratio": (lambda a, x, total: 1 / (1 + x * (a - 1)), 0, 1e6),
    "additive": (lambda a, x, total: max(1 / a - x, 0), -1, 1),
}


@pytest.mark.parametrize("method", METHODS)
@given(odds=st.lists(st.floats(1.001, 1000), min_size=2, max_size=5))
@pytest.mark.slow
def test_probabilities_match_high_precision_reference(method, odds):
    probability, low, high = DEFINITIONS[method]
    with mpmath.workdps(40):
        exact_odds, low = [mpmath.mpf(a) for a in odds], mpmath.mpf(low)
        total = sum(1 / a for a in exact_odds)
        for _ in range(90):
            x = (low + high) / 2
            expected = [probability(a, x, total) for a in exact_odds]
            low, high = (x, high) if sum(expected) > 1 else (low, x)
    expected = np.array(expected, float)
    assert_close(ej.implied_probabilities(odds, method), expected, 1e-12)
    assert_close(ej.implied_probabilities(np.float32(odds), method), expected, 3e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_derivatives_match_finite_differences(method):
    odds = np.array([[2.6, 2.4, 4.3], [1.1, 9, 21], [3, 3.6, 2.9], [2, 4, 4]])
    check_grads(lambda a: ej.implied_probabilities(a, method), (odds,), 2, eps=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_conversion_supports_batches_sleepers_and_transforms(method):
    odds = 1 + np.random.default_rng(0).exponential(3, (70, 2, 3))
    odds[1, 0, 2], odds[2, 1, 0] = np.nan, 1

    def convert_odds(odds):
        return ej.implied_probabilities(odds, method)

    actual = np.asarray(convert_odds(odds))
    assert (np.isnan(actual) == np.isnan(odds).any(-1, keepdims=True)).all()
    assert_close(jax.jit(jax.vmap(jax.vmap(convert_odds)))(odds), actual)
    assert np.isfinite(jax.grad(lambda a: jax.numpy.nansum(convert_odds(a) ** 2))(odds)).all()


@pytest.mark.parametrize("length", [0, 50_001])
def test_conversion_supports_long_and_empty_batches(length):
    random = np.random.default_rng(0)
    probabilities, powers = (
        random.dirichlet([2, 2, 2], length),
        random.uniform(0.8, 1.1, (length, 1)),
    )
    assert_close(ej.implied_probabilities(probabilities**-powers), probabilities)


@pytest.mark.parametrize("method", ["power", "odds_ratio"])
def test_odds_of_one_give_the_limit(method):
    odds = [[1, 21], [1 + 1e-14, 21], [1, 1]]
    assert_close(
        ej.implied_probabilities(odds, method), np.array([[1, 0], [1, 0], [0.5, 0.5]]), 1e-6
    )


def test_overround_matches_its_definition():
    assert_close(ej.overround([[2, 4, 4], [2, 2, 2], [4, 4, 4]]), np.array([0, 0.5, -0.25]))


@pytest.mark.parametrize("invalid", [0, 0.5, -110, np.inf])
def test_invalid_odds_raise_or_propagate_nan(invalid):
    odds = np.array([[2, 2], [invalid, 3.0]])
    with pytest.raises(ValueError, match=r"`odds\[1, 0\]`.*at least 1"):
        ej.implied_probabilities(odds)
    assert_close(jax.jit(ej.implied_probabilities)(odds), np.array([[0.5, 0.5], [np.nan] * 2]))


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="power, basic"):
        ej.implied_probabilities([2, 2], "naive")
    with pytest.raises(ValueError, match="two outcomes"):
        ej.overround([[2], [2]])
