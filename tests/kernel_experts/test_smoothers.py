"""Heat-kernel smoothers as experts."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej
from expjax._kernel_experts import smoothers

H3, TIMES = ej.Hyperbolic(3), np.array([1e-4, 0.05, 2.0])


def sample_data(count, seed=0):
    random = np.random.default_rng(seed)
    steps = random.normal(size=(count, 3))
    return np.asarray(H3.from_tangent(steps)), np.sin(steps[:, 0]) + 0.3 * random.normal(size=count)


def compute_expected_means(X, targets, at, used):
    """With the closed form of the kernel of H³."""
    r = np.arccosh(np.maximum(2 * np.outer(at[:, 0], X[:, 0]) - at @ X.T, 1 + 1e-15))
    logs = np.where(used, np.log(r / np.sinh(r)) - r**2 / (4 * TIMES[:, None, None]), -1e300)
    weights = np.exp(logs - logs.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ targets).swapaxes(0, 1)


def test_held_out_online_and_new_points_against_a_closed_form():
    (X, y), (new, _), index = sample_data(30), sample_data(7, seed=1), np.arange(30)
    y[4] = np.nan
    known, filled = index != 4, np.nan_to_num(y)
    close = functools.partial(np.testing.assert_allclose, atol=1e-9)
    held_out = ej.heat_experts(H3, X, y, times=TIMES)
    close(held_out, compute_expected_means(X, filled, X, known & (index != index[:, None])))
    close(
        ej.heat_experts(H3, X, y, new, times=TIMES), compute_expected_means(X, filled, new, known)
    )

    labels = np.where(known, filled > 0, np.nan)
    online = ej.heat_experts(H3, X, labels, times=TIMES, n_classes=3, online=True)
    expected = compute_expected_means(
        X, labels[:, None] == np.arange(3), X, known & (index < index[:, None])
    )
    close(online[1:], expected[1:])
    close(online[0], 1 / 3)


def test_chunking_preserves_forecasts(monkeypatch):
    X, y = sample_data(101)
    whole = ej.heat_experts(H3, X, y, times=TIMES, online=True)
    monkeypatch.setattr(smoothers, "_MAX_CHUNK_ENTRIES", 1)
    parts = jax.jit(smoothers._compute_local_means, static_argnums=(5, 6))(
        H3, X, y, None, TIMES, None, True
    )
    assert np.isnan(whole[0]).all()
    np.testing.assert_allclose(parts, whole, atol=1e-9)


def test_default_times_bracket_the_best_time():
    (X, y), (new, truth) = sample_data(300), sample_data(500, seed=1)
    forecasts = ej.heat_experts(H3, X, y, new)
    losses = ((forecasts - truth[:, None]) ** 2).mean(0)
    assert 0 < losses.argmin() < len(losses) - 1 and losses.max() > 1.5 * losses.min()
    assert (forecasts == ej.heat_experts(H3, X, y, new, times=ej.diffusion_times(H3, X))).all()


def test_online_covariance_classification_meets_brier_regret_bound():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=120)
    data = random.normal(size=(120, 2, 12)) * np.array([[1, 1], [2, 1]])[labels, :, None]
    advice = ej.heat_experts(ej.SPD(2), data @ data.mT, labels, n_classes=2, online=True)
    trace = ej.run(ej.AggregatingAlgorithm(ej.BrierLoss()), advice, labels)
    assert trace.max_regret <= np.log(13) and trace.total_loss < 0.3 * 120


@pytest.mark.slow
@pytest.mark.parametrize("online", [False, True])
def test_loss_gradients_in_times_and_points_match_finite_differences(online):
    random = np.random.default_rng(0)
    (steps, direction), y = random.normal(size=(2, 25, 3)), random.normal(size=25)

    def compute_loss(shift):
        X, times = H3.from_tangent(steps + shift[0] * direction), jnp.exp(shift[1]) * TIMES[1:]
        if online:
            advice = ej.heat_experts(H3, X, y, times=times, online=True)
            return ej.run(ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(0.3)), advice, y).total_loss
        return ((ej.heat_ewa(H3, X, y, times=times).held_out - y) ** 2).sum()

    values = jax.jit(jax.vmap(compute_loss))(1e-6 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]))
    slopes = jax.jit(jax.grad(compute_loss))(np.zeros(2))
    np.testing.assert_allclose(slopes, (values[:2] - values[2:]) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(4)}, r"`y` must have shape \(5,\)"),
        ({"y": [0, 1, np.inf, 0, 0]}, r"`y\[2\]` is inf"),
        ({"y": [0, 1, 0.5, 0, 0], "n_classes": 2}, r"`y\[2\]` is 0.5, but it must be a class"),
        ({"y": [0, 1, 2, 0, 0], "n_classes": 2}, r"`y\[2\]` is 2, but it must be a class"),
        ({"times": [1, 0]}, r"`times\[1\]` is 0"),
        ({"times": 1.0}, "`times` must be a list"),
        ({"at": np.ones((2, 4))}, r"`at\[0\]` is .* hyperboloid"),
        ({"at": np.eye(4)[0]}, r"`at` must have shape \[points, 4\]"),
        ({"at": np.eye(4)[:1], "online": True}, "`at` must be None"),
        ({"space": ej.QPD(2)}, "needs a space with points"),
    ],
)
def test_invalid_input_raises(change, message):
    with pytest.raises(ValueError, match=message):
        ej.heat_experts(**{"space": H3, "X": sample_data(5)[0], "y": np.zeros(5)} | change)


def test_invalid_label_gives_nan_under_a_trace():
    X, _ = sample_data(5)
    classify = jax.jit(lambda y: ej.heat_experts(H3, X, y, times=TIMES, n_classes=2))
    assert np.isnan(classify(np.array([0, 1, 7, 0, 0]))).all()
