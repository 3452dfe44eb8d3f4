from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .._batch.inputs import validate_sample_weight
from .._core.devices import use_float64
from .._geometry.spaces.base import AbstractSpace
from .._geometry.spaces.matrices import HPD, SPD
from .._kernel_experts.aggregate import heat_ewa


class _HeatEstimator(BaseEstimator):
    def __init__(
        self,
        space: AbstractSpace | None = None,
        *,
        times: Any = None,
        temperature: float | None = None,
        curvature_ratios: Any = None,
        rank: int | None = None,
    ) -> None:
        self.space = space
        self.times = times
        self.temperature = temperature
        self.curvature_ratios = curvature_ratios
        self.rank = rank

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.space is not None
        return tags

    def _validate_points(self, X: Any, reset: bool) -> Any:
        # scikit-learn's own conversion rejects complex numbers, which Hermitian matrices have.
        if (array := np.asarray(X)).ndim == 3 and array.dtype.kind == "c":
            validate_data(self, X, reset=reset, skip_check_array=True)
            return array.astype(np.complex128)
        minimum = 2 if reset else 1
        return validate_data(
            self, X, reset=reset, allow_nd=True, dtype=np.float64, ensure_min_samples=minimum
        )

    def _fit_model(self, X: np.ndarray, y: np.ndarray, **arguments: Any) -> None:
        settings = self.get_params(deep=False)
        space = settings.pop("space") or _infer_space(X)
        with use_float64(X.size):
            self.result_ = jax.tree.map(np.array, heat_ewa(space, X, y, **arguments, **settings))

    def _predict_values(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "result_")
        X = self._validate_points(X, reset=False)
        self.result_.space._check_point_list("X", X, minimum=1)
        with use_float64(X.size):
            return np.array(self.result_.predict(X))


class HeatEWARegressor(RegressorMixin, _HeatEstimator):
    """A scikit-learn regressor that runs `expjax.heat_ewa` in float64.

    Choose it when each sample is a covariance matrix or a hyperbolic point, as after pyRiemann's
    `Covariances` in a pipeline. It selects its own kernel, so it needs no grid search.

    Args:
        space: The space of the samples. By default `X` has shape `[samples, n, n]`, and the space
            is `SPD(n)`, or `HPD(n)` if `X` is complex.
        times: As for `heat_ewa`, and so are `temperature`, `curvature_ratios` and `rank`.

    Attributes:
        result_: The `HeatFit`, in NumPy arrays.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs `heat_ewa`. `sample_weight` is relative, and a zero equals dropping the row."""
        X, y = self._validate_points(X, reset=True), column_or_1d(y, dtype=np.float64, warn=True)
        self._fit_model(X, y, sample_weight=sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns the aggregate's value at each point of `X`."""
        return self._predict_values(X)


class HeatEWAClassifier(ClassifierMixin, _HeatEstimator):
    """A scikit-learn classifier that runs `expjax.heat_ewa` in float64.

    Choose it for calibrated class probabilities when each sample is a covariance matrix or a
    hyperbolic point. Its arguments are those of `HeatEWARegressor`.

    Attributes:
        classes_: The labels of positive weight, in the order of the columns of `predict_proba`.
        result_: The `HeatFit`, in NumPy arrays.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Runs `heat_ewa`. `sample_weight` is relative, and a zero equals dropping the row."""
        X, y = self._validate_points(X, reset=True), column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        is_kept = np.asarray(validate_sample_weight(sample_weight, len(y))) > 0
        classes = np.unique(y[is_kept])
        if len(classes) < 2:
            raise ValueError("`y` has 1 class of positive weight, but needs at least 2.")
        indices = np.where(is_kept, np.searchsorted(classes, y), 0)
        self._fit_model(X, indices, sample_weight=sample_weight, n_classes=len(classes))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probability of each class, calibrated on leave-one-out predictions."""
        return self._predict_values(X)

    def predict(self, X: Any) -> np.ndarray:
        """Returns the most probable class at each point of `X`."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]


def _infer_space(X: np.ndarray) -> AbstractSpace:
    if X.ndim != 3 or X.shape[1] != X.shape[2]:
        raise ValueError(
            f"`X` must have shape [samples, n, n], but has {X.shape}. For signals, compute their "
            "covariances first. For hyperbolic points, give `space`."
        )
    return (HPD if np.iscomplexobj(X) else SPD)(X.shape[1])
