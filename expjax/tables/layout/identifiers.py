"""What tells a table's rows apart, and orders them, beyond the columns that were named."""

import numpy as np

from ..errors import FileError
from ..read.column import Cells, Column
from ..read.numbers import NumberParser
from ..read.table import Table
from .experts import is_counter, is_identifier, is_row_index
from .groups import count_groups, group_rows
from .options import Layout
from .roles import Roles


def is_label_column(parser: NumberParser, column: Column) -> bool:
    """Whether it holds text or integers, and so could name rows."""
    if not parser.is_numeric(column):
        return True
    return column.floats is None or not np.nansum(column.floats % 1)


def add_identifiers(
    roles: Roles,
    layout: Layout,
    identity: list[np.ndarray],
    is_round: np.ndarray,
    candidates: list[Column],
) -> None:
    """Gives a role to each of `candidates` that tells apart rows that would otherwise repeat.

    `identity` has the times of the rows at `is_round`, and then what else tells them apart.
    """
    is_timed = not np.isnan(identity[0]).all()
    if layout.key is not None or not (is_timed or layout.is_job):
        return
    # A row counter may start again in each file, so without a time an identifier is required.
    candidates = [c for c in candidates if is_identifier(c) or (is_timed and not is_row_index(c))]
    arrays = identity + [column.cells.codes[is_round] for column in roles.series]
    first_rows, groups = group_rows(*arrays)
    for column in sorted(candidates, key=lambda column: not is_identifier(column)):
        if len(first_rows) == len(groups) and (is_timed or roles.key):
            break
        codes = column.cells.codes[is_round]
        if count_groups(groups, codes) == len(first_rows) and is_timed:
            continue
        first_rows, groups = group_rows(groups, codes)
        # In a long table, a label that recurs over time names a series.
        is_recurring = count_groups(codes, arrays[0]) >= 2 * len(column.cells.labels)
        is_series = roles.model and layout.series is None and is_recurring
        (roles.series if is_series else roles.key).append(column)
        roles.remove_from_other_columns([column])


def order_rows(
    table: Table,
    roles: Roles,
    values: dict[Column, np.ndarray],
    reasons: dict[Column, str],
    keys: Cells,
    notes: list[str],
) -> np.ndarray:
    """For a table with no time: numbers that stand for it."""
    if (roles.model or roles.level) and not roles.key:
        raise FileError(f"A long table needs a time: name it with {table.format_option('time')}.")
    counters = [c for c in reasons if reasons[c] == "a counter" and is_counter(values[c])]
    order = (
        f"the order of {counters[0].name!r}" if counters and not roles.key else "the given order"
    )
    notes.append(f"No time column: the rows are in {order}.")
    if roles.key:
        return group_rows(keys.codes)[1].astype(float)
    return values[counters[0]] if counters else np.arange(float(len(table.lines)))
