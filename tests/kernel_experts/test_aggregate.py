"""`heat_ewa`: kernel ridge experts under exponential weights."""

import functools

import jax
import numpy as np
import pytest
from scipy import special

import expjax as ej
from benchmarks import kernel_learning
from expjax._kernel_experts import calibration, ridge
from tests.geometry.oracles import compute_error

H3 = ej.Hyperbolic(3)


def sample_data(count, seed=0):
    random = np.random.default_rng(seed)
    steps = random.normal(size=(count, 3))
    return np.asarray(H3.from_tangent(steps)), np.sin(steps[:, 0]) + 0.3 * random.normal(size=count)


def sample_signals(count, size, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    signals = random.normal(size=(count, size, 20 * size))
    signals[:, 0] *= 1 + 0.6 * labels[:, None]
    return np.random.default_rng(0).normal(size=(size, size)) @ signals, labels


def predict_by_ridge(gram, cross_gram, y, penalty, weights):
    """From the bordered system, whose last unknown is the intercept."""
    column = weights[:, None]
    system = np.block([[column * gram + penalty * np.eye(len(y)), column], [np.ones(len(y)), 0]])
    solution = np.linalg.solve(system, np.append(weights * y, 0))
    return cross_gram @ solution[:-1] + solution[-1]


def predict_held_out(gram, y, penalty, weights):
    masks = ~np.eye(len(y), dtype=bool)
    return np.array(
        [
            predict_by_ridge(gram[m][:, m], gram[i, m], y[m], penalty, weights[m])
            for i, m in enumerate(masks)
        ]
    )


@pytest.mark.parametrize("landmark_count", [12, 5])
def test_weighted_residuals_equal_those_of_refits(landmark_count):
    x, y = np.random.default_rng(0).normal(size=(2, 12))
    weights = np.array([1, 1, 1, 0, 1e-20, 5e-4, 2e-3, 0.3, 2, 5, 1, 1])
    y -= np.average(y, weights=weights)
    gram = np.exp(-abs(x - x[:, None]))
    cross, inner = gram[:, :landmark_count], gram[:landmark_count, :landmark_count]
    if landmark_count == 12:
        fits = jax.jit(ridge.fit_exactly)(gram, y[:, None], weights)
    else:
        fits = jax.jit(ridge.fit_low_rank)(cross, inner, y[:, None], weights)
    gram, fits = cross @ np.linalg.solve(inner, cross.T), jax.tree.map(np.asarray, fits)
    for penalty, residuals, coefficients in zip(*fits[:3], strict=True):
        expected = predict_held_out(gram, y, penalty, weights)
        assert compute_error(y - residuals[:, 0], expected) < 1e-7
        fitted = (cross - fits.column_means) @ coefficients[:, 0]
        assert compute_error(fitted, predict_by_ridge(gram, gram, y, penalty, weights)) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [None, 0.5])
@pytest.mark.parametrize("sample_weight", [None, np.geomspace(10, 300, 15)])
def test_fit_equals_its_definition(temperature, sample_weight):
    """With the closed form of the heat kernel of H³, at each expert's curvature."""
    (X, y), new = sample_data(15), sample_data(4, seed=1)[0]
    fit = ej.heat_ewa(
        H3, X, y, sample_weight=sample_weight, times=[0.3, 2.0], temperature=temperature
    )
    w = np.ones(15) if sample_weight is None else sample_weight
    w = w * w.sum() / (w @ w)
    center = H3.frechet_mean(X)
    tangents = np.asarray(H3.log_map(center, np.vstack([X, new])))
    products = tangents @ np.diag([-1.0, 1, 1, 1]) @ tangents.T
    lengths = np.sqrt(np.diag(products))

    def compute_gram(t, ratio):
        if not ratio:
            return np.exp(-(lengths**2 + lengths[:, None] ** 2 - 2 * products) / (4 * t))
        cosh, sinh = np.cosh(ratio**0.5 * lengths), np.sinh(ratio**0.5 * lengths) / lengths
        r = np.arccosh(
            np.maximum(np.outer(cosh, cosh) - np.outer(sinh, sinh) * products, 1 + 1e-15)
        )
        return r / np.sinh(r) * np.exp(-r * r / (4 * t * ratio))

    held_out, predictions = [], []
    for t, ratio, penalty in np.column_stack([fit.times, fit.curvature_ratios, fit.penalties]):
        gram = compute_gram(t, ratio)
        held_out.append(predict_held_out(gram[:15, :15], y, penalty, w))
        predictions.append(predict_by_ridge(gram[:15, :15], gram[15:, :15], y, penalty, w))
    losses = (held_out - y) ** 2 @ w
    prior = np.asarray(fit.times) / (1 + np.log(3 * np.tile(np.logspace(-6, 0.5, 14), 6)) ** 2)
    weights = prior * (np.exp(-losses / temperature) if temperature else losses ** (-w.sum() / 2))
    weights /= weights.sum()
    assert compute_error(fit.weights, weights) < 1e-6
    assert compute_error(fit.held_out, weights @ held_out) < 1e-6
    assert compute_error(fit.predict(new.reshape(2, 2, 4)).ravel(), weights @ predictions) < 1e-6
    assert jax.jit(fit.predict).eval_shape(new[0]).shape == ()
    with pytest.raises(ValueError, match="`points` must have shape"):
        fit.predict(new[:, 1:])


@pytest.mark.slow
@pytest.mark.parametrize("rank", [None, 8])
def test_zero_weight_equals_dropping_the_row(rank):
    (X, y), weights = sample_data(24), np.arange(24) % 3
    is_kept, labels = weights > 0, (y > 0).astype(int)
    fit = functools.partial(ej.heat_ewa, H3, n_classes=2, curvature_ratios=[0], rank=rank)
    actual = fit(X, labels, sample_weight=weights)
    expected = fit(X[is_kept], labels[is_kept], sample_weight=weights[is_kept])
    assert compute_error(actual.held_out[is_kept], expected.held_out) < 1e-12
    assert compute_error(actual.held_out[~is_kept], expected.predict(X[~is_kept])) < 1e-12


@pytest.mark.slow
def test_repeated_rows_equal_integer_weights():
    (X, y), counts = sample_data(24), np.arange(24) % 3
    rows = np.random.default_rng(0).permutation(np.arange(24).repeat(counts))
    weighted = ej.heat_ewa(H3, X, y, sample_weight=counts, curvature_ratios=[0])
    repeated = ej.heat_ewa(H3, X[rows], y[rows], curvature_ratios=[0])
    assert compute_error(repeated.predict(X), weighted.predict(X)) < 1e-7
    assert compute_error(repeated.held_out, weighted.held_out[rows]) < 1e-7


@pytest.mark.slow
def test_traced_weights_exclude_rows_and_invalid_ones_give_nan():
    (X, y), weights = sample_data(24), np.arange(24.0) % 3

    @jax.jit
    def predict_rows(y, weights):
        return ej.heat_ewa(H3, X, y, sample_weight=weights, curvature_ratios=[0]).held_out

    assert (
        compute_error(predict_rows(y + 9 * (weights == 0), weights), predict_rows(y, weights))
        < 1e-8
    )
    assert np.isnan(predict_rows(y, weights - 1)).all()


@pytest.mark.slow
def test_class_weights_multiply_the_odds():
    random = np.random.default_rng(0)
    steps = random.normal(size=(2600, 3))
    logits = 2 * steps[:, 0] - 2.5
    X, labels = H3.from_tangent(steps), (random.random(600) < special.expit(logits[:600])) * 1
    fit = ej.heat_ewa(
        H3, X[:600], labels, sample_weight=1 + 4 * labels, n_classes=2, curvature_ratios=[0]
    )
    expected = special.expit(logits[600:] + np.log(5))
    assert abs(fit.predict(X[600:])[:, 1] - expected).mean() < 0.05


@pytest.mark.slow
def test_float32_low_rank_and_degenerate_data():
    (X, y), new = sample_data(300), sample_data(200, seed=1)[0]
    truth = np.sin(H3.log_map(H3.origin, new)[:, 1])

    def compute_loss(X, y, **settings):
        fit = ej.heat_ewa(H3, X, 1e20 * (y + 100), curvature_ratios=[1], **settings)
        return np.mean((np.float64(fit.predict(new.astype(X.dtype))) / 1e20 - 100 - truth) ** 2)

    exact = compute_loss(X, y)
    assert exact < 0.3**2 / 3
    assert compute_loss(np.float32(X), y) < 1.1 * exact
    assert compute_loss(np.float32(X), y, rank=100) < 1.3 * exact
    for points, values in (X, 0 * y + 2), (X[:1].repeat(300, 0), y):
        fit = ej.heat_ewa(H3, np.float32(points), values, curvature_ratios=[1])
        assert compute_error(fit.predict(np.float32(new)), values.mean()) < 1e-3


@pytest.mark.slow
def test_shared_null_space_equals_a_fit_on_its_complement():
    signals, labels = sample_signals(90, 12)
    signals[:, 3] = 0
    signals[:, 4:] -= signals[:, 4:].mean(1, keepdims=True)
    X = 1e-12 * signals @ signals.mT
    reduced = np.delete(np.delete(X, [3, 4], 1), [3, 4], 2)

    def predict_probabilities(X, **settings):
        fit = ej.heat_ewa(ej.SPD(X.shape[1]), X[:60], labels[:60], n_classes=2, **settings)
        return fit.predict(X[60:])

    expected = predict_probabilities(reduced, curvature_ratios=[0])
    assert (expected.argmax(1) == labels[60:]).mean() > 0.9
    assert compute_error(predict_probabilities(X), expected) < 1e-6
    assert compute_error(predict_probabilities(np.float64(np.float32(X))), expected) < 1e-3
    assert compute_error(jax.jit(predict_probabilities)(np.float32(X)), expected) < 1e-2
    X[7, 0] = X[7, :, 0] = 0
    with pytest.raises(ValueError, match=r"(?s)`X\[7\]` is .* singular"):
        predict_probabilities(X)


@pytest.mark.slow
def test_fit_is_invariant_under_ill_conditioned_mixing():
    signals, labels = sample_signals(40, 2)
    signals = signals[..., :20] + 1j * signals[..., 20:]
    mixed = np.array([[1, 1j], [1, 1e-4 + 1j]]) @ signals
    first, second = (
        ej.heat_ewa(ej.HPD(2), each @ each.conj().mT, labels, n_classes=2).held_out
        for each in (signals, mixed)
    )
    assert compute_error(first, second) < 1e-4


@pytest.mark.slow
def test_probabilities_are_calibrated_for_imbalanced_and_absent_classes():
    random = np.random.default_rng(0)
    steps = random.normal(size=(2600, 3))
    truth = special.expit(2 * steps[:, 0] - 2.5)
    X, labels = H3.from_tangent(steps), (random.random(2600) < truth).astype(int)

    def predict_probabilities(labels):
        fit = ej.heat_ewa(H3, X[:600], labels[:600], n_classes=3, curvature_ratios=[0])
        return np.asarray(fit.predict(X[600:]))

    probabilities = predict_probabilities(labels)
    assert compute_error(probabilities.sum(1), 1) < 1e-14
    assert probabilities.min() > 0 and probabilities[:, 2].max() < 0.02
    assert abs(probabilities[:, 1] - truth[600:]).mean() < 0.04
    assert abs(predict_probabilities(random.permutation(labels))[:, 1] - truth.mean()).mean() < 0.04


def test_calibration_preserves_true_probabilities_and_clips_negative_slope():
    probabilities = np.random.default_rng(0).dirichlet([1, 2, 5], size=5000)
    fit = jax.jit(calibration.fit_calibration)
    logits = fit(probabilities, probabilities, np.ones(5000)).compute_logits(probabilities)
    assert compute_error(special.softmax(logits, 1), probabilities) < 0.01
    assert fit(1 - probabilities, probabilities, np.ones(5000)).parameters[0] == 0


@pytest.mark.slow
def test_gradient_of_class_probabilities_with_default_times_and_features():
    signals, labels = sample_signals(30, 2)
    X, direction = signals @ signals.mT, np.random.default_rng(0).normal(size=(30, 1, 1))

    @jax.jit
    @jax.value_and_grad
    def compute_loss(shift):
        moved = X + shift * direction * np.eye(2)[None]
        fit = ej.heat_ewa(ej.SPD(2), moved, labels, n_classes=2, curvature_ratios=[0], rank=8)
        return (fit.held_out**2).sum() + fit.predict(X[0])[0]

    difference = (compute_loss(1e-3)[0] - compute_loss(-1e-3)[0]) / 2e-3
    assert compute_loss(0.0)[1] == pytest.approx(float(difference), rel=1e-3)


@pytest.mark.slow
def test_heat_ewa_has_lower_error_than_flat_kernels_on_tree():
    errors = kernel_learning.compare_on_tree(np.random.default_rng(0), "Diffused noise")
    assert errors.pop("`heat_ewa`") < 0.8 * min(errors.values())


@pytest.mark.slow
def test_connectomes_match_the_tangent_space_baseline(shared):
    data = np.load(shared / "data/covariances/connectomes.npz")
    scores = kernel_learning.cross_validate_models(data["X"], data["y"], repeat_count=1)
    assert scores["`heat_ewa`"][0] > scores["Tangent"][0] - 0.03


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1, np.nan, 0, 0]}, r"`y\[2\]` is nan, but `heat_ewa` needs every y"),
        ({"curvature_ratios": [0, -1]}, r"`curvature_ratios\[1\]` is -1"),
        ({"curvature_ratios": 1}, "`curvature_ratios` must be a list"),
        ({"sample_weight": [1, 1, -1, 1, 1]}, r"`sample_weight\[2\]` is -1"),
        ({"sample_weight": [0, 0, 1, 0, 0]}, r"`sample_weight\[2\]` is at least 1000 times"),
        ({"sample_weight": [1e12, 1, 1, 1, 1]}, r"`sample_weight\[0\]` is at least 1000 times"),
        ({"rank": 1}, "`rank` must be an integer of at least 2"),
        ({"temperature": 0}, "`temperature` must be a positive"),
        ({"X": np.ones((5, 4))}, r"`X\[0\]` is .* hyperboloid"),
        ({"space": ej.SPD(2), "X": np.zeros((5, 2, 2))}, r"(?s)`X\[0\]` is .* singular"),
        ({"space": ej.SPD(2), "X": np.full((5, 2, 2), np.inf)}, r"(?s)`X\[0\]` is .* finite"),
        ({"space": ej.SPD(2), "X": [np.diag([1, -1])] * 5}, "negative eigenvalue"),
    ],
)
def test_invalid_input_raises(change, message):
    with pytest.raises(ValueError, match=message):
        ej.heat_ewa(**{"space": H3, "X": sample_data(5)[0], "y": np.zeros(5)} | change)
