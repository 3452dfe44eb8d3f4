"""The default of `combine` on panels, and its prediction intervals."""

import numpy as np
import pandas as pd
import pytest

import expjax as ej
from expjax.tables.job import ledger, pooled, pooled_segments
from tests.games import assert_close

pytestmark = pytest.mark.slow

EXPERTS = ["a", "b", "c"]


def simulate_panel(series_count=4, length=40, horizons=(1, 3), seed=0):
    """Expert "a" is the best in every series, and errors grow with the horizon."""
    random = np.random.default_rng(seed)
    axes = range(series_count), range(length), horizons
    frame = pd.MultiIndex.from_product(axes, names=["series", "time", "horizon"]).to_frame(False)
    outcomes = np.repeat(50 + 3 * random.normal(size=series_count * length), len(horizons))
    noise = random.normal(size=(len(frame), 3)) * [0.3, 1, 2] * frame[["horizon"]].to_numpy()
    return frame.assign(y=outcomes, **dict(zip(EXPERTS, outcomes + noise.T, strict=True)))


def test_weights_are_invariant_to_names_order_and_units():
    frame = simulate_panel()
    expected = ej.combine(frame, "y")
    units, values = np.array([1e-6, 1, 1e3, 1e9])[frame.series], ["y", *EXPERTS]
    changed = frame.assign(series=9 - frame.series, **{x: frame[x] * units for x in values})
    actual = ej.combine(changed.sample(frac=1, random_state=0).iloc[:, ::-1], "y", experts=EXPERTS)
    assert_close(
        actual.weights.sort_index()[EXPERTS].to_numpy(), expected.weights[EXPERTS].to_numpy(), 1e-8
    )
    weighted = (expected.weights[EXPERTS] * frame[EXPERTS]).sum(axis=1) + expected.bias["bias"]
    assert_close(weighted.to_numpy(), expected.predictions.prediction.to_numpy())


def test_new_series_starts_from_the_shared_state():
    frame = simulate_panel().query("series > 0 or time >= 35")
    first_weights = ej.combine(frame, "y").weights.iloc[0]
    assert (first_weights.series, first_weights.time) == (0, 35)
    assert first_weights.a > 0.6


def test_outcome_of_another_series_affects_only_later_cutoffs():
    frame = simulate_panel()
    changed = frame.assign(y=frame.y.mask((frame.series == 0) & (frame.time == 20), 60))
    before, after = (ej.combine(x, "y").predictions.prediction for x in (frame, changed))
    assert (before != after).equals(frame.time - frame.horizon >= 20)


def test_chunks_and_segments_change_no_result(monkeypatch):
    frame = simulate_panel(9, 30).sample(frac=0.8, random_state=0)
    expected = ej.combine(frame, "y").predictions.prediction.to_numpy()
    monkeypatch.setattr(pooled_segments, "_MAX_CHUNK_ENTRIES", 6)
    monkeypatch.setattr(pooled_segments, "_MAX_SEGMENT_ROWS", 1)
    assert_close(ej.combine(frame, "y").predictions.prediction.to_numpy(), expected)


def test_state_of_a_series_resumes_it():
    frame = simulate_panel(1, horizons=[1])
    result = ej.combine(frame[:-1], "y")
    forecast = result.forecaster.predict(result.states["0"], frame[EXPERTS].to_numpy()[-1])
    assert_close(forecast.prediction, ej.combine(frame, "y").predictions.prediction.iloc[-1])
    assert_close(result.states["0"].total_loss, result.total_loss)


def test_daily_job_runs_only_new_rounds_and_keeps_issued_intervals(tmp_path, monkeypatch, capsys):
    from expjax.cli import main

    frame, run_counts = simulate_panel(), []
    expected = ej.combine(frame, "y", intervals=0.8).predictions
    table, out = tmp_path / "table.csv", tmp_path / "out.csv"

    def count_rounds(*arguments):
        result = pooled.run_pooled(*arguments)
        run_counts.append(result.is_run.sum())
        return result

    def run_day(rows, *options):
        rows.to_csv(table, index=False)
        options = "--outcome", "y", "--state", tmp_path / "job", "--out", out, *options
        assert main(["combine", *map(str, [table, *options])]) == 0, capsys.readouterr()
        return pd.read_csv(out).set_index(["series", "time", "horizon"]).sort_index().iloc[:, 1:]

    monkeypatch.setattr(ledger, "run_pooled", count_rounds)
    for day in range(33, 37):
        rows = frame[frame.time - frame.horizon <= day]
        issued = run_day(
            rows.assign(y=rows.y.where(rows.time <= day)), *["--intervals", "0.8"] * (day == 33)
        )
    assert run_counts[1:] == [8, 8, 8]
    assert_close(issued.to_numpy(), expected.loc[rows.index].iloc[:, -3:].to_numpy())
    assert run_day(rows.assign(y=rows.y.mask(rows.time == 5, 70))).equals(issued)


def test_model_is_used_only_at_its_own_levels():
    points = simulate_panel()
    frame = pd.concat(
        [points.assign(level=x, **(points[EXPERTS] + 4 * (x - 0.5))) for x in (0.1, 0.5, 0.9)],
        ignore_index=True,
    )
    frame.loc[frame.level == 0.1, "a"] = np.nan
    frame.loc[(frame.level == 0.9) & (frame.time == 7), EXPERTS] = np.nan
    result = ej.combine(frame, "y")
    is_given = frame[EXPERTS].notna()
    assert result.predictions.prediction.notna().equals(is_given.any(axis=1))
    assert not result.weights[EXPERTS].to_numpy()[~is_given].any()
    assert_close(
        result.weights[EXPERTS].sum(axis=1).to_numpy(), 1.0 * is_given.any(axis=1).to_numpy()
    )
    assert result.weights.a[(frame.level == 0.5) & (frame.time > 20)].mean() > 0.7


def test_summary_counts_and_names_outliers():
    frame = simulate_panel()
    # Until a series has an outcome, an ordinary forecast may be far from two that nearly agree.
    frame.loc[frame.time < frame.horizon, "c"] = np.nan
    frame.loc[[30, 200], "b"] = -9999
    summary = ej.combine(frame, "y").summary
    assert summary.outlier_count == summary.as_dict()["outlier_count"] == 2
    assert "Forecasts set aside as outliers: 2 (2 of b)." in summary.notes


def test_panel_over_the_memory_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(pooled, "_MAX_MEMORY_BYTES", 1000)
    with pytest.raises(ValueError, match="GiB of state"):
        ej.combine(simulate_panel(), "y")


@pytest.mark.parametrize("rule", [None, "ml-poly"])
def test_intervals_cover_at_each_horizon_and_in_each_regime(rule):
    frame = simulate_panel(8, 200)
    is_late = frame.time >= 100
    frame.loc[is_late, EXPERTS] += 4 * frame[EXPERTS].sub(frame.y, axis=0)[is_late]
    result = ej.combine(frame, "y", rule=rule, intervals=(0.9, 0.5))
    table = result.predictions
    ordered = table[["lower_0.9", "lower_0.5", "prediction", "upper_0.5", "upper_0.9"]]
    assert (np.diff(ordered) >= 0).all()
    for coverage in (0.5, 0.9):
        is_covered = frame.y.between(table[f"lower_{coverage}"], table[f"upper_{coverage}"])
        assert result.summary.coverage[coverage] == pytest.approx(is_covered.mean())
        assert is_covered.mean() == pytest.approx(coverage, abs=0.04)
    assert is_covered.groupby([is_late, frame.horizon]).mean().between(0.87, 0.93).all()


def test_intervals_use_only_outcomes_up_to_the_cutoff():
    frame = simulate_panel()
    changed = frame.assign(y=frame.y.mask(frame.time >= 20, -1e6))
    before, after = (
        ej.combine(x, "y", experts=EXPERTS, intervals=0.8).predictions.iloc[:, -2:]
        for x in (frame, changed)
    )
    is_earlier = frame.time - frame.horizon < 20
    assert before[is_earlier].equals(after[is_earlier])
    assert (before != after)[~is_earlier].all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"intervals": [80]}, "strictly between 0 and 1"),
        ({"intervals": "wide"}, "strictly between 0 and 1"),
        ({"intervals": 0.9, "loss": "brier"}, "from point forecasts"),
        ({"rule": "stacking", "prior": [1, 2, 3]}, "no `prior`"),
        ({"rule": "stacking", "forget": 0.1}, "no `forget`"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        ej.combine(simulate_panel(), "y", **options)


def test_default_meets_its_targets_on_real_forecasts(shared):
    from benchmarks.stacking_data import compute_baseline_losses, compute_total_loss

    ratios = []
    for path in sorted(shared.glob("data/forecasts/*.parquet")):
        frame = pd.read_parquet(path)
        loss = compute_total_loss(frame, ej.combine(frame, "y").predictions["prediction"])
        ratios.append(loss / compute_baseline_losses(frame))
    assert len(ratios) == 10 and np.max(ratios) < 1.02
    assert np.exp(np.log(ratios)[:, 0].mean()) <= 0.825
