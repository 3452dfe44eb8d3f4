from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool

from ..component import delegate_attribute
from .base import AbstractRule


class AbstractRuleWrapper(AbstractRule):
    """Has the weights of `rule`, but updates it in its own way, and so has no bound."""

    rule: eqx.AbstractVar[AbstractRule]

    # The rest is for the driver.

    # `ClassVar` removes the inherited field.
    prior: ClassVar[Any] = delegate_attribute("rule", "prior")
    rate: ClassVar[Any] = delegate_attribute("rule", "rate")
    fixed_rate: ClassVar[Any] = delegate_attribute("rule", "fixed_rate")
    prefers_tangents: ClassVar[Any] = delegate_attribute("rule", "prefers_tangents")

    def get_inner_state(self, state: Any) -> Any:
        return state

    def init(self, n_experts: int, dtype: np.dtype) -> Any:
        return self.rule.init(n_experts, dtype)

    def compute_log_weights(self, state: Any, is_available: Bool[Array, " experts"]) -> Array:
        return self.rule.compute_log_weights(self.get_inner_state(state), is_available)

    def compute_weights(self, state: Any, is_available: Array, activity: Array) -> Array:
        return self.rule.compute_weights(self.get_inner_state(state), is_available, activity)

    def add_experts(self, state: Any, count: int) -> Any:
        return self.rule.add_experts(state, count)
