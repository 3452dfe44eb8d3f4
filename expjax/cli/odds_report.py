"""What `expjax odds` prints and writes. The learner is the first algorithm."""

from pathlib import Path
from typing import Any

import numpy as np

from .._core.terminal import format_columns
from .._online.trace import Trace
from ..tables.job.summary import convert_to_json
from ..tables.odds.files import Matches
from ..tables.odds.header import FOOTBALL, TENNIS, Sport
from ..tables.output import get_class_names, write_csv


def compute_figures(game: Matches, method: str, traces: dict[str, Trace]) -> dict[str, Any]:
    learner = next(iter(traces.values()))
    has_result = ~np.isnan(game.outcomes)
    losses = np.asarray(learner.expert_losses)
    regrets = np.nancumsum(np.asarray(learner.losses)[:, None] - losses, 0)
    bookmakers = {
        "quoted": game.awake.sum(0),
        "blank": (~game.awake & ~game.impossible).sum(0),
        "impossible": game.impossible.sum(0),
        "total_loss": np.nansum(losses, 0),
        "final_regret": regrets[-1],
        "max_regret": regrets.max(0),
    }
    return {
        "sport": game.sport.name,
        "method": method,
        "first_date": str(game.matches[0].date),
        "last_date": str(game.matches[-1].date),
        "matches": len(game.matches),
        "rounds": int(has_result.sum()),
        "fixtures": int((~has_result).sum()),
        "unquoted": int((~game.awake.any(1)).sum()),
        "experts": game.bookmakers,
        "expert_losses": dict(zip(game.bookmakers, bookmakers["total_loss"].tolist(), strict=True)),
        **_get_totals(learner),
        "bookmakers": {
            name: {field: values[index].item() for field, values in bookmakers.items()}
            for index, name in enumerate(game.bookmakers)
        },
        "algorithms": {name: _get_totals(trace) for name, trace in traces.items()},
        "notes": game.notes,
    }


def _get_totals(trace: Trace) -> dict[str, float | None]:
    return {
        "total_loss": float(trace.total_loss),
        "max_regret": float(trace.max_regret),
        "regret_bound": convert_to_json(float(trace.regret_bound)),
    }


def format_figures(figures: dict[str, Any]) -> str:
    def format_table(header: list[str], rows: dict[str, dict[str, Any]]) -> list[str]:
        return format_columns(
            [header, *([name, *map(_format_cell, row.values())] for name, row in rows.items())]
        )

    counts = ["quoted", "blank", "impossible"]
    lines = [
        "{matches:,} {sport} matches from {first_date} to {last_date}: {rounds:,} with a result, "
        "{fixtures:,} without; {unquoted:,} unquoted.".format_map(figures),
        f"Brier loss, with probabilities by the {figures['method']} method.",
        "",
        *format_table(
            ["bookmaker", *counts, "loss", "final regret", "greatest regret"], figures["bookmakers"]
        ),
        "",
        *format_table(["algorithm", "loss", "greatest regret", "bound"], figures["algorithms"]),
        "",
        "Regret is an algorithm's loss less a bookmaker's, on the matches that it quotes. The",
        "first table has the aggregating algorithm's; the second, the worst over bookmakers.",
        *(["", *figures["notes"]] if figures["notes"] else []),
    ]
    return "\n".join(lines)


def _format_cell(value: float | None) -> str:
    return "none" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.5f}"


def is_forecasts_header(header: list[str]) -> bool:
    """Whether `write_forecasts` could have written it."""
    names = [name for name in header if not name.startswith("weight(")]
    return names != header and names in (_list_columns(FOOTBALL), _list_columns(TENNIS))


def _list_columns(sport: Sport) -> list[str]:
    return ["date", *sport.labels, "outcome", *(f"p_{name}" for name in sport.outcomes), "loss"]


def write_forecasts(path: Path, game: Matches, trace: Trace) -> None:
    sport = game.sport
    header = [*_list_columns(sport), *(f"weight({name})" for name in game.bookmakers)]
    dates, *names = zip(*game.matches, strict=True)
    texts = list(map(str, dates)), *names, get_class_names(sport.outcomes, game.outcomes)
    numbers = np.column_stack([trace.predictions, trace.losses, trace.weights])
    write_csv(path, header, texts, list(numbers.T))
