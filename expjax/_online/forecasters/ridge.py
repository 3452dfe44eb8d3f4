"""Linear combinations with any coefficients, by recursive least squares."""

from typing import ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ..._core.constraints import fraction, positive, real
from ..guarantee import Bound
from ..losses.square import SquareLoss
from ..numerics.export import serializable
from ..records import RowForecast, State, TrainingExample
from ..rules.simple_average import SimpleAverage
from .base import AbstractForecaster


@serializable
class RidgeState(NamedTuple):
    # The coefficients less the prior.
    shift: Float[Array, " experts"]
    # S, with S Sᵀ = penalty · (penalty · I + Σ x xᵀ)⁻¹. Updating the inverse itself would square
    # its condition number, and drift at a small penalty.
    root: Float[Array, "experts experts"]
    penalty_index: Int[Array, ""]


class AbstractRidge(AbstractForecaster):
    loss: SquareLoss
    penalty: Float[Array, ""] = positive.field()
    prior: Float[Array, " experts"] | None = real.field()
    forget: Float[Array, ""] | None = fraction.field()
    includes_current_advice: ClassVar[bool]

    def __init__(
        self, penalty: ArrayLike, prior: ArrayLike | None = None, forget: ArrayLike | None = None
    ) -> None:
        self.loss = SquareLoss()
        self.penalty = positive.leaf("penalty", penalty)
        self.prior = None if prior is None else real.leaf("prior", prior)
        self.forget = None if forget is None else fraction.leaf("forget", forget)

    @property
    def rule(self) -> SimpleAverage:
        return SimpleAverage()

    @property
    def prior_shape(self) -> tuple[int, ...] | None:
        return None if self.prior is None else self.prior.shape

    @property
    def allows_sleepers(self) -> bool:
        return False

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> RidgeState:
        shift, root = jnp.zeros(n_experts, dtype), jnp.eye(n_experts, dtype=dtype)
        return RidgeState(shift, root, jnp.zeros((), jnp.int32))

    def predict_row(
        self, learner_state: RidgeState, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        if gate is not None:
            raise ValueError("A linear combination has no log weights to add `gate_logits` to.")
        if self.includes_current_advice:
            learner_state = self._add_row(learner_state, advice, jnp.zeros((), advice.dtype))
        coefficients = self._get_prior(advice) + learner_state.shift
        return RowForecast((coefficients * advice).sum(), coefficients, (awake > 0).any())

    def compute_feedback(self, example: TrainingExample) -> tuple[Array, Array]:
        """A row of the regression and its target, both scaled by the root of the importance."""
        scale = 1 if example.importance is None else jnp.sqrt(example.importance)
        target = example.outcome - (self._get_prior(example.advice) * example.advice).sum()
        return scale * example.advice, scale * target

    def average_feedback(self, rows: tuple[Array, Array], is_counted: Array) -> tuple[Array, Array]:
        """Rows whose squared errors sum to the batch's mean."""
        count = jnp.maximum(is_counted.sum(dtype=rows[1].dtype), 1)
        scale = jnp.where(is_counted, count**-0.5, 0)
        return scale[:, None] * rows[0], scale * rows[1]

    def update_learner(
        self, learner_state: RidgeState, feedback: tuple[Array, Array]
    ) -> RidgeState:
        if self.forget is not None:
            learner_state = self._discount_state(learner_state, self.forget)
        if feedback[1].ndim == 0:
            return self._add_row(learner_state, *feedback)
        return jax.lax.scan(lambda s, row: (self._add_row(s, *row), None), learner_state, feedback)[
            0
        ]

    def get_bound(self, state: State) -> Bound:
        return Bound("The bounds of a linear combination depend on the sizes of the data.")

    def _get_prior(self, advice: Array) -> Array:
        return jnp.full_like(advice, 1 / len(advice)) if self.prior is None else self.prior

    def _add_row(self, learner_state: RidgeState, row: Array, target: Array) -> RidgeState:
        """Potter's square-root update."""
        shift, root, penalty_index = learner_state
        whitened = (root * row[:, None]).sum(0)
        direction = (root * whitened[None]).sum(1)
        variance = self.penalty + (whitened**2).sum()
        step = 1 / (variance + jnp.sqrt(variance) * jnp.sqrt(self.penalty))
        return RidgeState(
            shift + direction * ((target - (shift * row).sum()) / variance),
            root - (step * direction)[:, None] * whitened[None],
            penalty_index,
        )

    def _discount_state(self, learner_state: RidgeState, forget: Array) -> RidgeState:
        """The penalty is discounted too, and is renewed for one expert in each round."""
        count = len(learner_state.shift)
        retention = jnp.maximum(1 - forget, jnp.finfo(forget.dtype).eps ** (1 / count))
        learner_state = RidgeState(
            learner_state.shift,
            learner_state.root * retention**-0.5,
            (learner_state.penalty_index + 1) % count,
        )
        size = jnp.sqrt(jnp.maximum(count * forget, jnp.finfo(forget.dtype).tiny) * self.penalty)
        row = jnp.where(jnp.arange(count, dtype=jnp.int32) == learner_state.penalty_index, size, 0)
        return self._add_row(learner_state, row, jnp.zeros_like(size))


@final
class OnlineRidge(AbstractRidge):
    """Predicts by ridge regression of the past outcomes on the past advice, under square loss.

    Choose it when the experts share a bias, which no weighted average can remove. The `weights` are
    the regression coefficients, which may have any sign and sum, and equal those of opera's Ridge.
    It rejects sleeping experts.

    With K experts and T rounds, its regret against any fixed coefficients grows like K ln T times
    its own largest squared error (Azoury and Warmuth 2001). No bound is reported.

    Args:
        penalty: λ in λ‖coefficients − prior‖², in the squared units of the data.
        prior: The coefficients to shrink toward, as given. By default each is 1/K.
        forget: If given, each round multiplies the weight of the earlier ones by 1 − `forget`.
    """

    includes_current_advice: ClassVar[bool] = False


@final
class VovkAzouryWarmuth(AbstractRidge):
    """A variant of `OnlineRidge` that shrinks more when the current advice is unusual.

    Choose it when the advice may contain outliers. Before it predicts, it adds the current round to
    the regression as if the prior's prediction were the outcome. It takes the arguments of
    `OnlineRidge`.

    Its regret against coefficients c is at most λ‖c − prior‖² + Y² ln det(I + Σ x xᵀ/λ), where x is
    a round's advice and Y is the prior's largest error (Vovk 2001, whose prior is zero). No bound
    is reported.
    """

    includes_current_advice: ClassVar[bool] = True
