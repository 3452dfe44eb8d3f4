import datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import expjax as ej
from expjax.tables.read import table
from tests.files import format_rows, parse_rows, write_file, write_workbook
from tests.forecasts import (
    ADVICE,
    BOA_FORECASTER,
    BOA_OPTIONS,
    DAYS,
    HEADER,
    LOAD,
    ROWS,
    run_reference,
)
from tests.games import assert_close

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
CLEAN = format_rows([HEADER, *ROWS])


def format_numbers(format_cell):
    return [[day, *(format_cell(float(x)) if x else x for x in rest)] for day, *rest in ROWS]


def format_dates(form):
    return [[day.strftime(form), *row[1:]] for day, row in zip(DAYS, ROWS, strict=True)]


def format_with_decimal_comma(x):
    return f"{x:,.2f}".translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": format_rows(
        [HEADER, *format_numbers(lambda x: f"{x:g}".replace(".", ","))], delimiter=";"
    ),
    "points for thousands": format_rows(
        [HEADER, *format_numbers(format_with_decimal_comma)], delimiter=";"
    ),
    "commas for thousands": format_numbers("{:,.2f}".format),
    "spaces for thousands": format_numbers(lambda x: f"{x:,.2f}".replace(",", "\u202f")),
    "exponents": format_numbers("{:.6E}".format),
    "tabs in UTF-16": format_rows([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "BOM and quotes": format_rows([HEADER, *ROWS], quoting=1).encode("utf-8-sig"),
    "title and source": "load\nDaily load, in MW\n\n" + CLEAN + "\nSource: the grid\n",
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "pasted together": [*ROWS[:9], HEADER, *ROWS[9:]],
    "spaces and case": CLEAN.replace(",", " , ").replace("load", "LOAD").replace("date", "Date"),
    "NA": [[cell or "NA" for cell in row] for row in ROWS],
    "n/a": [[cell or "n/a" for cell in row] for row in ROWS],
    "newest first": ROWS[::-1],
    "day first": format_dates("%d/%m/%Y")[::-1],
    "month first": format_dates("%m/%d/%y")[::-1],
    "month names": format_dates("%a, %d %b %Y")[::-1],
    "compact dates": format_dates("%Y%m%d")[::-1],
    "hours": [
        [f"1/1/2024 {(i // 2 - 1) % 12 + 1}:{i % 2 * 30:02} {'AP'[i >= 24]}M", *r[1:]]
        for i, r in enumerate(ROWS)
    ][::-1],
    "offsets": [
        [f"2024-01-01T00:00:00-{i // 2:02}:{i % 2 * 30:02}", *r[1:]] for i, r in enumerate(ROWS)
    ][::-1],
    "quarters": [[f"{2000 + i // 4}Q{i % 4 + 1}", *r[1:]] for i, r in enumerate(ROWS)][::-1],
    "months": [[f"{2000 + i // 12} {MONTHS[i % 12]}", *r[1:]] for i, r in enumerate(ROWS)][::-1],
    "short years": [[f"{MONTHS[i % 12]}-{19 + i // 12}", *r[1:]] for i, r in enumerate(ROWS)][::-1],
    "repeated rows": [*ROWS, *ROWS[3:9]],
    "surplus commas": [[*row, "", ""] if index % 2 else row for index, row in enumerate(ROWS)],
    "year and month": format_rows(
        [
            ["Month", "Year", *HEADER[1:]],
            *([i % 12 + 1, 2000 + i // 12, *r[1:]] for i, r in reversed(list(enumerate(ROWS)))),
        ]
    ),
    "counter and identifier": format_rows(
        [["", "x", "meter_id", *HEADER], *([i, 7 + i, 3 * i, *r] for i, r in enumerate(ROWS))]
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_resaved_table_gives_the_original_result(spelling, combine):
    (summary, predictions), trace = (
        combine(SPELLINGS[spelling], *["--horizon", 1] * (spelling in ("hours", "offsets"))),
        run_reference(),
    )
    assert_close(predictions, trace.predictions)
    assert_close(summary["total_loss"], trace.total_loss)
    assert_close(list(summary["expert_losses"].values()), list(np.nansum(trace.expert_losses, 0)))
    assert (summary["rounds"], len(summary["experts"]), summary["regret_bound"]) == (29, 3, None)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Roë Nôrî-Loçvömô", "utf-8"),
        ("帝咳扒财", "utf-8"),
        ("Réseau", "cp1252"),
        ("Łódź obciążenie", "cp1250"),
        ("需要予測", "cp932"),
    ],
)
def test_names_are_decoded(name, encoding, combine):
    summary, _ = combine(CLEAN.replace("Réseau", name).encode(encoding))
    assert summary["experts"] == ["gam", name, "naive"]
    assert any("--encoding" in note for note in summary["notes"]) == (encoding != "utf-8")


def test_an_encoding_may_be_given(combine):
    content = CLEAN.encode("mac_roman")
    assert combine(content, "--encoding", "mac_roman")[0]["experts"] == HEADER[2:]
    for wrong in ("utf-8", "morse"):
        assert f"cannot be read as {wrong}" in combine(content, "--encoding", wrong)


def test_workbook_numbers_ignore_the_decimal_option(combine, tmp_path):
    rows = [[1, 101, 0, 1.234, "1,5", 0], [2, "101", 0, "0,5", 2.5, 0], [3, None, 0, 0, 0, 0]]
    book = write_workbook(tmp_path, one=[["t", "series", "load", "a", 2024, "c"], *rows])
    summary, _ = combine(book, "--decimal", "comma")
    assert_close(summary["expert_losses"], {"a": 1.234**2 + 0.25, "2024": 8.5, "c": 0})
    assert [row[1] for row in parse_rows((tmp_path / "out.csv").read_text())[1:]] == [
        "",
        "101",
        "101",
    ]
    assert "Rows with a blank series, combined as one more: 1 (from line 4)." in summary["notes"]


def test_workbook_and_parquet_give_the_csv_result(combine, tmp_path):
    cells = [
        [day, *(None if np.isnan(x) else x for x in row)]
        for day, row in zip(DAYS, np.c_[LOAD, ADVICE].tolist(), strict=True)
    ]
    parquet.write_table(pa.table(list(zip(*cells, strict=True)), HEADER), tmp_path / "a.parquet")
    book = write_workbook(
        tmp_path, notes=[["about"]], one=[HEADER, *cells], two=[HEADER, *cells[:5]]
    )
    assert "the sheets one, two: choose one with --sheet" in combine(book)
    for file, *options in ([tmp_path / "a.parquet"], [book, "--sheet", "One"]):
        assert_close(combine(file, *options)[1], run_reference().predictions)


def test_ambiguous_input_names_the_resolving_option(combine):
    whole = format_rows(
        [HEADER, *format_numbers(lambda x: f"{x:,.0f}".replace(",", "."))], delimiter=";"
    )
    assert "line 2" in combine(whole) and "--decimal" in combine(whole)
    rounded = [[float(f"{x:.0f}") for x in row] for row in np.c_[LOAD, ADVICE]]
    assert_close(
        combine(whole, "--decimal", "comma")[1],
        run_reference(np.array(rounded)[:, 1:], np.array(rounded)[:, 0]).predictions,
    )
    days = [[f"{i % 12 + 1:02}/{i // 12 + 1:02}/2024", *row[1:]] for i, row in enumerate(ROWS)]
    assert "--date-order" in combine(days)
    assert_close(combine(days, "--date-order", "day")[1], run_reference().predictions)
    duplicated = [[row[0], *row] for row in ROWS]
    assert "--time" in combine(duplicated, header=["issued", "valid", *HEADER[1:]])


def test_rows_of_one_time_are_forecast_together_or_as_series(combine):
    rows = [[str(DAYS[i // 2]), "NS"[i % 2], *row[1:]] for i, row in enumerate(ROWS)]
    header = ["date", "region", *HEADER[1:]]
    summary, predictions = combine(rows, header=header)
    assert_close(predictions, run_reference(blocks=2).predictions)
    assert "Key: region." in summary["notes"]
    apart = [run_reference(ADVICE[i::2], LOAD[i::2], BOA_FORECASTER).predictions for i in (0, 1)]
    assert_close(
        combine(rows, "--series", "region", *BOA_OPTIONS, header=header)[1], np.concatenate(apart)
    )


def test_options_configure_the_forecaster(combine):
    options = "--experts", "naive, GAM", "--loss", "absolute", "--rule", "MLPoly", "--delay", 2
    forecaster = ej.WeightedAverage(ej.AbsoluteLoss(), ej.MLPoly([3, 1]))
    trace = run_reference(ADVICE[:, [2, 0]], forecaster=forecaster, delay=2)
    assert_close(combine(ROWS, *options, "--prior", "naive=3")[1], trace.predictions)
    summary, _ = combine(
        ROWS, "--loss", "square:0,3000", "--rule", "aggregating", "--ignore", "gam"
    )
    assert_close(summary["regret_bound"], np.log(2) * 3000**2 / 2)


@pytest.mark.slow
def test_levels_option_selects_quantile_columns(combine):
    advice = ADVICE[:, :2, None] + np.array([-50, 0, 50])
    header = ["date", "load", "a_q0.1", "a_q0.5", "a_q0.9", "b p10", "b p50", "b p90"]
    rows = [[*row[:2], *each.ravel()] for row, each in zip(ROWS, advice, strict=True)]
    summary, predictions = combine(rows, "--levels", "0.1,0.5,0.9", header=header)
    trace = run_reference(advice, forecaster=ej.Stacking(ej.PinballLoss([0.1, 0.5, 0.9])))
    assert_close(predictions, trace.predictions)
    assert summary["experts"] == ["a", "b"]
    assert "no column at the level 0.2" in combine(rows, "--levels", "0.1,0.2", header=header)


def replace_cell(row, column, cell):
    rows = [list(each) for each in ROWS]
    rows[row][column] = cell
    return rows


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (replace_cell(20, 2, "about 5"), [], "line 22, column 'gam': 'about 5' is not a number"),
        (replace_cell(0, 2, "1_0"), [], "line 2, column 'gam': '1_0' is not a number"),
        (replace_cell(3, 4, "inf"), [], "line 5, column 'naive': the forecast is inf"),
        (replace_cell(3, 0, "2024-02-30"), [], "line 5, column 'date': '2024-02-30' is not a time"),
        (replace_cell(3, 0, ""), [], "line 5, column 'date': '' is not a time"),
        (replace_cell(3, 1, "0"), ["--loss", "percentage"], "line 5, column 'load': it is 0"),
        ([*ROWS[:5], [*ROWS[5], "7"]], [], "line 7: 6 fields under a header of 5"),
        (CLEAN.replace("load", "MW"), [], "no column 'load'. It has: date, MW, gam"),
        (CLEAN.replace("naive", "GAM"), [], "columns of the same name: gam, GAM"),
        ([], [], "has no rows"),
        ([*ROWS, replace_cell(3, 2, "1")[3]], [], "line 32, column 'gam': '1' conflicts with"),
        (CLEAN.replace("2024-01-05", '"2024-01-05'), [], "line 6: broken CSV"),
        ('"a\nb"\n' + CLEAN.replace("01-05", "01-x"), [], "line 8, column 'date'"),
        (CLEAN.replace("gam", "g" * 10**5), [], "past the limit of 1,000 characters"),
        ([[f"Jan-{day}", *ROWS[day][1:]] for day in (10, 11)], [], "'Jan-10' is not a time"),
        ("date,load\n2024-01-01,3\n", [], "no column of forecasts"),
        ("load," * 20_001, [], "past the limit of 20,000"),
        (ROWS, ["--experts", "load"], "cannot also be an expert"),
        (ROWS, ["--rule", "best"], "no rule 'best'. Choose from default"),
        (ROWS, ["--rule", "ridge:1"], "line 6, column 'Réseau'"),
        (ROWS, ["--prior", "1,2"], "The prior has 2 weights"),
        (ROWS, ["--prior", "gam=-1"], "none negative"),
        (ROWS, ["--loss", "pinball"], "needs a level"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_bad_input_gives_one_message(content, options, message, combine):
    assert message in combine(content, *options)


def test_oversized_file_is_rejected_before_reading(combine, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(table.MAX_TABLE_BYTES + 1)
    assert "past the limit of 2000 MB" in combine(tmp_path / "huge.csv")


def test_user_text_is_escaped(expjax, tmp_path):
    header = ["+when", "=load", "@a", r"$\nonsense$", "\x1b[2J"]
    file, out, plot = (
        write_file(tmp_path, format_rows([header, *ROWS])),
        tmp_path / "o.csv",
        tmp_path / "p.png",
    )
    code, stdout, _ = expjax("combine", file, "--outcome", "=load", "--out", out, "--plot", plot)
    assert code == 0 and "\x1b" not in stdout and "best convex mix (local)" in stdout
    assert parse_rows(out.read_text())[:2] == [
        ["'+when", "'=load", "prediction"],
        [str(datetime.date(2024, 1, 1)), str(LOAD[0]), str(float(run_reference().predictions[0]))],
    ]
    assert plot.read_bytes().startswith(b"\x89PNG")
