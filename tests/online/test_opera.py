"""Against the outputs of R's opera 1.2.2 on weekly French load."""

import json

import numpy as np
import pytest

import expjax as ej
from tests.load import LOSSES, read_table

RULES = {
    "EWA": lambda case: ej.Hedge(case["parameters"]["eta"], case.get("prior")),
    "FS": lambda case: ej.FixedShare(**case["parameters"]),
    "MLpol": lambda _: ej.MLPoly(),
    "MLewa": lambda _: ej.MLEWA(),
    "BOA": lambda _: ej.BOA(),
}


@pytest.fixture(scope="module")
def opera(shared):
    directory = shared / "reference" / "opera"
    return directory, json.loads((directory / "index.json").read_text())


def test_every_case_is_covered(opera):
    assert {case["model"] for case in opera[1]["cases"]} == {*RULES, "Ridge"}


def compute_weights_and_total(forecaster, advice, outcomes, awake):
    """Square loss takes the fast paths. Short chunks avoid compiling them for the other losses."""
    size, traces = len(advice) if isinstance(forecaster.loss, ej.SquareLoss) else 28, []
    for chunk in zip(
        *(np.split(x, len(x) // size) for x in (advice, outcomes, awake)), strict=True
    ):
        state = traces[-1].state if traces else forecaster.init(advice.shape[1])
        traces.append(ej.run(forecaster, *chunk, state, save="weights"))
    return np.concatenate([trace.weights for trace in traces]), traces[-1].state.total_loss


@pytest.mark.parametrize("model", [*RULES, "Ridge"])
@pytest.mark.slow
def test_weights_match_opera(model, opera, weekly_load):
    directory, index = opera
    awake = read_table(directory / "awake.csv")
    for case in (case for case in index["cases"] if case["model"] == model):
        if model == "Ridge":
            forecaster = ej.OnlineRidge(case["parameters"]["lambda"])
        else:
            rule = RULES[model](case)
            forecaster = ej.WeightedAverage(LOSSES[case["loss"]], rule, case["gradient"])
        activity = awake if case["awake"] else np.ones_like(awake)
        weights, total = compute_weights_and_total(forecaster, *weekly_load, activity)
        expected, tolerance = (
            read_table(directory / case["file"]),
            1e-7 if model == "Ridge" else 1e-9,
        )
        np.testing.assert_allclose(weights, expected[:, 1:], 0, tolerance, err_msg=case["file"])
        np.testing.assert_allclose(total / len(awake), case["mean_loss"], 1e-8)


def test_oracles_match_opera(opera, weekly_load):
    directory, index = opera
    oracles = {"expert": ej.best_expert, "convex": ej.best_convex, "linear": ej.best_linear}
    for case in (case for case in index["oracles"] if case["model"] in oracles):
        awake = [read_table(directory / "awake.csv")] if case["awake"] else []
        actual = oracles[case["model"]](LOSSES[case["loss"]], *weekly_load, *awake)
        assert actual.exact == (case["model"] != "convex" or not awake)
        if actual.exact:
            expected_loss = case.get("exact_mean_loss_not_opera", case["mean_loss"])
            np.testing.assert_allclose(actual.mean_loss, expected_loss, 1e-11, err_msg=str(case))
        else:
            assert actual.mean_loss <= case["mean_loss"] * (1 + 1e-9), case


def test_best_sequences_match_opera(opera, weekly_load):
    expected = read_table(opera[0] / "oracle_shifting.csv")
    for switches in (0, 1, 7, 40, 111):
        actual = [
            ej.best_sequence(loss, *weekly_load, switches=switches) for loss in LOSSES.values()
        ]
        np.testing.assert_allclose(
            [each.mean_loss for each in actual], expected[switches, 1:], 1e-12
        )
