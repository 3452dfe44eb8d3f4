"""Sample weights, splitters, routed metadata, and input that only the members can read."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.special import softmax
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, RepeatedKFold, TimeSeriesSplit, cross_validate
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import expjax as ej
from expjax.sklearn import (
    AggregatingClassifier,
    EWARegressor,
    SparseEWAClassifier,
    SparseEWARegressor,
)
from tests.sklearn.test_estimators import IRIS_X, IRIS_Y, X, Y

WEIGHTS = np.random.default_rng(0).integers(1, 4, 60)
GROUPS = np.arange(60) % 7
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("cv", [TimeSeriesSplit(4), GroupKFold(3), RepeatedKFold(random_state=0)])
def test_regressor_weights_come_from_weighted_test_folds(cv, is_routed):
    members, is_grouped = [LinearRegression(), Ridge(5)], isinstance(cv, GroupKFold)
    losses, total_weight = np.zeros(2), 0
    for train, test in cv.split(X, Y, GROUPS if is_grouped else None):
        fits = [each.fit(X[train], Y[train], WEIGHTS[train]) for each in members]
        losses += [WEIGHTS[test] @ (each.predict(X[test]) - Y[test]) ** 2 for each in fits]
        total_weight += WEIGHTS[test].sum()
    expected = softmax(-losses / getattr(cv, "n_repeats", 1) / (4 * losses.min() / total_weight))
    with sklearn.config_context(enable_metadata_routing=is_routed):
        if is_routed:
            members = [each.set_fit_request(sample_weight=True) for each in members]
        groups = {"groups": GROUPS} if is_grouped else {}
        model = EWARegressor(members, cv=cv).fit(X, Y, WEIGHTS, **groups)
    np.testing.assert_allclose(model.weights_, expected)


def test_routing_reaches_default_members_and_aliases():
    expected = EWARegressor(cv=2).fit(X, Y, WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=True):
        model = EWARegressor(cv=2).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        result = cross_validate(
            *(model, X, Y),
            cv=[(np.arange(60), np.arange(60))],
            params={"sample_weight": WEIGHTS},
            return_estimator=True,
        )
        member = DummyRegressor().set_fit_request(sample_weight="exposure")
        aliased = EWARegressor([member, KNeighborsRegressor()]).fit(X, Y, exposure=WEIGHTS)
    np.testing.assert_allclose(result["estimator"][0].predict(X), expected.predict(X))
    assert aliased.estimators_[0].constant_ == pytest.approx(np.average(Y, weights=WEIGHTS))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        EWARegressor().fit(X, Y, exposure=WEIGHTS)
    with pytest.raises(ValueError, match="takes no `sample_weight`"):
        EWARegressor([KNeighborsRegressor()]).fit(X, Y, WEIGHTS)


def test_prefit_members_are_not_refitted():
    members = [Ridge().fit(X[:30], Y[:30]), DummyRegressor().fit(X[:30], Y[:30])]
    model = EWARegressor(members, cv="prefit").fit(X[30:], Y[30:])
    predictions = np.column_stack([each.predict(X[30:]) for each in members])
    np.testing.assert_allclose(model.predict(X[30:]), ej.ewa(predictions, Y[30:]).fitted)


def test_stream_weights_equal_repeated_rows():
    x, y = IRIS_X[45:105, :1], IRIS_Y[45:105]
    members = [FrozenEstimator(each.fit(x, y)) for each in (LogisticRegression(), GaussianNB())]
    weighted = AggregatingClassifier(members).partial_fit(x, y, [0, 1, 2], WEIGHTS)
    repeated = AggregatingClassifier(members).fit(x.repeat(WEIGHTS, 0), y.repeat(WEIGHTS))
    np.testing.assert_allclose(weighted.weights_, repeated.weights_)
    assert weighted.regret_ <= weighted.regret_bound_


@pytest.mark.parametrize(
    ("member", "x"),
    [
        (HistGradientBoostingClassifier(max_iter=10), np.where(np.eye(150, 4), np.nan, IRIS_X)),
        (LogisticRegression(max_iter=500), sparse.coo_matrix(IRIS_X)),
        (make_pipeline(CountVectorizer(), MultinomialNB()), [f"class{each}" for each in IRIS_Y]),
    ],
)
def test_classifier_passes_input_to_members_and_drops_others(member, x):
    members = [("member", member), ("bayes", GaussianNB()), ("dummy", DummyClassifier())]
    model = AggregatingClassifier(members, prior=[1, 5, 1]).set_params(bayes="drop")
    assert model.fit(x, IRIS_Y, np.ones(150)).score(x, IRIS_Y) > 0.9
    assert len(model.weights_) == 2
    with pytest.raises(ValueError, match='All `estimators` are "drop"'):
        model.set_params(member="drop", dummy="drop").fit(x, IRIS_Y)


def test_sparse_estimators_equal_the_function():
    frame = pd.DataFrame(X).add_prefix("x")
    model, fit = (
        SparseEWARegressor(unshrunk=["x2"]).fit(frame, Y),
        ej.sparse_ewa(X, Y, unshrunk=[2]),
    )
    np.testing.assert_allclose(model.coef_interval(0.9), fit.coef_interval(0.9))
    np.testing.assert_array_equal(model.select_columns(), fit.select_columns())
    classifier = SparseEWAClassifier().fit(X, np.where(Y > 0, "yes", "no"))
    fit = ej.sparse_ewa(X, Y > 0, likelihood="logistic")
    np.testing.assert_allclose(classifier.predict_proba(X)[:, 1], fit.fitted)
    np.testing.assert_allclose(classifier.p_values_[0], fit.p_values)
    np.testing.assert_array_equal(classifier.select_columns()[0], fit.select_columns())
