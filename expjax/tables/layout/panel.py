"""Rounds of advice and outcomes, with the names that a table gave them."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from .labels import find_indices


@dataclasses.dataclass(frozen=True)
class Panel:
    """Each array has a row for each round, which is one combined forecast of one outcome."""

    experts: list[str]
    # What the last axis of `advice` holds. One level is a forecast of one number.
    levels: list[float]
    classes: list[str]
    # Sorted. `series` and `keys` are indices into them.
    series_names: list[str]
    key_names: list[str]

    advice: np.ndarray
    outcomes: np.ndarray
    series: np.ndarray
    keys: np.ndarray
    # The time of the outcome. In a table with no times, the round's position.
    times: np.ndarray
    # NaN where the table gives none. Dates are in microseconds, and `days` counts local days.
    cutoffs: np.ndarray
    horizons: np.ndarray
    days: np.ndarray

    ARRAY_NAMES: ClassVar[tuple[str, ...]] = (
        *("advice", "outcomes", "series", "keys"),
        *("times", "cutoffs", "horizons", "days"),
    )

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rounds: np.ndarray) -> "Panel":
        if rounds.dtype != bool and np.array_equal(rounds, np.arange(len(self))):
            return self
        return dataclasses.replace(self, **{n: getattr(self, n)[rounds] for n in self.ARRAY_NAMES})

    def concatenate(self, other: "Panel") -> "Panel":
        """`other` has the same names."""
        arrays = {
            n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in self.ARRAY_NAMES
        }
        return dataclasses.replace(self, **arrays)

    def get_identity(self) -> tuple[np.ndarray, ...]:
        """The arrays that together tell rounds apart."""
        return self.series, self.keys, self.times, self.cutoffs, self.horizons

    def compute_order(self) -> np.ndarray:
        """By series, time and cutoff. Ties keep their order."""
        return np.lexsort((-self.horizons, self.cutoffs, self.times, self.series))

    def get_offsets(self) -> np.ndarray:
        """In sorted order, series s has the rounds from `offsets[s]` to `offsets[s + 1]`."""
        return np.searchsorted(self.series, np.arange(len(self.series_names) + 1))

    def get_slices(self) -> dict[str, slice]:
        """In sorted order, the rounds of each series that has any."""
        offsets = self.get_offsets().tolist()
        spans = zip(self.series_names, offsets, offsets[1:], strict=False)
        return {name: slice(start, stop) for name, start, stop in spans if start < stop}

    def find_awake_experts(self) -> np.ndarray:
        """[rounds, experts]: whether each has a forecast, at any level."""
        is_missing = np.isnan(self.advice)
        if is_missing.ndim == 2:
            return ~is_missing
        return ~(is_missing.any(2) if self.classes else is_missing.all(2))

    def extend_labels(self, series_names: Sequence[str], key_names: Sequence[str]) -> "Panel":
        """With these names, which include its own."""
        return dataclasses.replace(
            self,
            series_names=list(series_names),
            key_names=list(key_names),
            series=find_indices(self.series_names, series_names)[self.series],
            keys=find_indices(self.key_names, key_names)[self.keys],
        )

    def get_prediction_columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        if predictions.ndim == 1:
            return {"prediction": predictions}
        names = (f"prediction_{label}" for label in self.classes or self.levels)
        return dict(zip(names, predictions.T, strict=True))

    def get_weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        if weights.ndim == 2:
            return dict(zip(self.experts, weights.T, strict=True))
        names = (f"{name}_{level}" for name in self.experts for level in self.levels)
        columns = (each for expert in weights.swapaxes(0, 1) for each in expert.T)
        return dict(zip(names, columns, strict=True))
