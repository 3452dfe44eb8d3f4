from typing import Any, final

from jaxtyping import Array, ArrayLike, Float

from ..._core.constraints import fraction
from ..feedback import Feedback
from .base import AbstractRule, validate_rule
from .screened import Screened
from .wrapper import AbstractRuleWrapper


@final
class Forgetting(AbstractRuleWrapper):
    """Wraps a rule so that old rounds count less than recent ones.

    Choose it when the experts' accuracy drifts over time. Before each round, the sums that `rule`
    keeps are multiplied by 1 − `forget`, so it remembers about 1/`forget` rounds. It voids the
    rule's bound.

    Args:
        rule: Any rule but `FixedShare`, `MarkovShare` and `OGD`, which keep no sums.
        forget: The fraction of the sums to forget in each round, from 0 to 1.
    """

    rule: AbstractRule
    forget: Float[Array, ""] = fraction.field()

    def __init__(self, rule: AbstractRule, forget: ArrayLike) -> None:
        self.rule = validate_rule(rule)
        self.forget = fraction.leaf("forget", forget)
        rule = rule.rule if isinstance(rule, Screened) else rule
        if type(rule).discount is AbstractRule.discount:
            raise ValueError(f"{type(rule).__name__} keeps no running sums, so it cannot forget.")

    def update(self, state: Any, feedback: Feedback) -> Any:
        return self.rule.update(self.rule.discount(state, 1 - self.forget), feedback)
