from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array

from ..component import delegate_attribute
from ..records import DenseChunk, RowForecast, TrainingExample
from .base import AbstractForecaster


class AbstractWrapper(AbstractForecaster):
    """Acts as `forecaster` does, except that it has no bound and where a subclass overrides it."""

    forecaster: eqx.AbstractVar[AbstractForecaster]

    # The rest is for the driver.

    loss: ClassVar[Any] = delegate_attribute("forecaster", "loss")
    rule: ClassVar[Any] = delegate_attribute("forecaster", "rule")
    scoring_loss: ClassVar[Any] = delegate_attribute("forecaster", "scoring_loss")
    blends_advice: ClassVar[Any] = delegate_attribute("forecaster", "blends_advice")
    allows_sleepers: ClassVar[Any] = delegate_attribute("forecaster", "allows_sleepers")
    prior_shape: ClassVar[Any] = delegate_attribute("forecaster", "prior_shape")
    level_shape: ClassVar[Any] = delegate_attribute("forecaster", "level_shape")
    copy_count: ClassVar[Any] = delegate_attribute("forecaster", "copy_count")
    rounding_ulps: ClassVar[Any] = delegate_attribute("forecaster", "rounding_ulps")
    is_open_loop: ClassVar[Any] = delegate_attribute("forecaster", "is_open_loop")
    needs_warmup: ClassVar[Any] = delegate_attribute("forecaster", "needs_warmup")

    def init_learner_state(self, n_experts: int, dtype: np.dtype) -> Any:
        return self.forecaster.init_learner_state(n_experts, dtype)

    def predict_row(
        self, learner_state: Any, advice: Array, awake: Array, gate: Array | None
    ) -> RowForecast:
        return self.forecaster.predict_row(learner_state, advice, awake, gate)

    def compute_feedback(self, example: TrainingExample) -> Any:
        return self.forecaster.compute_feedback(example)

    def average_feedback(self, rows: Any, is_counted: Array) -> Any:
        return self.forecaster.average_feedback(rows, is_counted)

    def update_learner(self, learner_state: Any, feedback: Any) -> Any:
        return self.forecaster.update_learner(learner_state, feedback)

    def grow_learner(self, learner_state: Any, count: int) -> Any:
        return self.forecaster.grow_learner(learner_state, count)

    def is_warmed_up(self, learner_state: Any) -> Array:
        return self.forecaster.is_warmed_up(learner_state)

    def predict_open_loop(self, learner_state: Any, chunk: DenseChunk) -> tuple[Array, Array, Any]:
        return self.forecaster.predict_open_loop(learner_state, chunk)
