"""Dates and times as people and spreadsheets write them. The day comes first unless shown not."""

import datetime
import itertools
import re
from collections.abc import Callable, Container
from typing import Literal, NamedTuple

import numpy as np

from .cells import MAX_VALUE_LENGTH, normalize_value

DateOrder = Literal["day", "month"]

# In English, German, French and Spanish.
_MONTHS = [
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
]
_MONTHS_PER_UNIT = {"h": 6, "q": 3, "m": 1}
_WORD = r"[^\W\d_]{3,}"
_IGNORED_PARTS = re.compile(
    r"[ t,]+\d{1,2}:\d\d.*$|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b"
)
_YEAR, _SEPARATOR = r"(?P<year>\d{4}|\d\d)\.?", r"[-/., ]+"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(?P<either>\d\d?){_SEPARATOR}(?P<other>\d\d?){_SEPARATOR}{_YEAR}",
        rf"(?P<year>\d{{4}}){_SEPARATOR}(?P<month>\d\d?|{_WORD}){_SEPARATOR}(?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<day>\d\d?){_SEPARATOR}(?P<month>{_WORD}){_SEPARATOR}{_YEAR}",
        rf"(?P<month>{_WORD}){_SEPARATOR}(?P<day>\d\d?){_SEPARATOR}{_YEAR}",
    )
]
_CLOCK = re.compile(
    r"(?:^|[ t,]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?"
    r"(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?$"
)
_PERIOD_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})[-/:. ]*(?P<unit>[hqmw])(?:eek|k)? ?(?P<number>\d\d?)",
        r"(?P<unit>[hqmw])(?:eek|k)? ?(?P<number>\d\d?)[-/:., ]+(?P<year>\d{4})",
        r"(?P<number>\d)(?P<unit>[hq])[-/ ]?(?P<year>\d{4})",
        r"(?P<year>\d{4})[-/.:年 ]+(?P<number>\d\d?)月?",
        r"(?P<number>\d\d?)[-/. ](?P<year>\d{4})",
        rf"(?P<year>\d{{4}})\W*(?P<number>{_WORD})\.?",
        rf"(?P<number>{_WORD})\W*(?P<year>\d{{4}})",
        r"(?:[fc]y ?)?(?P<year>\d{4})(?:年|[-/]\d{4})?",
    )
]
_MONTH_AND_NUMBER = re.compile(
    rf"(?:(?P<before>\d\d)[-/ ])?(?P<month>{_WORD})(?(before)|\.?[-/ ']+(?P<after>\d\d))"
)
# As pandas writes a week.
_DATE_RANGE = re.compile(r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$")
_SPREADSHEET_DAY = re.compile(r"([2-6]\d{4})([.,]\d+)?")
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_LAST_SHORT_YEAR = 68  # as in POSIX, "69" is 1969


class _Fields(NamedTuple):
    year: int
    month: int
    day: int
    # Whether the form leaves open which of the two is the month.
    is_unordered: bool


class Dates(NamedTuple):
    # None for a cell that is no date.
    dates: list[datetime.date | None]
    # What comes first, if it was shown or given.
    order: DateOrder | None
    # If not, the first cell whose date depends on it.
    ambiguous_index: int | None
    notes: list[str]


def is_date(cell: str) -> bool:
    return _parse_fields(cell) is not None


def parse_dates(
    cells: list[str], build_error: Callable[[int, str], Exception], order: DateOrder | None = None
) -> Dates:
    """`order` is used unless the cells show another. `build_error` makes the error for a row."""
    fields = {cell: parsed for cell in dict.fromkeys(cells) if (parsed := _parse_fields(cell))}
    unordered = {cell: parsed for cell, parsed in fields.items() if parsed.is_unordered}
    ordered = fields.keys() - unordered.keys()
    day_first = [cell for cell, parsed in unordered.items() if parsed.month <= 12 < parsed.day]
    month_first = [cell for cell, parsed in unordered.items() if parsed.day <= 12 < parsed.month]
    if day_first and month_first:
        minority, majority = sorted((month_first, day_first), key=len)
        raise build_error(
            cells.index(minority[0]),
            f"the dates {minority[0]!r} and {majority[0]!r} disagree on whether the day comes "
            "first.",
        )
    swapped, notes = (), []
    order = "month" if month_first else "day" if day_first else order
    if order == "month":
        swapped = unordered
        notes = [f"read the month first, as {cell!r} requires." for cell in month_first[:1]]
    elif 0 < len(day_first) == len(unordered) and _are_partly_swapped(fields, ordered):
        swapped = ordered
        notes = ["a spreadsheet had swapped some days and months; swapped back."]
    dates = _build_dates(fields, swapped)
    # No country that writes points puts the month first.
    ambiguous_cells = (
        cell for cell, parsed in unordered.items() if parsed.day != parsed.month and "." not in cell
    )
    ambiguous_index = None if order else next(map(cells.index, ambiguous_cells), None)
    return Dates([dates.get(cell) for cell in cells], order, ambiguous_index, notes)


def convert_period_to_date(text: str) -> str:
    """A normalised year, half, quarter, month or week as its first day. Other text is unchanged."""
    text = _DATE_RANGE.sub(r"\1", text)
    match = next((match for form in _PERIOD_FORMS if (match := form.fullmatch(text))), None)
    if match is None:
        return text
    year, parts = match["year"], match.groupdict()
    unit, number = parts.get("unit") or "m", parts.get("number") or "1"
    if not number.isdigit():
        return f"{year}-{number}-1"
    if unit == "w":
        return str(np.datetime64(f"{year}-01-01") + 7 * max(int(number) - 1, 0))
    if unit == "m" and not 1 <= int(number) <= 12 and int(number) == (int(year) + 1) % 100:
        return f"{year}-12-1"  # a season such as 2019/20, which sorts after 2011/12
    return f"{year}-{_MONTHS_PER_UNIT[unit] * (int(number) - 1) + 1}-1"


def expand_short_years(texts: list[str]) -> list[str]:
    """Months such as "jan-20" with four-digit years, unless they could be days of one year."""
    matches = {text: match for text in texts if (match := _MONTH_AND_NUMBER.fullmatch(text))}
    pairs = {
        text: (int(match["after"] or match["before"]), parse_month(match["month"]))
        for text, match in matches.items()
    }
    months = {text: (_expand_year(year), month) for text, (year, month) in pairs.items() if month}
    steps = np.diff(np.unique([12 * year + month for year, month in months.values()]))
    is_monthly = len(steps) > 0 and np.median(steps) <= 3
    if not (is_monthly or any(not 1 <= number <= 31 for number, _ in pairs.values())):
        return texts
    return ["{}-{}".format(*months[text]) if text in months else text for text in texts]


def parse_month(name: str) -> int | None:
    """The number of the month with this normalised name or abbreviation."""
    name = name.rstrip(".")
    numbers = {n for n, names in enumerate(_MONTHS, 1) for x in names.split() if x.startswith(name)}
    return numbers.pop() if len(name) > 2 and len(numbers) == 1 else None


def split_clock(text: str) -> tuple[str, str]:
    """The day, and any clock time after it."""
    parsed = _CLOCK.search(text)
    return (text[: parsed.start()], parsed[0]) if parsed else (text, "")


def parse_clock_time(text: str) -> tuple[float, float]:
    """The local time since midnight and the offset from UTC, in microseconds; or NaN."""
    if (match := _CLOCK.match(text)) is None:
        return np.nan, np.nan
    hour = int(match["hour"])
    hour = hour % 12 + 12 * (match["half"] == "pm") if match["half"] else hour
    seconds = 3600 * hour + 60 * int(match["minute"])
    seconds += float((match["second"] or "0").replace(",", "."))
    offset = 3600 * int(match["offset_hours"] or 0) + 60 * int(match["offset_minutes"] or 0)
    return round(1e6 * seconds), -1e6 * offset if match["sign"] == "-" else 1e6 * offset


def _expand_year(year: int) -> int:
    return year if year >= 100 else year + (2000 if year <= _LAST_SHORT_YEAR else 1900)


def _are_partly_swapped(fields: dict[str, _Fields], ordered: set[str]) -> bool:
    """A month-first spreadsheet turns 05/08/24 into 8 May, and leaves 13/08/24 as text."""

    def measure_disorder(swapped: Container[str]) -> int:
        days = filter(None, _build_dates(fields, swapped).values())
        return sum(abs((later - earlier).days) for earlier, later in itertools.pairwise(days))

    return all(fields[cell].day <= 12 for cell in ordered) and measure_disorder(
        ordered
    ) < measure_disorder(())


def _parse_fields(cell: str) -> _Fields | None:
    text = _IGNORED_PARTS.sub("", normalize_value(cell[: 2 * MAX_VALUE_LENGTH]))
    if serial := _SPREADSHEET_DAY.fullmatch(text):
        date = _SPREADSHEET_EPOCH + datetime.timedelta(int(serial[1]))
        return _Fields(date.year, date.month, date.day, False)
    parts = next((match.groupdict() for form in _FORMS if (match := form.fullmatch(text))), None)
    if parts is None:
        return None
    year = _expand_year(int(parts["year"]))
    if "either" in parts:
        return _Fields(year, int(parts["other"]), int(parts["either"]), True)
    month = int(parts["month"]) if parts["month"].isdigit() else parse_month(parts["month"])
    return None if month is None else _Fields(year, month, int(parts["day"]), False)


def _build_dates(
    fields: dict[str, _Fields], swapped: Container[str]
) -> dict[str, datetime.date | None]:
    def build_date(year: int, month: int, day: int) -> datetime.date | None:
        try:
            return datetime.date(year, month, day)
        except ValueError:
            return None

    return {
        cell: build_date(year, day, month) if cell in swapped else build_date(year, month, day)
        for cell, (year, month, day, _) in fields.items()
    }
