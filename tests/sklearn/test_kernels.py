import pickle

import jax
import numpy as np
import pytest
from pyriemann.estimation import Covariances
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import expjax as ej
from expjax.sklearn import HeatEWAClassifier, HeatEWARegressor

# The checks of input validation and fitted state. Most others compile a fit for a new shape.
CHECK_NAMES = [
    "check_all_zero_sample_weights_error",
    "check_complex_data",
    "check_estimator_sparse_array",
    "check_estimators_empty_data_messages",
    "check_estimators_nan_inf",
    "check_estimators_unfitted",
    "check_fit1d",
    "check_fit2d_1sample",
    "check_n_features_in_after_fitting",
    "check_requires_y_none",
    "check_sample_weight_equivalence_on_dense_data",
    "check_supervised_y_no_nan",
]


class DiagonalMatrixMixin:
    """Maps each validated row to a diagonal matrix, as scikit-learn's checks pass only tables."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags

    def _validate_points(self, X, reset):
        rows = super()._validate_points(X, reset)
        return np.exp(np.arcsinh(rows / 10))[..., None] * np.eye(rows.shape[1])


class DiagonalClassifier(DiagonalMatrixMixin, HeatEWAClassifier):
    pass


class DiagonalRegressor(DiagonalMatrixMixin, HeatEWARegressor):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("estimator_type", [DiagonalClassifier, DiagonalRegressor])
@pytest.mark.parametrize("check_name", CHECK_NAMES)
def test_estimator_checks(estimator_type, check_name):
    check = getattr(estimator_checks, check_name)
    check(estimator_type.__name__, estimator_type(curvature_ratios=(0,)))


@pytest.mark.slow
def test_routed_zero_weights_drop_a_class_of_hermitian_matrices():
    random, labels = np.random.default_rng(0), np.resize(["c", "a", "b"], 30)
    signals = random.normal(size=(30, 2, 40)) + 1j * random.normal(size=(30, 2, 40))
    signals[labels == "a", 0] *= 2
    X, is_kept = signals @ signals.conj().mT, labels != "c"
    expected = HeatEWAClassifier(curvature_ratios=[0]).fit(X[is_kept], labels[is_kept])
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(clone(expected).set_fit_request(sample_weight=True))
        model.fit(X, labels, sample_weight=is_kept)
    assert model.classes_.tolist() == ["a", "b"] and model.score(X[is_kept], labels[is_kept]) == 1
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), rtol=1e-12)


@pytest.mark.slow
def test_classifier_in_covariance_pipeline_fits_average_referenced_signals():
    random = np.random.default_rng(0)
    labels = np.array(["rest", "move"]).repeat(30)
    signals = random.normal(size=(60, 64, 400))
    signals[30:, :4] *= 1.5
    signals = np.float32(signals - signals.mean(1, keepdims=True))
    model = make_pipeline(Covariances(), HeatEWAClassifier())
    with jax.enable_x64(False):
        assert cross_val_score(model, signals, labels, cv=2, error_score="raise").min() > 0.9
        probabilities = model.fit(signals[::2], labels[::2]).predict_proba(signals[1::2])
        restored = pickle.loads(pickle.dumps(model))
        assert (restored.predict_proba(signals[1::2]) == probabilities).all()
    assert probabilities.dtype == np.float64 and model.classes_.tolist() == ["move", "rest"]


@pytest.mark.slow
def test_regressor_on_hyperbolic_points():
    space, steps = ej.PoincareBall(2, -0.5), np.random.default_rng(0).normal(size=(200, 2))
    X, y = np.asarray(space.from_tangent(steps)), np.sin(steps[:, 0])
    model = clone(HeatEWARegressor(space, curvature_ratios=[1])).fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > 0.99
    with pytest.raises(ValueError, match="X has 1 features, but HeatEWARegressor is expecting 2"):
        model.predict(X[:, :1])


def test_invalid_input_raises():
    with pytest.raises(NotFittedError):
        HeatEWAClassifier().predict([np.eye(2)])
    with pytest.raises(ValueError, match="compute their covariances first"):
        HeatEWARegressor().fit(np.ones((3, 2, 9)), [1, 2, 3])
    with pytest.raises(ValueError, match="`y` has 1 class"):
        HeatEWAClassifier().fit([np.eye(2)] * 2, ["a", "a"])
    with pytest.raises(ValueError, match=r"`y` must have shape \(2,\)"):
        HeatEWARegressor().fit([np.eye(2)] * 2, [1, 2, 3])
