"""Users' paths as tables: single files, several files, and directories of them."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from ..errors import FileError
from .arrow import take_rows
from .cells import normalize_name
from .column import Column
from .frames import read_parquet
from .sheets import Row, Sheet, build_table
from .table import (
    MAX_COLUMNS,
    MAX_TABLE_BYTES,
    Table,
    build_column_error,
    concatenate_tables,
    select_columns,
)
from .text import parse_text
from .workbook import MAX_WORKBOOK_BYTES, parse_workbook

WORKBOOK_SUFFIXES = {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"}
PARQUET_SUFFIXES = {".parquet", ".pq"}
_TABLE_SUFFIXES = {".csv", ".tsv", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES}
_MAX_ROWS_ABOVE_HEADER = 1000
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|table|\?xml)", re.IGNORECASE)

PathLike = str | os.PathLike[str]


class ReadOptions(NamedTuple):
    # A row is the header if it has one of these names. Messages give the first.
    header_names: Sequence[str]
    ignored_names: Collection[str] = ()
    sheet: str | None = None
    encoding: str | None = None


def list_files(paths: Sequence[Path]) -> dict[Path, dict[str, str]]:
    """Each file, with the columns that its `name=value` directories stand for."""
    files = {}
    for path in paths:
        if not os.path.isdir(path):
            files[path] = {}
            continue
        root = path / "model-output" if (path / "model-output").is_dir() else path
        count = len(files)
        for file in sorted(root.rglob("*")):
            parts = file.relative_to(root).parts
            is_hidden = any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)
            if file.suffix.lower() in _TABLE_SUFFIXES and not is_hidden and file.is_file():
                pairs = (part.split("=", 1) for part in parts[:-1] if "=" in part)
                files[file] = {unquote(name): unquote(value) for name, value in pairs}
        if len(files) == count:
            raise FileError(f"{root} has no CSV, Parquet or workbook file.")
    return files


def read_tables(paths: Sequence[Path], options: ReadOptions) -> Table:
    """One table with the rows of all the files."""
    import pyarrow as pa

    tables = []
    for path, constants in list_files(paths).items():
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        table = read_parquet(path) if is_parquet else _read_sheet_table(path, options)
        # A hubverse file does not name its model, but is in the model's directory.
        keys = {column.key for column in table.columns} | set(map(normalize_name, constants))
        if "output type" in keys and not keys & {"model", "model id"}:
            constants |= {"model_id": path.absolute().parent.name}
        zeros = np.zeros(len(table.lines), int)
        added = [
            Column(
                name, take_rows(pa.array([value.replace("__HIVE_DEFAULT_PARTITION__", "")]), zeros)
            )
            for name, value in constants.items()
            if not select_columns(table.columns, [normalize_name(name)])
        ]
        tables.append(dataclasses.replace(table, columns=table.columns + added))
    return concatenate_tables(tables)


def read_sheets(
    path: Path,
    is_header: Callable[[Row], bool],
    max_text_bytes: int,
    title: str | None = None,
    encoding: str | None = None,
) -> tuple[list[Sheet], list[str]]:
    """With a message for each worksheet that is too large to read."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return parse_workbook(path, _read_bytes(path, MAX_WORKBOOK_BYTES), title)
    return [parse_text(path, _read_bytes(path, max_text_bytes), is_header, encoding)], []


def _read_sheet_table(path: Path, options: ReadOptions) -> Table:
    keys = set(map(normalize_name, options.header_names))

    def is_header(row: Row) -> bool:
        # A title in merged cells has one distinct value.
        cells = {normalize_name(cell[:2000]) for cell in row[:MAX_COLUMNS]} - {""}
        return len(cells) > 1 and not keys.isdisjoint(cells)

    sheets, sheet_errors = read_sheets(path, is_header, MAX_TABLE_BYTES, *options[2:])
    candidates, widest_row = [], []
    for sheet in sheets:
        skipped_count = 0
        rows = itertools.islice(sheet.iterate_rows(), _MAX_ROWS_ABOVE_HEADER)
        for index, (_, row) in enumerate(rows):
            if is_header(row):
                candidates.append((sheet, index, row, skipped_count))
                break
            widest_row = max(widest_row, list(filter(None, row)), key=len)
            skipped_count += any(row)
    if not candidates:
        error = build_column_error(str(path), options.header_names[0], widest_row)
        raise FileError(sheet_errors[0]) if sheet_errors else error
    if len(candidates) > 1:
        names = ", ".join(sheet.title for sheet, *_ in candidates)
        raise FileError(f"{path} has such a table in the sheets {names}: choose one with --sheet.")
    sheet, index, header, skipped_count = candidates[0]
    ignored = {i for i, name in enumerate(header) if normalize_name(name) in options.ignored_names}
    if cells := [ref for row, at, ref in sheet.uncalculated if row >= index and at not in ignored]:
        raise FileError(
            f"{sheet.source} has formulas with no stored value, in {', '.join(cells[:10])}"
            f"{', ...' * (len(cells) > 10)}. Open it in a spreadsheet program and save it again."
        )
    notes = sheet_errors + [f"Lines above the header, skipped: {skipped_count}."] * bool(
        skipped_count
    )
    if not (options.encoding or sheet.encoding.lower().startswith(("ascii", "utf"))):
        notes.append(f"Read as {sheet.encoding}. If names look wrong, give --encoding.")
    return build_table(sheet, index, header, notes)


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            chunks = iter(lambda: file.read(size or 2**24), b"")
            data = b"".join(
                itertools.islice(chunks, 0 if size > max_bytes else max_bytes >> 24 | 1)
            )
            is_too_large = bool(file.read(1)) or len(data) > max_bytes
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.") from error
    if is_too_large:
        raise FileError(f"{path} is past the limit of {max_bytes // 10**6} MB: split it.")
    if not data or data.isspace():
        raise FileError(f"{path} is empty.")
    if _WEB_PAGE.match(data):
        raise FileError(f"{path} is an HTML or XML page, not a table: download it again.")
    return data
