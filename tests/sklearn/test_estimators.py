import pickle

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import expjax as ej
from benchmarks.sparse_designs import Design
from expjax.sklearn import AggregatingClassifier, EWARegressor, SparseEWARegressor

X, Y, _ = Design(60, 12, 3, 0.5).draw_sample(0)
IRIS_X, IRIS_Y = load_iris(return_X_y=True)


def test_weights_come_from_out_of_fold_errors():
    members = [LinearRegression(), Ridge(5), DummyRegressor()]
    model = EWARegressor(members).fit(X, Y)
    losses = np.array([((cross_val_predict(each, X, Y) - Y) ** 2).sum() for each in members])
    np.testing.assert_allclose(model.weights_, softmax(-losses / (4 * losses.min() / 60)))
    refitted = np.array([each.fit(X, Y).predict(X) for each in members])
    np.testing.assert_allclose(model.predict(X), model.weights_ @ refitted)


def test_a_search_reaches_members_inside_a_pipeline():
    model = make_pipeline(StandardScaler(), EWARegressor([("ridge", Ridge()), DummyRegressor()]))
    search = GridSearchCV(model, {"ewaregressor__ridge__alpha": [1e6, 1.0]}, cv=2).fit(X, Y)
    assert search.best_estimator_[-1].named_estimators_["ridge"].alpha == 1.0
    with pytest.raises(ValueError, match="lasso"):
        model.set_params(ewaregressor__lasso__alpha=1)


@pytest.mark.slow
def test_sparse_regressor_computes_in_float64_in_any_mode():
    fit = ej.sparse_ewa(X, Y)
    with jax.enable_x64(False):
        model = make_pipeline(StandardScaler(), SparseEWARegressor()).fit(X, Y)
        means, deviations = pickle.loads(pickle.dumps(model)).predict(X, return_std=True)
        limits = model[-1].predict_interval(model[0].transform(X), 0.8)
        assert not jax.config.jax_enable_x64
    np.testing.assert_allclose(means, fit.fitted, atol=1e-9)
    np.testing.assert_allclose(deviations, fit.predict_std(X), atol=1e-9)
    np.testing.assert_allclose(limits, fit.predict_interval(X, 0.8), atol=1e-9)


@pytest.mark.parametrize("loss", ["brier", "log"])
def test_a_stream_of_frozen_members_is_the_online_game(loss):
    members = [
        each.fit(IRIS_X[::5, :1], IRIS_Y[::5]) for each in (LogisticRegression(), GaussianNB())
    ]
    model = AggregatingClassifier([FrozenEstimator(each) for each in members], loss=loss)
    for rows in np.split(np.arange(150), [1, 20, 90]):
        model.partial_fit(IRIS_X[rows, :1], IRIS_Y[rows], classes=[0, 1, 2])
    advice = np.stack([each.predict_proba(IRIS_X[:, :1]) for each in members], 1)
    if loss == "log":
        # The mixture's likelihood is the mean of the members'.
        total = -np.log(advice[np.arange(150), :, IRIS_Y].prod(0).mean())
    else:
        total = ej.run(ej.AggregatingAlgorithm(ej.BrierLoss()), advice, IRIS_Y).total_loss
    assert model.total_loss_ == pytest.approx(float(total))
    assert model.regret_ <= model.regret_bound_ + 1e-9
    assert model.regret_bound_ == pytest.approx(np.log(2))


def test_members_are_scored_before_they_learn():
    """One neighbour is perfect on rows that it has seen, and useless on random labels."""
    labels = np.random.default_rng(0).choice(["a", "b"], 60)
    model = AggregatingClassifier([KNeighborsClassifier(1), DummyClassifier()]).fit(X, labels)
    assert model.weights_[1] > 0.99


def test_partial_fit_learns_a_stream_sorted_by_class():
    model = AggregatingClassifier()
    for rows in np.split(np.arange(150), 10):
        model.partial_fit(IRIS_X[rows], IRIS_Y[rows], classes=[0, 1, 2])
    assert model.state_.rounds == 150
    assert model.regret_ <= np.log(2)
    np.testing.assert_allclose(model.predict_proba(IRIS_X).sum(1), 1)
    assert make_pipeline(StandardScaler(), model).fit(IRIS_X, IRIS_Y).score(IRIS_X, IRIS_Y) > 0.9
    with pytest.raises(ValueError, match="not in `classes`"):
        model.partial_fit(IRIS_X[:1], [7])
    with pytest.raises(ValueError, match="FrozenEstimator"):
        AggregatingClassifier([LogisticRegression()]).partial_fit(IRIS_X, IRIS_Y, [0, 1, 2])
