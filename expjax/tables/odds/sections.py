"""A file of odds, cut at each header: files that were pasted together have several."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError
from ..read.files import read_sheets
from ..read.sheets import Row

MAX_FILE_BYTES = 100 * 10**6


class Section(NamedTuple):
    """A header and the rows below it that are not blank, each as wide as the header."""

    source: str
    header: Row
    rows: list[Row]
    lines: list[int]

    def get_column(self, index: int | None) -> list[str]:
        """Blank, for a column that is absent."""
        return [""] * len(self.rows) if index is None else [row[index] for row in self.rows]

    def build_error(self, row: int, cause: str) -> FileError:
        return FileError(f"{self.source}, line {self.lines[row]}: {cause}")


def read_sections(path: Path, is_header: Callable[[Row], bool]) -> tuple[list[Section], list[str]]:
    """With notes on what else the file holds."""
    sheets, sheet_errors = read_sheets(path, is_header, MAX_FILE_BYTES)
    sections, notes = [], []
    for sheet in sheets:
        section, skipped_count = None, 0
        for line, row in sheet.iterate_rows():
            if not any(map(str.strip, row)):
                continue
            if is_header(row):
                sections.append(section := Section(sheet.source, row, [], []))
            elif section is None:
                skipped_count += 1
            else:
                width = len(section.header)
                sheet.check_row_width(line, row, width)
                section.rows.append(row[:width] + [""] * (width - len(row)))
                section.lines.append(line)
        if skipped_count:
            notes.append(f"{sheet.source}: lines under no header, skipped: {skipped_count}.")
    if sheet_errors and not sections:
        raise FileError(sheet_errors[0])
    return sections, sheet_errors + notes
