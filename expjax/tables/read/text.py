"""A delimited text file, parsed by pyarrow into string columns."""

import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from .arrow import call_kernel, convert_to_numpy
from .sheets import Row, Sheet
from .table import check_column_count

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_MAX_ROW_BYTES = 16 * 10**6
# Short rows are padded to the longest. That may add this many cells to one for each byte.
_MAX_PADDING_CELLS = 2 * 10**7
# Unicode, and what Windows saves in most countries. Among all encodings, the few accents in a table
# of numbers are detected as Thai or Urdu.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "cp949", "gb18030"),
)


def parse_text(
    path: Path, data: bytes, is_header: Callable[[Row], bool], encoding: str | None
) -> Sheet:
    data, encoding = _transcode_to_utf8(path, data, encoding)
    if b"\0" in data:
        raise FileError(f"{path} holds null bytes, so it may be damaged. Save it again.")
    reader = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    first_lines = list(itertools.islice(reader, _MAX_TITLE_LINES))
    delimiter = _find_delimiter(first_lines, is_header)
    has_quotes, line_count = b'"' in data, _count_line_breaks(data) + 1
    if has_quotes:
        # pyarrow takes a quote for text unless it directly follows the delimiter.
        data = re.sub(rf'\{delimiter} +"(?!")'.encode(), f'{delimiter}"'.encode(), data)
    width = 1 + max(line.count(delimiter) for line in first_lines)
    arrays = _parse_fields(path, data, delimiter, width, line_count, has_quotes)
    is_terminated = data.endswith((b"\n", b"\r"))
    lines = np.arange(len(arrays[0])) + 1
    if len(lines) != line_count - is_terminated or data.count(b'"') % 2:
        lines = _number_multiline_rows(path, arrays, delimiter)
    # A download that ended within a number would leave another, plausible number.
    if len(lines) > 1 and data[-1:] in b"0123456789.":
        previous, last = (sum(array[index].is_valid for array in arrays) for index in (-2, -1))
        if 1 < last < previous and any(array[-2].as_py() for array in arrays):
            raise FileError(
                f"{path}, line {lines[-1]}: the file seems to be cut off within this row. Download "
                "it again, or if it is whole, end the row with a line break."
            )
    return Sheet(str(path), arrays, lines, delimiter, encoding)


def _transcode_to_utf8(path: Path, data: bytes, encoding: str | None) -> tuple[bytes, str]:
    import chardet

    encoding = (
        encoding
        or chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise FileError(f"{path} is not text. Unpack an archive; name a workbook .xls or .xlsx.")
    try:
        return data.decode(encoding).encode(), encoding
    except (UnicodeError, LookupError) as error:
        raise FileError(f"{path} cannot be read as {encoding}. Save it as UTF-8.") from error


def _find_delimiter(lines: list[str], is_header: Callable[[Row], bool]) -> str:
    """The one that splits a line into a header, or else the one that most lines have."""
    counts = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS}
    candidates = sorted(_DELIMITERS, key=lambda mark: -counts[mark])
    for mark in candidates:
        rows = ([cell.strip(' "\n') for cell in line.split(mark)] for line in lines)
        if any(map(is_header, rows)):
            return mark
    return candidates[0]


def _count_line_breaks(data: bytes) -> int:
    count = data.count(b"\n")
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count


def _parse_fields(
    path: Path, data: bytes, delimiter: str, width: int, line_count: int, has_quotes: bool
) -> list[Any]:
    """An array for each column. `width` is a first estimate of their number."""
    import pyarrow as pa
    from pyarrow import csv

    check_column_count(str(path), width)
    if width * line_count > len(data) + _MAX_PADDING_CELLS:
        raise FileError(
            f"{path} has {line_count:,} lines of up to {width:,} fields, most of them absent. That "
            f"is past the limit of {_MAX_PADDING_CELLS:,} empty cells: remove the stray ones."
        )
    names, greater_widths = list(map(str, range(width))), set()

    def record_width(row: Any) -> str:
        greater_widths.add(row.actual_columns)
        return "skip"

    try:
        table = csv.read_csv(
            pa.py_buffer(data + b"\n" * (line_count == 1)),
            csv.ReadOptions(column_names=names, block_size=_MAX_ROW_BYTES),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=record_width,
                pad_short_rows=True,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise FileError(
            f"{path} has a row past the limit of {_MAX_ROW_BYTES // 10**6} MB, or a quote that is "
            f"not closed ({str(error)[:100]})."
        ) from error
    if greater_widths:
        return _parse_fields(path, data, delimiter, max(greater_widths), line_count, has_quotes)
    return table.columns


def _number_multiline_rows(path: Path, arrays: list[Any], delimiter: str) -> np.ndarray:
    """Each row's first line. pyarrow accepts an unclosed quote, so that is detected here."""

    def count_matches(pattern: str) -> Any:
        counts = (call_kernel("count_substring_regex", array, pattern=pattern) for array in arrays)
        return sum(convert_to_numpy(count, 0).astype(int) for count in counts)

    breaks = count_matches("\r\n?|\n")
    lines = np.arange(len(breaks)) + 1 + breaks.cumsum() - breaks
    # A field whose quote is not closed absorbs the following fields, and whole rows.
    field_counts = np.sum([convert_to_numpy(array.is_valid()) for array in arrays], 0)
    absorbed_counts = count_matches(rf"\{delimiter}") * (breaks > 0)
    is_unclosed = (absorbed_counts > 0) & (field_counts < np.median(field_counts))
    is_unclosed |= absorbed_counts >= max(len(arrays) - 1, 2)
    for line in lines[is_unclosed][:1]:
        raise FileError(f"{path}, line {line}: broken CSV, with a quote that is not closed.")
    return lines
