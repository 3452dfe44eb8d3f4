from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, clone, is_regressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import check_cv
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch, _safe_indexing, get_tags
from sklearn.utils.metadata_routing import MethodMapping
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._batch.finite import ewa
from .._core.devices import use_float64
from .ensemble import Ensemble, Metadata, request_sample_weight, select_metadata_rows


class EWARegressor(RegressorMixin, Ensemble):
    """Averages any regressors, with exponential weights from their out-of-fold errors.

    The members are then refitted on all the data. No oracle inequality is reported, since
    out-of-fold predictions still depend on the other responses.

    Choose it in place of `StackingRegressor` when the weights should be positive and sum to 1.

    Args:
        estimators: Regressors, bare or as (name, regressor), or "drop". By default, ridge and
            extra trees.
        cv: A number of folds, or any splitter. Rows that are in no test fold are not scored.
            With "prefit", the members must have been fitted on other data.
        temperature: In units of y². By default, four times the best member's mean squared error.
        prior: A weight for each of `estimators`, of any sum. By default they are equal.
        n_jobs: For fitting the members.

    Attributes:
        weights_: One for each of `estimators_`, the fitted members.
        temperature_: That which was used.
    """

    def __init__(
        self,
        estimators: Any = None,
        *,
        cv: Any = 5,
        temperature: float | None = None,
        prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.temperature = temperature
        self.prior = prior
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """Weight the members by their out-of-fold errors, and refit them on all the rows.

        `sample_weight` weights the errors and the members' fits. `groups` goes to the splitter.
        """
        X, y, weights = self._validate_rows(X, y, sample_weight)
        routed, split_metadata = self._route_metadata(
            "fit", {"sample_weight": sample_weight, **metadata}
        )
        names, members = zip(*self._get_members(), strict=True)
        for name, member in zip(names, members, strict=True):
            if not is_regressor(member):
                raise ValueError(f"The member {name!r} must be a regressor, but is {member!r}.")
        if self._is_prefit:
            self.estimators_ = list(members)
            rows, predictions = np.arange(len(y)), self._predict_members(X)
        else:
            splitter: Any = check_cv(self.cv)
            splits = list(splitter.split(X, y, **split_metadata))
            pairs, parallel = list(zip(members, routed, strict=True)), Parallel(self.n_jobs)
            folds: Any = parallel(
                delayed(_predict_fold)(member, X, y, parameters, *split)
                for member, parameters in pairs
                for split in splits
            )
            rows = np.concatenate([np.arange(len(y))[test] for _, test in splits])
            predictions = np.concatenate(folds).reshape(len(members), -1).T
            self.estimators_: Any = parallel(
                delayed(_fit_clone)(member, X, y, parameters) for member, parameters in pairs
            )
        fitted = dict(zip(names, self.estimators_, strict=True))
        self.named_estimators_ = Bunch(**dict(self._get_named_estimators()) | fitted)
        # A row that is in several test folds counts once in total.
        self._fit_weights(predictions, y[rows], weights[rows] / np.bincount(rows)[rows])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The weighted mean of the members' predictions."""
        check_is_fitted(self, "weights_")
        return self._predict_members(X) @ self.weights_

    def get_metadata_routing(self) -> Any:
        """As for the members, metadata are routed to the splitter."""
        mapping = MethodMapping().add(caller="fit", callee="split")
        splitter = None if self._is_prefit else self.cv
        return super().get_metadata_routing().add(splitter=splitter, method_mapping=mapping)

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _predict_members(self, X: Any) -> np.ndarray:
        return np.column_stack([member.predict(X) for member in self.estimators_])

    def _fit_weights(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        if not weights.any():
            raise ValueError("`sample_weight` is zero in every test fold of `cv`.")
        # With weights of mean 1, the default temperature is from the weighted mean squared error.
        mean_weight, prior = weights.mean(), self._get_member_prior()
        roots = np.sqrt(weights / mean_weight)
        arguments = predictions * roots[:, None], np.asarray(y, float) * roots, None
        with use_float64():
            fit = ewa(*arguments, self.temperature, prior)
            self.temperature_ = float(fit.temperature)
            if mean_weight != 1:
                fit = ewa(*arguments, self.temperature_ / mean_weight, prior)
        self.weights_ = np.array(fit.weights)

    def _build_default_estimators(self) -> list[tuple[str, Any]]:
        steps = StandardScaler(), RidgeCV(tuple(np.geomspace(1e-3, 1e4, 15)))
        trees = request_sample_weight(ExtraTreesRegressor(random_state=0))
        return [("ridge", make_pipeline(*map(request_sample_weight, steps))), ("trees", trees)]


def _fit_clone(member: Any, X: Any, y: np.ndarray, metadata: Metadata) -> Any:
    copy: Any = clone(member)
    return copy.fit(X, y, **metadata)


def _predict_fold(
    member: Any, X: Any, y: np.ndarray, metadata: Metadata, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    train_x, test_x = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(member).input_tags.pairwise:
        train_x, test_x = (_safe_indexing(each, train, axis=1) for each in (train_x, test_x))
    fitted = _fit_clone(member, train_x, y[train], select_metadata_rows(metadata, train, len(y)))
    return np.ravel(fitted.predict(test_x))
