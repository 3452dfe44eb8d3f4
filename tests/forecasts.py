"""A small, invented table of forecasts."""

import datetime

import jax
import numpy as np

import expjax as ej

_RANDOM = np.random.default_rng(0)
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(30)]
LOAD = (1500 + 400 * _RANDOM.normal(size=30)).round(2)
ADVICE = (LOAD[:, None] + _RANDOM.normal(size=(30, 3)) * [30, 60, 200]).round(2)
LOAD[-1], ADVICE[4, 1], ADVICE[:8, 2] = np.nan, np.nan, ADVICE[:8, 2].round()
EXPERTS = ["gam", "Réseau", "naive"]
HEADER = ["date", "load", *EXPERTS]
ROWS = [
    [str(day), *("" if np.isnan(x) else f"{x:g}" for x in (outcome, *advice))]
    for day, outcome, advice in zip(DAYS, LOAD, ADVICE, strict=True)
]
# The default of format 1, under which each series learns alone.
BOA_OPTIONS = "--rule", "boa", "--forget", 0.02
BOA_FORECASTER = ej.WeightedAverage(ej.SquareLoss(), ej.Forgetting(ej.BOA(), 0.02))


def run_reference(advice=ADVICE, outcomes=LOAD, forecaster=None, **options):
    forecaster = forecaster or ej.Stacking(ej.SquareLoss())
    if isinstance(forecaster, ej.Stacking) and "blocks" in options:
        options["reduction"] = "mean"
    return jax.device_get(ej.run(forecaster, advice, outcomes, **options))
