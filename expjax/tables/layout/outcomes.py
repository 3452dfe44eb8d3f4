"""Outcomes by series, time and key: from a table's own rows, or from a separate table."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..read.cells import is_blank, normalize_name, quote_cell
from ..read.column import Cells, Column
from ..read.numbers import NumberParser
from ..read.table import Table, select_columns
from .groups import find_rows, group_rows, take_or_nan
from .labels import encode_labels, find_indices, match_labels
from .options import Layout
from .panel import Panel
from .pivot import scatter_values
from .roles import Roles
from .times import find_time_columns, read_times


class Observations(NamedTuple):
    """Known outcomes. `outcomes` holds indices into `classes` if there are any."""

    series: Cells
    keys: Cells
    times: np.ndarray
    outcomes: np.ndarray
    classes: list[str]

    def look_up_rows(
        self, series: Cells, keys: Cells, times: np.ndarray, classes: list[str]
    ) -> np.ndarray:
        """The outcome of each of these rows, or NaN."""
        codes = [
            find_indices(match_labels(own.labels, other.labels), other.labels)[own.codes]
            for own, other in ((self.series, series), (self.keys, keys))
        ]
        outcomes = convert_class_indices(self.outcomes, self.classes, classes)
        rows = find_rows([series.codes, keys.codes, times], [*codes, self.times])
        return take_or_nan(outcomes, rows)

    def look_up_rounds(self, panel: Panel) -> np.ndarray:
        series, keys = Cells(panel.series, panel.series_names), Cells(panel.keys, panel.key_names)
        return self.look_up_rows(series, keys, panel.times, panel.classes)


def select_observations(observations: Observations, is_selected: np.ndarray) -> Observations:
    series, keys, times, outcomes, classes = observations
    rows = np.flatnonzero(is_selected & ~np.isnan(outcomes))
    series, keys = (each._replace(codes=each.codes[rows]) for each in (series, keys))
    return Observations(series, keys, times[rows], outcomes[rows], classes)


def convert_class_indices(indices: np.ndarray, old: list[str], new: list[str]) -> np.ndarray:
    if not old or old == new:
        return indices
    positions = find_indices([*map(normalize_name, old)], [*map(normalize_name, new)])
    return take_or_nan(positions, np.nan_to_num(indices, nan=-1).astype(int))


def read_outcomes(parser: NumberParser, column: Column, classes: list[str]) -> np.ndarray:
    if not classes:
        return parser.parse_column(column)
    codes, labels = column.cells
    indices = find_indices([*map(normalize_name, labels)], [*map(normalize_name, classes)])
    for code in (code for code in np.flatnonzero(indices < 0) if not is_blank(labels[code])):
        cause = f"{quote_cell(labels[code])} is none of the classes {', '.join(classes)}."
        raise parser.table.build_error(column.cells.find_row(code), column.name, cause)
    return np.where(indices < 0, np.nan, indices)[codes]


def read_truth(
    truth: Table, table: Table, roles: Roles, layout: Layout, classes: list[str]
) -> Observations:
    """The outcomes in `truth`, whose columns are named like those of `table`."""
    import pyarrow as pa

    def find_counterpart(column: Column) -> Column:
        for counterpart in select_columns(truth.columns, [column.key]):
            return counterpart
        if len(column.cells.labels) > 1:
            raise FileError(
                f"{truth.name} has no column {column.name!r}, which tells the outcomes of "
                f"{table.name} apart."
            )
        return Column(column.name, pa.repeat(column.cells.labels[0], len(truth.lines)))

    # Other targets' outcomes may be of another type.
    for column in roles.series:
        codes, labels = encode_labels(truth, [find_counterpart(column)])
        used = encode_labels(table, [column]).labels
        is_used = (find_indices(match_labels(labels, used), used) >= 0)[codes]
        if column.key.startswith("target") and is_used.any():
            truth = truth.take(np.flatnonzero(is_used))
    parser, outcome = NumberParser(truth, layout.decimal), truth.get_column(layout.outcome)
    series, keys = ([*map(find_counterpart, each)] for each in (roles.series, roles.key))
    time = select_columns(truth.columns, [column.key for column in roles.time])
    if len(time) < len(roles.time):
        taken = {outcome, *series, *keys, *select_columns(truth.columns, ["as of"])}
        time = find_time_columns(parser, [each for each in truth.columns if each not in taken])
    if not time:
        raise FileError(f"{truth.name} and {table.name} each need a column of the outcomes' times.")
    outcomes = read_outcomes(parser, outcome, classes)
    times = read_times(parser, time, layout.date_order, ~np.isnan(outcomes), layout.is_format_1)
    if times.ambiguity:
        raise times.ambiguity
    labels = [encode_labels(truth, each) for each in (series, keys)]
    first_rows, groups = group_rows(*(each.codes for each in labels), times.values)
    scatter_values(truth, outcome, outcomes, groups, np.empty(len(first_rows)))
    observations = Observations(labels[0], labels[1], times.values, outcomes, classes)
    return select_observations(observations, np.ones(len(outcomes), bool))


def share_outcomes(panel: Panel) -> Panel:
    """Rounds that differ only in their cutoff have one outcome, which some may leave blank."""
    is_known = ~np.isnan(panel.outcomes)
    if is_known.all() or np.isnan(panel.cutoffs).all() & np.isnan(panel.horizons).all():
        return panel
    arrays = panel.series, panel.keys, panel.times
    rows = find_rows([x[~is_known] for x in arrays], [x[is_known] for x in arrays])
    outcomes = panel.outcomes.copy()
    outcomes[~is_known] = take_or_nan(panel.outcomes[is_known], rows)
    return dataclasses.replace(panel, outcomes=outcomes)
