import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import expjax as ej
from expjax._core.alignment import copy_aligned

N, M = 30, 8
NOISE = ej.GaussianNoise(0.7)
PRIOR = np.arange(M) / 3.0
AGGREGATES = [ej.ewa, ej.q_aggregate, ej.ewa_over_temperatures]


def draw_sample(seed):
    random = np.random.default_rng(seed)
    truth = np.sin(np.linspace(0, 5, N))
    members = truth[:, None] + 0.3 * random.normal(size=(N, M))
    return members, truth + 0.7 * random.normal(size=N), truth


def test_weights_against_high_precision():
    members, y, _ = draw_sample(0)
    fit = ej.ewa(members, y, NOISE, prior=PRIOR)
    with mpmath.workdps(40):
        losses = [
            mpmath.fsum((mpmath.mpf(a) - b) ** 2 for a, b in zip(f, y, strict=True))
            for f in members.T
        ]
        terms = [p * mpmath.exp(-loss / 1.96) for p, loss in zip(PRIOR, losses, strict=True)]
        expected = np.array([float(term / sum(terms)) for term in terms])
    assert fit.temperature == pytest.approx(1.96)
    np.testing.assert_allclose(fit.weights, expected, atol=1e-13)
    np.testing.assert_allclose(fit.fitted, members @ expected, atol=1e-13)
    np.testing.assert_allclose(fit.predict(2 * members[:3]), 2 * fit.fitted[:3], atol=1e-13)
    assert fit.guarantee.remainders[0] == np.inf
    np.testing.assert_allclose(fit.guarantee.remainders[1:], 1.96 * np.log(PRIOR.sum() / PRIOR[1:]))


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.slow
def test_sure_has_the_autodiff_divergence(aggregate):
    members, y, _ = draw_sample(1)
    fit = aggregate(members, y, NOISE, prior=PRIOR)
    jacobian = jax.jit(jax.jacrev(lambda y: aggregate(members, y, NOISE, prior=PRIOR).fitted))(y)
    assert jnp.trace(jacobian) > 0.3
    expected = ((y - fit.fitted) ** 2).sum() + (2 * jnp.trace(jacobian) - N) * 0.49
    assert fit.sure == pytest.approx(float(expected), abs=1e-7)


def test_sure_is_unbiased_over_a_batch_of_responses():
    members, _, truth = draw_sample(2)
    responses = truth + 0.7 * np.random.default_rng(2).normal(size=(20_000, N))
    fits = jax.vmap(lambda y: ej.ewa(members, y, NOISE))(responses)
    excess = fits.sure - ((np.asarray(fits.fitted) - truth) ** 2).sum(1)
    assert abs(excess.mean()) < 3 * excess.std() / len(excess) ** 0.5
    np.testing.assert_allclose(fits.weights[5], ej.ewa(members, responses[5], NOISE).weights)


def test_gradients_in_temperature_and_prior():
    members, y, _ = draw_sample(3)

    @jax.jit
    def compute_sure(point):
        return ej.ewa(members, y, NOISE, point[0], point[1:]).sure

    point, steps = np.r_[2.5, PRIOR], 1e-6 * np.eye(M + 1)
    slopes = jax.grad(compute_sure)(point)
    assert slopes[1] == pytest.approx(0, abs=1e-12)
    for i in (0, 2, 5):
        expected = (compute_sure(point + steps[i]) - compute_sure(point - steps[i])) / 2e-6
        assert slopes[i] == pytest.approx(float(expected), abs=1e-7)


@pytest.mark.parametrize("aggregate", AGGREGATES)
@hypothesis.given(st.integers(0, 1000), st.floats(-12, 12), st.floats(-100, 100))
def test_fit_is_equivariant_under_scale_shift_and_permutation(aggregate, seed, exponent, shift):
    members, y, _ = draw_sample(seed)
    unit, order = 10**exponent, np.random.default_rng(seed).permutation(M)
    fit = aggregate(members, y)
    other = aggregate(unit * (members[:, order] + shift), unit * (y + shift))
    np.testing.assert_allclose(other.weights, fit.weights[order], atol=1e-9)
    assert fit.noise_estimated
    assert not fit.guarantee.holds
    assert "estimated" in fit.guarantee.statement


def test_float32_keeps_small_differences_in_a_long_sample():
    random = np.random.default_rng(4)
    truth = 50 + random.normal(size=200_000)
    members = truth[:, None] + np.array([0.003, 0.004, 0.005, 300]) * random.normal(
        size=(200_000, 4)
    )
    members, y = members.astype("f"), (truth + random.normal(size=200_000)).astype("f")
    fit = ej.ewa(members, y)
    losses = ((members.astype(float) - y[:, None]) ** 2).sum(0)
    assert fit.weights.dtype == fit.sure.dtype == np.float32
    assert fit.noise.sigma == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(fit.weights, softmax(-losses / float(fit.temperature)), atol=1e-4)


def test_a_float32_batch_far_from_zero_keeps_its_weights():
    members, y, _ = draw_sample(4)
    members, responses = (members + 1e4).astype("f"), (np.array([y, -y]) + 1e4).astype("f")
    weights = jax.vmap(lambda y: ej.ewa(members, y, NOISE).weights)(responses)
    losses = ((members.astype(float) - responses[:, :, None]) ** 2).sum(1)
    np.testing.assert_allclose(weights, softmax(-losses / 1.96, axis=1), atol=1e-5)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator needs its own copy")
@pytest.mark.parametrize("wide", [True, False])
def test_a_large_host_array_reaches_jax_without_a_second_copy(wide):
    numbers = np.arange(2.0**15 + 2)
    skip = 1 + ((numbers.ctypes.data + 8) % 64 == 0)
    given = numbers[skip : skip + 2**15].reshape(-1, 8)
    with jax.enable_x64(wide):
        copy = copy_aligned(given)
        assert jax.device_put(copy).unsafe_buffer_pointer() == copy.ctypes.data
    np.testing.assert_array_equal(copy, given)


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_degenerate_dictionaries(aggregate):
    members, y, _ = draw_sample(5)
    assert aggregate(members, members[:, 3]).weights[3] == pytest.approx(1)
    zeros = aggregate(0 * members, 0 * y)
    assert zeros.weights.sum() == pytest.approx(1)
    assert np.isfinite(zeros.sure)
    np.testing.assert_allclose(aggregate(members[:, [2] * M], y).fitted, members[:, 2])


def test_guarantee_requires_the_minimum_temperature():
    members, y, _ = draw_sample(6)
    holds = jax.vmap(lambda t: ej.ewa(members, y, NOISE, t).guarantee.holds)
    assert list(holds(np.array([1e-300, 1.95, 1.96, 5]))) == [False, False, True, True]
    laplace = ej.ewa(members, y, ej.LaplaceNoise(0.7))
    assert laplace.temperature == pytest.approx(1.96 + 0.7 * 2**0.5 * np.ptp(members, axis=1).max())
    assert laplace.sure is None


@pytest.mark.parametrize("seed", range(3))
def test_q_aggregation_against_scipy(seed):
    members, y, _ = draw_sample(seed)
    members[:, 1] = members[:, 2]
    prior = 1 / np.arange(1, M + 1)

    def compute_criterion(w):
        losses = ((members - y[:, None]) ** 2).sum(0)
        return 0.7 * ((y - members @ w) ** 2).sum() + w @ (0.3 * losses - 0.5 * np.log(prior))

    simplex = {"bounds": [(0, 1)] * M, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    peer = minimize(compute_criterion, np.ones(M) / M, tol=1e-14, **simplex)
    fit = ej.q_aggregate(members, y, NOISE, 0.5, prior, nu=0.3)
    assert fit.converged
    np.testing.assert_allclose(fit.weights, peer.x, atol=1e-5)


def test_q_aggregation_meets_its_bound_in_probability():
    members, _, truth = draw_sample(7)
    members = (truth[:, None] + np.random.default_rng(7).normal(size=(N, 150)) / 3).astype("f")
    responses = (truth + 0.7 * np.random.default_rng(8).normal(size=(300, N))).astype("f")
    fits = jax.vmap(lambda y: ej.q_aggregate(members, y, NOISE))(responses)
    bound = (
        ((members - truth[:, None]) ** 2).sum(0) + np.asarray(fits.guarantee.remainders[0])
    ).min()
    errors = ((np.asarray(fits.fitted) - truth) ** 2).sum(1)
    assert fits.converged.all()
    assert errors.mean() <= bound
    assert np.mean(errors > bound + 1.96 * np.log(1 / 0.5)) <= 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.r_[np.ones(N - 1), np.nan]}, r"`y\[29\]` is nan, but it must be finite"),
        ({"predictions": np.full((N, M), np.inf)}, r"`predictions\[0, 0\]` is inf"),
        ({"predictions": np.eye(N, M) * 1e200}, "too large for float64"),
        ({"y": np.full(N, 1e-200)}, "too small"),
        ({"y": np.ones(N + 1)}, "has 30 rows, but `y` has 31"),
        ({"predictions": np.ones(N)}, r"shape \[samples, members\]"),
        ({"temperature": 0}, "`temperature` must be a positive"),
        ({"prior": np.ones(3)}, "`prior` has 3 weights"),
        ({"prior": -PRIOR}, "none negative"),
        ({"noise": 1.0}, "GaussianNoise"),
    ],
)
def test_invalid_input_raises_with_its_name(change, message):
    members, y, _ = draw_sample(0)
    with pytest.raises((ValueError, TypeError), match=message):
        ej.ewa(**{"predictions": members, "y": y} | change)


def test_invalid_values_give_nan_under_a_trace():
    members, y, _ = draw_sample(0)
    weights = jax.jit(lambda f, y, t: ej.ewa(f, y, NOISE, t).weights)
    assert np.isfinite(weights(members, y, 1.0)).all()
    assert np.isnan(weights(members, y, -1.0)).all()
    assert np.isnan(weights(jnp.asarray(members).at[3, 4].set(np.inf), y, 1.0)).all()
    assert np.isnan(weights(members, np.r_[np.nan, y[1:]], 1.0)).all()
