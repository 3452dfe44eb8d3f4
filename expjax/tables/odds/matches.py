"""The matches in one section of odds."""

import datetime
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..read.cells import is_blank, normalize_value, parse_numbers
from ..read.dates import parse_dates
from .header import FOOTBALL, Columns, Sport, get_bookmaker_key
from .sections import Section

# By the number of outcomes. A quote with a larger margin is a placeholder. In the data of Vovk and
# Zhdanov, margins reach 0.62 for football and 0.82 for tennis.
_MAX_MARGINS = {3: 0.7, 2: 0.85}
_FRACTION = re.compile(r"(\d{1,5}) ?[/⁄] ?([1-9]\d{0,4})|evens|evs")


class Match(NamedTuple):
    """In tennis, `home` is the winner and `away` the loser."""

    date: datetime.date
    competition: str
    home: str
    away: str


class Quotes(NamedTuple):
    """One bookmaker's odds [matches, outcomes], all NaN in a match where it sleeps."""

    name: str
    odds: np.ndarray
    # Where something was written, but not a full set of odds of at least 1 with a real margin.
    impossible: np.ndarray


class SectionOdds(NamedTuple):
    source: str
    sport: Sport
    matches: list[Match]
    outcomes: np.ndarray
    quotes: dict[str, Quotes]
    # Every bookmaker that could have been asked for.
    available_names: list[str]
    notes: list[str]


def read_matches(section: Section, selection: Collection[str] | None) -> SectionOdds:
    """`selection` holds the keys of the bookmakers to read, or is None for the usual ones."""
    columns = Columns(section)
    quotes = _read_quotes(section, columns)
    date_column = columns.find_index("Date")
    assert date_column is not None
    dates, *_, new_notes = parse_dates(section.get_column(date_column), section.build_error)
    notes = [f"{section.source}: {note}" for note in new_notes]
    competitions, homes, aways = _read_names(columns)
    n_quotes = sum((~np.isnan(each.odds[:, 0]) for each in quotes), np.zeros(len(dates)))
    named = any(homes)
    for row, date in enumerate(dates):
        if date is None and (homes[row] and aways[row] if named else n_quotes[row]):
            cell = section.rows[row][date_column]
            raise section.build_error(
                row, f"{cell!r} is not a date. Write it as 31/12/2024 or 2024-12-31."
            )
    if undated_lines := [
        line for line, date in zip(section.lines, dates, strict=True) if date is None
    ]:
        count = f"{len(undated_lines)} (from line {undated_lines[0]})"
        notes.append(f"{section.source}: lines with no match, skipped: {count}.")
    # Closing odds have more information than opening odds, so the two are mixed only on request.
    chosen = [each for each in quotes if not columns.is_closing(each.name)]
    if not chosen:
        chosen = [each._replace(name=each.name[:-1]) for each in quotes]
        notes.append(f"{section.source}: used closing odds, as it has no others.")
    if selection is not None:
        chosen = [each for each in chosen + quotes if get_bookmaker_key(each.name) in selection]
    kept = np.array([date is not None for date in dates])
    rows = zip(dates, competitions, homes, aways, strict=True)
    return SectionOdds(
        source=section.source,
        sport=columns.sport,
        matches=[Match(date, *names) for date, *names in rows if date is not None],
        outcomes=_read_outcomes(section, columns, kept, notes)[kept],
        quotes=_merge_aliases(
            [Quotes(name, odds[kept], mask[kept]) for name, odds, mask in chosen]
        ),
        available_names=[each.name for each in quotes],
        notes=notes,
    )


def _read_quotes(section: Section, columns: Columns) -> list[Quotes]:
    """Those of every bookmaker that has any."""
    cells = [columns.get_odds_cells(prefix) for prefix in columns.prefixes]
    numbers = parse_numbers([column for own in cells for column in own])
    quotes = []
    for index, (prefix, own) in enumerate(zip(columns.prefixes, cells, strict=True)):
        odds = numbers[:, index * len(own) : (index + 1) * len(own)]
        _convert_fractions(own, odds)
        is_asleep = ~np.asarray(((odds >= 1) & (odds < np.inf)).all(1))
        if not is_asleep.all():
            is_asleep[~is_asleep] = (1 / odds[~is_asleep]).sum(1) > 1 + _MAX_MARGINS[odds.shape[1]]
            impossible = np.zeros_like(is_asleep)
            for row in np.flatnonzero(is_asleep):
                impossible[row] = any(each[row] and not is_blank(each[row]) for each in own)
            quotes.append(Quotes(prefix, np.where(is_asleep[:, None], np.nan, odds), impossible))
    if not quotes:
        raise FileError(
            f"{section.source} has no odds. They are numbers or fractions, in columns such as "
            "B365H, B365D and B365A for football, or B365W and B365L for tennis."
        )
    return quotes


def _convert_fractions(cells: list[list[str]], odds: np.ndarray) -> None:
    """Sets the decimal `odds` of quotes such as 5/2. In such a quote, 2 stands for 2/1."""
    for row in np.flatnonzero(np.isnan(odds).any(1)):
        texts = [normalize_value(column[row]) if column[row] else "" for column in cells]
        matches = list(map(_FRACTION.fullmatch, texts))
        for index, (text, match) in enumerate(zip(texts, matches, strict=True)):
            if match:
                odds[row, index] = 1 + int(match[1] or 1) / int(match[2] or 1)
            elif any(matches) and text.isdigit():
                odds[row, index] += 1


def _merge_aliases(all_quotes: list[Quotes]) -> dict[str, Quotes]:
    """By bookmaker. Where two prefixes of one both have a quote, the first is taken."""
    merged: dict[str, Quotes] = {}
    for quotes in all_quotes:
        first = merged.get(key := get_bookmaker_key(quotes.name), quotes)
        odds = np.where(np.isnan(first.odds), quotes.odds, first.odds)
        impossible = (first.impossible | quotes.impossible) & np.isnan(odds[:, 0])
        merged[key] = Quotes(first.name, odds, impossible)
    return merged


def _read_names(columns: Columns) -> tuple[list[str], list[str], list[str]]:
    if columns.sport is not FOOTBALL:
        return (
            columns.get_texts("Tournament"),
            columns.get_texts("Winner"),
            columns.get_texts("Loser"),
        )
    divisions = zip(columns.get_texts("Country"), columns.get_texts("Div", "League"), strict=True)
    return (
        [" ".join(parts).strip() for parts in divisions],
        columns.get_texts("HomeTeam", "Home", "HT"),
        columns.get_texts("AwayTeam", "Away", "AT"),
    )


def _read_outcomes(
    section: Section, columns: Columns, kept: np.ndarray, notes: list[str]
) -> np.ndarray:
    if columns.sport is not FOOTBALL:
        return np.zeros(len(kept))
    codes = {code: index for index, code in enumerate(FOOTBALL.suffixes)}
    results = columns.get_texts("FTR", "Res", "Result")
    stated = np.array([codes.get(result.upper(), np.nan) for result in results], float)
    for row in np.flatnonzero(np.isnan(stated) & kept).tolist():
        if not is_blank(results[row]):
            cause = f"the result {results[row]!r} is not H, D or A. Leave it blank for a fixture."
            raise section.build_error(row, cause)
    home, away = parse_numbers([columns.get_texts("FTHG", "HG"), columns.get_texts("FTAG", "AG")]).T
    by_goals = 1 - np.sign(home - away)
    if (conflicts := np.flatnonzero((np.abs(stated - by_goals) > 0) & kept)).size:
        notes.append(
            f"{section.source}: results that disagree with the goals, taken as written: "
            f"{conflicts.size} (from line {section.lines[conflicts[0]]})."
        )
    return np.where(np.isnan(stated), by_goals, stated)
