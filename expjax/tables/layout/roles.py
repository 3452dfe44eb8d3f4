"""The roles of a table's columns, as far as options and names decide them."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import FileError
from ..read.cells import normalize_name
from ..read.column import Column
from ..read.numbers import NumberParser
from ..read.table import Table, select_columns
from .labels import encode_labels
from .options import Layout
from .times import find_time_columns

USUAL_NAMES = {
    "model": ("model", "model id", "model name", "expert", "forecaster", "method"),
    "value": ("value", "forecast", "prediction", "predicted", "probability", "yhat"),
    "level": ("quantile level", "quantile", "level", "tau"),
    "category": ("class", "category", "predicted label"),
    "cutoff": (
        *("cutoff", "cutoff date", "forecast date", "origin date", "reference date"),
        *("forecast origin", "issue date", "issue time"),
    ),
    "horizon": ("horizon", "forecast horizon"),
}
_SERIES_NAMES = ("series", "series id", "unique id", "item id")
_LONG_SERIES_NAMES = ("location", "target", "target type", "target variable")
# The hubverse output types that can be combined, in order of preference, each with the role of
# the column `output_type_id`.
_OUTPUT_TYPES = {"quantile": "level", "mean": None, "median": None, "pmf": "category"}


@dataclasses.dataclass
class Roles:
    time: list[Column] = dataclasses.field(default_factory=list)
    series: list[Column] = dataclasses.field(default_factory=list)
    key: list[Column] = dataclasses.field(default_factory=list)
    outcome: Column | None = None
    cutoff: Column | None = None
    horizon: Column | None = None
    model: Column | None = None
    value: Column | None = None
    level: Column | None = None
    category: Column | None = None
    # The columns that have none of these roles and are not ignored.
    others: list[Column] = dataclasses.field(default_factory=list)

    def get_identifier_columns(self) -> list[Column]:
        """Those that name a round."""
        columns = *self.time, self.cutoff, self.horizon, *self.series, *self.key
        return list(dict.fromkeys(filter(None, columns)))

    def remove_from_other_columns(self, columns: Iterable[Column | None]) -> None:
        taken = set(columns)
        self.others = [column for column in self.others if column not in taken]


def select_output_type(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """Of a hubverse table, the rows of one output type, and the layout that reads them."""
    columns = select_columns(table.columns, ["output type", "output type id"])
    if len(columns) < 2:
        if layout.output_type and not layout.is_job:
            raise FileError(f"{table.name} has no columns output_type and output_type_id.")
        return table, layout
    codes, labels = encode_labels(table, columns[:1])
    choices = [name for name in _OUTPUT_TYPES if name in labels]
    chosen = layout.output_type or next(iter(choices), None)
    if chosen is None or chosen not in choices:
        raise FileError(
            f"{table.name} has the output types {', '.join(labels)}. "
            f"{table.format_option('output_type')} must be one of them, and one of "
            f"{', '.join(_OUTPUT_TYPES)}."
        )
    is_chosen, others = codes == labels.index(chosen), [x for x in labels if x != chosen]
    subject = f"Rows of output types other than {chosen} ({', '.join(others)}), skipped"
    table = table.take(
        np.flatnonzero(is_chosen), table.format_count(subject, np.flatnonzero(~is_chosen))
    )
    ignored = [*(layout.ignore or ()), *(column.name for column in columns)]
    changes = dict.fromkeys(filter(None, [_OUTPUT_TYPES[chosen]]), columns[1].name)
    return table, dataclasses.replace(layout, ignore=ignored, output_type=chosen, **changes)


def assign_roles(parser: NumberParser, layout: Layout, has_truth: bool) -> Roles:
    table, roles = parser.table, Roles(others=list(parser.table.columns))

    def take_columns(names: Sequence[str] | None) -> list[Column]:
        columns = [table.get_column(name) for name in names or ()]
        roles.remove_from_other_columns(columns)
        return columns

    if not has_truth or select_columns(table.columns, [normalize_name(layout.outcome)]):
        (roles.outcome,) = take_columns([layout.outcome])
    take_columns(layout.ignore)
    roles.time, roles.series, roles.key = map(
        take_columns, (layout.time, layout.series, layout.key)
    )
    for role in USUAL_NAMES:
        name = getattr(layout, role)
        if role == "horizon" and isinstance(name, int):
            continue
        # A job's file that brings only outcomes may lack the columns of forecasts.
        if name and (not layout.is_job or select_columns(table.columns, [normalize_name(name)])):
            setattr(roles, role, *take_columns([name]))
    # Names of experts are never taken for a role.
    reserved = {*map(normalize_name, layout.experts or ()), *layout.known_experts}

    def find_default_columns(role: str) -> list[Column]:
        if isinstance(getattr(layout, role), str):
            return []
        # A cutoff or horizon keeps its meaning if it also names a series or a key. As a key, the
        # column of models gives each model rounds of its own.
        shared = {"model": roles.key} | dict.fromkeys(
            ("cutoff", "horizon"), roles.series + roles.key
        )
        columns = roles.others + shared.get(role, [])
        return [c for c in select_columns(columns, USUAL_NAMES[role]) if c.key not in reserved]

    def assign_first_column(role: str, columns: Iterable[Column]) -> None:
        setattr(roles, role, getattr(roles, role) or next(iter(columns), None))
        roles.remove_from_other_columns([getattr(roles, role)])

    value_columns = [roles.value] if roles.value else find_default_columns("value")
    assign_first_column(
        "model",
        (c for c in find_default_columns("model") if _has_model_names(parser, c, value_columns)),
    )
    if roles.model:
        assign_first_column("value", value_columns)
        assign_first_column(
            "category", find_default_columns("category") if roles.value and not roles.level else ()
        )
    if roles.model and roles.value:
        assign_first_column("level", () if roles.category else find_default_columns("level"))
    elif not layout.is_format_1:
        assign_first_column(
            "level", (c for c in find_default_columns("level") if _has_levels(parser, c))
        )
    if (roles.value and not roles.model) or (roles.category and not roles.value):
        model, value = map(table.format_option, ("model", "value"))
        raise FileError(f"A long table needs {model} and {value}.")

    if layout.series is None:
        roles.series = select_columns(roles.others, _SERIES_NAMES)
        if roles.model:
            named = select_columns(roles.others, _LONG_SERIES_NAMES)
            roles.series += [c for c in named if c.key == "location" or not parser.is_numeric(c)]
        roles.remove_from_other_columns(roles.series)
    assign_first_column("cutoff", find_default_columns("cutoff"))
    assign_first_column("horizon", find_default_columns("horizon"))
    if layout.time is None:
        roles.time = find_time_columns(parser, [c for c in roles.others if c.key not in reserved])
        roles.remove_from_other_columns(roles.time)
    if not roles.time and roles.cutoff and not roles.horizon and layout.cutoff is None:
        roles.time, roles.cutoff = [roles.cutoff], None
    return roles


def _has_model_names(parser: NumberParser, column: Column, value_columns: list[Column]) -> bool:
    """A numeric column of this name is an expert, unless it has a few repeated integers."""
    if not parser.is_numeric(column):
        return True
    values = parser.parse_column(column)
    is_code = not np.nansum(values % 1) and 2 * len(np.unique(values)) <= len(values)
    return bool(value_columns) and is_code


def _has_levels(parser: NumberParser, column: Column) -> bool:
    """Without a column of models, a column of this name may also be an expert."""
    if not parser.is_numeric(column):
        return False
    values = parser.parse_column(column)
    is_repeated = 2 * len(np.unique(values)) <= len(values) or column.key != "level"
    return is_repeated and not ((values <= 0) | (values >= 1)).any()
