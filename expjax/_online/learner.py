"""What the driver requires of a forecaster. The methods receive internal axes and valid values."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.reductions import sum_over
from .component import AbstractComponent
from .feedback import average_feedback, build_feedback, zero_if_infinite
from .guarantee import Bound, Guarantee
from .losses.base import AbstractLoss
from .records import DenseChunk, RowForecast, State, TrainingExample
from .rules.base import AbstractRule


class AbstractLearner(AbstractComponent):
    # The rest is for the driver.

    loss: eqx.AbstractVar[AbstractLoss]
    rule: eqx.AbstractVar[AbstractRule]

    @abc.abstractmethod
    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> Any: ...

    @abc.abstractmethod
    def predict_row(
        self, learner_state: Any, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        """`gate` is finite, and is added to the log weights."""

    def compute_feedback(self, example: TrainingExample) -> Any:
        """What `update_learner` needs of one row. It does not depend on the learner's state."""
        losses = self.compute_losses(self.loss, *example[:4])
        return build_feedback(*losses, example.awake, example.importance)

    def average_feedback(self, rows: Any, is_counted: Array) -> Any:
        """Reduces the feedback of a batch, with rows first, to that of one update."""
        return average_feedback(rows, is_counted)

    @abc.abstractmethod
    def update_learner(self, learner_state: Any, feedback: Any) -> Any: ...

    def grow_learner(self, learner_state: Any, count: int) -> Any:
        raise ValueError(f"{type(self).__name__} takes no new experts: start it again with them.")

    def compute_losses(
        self, loss: AbstractLoss, prediction: Array, weights: Array, advice: Array, outcome: Array
    ) -> tuple[Array, Array]:
        """The forecaster's loss and each expert's, for one round or many."""
        experts = loss.compute_expert_losses(advice, outcome)
        if self.blends_advice:
            return loss.compute_losses(prediction, outcome), experts
        return compute_expected_loss(weights, experts), experts

    def get_bound(self, state: State) -> Bound:
        return Bound(f"{type(self).__name__} has no regret bound.")

    def compute_guarantee(self, state: State) -> Guarantee:
        """In exact arithmetic on losses, for a `state` that meets the bound's assumptions."""
        totals, (statement, formula) = state.charges.high, self.get_bound(state)
        costs = compute_prior_costs(self.rule, len(totals), state)
        return Guarantee(formula(costs.max(), totals.min()), formula(costs, totals), statement)

    @property
    def is_open_loop(self) -> bool:
        """Whether the weights of a `DenseChunk` can be computed before any of its predictions."""
        return False

    def predict_open_loop(self, learner_state: Any, chunk: DenseChunk) -> tuple[Array, Array, Any]:
        """The predictions and weights of all rounds of `chunk`, and the state after them."""
        raise NotImplementedError

    def is_warmed_up(self, learner_state: Any) -> Array:
        """Whether `predict_open_loop` may start from this state."""
        return jnp.array(True)

    @property
    def needs_warmup(self) -> bool:
        """Whether `is_warmed_up` can be false."""
        return False

    @property
    def scoring_loss(self) -> AbstractLoss:
        """The loss that is reported. The one that is learned from is `loss`."""
        return self.loss

    @property
    def blends_advice(self) -> bool:
        """Whether its loss is that of its prediction, and not a mean over sampled experts."""
        return True

    @property
    def allows_sleepers(self) -> bool:
        return True

    @property
    def prior_shape(self) -> tuple[int, ...] | None:
        return None if self.rule.prior is None else np.shape(self.rule.prior)

    @property
    def level_shape(self) -> tuple[int, ...]:
        """The shape of one expert's weights."""
        return ()

    @property
    def copy_count(self) -> int:
        """Its work, as a multiple of a plain forecaster's."""
        return 1

    @property
    def rounding_ulps(self) -> int:
        """Bounds the relative error of one round's prediction and loss, in machine epsilons."""
        return 8


def compute_expected_loss(probabilities: Array, losses: Array) -> Array:
    is_never_sampled = ~jnp.isfinite(losses) & (probabilities == 0)
    return sum_over(probabilities * jnp.where(is_never_sampled, 0, losses))


def compute_prior_costs(rule: AbstractRule, n_experts: int, state: State) -> Array:
    """−ln(prior) for each expert, plus the rounding error that its log weight may have."""
    costs = -rule.get_log_prior(n_experts, state.total_loss.dtype)
    return costs + state.rounding_errors[1] * (1 + zero_if_infinite(costs))
