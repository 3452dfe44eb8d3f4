import contextlib
import datetime
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from expjax.tables import FileError, read_odds
from expjax.tables.odds.sections import MAX_FILE_BYTES
from tests.files import FOOTBALL, TENNIS, format_rows, parse_rows, write_file, write_workbook

HEADER, *ROWS = parse_rows(FOOTBALL)


def assert_expected_matches(game):
    assert game.bookmakers == ["B365", "VC"]
    assert [(str(match.date), *match[1:]) for match in game.matches] == [
        ("2023-08-13", "E0", "Westham Mills", "Eastbury"),
        ("2023-09-02", "E0", "Eastbury", "Northport"),
        ("2023-09-02", "E0", "Southgate", "Köln Süd"),
        ("2023-09-02", "E1", "Northport", "Málaga Vieja"),
        ("2023-09-20", "E0", "Köln Süd", "Eastbury"),
    ]
    np.testing.assert_array_equal(game.outcomes, [1, 0, 2, 0, np.nan])
    np.testing.assert_array_equal(game.odds[2], [[1.125, 9, 21], [1.14, 8.5, 19]])
    assert np.argwhere(~game.awake).tolist() == [[0, 1], [1, 1]]
    assert np.argwhere(game.impossible).tolist() == [[1, 1]]


def format_dates(write):
    days = (datetime.datetime.strptime(row[1], "%d/%m/%y") for row in ROWS)
    return [HEADER, *([row[0], write(day), *row[2:]] for row, day in zip(ROWS, days, strict=True))]


RESAVED = {
    "clean": FOOTBALL,
    "crlf-bom": FOOTBALL.replace("\n", "\r\n").encode("utf-8-sig"),
    "no-last-line-break": FOOTBALL.rstrip(),
    "cr": FOOTBALL.replace("\n", "\r"),
    "windows-1252": FOOTBALL.encode("cp1252"),
    "utf-16-tabs": FOOTBALL.replace(",", "\t").encode("utf-16"),
    "decomposed": unicodedata.normalize("NFD", FOOTBALL),
    "decimal-commas": "sep=;\n" + FOOTBALL.replace(",", ";").replace(".", ","),
    "quoted-commas": format_rows([c.replace(".", ",") for c in row] for row in [HEADER, *ROWS]),
    "padded": FOOTBALL.replace(",", " ,\xa0"),
    "title-and-footer": f"Season, by date\n\n{FOOTBALL},,,,\nTotal,,,,4,4,,10.5,22,34\n",
    "overlong-rows": format_rows([HEADER, *([*row, "", ""] for row in ROWS)]),
    "pasted-together": format_rows([HEADER, *ROWS[:1]])
    + "\ufeff"
    + format_rows([HEADER, *ROWS[1:]]),
    "goals-only": format_rows(row[:6] + row[7:] for row in [HEADER, *ROWS]),
    "serial-days": format_rows(
        format_dates(lambda day: (day - datetime.datetime(1899, 12, 30)).days)
    ),
    **{
        form: format_rows(format_dates(lambda day, form=form: day.strftime(form)))
        for form in ("%Y-%m-%d %H:%M:%S", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%y", "%A, %B %d, %Y")
    },
}


@pytest.mark.parametrize("content", RESAVED.values(), ids=RESAVED)
def test_resaved_file_gives_the_original_result(content, tmp_path):
    assert_expected_matches(read_odds(write_file(tmp_path, content)))


def test_workbook_with_a_sheet_for_each_division_is_read(tmp_path):
    header, first, *others = format_dates(datetime.datetime.date)
    others[1][7:10] = 1.125, 9, 21
    game = read_odds(
        write_workbook(tmp_path, E1=[header, first], E0=[header, *others], Key=[["x"]])
    )
    assert_expected_matches(game)
    assert "sheet Key" in game.notes[0]


def test_dates_swapped_by_a_month_first_spreadsheet_are_corrected(tmp_path):
    def swap_like_spreadsheet(day):
        return datetime.date(day.year, day.day, day.month) if day.day <= 12 else f"{day:%d/%m/%y}"

    assert_expected_matches(
        read_odds(write_workbook(tmp_path, E0=format_dates(swap_like_spreadsheet)))
    )


def test_tennis_keeps_the_order_within_a_day(tmp_path):
    game = read_odds(write_file(tmp_path, TENNIS))
    assert game.bookmakers == ["B365", "B&W"]
    assert [match.home for match in game.matches] == ["Y", "Z", "A"]
    assert game.outcomes.tolist() == [0, 0, 0]
    assert game.odds[2, 0].tolist() == [1, 21]
    assert np.argwhere(game.impossible).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("prefixes", "selection", "expected"),
    [
        (["VC", "VCC", "MaxC", "BbMx", "1XB", "ABC"], None, {"VC": 2, "1XB": 6, "ABC": 7}),
        (["PSC", "AvgC", "B365C"], None, {"PS": 2, "B365": 4}),
        (["BW", "PSC"], None, {"BW": 2}),
        (["BW", "PS", "PSC"], "psc, BW", {"PSC": 4, "BW": 2}),
    ],
)
def test_bookmaker_columns_are_detected(prefixes, selection, expected, tmp_path):
    header = ["Date", "FTR", *(prefix + side for prefix in prefixes for side in "HDA")]
    row = ["01/02/2020", "H", *np.repeat(np.arange(len(prefixes)) + 2, 3)]
    game = read_odds(write_file(tmp_path, format_rows([header, row])), selection)
    assert list(zip(game.bookmakers, game.odds[0, :, 0], strict=True)) == list(expected.items())


def test_fractions_placeholders_and_aliases_are_parsed(tmp_path):
    header = "Date,HomeTeam,AwayTeam,FTR,{0}H,{0}D,{0}A,{1}H,{1}D,{1}A\n"
    old = header.format("PS", "VC") + "14/08/2010,A,B,H,1/2,5/2,4,2.1,3.3,1.01\n"
    new = header.format("P", "BV") + "14/08/2025,A,B,H,evens,9/4,3/1,1.9,1.9,1.8\n"
    paths = [write_file(tmp_path, old, "old.csv"), write_file(tmp_path, new, "new.csv")]
    game = read_odds(paths, "ps,bv")
    expected = [[[1.5, 3.5, 5], [np.nan] * 3], [[2, 3.25, 4], [1.9, 1.9, 1.8]]]
    np.testing.assert_array_equal(game.odds, expected)
    np.testing.assert_array_equal(read_odds(paths).odds, expected)
    assert np.argwhere(game.impossible).tolist() == [[0, 1]]


def test_complete_option_counts_skipped_matches(tmp_path):
    game = read_odds(write_file(tmp_path, FOOTBALL), complete=True)
    assert len(game.matches) == 3
    assert game.notes == ["Matches that not every bookmaker quotes, skipped: 2."]


def test_a_match_in_two_files_is_used_once_with_its_result(tmp_path):
    fixtures = write_file(
        tmp_path, format_rows(row[:4] + row[7:] for row in [HEADER, *ROWS]), "next.csv"
    )
    game = read_odds([fixtures, write_file(tmp_path, FOOTBALL)])
    assert_expected_matches(game)
    assert game.notes == ["Matches that another file also holds, skipped: 5."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (FOOTBALL.splitlines()[0], "no match"),
        ("a,b,c\n1,2,3\n", "no header"),
        (format_rows(row[:7] for row in [HEADER, *ROWS]), "no odds"),
        ("\n<!DOCTYPE html><html>", "HTML"),
        (np.random.default_rng(0).bytes(4000), "not text"),
        (FOOTBALL.replace("13/08/23", "31/02/23"), "line 3: '31/02/23' is not a date"),
        (FOOTBALL.replace("13/08/23", ""), "line 3: '' is not a date"),
        (FOOTBALL.replace("13/08/23", "08/13/23"), "disagree on whether the day comes first"),
        (FOOTBALL.replace(",D,", ",X,"), "line 3: the result 'X'"),
        (FOOTBALL.replace("Southgate", "South,gate"), "line 4: 17 fields"),
        (FOOTBALL.replace("Southgate", '"Southgate'), "line 4: broken CSV"),
        (FOOTBALL[: FOOTBALL.rindex(".38")], "line 6: the file seems to be cut off"),
        (FOOTBALL.replace("AvgH", "VCH"), "two columns named VCH"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_bad_file_is_named_with_the_cause(content, message, tmp_path):
    with pytest.raises(FileError, match=f"odds.csv.*{re.escape(message)}"):
        read_odds(write_file(tmp_path, content))


def test_invalid_arguments_are_rejected(tmp_path):
    football, tennis = write_file(tmp_path, FOOTBALL), write_file(tmp_path, TENNIS, "tennis.csv")
    changed = write_file(tmp_path, FOOTBALL.replace(",D,", ",A,"), "changed.csv")
    for arguments, message in [
        ((tmp_path / "absent.csv",), "absent.csv cannot be read"),
        ((write_file(tmp_path, FOOTBALL, "odds.xlsx"),), "not a workbook"),
        (([football, tennis],), "one sport at a time"),
        (([football, changed],), "different results"),
        ((football, "B365,XY"), "No odds of XY .* Choose from B365, VC"),
        (
            (write_file(tmp_path, format_rows([HEADER, ROWS[1]]), "b.csv"), "B365,VC", True),
            "No odds of VC",
        ),
    ]:
        with pytest.raises(FileError, match=message):
            read_odds(*arguments)


def test_oversized_files_are_rejected(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(FileError, match="limit of 100 MB"):
        read_odds(tmp_path / "large.csv")
    far = write_workbook(tmp_path, E0=[HEADER, *[[]] * 20_000, {"XFD": 1}])
    with pytest.raises(FileError, match="limit"):
        read_odds(far)


@given(row=st.integers(0, 5), column=st.integers(0, 15), text=st.text(max_size=12))
def test_any_cell_gives_all_the_matches_or_a_message(row, column, text, tmp_path_factory):
    rows = parse_rows(FOOTBALL)
    rows[row][column] = text
    with contextlib.suppress(FileError):
        assert (
            len(read_odds(write_file(tmp_path_factory.mktemp("cell"), format_rows(rows))).matches)
            == 5
        )


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("football/awkward/E0_0405.csv", 380),
        ("football/awkward/F1_2425.csv", 306),
        ("football/awkward/T1_1314.csv", 306),
        ("football/awkward/N1_2223.csv", 306),
        ("football/awkward/SC0_1819.csv", 228),
        ("football/awkward/USA.csv", 5975),
        ("tennis/awkward/2013.xlsx", 2631),
        ("football/0*/*.csv", 10262),
        ("tennis/*.xls", 11501),
    ],
)
def test_real_files_give_every_match(name, count, odds_directory):
    assert len(read_odds(odds_directory.glob(name)).matches) == count


@pytest.mark.parametrize(("name", "cause"), [("E0_9394.csv", "no odds"), ("F2_9394.csv", "HTML")])
def test_real_files_without_odds_are_rejected(name, cause, odds_directory):
    with pytest.raises(FileError, match=f"{name}.*{cause}"):
        read_odds(odds_directory / "football/awkward" / name)
