"""scikit-learn estimators. They compute in float64, whatever JAX's mode is."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ImportError("`expjax.sklearn` needs scikit-learn: install `expjax[sklearn]`.")

from .classifier import AggregatingClassifier
from .kernels import HeatEWAClassifier, HeatEWARegressor
from .regressor import EWARegressor
from .sparse import SparseEWAClassifier, SparseEWARegressor

__all__ = [
    "AggregatingClassifier",
    "EWARegressor",
    "HeatEWAClassifier",
    "HeatEWARegressor",
    "SparseEWAClassifier",
    "SparseEWARegressor",
]
