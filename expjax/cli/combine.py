"""`expjax combine`."""

from .._core.startup import ALL_MODULES

__lazy_modules__ = ALL_MODULES

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter, validators
from filelock import FileLock

from .._core.devices import use_float64
from .._online.forecasters.base import AbstractForecaster
from ..tables.errors import FileError
from ..tables.job.advance import Step, advance_ledger
from ..tables.job.backtest import run_backtest, validate_panel
from ..tables.job.choices import apply_prior
from ..tables.job.intervals import add_intervals, check_point_forecasts
from ..tables.job.ledger import Ledger, build_ledger
from ..tables.job.overview import plot_overview
from ..tables.job.row_values import Issued, build_output_rows, select_issued_forecasts
from ..tables.job.scores import Results
from ..tables.job.state_file import Job, load_job, save_job
from ..tables.job.summary import build_summary
from ..tables.layout.parsing import ParsedTable, parse_table
from ..tables.layout.schedule import Timing
from ..tables.output import write_file_atomically
from ..tables.read.files import ReadOptions, list_files, read_tables
from ..tables.report.page import render_report
from .combine_report import check_table_outputs, describe_roles, write_predictions, write_weights
from .outputs import (
    Force,
    Json,
    check_figure_output,
    check_output_paths,
    print_report,
    raise_on_interrupt,
    write_figure,
)
from .settings import (
    Settings,
    build_forecasters,
    build_layout,
    merge_settings,
    parse_options,
    record_findings,
)


def combine(
    paths: list[Path],
    /,
    *,
    outcome: str,
    experts: str | None = None,
    ignore: str | None = None,
    time: str | None = None,
    cutoff: str | None = None,
    horizon: str | None = None,
    series: str | None = None,
    key: str | None = None,
    model: str | None = None,
    value: str | None = None,
    level: str | None = None,
    category: str | None = None,
    levels: str | None = None,
    output_type: str | None = None,
    truth: Path | None = None,
    loss: str | None = None,
    rule: str | None = None,
    forget: float | None = None,
    prior: str | None = None,
    delay: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=10**5))] = None,
    intervals: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    date_order: Literal["day", "month"] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    state: Path | None = None,
    out: Path | None = None,
    weights: Path | None = None,
    plot: Path | None = None,
    report: Path | None = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Combine the forecasts in a table, using only what was known when each was made.

    Args:
        paths: CSV, TSV, workbooks or Parquet, or directories of them, with a column for each expert
            or a row for each forecast.
        outcome: The column of outcomes. A row without one is forecast, and not learned from.
        experts: Only these, as in A,B. By default, the columns that could be forecasts.
        ignore: Columns to leave out.
        time: The column that orders the rows, or several, as in year,month. By default it is found.
        cutoff: The column of the times at which the forecasts were made.
        horizon: A column, or one number, of periods: a row's cutoff is its time less its horizon.
        series: Columns that name series, each of which gets its own weights.
        key: Columns that tell apart rows of one time and series.
        model: In a long table, the column of the experts' names.
        value: In a long table, the column of the forecasts.
        level: In a long table, the column of the quantile levels.
        category: In a long table, the column of the classes whose probabilities the values are.
        levels: Quantile levels, as in 0.1,0.5,0.9, for columns named as in gam_0.1.
        output_type: Of a hubverse table: quantile, mean, median or pmf.
        truth: A file that holds the outcomes, with the same columns of time and series.
        loss: square, absolute, percentage, pinball:LEVEL, expectile:LEVEL, brier or log.
        rule: stacking (the default), boa, ml-poly, ml-ewa, ml-prod, ada-hedge, squint, ogd, ftrl,
            leader, mean, aggregating, hedge[:ETA], fixed-share[:ETA,ALPHA], ridge:PENALTY or
            vaw:PENALTY.
        forget: The share of its sums that the rule forgets in each round.
        prior: Weights in the experts' order, as in 2,1,1, or by name, as in A=2.
        delay: How many of the latest times before a cutoff have no outcome yet.
        intervals: Coverages of prediction intervals around point forecasts, as in 0.8,0.9.
        decimal: The decimal mark, where the file leaves it in doubt.
        date_order: What comes first in a date, where the file leaves it in doubt.
        sheet: Of a workbook that has the table on several.
        encoding: Of a text file, as in cp1252. By default it is found.
        state: Go on from this file if it is there, and leave in it what was learned.
        out: Write each row's forecast to this CSV file.
        weights: Write each row's weights to this CSV file.
        plot: Draw the weights, regret, losses and calibration in this PNG, PDF or SVG file.
        report: Write a page on whether combining paid, and on each model, to this HTML file.
    """
    given = parse_options(locals())
    outputs = {"--state": state, "--out": out, "--weights": weights, "--plot": plot}
    outputs["--report"] = report
    check_output_paths(list_files([*paths, *filter(None, [truth])]), outputs, force)
    for path in () if force else (plot, report):
        check_figure_output(path, "combine")
    with _lock_state(state), use_float64(), _convert_value_errors():
        job = load_job(state) if state and state.exists() else None
        settings = merge_settings(given, job)
        options = ReadOptions([outcome], settings["ignore"] or (), sheet, encoding)
        truth_table = truth and read_tables([truth], options._replace(sheet=None))
        # Without the outcome, a header is known by the other columns that it shares with `truth`.
        shared_names = [column.name for column in truth_table.columns] if truth_table else []
        table = read_tables(paths, options._replace(header_names=[outcome, *shared_names]))
        layout = build_layout(table, given, settings, job, is_job=bool(state))
        parsed = parse_table(table, dataclasses.replace(layout, outcome=outcome), truth_table)
        if not force:
            check_table_outputs(parsed, out, weights)
        forecasters, settings = build_forecasters(parsed, given, settings, job)

        if settings["intervals"]:
            check_point_forecasts(forecasters[0], job.ledgers[0].panel if job else parsed.panels[0])

        if state:
            settings = record_findings(parsed, given, settings)
            steps = _advance_job(job, forecasters, parsed, settings)
            job, results = Job(settings, [x.ledger for x in steps]), [x.results for x in steps]
            issued = [step.issued for step in steps]
            notes, figures = steps[0].notes, {"learned": steps[0].learned_count}
        else:
            results, issued = _run_backtests(forecasters, parsed, settings)
            notes, figures = [], {}
        panel = results[0].panel
        notes = [
            *describe_roles(parsed, panel.experts),
            results[0].assumption,
            *parsed.notes,
            *notes,
        ]
        # A daily step should not compute oracles over the job's whole history.
        is_whole = len(panel) == len(parsed.first_rows) and not (job and job.ledgers[0].archive)
        summary = build_summary(results, notes, has_oracles=is_whole)

        if plot:
            write_figure(plot, plot_overview(results[0], summary), "combine")
        page = render_report(outcome, results, summary, _get_timing(settings)) if report else ""
        output = build_output_rows(parsed, issued, is_sorted=True) if out or weights else None
        with raise_on_interrupt():
            if out and output:
                write_predictions(out, parsed, output)
            if weights and output:
                write_weights(weights, parsed, output)
            if report:
                write_file_atomically(report, [page.encode()])
            # Last, so that a failure above leaves a run that can be made again.
            if state and job:
                save_job(state, job)
    print_report(summary.as_dict() | figures, repr(summary), json)


def _run_backtests(
    forecasters: list[AbstractForecaster], parsed: ParsedTable, settings: Settings
) -> tuple[list[Results], list[Issued]]:
    order, timing, results = parsed.panels[0].compute_order(), _get_timing(settings), []
    for forecaster, panel in zip(forecasters, parsed.panels, strict=True):
        panel = validate_panel(parsed, panel, forecaster)
        results.append(run_backtest(forecaster, panel.take(order), timing, sys.stderr.isatty())[0])
    if settings["intervals"]:
        results[0] = add_intervals(results[0], timing, settings["intervals"], sys.stderr.isatty())
    return results, [select_issued_forecasts(each, order.argsort()) for each in results]


def _advance_job(
    job: Job | None, forecasters: list[AbstractForecaster], parsed: ParsedTable, settings: Settings
) -> list[Step]:
    pairs = zip(forecasters, parsed.panels, strict=False)
    ledgers: list[Ledger] = (
        job.ledgers if job else [build_ledger(f, x.take(np.arange(0))) for f, x in pairs]
    )
    if len(parsed.panels) > len(ledgers):
        raise FileError(
            f"{parsed.table.name} has both point forecasts and quantiles, but the state has only "
            "one of them. Leave the others out with --ignore, or start another state."
        )
    steps, blank = [], dataclasses.replace(parsed.panels[0], experts=[])
    for ledger in ledgers:
        # Of a job's point forecasts and quantiles, a file may lack either.
        matches = (x for x in parsed.panels if bool(x.levels) == bool(ledger.panel.levels))
        panel = next(matches, blank) if len(ledgers) > 1 else parsed.panels[0]
        if settings.get("is_format_1"):
            panel = dataclasses.replace(panel, days=np.full(len(panel), np.nan))
        panel = validate_panel(parsed, panel, ledger.forecaster)
        build_forecaster = functools.partial(apply_prior, ledger.forecaster, settings["prior"])
        coverages = [] if steps else settings["intervals"]
        arguments = _get_timing(settings), coverages, build_forecaster, sys.stderr.isatty()
        steps.append(advance_ledger(ledger, parsed, panel, *arguments))
    return steps


def _get_timing(settings: Settings) -> Timing:
    horizon = settings["horizon"]
    return Timing(horizon if isinstance(horizon, int) else None, settings["delay"])


@contextlib.contextmanager
def _lock_state(state: Path | None) -> Iterator[None]:
    """A second run waits here, and then starts from what the first has left."""
    with contextlib.ExitStack() as stack:
        if state is not None:
            try:
                stack.enter_context(FileLock(f"{state.resolve()}.lock"))
            except OSError as error:
                raise FileError(f"{state} cannot be locked: {error.strerror}.") from error
        yield


@contextlib.contextmanager
def _convert_value_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FileError(str(error)) from error
