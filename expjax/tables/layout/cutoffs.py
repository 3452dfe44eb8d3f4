"""Each row's time, cutoff and horizon, as the table gives them."""

import re

import numpy as np

from ..errors import FileError
from ..read.column import Column
from ..read.numbers import NumberParser
from .labels import encode_labels
from .options import Layout
from .roles import Roles
from .schedule import shift_times
from .times import Times, has_dates, read_times


def read_timing(
    parser: NumberParser, roles: Roles, layout: Layout, has_forecast: np.ndarray
) -> tuple[Times, np.ndarray, np.ndarray]:
    """Each row's time, cutoff and horizon, with NaN for what the table does not give."""
    table, option = parser.table, parser.table.format_option
    missing = np.full(len(table.lines), np.nan)
    times, cutoffs, horizons = Times(missing, missing, layout.date_order), missing, missing
    if roles.time:
        is_required = np.ones(len(missing), bool)
        times = read_times(parser, roles.time, times.order, is_required, layout.is_format_1)
    for role in ("cutoff", "horizon"):
        name = getattr(layout, role)
        if name and isinstance(name, str) and not getattr(roles, role) and has_forecast.any():
            table.get_column(name)
    if roles.horizon and not (roles.cutoff and roles.time and layout.horizon is None):
        horizons = _read_horizons(parser, roles.horizon, has_forecast)
    if roles.cutoff:
        issued = read_times(parser, [roles.cutoff], times.order, has_forecast)
        if times.ambiguity and issued.order:
            times = read_times(parser, roles.time, issued.order, has_forecast)
        cutoffs, times = (
            issued.values,
            times._replace(ambiguity=times.ambiguity or issued.ambiguity),
        )
        if not roles.time and roles.horizon:
            series = encode_labels(table, roles.series).codes
            values, _ = shift_times(cutoffs, issued.days, series, horizons)
            return issued._replace(values=values), cutoffs, missing
        if has_forecast.any() and (not roles.time or issued.is_dated != times.is_dated):
            raise FileError(
                f"{table.name}: the cutoffs in {roles.cutoff.name!r} need a column of times of the "
                f"same kind, dates or numbers. Name it with {option('time')}."
            )
        if layout.cutoff is None and (cutoffs > times.values).mean() > 0.5:
            raise FileError(
                f"{table.name}: {roles.cutoff.name!r} is named like a cutoff, but is later than "
                f"the time. Name the two columns with {option('time')} and {option('cutoff')}."
            )
    elif roles.horizon and not roles.time:
        raise FileError(f"{table.name}: a horizon needs a time. Name it with {option('time')}.")
    elif times.is_dated and not roles.horizon and (layout.cutoff, layout.horizon) == (None, None):
        for column in (each for each in roles.others if has_dates(parser, each)):
            other = read_times(parser, [column], times.order, np.zeros(len(missing), bool))
            if (other.days < times.days).any() and not (other.days > times.days).any():
                raise FileError(
                    f"{table.name}: the dates in {column.name!r} precede the times. If they say "
                    f"when each forecast was made, name the column with {option('cutoff')}, and "
                    f"otherwise with {option('ignore')}."
                )
    return times, cutoffs, horizons


def _read_horizons(parser: NumberParser, column: Column, is_required: np.ndarray) -> np.ndarray:
    if parser.is_numeric(column):
        horizons = parser.parse_column(column)
    else:
        # As in "h1" or "2 wk ahead".
        matches = (re.fullmatch(r"[^\d-]*(-?\d+)\D*", label) for label in column.cells.labels)
        horizons = np.array([float(m[1]) if m else np.nan for m in matches])[column.cells.codes]
    for row in np.flatnonzero(~np.isfinite(horizons) & is_required)[:1]:
        raise parser.table.build_error(row, column.name, "a horizon must be a number of periods.")
    return horizons
