"""What the estimators that combine others share: members, their parameters and their metadata."""

import inspect
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import column_or_1d, has_fit_parameter, validate_data

from .._batch.inputs import normalize_sample_weight, validate_sample_weight

Metadata = dict[str, Any]


class Ensemble(BaseEstimator):
    """`estimators` may be bare or in (name, estimator) pairs. Names reach nested parameters."""

    estimators: Any
    prior: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = super().get_params(deep=False)
        if not deep:
            return own
        named = self._build_parameter_proxy()
        outer = named.get_params(deep=False)
        return own | {key: value for key, value in named.get_params().items() if key not in outer}

    def set_params(self, **params: Any) -> Self:
        own = self.get_params(deep=False)
        super().set_params(**{key: value for key, value in params.items() if key in own})
        if nested := {key: value for key, value in params.items() if key not in own}:
            if unknown := {key.partition("__")[0] for key in nested} - set(self.get_params()):
                raise ValueError(f"Invalid parameters {sorted(unknown)} for {self}.")
            self.estimators = self._build_parameter_proxy().set_params(**nested).estimators
        return self

    def get_metadata_routing(self) -> Any:
        """The estimator uses `sample_weight` itself, and routes metadata to its members."""
        router = MetadataRouter(owner=self).add_self_request(self)
        for name, member in self._get_members():
            mapping = MethodMapping().add(caller="fit", callee="fit")
            if hasattr(self, "partial_fit"):
                mapping.add(caller="partial_fit", callee="partial_fit")
            router.add(method_mapping=mapping, **{name: member})
        return router

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            inputs = [get_tags(member).input_tags for _, member in self._get_members()]
        except (AttributeError, TypeError, ValueError):
            # Invalid `estimators` are reported by `fit`.
            return tags
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        return tags

    def _build_default_estimators(self) -> list[tuple[str, Any]]:
        raise NotImplementedError

    def _get_named_estimators(self) -> list[tuple[str, Any]]:
        given = self._build_default_estimators() if self.estimators is None else self.estimators
        if not isinstance(given, list | tuple) or not given:
            raise ValueError(f"`estimators` must be a list of one or more, but is {given!r}.")
        return [
            each if isinstance(each, tuple) else (f"{type(each).__name__.lower()}-{index}", each)
            for index, each in enumerate(given)
        ]

    def _get_members(self) -> list[tuple[str, Any]]:
        """The named estimators that are not "drop"."""
        members = [pair for pair in self._get_named_estimators() if pair[1] != "drop"]
        if not members:
            raise ValueError('All `estimators` are "drop", but at least one is required.')
        names = [name for name, _ in members]
        if len(set(names)) < len(names):
            raise ValueError(f"The names of `estimators` must be unique, but are {names}.")
        return members

    def _get_member_prior(self) -> Any:
        """`prior` without the entries of dropped estimators."""
        if self.prior is None:
            return None
        is_kept = [member != "drop" for _, member in self._get_named_estimators()]
        if np.shape(self.prior) != (len(is_kept),):
            raise ValueError(
                f"`prior` has shape {np.shape(self.prior)}, but there are {len(is_kept)} "
                "`estimators`, dropped ones included."
            )
        return np.asarray(self.prior)[is_kept]

    def _build_parameter_proxy(self) -> Any:
        """scikit-learn's own handling of named members' parameters, if there are any."""
        is_listed = isinstance(self.estimators, list | tuple) and self.estimators
        return VotingRegressor(self._get_named_estimators() if is_listed else [])

    def _validate_rows(
        self, X: Any, y: Any, sample_weight: Any, reset: bool = True
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """The members validate X, so that they can take frames, text, sparse or missing values."""
        if reset:
            validate_data(self, X, y, skip_check_array=True)
        X, y = indexable(X, column_or_1d(y, warn=True))
        if not len(y):
            raise ValueError("`y` has 0 samples, but at least 1 is required.")
        weights = np.asarray(validate_sample_weight(sample_weight, len(y)), float)
        return X, y, np.asarray(normalize_sample_weight(weights))

    def _route_metadata(self, method: str, metadata: Metadata) -> tuple[list[Metadata], Metadata]:
        """The keyword arguments for each member's `method`, and for the splitter."""
        metadata = {key: value for key, value in metadata.items() if value is not None}
        members = self._get_members()
        if is_routing_enabled():
            routed: Any = process_routing(self, method, **metadata)
            splitter = routed["splitter"]["split"] if hasattr(self, "cv") else {}
            return [dict(routed[name][method]) for name, _ in members], dict(splitter)
        weights = metadata.pop("sample_weight", None)
        splitter = {"groups": metadata.pop("groups", None)} if hasattr(self, "cv") else {}
        if metadata:
            raise ValueError(
                f"Passing {sorted(metadata)} to `{method}` requires "
                "`sklearn.set_config(enable_metadata_routing=True)`."
            )
        if weights is None:
            return [{} for _ in members], splitter
        keys = [_find_weight_parameters(name, member) for name, member in members]
        return [dict.fromkeys(each, np.asarray(weights)) for each in keys], splitter


def is_routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def request_sample_weight(estimator: Any) -> Any:
    """A default member, whose metadata requests the user cannot set."""
    if is_routing_enabled():
        estimator.set_fit_request(sample_weight=True)
        if hasattr(estimator, "set_partial_fit_request"):
            estimator.set_partial_fit_request(sample_weight=True)
    return estimator


def select_metadata_rows(metadata: Metadata, rows: np.ndarray, row_count: int) -> Metadata:
    """Index the values that have one entry per row."""

    def select_rows(value: Any) -> Any:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        return _safe_indexing(value, rows) if shape[:1] == (row_count,) else value

    return {key: select_rows(value) for key, value in metadata.items()}


def _find_weight_parameters(name: str, member: Any, is_required: bool = True) -> list[str]:
    """The keywords by which `member.fit` takes weights when metadata routing is disabled."""
    if isinstance(member, Pipeline):
        last_name = member.steps[-1][0]
        return [
            f"{step_name}__{key}"
            for step_name, step in member.steps
            for key in _find_weight_parameters(name, step, is_required and step_name == last_name)
        ]
    if hasattr(member, "fit") and has_fit_parameter(member, "sample_weight"):
        return ["sample_weight"]
    if not is_required or isinstance(member, FrozenEstimator):
        return []
    parameters = inspect.signature(member.fit).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return ["sample_weight"]
    raise ValueError(
        f"The member {name!r} takes no `sample_weight`. Drop it, or enable metadata routing, which "
        "passes weights only to the members that request them."
    )
