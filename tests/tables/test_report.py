"""The HTML report, and the figure of a panel."""

import html.parser
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import expjax as ej
from expjax.cli import main
from expjax.tables.layout.steps import Steps
from expjax.tables.report.findings import estimate_gain
from tests.forecasts import HEADER, ROWS
from tests.tables.test_pooled import EXPERTS, simulate_panel

MARKUP = '<script>document.title="run"</script><img src=x onerror="document.write(1)">{{7*7}}$x$'
slow = pytest.mark.slow


class PageParser(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self.text += " "

    def handle_data(self, data):
        self.text = re.sub(r"\s+", " ", self.text + data)


@pytest.fixture(scope="module")
def markup_report():
    frame = simulate_panel().rename(columns={"c": MARKUP, "y": f"y{MARKUP}"})
    frame["series"] = MARKUP + frame.series.astype(str)
    return ej.combine(frame, f"y{MARKUP}", intervals=0.9).render_report()


@slow
def test_report_states_the_gains_that_pandas_computes():
    frame = simulate_panel()
    result = ej.combine(frame, "y")
    text, losses = (
        PageParser(result.render_report()).text,
        (result.predictions.prediction - frame.y) ** 2,
    )
    for name in ("mean", "median"):
        gain = 1 - losses.sum() / ((frame[EXPERTS].agg(name, axis=1) - frame.y) ** 2).sum()
        assert f"{gain:.1%} lower than that of the {name}." in text
    assert "the best model, a" in text and "a has the most weight" in text
    assert not re.search(r"almost no cost: (\w, )*a\b", text)
    assert f" 3 160 {losses[frame.horizon == 3].mean():.4g} " in text


def test_interval_of_a_gain_covers_under_overlapping_windows():
    random, covered_count, cutoffs = np.random.default_rng(0), 0, np.arange(200)
    steps = Steps(cutoffs, cutoffs, cutoffs + 4, None, None, cutoffs, "")
    for _ in range(400):
        errors = np.lib.stride_tricks.sliding_window_view(random.normal(size=(2, 203)), 4, 1).sum(2)
        _, low, high = estimate_gain(0.8 * errors[0] ** 2, errors[1] ** 2, steps)
        covered_count += low < 0.2 < high
    assert 0.91 < covered_count / 400 < 0.98


@slow
def test_report_is_self_contained_and_escapes_user_text(markup_report):
    page = PageParser(markup_report)
    assert "script" not in page.tags and len(page.sources) == page.tags.count("img") == 2
    assert all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert page.text.count(MARKUP) >= 7 and "Coverage" in page.text


@slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_browser_shows_user_text_as_text(markup_report, tmp_path):
    (path := tmp_path / "report.html").write_text(markup_report, "utf-8")
    options = "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", "--dump-dom"
    document = subprocess.check_output(["chromium", *options, path.as_uri()], timeout=100).decode()
    page = PageParser(document)
    assert page.tags.count("img") == 2 and f"Combined forecasts of y{MARKUP}" in page.text


@slow
@pytest.mark.parametrize("rows", [ROWS[:1], ROWS[-1:], ROWS])
def test_report_replaces_only_an_earlier_report(rows, tmp_path, capsys):
    pd.DataFrame(rows, columns=HEADER).to_csv(table := tmp_path / "table.csv", index=False)
    report = tmp_path / "report.html"
    command = ["combine", str(table), "--outcome", "load", "--report", str(report)]
    assert main(command) == main(command) == 0
    assert "nan" not in PageParser(report.read_text("utf-8")).text.split()
    report.write_text("<p>Notes</p>")
    assert main(command) == 1 and "would be overwritten" in capsys.readouterr().err


@slow
def test_figure_shows_the_whole_panel_with_one_colour_for_each_expert():
    frame = pd.read_csv(Path(__file__).parent / "failing" / "panel-plot.csv")
    result = ej.combine(frame, "y")
    weights, regret, *_ = result.plot().get_axes()
    assert weights.get_title() == "Weights, averaged over all 20 series"
    assert result.weights.A.mean() > 0.85
    legend = weights.get_legend()
    patches = zip(legend.get_texts(), legend.get_patches(), strict=True)
    colors = {text.get_text(): patch.get_facecolor()[:3] for text, patch in patches}
    assert colors == {"A": regret.lines[0].get_color(), "B": regret.lines[1].get_color()}
    expected = ((frame.B - frame.y) ** 2).sum() - result.total_loss
    assert regret.lines[1].get_ydata()[-1] == pytest.approx(expected)
