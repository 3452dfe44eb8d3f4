"""Whether a numeric column could be a forecast of the outcome.

A column is an expert, is left out with a reason, or is undecided. The last is an error, so the
thresholds here decide only how often the user is asked.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..read.column import Column
from ..read.table import Table
from .times import CALENDAR_NAMES, TIME_NAMES

_IDENTIFIER = re.compile(r"(.* )?(id|key|code)|#|n[or]?\.?|number|obs|zip|sku")
_CAMEL_IDENTIFIER = re.compile(r".*[a-z]I[dD]")
_ROW_INDEX = re.compile(r"|(level \d|index|idx)|row( n.*)?|unnamed: \d+")
_CALENDAR = re.compile(
    rf"{'|'.join(CALENDAR_NAMES + TIME_NAMES)}|season|fold|window|horizon|weekday|do[wy]|yr"
    r"|\w+ ?of ?(day|week|month|year)|(fiscal|iso) (year|week)"
)
_LEAD_TIME = re.compile(r"h|lead( ?time)?|(\w+ )?(steps?|ahead|horizon)")
_COVARIATE = re.compile(
    r"\b(temp(erature)?|humidity|wind|rain(fall)?|pressure|price|promo(tion)?|discount|holiday|age"
    r"|weights?|population|lat(itude)?|lon(gitude)?|std|sd|se|sigma|variance|error|residual"
    r"|outcome|actuals?|observed|truth)\b"
)
_MAX_SAMPLE_SIZE = 2000
# Fewer rows than this say little about spread or correlation.
_MIN_SAMPLE_SIZE = 8
_FIRST_ROW_COUNT = 20
# A forecast's typical magnitude is within this factor of the outcome's. Beyond the second factor,
# a column that does not follow the outcome is certainly none.
_MAX_SCALE_RATIO, _CERTAIN_SCALE_RATIO = 2.5, 5.0
_MIN_T_STATISTIC, _HIGH_CORRELATION = 3.0, 0.9
# A bias of this fraction of the outcome is plausible, however little the outcome varies.
_MAX_RELATIVE_ERROR = 0.25


class _Evidence(NamedTuple):
    """How a column compares with the outcomes, or else with the other columns."""

    is_plausible: bool
    # 1 or −1 for a significant correlation, and otherwise 0.
    direction: int
    correlation: float
    scale_ratio: float


def is_identifier(column: Column) -> bool:
    return bool(_IDENTIFIER.fullmatch(column.key) or _CAMEL_IDENTIFIER.fullmatch(column.name))


def is_row_index(column: Column) -> bool:
    return bool(_ROW_INDEX.fullmatch(column.key))


def is_counter(values: np.ndarray) -> bool:
    """Whether they are consecutive integers, in some order."""
    if len(values) < 4 or np.ptp(values) != len(values) - 1:
        return False
    return bool(values.min() % 1 == 0 and (np.diff(np.sort(values)) == 1).all())


def find_non_experts(
    table: Table, values: dict[Column, np.ndarray], outcomes: np.ndarray, known: Collection[str]
) -> dict[Column, str]:
    """The columns that are no forecasts, each with the reason. `known` names are not judged."""
    reasons = {
        c: "an index" for c in values if c.key not in known and (c.is_index or is_row_index(c))
    }
    candidates = {column: x for column, x in values.items() if column not in reasons}
    if all(column.key in known for column in candidates):
        return reasons
    has_outcomes = np.nan_to_num(outcomes).any()
    is_binary = has_outcomes and _is_binary(outcomes[~np.isnan(outcomes)])
    hints = {column: _find_hint(column, x, outcomes) for column, x in candidates.items()}
    peers = [c for c in candidates if c.key in known] or [c for c in candidates if not hints[c]]
    median = None

    def get_reference(column: Column) -> tuple[np.ndarray, bool]:
        """What `column` is compared with, and whether that is the outcome."""
        nonlocal median
        if has_outcomes and np.isfinite(outcomes + candidates[column]).any():
            return outcomes, True
        others = [each for each in peers[:4] if each is not column]
        if len(others) < 2:
            return candidates[(others or [column])[0]], False
        if median is None:
            median = _compute_row_medians([candidates[each] for each in peers])
        return median, False

    references = {column: get_reference(column) for column in candidates}
    pairs = {c: _sample_pairs(x, references[c][0]) for c, x in candidates.items()}
    errors = [
        _find_median(abs(x - y)) for c, (x, y) in pairs.items() if len(x) and references[c][1]
    ]
    least_error = float(min(errors, default=np.inf))
    for column, (x, y) in pairs.items():
        if column.key in known or not len(x):
            continue
        hint, is_outcome = hints[column], references[column][1]
        evidence = _compare_column(x, y, least_error if is_outcome else None)
        is_determined = len(x) >= _FIRST_ROW_COUNT and abs(evidence.correlation) > 1 - 1e-9
        if is_binary and is_outcome and is_determined and _is_binary(x):
            reasons[column] = "the outcome in another form"
        elif evidence.direction < 0 and is_binary and _has_complement(column, candidates):
            reasons[column] = "the probability of the opposite outcome"
        elif reason := _decide_exclusion(table, column, hint, evidence, is_outcome, len(x)):
            reasons[column] = reason
    return reasons


def _decide_exclusion(
    table: Table, column: Column, hint: str, evidence: _Evidence, is_outcome: bool, count: int
) -> str:
    """The reason to leave `column` out, or "" for an expert."""
    is_plausible, direction, correlation, scale_ratio = evidence
    is_small_sample = count < _FIRST_ROW_COUNT
    if not hint:
        if is_plausible and (direction >= 0 or is_small_sample):
            return ""
        is_far = not is_plausible and scale_ratio > _CERTAIN_SCALE_RATIO
        if is_outcome and is_far and correlation < _HIGH_CORRELATION:
            return "far from the outcome"
    elif hint in ("a calendar field", "an identifier", "a flag"):
        if not (is_plausible and direction > 0 and correlation > _HIGH_CORRELATION):
            return hint
    elif hint != "a horizon":
        if not is_plausible:
            return hint
        if direction > 0 or (is_small_sample and correlation > 0.5 and hint != "a year"):
            return ""
        if hint == "a counter" and not is_outcome:
            return ""
    if hint:
        cause = f"may be {hint}"
    elif is_plausible:
        cause = "moves against " + ("the outcome" if is_outcome else "the other columns")
    else:
        cause = "is far from " + ("the outcome" if is_outcome else "the other columns")
    option = table.format_option("horizon" if hint == "a horizon" else "ignore")
    raise FileError(
        f"{table.name}: the column {column.name!r} {cause}, so it is unclear whether it is a "
        f"forecast. If it is none, name it with {option}. Otherwise list the forecasts with "
        f"{table.format_option('experts')}."
    )


def _find_hint(column: Column, values: np.ndarray, outcomes: np.ndarray) -> str:
    """What the column's name or values suggest that it is, other than a forecast."""
    present = values[np.isfinite(values)]
    if not len(present) or (present[:100] % 1).any() or (present % 1).any():
        return "a covariate" if _COVARIATE.search(column.key) else ""
    distinct_count, outcomes = len(np.unique(present)), outcomes[np.isfinite(outcomes)]
    if _LEAD_TIME.fullmatch(column.key) and 1 < distinct_count < len(present):
        return "a horizon"
    if is_identifier(column):
        return "an identifier"
    if _CALENDAR.fullmatch(column.key):
        return "a calendar field"
    if _is_binary(present) and distinct_count == 2:
        is_count = (outcomes % 1 == 0).all() and abs(outcomes).sum() <= len(outcomes)
        return "a 0/1 indicator" if is_count else "a flag"
    if is_counter(values):
        return "a counter"
    has_repeats = len(present) >= 3 * distinct_count
    if has_repeats and present.min() > 1900 and present.max() < 2100:
        return "a year"
    if has_repeats and 1 < distinct_count <= 31 and len(present) >= _FIRST_ROW_COUNT:
        return "a code" if (outcomes % 1).any() else ""
    return "a covariate" if _COVARIATE.search(column.key) else ""


def _get_quantile(ordered: np.ndarray, level: float) -> float:
    return ordered[round(level * (len(ordered) - 1))]


def _clip_outliers(values: np.ndarray) -> np.ndarray:
    """So that a few of them do not decide."""
    ordered = np.sort(values)
    return values.clip(_get_quantile(ordered, 0.02), _get_quantile(ordered, 0.98))


def _find_median(values: np.ndarray) -> float:
    """The checks of `np.median` take five times as long, which a table of many experts notices."""
    ordered = np.sort(values)
    return ordered[(len(values) - 1) // 2] / 2 + ordered[len(values) // 2] / 2


def _compute_correlation(x: np.ndarray, y: np.ndarray) -> float:
    x, y = x - x.sum() / len(x), y - y.sum() / len(y)
    return float(x @ y / np.sqrt(x @ x) / np.sqrt(y @ y))


def _compare_column(x: np.ndarray, y: np.ndarray, least_error: float | None) -> _Evidence:
    """`least_error` is the best column's median error, or None if `y` is not the outcome."""
    count, errors = len(x), x - y
    clipped_x, clipped_y = _clip_outliers(x), _clip_outliers(y)
    clipped_y = y if np.ptp(clipped_y) == 0 else clipped_y
    is_constant = np.ptp(clipped_x) == 0 or np.ptp(clipped_y) == 0
    with np.errstate(all="ignore"):
        correlation = 0.0 if is_constant else _compute_correlation(clipped_x, clipped_y)
        statistic = correlation * np.sqrt((count - 2) / max(1 - correlation**2, 1e-12))
        ratios = np.array([abs(clipped_x).mean(), _find_median(abs(x))]) / abs(clipped_y).mean()
        scale_ratio = float(np.nan_to_num(np.maximum(ratios, 1 / ratios), nan=1).min())
    direction = int(np.sign(statistic)) if count > 3 and abs(statistic) > _MIN_T_STATISTIC else 0
    direction *= direction > 0 or (correlation < -0.3 and statistic < -1.5 * _MIN_T_STATISTIC)
    is_probability = min(x.min(), y.min()) >= 0 and max(x.max(), y.max()) <= 1
    is_plausible = is_probability or scale_ratio <= _MAX_SCALE_RATIO
    error, spread = _find_median(abs(errors)), abs(y - _find_median(y)).mean()
    is_unbiased = min((errors >= 0).mean(), (errors <= 0).mean()) >= 0.25
    if least_error is None or count < _MIN_SAMPLE_SIZE:
        is_plausible |= x.min() <= y.max() and y.min() <= x.max()
        is_plausible |= least_error is not None and error <= 3 * least_error
    else:
        tolerance = max(3 * spread, 3 * least_error, _MAX_RELATIVE_ERROR * _find_median(abs(y)))
        is_close = error <= tolerance or is_unbiased or direction > 0
        is_plausible = is_probability or (is_plausible and (is_close or spread == 0))
        is_plausible |= error <= 1.5 * min(least_error, spread)
        is_plausible |= is_unbiased and scale_ratio <= 2 * _CERTAIN_SCALE_RATIO
        # A forecaster whose feed breaks after a while is still a forecaster.
        if not is_plausible and count > _FIRST_ROW_COUNT and scale_ratio > _CERTAIN_SCALE_RATIO:
            first_errors = abs(errors[:_FIRST_ROW_COUNT])
            is_plausible = _find_median(first_errors) <= min(error / 10, tolerance)
            direction *= not is_plausible
    return _Evidence(bool(is_plausible), direction, correlation, scale_ratio)


def _sample_pairs(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first rows in which both are finite, and a seeded sample of the rest."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) > _MAX_SAMPLE_SIZE:
        sample = np.random.default_rng(0).choice(rows, _MAX_SAMPLE_SIZE)
        rows = np.r_[rows[:_FIRST_ROW_COUNT], sample]
    return x[rows], y[rows]


def _compute_row_medians(columns: list[np.ndarray]) -> np.ndarray:
    """Of each row's values that are not NaN, with no warning for a row that has none."""
    ordered = np.sort(columns, 0)
    middle = np.maximum(np.isfinite(ordered).sum(0) - 1, 0) // 2
    return ordered[middle, np.arange(ordered.shape[1])]


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _has_complement(column: Column, values: dict[Column, np.ndarray]) -> bool:
    sums = (values[column] + other for other in values.values())
    return any((abs(total - 1) <= 0.02).mean() > 0.9 for total in sums)
