"""From a table's columns to panels of rounds."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..errors import FileError
from ..read.cells import normalize_name
from ..read.column import Column
from ..read.numbers import NumberParser
from ..read.table import Table, select_columns
from .cutoffs import read_timing
from .forecasts import index_entries, read_candidates, select_forecasts
from .groups import group_rows
from .identifiers import add_identifiers, is_label_column, order_rows
from .labels import encode_labels
from .levels import ValueColumn
from .options import Layout
from .outcomes import Observations, read_outcomes, read_truth, select_observations, share_outcomes
from .panel import Panel
from .pivot import RowConflictError, RowIndex, pivot_advice, scatter_values
from .roles import Roles, assign_roles, select_output_type

_MIN_BATCHED_FRACTION = 0.75


class ParsedTable(NamedTuple):
    table: Table
    roles: Roles
    # The options, with what the table showed of its output type, decimal mark and dates.
    layout: Layout
    # One panel, or one of point forecasts and one of quantiles. They have the same rounds.
    panels: list[Panel]
    row_index: RowIndex
    # The first row of each round.
    first_rows: np.ndarray
    # Outcomes that no round of the table holds, but that a job's earlier rounds may await.
    observations: list[Observations]
    non_experts: list[Column]
    # Set if it is unknown whether the dates have the day first.
    ambiguity: FileError | None
    notes: list[str]


def parse_table(table: Table, layout: Layout, truth: Table | None = None) -> ParsedTable:
    """The rounds are in the order of their first rows."""
    table, layout = select_output_type(table, layout)
    parser, notes = NumberParser(table, layout.decimal), list(table.notes)
    roles = assign_roles(parser, layout, truth is not None)
    values = read_candidates(parser, roles, layout)
    has_forecast = np.zeros(len(table.lines), bool)
    for numbers in values.values():
        has_forecast |= ~np.isnan(numbers)
    times, cutoffs, horizons = read_timing(parser, roles, layout, has_forecast)
    layout = dataclasses.replace(layout, decimal=parser.decimal, date_order=times.order)
    if times.ambiguity and (truth or layout.horizon or roles.cutoff or roles.horizon):
        raise times.ambiguity
    index, classes = index_entries(parser, roles, layout, has_forecast)
    index_arrays = [
        x for x in (index.entries, index.models and index.models.codes) if x is not None
    ]

    # Where rows have cutoffs or models, one that has none only gives an outcome.
    has_cutoff_option = any(x and isinstance(x, str) for x in (layout.cutoff, layout.horizon))
    is_round = has_forecast | ~np.isnan(cutoffs) | ~np.isnan(horizons)
    is_round |= not (roles.cutoff or roles.horizon or has_cutoff_option)
    if index.models and not layout.is_job:
        is_round &= index.models.codes >= 0
    identity = [x[is_round] for x in (times.values, cutoffs, horizons, *index_arrays)]

    outcomes, observations = _read_own_outcomes(parser, roles, layout, index, classes), []
    if truth:
        shared = select_columns(roles.others, [column.key for column in truth.columns])
        add_identifiers(roles, layout, identity, is_round, [c for c in shared if c not in values])
        observations.append(read_truth(truth, table, roles, layout, classes))
        series, keys = (encode_labels(table, each) for each in (roles.series, roles.key))
        observed = observations[0].look_up_rows(series, keys, times.values, classes)
        notes.append(f"Rows with an outcome in {truth.name}: {np.isfinite(observed).sum():,}.")
        outcomes = np.where(np.isnan(observed), outcomes, observed)

    parts, reasons = select_forecasts(table, roles, layout, values, outcomes)
    roles.remove_from_other_columns(entry.column for part in parts for entry in part)
    if roles.model and not roles.value and len(parts[0]) > 1 and parts[0][0].level is None:
        # Several columns of forecasts make it a wide table, in which the models' names are labels.
        return parse_table(table, dataclasses.replace(layout, model=""), truth)
    if not truth:
        candidates = [c for c in roles.others if is_label_column(parser, c)]
        add_identifiers(roles, layout, identity, is_round, candidates)
    if unused := [(c.name, reasons.get(c)) for c in roles.others if c.name]:
        listed = (f"{name!r} ({reason})" if reason else repr(name) for name, reason in unused)
        notes.append(f"Columns that are not taken as experts: {', '.join(listed)}.")
    if not any(parts) and not layout.known_experts:
        raise FileError(f"{table.name} has no column of forecasts. {' '.join(notes)}")

    series, keys = (encode_labels(table, each) for each in (roles.series, roles.key))
    if np.isnan(times.values).all():
        times = times._replace(values=order_rows(table, roles, values, reasons, keys, notes))
    if series.labels[0] == "" and len(series.labels) > 1:
        blank_rows = np.flatnonzero((series.codes == 0) & is_round)
        notes += table.format_count("Rows with a blank series, combined as one more", blank_rows)
    own = Observations(series, keys, times.values, outcomes, classes)
    observations.append(select_observations(own, ~is_round))
    rows = Panel(
        *([], [], classes, series.labels, keys.labels, np.empty((len(outcomes), 0)), outcomes),
        *(series.codes, keys.codes, times.values, cutoffs, horizons, times.days),
    )
    parsed = ParsedTable(
        table,
        roles,
        layout,
        [],
        index,
        np.empty(0, int),
        observations,
        [*reasons],
        times.ambiguity,
        notes,
    )
    try:
        parsed = _build_panels(parsed, rows, is_round, parts, is_pooled=False)
    except RowConflictError:
        has_identity = roles.model or roles.level or layout.key or truth or len(table.sources) > 1
        if layout.is_job or has_identity or not _has_batches(rows):
            raise
        parsed = _build_panels(parsed, rows, is_round, parts, is_pooled=True)
        notes.append("No column tells apart the rows of one time, so each is a separate round.")
    if len(table.sources) == 1 or roles.model:
        is_round[group_rows(parsed.row_index.rounds, *index_arrays)[0]] = False
        notes += table.format_count("Repeated rows, learned once", np.flatnonzero(is_round))
    return parsed


def _read_own_outcomes(
    parser: NumberParser, roles: Roles, layout: Layout, index: RowIndex, classes: list[str]
) -> np.ndarray:
    """NaN in the rows of models that `layout.experts` leaves out."""
    if not roles.outcome:
        return np.full(len(parser.table.lines), np.nan)
    outcomes = read_outcomes(parser, roles.outcome, classes)
    if not index.models or layout.experts is None:
        return outcomes
    selection = set(map(normalize_name, layout.experts))
    is_selected = np.array(
        [normalize_name(name) in selection for name in index.models.labels] + [True]
    )
    return np.where(is_selected[index.models.codes], outcomes, np.nan)


def _has_batches(rows: Panel) -> bool:
    """Whether most times have several rows. A few repeated times are a mistake."""
    _, groups = group_rows(*rows.get_identity())
    return bool(
        groups.max() > 0 and (np.bincount(groups)[groups] > 1).mean() > _MIN_BATCHED_FRACTION
    )


def _build_panels(
    parsed: ParsedTable,
    rows: Panel,
    is_round: np.ndarray,
    parts: list[list[ValueColumn]],
    is_pooled: bool,
) -> ParsedTable:
    """`rows` has a round for each row of the table. If `is_pooled`, only equal rows are merged."""
    table, roles, rounds = parsed.table, parsed.roles, np.full(len(rows), -1)
    values = [rows.outcomes, *(entry.values for part in parts for entry in part)] * is_pooled
    first, rounds[is_round] = group_rows(*(x[is_round] for x in (*rows.get_identity(), *values)))
    first_rows, outcomes = np.flatnonzero(is_round)[first], np.full(len(first), np.nan)
    hint = ""
    if roles.model:
        hint = (
            f" If each model forecasts an event of its own, name {roles.model.name!r} with "
            f"{table.format_option('key')}: they are then scored, but not combined."
        )
    scatter_values(table, roles.outcome or table.columns[0], rows.outcomes, rounds, outcomes, hint)
    empty = rows.take(first_rows)
    if len(parsed.observations[-1].times):
        observed = parsed.observations[-1].look_up_rounds(empty)
        outcomes = np.where(np.isnan(outcomes), observed, outcomes)
    empty = dataclasses.replace(empty, outcomes=outcomes)
    empty = empty if is_pooled else share_outcomes(empty)
    index = parsed.row_index._replace(rounds=rounds, round_count=len(first))
    panels = [_fill_panel(table, empty, index, part, parsed.layout) for part in parts]
    return parsed._replace(panels=panels, row_index=index, first_rows=first_rows)


def _fill_panel(
    table: Table, empty: Panel, index: RowIndex, columns: list[ValueColumn], layout: Layout
) -> Panel:
    if index.entries is not None:
        index = index._replace(rounds=np.where(index.entries < 0, -1, index.rounds))
    experts, levels, advice = pivot_advice(table, index, columns, layout.experts)
    if empty.classes:
        # A model need not list the classes that it rules out.
        advice = np.where(np.isnan(advice) & ~np.isnan(advice).all(2, keepdims=True), 0, advice)
        return dataclasses.replace(empty, experts=experts, advice=advice)
    levels = levels or list(map(float, index.entry_labels or layout.levels or ()))
    advice = advice if advice.shape[2] > 1 else advice[:, :, 0]
    return dataclasses.replace(empty, experts=experts, levels=levels, advice=advice)
