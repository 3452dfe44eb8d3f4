import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from expjax.sklearn import (
    AggregatingClassifier,
    EWARegressor,
    SparseEWAClassifier,
    SparseEWARegressor,
)


def get_expected_failures(estimator):
    if not isinstance(estimator, AggregatingClassifier):
        return {}
    reason = "An online learner depends on the order of its rows, which this check changes."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        EWARegressor([("plain", LinearRegression()), ("ridge", Ridge())]),
        SparseEWARegressor(),
        SparseEWAClassifier(),
        AggregatingClassifier(),
    ],
    expected_failed_checks=get_expected_failures,
)
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)
