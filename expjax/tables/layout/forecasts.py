"""The columns that hold forecasts, and each row's model and level or class."""

import numpy as np

from ..errors import FileError
from ..read.cells import is_blank, normalize_name
from ..read.column import Column
from ..read.numbers import NumberParser
from ..read.table import Table
from .experts import find_non_experts, is_identifier, is_row_index
from .labels import find_indices, match_labels
from .levels import ValueColumn, round_levels, split_quantile_columns
from .options import Layout
from .pivot import RowIndex, encode_names
from .roles import Roles


def read_candidates(parser: NumberParser, roles: Roles, layout: Layout) -> dict[Column, np.ndarray]:
    """The columns that may hold forecasts."""
    if roles.value:
        return {roles.value: parser.parse_column(roles.value)}
    if layout.experts is not None and not roles.model:
        present = [column.key for column in parser.table.columns]
        names = match_labels([*map(normalize_name, layout.experts)], present)
        columns = list(map(parser.table.get_column, names))
        if roles.outcome in columns:
            raise FileError(f"The outcome {layout.outcome!r} cannot also be an expert.")
        return {column: parser.parse_column(column) for column in columns}
    values = {}
    for column in filter(parser.is_numeric, roles.others):
        try:
            values[column] = parser.parse_column(column)
        except FileError:
            if not (is_identifier(column) or is_row_index(column) or column.is_index):
                raise
    return values


def index_entries(
    parser: NumberParser, roles: Roles, layout: Layout, has_forecast: np.ndarray
) -> tuple[RowIndex, list[str]]:
    """Each row's model, and its level or class, and all the classes. Rounds are not yet set."""
    table, classes = parser.table, list(layout.known_classes)
    index = RowIndex(np.empty(0, int), 0, None, None, [])
    if roles.model:
        is_blank_label = np.array(list(map(is_blank, roles.model.cells.labels)))
        is_named = has_forecast | ~is_blank_label[roles.model.cells.codes]
        index = index._replace(models=encode_names(table, roles.model, is_named))
    if roles.category:
        codes, labels = encode_names(table, roles.category, has_forecast)
        labels = match_labels(labels, classes)
        classes = sorted({*classes, *labels}, key=normalize_name)
        entries = np.r_[find_indices(labels, classes), -1][codes]
        index = index._replace(entries=entries, entry_labels=classes)
    elif roles.level:
        levels = round_levels(parser.parse_column(roles.level))
        is_valid = (levels > 0) & (levels < 1)
        for row in np.flatnonzero(has_forecast & ~is_valid)[:1]:
            raise table.build_error(row, roles.level.name, "a level lies strictly between 0 and 1.")
        if layout.levels is not None:
            is_valid &= np.isin(levels, round_levels(layout.levels))
        labels = np.unique(levels[is_valid])
        entries = np.where(is_valid, np.searchsorted(labels, levels), -1)
        index = index._replace(entries=entries, entry_labels=labels.tolist())
    return index, classes


def select_forecasts(
    table: Table,
    roles: Roles,
    layout: Layout,
    values: dict[Column, np.ndarray],
    outcomes: np.ndarray,
) -> tuple[list[list[ValueColumn]], dict[Column, str]]:
    """The columns of each panel, and the reason for each numeric column that is in none."""
    if roles.value:
        return [[ValueColumn(roles.value, values[roles.value])]], {}
    is_selected = layout.experts is not None and not roles.model
    known = set(layout.known_experts)
    keys = match_labels([column.key for column in values], layout.known_experts)
    known |= {column.key for column, key in zip(values, keys, strict=True) if key in known}
    reasons = {c: "as in earlier files" for c in values if c.key in layout.known_non_experts}
    reasons, quantiles = {} if is_selected else reasons, []
    # Without `levels`, columns that the user or a job of format 1 names are point forecasts.
    if not roles.level and (layout.levels or not (is_selected or layout.is_format_1)):
        unknown = {c: x for c, x in values.items() if layout.levels or c.key not in known}
        quantiles, bounds = split_quantile_columns(unknown, layout.levels)
        reasons |= dict.fromkeys(bounds, "a bound of an interval")
    taken = {entry.column for entry in quantiles} | reasons.keys()
    points = {column: numbers for column, numbers in values.items() if column not in taken}
    if layout.levels and not roles.level and (quantiles or len(layout.levels) > 1):
        present_levels = {entry.level for entry in quantiles}
        for level in (
            x for x in round_levels(layout.levels) if x not in present_levels and not known
        ):
            raise FileError(
                f"{table.name} has no column at the level {level}. Name each by its expert and "
                f"level, as in gam_{level}."
            )
        return [quantiles], reasons | dict.fromkeys(points, "of no level that was asked for")
    if not is_selected:
        # A model that has quantiles is a forecaster.
        known |= {normalize_name(entry.model or "") for entry in quantiles} - {""}
        reasons |= find_non_experts(table, points, outcomes, known)
    columns = [ValueColumn(c, x, c.name) for c, x in points.items() if c not in reasons]
    if roles.model and quantiles:
        columns = [x for x in columns if x.column.key in ("mean", "median", "point")][:1]
    return [part for part in (columns, quantiles) if part] or [[]], reasons
