"""Files that release 5d0aa79 wrote resume with the results that it recorded."""

import shutil

import numpy as np
import pytest

import expjax as ej
from tests.games import assert_close
from tests.tables.format1 import cases

FORECASTERS = cases.build_forecasters()
RECORDED = dict(np.load(cases.DIRECTORY / "recorded.npz"))
# Each case costs a compilation.
QUICK_NAMES = "ridge", "function"


def load_case(name, variant):
    template = FORECASTERS[name] if name == "function" else None
    return ej.load(cases.DIRECTORY / f"{name}.{variant}.npz", template)


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        pytest.param(*case, marks=() if case[0] in QUICK_NAMES else pytest.mark.slow)
        for case in cases.CASES
    ],
)
def test_state_resumes_with_recorded_results(name, variant):
    forecaster, state, *_ = load_case(name, variant)
    arrays = [array for key, array in RECORDED.items() if key.startswith(f"{name}.rounds.")]
    trace = cases.run_case(forecaster, variant, arrays, state)
    assert_close(
        [trace.predictions, trace.regret, trace.regret_bound, trace.state.total_loss],
        [
            RECORDED[f"{name}.{variant}.{key}"]
            for key in ("predictions", "regret", "bound", "total_loss")
        ],
        1e-4 if variant == "float32" else 1e-10,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.JOB_OPTIONS)
def test_job_resumes_with_recorded_predictions(name, tmp_path):
    state_path = shutil.copy(cases.DIRECTORY / f"{name}.npz", tmp_path)
    predictions = cases.run_job(name, state_path, RECORDED["job.rows"], tmp_path)
    assert_close(predictions, RECORDED[f"{name}.predictions"])


@pytest.mark.parametrize(("name", "variant"), cases.CASES)
def test_file_loads_completely_and_round_trips_through_format_2(name, variant, tmp_path):
    saved = load_case(name, variant)
    assert saved.info == [name]
    assert saved.arrays["half"].dtype == "bfloat16" and saved.arrays["half"].tolist() == [1.5, -3]
    assert_close(saved.forecaster, FORECASTERS[name], 0)
    ej.save(tmp_path / "state", *saved)
    assert_close(ej.load(tmp_path / "state", saved.forecaster)[:2], saved[:2], 0)
