"""Which column of a section is which."""

import re
from typing import NamedTuple

from ..errors import FileError
from ..read.cells import normalize_text
from ..read.sheets import Row
from .sections import Section


class Sport(NamedTuple):
    name: str
    # For each outcome, what its odds column ends with, and what it is called.
    suffixes: str
    outcomes: tuple[str, ...]
    # What the competition and the two sides are called.
    labels: tuple[str, str, str]


FOOTBALL = Sport("football", "HDA", ("home", "draw", "away"), ("division", "home", "away"))
TENNIS = Sport("tennis", "WL", ("winner", "loser"), ("tournament", "winner", "loser"))

_SUMMARY = re.compile(r"(MAX|AVG)C?|BB.*")
# Enough to tell that "PSC" is closing odds, also in a file without "PS".
_KNOWN_BOOKMAKERS = {
    *("1XB", "B365", "BF", "BFD", "BFE", "BMGM", "BS", "BV", "BW", "CL", "GB", "IW", "LB"),
    *("P", "PS", "SB", "SJ", "SO", "SY", "VC", "WH"),
}
# Later files give these bookmakers' opening and closing odds another prefix.
_ALIASES = {"P": "PS", "PC": "PSC", "BV": "VC", "BVC": "VCC"}


def get_bookmaker_key(prefix: str) -> str:
    """The same for all prefixes of one bookmaker."""
    return _ALIASES.get(normalize_code(prefix), normalize_code(prefix))


def normalize_code(name: str) -> str:
    """What two spellings of a code such as B365H share. Unlike a name, it has no spaces."""
    return re.sub(r"[ _]", "", normalize_text(name)).upper()


def is_header(row: Row) -> bool:
    # The first test only skips the data rows faster.
    if "DATE" not in "".join(row).upper():
        return False
    keys = [normalize_code(cell) for cell in row if normalize_text(cell)]
    return "DATE" in keys and len(keys) > 2


class Columns:
    """The columns of one section, by `normalize_code`."""

    def __init__(self, section: Section) -> None:
        self._section = section
        self._keys = [normalize_code(name) for name in section.header]
        self.sport = FOOTBALL if self._find_prefixes(FOOTBALL) else TENNIS
        # Each bookmaker's opening or closing odds, under the prefix of their columns.
        self.prefixes = self._find_prefixes(self.sport)

    def find_index(self, *names: str) -> int | None:
        """The index of the first of `names` that is a column."""
        for name in names:
            if self._keys.count(normalize_code(name)) > 1:
                raise FileError(f"{self._section.source} has two columns named {name}: remove one.")
            if normalize_code(name) in self._keys:
                return self._keys.index(normalize_code(name))
        return None

    def get_texts(self, *names: str) -> list[str]:
        cells = self._section.get_column(self.find_index(*names))
        normalized = {cell: normalize_text(cell) for cell in set(cells)}
        return [normalized[cell] for cell in cells]

    def get_odds_cells(self, prefix: str) -> list[list[str]]:
        return [
            self._section.get_column(self.find_index(prefix + suffix))
            for suffix in self.sport.suffixes
        ]

    def is_closing(self, prefix: str) -> bool:
        stem = normalize_code(prefix).removesuffix("C")
        bookmakers = _KNOWN_BOOKMAKERS.union(map(normalize_code, self.prefixes))
        return self.sport is FOOTBALL and stem != normalize_code(prefix) and stem in bookmakers

    def _find_prefixes(self, sport: Sport) -> list[str]:
        keys = set(self._keys)
        return [
            normalize_text(name)[:-1].rstrip(" _")
            for name, code in zip(self._section.header, self._keys, strict=True)
            if code.endswith(sport.suffixes[0])
            and (stem := code[:-1])
            and all(stem + suffix in keys for suffix in sport.suffixes)
            and not _SUMMARY.fullmatch(stem)
        ]
