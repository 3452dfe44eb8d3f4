"""The combined forecasts and their weights, as columns beside a table's own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..layout.groups import group_rows, take_or_nan
from ..layout.labels import find_indices
from ..layout.panel import Panel
from ..layout.parsing import ParsedTable
from ..read.column import Column
from .scores import Results


class Issued(NamedTuple):
    """For the rounds of a table, in its own order. `panel` supplies only the names."""

    panel: Panel
    predictions: np.ndarray
    weights: np.ndarray
    bounds: dict[str, np.ndarray]


def select_issued_forecasts(results: Results, rounds: np.ndarray) -> Issued:
    """The index −1 gives NaN."""
    predictions, weights = (take_or_nan(x, rounds) for x in (results.predictions, results.weights))
    return Issued(results.panel, predictions, weights, results.get_bound_columns(rounds))


class OutputRows(NamedTuple):
    # The rows of the table that the output follows, and the columns that name them.
    rows: np.ndarray
    identifiers: list[Column]
    outcomes: np.ndarray
    predictions: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]


def get_identifier_columns(parsed: ParsedTable) -> list[Column]:
    """Those that name a row of the output."""
    roles = parsed.roles
    return roles.get_identifier_columns() + (
        [] if roles.model or not roles.level else [roles.level]
    )


def build_output_rows(parsed: ParsedTable, issued: Sequence[Issued], is_sorted: bool) -> OutputRows:
    """A row for each round of a long table, and for each row of a wide one.

    With `is_sorted`, they are in order of series and time, and repeated rows are left out.
    """
    index, roles, panel = parsed.row_index, parsed.roles, parsed.panels[0]
    entries = None if roles.model else index.entries
    rows = parsed.first_rows if roles.model else np.arange(len(index.rounds))
    if is_sorted:
        if entries is None:
            rows = parsed.first_rows
        else:
            rows = group_rows(index.rounds, entries)[0]
            rows = rows[index.rounds[rows] >= 0]
        ranks = panel.compute_order().argsort()
        rows = rows[ranks[index.rounds[rows]].argsort(stable=True)]
    rounds, prediction_columns, weight_columns = index.rounds[rows], {}, {}
    for names, *arrays, bounds in issued:
        predictions, weights = (take_or_nan(array, rounds) for array in arrays)
        if entries is not None and predictions.ndim > 1:
            levels = np.r_[find_indices(index.entry_labels, names.levels), -1][entries[rows]]
            positions = np.arange(len(rows))
            predictions = np.where(levels < 0, np.nan, predictions[positions, levels])
            weights = weights[positions, :, levels] if weights.ndim > 2 else weights
        elif len(issued) > 1 and len(names.levels) == 1:
            predictions, weights = predictions[:, None], weights[:, :, None]
        prediction_columns |= names.get_prediction_columns(predictions)
        prediction_columns |= {name: take_or_nan(x, rounds) for name, x in bounds.items()}
        weight_columns |= names.get_weight_columns(weights)
    outcomes, identifiers = take_or_nan(panel.outcomes, rounds), get_identifier_columns(parsed)
    return OutputRows(rows, identifiers, outcomes, prediction_columns, weight_columns)
