"""Tables as other tools write them: small invented ones, and published ones from `shared`."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import expjax as ej
from tests.files import format_rows, write_file
from tests.forecasts import ADVICE, DAYS, EXPERTS, HEADER, LOAD, ROWS, run_reference
from tests.games import assert_close

pytestmark = pytest.mark.slow

DIRECTORY = Path(__file__).parents[1] / "tables/failing"
FRAME = pd.DataFrame({"date": DAYS, "load": LOAD, **dict(zip(EXPERTS, ADVICE.T, strict=True))})


@pytest.fixture
def run_command(expjax, tmp_path):
    """The summary, and the output with every cell as text."""

    def call_command(*arguments):
        out = tmp_path / "output.csv"
        code, stdout, error = expjax(*arguments, "--json", "--out", out, "--force")
        assert code == 0, error
        return json.loads(stdout), pd.read_csv(out, dtype=str, keep_default_na=False)

    return call_command


@pytest.mark.parametrize(
    ("name", "options", "experts", "round_count", "first_row"),
    [
        ("level-float-noise.csv", "y", "a b", 4, {"prediction_0.1": 8, "prediction_0.3": 9}),
        (
            "one-extra-level.csv",
            "y --rule boa",
            "a b c",
            4,
            {"prediction_0.05": 8, "prediction_0.1": 25 / 3},
        ),
        ("long-predicted.csv", "observed", "a b", 6, {"prediction": 20}),
        ("interval-columns.csv", "y", "A B", 6, {"prediction": 20, "prediction_0.9": 25}),
        ("season-as-expert.csv", "won", "p_a p_b", 6, {"prediction": 0.65}),
        ("season-as-expert.csv", "won --loss log", "p_a p_b", 6, {"prediction": 0.65}),
        ("rows-of-models-columns-of-levels.csv", "target", "a b", 6, {"prediction_0.9": 23.5}),
        ("counting-forecast.csv", "y", "trend flat", 5, {"prediction": 10.5}),
        ("year-month.csv", "y", "a b", 4, {"Month": "2019 Nov"}),
        ("stored-index.parquet", "y", "a b", 8, {"date": "2026-01-01"}),
        ("zoned-times.parquet", "y", "a b", 8, {"date": "2026-01-01 00:00:00+01:00"}),
        ("far-cell-other-sheet.xlsx", "y", "a b", 5, {"prediction": 9.35}),
    ],
)
def test_small_table_gives_expected_experts_and_rounds(
    name, options, experts, round_count, first_row, run_command
):
    summary, output = run_command("combine", DIRECTORY / name, "--outcome", *options.split())
    assert (summary["experts"], summary["rounds"]) == (experts.split(), round_count)
    assert set(summary["expert_rounds"].values()) == {round_count}
    for column, expected in first_row.items():
        cell = output[column][0]
        assert (
            cell == expected
            if isinstance(expected, str)
            else float(cell) == pytest.approx(expected)
        )


def test_small_tables_give_their_recorded_results(run_command, combine, tmp_path):
    def combine_file(name, *options):
        return run_command("combine", DIRECTORY / name, "--outcome", "y", *options)

    output = combine_file("cutoff-lookahead.csv")[1]
    assert_close(output.prediction.astype(float).tolist(), [22, 28, 25, 31, 23, 29])
    assert "Ordered by: the first column." in combine_file("unnamed-time.csv")[0]["notes"]
    assert combine_file("rotating-panel.csv")[0]["oracle_losses"] == {}
    series = combine_file("large-identifiers.parquet")[1].series
    assert set(series) == {"", str(2**60 + 1), str(2**60 + 2)}
    assert combine_file("merged-series.xlsx")[1].series.tolist() == ["s1"] * 8 + ["s2"] * 8
    options = "--loss", "square:0,1", "--rule", "aggregating", "--state", tmp_path / "job"
    combine_file("late-day1.csv", *options)
    summary, output = combine_file("late-day2.csv", *options)
    assert_close([*output.prediction.astype(float), summary["max_regret"]], [0.5] * 20 + [5])
    assert summary["regret_bound"] is None
    output = run_command("odds", DIRECTORY / "placeholder-quote.csv")[1]
    assert float(output.p_away[0]) == pytest.approx(0.24, abs=0.01)
    assert run_command("odds", DIRECTORY / "fractional-odds.csv")[0]["experts"] == ["B365", "WH"]


def test_workbook_errors_are_not_blanks(combine):
    assert "B5, B6, B7" in combine(DIRECTORY / "uncalculated-formulas.xlsx", outcome="y")
    path = DIRECTORY / "error-cells.xlsx"
    text = format_rows(openpyxl.load_workbook(path).active.values)
    messages = [combine(each, outcome="y").partition(", ")[2] for each in (path, text)]
    assert messages[0] == messages[1] and "is not a number" in messages[0]


def test_files_and_directories_are_concatenated(run_command, tmp_path):
    parts = {"a.csv": FRAME[:9], "b.csv": FRAME[9:].drop(columns="naive")}
    parts["c.csv"] = FRAME[["date", "naive", "load"]]
    paths = [write_file(tmp_path, part.to_csv(index=False), name) for name, part in parts.items()]
    table = pa.Table.from_pandas(FRAME.assign(series="007", note="x"))
    parquet.write_to_dataset(table, tmp_path / "parts", ["series"])
    table = table.set_column(5, "series", table["series"].cast(pa.string_view()))
    for arguments in (paths, [tmp_path / "parts"]):
        _, output = run_command("combine", *arguments, "--outcome", "load")
        assert_close(output.prediction.to_numpy(float), run_reference().predictions)
    assert set(output.series) == {"007"}
    predictions = ej.combine(table, "load").predictions["prediction"]
    assert_close(predictions.to_numpy(), run_reference().predictions)


@pytest.mark.parametrize("frequency", ["M", "Q", "W"])
def test_periods_are_parsed_as_times(frequency, run_command, tmp_path):
    index = pd.period_range("2020-01-01", periods=30, freq=frequency, name="when")
    frame = FRAME.drop(columns="date").set_index(index)[::-1]
    frame.to_parquet(tmp_path / "a.parquet")
    _, output = run_command("combine", tmp_path / "a.parquet", "--outcome", "load")
    assert_close(output.prediction.to_numpy(float), run_reference().predictions)
    assert output.when.tolist() == [str(each).partition("/")[0] for each in index]
    assert_close(ej.combine(frame, "load").total_loss, run_reference().total_loss)


def test_outcomes_may_come_from_another_table(combine, tmp_path):
    truth = write_file(tmp_path, FRAME[["date", "load"]][::-1].to_csv(index=False), "truth.csv")
    rows, header = [[row[0], *row[2:]] for row in ROWS], [HEADER[0], *HEADER[2:]]
    assert_close(combine(rows, "--truth", truth, header=header)[1], run_reference().predictions)
    result = ej.combine(FRAME.drop(columns="load"), "load", truth=FRAME[["date", "load"]])
    assert_close(result.predictions.load.to_numpy(), LOAD)


def test_model_is_used_only_at_its_own_levels():
    advice = np.nan_to_num(ADVICE, nan=1500)[..., None] + np.array([-900, 900])
    advice[:, 2, 0] = np.nan
    frames = [
        FRAME.assign(level=x, **dict(zip(EXPERTS, advice[..., i].T, strict=True)))
        for i, x in enumerate((0.1, 0.9))
    ]
    predictions = ej.combine(pd.concat(frames), "load", forget=0.02).predictions
    for index, (level, rows) in enumerate(predictions.groupby("level")):
        trace = run_reference(
            advice[..., index], forecaster=ej.WeightedAverage(ej.PinballLoss(level))
        )
        assert_close(rows.prediction.to_numpy(), trace.predictions)


@pytest.mark.parametrize(
    ("arguments", "expert_count", "round_count", "note"),
    [
        ("statsforecast_overlap.csv --outcome y", 4, 720, "Cutoff: cutoff."),
        ("statsforecast_integer_times.csv --outcome y", 4, 120, "Cutoff: cutoff."),
        ("statsforecast_levels.csv --outcome y", 4, 120, "Series: unique_id."),
        ("scoringutils_quantile.csv --outcome observed", 4, 256, "Series: location, target_type."),
        (
            "hub --outcome observation --truth hub/target-data/time-series.csv",
            3,
            80,
            "Cutoff: reference_date.",
        ),
        ("scoringutils_binary.csv --outcome observed --key model", 4, 887, "Key: model."),
        ("fivethirtyeight_nba.csv --outcome prob1_outcome", 1, 8886, "Experts: prob1."),
        ("solar_flares.csv --outcome rlz.C1 --loss brier", 11, 731, "Ordered by: VALID_DATE."),
        (
            "spf_recession.csv --outcome gdp.first.recess --model ID --value Prob.Forecast "
            "--time DATE.FC.due --cutoff DATE.issued",
            *(440, 1001, "Cutoff: DATE.issued."),
        ),
    ],
)
def test_published_table_gives_expected_expert_and_round_counts(
    arguments, expert_count, round_count, note, run_command, shared, monkeypatch
):
    monkeypatch.chdir(shared / "data/tables/published")
    summary, _ = run_command("combine", *arguments.split())
    assert (len(summary["experts"]), summary["rounds"]) == (expert_count, round_count)
    assert note in summary["notes"]


def test_day_ahead_prices_are_not_learned_hour_by_hour(shared):
    frame = pd.read_csv(shared / "data/tables/published/epftoolbox_DE.csv")
    options = {
        "outcome": "Real price",
        "ignore": ["DNN Ensemble", "LEAR Ensemble"],
        "rule": "boa",
        "forget": 0.02,
    }
    plain = ((frame.filter(regex=r"(DNN|LEAR) \d").mean(axis=1) - frame["Real price"]) ** 2).sum()
    ratios = [ej.combine(frame, horizon=x, **options).total_loss / plain for x in (None, 1)]
    assert ratios == pytest.approx([0.95, 0.79], abs=0.005)


def test_real_forecasts_need_only_the_outcome(shared):
    paths = sorted(shared.glob("data/forecasts/*.parquet"))
    assert paths
    for path in paths:
        frame = pd.read_parquet(path)
        result = ej.combine(frame, "y", progress=False)
        assert result.experts == [
            x for x in frame if x not in ("series", "time", "horizon", "level", "y")
        ]
        assert result.predictions.index.equals(frame.index)
        assert result.predictions.prediction.notna().equals(
            frame[result.experts].notna().any(axis=1)
        )
