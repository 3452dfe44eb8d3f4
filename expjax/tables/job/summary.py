"""How a combination did, beside the experts, their plain mean and the oracles."""

import dataclasses
import html
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.terminal import escape_unprintable, format_columns
from ..._online.losses.brier import BrierLoss
from ..._online.losses.categorical import AbstractCategoricalLoss
from ..._online.losses.square import SquareLoss
from ..._online.oracles.combinations import best_convex, best_linear
from ..._online.oracles.experts import best_expert
from ..._online.oracles.problem import Oracle
from .backtest import encode_panel
from .choices import describe_module
from .replay import has_level_gaps
from .scores import Results, find_outliers

# Limits on the oracles' work, in forecasts times experts, past which they would take far longer
# than the combination. Iterative solvers are needed for sleepers and for a loss with a kink.
_MAX_DIRECT_WORK, _MAX_ITERATIVE_WORK = 10**9, 2 * 10**6
_MAX_DIRECT_EXPERTS, _MAX_ITERATIVE_EXPERTS = 300, 70
# Each series, and each level of it, is a problem of its own.
_MAX_DIRECT_PROBLEMS, _MAX_ITERATIVE_PROBLEMS = 200, 10
# Each distinct length of a series costs a compilation.
_MAX_DISTINCT_LENGTHS = 4
_MAX_NAME_WIDTH = 80
_HEADER = ["", "rounds", "mean loss", "total loss", "last weight"]


class Entry(NamedTuple):
    name: str
    # "combination", "mean", "oracle" or "expert".
    kind: str
    rounds: int
    total_loss: float
    last_weight: float = math.nan

    @property
    def mean_loss(self) -> float:
        return self.total_loss / self.rounds if self.rounds else math.nan


@dataclasses.dataclass(frozen=True)
class Summary:
    """The losses of a combination, its experts and its benchmarks, from `Combination.summary`.

    Print it, or leave it at the end of a notebook cell, to see whether combining helped.

    Attributes:
        entries: The rows. Each has a `name`, `kind`, `rounds`, `total_loss`, `mean_loss` and
            `last_weight`.
        rounds: The number of rounds with an outcome.
        regret_bound: The bound on the regret, or None where none holds. It and `max_regret` are the
            greatest over the series.
        coverage: For each prediction interval, the fraction of the outcomes that it contained.
        outlier_count: The number of forecasts that were excluded as outliers.
        quantiles: If the table has quantiles beside point forecasts, their own summary.
    """

    forecaster: str
    entries: list[Entry]
    rounds: int
    max_regret: float | None
    regret_bound: float | None
    guarantee: str
    notes: list[str]
    coverage: dict[float, float]
    outlier_count: int
    quantiles: "Summary | None" = None

    def __repr__(self) -> str:
        table = format_columns([_HEADER, *self._format_rows()])
        lines = [self._format_title(), "", *table, "", *self._format_footer()]
        lines += ["", repr(self.quantiles)] if self.quantiles else []
        return escape_unprintable("\n".join(lines))

    def _repr_html_(self) -> str:
        def wrap_in_tags(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = "".join(f"<tr>{wrap_in_tags('td', row)}</tr>" for row in self._format_rows())
        header = wrap_in_tags("th", _HEADER)
        table = f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"
        body = (
            wrap_in_tags("p", [self._format_title()])
            + table
            + wrap_in_tags("p", self._format_footer())
        )
        body += self.quantiles._repr_html_() if self.quantiles else ""
        # A notebook would otherwise typeset whatever lies between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def as_dict(self) -> dict[str, Any]:
        """Returns the summary as a dictionary for JSON, with None for non-finite numbers."""

        def get_totals(kind: str) -> dict[str, float | None]:
            return {e.name: convert_to_json(e.total_loss) for e in self.entries if e.kind == kind}

        experts = [entry for entry in self.entries if entry.kind == "expert"]
        return {
            "forecaster": self.forecaster,
            "rounds": self.rounds,
            "experts": [entry.name for entry in experts],
            "total_loss": get_totals("combination")["combination"],
            "plain_mean_loss": get_totals("mean")["plain mean"],
            "expert_losses": get_totals("expert"),
            "expert_rounds": {entry.name: entry.rounds for entry in experts},
            "last_weights": {entry.name: convert_to_json(entry.last_weight) for entry in experts},
            "oracle_losses": get_totals("oracle"),
            "max_regret": self.max_regret,
            "regret_bound": self.regret_bound,
            "coverage": {str(nominal): convert_to_json(x) for nominal, x in self.coverage.items()},
            "outlier_count": self.outlier_count,
            "notes": self.notes,
        } | ({"quantiles": self.quantiles.as_dict()} if self.quantiles else {})

    def _format_title(self) -> str:
        return f"{self.forecaster}, over {self.rounds:,} rounds with an outcome."

    def _format_rows(self) -> list[list[str]]:
        def format_number(value: float, style: str) -> str:
            return "" if math.isnan(value) else format(value, style)

        experts = [entry for entry in self.entries if entry.kind == "expert"]
        experts.sort(key=lambda entry: (math.isnan(entry.mean_loss), entry.mean_loss))
        return [
            [
                e.name[:_MAX_NAME_WIDTH],
                f"{e.rounds:,}",
                format_number(e.mean_loss, ".6g"),
                format_number(e.total_loss, ".6g"),
                format_number(e.last_weight, ".3f"),
            ]
            for e in [entry for entry in self.entries if entry.kind != "expert"] + experts
        ]

    def _format_footer(self) -> list[str]:
        regret = [] if self.max_regret is None else [f"Greatest regret: {self.max_regret:.6g}."]
        bound = "No bound holds for this run."
        if self.regret_bound is not None:
            bound = f"Bound: {self.regret_bound:.6g}, which is {self.guarantee}"
        coverage = [
            f"The {100 * nominal:g}% intervals held {achieved:.1%} of the outcomes."
            for nominal, achieved in self.coverage.items()
            if not math.isnan(achieved)
        ]
        return [" ".join([*regret, bound]), *coverage, *self.notes]


def build_summary(
    all_results: Sequence[Results], notes: Sequence[str], has_oracles: bool = True
) -> Summary:
    """`all_results` has those of point forecasts first, and then any of quantiles."""
    results, *others = all_results
    panel, totals, notes = results.panel, results.totals, list(notes)
    last_rounds = [span.stop - 1 for span in panel.get_slices().values()]
    weights = results.weights[last_rounds].swapaxes(0, 1).reshape(len(panel.experts), -1).mean(1)
    figures = totals.expert_round_counts, totals.expert_losses, weights
    experts = zip(panel.experts, *(array.tolist() for array in figures), strict=True)
    count, oracles = totals.scored_count, {}
    if has_oracles and count:
        oracles = _compute_oracle_losses(results)
        if len(oracles) < 2:
            notes.append("Oracles that would take long on this table are left out.")
    if count < totals.round_count:
        notes.append(f"Rounds with an outcome but no forecast: {totals.round_count - count:,}.")
    if has_level_gaps(panel):
        notes.append("Some experts omit levels. Each loss is the mean over the levels that it has.")
    outlier_counts = find_outliers(results).sum(0)
    if outlier_counts.any():
        worst = (-outlier_counts).argsort(stable=True)[: min(np.count_nonzero(outlier_counts), 5)]
        listed = ", ".join(f"{outlier_counts[k]:,} of {panel.experts[k]}" for k in worst)
        notes.append(f"Forecasts set aside as outliers: {outlier_counts.sum():,} ({listed}).")
    entries = [
        Entry("combination", "combination", count, totals.total_loss),
        Entry("plain mean", "mean", count, totals.plain_mean_loss),
        *(Entry(f"{name}, in hindsight", "oracle", count, x) for name, x in oracles.items()),
        *(Entry(name, "expert", *figures) for name, *figures in experts),
    ]
    regret, bound = (
        convert_to_json(x) if count else None for x in (totals.max_regret, results.regret_bound)
    )
    quantiles = None
    if others:
        levels = ", ".join(map(str, others[0].panel.levels))
        quantiles = build_summary(others, [f"Quantiles at the levels {levels}."], has_oracles)
    description, guarantee = describe_module(results.forecaster), results.guarantee
    figures = _compute_coverage(results), int(outlier_counts.sum()), quantiles
    return Summary(
        description, entries, totals.round_count, regret, bound, guarantee, notes, *figures
    )


def _compute_coverage(results: Results) -> dict[float, float]:
    if results.bounds is None:
        return {}
    (lower, upper), outcomes = results.bounds.T, results.panel.outcomes
    with np.errstate(invalid="ignore"):
        fractions = ((lower <= outcomes) & (outcomes <= upper)).sum(1) / np.isfinite(
            lower + outcomes
        ).sum(1)
    return dict(zip(results.coverages, fractions.tolist(), strict=True))


def _compute_oracle_losses(results: Results) -> dict[str, float]:
    """The oracles within the limits on work. Each series has its own oracle."""
    loss, panel = results.forecaster.scoring_loss, encode_panel(results.forecaster, results.panel)
    if has_level_gaps(panel):
        return {}
    is_scored, n_experts = ~np.isnan(results.losses), len(panel.experts)
    spans = [span for span in panel.get_slices().values() if is_scored[span].any()]
    has_sleepers = bool((results.totals.expert_round_counts < results.totals.scored_count).any())
    problem_count = len(spans) * max(len(panel.levels), 1)
    sizes = np.array([panel.advice.size * n_experts, n_experts, problem_count])
    is_direct = not has_sleepers and isinstance(loss, SquareLoss | BrierLoss)
    direct_limits = _MAX_DIRECT_WORK, _MAX_DIRECT_EXPERTS, _MAX_DIRECT_PROBLEMS
    iterative_limits = _MAX_ITERATIVE_WORK, _MAX_ITERATIVE_EXPERTS, _MAX_ITERATIVE_PROBLEMS
    is_uniform = len({span.stop - span.start for span in spans}) <= _MAX_DISTINCT_LENGTHS

    def sum_over_series(oracle: Callable[..., Oracle]) -> float:
        return sum(oracle(loss, panel.advice[x], panel.outcomes[x]).total_loss for x in spans)

    losses = {}
    if not has_sleepers:
        scored_losses = np.where(is_scored[:, None], results.expert_losses, 0)
        sums = np.add.reduceat(scored_losses, [span.start for span in spans])
        losses["best expert"] = float(sums.min(1).sum())
    elif is_uniform and (sizes <= iterative_limits).all():
        losses["best expert"] = sum_over_series(best_expert)
    if is_uniform and (sizes <= (direct_limits if is_direct else iterative_limits)).all():
        losses["best convex mix" + " (local)" * has_sleepers] = sum_over_series(best_convex)
        if not has_sleepers and not isinstance(loss, AbstractCategoricalLoss):
            losses["best linear mix"] = sum_over_series(best_linear)
    return losses


def convert_to_json(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None
