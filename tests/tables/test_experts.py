"""Which columns are taken for forecasts."""

import numpy as np
import pandas as pd
import pytest

from expjax.tables import FileError
from expjax.tables.layout.options import Layout
from expjax.tables.layout.parsing import parse_table
from expjax.tables.read.frames import convert_frame

LENGTH = 60
RANDOM = np.random.default_rng(0)
Y = 100 + np.arange(LENGTH) + 5 * RANDOM.normal(size=LENGTH)
NOISE = RANDOM.normal(size=(4, LENGTH))
FRAME = pd.DataFrame({"date": pd.date_range("2024-12-01", periods=LENGTH), "y": Y})
FRAME = FRAME.assign(a=Y + 3 * NOISE[0], b=Y + 9 * NOISE[1])


def list_experts(frame):
    return [panel.experts for panel in parse_table(convert_frame(frame), Layout("y")).panels]


@pytest.mark.parametrize(
    "values",
    [
        100 + np.arange(LENGTH),
        np.full(LENGTH, 120),
        Y.round(),
        Y + 40,
        Y + 150 * NOISE[2],
        np.where(np.arange(LENGTH) == 9, 1e9, Y),
        np.where(np.arange(LENGTH) > 20, -9999, Y),
    ],
    ids=["counting", "constant", "integer", "biased", "noisy", "outlier", "broken feed"],
)
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_forecast_is_kept(values, scale):
    frame = FRAME.assign(x=values)
    frame[["y", "a", "b", "x"]] *= scale
    assert list_experts(frame) == [["a", "b", "x"]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", 10 + 3 * NOISE[2]),
        ("x", NOISE[2] > 0),
        ("x", FRAME.date.dt.year),
        ("x", np.arange(LENGTH)),
        ("x", RANDOM.integers(10**6, 10**7, LENGTH)),
        ("store_id", RANDOM.integers(100, 160, LENGTH)),
        ("Unnamed: 0", 100 + np.arange(LENGTH)),
        ("a_lower", FRAME.a - 5),
    ],
    ids=["covariate", "flag", "year", "counter", "number", "identifier", "index", "bound"],
)
def test_other_column_is_excluded(name, values):
    assert list_experts(FRAME.assign(**{name: values})) == [["a", "b"]]


@pytest.mark.parametrize(
    ("columns", "option"),
    [
        ({"x": 1000 * Y}, "ignore"),
        ({"x": 260 - Y}, "ignore"),
        ({"x": 10 + NOISE[2], "y": np.nan}, "ignore"),
        ({"season": (Y + NOISE[2]).round()}, "ignore"),
        ({"price": 130 + 20 * NOISE[2]}, "ignore"),
        ({"lead": np.arange(LENGTH) % 4 + 1}, "horizon"),
        ({"created": FRAME.date - pd.Timedelta(days=7)}, "cutoff"),
    ],
    ids=[
        "units",
        "opposite",
        "no outcomes",
        "calendar name",
        "covariate",
        "lead time",
        "earlier dates",
    ],
)
def test_ambiguous_column_is_named_with_the_option(columns, option):
    with pytest.raises(FileError, match=f"'{next(iter(columns))}'.*`{option}=`"):
        list_experts(FRAME.assign(**columns))


def test_quantiles_are_distinguished_from_point_forecasts_and_hyperparameters():
    quantiles = {"a_q0.1": FRAME.a - 5, "a_q0.9": FRAME.a + 5}
    models = {"ses_0.1": Y + NOISE[2], "ses_0.9": Y + NOISE[3]}
    assert list_experts(FRAME.assign(**quantiles, **models)) == [["a", "b", *models], ["a"]]
