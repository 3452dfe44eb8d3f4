"""`expjax combine --state`."""

import datetime
import functools
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import expjax as ej
from tests.files import format_rows, write_file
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

pytestmark = pytest.mark.slow


@pytest.fixture
def state(tmp_path):
    return tmp_path / "job.npz"


@pytest.fixture
def job(combine, state):
    return lambda rows, *options, **named: combine(rows, "--state", state, *options, **named)


@pytest.fixture(params=["default", "boa"])
def job_and_reference(request, job):
    """Series learn together under the default, and alone under a rule."""
    if request.param == "default":
        return job, run_reference
    return (
        lambda rows, *options, **named: job(rows, *BOA_OPTIONS, *options, **named),
        functools.partial(run_reference, forecaster=BOA_FORECASTER),
    )


def drop_outcome(row):
    return [row[0], "", *row[2:]]


@pytest.mark.parametrize("delay", [0, 2])
def test_daily_steps_equal_one_run(job_and_reference, delay):
    job, run_reference = job_and_reference
    trace = run_reference(delay=delay)
    job([*ROWS[:19], drop_outcome(ROWS[19])], "--delay", delay)
    for day in range(20, 30):
        yesterday = [*ROWS[day - 1][:2], "", "", ""]  # whose advice the state has kept
        summary, predictions = job([yesterday, drop_outcome(ROWS[day])])
        assert_close(predictions, trace.predictions[day - 1 : day + 1])
        assert (summary["learned"], summary["rounds"]) == (1, day)
    assert_close(
        (summary["total_loss"], summary["max_regret"]), (trace.total_loss, trace.max_regret)
    )


def test_a_row_is_learned_once(job_and_reference, state):
    job, run_reference = job_and_reference
    job(ROWS[:20])
    summary, predictions = job([[45292 + day, *row[1:]] for day, row in enumerate(ROWS)][::-1])
    assert_close(predictions, run_reference().predictions)
    before = state.read_bytes()
    assert (summary["learned"], job(ROWS[4:])[0]["learned"]) == (9, 0)
    assert state.read_bytes() == before


@pytest.mark.parametrize(("column", "note"), [(1, "line 2 from"), (2, "corrected forecasts: 1")])
def test_correction_changes_only_later_forecasts(column, note, job_and_reference, tmp_path):
    job, run_reference = job_and_reference
    job(ROWS[:20])
    values = np.c_[LOAD, ADVICE]
    values[3, column - 1] = 1000
    summary, _ = job([[*ROWS[3][:column], "1000", *ROWS[3][column + 1 :]]])
    assert any(note in each for each in summary["notes"])
    path = tmp_path / "weights.csv"
    rows = [[day, *row] for day, row in zip(DAYS, values, strict=True)]
    summary, predictions = job(rows, "--weights", path)
    issued, corrected = run_reference(), run_reference(values[:, 1:], values[:, 0])
    assert_close(predictions, np.r_[issued.predictions[:20], corrected.predictions[20:]])
    weights = np.genfromtxt(path, delimiter=",")[1:, 1:]
    assert_close(weights, np.r_[issued.weights[:20], corrected.weights[20:]])
    assert_close(summary["total_loss"], np.nansum((predictions - values[:, 0]) ** 2))


def test_hours_without_a_date_are_not_treated_as_old_rows(job, state):
    header = ["hour", *HEADER[1:]]
    first, second = ([[hour, *ROWS[start + hour][1:]] for hour in range(12)] for start in (0, 12))
    assert "has no date" in job(first, header=header)
    job(first, "--time", "hour", header=header)
    before = state.read_bytes()
    assert "times start again" in job(second, header=header)
    assert state.read_bytes() == before


def test_new_row_at_a_known_time_is_not_treated_as_a_correction(job):
    header = ["match", *HEADER]
    job([[f"match {index}", *row] for index, row in enumerate(ROWS[:9])], header=header)
    assert "--key" in job([["match 9", ROWS[8][0], *ROWS[9][1:]]], header=header)


def test_job_combines_point_forecasts_and_quantiles_with_a_truth_file(job, combine, tmp_path):
    names = [f"{name}{suffix}" for name in "ab" for suffix in ("", "-lo-80", "-hi-80")]
    values = (np.nan_to_num(ADVICE[:, :2, None], nan=1500) + np.array([0, -50, 50])).reshape(30, 6)
    header = ["date", "cutoff", *names]
    rows = [[day, day - datetime.timedelta(1), *x] for day, x in zip(DAYS, values, strict=True)]

    def write_truth(stop):
        return write_file(tmp_path, format_rows(x[:2] for x in [HEADER, *ROWS[:stop]]), "truth.csv")

    job(rows[:20], "--truth", write_truth(18), header=header)
    assert job([ROWS[18][:2]], header=HEADER[:2])[0]["learned"] == 1
    summary, predictions = job(rows[20:], "--truth", write_truth(30), header=header)
    assert (summary["learned"], summary["quantiles"]["rounds"]) == (10, 29)
    assert_close(predictions, combine(rows, "--truth", write_truth(30), header=header)[1][20:])


@pytest.mark.parametrize("options", [(), ("--rule", "aggregating")])
def test_a_class_may_first_appear_later(options, job, combine):
    header, random, rows = ["t", "load", "model", "class", "value"], np.random.default_rng(0), []
    for time_index in range(8):
        classes = ["dry", "wet"] if time_index < 4 else ["dry", "snow", "wet"]
        for model in "ab":
            pairs = zip(classes, random.dirichlet([2] * len(classes)), strict=True)
            rows += [[time_index, classes[time_index % len(classes)], model, *x] for x in pairs]
    job(rows[:16], *options, header=header)
    assert "New classes: snow." in job(rows[16:], header=header)[0]["notes"]
    (summary, predictions), expected = (
        job(rows, header=header),
        combine(rows, *options, header=header),
    )
    assert_close((summary["total_loss"], predictions), (expected[0]["total_loss"], expected[1]))
    assert summary["regret_bound"] == (pytest.approx(np.log(2)) if options else None)


def test_late_outcome_is_learned(job_and_reference):
    job, run_reference = job_and_reference
    job([*ROWS[:5], drop_outcome(ROWS[5]), *ROWS[6:20]])
    assert_close(job([ROWS[5], *ROWS[20:]])[1][1:], run_reference().predictions[20:])


def test_file_may_contain_only_outcomes(job_and_reference):
    job, run_reference = job_and_reference
    job([*ROWS[:19], drop_outcome(ROWS[19])])
    assert job([ROWS[19][:2]], header=HEADER[:2])[0]["learned"] == 1
    assert_close(job(ROWS[20:])[1], run_reference().predictions[20:])


def test_experts_are_matched_by_name(job):
    job([row[:4] for row in ROWS[:15]], "--prior", "1,2", header=HEADER[:4])
    rows = [[naive, load, gam, day] for day, load, gam, _, naive in ROWS[15:]]
    summary, predictions = job(rows, header=["naive", "Load", " GAM", "date"])
    advice = ADVICE.copy()
    advice[:15, 2] = advice[15:, 1] = np.nan
    forecaster = ej.WeightedAverage(
        ej.SquareLoss(), ej.Forgetting(ej.Screened(ej.BOA([1, 2, 1])), 0.02)
    )
    assert_close(predictions, run_reference(advice, forecaster=forecaster).predictions[15:])
    assert {"New experts: naive.", "Experts absent, so asleep: Réseau."} <= set(summary["notes"])


def test_a_time_may_be_split_between_files(job_and_reference):
    job, run_reference = job_and_reference
    rows = [[str(DAYS[i // 3]), "ABC"[i % 3], *row[1:]] for i, row in enumerate(ROWS)]
    header = ["date", "region", *HEADER[1:]]
    job(rows[:14], header=header)
    assert_close(job(rows[14:], header=header)[1], run_reference(blocks=3).predictions[14:])


@pytest.mark.parametrize("column", ["series", "key"])
@pytest.mark.parametrize("spelling", ["101.0", "00101"])
def test_identifier_matches_without_its_zeros(column, spelling, job):
    def send_rows(rows, identifier):
        header = [column, *HEADER[:4], identifier]
        return job([[identifier, *row] for row in rows], f"--{column}", column, header=header)

    send_rows(ROWS[:20], spelling)
    summary, predictions = send_rows(ROWS, "101")
    assert_close(predictions, run_reference().predictions)
    assert (summary["learned"], summary["experts"][2:]) == (9, [spelling])
    assert "rounded" in send_rows(ROWS, "1.01E+12")


def test_job_requires_row_identifiers(job, state):
    assert "--time or --key" in job([row[1:] for row in ROWS], header=HEADER[1:])
    assert "conflicts with" in job([ROWS[0], [ROWS[0][0], *ROWS[1][1:]]])
    assert "--date-order" in job([["03/04/2024", *ROWS[0][1:]]])
    assert not state.exists()
    named = [[f"case {i}", *row[1:]] for i, row in enumerate(ROWS)]
    job(named[:20], "--key", "case", header=["case", *HEADER[1:]])
    assert_close(job(named[10:], header=["case", *HEADER[1:]])[1], run_reference().predictions[10:])


@pytest.mark.parametrize(
    "options",
    [
        ("--rule", "ogd"),
        ("--loss", "absolute"),
        ("--delay", 1),
        ("--prior", "gam=2"),
        ("--time", "gam"),
    ],
)
def test_conflicting_settings_are_rejected(options, job, state):
    job(ROWS[:20])
    before = state.read_bytes()
    assert "was made with" in job(ROWS, *options)
    assert state.read_bytes() == before
    assert job(ROWS, "--loss", "square", "--delay", 0)[0]["learned"] == 9


def test_corrupt_or_newer_state_file_is_rejected_and_unchanged(job, state):
    job(ROWS[:20])
    whole, middle = state.read_bytes(), state.read_bytes().index(b"\x93NUMPY") + 130
    with zipfile.ZipFile(state, "w") as archive:
        archive.writestr("meta.json", '{"expjax": 3}')
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content, message in (
        (state.read_bytes(), "upgrade"),
        (whole[:-40], "damaged"),
        (b"", "damaged"),
        (flipped, "damaged"),
    ):
        state.write_bytes(content)
        assert message in job(ROWS)
        assert state.read_bytes() == content


@pytest.fixture
def format_1_job(job, state):
    """It was made from the first 20 rows, with `--delay 2`."""
    shutil.copy(Path(__file__).parents[1] / "tables/format1/job-plain.npz", state)
    return job


@pytest.mark.parametrize("start", [0, 10, 20])
def test_format_1_job_resumes(start, format_1_job):
    trace = run_reference(forecaster=BOA_FORECASTER, delay=2)
    assert_close(format_1_job(ROWS[start:25], "--delay", 2)[1], trace.predictions[start:25])
    summary, predictions = format_1_job(ROWS[start:], "--loss", "square")
    assert_close(predictions, trace.predictions[start:])
    assert_close(
        (summary["total_loss"], summary["max_regret"]), (trace.total_loss, trace.max_regret)
    )


def test_format_1_job_requires_the_full_file_to_correct_a_row(format_1_job):
    rows = [*ROWS[:3], [ROWS[3][0], "1000", *ROWS[3][2:]], *ROWS[4:]]
    assert "Give the full file" in format_1_job(rows[3:])
    issued, corrected = (
        run_reference(ADVICE, outcomes, BOA_FORECASTER, delay=2)
        for outcomes in (LOAD, np.where(np.arange(30) == 3, 1000, LOAD))
    )
    expected = np.r_[issued.predictions[:20], corrected.predictions[20:]]
    assert_close(format_1_job(rows)[1], expected)


def test_a_crash_while_writing_leaves_the_old_state(job, expjax, state, tmp_path, monkeypatch):
    job(ROWS[:20])
    before, file = state.read_bytes(), write_file(tmp_path, format_rows([HEADER, *ROWS]))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: sys.exit(state.read_bytes() == before))
        with pytest.raises(SystemExit, match="True"):
            expjax("combine", file, "--outcome", "load", "--state", state)
    assert job(ROWS)[0]["learned"] == 9


def test_concurrent_run_waits_for_the_lock(job, state, tmp_path):
    file = write_file(tmp_path, format_rows([HEADER, *ROWS[20:]]), "later.csv")
    script = "from expjax.cli import main; print(flush=True); main()"
    job(ROWS[:20])
    later = state.rename(tmp_path / "later.npz")
    with FileLock(f"{state}.lock"):
        command = [
            sys.executable,
            "-c",
            script,
            "combine",
            file,
            "--outcome",
            "load",
            "--state",
            state,
        ]
        second_process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        second_process.stdout.readline()
        time.sleep(0.5)
        later.rename(state)
    assert "over 29 rounds" in second_process.communicate(timeout=200)[0]
