"""`expjax odds` and `expjax demo`."""

from .._core.startup import ALL_MODULES

__lazy_modules__ = ALL_MODULES

from pathlib import Path
from typing import Annotated, Literal

import jax
from cyclopts import Parameter, validators

from .._core.devices import use_float64
from .._online.driver.run import run_together
from .._online.odds import implied_probabilities
from .._online.paper import paper_forecasters
from .._online.trace import Trace
from ..plot import plot_regret
from ..tables.odds.files import Matches, read_odds
from .market import simulate_market
from .odds_report import compute_figures, format_figures, is_forecasts_header, write_forecasts
from .outputs import (
    Force,
    Json,
    check_figure_output,
    check_output_paths,
    check_table_output,
    print_report,
    raise_on_interrupt,
    write_figure,
)

# Spelled out, since `--help` reads the annotations and must not import JAX.
Method = Literal["power", "basic", "shin", "odds_ratio", "additive"]
Out = Annotated[Path | None, Parameter(help="Write each match's forecast to this CSV file.")]
Plot = Annotated[
    Path | None,
    Parameter(help="Draw each bookmaker's loss less the learner's, in this PNG, PDF or SVG file."),
]


def odds(
    files: list[Path],
    /,
    *,
    bookmakers: str | None = None,
    complete: bool = False,
    method: Method = "power",
    out: Out = None,
    plot: Plot = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Combine bookmakers' odds, match by match, and compare the algorithms that do so.

    Args:
        files: CSV, xls or xlsx files from football-data.co.uk or tennis-data.co.uk.
        bookmakers: Only these, as in B365,BW.
        complete: Keep only the matches that every bookmaker quotes.
        method: How odds become probabilities.
    """
    _check_outputs(files, out, plot, force)
    _run_game(read_odds(files, bookmakers, complete), method, out, plot, json)


def demo(
    *,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    out: Out = None,
    plot: Plot = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Do what `odds` does, on a simulated market.

    Args:
        seed: Of the simulation.
    """
    _check_outputs([], out, plot, force)
    _run_game(simulate_market(seed), "power", out, plot, json)


def _run_game(
    game: Matches, method: Method, out: Path | None, plot: Path | None, json: bool
) -> None:
    with use_float64():
        forecasters = paper_forecasters(*game.odds.shape[1:])
        advice = implied_probabilities(game.odds, method)
        traces = jax.device_get(run_together(list(forecasters.values()), advice, game.outcomes))
    figures = compute_figures(game, method, dict(zip(forecasters, traces, strict=True)))
    if out is not None:
        with raise_on_interrupt():
            write_forecasts(out, game, traces[0])
    if plot is not None:
        _draw_regret(game, traces[0], plot)
    print_report(figures, format_figures(figures), json)


def _draw_regret(game: Matches, trace: Trace, path: Path) -> None:
    figure = plot_regret(trace, game.bookmakers)
    figure.axes[0].set(
        xlabel="match", ylabel="bookmaker's Brier loss − the aggregating algorithm's"
    )
    write_figure(path, figure, "odds")


def _check_outputs(inputs: list[Path], out: Path | None, plot: Path | None, force: bool) -> None:
    check_output_paths(inputs, {"--out": out, "--plot": plot}, force)
    if not force:
        check_table_output(out, is_forecasts_header)
        check_figure_output(plot, "odds")
