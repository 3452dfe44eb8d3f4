"""Text and numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

# Longer text is no number or date. The limit also bounds the time of the regular expressions.
MAX_VALUE_LENGTH = 100
_BLANKS = {"", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_SIGNS = str.maketrans("−’", "-'")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}((?P<group>[.,' ])\d{3})+(?P<fraction>[.,]\d+)?")


def normalize_text(cell: str) -> str:
    """In NFC, without surplus white space or a byte-order mark left by concatenating files."""
    cell = unicodedata.normalize("NFC", cell)
    return " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split())


def normalize_value(cell: str) -> str:
    """For parsing: also without case, full-width digits or a spreadsheet's leading apostrophe."""
    cell = unicodedata.normalize("NFKC", normalize_text(cell))
    return cell.casefold().lstrip("'").translate(_SIGNS)


def normalize_name(name: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(normalize_value(name).replace("_", " ").split())


def is_blank(cell: str) -> bool:
    return normalize_value(cell) in _BLANKS


def quote_cell(cell: str) -> str:
    """For a message, so truncated."""
    return repr(cell[:MAX_VALUE_LENGTH]) + "..." * (len(cell) > MAX_VALUE_LENGTH)


def parse_numbers(columns: Sequence[Sequence[str]]) -> np.ndarray:
    """[rows, columns], with NaN for what is no number.

    In "1,234" or "1.234" the mark is a decimal one, unless the other cells use the other mark.
    """
    texts = {cell: normalize_value(cell) for cell in set().union(*columns)}
    unambiguous = [t for t in texts.values() if _NUMBER.fullmatch(t) and not _GROUPED.fullmatch(t)]
    commas, points = (sum(mark in text for text in unambiguous) for mark in ",.")
    grouping = "," if points > commas else "." if commas > points else ""
    values = {cell: parse_number(text, grouping) for cell, text in texts.items()}
    return np.array([list(map(values.__getitem__, column)) for column in columns], float).T


def parse_number(text: str, grouping: str) -> float:
    """Of a normalised value, or NaN. `grouping` is the thousands separator, if it is known."""
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped["group"] in f"' {grouping}" or grouped["fraction"]):
        if grouped["group"] in (grouped["fraction"] or ""):
            return math.nan
        text = text.replace(grouped["group"], "")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
