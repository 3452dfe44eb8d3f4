"""Names of series, keys and models: encoding them, and matching them between files."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import FileError
from ..read.cells import normalize_name, normalize_text, quote_cell
from ..read.column import Cells, Column
from ..read.table import MAX_NAME_LENGTH, Table
from .groups import group_rows

_SEPARATOR = " / "
_INTEGER = re.compile(r"(?:^|(?<= / ))(-?)0*(\d+)(?:\.0+)?(?=$| / )")
_ROUNDED_INTEGER = re.compile(r"(?:^| / )\d([.,]\d+)?e\+\d\d(?:$| / )", re.IGNORECASE)


def encode_labels(table: Table, columns: Sequence[Column]) -> Cells:
    """Each row's cells in `columns` as one label. The labels are sorted."""
    if not columns:
        return Cells(np.zeros(len(table.lines), int), [""])
    for column in columns:
        for code, label in enumerate(column.cells.labels):
            if len(label) > MAX_NAME_LENGTH:
                cause = f"{quote_cell(label)} is past the limit of {MAX_NAME_LENGTH:,} characters."
                raise table.build_error(column.cells.find_row(code), column.name, cause)
    first_rows, groups = group_rows(*(column.cells.codes for column in columns))
    parts = zip(*(column.cells.get_texts(first_rows) for column in columns), strict=True)
    labels = [_SEPARATOR.join(map(normalize_text, each)) for each in parts]
    names = sorted(set(labels))
    return Cells(find_indices(labels, names)[groups], names)


def find_indices(labels: Sequence[object], names: Sequence[object]) -> np.ndarray:
    """The index of each label in `names`, or −1."""
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices.get(label, -1) for label in labels], int)


def match_labels(labels: Sequence[str], known_labels: Sequence[str]) -> list[str]:
    """Each label in its known spelling. A spreadsheet turns 007 into 7, and pandas into 7.0."""
    known, present = set(known_labels), set(labels)
    if present <= known or not known:
        return list(labels)
    spellings: dict[str, list[str]] = {}
    for label in known:
        spellings.setdefault(_canonicalize_label(label), []).append(label)

    def match_label(label: str) -> str:
        if label in known:
            return label
        candidates = sorted(spellings.get(_canonicalize_label(label), ()))
        # Two spellings in one file are two labels.
        if len(candidates) == 1:
            return label if candidates[0] in present else candidates[0]
        if candidates or _ROUNDED_INTEGER.search(label):
            meaning = " or ".join(map(repr, candidates)) or "one that a spreadsheet has rounded"
            raise FileError(f"The identifier {label!r} may be {meaning}. Write it in full.")
        return label

    matches = list(map(match_label, labels))
    if len(set(matches)) < len(present):
        ambiguous = [a for a, b in zip(labels, matches, strict=True) if matches.count(b) > 1]
        raise FileError(f"The identifiers {ambiguous[:2]} may be the same. Write them in full.")
    return matches


def _canonicalize_label(label: str) -> str:
    return _INTEGER.sub(r"\1\2", normalize_name(label))
