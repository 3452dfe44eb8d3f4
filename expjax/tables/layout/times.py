"""Finding a table's time, and reading it as numbers that sort."""

import re
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..read.cells import MAX_VALUE_LENGTH, normalize_value, quote_cell
from ..read.column import Column
from ..read.dates import (
    DateOrder,
    convert_period_to_date,
    expand_short_years,
    is_date,
    parse_clock_time,
    parse_dates,
    parse_month,
    split_clock,
)
from ..read.numbers import NumberParser
from ..read.table import select_columns
from .groups import count_groups

HOUR, DAY = 3600e6, 86_400e6
CALENDAR_NAMES = ("year", "quarter", "month", "week", "day", "hour", "minute")
TIME_NAMES = ("date", "datetime", "timestamp", "time", "ds", "period", "t", "step", "round")
_TARGET_NAMES = ("target end date", "target date", "target time", "valid date", "valid time")
_CYCLE_LENGTHS = {"quarter": 4, "month": 12, "week": 53, "day": 31, "hour": 24, "minute": 60}
# For each calendar field, the months and the microseconds that a unit of it adds.
_FIELD_UNITS = {"quarter": (3, 0), "month": (1, 0), "week": (0, 7 * DAY), "day": (0, DAY)}
_FIELD_UNITS |= {"hour": (0, HOUR), "minute": (0, HOUR / 60)}
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[012])(\d\d)?")
_DOTTED_MONTH = re.compile(r"\d\d?\.(19|20)\d\d")


class Times(NamedTuple):
    # NaN where a row has none. Dates are in microseconds, and in UTC if they have an offset.
    values: np.ndarray
    # For dates, the number of the local day. Otherwise NaN.
    days: np.ndarray
    # Whether the day comes first, if the dates showed it or it was given.
    order: DateOrder | None = None
    # Set if it is unknown which comes first. The rows are then in the same order either way.
    ambiguity: FileError | None = None

    @property
    def is_dated(self) -> bool:
        return not np.isnan(self.days).all()


def find_time_columns(parser: NumberParser, columns: list[Column]) -> list[Column]:
    """Those of `columns` that order the rows, from the most significant."""
    table, named = parser.table, select_columns(columns, TIME_NAMES)
    dated = [column for column in columns if has_dates(parser, column)]
    if len(dated) > 1:
        chosen = select_columns(dated, _TARGET_NAMES) or select_columns(dated, TIME_NAMES)
        if len(chosen) != 1:
            raise FileError(
                f"{table.name} has dates in {' and '.join(repr(each.name) for each in dated)}: "
                f"say which is the time of the outcome, with {table.format_option('time')}."
            )
        dated = chosen
    calendar = select_columns(columns, CALENDAR_NAMES)
    if dated:
        clocks = [column for column in columns if _has_clock_times(column)]
        return dated + (clocks[:1] or select_columns(calendar, ["hour"]))
    fields = [c for c in calendar if parser.is_numeric(c) or _has_ordinals(c)]
    if fields and fields[0].key == "year":
        # A period that restarts each year is a field of the date.
        year = fields[0].cells.codes
        restarts = [c for c in named if count_groups(year, c.cells.codes) > len(c.cells.labels)]
        if not named or len(fields) > 1:
            return fields[:5]
        if restarts:
            return [fields[0], restarts[0]]
    for column in named + calendar:
        if not parser.is_numeric(column):
            if column.key in TIME_NAMES or re.search(r"\d\d", "".join(column.sample[:1])):
                return [column]
            continue
        # Weeks and the like may start again, and must then not be sorted.
        values = parser.parse_column(column)
        steps, is_unique = np.diff(values), len(np.unique(values)) == len(values)
        is_monotonic = (steps >= 0).all() or (steps <= 0).all()
        if column.key in TIME_NAMES or is_monotonic or (is_unique and not is_cyclic(column)):
            return [column]
    return [column for column in columns if _has_compact_dates(column)][:1]


def read_times(
    parser: NumberParser,
    columns: list[Column],
    order: DateOrder | None,
    is_required: np.ndarray,
    is_format_1: bool = False,
) -> Times:
    """The rows that are not `is_required` may have none."""
    first, *others = columns
    times = _read_first_column(parser, first, order, is_format_1)
    _check_times(parser, first, times.values, is_required)
    parts = [_read_field(parser, column) for column in others]
    for column, part in zip(others, parts, strict=True):
        is_valid = (part >= 0) & (times.is_dated | (part < 1000))
        _check_times(parser, column, np.where(is_valid, part, np.nan), is_required)
    if first.key == "year" and others and not (times.is_dated or is_format_1):
        fields = {column.key: part for column, part in zip(others, parts, strict=True)}
        if fields.keys() <= _FIELD_UNITS.keys() and (times.values[is_required] > 1000).all():
            return _build_dates(times.values, fields)
    values = times.values
    for column, part in zip(others, parts, strict=True):
        # A field of unknown unit is a digit in base 1000, or a tiebreak within a day.
        has_unit = column.key in ("hour", "minute") and parser.is_numeric(column)
        unit = _FIELD_UNITS[column.key][1] if has_unit and not is_format_1 else 1
        values = values + unit * part if times.is_dated else 1000 * values + part
    return times._replace(values=values)


def has_dates(parser: NumberParser, column: Column) -> bool:
    if not column.is_text or parser.is_numeric(column):
        return column.is_timestamp
    texts = expand_short_years(column.sample)[:1]
    return any(is_date(convert_period_to_date(text)) for text in texts)


def is_cyclic(column: Column) -> bool:
    """Whether its values, such as hours with no date, will occur again with another meaning."""
    if column.key in _CYCLE_LENGTHS and column.floats is not None:
        return bool((column.floats <= _CYCLE_LENGTHS[column.key]).all())
    return _has_clock_times(column)


def _has_compact_dates(column: Column) -> bool:
    """Such as 202412 or 20241231. A few other numbers could have that form by chance."""
    values = column.floats
    if values is None or len(np.unique(values[:1000])) < 4 or not (values > 190_000).all():
        return False
    return all(map(_COMPACT_DATE.fullmatch, column.cells.labels))


def _has_clock_times(column: Column) -> bool:
    return any(np.isfinite(parse_clock_time(text)[0]) for text in column.sample[:1])


def _has_ordinals(column: Column) -> bool:
    return any(np.isfinite(_parse_ordinal(text)) for text in column.sample[:1])


def _parse_ordinal(text: str) -> float:
    """The number in "feb", "q2" or "w02", or a clock time in microseconds; else NaN."""
    if match := re.fullmatch(r"[qmw](\d\d?)", text):
        return int(match[1])
    local, offset = parse_clock_time(text)
    return parse_month(text) or local - offset


def _read_field(parser: NumberParser, column: Column) -> np.ndarray:
    if parser.is_numeric(column):
        return parser.parse_column(column)
    return np.array(list(map(_parse_ordinal, _normalize_labels(column))))[column.cells.codes]


def _normalize_labels(column: Column) -> list[str]:
    return [normalize_value(label[:MAX_VALUE_LENGTH]) for label in column.cells.labels]


def _build_dates(years: np.ndarray, fields: dict[str, np.ndarray]) -> Times:
    months, offsets = 12 * (years - 1970), np.zeros(len(years))
    for name, values in fields.items():
        if not (name == "quarter" and "month" in fields):
            counts = values if name in ("hour", "minute") else values - 1
            months = months + _FIELD_UNITS[name][0] * counts
            offsets = offsets + _FIELD_UNITS[name][1] * counts
    starts = _convert_to_microseconds(np.nan_to_num(months).astype(int).astype("M8[M]"))
    # An hour from 1 to 24 ends within its day.
    return Times(starts + offsets, (starts + offsets - HOUR * fields.get("hour", 0)) // DAY)


def _read_first_column(
    parser: NumberParser, column: Column, order: DateOrder | None, is_format_1: bool
) -> Times:
    if not parser.is_numeric(column):
        if column.timestamps is not None:
            return Times(column.timestamps[0], column.timestamps[1] // DAY, order)
        return _parse_date_labels(parser, column, _normalize_labels(column), order)
    # Months such as 01.2024 would sort wrongly as numbers.
    is_month = column.key in ("month", "date", "period") and not is_format_1
    if is_month and column.sample and all(map(_DOTTED_MONTH.fullmatch, column.sample)):
        return _parse_date_labels(parser, column, _normalize_labels(column), order)
    values = parser.parse_column(column)
    times = Times(values, np.full(len(values), np.nan), order)
    # Dates such as 202412, 20241231 or a spreadsheet's 45657.75.
    is_named_date = any(word in column.key for word in ("date", "cutoff"))
    if is_named_date or (not is_format_1 and (values[values == values] > 190_000).all()):
        numbers, fractions = np.divmod(values, 1)
        numbers, codes = np.unique(numbers, return_inverse=True)
        texts = [f"{number:.0f}" for number in numbers[:100_000]]
        if not is_format_1 and not np.nansum(fractions):
            matches = (_COMPACT_DATE.fullmatch(text) for text in texts)
            texts = [
                f"{m[0]}01" if m and not m[3] else x for m, x in zip(matches, texts, strict=True)
            ]
        if len(texts) == len(numbers) and all(is_date(x) or x == "nan" for x in texts):
            dates = parse_dates(texts, lambda *_: FileError()).dates
            starts = _convert_to_microseconds(dates)[codes]
            if (np.isnan(starts) == np.isnan(values)).all():
                return Times(starts + 1e6 * np.round(86_400 * fractions), starts // DAY, order)
    return times


def _parse_date_labels(
    parser: NumberParser, column: Column, texts: list[str], order: DateOrder | None
) -> Times:
    table, cells = parser.table, column.cells
    pairs = list(map(split_clock, texts))
    clocks = {clock: parse_clock_time(clock) for clock in {clock for _, clock in pairs} - {""}}
    local, offsets = np.array(
        [clocks.get(clock) or (np.nan if ":" in day[5:] else 0, 0) for day, clock in pairs]
    ).T
    if all(not day for day, _ in pairs):
        values = np.where([bool(clock) for _, clock in pairs], local - offsets, np.nan)
        return Times(values[cells.codes], np.zeros(len(cells.codes)), order)
    days = expand_short_years([day for day, _ in pairs])
    dates = {day: convert_period_to_date(day) for day in set(days)}

    def build_error(code: int, cause: str) -> FileError:
        return table.build_error(cells.find_row(code), column.name, cause)

    def parse_in_order(order: DateOrder | None) -> tuple[Times, int | None]:
        parsed = parse_dates([dates[day] for day in days], build_error, order)
        starts = _convert_to_microseconds(parsed.dates)
        values = (starts + local - offsets)[cells.codes]
        return Times(values, starts[cells.codes] // DAY, parsed.order), parsed.ambiguous_index

    times, code = parse_in_order(order)
    if code is None:
        return times
    ambiguity = build_error(
        code,
        f"{cells.labels[code]!r} may have the day or the month first. Say which, with "
        f"{table.format_option('date_order')}: day or month.",
    )
    alternative = parse_in_order("month")[0].values
    if (np.argsort(times.values, stable=True) != np.argsort(alternative, stable=True)).any():
        raise ambiguity
    return times._replace(ambiguity=ambiguity)


def _check_times(
    parser: NumberParser, column: Column, values: np.ndarray, is_required: np.ndarray
) -> None:
    for row in np.flatnonzero(~np.isfinite(values) & is_required)[:1]:
        raise parser.table.build_error(
            row,
            column.name,
            f"{quote_cell(column.get_text(row))} is not a time. Write it as 2024-12, 2024-12-31 or "
            f"2024-12-31 18:30, or name another column with {parser.table.format_option('time')}.",
        )


def _convert_to_microseconds(times: object) -> np.ndarray:
    stamps = np.asarray(times, "datetime64[us]")
    return np.where(np.isnat(stamps), np.nan, stamps.astype(np.int64))
