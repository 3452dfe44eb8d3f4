"""One column of a table, viewed as text, as numbers or as timestamps."""

import dataclasses
import datetime
import functools
from typing import Any, NamedTuple

import numpy as np

from .arrow import call_kernel, combine_chunks, convert_to_numpy, take_rows, try_cast
from .cells import MAX_VALUE_LENGTH, is_blank, normalize_name, normalize_value

_SAMPLE_SIZE = 100


class Cells(NamedTuple):
    """Dictionary-encoded text: row i holds `labels[codes[i]]`."""

    codes: np.ndarray
    labels: list[str]

    def get_texts(self, rows: Any = slice(None)) -> list[str]:
        return np.array(self.labels, object)[self.codes[rows]].tolist()

    def find_row(self, code: Any) -> int:
        return int(np.argmax(self.codes == code))


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    # An Arrow array. CSV files and workbooks give strings.
    array: Any
    # Whether it is part of a pandas index.
    is_index: bool = False

    @functools.cached_property
    def key(self) -> str:
        return normalize_name(self.name)

    @property
    def is_text(self) -> bool:
        return str(self.array.type).startswith(("string", "large_string", "dictionary"))

    @property
    def is_timestamp(self) -> bool:
        return str(self.array.type).startswith("timestamp")

    @functools.cached_property
    def cells(self) -> Cells:
        """The text of each cell, as it was written. A null is ""."""
        encoded = combine_chunks(call_kernel("dictionary_encode", self.array))
        values = encoded.dictionary.to_pylist()
        if self.is_timestamp and not self.array.type.tz:
            is_date = all(value.time() == datetime.time() for value in values)
            values = [value.date() for value in values] if is_date else values
        labels = values if self.is_text else list(map(_format_value, values))
        codes = convert_to_numpy(encoded.indices, len(labels)).astype(int)
        labels += [""] * bool(encoded.null_count)
        # A stored dictionary may have entries that no row uses.
        is_used = np.bincount(codes, minlength=len(labels)) > 0
        if is_used.all():
            return Cells(codes, labels)
        return Cells((is_used.cumsum() - 1)[codes], [labels[i] for i in np.flatnonzero(is_used)])

    @functools.cached_property
    def sample(self) -> list[str]:
        """The first cells that are not blank, normalised. Empty unless the column is text."""

        def select_values(cells: list[str | None]) -> list[str]:
            texts = (cell[: 2 * MAX_VALUE_LENGTH] for cell in cells if cell)
            return [normalize_value(text) for text in texts if not is_blank(text)]

        if not self.is_text:
            return []
        is_string = str(self.array.type).endswith("string")
        first_values = is_string and select_values(self.array[:_SAMPLE_SIZE].to_pylist())
        return first_values or select_values([*self.cells.labels[:_SAMPLE_SIZE]])

    @functools.cached_property
    def floats(self) -> np.ndarray | None:
        """None unless each cell is a typed number, a number in Python's syntax, empty or NA."""
        if not self.is_text:
            is_number = str(self.array.type).startswith(("int", "uint", "double", "bool", "null"))
            return convert_to_numpy(self.array) if is_number else None
        if not str(self.array.type).endswith("string"):
            return None
        array = try_cast(self.array, "float64")
        if array is None:
            options = {"pattern": "^(NA)?$", "replacement": "nan"}
            array = try_cast(call_kernel("replace_substring_regex", self.array, **options), "f8")
        return None if array is None else convert_to_numpy(array)

    @functools.cached_property
    def timestamps(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Microseconds in UTC and in local time, if it is typed so or is ISO text with no zone."""
        is_string = str(self.array.type).endswith("string")
        array = self.array if self.is_timestamp else None
        array = try_cast(self.array, "timestamp[us]") if is_string else array
        if array is None:
            return None
        local = call_kernel("local_timestamp", array) if array.type.tz else array
        return convert_to_numpy(array), convert_to_numpy(local)

    def get_text(self, row: Any) -> str:
        return self.cells.labels[self.cells.codes[row]]

    def take(self, rows: np.ndarray) -> "Column":
        return dataclasses.replace(self, array=take_rows(self.array, rows))


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return str(value)
