import csv
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import expjax as ej
from expjax.tables import read_odds
from tests.files import FOOTBALL, write_file
from tests.games import assert_close


def test_raw_files_reproduce_the_papers_figures(expjax, paper_football_files, odds_directory):
    football = *paper_football_files, "--complete", "--bookmakers", "B365,BW,GB,IW,LB,SB,SJ,VC"
    tennis = (odds_directory / "derived/tennis_paper_odds.csv",)
    for arguments, expected in ((football, (8998, 8, 1.23179)), (tennis, (10087, 4, 1.11187))):
        summary = json.loads(expjax("odds", *arguments, "--json")[1])
        actual = summary["rounds"], len(summary["experts"]), round(summary["max_regret"], 5)
        assert actual == expected


@pytest.mark.slow
def test_summary_and_forecasts_equal_library_results(expjax, tmp_path):
    path, out = write_file(tmp_path, FOOTBALL), tmp_path / "forecasts.csv"
    summary = json.loads(expjax("odds", path, "--method", "shin", "--out", out, "--json")[1])
    game = read_odds(path)
    advice = ej.implied_probabilities(game.odds, "shin")
    traces = {k: ej.run(f, advice, game.outcomes) for k, f in ej.paper_forecasters(2, 3).items()}
    for name, trace in traces.items():
        loss, regret, bound = summary["algorithms"][name].values()
        actual = loss, regret, math.inf if bound is None else bound
        assert_close(actual, (trace.total_loss, trace.max_regret, trace.regret_bound))
    learner = traces["aggregating algorithm"]
    assert (summary["rounds"], summary["fixtures"]) == (4, 1)
    assert_close(summary["regret_bound"], math.log(2))
    assert_close(summary["expert_losses"]["VC"], np.nansum(np.asarray(learner.expert_losses)[:, 1]))
    assert [summary["bookmakers"]["VC"][k] for k in ("quoted", "blank", "impossible")] == [3, 1, 1]
    rows = list(csv.DictReader(out.read_text("utf-8").splitlines()))
    forecasts = np.array([[row[f"p_{k}"] for k in ("home", "draw", "away")] for row in rows], float)
    assert_close(forecasts, learner.predictions)
    assert [rows[-1][k] for k in ("home", "outcome", "loss")] == ["Köln Süd", "", ""]


def test_user_text_is_escaped(expjax, tmp_path):
    text = FOOTBALL.replace("Southgate", "=1+1").replace("VC", "$\\x\x1b$")
    out, plot = tmp_path / "forecasts.csv", tmp_path / "regret.png"
    code, stdout, _ = expjax("odds", write_file(tmp_path, text), "--out", out, "--plot", plot)
    assert code == 0
    assert "\x1b" not in stdout
    assert ",'=1+1," in out.read_text("utf-8")
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_odds_are_never_overwritten(expjax, tmp_path):
    path, other = write_file(tmp_path, FOOTBALL), write_file(tmp_path, FOOTBALL, "other.csv")
    (tmp_path / "link.csv").symlink_to(path)
    for out in (path, other, tmp_path / "link.csv"):
        code, _, message = expjax("odds", path, "--out", out)
        assert (code, out.read_text("utf-8")) == (1, FOOTBALL)
        assert "would be overwritten" in message
    assert [expjax("odds", path, "--out", tmp_path / "out.csv")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv cannot be read"),
        (["odds.csv", "--method", "best"], "power"),
        (["odds.csv", "--bookmakers", ","], "list of bookmakers is empty"),
        (["odds.csv", "--out", "absent/out.csv"], "directory that exists"),
        (["odds.csv", "--out", "out.xlsx"], "writes CSV"),
        (["odds.csv", "--plot", "plot.txt"], ".png"),
        ([], "FILES"),
    ],
)
def test_bad_input_gives_one_message(arguments, message, expjax, tmp_path, monkeypatch):
    monkeypatch.chdir(write_file(tmp_path, FOOTBALL).parent)
    code, stdout, errors = expjax("odds", *arguments)
    assert code != 0
    assert (stdout, errors.count("\n")) == ("", 1)
    assert message in errors
    assert os.listdir() == ["odds.csv"]


@pytest.mark.slow
def test_demo_is_seeded_and_labelled_as_simulated(expjax, tmp_path):
    command = [sys.executable, "-m", "expjax", "demo", "--json"]
    subprocess_summary = json.loads(
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    )
    # A fresh process starts in float32, so this also shows that the command leaves it.
    assert_close(
        subprocess_summary["total_loss"],
        json.loads(expjax("demo", "--json")[1])["total_loss"],
        1e-13,
    )
    assert 0 < subprocess_summary["max_regret"] < subprocess_summary["regret_bound"]
    stdout = expjax("demo", "--seed", 1)[1]
    assert "simulated" in stdout
    assert f"{subprocess_summary['total_loss']:.5f}" not in stdout
