"""The worksheets of a workbook, as strings like those of a CSV file."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..errors import FileError
from .cells import normalize_name
from .sheets import Sheet

MAX_WORKBOOK_BYTES = 100 * 10**6
_MAX_UNPACKED_BYTES = 5 * MAX_WORKBOOK_BYTES
_MAX_TEXT_BYTES = 2 * MAX_WORKBOOK_BYTES
_MAX_MARKUP_BYTES_PER_CELL = 200
# The reader allocates every cell up to the last one that has a value.
_MAX_EMPTY_CELLS = 5 * 10**6
_CELL = rb'<(?:\w+:)?c\s(?=[^>]*?\br="([A-Z]{1,3})(\d{1,7})")'
_FILLED_CELL = re.compile(_CELL + rb"[^>]*(?<!/)>(?!</)")
_SHARED_CELL = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d+)')
# A formula whose value is the empty string has the type "str".
_UNCALCULATED_CELL = re.compile(
    _CELL + rb'(?![^>]*t="str"[^>]*><[^<]*(?:</[^<]*)?<(?:\w+:)?v\b)[^>]*>\s*'
    rb"<(?:\w+:)?f\b[^<]*(?:</(?:\w+:)?f>)?\s*(?:<(?:\w+:)?v\s*/?>(?:</(?:\w+:)?v>)?)?\s*"
    rb"</(?:\w+:)?c>"
)


def parse_workbook(path: Path, data: bytes, title: str | None) -> tuple[list[Sheet], list[str]]:
    """The sheet `title`, or all of them, and a message for each that is too large to read."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets, sheet_errors = [], []
    try:
        archive = _open_archive(path, data)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        members = _find_sheet_members(archive) if archive else {}
        string_lengths = _measure_shared_strings(archive) if archive else []
        names = workbook.sheet_names
        selected = [n for n in names if title is None or normalize_name(n) == normalize_name(title)]
        if not selected:
            raise FileError(f"{path} has no sheet {title!r}. It has: {', '.join(names)}.")
        for name in selected:
            source = f"{path}, sheet {name}" if len(names) > 1 else str(path)
            xml = archive.read(members[name]) if archive and name in members else b""
            if far_cell := _find_sparse_range_end(xml):
                sheet_errors.append(
                    f"{source} reaches the cell {far_cell}, past the limit of "
                    f"{_MAX_EMPTY_CELLS:,} empty cells, and was not read. Delete stray cells."
                )
                continue
            shared_size = sum(string_lengths[int(index)] for index in _SHARED_CELL.findall(xml))
            inline_size = len(xml) - _MAX_MARKUP_BYTES_PER_CELL * xml.count(b' r="')
            _check_text_size(source, shared_size + max(inline_size, 0))
            has_merged_cells = path.suffix.lower() not in (".ods", ".xlsb")
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
            if sheet.height:
                merged_ranges = sheet.merged_cell_ranges if has_merged_cells else None
                sheets.append(_convert_sheet(source, sheet, merged_ranges or [], xml))
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, LookupError) as error:
        raise FileError(f"{path} is not a workbook that can be read: {error}.") from error
    return sheets, sheet_errors


def _open_archive(path: Path, data: bytes) -> zipfile.ZipFile | None:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
        limit = _MAX_UNPACKED_BYTES // 10**6
        raise FileError(f"{path} unpacks to more than the limit of {limit} MB: split it.")
    return archive


def _find_sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """For xlsx, the XML file of each sheet by its title."""
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {each.get("Id"): each.get("Target", "") for each in relations}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    return {
        sheet.attrib["name"]: f"xl/{targets[value].removeprefix('/').removeprefix('xl/')}"
        for sheet in sheets
        for attribute, value in sheet.items()
        if attribute.endswith("}id") and value
    }


def _measure_shared_strings(archive: zipfile.ZipFile) -> list[int]:
    """In xlsx a string is stored once, but the reader copies it into each cell that has it."""
    if "xl/sharedStrings.xml" not in archive.namelist():
        return []
    return list(map(len, re.split(rb"<(?:\w+:)?si\b", archive.read("xl/sharedStrings.xml"))[1:]))


def _check_text_size(source: str, size: int) -> None:
    if size > _MAX_TEXT_BYTES:
        raise FileError(
            f"{source} has text past the limit of {_MAX_TEXT_BYTES // 10**6} MB: split it."
        )


def _find_sparse_range_end(xml: bytes) -> str | None:
    """The last cell of the used range, if that has more than `_MAX_EMPTY_CELLS` empty cells."""
    letters, height, count = {b"A"}, 0, 0
    for match in _FILLED_CELL.finditer(xml):
        letters.add(match[1])
        height, count = max(height, int(match[2])), count + 1
    last = max(letters, key=_parse_column_number)
    is_sparse = _parse_column_number(last) * height > 2 * count + _MAX_EMPTY_CELLS
    return f"{last.decode()}{height}" if is_sparse else None


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _convert_sheet(source: str, sheet: Any, merged_ranges: list[Any], xml: bytes) -> Sheet:
    import pyarrow as pa

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in merged_ranges:
        for row in rows[top : bottom + 1] if left < len(rows[0]) else ():
            row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    _check_text_size(source, sum(len(x) for row in rows for x in row if isinstance(x, str)))
    arrays = [pa.array(map(_format_cell, cells), pa.string()) for cells in zip(*rows, strict=True)]
    uncalculated = [
        (int(number) - 1, _parse_column_number(letters) - 1, (letters + number).decode())
        for letters, number in _UNCALCULATED_CELL.findall(xml)
    ]
    lines = np.arange(len(rows)) + 1
    return Sheet(source, arrays, lines, title=sheet.name, uncalculated=uncalculated)


def _format_cell(cell: Any) -> str:
    """As a CSV file would have it: an error as its text, and the identifier 101 not as 101.0."""
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))
    text = repr(cell).removesuffix(".0")
    # Beside text with decimal commas, the point in 1.234 would be read as a thousands separator.
    return f"{text}0" if text[-4:-3] == "." else text
