"""The data of `sweep` and `tune`: one sequence or several, as a batch of equal length."""

import dataclasses
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import is_traced
from .._online.forecasters.base import AbstractForecaster
from .._online.losses.base import AbstractLoss
from .._online.records import Rounds
from .._online.validation import RoundArguments, validate_rounds


def validate_sequences(
    forecaster: AbstractForecaster, arguments: RoundArguments, batched: bool | None
) -> tuple[AbstractLoss, Rounds, np.ndarray, bool]:
    """The validated loss, the rounds, their true lengths, and whether they are a batch."""
    is_list = isinstance(arguments.advice, list | tuple)
    if batched is None:
        batched = not forecaster.loss.outcome_ndim and (
            _get_nesting_depth(arguments.advice) == 3 + forecaster.loss.forecast_ndim
        )
    if batched and is_list:
        return *_pad_sequences(forecaster, arguments), True
    validated, rounds = validate_rounds(forecaster, arguments, batched)
    *series_shape, length = rounds.advice.shape[: 1 + batched]
    return validated.loss, rounds, np.full(series_shape or 1, length), batched


def split_rounds(lengths: np.ndarray, holdout: float) -> np.ndarray:
    """Whether each round of each sequence is fitted, and not held out."""
    is_count = isinstance(holdout, numbers.Integral)
    if not (holdout >= 0 if is_count else isinstance(holdout, numbers.Real) and 0 <= holdout < 1):
        raise ValueError(
            f"`holdout` must be a share below 1, or a whole number of rounds, but is {holdout!r}."
        )
    fitted_counts = lengths - (holdout if is_count else np.ceil(np.round(holdout * lengths, 6)))
    if fitted_counts.max(initial=0) < 1:
        raise ValueError(
            f"No round is left to fit: there are {lengths.tolist()}, and `holdout` is {holdout}."
        )
    return np.arange(lengths.max()) < fitted_counts[:, None]


def _get_nesting_depth(value: Any) -> int:
    return (
        1 + _get_nesting_depth(value[0])
        if isinstance(value, list | tuple) and value
        else np.ndim(value)
    )


def _pad_sequences(
    forecaster: AbstractForecaster, arguments: RoundArguments
) -> tuple[AbstractLoss, Rounds, np.ndarray]:
    count = len(arguments.advice)
    columns = [[x] * count if x is None or np.isscalar(x) else x for x in arguments[:-1]]
    for name, column in zip(RoundArguments._fields[:-1], columns, strict=True):
        if len(column) != count:
            raise ValueError(f"There are {count} sequences of advice, but {len(column)} of {name}.")
    sequences = (
        RoundArguments(*each, delay=arguments.delay) for each in zip(*columns, strict=True)
    )
    validated_forecasters, batch = zip(
        *(validate_rounds(forecaster, each) for each in sequences), strict=True
    )
    if len(shapes := {each.advice.shape[1:] for each in batch}) > 1:
        raise ValueError(
            f"The sequences must have the same experts, but rounds have shapes {sorted(shapes)}. "
            "Keep a column for each expert, with NaN where it is absent."
        )
    lengths = np.array([len(each.advice) for each in batch])
    if lengths.min() == 0:
        raise ValueError(f"Sequence {lengths.argmin()} has no rounds.")
    library = jnp if is_traced(batch) else np

    def pad_sequence(sequence: Rounds) -> Rounds:
        rows = np.arange(lengths.max())
        padded = jax.tree.map(lambda array: array[rows.clip(max=len(array) - 1)], sequence)
        return padded.deactivate_padding(rows >= len(sequence.advice))

    stacked = jax.tree.map(lambda *arrays: library.stack(arrays), *map(pad_sequence, batch))
    return validated_forecasters[0].loss, mark_series(stacked), lengths


def mark_series(rounds: Rounds) -> Rounds:
    return dataclasses.replace(rounds, has_series_axis=True)
