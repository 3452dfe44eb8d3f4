import io

import jax
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import expjax as ej
from tests.forecasts import ADVICE, BOA_FORECASTER, DAYS, EXPERTS, LOAD, run_reference
from tests.games import BRIER, assert_close, make_class_game

pytestmark = pytest.mark.slow

COLUMNS = {"date": DAYS, "load": LOAD, **dict(zip(EXPERTS, ADVICE.T, strict=True))}
WIDE = pd.DataFrame(COLUMNS)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_result_has_the_input_frame_type_and_row_order(kind):
    frame, trace = kind({name: list(each)[::-1] for name, each in COLUMNS.items()}), run_reference()
    with jax.enable_x64(False):
        result = ej.combine(frame, outcome="load")
    assert type(result.predictions) is type(result.weights) is type(frame)
    predictions, weights = map(nw.from_native, (result.predictions, result.weights))
    assert predictions.columns == ["date", "load", "prediction"]
    assert predictions["date"].to_list() == DAYS[::-1]
    assert_close(predictions["prediction"].to_numpy(), trace.predictions[::-1])
    assert_close(weights.select(EXPERTS).to_numpy(), trace.weights[::-1])


def test_a_pandas_index_is_the_time_and_is_kept():
    index = pd.date_range("2024-10-26 20:00", periods=30, freq="h", tz="Europe/Paris")
    frame = (
        pd.DataFrame(np.c_[LOAD, ADVICE], index).astype("Float64").sample(frac=1, random_state=0)
    )
    predictions = ej.combine(frame, outcome=0, horizon=1).predictions
    assert predictions.index.equals(frame.index)
    assert_close(predictions.sort_index()["prediction"].to_numpy(), run_reference().predictions)


def test_the_summary_has_the_experts_the_mean_and_the_oracles():
    result = ej.combine(WIDE.rename(columns={"gam": "<b>gam</b>"}), "load")
    totals = {entry.name: entry.total_loss for entry in result.summary.entries}
    assert_close(totals["plain mean"], np.nansum((np.nanmean(ADVICE, 1) - LOAD) ** 2))
    assert_close(totals["naive"], np.nansum((ADVICE[:, 2] - LOAD) ** 2))
    assert totals["best convex mix (local), in hindsight"] <= totals["best expert, in hindsight"]
    assert "&lt;b&gt;gam" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert "No bound holds" in repr(result)


def test_a_long_table_of_two_series_equals_the_wide_ones():
    both = pd.concat([WIDE.assign(series="a"), WIDE[10:].assign(series="b")])
    long = both.melt(["date", "series", "load"], var_name="model").dropna(subset="value")
    result = ej.combine(long.sample(frac=1, random_state=0), "load", rule=BOA_FORECASTER)
    actual = result.predictions.sort_values(["series", "date"])["prediction"].to_numpy()
    assert_close(
        actual,
        np.concatenate(
            [run_reference(ADVICE[i:], LOAD[i:], BOA_FORECASTER).predictions for i in (0, 10)]
        ),
    )
    assert_close(
        ej.combine(long.rename(columns={"series": "site"}), "load", rule=BOA_FORECASTER).total_loss,
        result.total_loss,
    )
    with pytest.raises(ValueError, match=r"conflicts with .* same time.*`series=`"):
        ej.combine(long.drop(columns="series").assign(value=range(len(long))), "load")
    with pytest.raises(ValueError, match=r"column 'load': .* conflicts with"):
        ej.combine(long.assign(load=range(len(long))), "load")


def build_long_table(advice, outcomes, name, labels):
    rows = [(t, outcomes[t], "abcd"[k], labels[i], x) for (t, k, i), x in np.ndenumerate(advice)]
    return pd.DataFrame(rows, columns=["time", "y", "model", name, "value"])


def test_long_tables_support_quantiles_and_classes():
    advice, levels = ADVICE[..., None] + np.array([-50, 0, 50]), [0.1, 0.5, 0.9]
    result = ej.combine(build_long_table(advice, LOAD, "quantile", levels), "y")
    trace = run_reference(advice, forecaster=ej.Stacking(ej.PinballLoss(levels)))
    assert_close(result.predictions["prediction_0.9"].to_numpy(), trace.predictions[:, 2])
    assert_close(result.weights["b_0.1"].to_numpy(), trace.weights[:, 1, 0])
    result.plot().savefig(io.BytesIO(), dpi=20)

    (advice, outcomes), classes = make_class_game(30), np.array(["away", "draw", "home"])
    table = build_long_table(advice, classes[outcomes.astype(int)], "class", classes)
    expected = run_reference(advice, outcomes, ej.Stacking(BRIER)).predictions[:, 2]
    assert_close(ej.combine(table, "y").predictions["prediction_home"].to_numpy(), expected)
    result = ej.combine(table, "y", rule="aggregating")
    trace = run_reference(advice, outcomes, ej.AggregatingAlgorithm(BRIER))
    assert_close(result.predictions["prediction_home"].to_numpy(), trace.predictions[:, 2])
    assert_close(result.summary.regret_bound, np.log(4))


def test_a_rate_that_is_not_given_is_calibrated():
    result = ej.combine(WIDE, "load", rule="hedge", prior={"gam": 2})
    inner = ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1, [2, 1, 1]), linearize=True)
    assert_close(result.total_loss, run_reference(forecaster=ej.Calibrated(inner)).total_loss)


def test_a_loss_may_be_a_function():
    loss = ej.FunctionLoss(lambda prediction, outcome: abs(prediction - outcome) ** 1.5)
    result = ej.combine(WIDE.assign(horizon=1), "load", loss=loss)
    assert_close(result.total_loss, run_reference(forecaster=ej.Stacking(loss)).total_loss)


def test_outcomes_may_be_true_or_false_and_numbers_may_be_text():
    frame = pd.DataFrame({"rain": [True, False], "a": ["−1,125", "0,5"], "b": [0.5, 0.5]})
    losses = {entry.name: entry.total_loss for entry in ej.combine(frame, "rain").summary.entries}
    assert (losses["a"], losses["b"]) == (2.125**2 + 0.25, 0.5)


def test_non_numeric_cell_is_named():
    frame = WIDE.astype({"gam": object})
    frame.loc[7, "gam"] = "soon"
    with pytest.raises(ValueError, match="row 7, column 'gam': 'soon' is not a number"):
        ej.combine(frame, "load")
    with pytest.raises(TypeError, match="pandas, polars or pyarrow"):
        ej.combine(ADVICE, "load")
