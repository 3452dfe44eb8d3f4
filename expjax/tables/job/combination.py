"""`combine`: a data frame in, and frames of the same kind out."""

__lazy_modules__ = ["expjax.tables.job.overview", "expjax.tables.report.page", "matplotlib.figure"]

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from ..._core.arrays import validate_count
from ..._core.devices import use_float64
from ..._online.forecasters.base import AbstractForecaster
from ..._online.losses.base import AbstractLoss
from ..._online.records import State
from ..._online.rules.base import AbstractRule
from ..layout.options import Layout
from ..layout.parsing import ParsedTable, parse_table
from ..layout.schedule import Timing
from ..output import get_class_names
from ..read.dates import DateOrder
from ..read.frames import build_frame, convert_frame
from ..read.numbers import Decimal
from ..report.page import render_report
from .backtest import run_backtest, validate_panel
from .choices import apply_prior, choose_forecasters, index_prior_by_name
from .intervals import add_intervals, check_point_forecasts, validate_coverages
from .overview import plot_overview
from .row_values import OutputRows, build_output_rows, select_issued_forecasts
from .scores import Results
from .summary import Summary, build_summary

Names = str | Sequence[str] | None


class Combination:
    """The result of `combine`. It prints as its `summary`.

    Its frames have the type, the row order and the index of the input frame. They have a row for
    each row of a wide table, or for each round of a long one. They start with the columns that
    identify the round: time, cutoff, horizon, series and key.

    Attributes:
        experts: The names of the experts.
        forecaster: The forecaster that was run.
    """

    def __init__(
        self,
        frame: Any,
        parsed: ParsedTable,
        results: list[Results],
        get_states: Callable[[], dict[str, State]],
        timing: Timing,
    ) -> None:
        self.experts, self.forecaster = results[0].panel.experts, results[0].forecaster
        self._frame, self._parsed, self._results = frame, parsed, results
        self._get_states, self._timing = get_states, timing

    @property
    def predictions(self) -> Any:
        """A frame with the outcome and the combined forecast, in the column `prediction`.

        For levels and classes the columns are `prediction_0.9` and so on. With `intervals`, each
        coverage adds columns such as `lower_0.9` and `upper_0.9`.
        """
        output, parsed = self._output, self._parsed
        if parsed.roles.outcome and len(parsed.observations) == 1:
            return self._build_frame([parsed.roles.outcome.name], output.predictions)
        classes = parsed.panels[0].classes
        outcomes = get_class_names(classes, output.outcomes) if classes else output.outcomes
        return self._build_frame([], {parsed.layout.outcome: outcomes} | output.predictions)

    @property
    def weights(self) -> Any:
        """A frame with a column for each expert, or for many levels `name_0.9` and so on."""
        return self._build_frame([], self._output.weights)

    @property
    def bias(self) -> Any:
        """A frame of each prediction less its weighted forecasts: `bias`, or `bias_0.9` etc."""
        issued = [
            select_issued_forecasts(
                dataclasses.replace(x, predictions=x.compute_bias(), bounds=None), self._ranks
            )
            for x in self._results
        ]
        columns = build_output_rows(self._parsed, issued, is_sorted=False).predictions
        return self._build_frame(
            [], {n.replace("prediction", "bias", 1): x for n, x in columns.items()}
        )

    @property
    def total_loss(self) -> float:
        """The combination's loss, summed over all rounds and series."""
        return self._results[0].totals.total_loss

    @functools.cached_property
    def states(self) -> dict[str, State]:
        """The final state of each series, by name. A single series has the name ""."""
        return self._get_states()

    @functools.cached_property
    def summary(self) -> Summary:
        """The losses of each expert, the plain mean, the combination and the oracles."""
        return build_summary(self._results, [self._results[0].assumption, *self._parsed.notes])

    def plot(self) -> "Figure":
        """Draws the weights, regret, losses and calibration in one figure."""
        return plot_overview(self._results[0], self.summary)

    def render_report(self) -> str:
        """Returns one self-contained HTML page, as `--report` writes it."""
        return render_report(self._parsed.layout.outcome, self._results, self.summary, self._timing)

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()

    @functools.cached_property
    def _ranks(self) -> Any:
        return self._parsed.panels[0].compute_order().argsort()

    @functools.cached_property
    def _output(self) -> OutputRows:
        issued = [select_issued_forecasts(results, self._ranks) for results in self._results]
        return build_output_rows(self._parsed, issued, is_sorted=False)

    def _build_frame(self, other_names: list[str], columns: dict[str, Any]) -> Any:
        names = [column.name for column in self._output.identifiers] + other_names
        return build_frame(self._frame, self._output.rows, names, columns)


def combine(
    frame: Any,
    outcome: str,
    *,
    experts: Names = None,
    ignore: Names = None,
    time: Names = None,
    cutoff: str | None = None,
    horizon: str | int | None = None,
    series: Names = None,
    key: Names = None,
    model: str | None = None,
    value: str | None = None,
    level: str | None = None,
    category: str | None = None,
    levels: Sequence[float] | None = None,
    output_type: str | None = None,
    truth: Any = None,
    loss: str | AbstractLoss | None = None,
    rule: str | AbstractRule | AbstractForecaster | None = None,
    forget: float | None = None,
    prior: Mapping[str, float] | Sequence[float] | None = None,
    delay: int = 0,
    intervals: Sequence[float] | float = (),
    decimal: Decimal | None = None,
    date_order: DateOrder | None = None,
    progress: bool = True,
) -> Combination:
    """Combines several forecasts in a data frame into one, with weights learned from the past.

    Start here if your forecasts are in a table: it needs only the name of the outcome column. Each
    model that gives forecasts is called an expert. For arrays and gradients, use `run`.

    Rows are processed in order of time, in float64. A row uses only the outcomes that were known at
    its cutoff, which is the time when it was forecast. If the table gives no cutoff or horizon, the
    rows of one day, or else of one time, are forecast together. A row with no outcome still gets a
    forecast, and an expert with no forecast has no weight in that row. Names match whatever their
    case.

    Args:
        frame: A pandas, polars or pyarrow frame. It is wide, with a column for each expert, or
            long, with a row for each forecast.
        outcome: The column of outcomes.
        experts: The columns of forecasts. By default they are the numeric columns that could be
            forecasts of the outcome.
        ignore: Columns to leave out.
        time: The column of times, or several from the most significant. By default it is detected.
        cutoff: The column of the times at which the forecasts were made; by default "cutoff",
            "forecast_date" or the like.
        horizon: A column, or one number, of periods: a row's cutoff is its time less its horizon.
        series: Columns that name series, each of which gets its own weights.
        key: Columns that tell apart rounds of one time and series.
        model: In a long table, the column of the experts' names; by default "model" or the like.
        value: In a long table, the column of the forecasts.
        level: In a long table, the column of the quantile levels, if any.
        category: In a long table, the column of the classes, if the values are their probabilities.
        levels: In a wide table, the quantile levels with which the columns' names end.
        output_type: The rows to use from a hubverse table: "quantile", "mean", "median" or "pmf".
        truth: A frame that holds the outcomes, with the same columns of time and series.
        loss: A loss or its name. By default square, or pinball for levels, or Brier for classes.
        rule: A rule or its name, or a whole forecaster. The default is `Stacking`, in which the
            series learn together. With `forget` or `prior`, it is `WeightedAverage`.
        forget: The fraction of the past to forget in each round, as for `Forgetting`.
        prior: A weight for each expert, in order or by name. One who is not named has 1.
        delay: How many of the latest times before a cutoff have no outcome yet.
        intervals: The coverages of prediction intervals around point forecasts, as in (0.8, 0.9).
        decimal: The decimal mark of numbers that are stored as text, where it is ambiguous.
        date_order: Whether "day" or "month" comes first in dates that are stored as text, where it
            is ambiguous.
        progress: Whether to show a bar once the work has taken two seconds.

    Returns:
        A `Combination`, with the predictions, the weights and a summary.

    Examples:
        The last day has no outcome yet, and gets a forecast.

        >>> import pyarrow as pa
        >>> import expjax as ej
        >>> table = pa.table({
        ...     "date": ["2026-01-01", "2026-01-02", "2026-01-03", "2026-01-04"],
        ...     "sales": [100, 110, 120, None],
        ...     "arima": [101, 109, 121, 130],
        ...     "naive": [90, 100, 110, 120],
        ... })
        >>> result = ej.combine(table, outcome="sales")
        >>> print(*result.experts)
        arima naive
        >>> print(round(result.predictions["prediction"][-1].as_py()))
        128
    """

    def list_names(names: Names) -> list[str] | None:
        return (
            None if names is None else list(map(str, [names] if isinstance(names, str) else names))
        )

    is_number = not isinstance(horizon, str | None)
    layout = Layout(
        outcome=str(outcome),
        experts=list_names(experts),
        ignore=list_names(ignore),
        time=list_names(time),
        cutoff=cutoff,
        horizon=validate_count("horizon", horizon, 0) if is_number else horizon,
        output_type=output_type,
        series=list_names(series),
        key=list_names(key),
        model=model,
        value=value,
        level=level,
        category=category,
        levels=levels,
        decimal=decimal,
        date_order=date_order,
    )
    timing = Timing(int(horizon) if is_number else None, validate_count("delay", delay, 0))  # pyright: ignore
    coverages = validate_coverages(() if intervals is None else intervals)
    truth = None if truth is None else convert_frame(truth, "`truth`")
    parsed = parse_table(convert_frame(frame), layout, truth)
    priors = None if prior is None else index_prior_by_name(prior, parsed.panels[0].experts)
    order, runs = parsed.panels[0].compute_order(), []
    with use_float64():
        forecasters = choose_forecasters(parsed.panels, loss, rule, forget, prior is not None)
        if coverages:
            check_point_forecasts(forecasters[0], parsed.panels[0])
        for forecaster, panel in zip(forecasters, parsed.panels, strict=True):
            forecaster = apply_prior(forecaster, priors, panel.experts)
            panel = validate_panel(parsed, panel, forecaster)
            runs.append(run_backtest(forecaster, panel.take(order), timing, progress))
        results = [results for results, _ in runs]
        if coverages:
            results[0] = add_intervals(results[0], timing, coverages, progress)
    return Combination(frame, parsed, results, runs[0][1], timing)
