"""Unbounded losses of a forecast that is one number."""

from typing import Any, ClassVar, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._core.constraints import proper_fraction
from ..._core.violations import ViolationMasks
from .base import AbstractBuiltinLoss, get_infinity_violations


@final
class AbsoluteLoss(AbstractBuiltinLoss):
    """The absolute error |p − y| of a forecast p of a number y.

    Choose it to forecast a median, or when large errors should count less than under `SquareLoss`.
    Its derivative at p = y is 0.
    """

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        return jnp.sign(prediction - outcome) * (prediction - outcome)


@final
class PercentageLoss(AbstractBuiltinLoss):
    """The absolute percentage error |p − y|/|y|, as a fraction.

    Choose it when accuracy is measured by the MAPE, which is its mean. An outcome of zero is
    rejected.
    """

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        return AbsoluteLoss().evaluate(prediction, outcome) / jnp.abs(outcome)

    def get_outcome_violations(self, outcomes: Any, shape: tuple[int, ...]) -> ViolationMasks:
        zero = "a percentage of zero has no meaning: use `AbsoluteLoss`, or NaN to skip the round"
        return get_infinity_violations(outcomes) | {zero: outcomes == 0}


@final
class ExpectileLoss(AbstractBuiltinLoss):
    """An asymmetric squared error, `|level − 1[y < p]| · (p − y)²`.

    Choose it when errors in one direction cost more, and the loss should be differentiable. A
    forecast that is too low has the weight `level`, and one that is too high has 1 − `level`.

    Args:
        level: A number strictly between 0 and 1.
    """

    level: Array = proper_fraction.field()
    fixed_paths: ClassVar[tuple[str, ...]] = ("level",)

    def __init__(self, level: ArrayLike) -> None:
        self.level = proper_fraction.leaf("level", level)

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        weight = jnp.where(outcome < prediction, 1 - self.level, self.level)
        return weight * (prediction - outcome) ** 2
