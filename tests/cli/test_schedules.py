"""Properties on seeded random schedules: overlapping windows, gaps and horizon 0."""

import numpy as np
import pandas as pd
import pytest

import expjax as ej
from tests.games import assert_close

pytestmark = pytest.mark.slow

EXPERTS = ["a", "b", "c"]
FORECASTER = ej.WeightedAverage(ej.SquareLoss())
NAMES = ["series", "time", "cutoff"]


def build_table(seed):
    random, rows = np.random.default_rng(seed), []
    for series in "pq":
        outcomes = random.normal(10, 3, 20)
        for cutoff in np.flatnonzero(random.random(10) < 0.7):
            first = random.integers(0, 3)
            for time in cutoff + np.arange(first, first + random.integers(1, 4)):
                advice = outcomes[time] + random.normal(size=3) * [1, 2, 4]
                advice[1:][random.random(2) < 0.1] = np.nan
                rows.append([series, time, cutoff, outcomes[time], *advice])
    return pd.DataFrame(rows, columns=[*NAMES, "y", *EXPERTS]).sample(frac=1, random_state=seed)


def find_known_rows(table, cutoff):
    """By the definition, for the rows of one series."""
    return (table.time <= cutoff) & ~table.time.isin(table.time[table.cutoff == cutoff])


def predict_table(table, **options):
    return ej.combine(table, "y", experts=EXPERTS, **options).predictions.prediction


@pytest.mark.parametrize("seed", range(4))
def test_forecasts_equal_those_of_a_live_loop(seed):
    table, forecasts = build_table(seed), {}
    for _, rows in table.sort_values(NAMES).groupby("series"):
        state, is_learned = FORECASTER.init(3), pd.Series(False, rows.index)
        for cutoff, batch in rows.groupby("cutoff"):
            for index in rows.index[find_known_rows(rows, cutoff) & ~is_learned]:
                state, is_learned[index] = (
                    FORECASTER.update(state, forecasts[index], rows.y[index]),
                    True,
                )
            for index in batch.index:
                forecasts[index] = FORECASTER.predict(
                    state, batch.loc[index, EXPERTS].to_numpy(float)
                )
    expected = np.array([forecasts[index].prediction for index in table.index])
    assert_close(predict_table(table, rule=FORECASTER).to_numpy(), expected)
    by_horizon = table.assign(horizon=table.time - table.cutoff).drop(columns="cutoff")
    assert_close(predict_table(by_horizon, rule=FORECASTER).to_numpy(), expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rule", [None, "hedge"])
def test_outcome_changes_no_forecast_with_an_earlier_cutoff(rule, seed):
    table = build_table(seed)
    options = {"rule": rule, "delay": seed % 2, "prior": rule and {"a": 2}}
    before, changed_count = predict_table(table, **options), 0
    for time in range(0, 12, 2):
        after = predict_table(table.assign(y=table.y.mask(table.time == time, 1e6)), **options)
        is_earlier = (table.cutoff < time) | (table.time == time)
        np.testing.assert_array_equal(after[is_earlier], before[is_earlier])
        changed_count += (after != before).sum()
    assert changed_count


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("rule", ["default", "boa"])
def test_a_job_run_cutoff_by_cutoff_equals_one_run(rule, seed, combine, tmp_path):
    table = build_table(seed).sort_values(NAMES)
    options = "--experts", "a,b,c", "--delay", seed % 3, "--rule", rule
    expected_summary, expected = combine(table.to_csv(index=False), *options, outcome="y")
    options, issued = (*options, "--state", tmp_path / "job"), pd.Series(np.nan, table.index)
    for cutoff, batch in table.groupby("cutoff"):
        outcomes = table.loc[table.time <= cutoff, ["series", "time", "y"]].drop_duplicates()
        # Either all rows so far, or the new forecasts and bare outcomes.
        rows = table[table.cutoff <= cutoff] if seed % 2 else batch
        file = rows.assign(y=rows.y.where(rows.time <= cutoff))
        file = file if seed % 2 else pd.concat([file, outcomes])
        _, predictions = combine(file.to_csv(index=False), *options, outcome="y")
        issued[batch.index] = np.atleast_1d(predictions)[rows.cutoff == cutoff]
    assert_close(issued.to_numpy(), expected)
    summary, predictions = combine(table.to_csv(index=False), *options, outcome="y")
    assert_close(predictions, expected)
    for name in ("total_loss", "max_regret", "expert_losses", "rounds"):
        assert_close(summary[name], expected_summary[name])


def test_a_horizon_that_names_a_series_still_delays_outcomes():
    table = build_table(0).assign(horizon=lambda x: x.time - x.cutoff).drop(columns="cutoff")
    options = {"series": ["series", "horizon"]}
    assert predict_table(table, **options).equals(
        predict_table(table, horizon="horizon", **options)
    )
    undelayed = predict_table(
        table.rename(columns={"horizon": "group"}), series=["series", "group"]
    )
    assert not predict_table(table, **options).equals(undelayed)


@pytest.mark.parametrize("frequency", ["D", "B", "W", "MS", "ME", "QE", "YS", "15min"])
def test_a_horizon_counts_periods_of_the_calendar(frequency):
    table = build_table(0).drop_duplicates(["series", "time"]).query("series == 'p'")
    table = (
        pd.concat([table] * 4, ignore_index=True)[:20].assign(time=range(20)).drop(columns="cutoff")
    )
    times = pd.date_range("2024-03-20", periods=20, freq=frequency, tz="Europe/Paris")
    expected = ej.run(FORECASTER, table[EXPERTS].to_numpy(), table.y.to_numpy(), delay=2)
    assert_close(
        predict_table(table.assign(time=times), horizon=3, rule=FORECASTER).to_numpy(),
        expected.predictions,
    )


def test_clock_times_are_forecast_a_local_day_at_a_time():
    times = pd.date_range("2024-10-26 21:00", periods=30, freq="h", tz="Europe/Paris")
    values = np.random.default_rng(0).normal(10, 1, (30, 4))
    result = ej.combine(pd.DataFrame(values, times, ["y", *EXPERTS]), "y", rule=FORECASTER)
    expected = ej.run(FORECASTER, values[:, 1:], values[:, 0], blocks=times.day.to_numpy())
    assert_close(result.predictions.prediction.to_numpy(), expected.predictions)
    assert "each day's rows are forecast together" in result.summary.notes[0]
