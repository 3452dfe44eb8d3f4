from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .._core.devices import use_float64
from .._online.driver.run import run
from .._online.forecasters.aggregating import AggregatingAlgorithm
from .._online.losses.brier import BrierLoss
from .._online.losses.log import LogLoss
from .._online.rules.hedge import Hedge
from .._online.trace import Trace
from .ensemble import Ensemble, Metadata, request_sample_weight, select_metadata_rows

_LOSSES = {"brier": BrierLoss, "log": LogLoss}
_SAVED_SERIES = "predictions", "weights", "regret"
_INITIAL_BATCH_SIZE = 16
# Shorter batches are padded to this length, so that they share a compilation.
_MIN_RUN_LENGTH = 256
# The weight of the uniform distribution in each forecast, which keeps the log loss finite.
_SMOOTHING = 1e-12


class AggregatingClassifier(ClassifierMixin, Ensemble):
    """Combines classifiers' probabilities online, by Vovk's aggregating algorithm.

    Each member is scored on a batch before it learns from it. Under Brier loss, the total of these
    scores for the mixture is within ln(members) of the best member's, on any stream.

    Choose it in place of `VotingClassifier` when rows arrive in batches.

    Args:
        estimators: Classifiers with `predict_proba`, bare or as (name, classifier), or "drop".
            For `partial_fit`, each needs that method too, or else is a `FrozenEstimator`. By
            default, naive Bayes and a logistic regression.
        loss: "brier" or "log".
        eta: The learning rate. The bound holds up to 1.
        prior: A weight for each of `estimators`, of any sum. By default they are equal.
        shuffle: Whether `fit` takes the rows in a random order, from `random_state`.

    Attributes:
        weights_: The present weight of each of `estimators_`, the fitted members.
        total_loss_: The mixture's loss so far, on rows that it had not seen.
        regret_: By how much that exceeds the best member's. It is at most `regret_bound_`.
    """

    def __init__(
        self,
        estimators: Any = None,
        *,
        loss: str = "brier",
        eta: float = 1.0,
        prior: Any = None,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.estimators = estimators
        self.loss = loss
        self.eta = eta
        self.prior = prior
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """Reset the state, and process the rows in batches that double in size.

        After each batch, the members are refitted on all the rows so far. `sample_weight` weights
        the losses and the members' fits.
        """
        X, y, weights = self._validate_rows(X, y, sample_weight)
        check_classification_targets(y)
        routed, _ = self._route_metadata("fit", {"sample_weight": sample_weight, **metadata})
        self._init_state(np.unique(y))
        order = np.flatnonzero(weights)
        if self.shuffle:
            order = check_random_state(self.random_state).permutation(order)
        advice, row_count = [], 0
        while row_count < len(order):
            batch = order[row_count : max(2 * row_count, _INITIAL_BATCH_SIZE)]
            advice.append(self._predict_member_probabilities(_safe_indexing(X, batch)))
            row_count += len(batch)
            rows = order[:row_count]
            selected = [select_metadata_rows(each, rows, len(y)) for each in routed]
            self._refit_members(_safe_indexing(X, rows), y[rows], selected, len(rows) == len(order))
        # The members do not depend on the mixture's weights, so one run serves all the batches.
        self._update_weights(np.concatenate(advice), y[order], weights[order])
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, **metadata: Any
    ) -> Self:
        """Score a batch and then learn from it. The first call needs all the `classes`."""
        is_first_call = not hasattr(self, "classes_")
        if is_first_call and classes is None:
            raise ValueError("`classes` must be passed on the first call to `partial_fit`.")
        if (
            not is_first_call
            and classes is not None
            and set(np.unique(classes)) != set(self.classes_)
        ):
            raise ValueError(f"`classes` is {classes!r}, but was {self.classes_!r} at first.")
        for name, member in self._get_members():
            if not isinstance(member, FrozenEstimator) and not hasattr(member, "partial_fit"):
                raise ValueError(
                    f"The member {name!r} has no `partial_fit`. Fit it on other data and wrap it "
                    "in `FrozenEstimator`, or use `fit`."
                )
        X, y, weights = self._validate_rows(X, y, sample_weight, reset=is_first_call)
        check_classification_targets(y)
        routed, _ = self._route_metadata(
            "partial_fit", {"sample_weight": sample_weight, **metadata}
        )
        known = np.unique(np.asarray(classes)) if is_first_call else self.classes_
        if len(unknown := np.setdiff1d(y, known)):
            raise ValueError(f"`y` has the labels {unknown}, which are not in `classes`.")
        if is_first_call:
            self._init_state(known)
        self._update_weights(self._predict_member_probabilities(X), y, weights)
        for member, parameters in zip(self.estimators_, routed, strict=True):
            if not isinstance(member, FrozenEstimator):
                member.partial_fit(X, y, classes=self.classes_, **parameters)
        self._is_fitted_member[:] = True
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mixture's probability for each of `classes_`. It learns nothing from these rows."""
        check_is_fitted(self, "weights_")
        advice = self._predict_member_probabilities(indexable(X)[0])
        return self._run_forecaster(advice, np.empty(0), np.empty(0)).predictions[: len(advice)]

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def _build_default_estimators(self) -> list[tuple[str, Any]]:
        members = {"bayes": GaussianNB(), "logistic": SGDClassifier("log_loss", random_state=0)}
        return [(name, request_sample_weight(member)) for name, member in members.items()]

    def _init_state(self, classes: np.ndarray) -> None:
        if self.loss not in _LOSSES:
            raise ValueError(f"`loss` must be one of {list(_LOSSES)}, but is {self.loss!r}.")
        if len(classes) < 2:
            raise ValueError("There must be at least two classes, but there is only 1 class.")
        members = self._get_members()
        for name, member in members:
            if not hasattr(member, "predict_proba"):
                raise ValueError(f"The member {name!r} has no `predict_proba`.")
        with use_float64():
            state = self._build_forecaster().init(len(members))
        self.estimators_: list[Any] = [clone(member) for _, member in members]
        self._is_fitted_member = np.array(
            [isinstance(each, FrozenEstimator) for each in self.estimators_]
        )
        self.classes_, self.state_ = classes, state

    def _refit_members(
        self, X: Any, y: np.ndarray, metadata: list[Metadata], is_final: bool
    ) -> None:
        for index, member in enumerate(self.estimators_):
            try:
                member.fit(X, y, **metadata[index]).predict_proba(_safe_indexing(X, [0]))
                self._is_fitted_member[index] = True
            except ValueError:
                # The first rows may be too few for it, or all of one class.
                if is_final:
                    raise
                self._is_fitted_member[index] = False

    def _predict_member_probabilities(self, X: Any) -> np.ndarray:
        """[rows, members, classes]. A member that cannot forecast yet says that all are equal."""
        count = len(self.classes_)
        advice = np.full((_count_rows(X), len(self.estimators_), count), np.nan)
        for index in np.flatnonzero(self._is_fitted_member):
            member = self.estimators_[index]
            if len(unknown := np.setdiff1d(member.classes_, self.classes_)):
                raise ValueError(f"A member predicts the labels {unknown}, which are not classes.")
            advice[:, index] = 0
            # Naive Bayes divides by zero for a class that it has not met.
            with np.errstate(divide="ignore", invalid="ignore"):
                probabilities = member.predict_proba(X)
            advice[:, index, np.searchsorted(self.classes_, member.classes_)] = probabilities
        totals = advice.sum(-1, keepdims=True)
        advice = np.divide(advice, totals, out=np.full_like(advice, 1 / count), where=totals > 0)
        return (1 - _SMOOTHING) * advice + _SMOOTHING / count

    def _update_weights(self, advice: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        trace = self._run_forecaster(advice, np.searchsorted(self.classes_, y), weights)
        self.state_, self.weights_ = trace.state, trace.weights[-1]
        self.total_loss_ = float(trace.state.total_loss)
        self.regret_, self.regret_bound_ = float(trace.regret[-1]), float(trace.regret_bound)

    def _run_forecaster(
        self, advice: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> Trace:
        """Rounds past the `outcomes` are only forecast, and at least one such round is added."""
        length = max(len(advice) + 1, _MIN_RUN_LENGTH)
        advice = np.pad(advice, [(0, length - len(advice)), (0, 0), (0, 0)], "edge")
        outcomes = np.append(outcomes, np.full(length - len(outcomes), np.nan))
        importance = (
            np.append(weights, np.ones(length - len(weights))) if (weights != 1).any() else None
        )
        with use_float64():
            trace = run(
                self._build_forecaster(),
                advice,
                outcomes,
                importance=importance,
                state=self.state_,
                save=_SAVED_SERIES,
            )
        return jax.tree.map(np.array, trace)

    def _build_forecaster(self) -> AggregatingAlgorithm:
        return AggregatingAlgorithm(_LOSSES[self.loss](), Hedge(self.eta, self._get_member_prior()))


def _count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)
