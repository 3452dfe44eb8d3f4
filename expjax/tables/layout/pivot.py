"""A table's columns of forecasts as advice of shape [rounds, experts, ...]."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..read.cells import normalize_name, quote_cell
from ..read.column import Cells, Column
from ..read.table import Table
from .labels import encode_labels, find_indices
from .levels import ValueColumn

# A sparse long table may expand to this many entries, or to this multiple of its cells.
_MAX_ENTRIES, _MAX_EXPANSION = 2 * 10**7, 50


class RowIndex(NamedTuple):
    """Where each row of a table goes. A row whose round is −1 holds only an outcome."""

    rounds: np.ndarray
    round_count: int
    # From the columns of models, and of levels or classes, if the table has them.
    models: Cells | None
    entries: np.ndarray | None
    entry_labels: Sequence[float] | Sequence[str]


class RowConflictError(FileError):
    """Two rows give different values for one round."""


def encode_names(table: Table, column: Column, is_required: np.ndarray) -> Cells:
    """Its distinct names, sorted, whatever their case and spacing. Other rows get the code −1."""
    codes, spellings = encode_labels(table, [column])
    for row in np.flatnonzero(is_required & (codes == 0) & (spellings[0] == ""))[:1]:
        raise table.build_error(row, column.name, "it is blank.")
    keys = list(map(normalize_name, spellings))
    names = {keys[code]: spellings[code] for code in np.unique(codes[is_required])[::-1]}
    return Cells(find_indices(keys, sorted(names))[codes], [names[key] for key in sorted(names)])


def pivot_advice(
    table: Table, index: RowIndex, columns: Sequence[ValueColumn], selection: Sequence[str] | None
) -> tuple[list[str], list[float], np.ndarray]:
    """The experts, the levels that the columns' names give, and advice with an axis of entries."""
    names = {normalize_name(each.model or ""): each.model or "forecast" for each in columns[::-1]}
    keys = list(dict.fromkeys(normalize_name(each.model or "") for each in columns))
    experts = index.models.labels if index.models else [names[key] for key in keys]
    expert_indices = {key: position for position, key in enumerate(keys)}
    levels = sorted({each.level for each in columns if each.level is not None})
    shape = len(experts), max(len(levels or index.entry_labels), 1), index.round_count
    limit = max(_MAX_ENTRIES, _MAX_EXPANSION * len(columns) * len(index.rounds))
    if math.prod(shape) > limit:
        raise FileError(
            f"{table.name} has {shape[0]:,} experts, {shape[1]:,} levels or classes and "
            f"{shape[2]:,} rounds, which is past the limit of {limit:,} forecasts."
        )
    advice = np.full(shape, np.nan)
    is_identity = np.array_equal(index.rounds, np.arange(index.round_count))
    for column, values, model, level in columns:
        expert = index.models.codes if index.models else expert_indices[normalize_name(model or "")]
        entry = index.entries if level is None else levels.index(level)
        offsets = (expert * shape[1] + (0 if entry is None else entry)) * shape[2]
        if is_identity and np.ndim(offsets) == 0:
            advice.reshape(-1)[offsets : offsets + shape[2]] = values
        else:
            targets = np.where((index.rounds < 0) | (offsets < 0), -1, offsets + index.rounds)
            scatter_values(table, column, values, targets, advice.reshape(-1))
    advice = advice.transpose(2, 0, 1)
    if index.models and selection is not None:
        positions = find_indices([*map(normalize_name, selection)], [*map(normalize_name, experts)])
        for absent in np.flatnonzero(positions < 0)[:1]:
            raise FileError(
                f"There is no model {selection[int(absent)]!r}. There are: {', '.join(experts)}."
            )
        kept = list(dict.fromkeys(positions.tolist()))
        experts, advice = [experts[position] for position in kept], advice[:, kept]
    return experts, levels, advice


def scatter_values(
    table: Table,
    column: Column,
    values: np.ndarray,
    targets: np.ndarray,
    output: np.ndarray,
    hint: str = "",
) -> None:
    """Sets `output[targets] = values`, but for NaN and −1. Rows of one target must agree."""
    rows = np.flatnonzero(~np.isnan(values) & (targets >= 0))
    output[targets[rows[::-1]]] = values[rows[::-1]]
    is_different = ~np.isclose(output[targets[rows]], values[rows], rtol=1e-12, atol=0)
    for row in rows[is_different][:1]:
        first_row = rows[np.argmax(targets[rows] == targets[row])]
        series, key, cutoff = map(table.format_option, ("series", "key", "cutoff"))
        error = table.build_error(
            row,
            column.name,
            f"{quote_cell(column.get_text(row))} conflicts with "
            f"{quote_cell(column.get_text(first_row))} in {table.locate_row(first_row)}, which has "
            f"the same time and identifiers. Remove one of the rows, or name the column that tells "
            f"them apart, with {series}, {key} or {cutoff}.{hint}",
        )
        raise RowConflictError(*error.args)
