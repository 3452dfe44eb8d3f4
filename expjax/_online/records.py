"""The pytrees that pass between the driver and a forecaster."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from .._core.alignment import copy_aligned
from .._core.arrays import append_axes, is_traced
from .numerics.export import serializable
from .numerics.summation import CompensatedSum, RunningSums


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rounds:
    """Arrays with an axis of rounds, and their schedule. An array that changes nothing is None."""

    advice: Any
    outcomes: Any = None
    awake: Any = None
    importance: Any = None
    is_block_start: Any = None
    delay: int = dataclasses.field(default=0, metadata={"static": True})
    has_series_axis: bool = dataclasses.field(default=False, metadata={"static": True})
    # Set by `mask_rounds`.
    is_advice_valid: Any = None
    is_outcome_valid: Any = None

    def astype(self, dtype: np.dtype) -> "Rounds":
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def to_floats(self, is_aligned: bool = True) -> "Rounds":
        """For `jit`, which in 32-bit mode would wrap a large NumPy integer around."""

        def convert_array(array: Any) -> Any:
            is_integer = isinstance(array, np.ndarray) and array.dtype.kind in "iu"
            array = array.astype(float) if is_integer else array
            return copy_aligned(array) if is_aligned else array

        return jax.tree.map(convert_array, self)

    def deactivate_padding(self, is_padding: Any) -> "Rounds":
        """Rounds at `is_padding`, a mask on the first axes, have no outcome and take no time."""
        library = jnp if is_traced((self, is_padding)) else np
        is_unknown = append_axes(is_padding, self.outcomes)
        outcomes = library.where(is_unknown, np.nan, 1.0 * self.outcomes)
        starts = self.is_block_start
        starts = None if starts is None else library.where(is_padding, 0, 1.0 * starts)
        return dataclasses.replace(self, outcomes=outcomes, is_block_start=starts)


@serializable
class History(NamedTuple):
    """A ring buffer of the learner's state at the start of each of the last `delay + 1` blocks."""

    learner_state: Any
    rounds: Int[Array, " blocks"]
    newest_index: Int[Array, ""]


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """All that a forecaster stores between rounds. Its size does not grow with their number.

    Get one from `forecaster.init` or `trace.state`. Pass it to `predict` and `update`, or to `run`
    to resume. `save` writes it to a file.

    Attributes:
        rounds: The number of updates: one for each round that was learned from, or one for each
            batch under `reduction="mean"`.
    """

    # For most forecasters, the state of their rule.
    learner_state: Any
    loss: CompensatedSum
    # An expert is charged its own loss when awake, and the forecaster's when asleep.
    charges: CompensatedSum
    rounds: Int[Array, ""]
    # False after a late outcome, an importance above 1, or a change of hyperparameters.
    is_bounded: Bool[Array, ""]
    # The largest number of classes so far, on which the weighted average's bound depends.
    n_outcomes: Int[Array, ""]
    # The hyperparameters of the updates so far: the prior, and a hash of all others.
    log_prior: Float[Array, " experts"]
    digest: UInt32[Array, "2"]
    # Upper bounds on the accumulated rounding error of the total loss and of a log weight.
    rounding_errors: Float[Array, "2"]
    history: History | None = None

    @property
    def total_loss(self) -> Float[Array, ""]:
        """The forecaster's loss since `init`."""
        return self.loss.high

    @property
    def regrets(self) -> Float[Array, "*batch experts"]:
        """For each expert, Σ awake · (the forecaster's loss − the expert's), since `init`."""
        return CompensatedSum(*(part[..., None] for part in self.loss)).minus(self.charges)


@serializable
class RowForecast(NamedTuple):
    """A forecaster's output for one round. Its values are meaningless unless `is_issued`."""

    prediction: Any
    weights: Float[Array, "experts *levels"]
    is_issued: Bool[Array, ""]
    # Anything else that the forecaster needs in order to learn from the outcome.
    auxiliary: Any = None

    def transpose_outputs(self) -> "RowForecast":
        """Stacked rows get internal axes. Only the learner of one row needs `auxiliary`."""
        return RowForecast(self.prediction.T, self.weights.T, self.is_issued)


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Forecast:
    """The result of a forecaster's `predict`. Keep it, and pass it to `update` with the outcome.

    From `predict_batch`, every array has a first axis of rows.

    Attributes:
        prediction: The combined forecast; NaN if every expert sleeps.
        weights: The weight of each expert, which is 0 for one that sleeps.
    """

    prediction: Any
    weights: Float[Array, "*rows experts"]
    auxiliary: Any
    # With placeholders for sleepers.
    advice: Array
    awake: Float[Array, "*rows experts"]
    is_issued: Bool[Array, "*rows"]
    # The `rounds` of the state that it came from, or −1 for invalid input; and a hash of the
    # forecaster's hyperparameters.
    version: Int[Array, "*rows 2"]


class TrainingExample(NamedTuple):
    """A forecast with its outcome, with valid placeholders for whatever is missing."""

    prediction: Array
    weights: Array
    advice: Array
    outcome: Array
    awake: Array
    importance: Array | None = None
    auxiliary: Any = None


class DenseChunk(NamedTuple):
    """Rounds, on the last axis, in which every expert is awake and has a finite loss."""

    advice: Array
    outcomes: Array
    is_known: Bool[Array, " rounds"]
    # The experts' losses, which are 0 where the outcome is not known.
    losses: RunningSums
    # Replaces `lax.scan`, for a rule whose weights need a sequential loop.
    scan: Callable[..., tuple[Any, Any]]


def transpose_tree[Tree](tree: Tree) -> Tree:
    """Converts between users' axes and the internal ones, in either direction."""
    return jax.tree.map(jnp.transpose, tree)


def fill_unless(condition: Array, values: Array, fill_value: Array | float) -> Array:
    """`jnp.where` for a `condition` on the last axes of `values`, which are the rounds."""
    return jnp.where(jnp.broadcast_to(condition, values.shape), values, fill_value)
