import math
from typing import Any, Self

import jax
import numpy as np
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._batch.inputs import validate_sample_weight
from .._batch.noise import GaussianNoise
from .._batch.sparse.regression import sparse_ewa
from .._batch.sparse.result import SparseFit
from .._batch.sparse.solvers import EP, Gibbs
from .._core.devices import use_float64

_INPUT_FORMAT: dict[str, Any] = {"dtype": np.float64, "accept_sparse": "csr"}


class _SparseEstimator(BaseEstimator):
    """`result_` is a `SparseFit`; for a classifier, a batch with one per row of `coef_`."""

    temperature: float | None
    scale: float | None
    unshrunk: Any
    fit_intercept: bool
    standardize: bool

    def coef_interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper confidence limits, which cover effects of any size."""
        return self._call_result(SparseFit.coef_interval, level)

    def select_columns(self, false_discovery_rate: float = 0.1) -> np.ndarray:
        """A mask, with the shape of `coef_`, that controls the false discovery rate."""
        return self._call_result(SparseFit.select_columns, false_discovery_rate)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit_model(self, X: Any, y: np.ndarray, sample_weight: Any, **settings: Any) -> SparseFit:
        fit = sparse_ewa(
            X,
            np.asarray(y, float),
            temperature=self.temperature,
            scale=self.scale,
            sample_weight=sample_weight,
            unshrunk=self._get_unshrunk_indices(),
            intercept=self.fit_intercept,
            standardize=self.standardize,
            **settings,
        )
        return jax.tree.map(np.array, fit)

    def _get_unshrunk_indices(self) -> list[Any]:
        columns = [] if self.unshrunk is None else self.unshrunk
        columns = [columns] if np.isscalar(columns) else list(columns)
        names = list(getattr(self, "feature_names_in_", []))
        if unknown := [each for each in columns if isinstance(each, str) and each not in names]:
            raise ValueError(f"`unshrunk` has {unknown}, which are not column names of `X`.")
        return [names.index(each) if isinstance(each, str) else each for each in columns]

    def _store_result(self, fit: SparseFit) -> None:
        self.result_, self.coef_, self.coef_std_ = fit, np.array(fit.coef), np.array(fit.std)
        self.converged_, self.n_iter_ = bool(fit.converged.all()), int(fit.steps.max())
        self.p_values_ = self._call_result(lambda result: result.p_values)

    def _call_result(self, method: Any, *arguments: Any) -> Any:
        check_is_fitted(self, "coef_")
        with use_float64():
            return jax.tree.map(np.array, method(self.result_, *arguments))

    def _validate_rows(self, X: Any) -> Any:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, reset=False, **_INPUT_FORMAT)


class SparseEWARegressor(RegressorMixin, _SparseEstimator):
    """`expjax.sparse_ewa` as an estimator: a sparse linear model that needs no cross-validation.

    Choose it in place of `LassoCV` when you also need intervals or p-values.

    Args:
        sigma: The noise's standard deviation. By default it is estimated.
        temperature: As for `sparse_ewa`, and so are `scale`, `radius`, `guaranteed` and
            `standardize`.
        unshrunk: The indices or names of columns that get a flat prior.
        fit_intercept: Whether to fit one.
        solver: "ep", "gibbs", or "auto" for EP unless there is a `radius`.
        random_state: Seeds the solver "gibbs".

    Attributes:
        coef_: With `intercept_`, in the units of the data.
        coef_std_: The coefficients' posterior standard deviations.
        p_values_: For the hypothesis that a coefficient is zero.
        sigma_: The noise level that was used, and so for `temperature_` and `scale_`.
        converged_: If it is false, `fit` has warned.
        result_: The whole `SparseFit`, in NumPy arrays.
    """

    def __init__(
        self,
        *,
        sigma: float | None = None,
        temperature: float | None = None,
        scale: float | None = None,
        radius: float | None = None,
        guaranteed: bool = False,
        unshrunk: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.sigma = sigma
        self.temperature = temperature
        self.scale = scale
        self.radius = radius
        self.guaranteed = guaranteed
        self.unshrunk = unshrunk
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run `sparse_ewa`. It warns if the solver has not converged."""
        X, y = validate_data(self, X, y, y_numeric=True, **_INPUT_FORMAT)
        with use_float64(math.prod(X.shape)):
            fit: Any = self._fit_model(
                *(X, y, sample_weight),
                noise=None if self.sigma is None else GaussianNoise(self.sigma),
                radius=self.radius,
                guaranteed=self.guaranteed,
                solver=self._build_solver(),
            )
        self._store_result(fit)
        self.intercept_, self.sigma_ = float(fit.intercept), float(fit.noise.sigma)
        self.temperature_, self.scale_ = float(fit.temperature), float(fit.scale)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """With `return_std`, also the standard deviations of new responses."""
        X = self._validate_rows(X)
        means = X @ self.coef_ + self.intercept_
        return (means, self._call_result(SparseFit.predict_std, X)) if return_std else means

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper limits for new responses."""
        return self._call_result(SparseFit.predict_interval, self._validate_rows(X), level)

    def _build_solver(self) -> EP | Gibbs | None:
        if self.solver == "gibbs":
            return Gibbs(jax.random.key(check_random_state(self.random_state).randint(2**31)))
        if self.solver not in ("auto", "ep"):
            raise ValueError(f"`solver` must be 'auto', 'ep' or 'gibbs', but is {self.solver!r}.")
        return EP() if self.solver == "ep" else None


class SparseEWAClassifier(ClassifierMixin, _SparseEstimator):
    """Sparse logistic regression by `expjax.sparse_ewa`, which needs no cross-validation.

    With more than two classes, it fits each class against the rest and normalises.

    Choose it in place of `LogisticRegressionCV` with an L1 penalty.

    Args:
        temperature: As for `sparse_ewa`, and so are `scale` and `standardize`.
        unshrunk: The indices or names of columns that get a flat prior.
        fit_intercept: Whether to fit one.

    Attributes:
        coef_: `[1, columns]` for two classes and otherwise `[classes, columns]`, in log odds.
        intercept_: One for each row of `coef_`.
        coef_std_: The coefficients' posterior standard deviations.
        p_values_: For the hypothesis that a coefficient is zero.
        converged_: If it is false, `fit` has warned.
        result_: A batch of `SparseFit`, one for each row of `coef_`, in NumPy arrays.
    """

    def __init__(
        self,
        *,
        temperature: float | None = None,
        scale: float | None = None,
        unshrunk: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
    ) -> None:
        self.temperature = temperature
        self.scale = scale
        self.unshrunk = unshrunk
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run `sparse_ewa` with the logistic likelihood. It warns if that has not converged."""
        X, y = validate_data(self, X, y, **_INPUT_FORMAT)
        check_classification_targets(y)
        classes = np.unique(y[np.asarray(validate_sample_weight(sample_weight, len(y))) > 0])
        if len(classes) < 2:
            raise ValueError("`y` has only 1 class with a positive weight, but needs at least 2.")
        with use_float64(math.prod(X.shape)):
            fits = [
                self._fit_model(X, y == label, sample_weight, likelihood="logistic")
                for label in (classes[1:] if len(classes) == 2 else classes)
            ]
        self._store_result(jax.tree.map(lambda *leaves: np.stack(leaves), *fits))
        self.classes_, self.intercept_ = classes, np.array(self.result_.intercept)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class, or with more classes of each against the rest."""
        log_odds = self._validate_rows(X) @ self.coef_.T + self.intercept_
        return log_odds[:, 0] if len(self.classes_) == 2 else log_odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        log_odds = self.decision_function(X)
        if log_odds.ndim == 1:
            log_odds = np.column_stack([-log_odds, log_odds])
        return softmax(log_expit(log_odds), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        log_odds = self.decision_function(X)
        return self.classes_[
            (log_odds > 0).astype(int) if log_odds.ndim == 1 else log_odds.argmax(1)
        ]
