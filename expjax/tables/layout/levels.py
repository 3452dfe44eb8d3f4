"""Columns that hold quantiles or bounds of intervals, known by their names and their order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..read.cells import normalize_name
from ..read.column import Column

_BOUND = r"(?:(?P<lower>lo|low|lower|lwr|lb)|hi|high|upper|upr|ub)(?:[ _:.-]?(?:bound|ci))?"
_MODEL = r"(?:(?P<model>.*?[^ _:.-])[ _:.-]+)?"
# As in "ets-lo-80", "lower_0.9", "ets_95_upper" or "yhat_lower".
_BOUND_NAMES = [
    re.compile(rf"{_MODEL}(?P<coverage>\d\d(?:\.\d+)?)%?[ _:.-]*{_BOUND}", re.IGNORECASE),
    re.compile(rf"{_MODEL}{_BOUND}[ _:.-]*(?P<coverage>\d+(?:\.\d+)?)?%?", re.IGNORECASE),
]
# As in "gam_0.05", "gam_q0.05", "gam q05", "gam_p5" or "0.05".
_QUANTILE_NAME = re.compile(
    rf"{_MODEL}(?:(?:q|quantile)?[ _]?(?P<level>0[.,]\d+)|[qp](?P<percent>\d\d?(?:\.\d+)?))",
    re.IGNORECASE,
)
_JOINED_QUANTILE_NAME = re.compile(r"(?P<model>.+?)(?P<level>0[.,]\d+)(?P<percent>)")
_LEVEL_DECIMALS = 6
_MIN_ORDERED_FRACTION = 0.9


class ValueColumn(NamedTuple):
    """A column of forecasts. Where `model` or `level` is None, another column may give it."""

    column: Column
    values: np.ndarray
    model: str | None = None
    level: float | None = None


def round_levels(levels: Any) -> Any:
    """So that levels that differ by rounding, even that of float32, are equal."""
    return np.round(levels, _LEVEL_DECIMALS)


def split_quantile_columns(
    values: dict[Column, np.ndarray], levels: Sequence[float] | None
) -> tuple[list[ValueColumn], list[Column]]:
    """The columns of quantiles, and the bounds of intervals whose coverage is not stated.

    `levels` selects by name alone. Otherwise a model's columns must increase with their levels,
    which must lie on both sides of the median: "ridge_0.1" and "ridge_0.3" are two models.
    """
    candidates: dict[str, list[ValueColumn]] = {}
    bounds, named_quantiles = [], set()
    for column, numbers in values.items():
        model, level, is_bound = _parse_name(column.name, allows_joined=levels is not None)
        if level is not None and 0 < level < 1:
            entry = ValueColumn(column, numbers, model, float(round_levels(level)))
            candidates.setdefault(normalize_name(model), []).append(entry)
            named_quantiles |= {column} if is_bound or not model else set()
        elif is_bound:
            bounds.append(column)
    if levels is not None:
        entries = [entry for each in candidates.values() for entry in each]
        return [entry for entry in entries if entry.level in round_levels(levels)], bounds
    quantile_flags = [_are_quantiles(entries) for entries in candidates.values()]
    quantiles = [
        entry
        for entries, is_quantile_group in zip(candidates.values(), quantile_flags, strict=True)
        for entry in entries
        if is_quantile_group
        or entry.column in named_quantiles
        or (len(entries) == 1 and any(quantile_flags))
    ]
    return quantiles, bounds


def _parse_name(name: str, allows_joined: bool) -> tuple[str, float | None, bool]:
    """The model, the level, and whether the name is that of a bound."""
    for match in filter(None, (pattern.fullmatch(name) for pattern in _BOUND_NAMES)):
        if match["coverage"] is None:
            return match["model"] or "", None, True
        coverage = float(match["coverage"])
        half_width = coverage / (200 if coverage >= 1 else 2)
        return match["model"] or "", 0.5 + (-half_width if match["lower"] else half_width), True
    match = _QUANTILE_NAME.fullmatch(name)
    match = match or (_JOINED_QUANTILE_NAME.fullmatch(name) if allows_joined else None)
    # "p1" and "p2" alone usually number the models.
    if not match or (not match["model"] and len(match["percent"] or "") == 1):
        return name, None, False
    level = match["level"].replace(",", ".") if match["level"] else float(match["percent"]) / 100
    return match["model"] or "", float(level), False


def _are_quantiles(entries: list[ValueColumn]) -> bool:
    entries = sorted(entries, key=lambda entry: entry.level or 0)
    if not (entries[0].level or 0) < 0.5 < (entries[-1].level or 0):
        return False
    steps = np.diff([entry.values for entry in entries], axis=0)
    return bool((steps >= 0).sum() >= _MIN_ORDERED_FRACTION * np.isfinite(steps).sum())
