"""A report as one HTML page that needs no other file. Importing this loads matplotlib."""

import base64
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..._core.terminal import escape_unprintable
from ...plot.axes import COLORS, downsample_indices
from ..job.overview import draw_mean_weights, sum_by_time
from ..job.scores import Results
from ..job.summary import Summary
from ..layout.schedule import Timing
from ..layout.steps import build_steps
from .findings import Gain, compute_baseline_losses, list_gains, list_groups, list_models

_MAX_TABLE_ROWS = 40
_MAX_NAME_LENGTH = 120


def render_report(
    title: str, all_results: Sequence[Results], summary: Summary, timing: Timing
) -> str:
    """`all_results` has those of point forecasts first, and then any of quantiles."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _format_percent,
        "number": _format_number,
        "count": "{:,}".format,
        "verdict": _classify_gain,
    }
    summaries = summary, summary.quantiles
    parts = [_collect_findings(*pair, timing) for pair in zip(all_results, summaries, strict=False)]
    limits = {"max_rows": _MAX_TABLE_ROWS, "max_length": _MAX_NAME_LENGTH}
    return environment.get_template("report.html").render(title=title, parts=parts, **limits)


def _collect_findings(results: Results, summary: Any, timing: Timing) -> dict[str, Any]:
    panel, steps = results.panel, build_steps(results.panel, timing)
    baseline_losses, is_scored = compute_baseline_losses(results), ~np.isnan(results.losses)
    series = sorted(
        list_groups(results, panel.series, baseline_losses), key=lambda x: -x.loss_share
    )
    quantiles = np.atleast_2d(results.predictions.T)[:, is_scored] if panel.levels else []
    below = [(panel.outcomes[is_scored] <= x)[~np.isnan(x)] for x in quantiles]

    def draw_gains(ax: Axes) -> None:
        curves = np.pad(
            sum_by_time(results, baseline_losses - results.losses[:, None]).cumsum(0),
            [(1, 0), (0, 0)],
        )
        indices = downsample_indices(len(curves))
        for curve, name, color in zip(curves.T, ("mean", "median"), COLORS, strict=False):
            ax.plot(indices, curve[indices], color=color, label=f"against the {name}")
        ax.axhline(0, color="0.4", linewidth=0.6, zorder=0)
        ax.set(xlabel="round" if len(series) == 1 else "period", ylabel="loss saved so far")
        ax.margins(x=0)
        ax.legend(frameon=False)

    return {
        "summary": summary,
        "panel": panel,
        "loss": type(results.forecaster.scoring_loss).__name__.removesuffix("Loss").lower(),
        "scored_count": int(is_scored.sum()),
        "gains": list_gains(results, steps, baseline_losses),
        "models": list_models(results, steps),
        "bias": _describe_bias(results),
        "series": series,
        "horizons": list_groups(results, steps.horizons, baseline_losses),
        "has_horizon_column": bool(np.isfinite(panel.horizons).any()),
        "levels": [
            (level, x.mean()) for level, x in zip(panel.levels, below, strict=True) if len(x)
        ],
        "gain_figure": _render_figure(draw_gains),
        "weight_figure": _render_figure(lambda ax: draw_mean_weights(results, ax)),
    }


def _describe_bias(results: Results) -> float:
    """The mean size of the bias term, or 0 if it is only rounding."""
    sizes = abs(results.compute_bias())
    size = float(sizes[np.isfinite(sizes)].mean()) if np.isfinite(sizes).any() else 0.0
    return size * (size > 1e-9 * np.nanmax(abs(results.predictions), initial=0))


def _render_figure(draw: Callable[[Axes], Any]) -> str:
    """In base64, for an `img` element, in which a browser runs nothing."""
    figure, image = Figure(figsize=(8.5, 3.2), layout="constrained"), io.BytesIO()
    draw(figure.add_subplot())
    figure.savefig(image, format="png", dpi=180)
    return base64.b64encode(image.getvalue()).decode()


def _classify_gain(gain: Gain) -> str:
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"


def _format_percent(value: float, sign: str = "") -> str:
    if not math.isfinite(value):
        return "–"
    text = f"{value:{sign}z.1%}" if abs(value) < 100 else f"{100 * value:{sign}.1e}%"
    return text.replace("-", "−")


def _format_number(value: float, digits: int = 4) -> str:
    return f"{value:,.{digits}g}".replace("-", "−") if math.isfinite(value) else "–"
