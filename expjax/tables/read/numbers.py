"""Which columns of a table hold numbers, and what those numbers are."""

import math
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from .cells import is_blank, normalize_value, parse_number, quote_cell
from .column import Column
from .table import Table

Decimal = Literal[".", ","]
_BOOLEANS = {"false": 0.0, "true": 1.0}
_OTHER_MARK: dict[Decimal, Decimal] = {".": ",", ",": "."}
# A mark is a decimal one if it cannot be grouping thousands, or if the other mark is.
_DECIMAL_EVIDENCE: dict[Decimal, re.Pattern[str]] = {
    mark: re.compile(
        rf"[{mark}](?:\d\d?(?![\d.,])|\d{{4}}|\d+[eE]|(?<=\d{{4}}.)\d|(?<=[{other}' ]\d{{3}}.)\d"
        rf"|(?<!\d.)\d|(?<=0.)(?<![\d.,]0.)\d)|[{other}]\d{{3}}[{other}]\d{{3}}"
    )
    for mark, other in _OTHER_MARK.items()
}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class NumberParser:
    """Parses columns under one convention for the decimal mark, unless a column shows its own."""

    def __init__(self, table: Table, decimal: Decimal | None) -> None:
        self.table = table
        self._sample_marks = {
            column: _find_decimal_marks(column.sample)
            for column in table.columns
            if _is_numeric(column)
        }
        marks = set().union(*self._sample_marks.values())
        self.decimal: Decimal | None = decimal or (marks.pop() if len(marks) == 1 else None)

    def is_numeric(self, column: Column) -> bool:
        return column in self._sample_marks

    def parse_column(self, column: Column) -> np.ndarray:
        """NaN for a blank. Any other word is an error."""
        has_points = "." in self._sample_marks.get(column, ()) or self.decimal == "."
        if column.floats is not None and (has_points or not column.is_text):
            return column.floats
        if not column.is_text:
            raise self.table.build_error(0, column.name, "it must hold numbers.")
        codes, labels = column.cells
        grouping = _OTHER_MARK[self._find_decimal_mark(column)]
        words = {} if self.is_numeric(column) else _BOOLEANS

        def parse_label(code: int, label: str) -> float:
            if grouping not in label and "_" not in label:
                try:
                    return float(label.replace(",", "."))
                except ValueError:
                    pass
            text = normalize_value(label)
            number = words.get(text, parse_number(text, grouping))
            if math.isnan(number) and not is_blank(label):
                cause = f"{quote_cell(label)} is not a number. Correct it, or leave it blank."
                raise self.table.build_error(column.cells.find_row(code), column.name, cause)
            return number

        return np.fromiter(map(parse_label, range(len(labels)), labels), float)[codes]

    def _find_decimal_mark(self, column: Column) -> Decimal:
        labels = column.cells.labels
        marks = _find_decimal_marks(labels)
        if decimal := (marks.pop() if len(marks) == 1 else self.decimal):
            return decimal
        # A thousands separator would be absent from small numbers.
        has_only_points = self.table.delimiter != ";" and not any("," in x for x in labels)
        is_consistent = self.table.delimiter == "," or all("." in x or is_blank(x) for x in labels)
        if has_only_points and is_consistent:
            return "."
        for code, label in enumerate(labels):
            if _AMBIGUOUS.fullmatch(normalize_value(label)):
                raise self.table.build_error(
                    column.cells.find_row(code),
                    column.name,
                    f"the mark in {label!r} may be a decimal one, or may group thousands. Say "
                    "which is the decimal mark, point or comma, with "
                    f"{self.table.format_option('decimal')}.",
                )
        return "."


def _find_decimal_marks(cells: Iterable[str]) -> set[Decimal]:
    text = "\n".join(cells)
    return {
        mark for mark, regex in _DECIMAL_EVIDENCE.items() if mark in text and regex.search(text)
    }


def _is_numeric(column: Column) -> bool:
    """Whether it has typed numbers, or a quarter of its first filled cells are numbers."""
    if not column.is_text:
        return column.floats is not None and not np.isnan(column.floats).all()
    count = 0
    for cell in column.sample:
        count += not all(math.isnan(parse_number(cell, mark)) for mark in ".,")
        if 4 * count >= len(column.sample):
            return True
    return False
