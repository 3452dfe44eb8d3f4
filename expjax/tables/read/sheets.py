"""A CSV file or a worksheet as a grid of strings, and the table below a header in it."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import FileError
from .arrow import call_kernel, match_pattern, take_rows
from .cells import is_blank, normalize_text
from .column import Column
from .table import MAX_NAME_LENGTH, Table

Row = list[str]
_CELLS_PER_CHUNK = 2**11
_NOT_SPACE = r"[^\s\p{Z}]"


@dataclasses.dataclass(frozen=True)
class Sheet:
    source: str
    # Arrow arrays of strings, with nulls past the end of a short row.
    arrays: list[Any]
    lines: np.ndarray
    delimiter: str = ","
    encoding: str = "utf-8"
    title: str = ""
    # Formulas with no stored value: each cell's row index, column index and reference.
    uncalculated: Sequence[tuple[int, int, str]] = ()

    def iterate_rows(self) -> Iterator[tuple[int, Row]]:
        """Each row with its line number."""
        step = max(4, _CELLS_PER_CHUNK // max(len(self.arrays), 1))
        start = 0
        while start < len(self.lines):
            columns = [array[start : start + step].to_pylist() for array in self.arrays]
            lines = self.lines[start : start + step].tolist()
            for line, row in zip(lines, zip(*columns, strict=True), strict=True):
                yield line, [cell for cell in row if cell is not None]
            start, step = start + step, 2 * step

    def check_row_width(self, line: int, row: Row, width: int) -> None:
        if any(map(str.strip, row[width:])):
            raise FileError(
                f"{self.source}, line {line}: {len(row)} fields under a header of {width}, so they "
                "may be in the wrong columns. Quote any value that holds the separator."
            )


def build_table(sheet: Sheet, header_index: int, header: Row, notes: list[str]) -> Table:
    """Blank rows, lines of text and repeats of the header are skipped."""
    rows, width = np.arange(header_index + 1, len(sheet.lines)), len(header)
    for index in np.setdiff1d(rows, _find_blank_rows(sheet.arrays[width:], rows), True)[:1]:
        row = [cell for array in sheet.arrays if (cell := array[int(index)].as_py()) is not None]
        sheet.check_row_width(int(sheet.lines[index]), row, width)
    columns = [
        Column(normalize_text(name), array)
        for name, array in zip(header, sheet.arrays, strict=False)
        if normalize_text(name) or len(_find_blank_rows([array], rows)) < len(rows)
    ]
    first, *others = (column.array for column in columns)
    short_rows = _find_blank_rows(others[::-1], rows)
    cells = [cell or "" for cell in take_rows(first, short_rows).to_pylist()]
    is_empty = np.array([is_blank(cell) for cell in cells], bool)
    is_text = np.array([not re.match(r"\s*[-+.]*\d", cell) for cell in cells], bool) & ~is_empty
    repeats = rows
    for column in columns:
        if not len(repeats):
            break
        trimmed = call_kernel("utf8_trim", take_rows(column.array, repeats), characters=" \ufeff")
        pattern = (
            "(?i)^" + "".join(rf"\x{{{ord(c):x}}}" for c in column.name[:MAX_NAME_LENGTH]) + "$"
        )
        repeats = repeats[match_pattern(trimmed, pattern)]
    if len(text_lines := sheet.lines[short_rows[is_text]]):
        notes = [*notes, f"Lines of text, skipped: {len(text_lines)} (from line {text_lines[0]})."]
    is_kept = np.arange(len(sheet.lines)) > header_index
    is_kept[short_rows[is_empty | is_text]] = is_kept[repeats] = False
    rows = np.flatnonzero(is_kept)
    columns, lines = [column.take(rows) for column in columns], sheet.lines[rows]
    return Table([sheet.source], columns, 0 * rows, lines, notes, delimiter=sheet.delimiter)


def _find_blank_rows(arrays: Sequence[Any], rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that hold only white space in all `arrays`."""
    for array in arrays:
        if len(rows):
            rows = rows[~match_pattern(take_rows(array, rows), _NOT_SPACE)]
    return rows
