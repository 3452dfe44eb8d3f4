"""The settings of `expjax combine`: those given, those found in the table, and those of a job.

They are one dict that JSON can hold, so that a job's later files are read and run alike.
"""

import dataclasses
from typing import Any

import numpy as np

from .._online.forecasters.base import AbstractForecaster
from ..tables.errors import FileError
from ..tables.job.choices import (
    apply_prior,
    choose_forecasters,
    describe_module,
    index_prior_by_name,
)
from ..tables.job.intervals import validate_coverages
from ..tables.job.state_file import Job
from ..tables.layout.options import Layout
from ..tables.layout.parsing import ParsedTable
from ..tables.layout.times import is_cyclic
from ..tables.read.cells import normalize_name
from ..tables.read.table import Table

Settings = dict[str, Any]

_COLUMN_OPTIONS = "outcome", "cutoff", "model", "value", "level", "category"
_COLUMN_LIST_OPTIONS = "time", "series", "key", "experts", "ignore"
_FORECASTER_OPTIONS = "loss", "rule", "forget"
_VERBATIM_OPTIONS = *_FORECASTER_OPTIONS, "delay", "date_order", "output_type"
# The other options must be the same in every run of a job.
_CHANGEABLE_OPTIONS = "experts", "ignore", "decimal", "date_order", "intervals"


def parse_options(options: dict[str, Any]) -> Settings:
    """The settings among the command line's options. Those not given stay None."""
    parsers: dict[str, Any] = dict.fromkeys(_COLUMN_OPTIONS, normalize_name)
    parsers |= dict.fromkeys(_COLUMN_LIST_OPTIONS, _parse_names)
    parsers |= {"levels": _parse_levels, "prior": _parse_prior, "horizon": _parse_horizon}
    parsers |= {"decimal": {"point": ".", "comma": ","}.get, "intervals": _parse_intervals}
    return {
        name: parsers[name](value) if name in parsers and value is not None else value
        for name, value in options.items()
        if name in parsers or name in _VERBATIM_OPTIONS
    }


def merge_settings(given: Settings, job: Job | None) -> Settings:
    """A job's own settings, with which those that are `given` must agree."""
    settings = given | (job.settings if job else {"delay": given["delay"] or 0})
    for name, value in given.items():
        if value is not None and name in _CHANGEABLE_OPTIONS:
            settings[name] = value
        elif value not in (None, settings[name]) and name not in (*_FORECASTER_OPTIONS, "prior"):
            raise _build_conflict_error(f"--{name} {settings[name] or 'unset'}", value)
    return settings


def build_layout(
    table: Table, given: Settings, settings: Settings, job: Job | None, is_job: bool
) -> Layout:
    names = [field.name for field in dataclasses.fields(Layout)]
    fields = {name: settings[name] for name in names if name in settings}
    present = {column.key for column in table.columns}
    for name in ("experts", "ignore"):
        # The columns that an earlier run named may be absent.
        if fields[name] and not given[name] and not (name == "experts" and settings.get("long")):
            fields[name] = [each for each in fields[name] if each in present]
    if job:
        panel = job.ledgers[0].panel
        fields["known_experts"] = list(map(normalize_name, panel.experts))
        fields["known_classes"] = panel.classes
    return Layout(**fields, is_job=is_job)


def record_findings(parsed: ParsedTable, given: Settings, settings: Settings) -> Settings:
    """`settings` with what the table showed, if a job can identify its rows in later files."""
    table, roles, panel = parsed.table, parsed.roles, parsed.panels[0]
    if not (roles.time or roles.cutoff or roles.key):
        raise FileError(
            "--state must know a row when it sees it again: name a column with --time or --key."
        )
    if parsed.ambiguity:
        raise parsed.ambiguity
    if roles.time and is_cyclic(roles.time[0]) and not (settings["time"] or given["key"]):
        raise FileError(
            f"{table.name}: {roles.time[0].name!r} has no date, so --state could not tell a later "
            "file's rows from these. Add a date or, if it never starts again, name it with --time."
        )
    is_dated = bool(np.isfinite(panel.days).any()) if len(panel) else settings.get("dated")
    if settings.get("dated", is_dated) != is_dated:
        raise FileError(f"Of the state and {table.name}, only one has dates for its times.")
    lists = {"time": roles.time, "series": roles.series, "key": roles.key}
    findings: Settings = {name: [column.key for column in each] for name, each in lists.items()}
    if "dated" not in settings:
        # "" keeps a later file's column from taking a role that would change the rows' identity.
        findings |= {"dated": is_dated, "long": bool(roles.model)}
        findings["cutoff"] = roles.cutoff.key if roles.cutoff else ""
        if roles.horizon and np.isfinite(panel.horizons).any() and settings["horizon"] is None:
            findings["horizon"] = roles.horizon.key
    elif (roles.horizon and np.isfinite(panel.horizons).any()) and settings["horizon"] is None:
        raise _build_conflict_error("no horizon", f"the horizon {roles.horizon.name!r}")
    non_experts = {*settings.get("known_non_experts", ()), *(c.key for c in parsed.non_experts)}
    findings["known_non_experts"] = sorted(non_experts)
    layout = parsed.layout
    return (
        settings
        | findings
        | {n: getattr(layout, n) for n in ("decimal", "date_order", "output_type")}
    )


def build_forecasters(
    parsed: ParsedTable, given: Settings, settings: Settings, job: Job | None
) -> tuple[list[AbstractForecaster], Settings]:
    """One for each panel. A job keeps its own, whatever the defaults have become since."""
    panels = [ledger.panel for ledger in job.ledgers] if job else parsed.panels
    stored = [settings[name] for name in _FORECASTER_OPTIONS]
    if job is None:
        prior = given["prior"] and index_prior_by_name(given["prior"], panels[0].experts)
        pairs = zip(choose_forecasters(panels, *stored, has_prior=bool(prior)), panels, strict=True)
        forecasters = [apply_prior(forecaster, prior, panel.experts) for forecaster, panel in pairs]
        return forecasters, settings | {"prior": prior}
    forecasters = [ledger.forecaster for ledger in job.ledgers]
    requested = [
        settings[name] if given[name] is None else given[name] for name in _FORECASTER_OPTIONS
    ]
    if requested != stored:
        new, old = (
            describe_module(choose_forecasters(panels, *x, has_prior=bool(settings["prior"]))[0])
            for x in (requested, stored)
        )
        if new not in (old, describe_module(forecasters[0])):
            raise _build_conflict_error(describe_module(forecasters[0]), new)
    if prior := given["prior"]:
        names = list(dict.fromkeys([*panels[0].experts, *parsed.panels[0].experts]))
        prior = index_prior_by_name(
            prior, names if isinstance(prior, dict) else names[: len(prior)]
        )
        if prior != settings["prior"]:
            raise _build_conflict_error(f"the prior {settings['prior'] or 'equal'}", prior)
    return forecasters, settings


def _build_conflict_error(stored: object, given: object) -> FileError:
    return FileError(
        f"The state was made with {stored}, but this run asks for {given}. Leave the option out, "
        "or start another state."
    )


def _parse_names(text: str) -> list[str]:
    return [normalize_name(name) for name in text.split(",") if name.strip()]


def _parse_horizon(text: str) -> str | int:
    return int(text) if text.isdecimal() else normalize_name(text)


def _parse_levels(text: str) -> list[float]:
    return sorted(_parse_number("--levels", each) for each in text.split(","))


def _parse_intervals(text: str) -> list[float]:
    try:
        return validate_coverages([_parse_number("--intervals", each) for each in text.split(",")])
    except ValueError as error:
        raise FileError(str(error).replace("`intervals`", "--intervals")) from error


def _parse_prior(text: str) -> dict[str, float] | list[float]:
    names, _, numbers = zip(*(each.rpartition("=") for each in text.split(",")), strict=True)
    weights = [_parse_number("--prior", each) for each in numbers]
    return dict(zip(names, weights, strict=True)) if any(names) else weights


def _parse_number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise FileError(f"{option} takes numbers, but has {text!r}.") from None
