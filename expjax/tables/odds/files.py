"""Files of odds, joined into one game."""

import dataclasses
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..errors import FileError
from ..read.files import PathLike
from .header import FOOTBALL, Sport, get_bookmaker_key, is_header
from .matches import Match, SectionOdds, read_matches
from .sections import read_sections


@dataclasses.dataclass(frozen=True)
class Matches:
    """Matches in the order of date, with their bookmakers' odds.

    Attributes:
        sport: Its `name`, and the names of its `outcomes`.
        matches: The `date`, `competition`, `home` and `away` of each.
        bookmakers: Their names.
        odds: [matches, bookmakers, outcomes]; NaN where a quote is blank or impossible.
        outcomes: [matches]; the index of the outcome, or NaN for a fixture.
        impossible: [matches, bookmakers]; whether a quote was written, but is no real one.
        notes: All that was skipped or inferred.
    """

    sport: Sport
    matches: list[Match]
    bookmakers: list[str]
    odds: np.ndarray
    outcomes: np.ndarray
    impossible: np.ndarray
    notes: list[str]

    @property
    def awake(self) -> np.ndarray:
        """[matches, bookmakers]; whether each has a quote."""
        return ~np.isnan(self.odds[..., 0])

    def take(self, rows: Iterable[int]) -> "Matches":
        rows = list(rows)
        return dataclasses.replace(
            self,
            matches=[self.matches[row] for row in rows],
            odds=self.odds[rows],
            outcomes=self.outcomes[rows],
            impossible=self.impossible[rows],
        )


def read_odds(
    files: PathLike | Iterable[PathLike],
    bookmakers: str | Sequence[str] | None = None,
    complete: bool = False,
) -> Matches:
    """Read CSV files or workbooks from football-data.co.uk or tennis-data.co.uk.

    Args:
        files: Of one sport, in any order.
        bookmakers: Their column prefixes, as a list or as in "B365,BW". By default, all.
        complete: Whether to keep only the matches that every bookmaker quotes.

    Raises:
        FileError: A `ValueError` that names the file and the cause.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    if not paths:
        raise FileError("There are no files to read.")
    selection = None if bookmakers is None else _parse_selection(bookmakers)
    parts, notes = [], []
    for path in paths:
        parts += _read_file(path, selection, notes)
    joined = _join_sections(parts, selection, notes)
    rows = _drop_repeats(parts, notes)
    if complete:
        rows = _select_complete_matches(joined, rows, notes)
    # Tennis files give the order within a day, and a sort by name would leak the winner.
    by = slice(3 if joined.sport is FOOTBALL else 1)
    return joined.take(sorted(rows, key=lambda row: joined.matches[row][by]))


def _parse_selection(bookmakers: str | Sequence[str]) -> dict[str, str]:
    names = bookmakers.split(",") if isinstance(bookmakers, str) else bookmakers
    selection = {get_bookmaker_key(name): name.strip() for name in names if get_bookmaker_key(name)}
    if not selection:
        raise FileError("The list of bookmakers is empty. Name some, as in B365,BW.")
    return selection


def _read_file(path: Path, selection: dict[str, str] | None, notes: list[str]) -> list[SectionOdds]:
    sections, new_notes = read_sections(path, is_header)
    if not sections:
        raise FileError(f"{path} has no header with a Date column and bookmakers' odds.")
    parts = [read_matches(section, selection) for section in sections if section.rows]
    if not any(part.matches for part in parts):
        raise FileError(f"{path} has a header, but no match with a date.")
    notes += new_notes + [note for part in parts for note in part.notes]
    return parts


def _join_sections(
    parts: list[SectionOdds], selection: dict[str, str] | None, notes: list[str]
) -> Matches:
    first = parts[0]
    if other := next((part for part in parts if part.sport is not first.sport), None):
        raise FileError(
            f"{first.source} is {first.sport.name} and {other.source} is {other.sport.name}: "
            "give one sport at a time."
        )
    names = {code: quotes.name for part in parts for code, quotes in part.quotes.items()}
    spellings = {(code, quotes.name) for part in parts for code, quotes in part.quotes.items()}
    for code, name in sorted(spellings):
        if name.upper() != names[code].upper():
            notes.append(f"{name} and {names[code]} are one bookmaker, shown as {names[code]}.")
    if absent := [name for code, name in (selection or {}).items() if code not in names]:
        available_names = ", ".join(
            dict.fromkeys(name for part in parts for name in part.available_names)
        )
        where = first.source if len(parts) == 1 else "any of the files"
        raise FileError(
            f"No odds of {', '.join(absent)} in {where}. Choose from {available_names}."
        )
    columns = list(selection or names)
    matches = [match for part in parts for match in part.matches]
    odds = np.full((len(matches), len(columns), len(first.sport.outcomes)), np.nan)
    impossible = np.zeros(odds.shape[:2], bool)
    start = 0
    for part in parts:
        for code, quotes in part.quotes.items():
            output_index = slice(start, start + len(part.matches)), columns.index(code)
            odds[output_index], impossible[output_index] = quotes.odds, quotes.impossible
        start += len(part.matches)
    outcomes = np.concatenate([part.outcomes for part in parts])
    bookmakers = [names[code] for code in columns]
    return Matches(first.sport, matches, bookmakers, odds, outcomes, impossible, notes)


def _drop_repeats(parts: list[SectionOdds], notes: list[str]) -> list[int]:
    """The rows to keep. A match in several parts comes from the first that has its result."""
    copies: dict[Match, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    outcomes = np.concatenate([part.outcomes for part in parts]).tolist()
    pairs = ((index, match) for index, part in enumerate(parts) for match in part.matches)
    rows = []
    for row, (index, match) in enumerate(pairs):
        if match.home and match.away:
            copies[match][index].append(row)
        else:
            rows.append(row)
    within_file_count = 0
    for match, by_part in copies.items():
        results = {index: outcomes[code[0]] for index, code in by_part.items()}
        with_result = [index for index, result in results.items() if not math.isnan(result)]
        if len({results[index] for index in with_result}) > 1:
            raise FileError(
                f"{match.home} v {match.away} on {match.date} has different results in "
                f"{' and '.join(parts[index].source for index in with_result)}."
            )
        kept = by_part[(with_result or list(by_part))[0]]
        rows += kept
        within_file_count += len(kept) - 1
    if within_file_count:
        notes.append(
            f"Rows that repeat a date and two sides within a file, kept: {within_file_count}."
        )
    if n_repeats := len(outcomes) - len(rows):
        notes.append(f"Matches that another file also holds, skipped: {n_repeats}.")
    return sorted(rows)


def _select_complete_matches(joined: Matches, rows: list[int], notes: list[str]) -> list[int]:
    awake = joined.awake[rows]
    kept = np.compress(awake.all(1), rows).tolist()
    if not kept:
        counts = zip(joined.bookmakers, awake.sum(0), strict=True)
        raise FileError(
            f"None of the {len(rows)} matches has a quote from every bookmaker. Choose fewer of "
            f"them; they quote: {', '.join(f'{name} {count}' for name, count in counts)}."
        )
    if n_partial := len(rows) - len(kept):
        notes.append(f"Matches that not every bookmaker quotes, skipped: {n_partial}.")
    return kept
