"""A table by columns, from files or a data frame, before any column has a role."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import FileError
from .arrow import take_rows
from .cells import normalize_name, normalize_text, quote_cell
from .column import Column

MAX_TABLE_BYTES = 2 * 10**9
MAX_COLUMNS = 20_000
MAX_NAME_LENGTH = 1000


@dataclasses.dataclass(frozen=True)
class Table:
    # The files or the frame that the rows come from.
    sources: list[str]
    columns: list[Column]
    # For each row: its index in `sources`, and its line in that file or its position in the frame.
    source_indices: np.ndarray
    lines: np.ndarray
    notes: list[str]
    is_file: bool = True
    # Where commas separate the fields, "1.234" can only be a decimal fraction.
    delimiter: str = ","

    def __post_init__(self) -> None:
        if not len(self.lines):
            raise FileError(f"{self.name} has no rows.")
        check_column_count(self.name, len(self.columns))
        for name in (each.name for each in self.columns if len(each.name) > MAX_NAME_LENGTH):
            raise FileError(
                f"{self.name} has the column name {quote_cell(name)}, past the limit of "
                f"{MAX_NAME_LENGTH:,} characters."
            )
        counts = Counter(column.key for column in self.columns if column.key)
        if duplicates := [column.name for column in self.columns if counts[column.key] > 1]:
            raise FileError(f"{self.name} has columns of the same name: {', '.join(duplicates)}.")

    @property
    def name(self) -> str:
        first, *others = self.sources
        return f"{first} (with {len(others)} more)" if others else first

    def format_option(self, name: str) -> str:
        """As this table's user writes it."""
        return f"--{name.replace('_', '-')}" if self.is_file else f"`{name}=`"

    def locate_row(self, row: Any) -> str:
        location = f"{'line' if self.is_file else 'row'} {self.lines[row]}"
        source = self.sources[self.source_indices[row]]
        return f"{source}, {location}" if len(self.sources) > 1 else location

    def build_error(self, row: Any, column_name: str, cause: str) -> FileError:
        source = f"{self.name}, " * (len(self.sources) == 1)
        return FileError(f"{source}{self.locate_row(row)}, column {column_name!r}: {cause}")

    def format_count(self, subject: str, rows: np.ndarray) -> list[str]:
        """A note that counts `rows`, if there are any."""
        return [f"{subject}: {len(rows):,} (from {self.locate_row(row)})." for row in rows[:1]]

    def get_column(self, name: str) -> Column:
        for column in select_columns(self.columns, [normalize_name(name)]):
            return column
        raise build_column_error(self.name, name, [column.name for column in self.columns])

    def take(self, rows: np.ndarray, notes: Sequence[str] = ()) -> "Table":
        return dataclasses.replace(
            self,
            columns=[column.take(rows) for column in self.columns],
            source_indices=self.source_indices[rows],
            lines=self.lines[rows],
            notes=[*self.notes, *notes],
        )


def select_columns(columns: Sequence[Column], keys: Iterable[str]) -> list[Column]:
    """Those with these normalised names, in the order of `keys`."""
    return [column for key in keys for column in columns if column.key == key]


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Columns are matched by name, and are blank in the rows of a table that lacks them."""
    import pyarrow as pa

    if len(tables) == 1:
        return tables[0]
    lookups = [{column.key: column for column in table.columns} for table in tables]
    columns = []
    for key in dict.fromkeys(key for lookup in lookups for key in lookup):
        present = [lookup[key] for lookup in lookups if key in lookup]
        arrays = {column: column.array for column in present}
        if len({array.type for array in arrays.values()}) > 1:
            arrays = {
                column: take_rows(pa.array(column.cells.labels, pa.string()), column.cells.codes)
                for column in present
            }
        chunks = []
        for lookup, table in zip(lookups, tables, strict=True):
            nulls = pa.nulls(len(table.lines), arrays[present[0]].type)
            array = arrays[lookup[key]] if key in lookup else nulls
            chunks += getattr(array, "chunks", [array])
        columns.append(dataclasses.replace(present[0], array=pa.chunked_array(chunks)))
    return Table(
        sources=[table.name for table in tables],
        columns=columns,
        source_indices=np.repeat(np.arange(len(tables)), [len(table.lines) for table in tables]),
        lines=np.concatenate([table.lines for table in tables]),
        notes=[f"{table.name}: {note}" for table in tables for note in table.notes],
        delimiter=max(table.delimiter for table in tables),
    )


def check_column_count(source: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise FileError(f"{source} has {count:,} columns, past the limit of {MAX_COLUMNS:,}.")


def build_column_error(source: str, name: str, names: list[str]) -> FileError:
    listed = ", ".join(map(normalize_text, names[:30])) + ", ..." * (len(names) > 30)
    return FileError(f"{source} has no column {name!r}. It has: {listed[:1000] or 'nothing'}.")
