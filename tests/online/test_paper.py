"""The results of Vovk and Zhdanov, against an independent implementation's."""

import csv
import math
import operator

import numpy as np
import pytest
from python_calamine import CalamineWorkbook

import expjax as ej
from expjax.tables import read_odds
from tests.games import BRIER, assert_close

FOOTBALL_EXPERTS = "B365,BW,GB,IW,LB,SB,SJ,VC"
TENNIS_EXPERTS = "B365,CB,EX,PS"


def build_reference_algorithms(n_experts, n_outcomes):
    paper = ej.paper_forecasters(n_experts, n_outcomes)
    algorithms = {
        "aa": paper["aggregating algorithm"],
        "aa_eta_half": ej.AggregatingAlgorithm(BRIER, ej.Hedge(0.5)),
        "aa_eta_2": ej.AggregatingAlgorithm(BRIER, ej.Hedge(2)),
        "wdaa_c_8R2": paper["weighted average"],
        "wdaa_c_1": ej.WeightedAverage(BRIER, ej.Hedge(1)),
        "wkaa_c_sqrtlnK_over_L": paper["weak aggregating"],
        "wkaa_c_sqrt8lnK_over_L": ej.WeightedAverage(
            BRIER, ej.WeakAggregating(math.sqrt(8 * math.log(n_experts)) / 2)
        ),
        "fla": paper["follow the leader"],
        "simple_average": paper["simple average"],
        "bma": paper["Bayes mixture"],
        "hedge_expected_beta_0": ej.Randomized(BRIER, ej.FollowTheLeader()),
    }
    for beta in (0.1, 0.5, 0.9):
        paper = ej.paper_forecasters(n_experts, n_outcomes, beta)
        algorithms[f"hedge_expected_beta_{beta}"] = paper["Hedge"]
        algorithms[f"saa_ha_expected_beta_{beta}"] = paper["SAA-HA"]
    return algorithms


def assert_figures(advice, outcomes, expected):
    assert advice.shape == (expected["N"], expected["K"], expected["n"])
    algorithms = build_reference_algorithms(*advice.shape[1:])
    assert algorithms.keys() == expected["algorithms"].keys()
    traces = {name: ej.run(each, advice, outcomes) for name, each in algorithms.items()}
    for name, figures in expected["algorithms"].items():
        trace, regret = traces[name], np.asarray(traces[name].regret)
        actual = trace.total_loss, trace.max_regret, regret[-1], regret[figures["argmax_step"] - 1]
        values = [figures[k] for k in ("total_loss", "max_regret", "final_regret", "max_regret")]
        np.testing.assert_allclose(actual, values, rtol=0, atol=1e-8, err_msg=name)
    aa = traces["aa"]
    totals = np.sum(np.asarray(aa.expert_losses), 0)
    np.testing.assert_allclose(totals, list(expected["expert_loss"].values()), rtol=0, atol=1e-8)
    assert_close(aa.predictions[:3], np.array(expected["aa_first_3_predictions"]))
    assert_close(aa.predictions[-1], np.array(expected["aa_last_prediction"]))
    assert_close(aa.regret_bound, expected["bound_aa"])
    assert_close(traces["wdaa_c_8R2"].regret_bound, expected["bound_wdaa"])


@pytest.mark.parametrize("method", ["power", "basic"])
@pytest.mark.parametrize("name", ["football_8998", "football_all_10097", "tennis_paper_10087"])
@pytest.mark.slow
def test_figures_match_reference(name, method, reference, odds_directory, paper_football_files):
    files, experts = {
        "football_8998": (paper_football_files, FOOTBALL_EXPERTS),
        "football_all_10097": (odds_directory.glob("football/0*/*.csv"), FOOTBALL_EXPERTS),
        "tennis_paper_10087": (odds_directory / "derived/tennis_paper_odds.csv", TENNIS_EXPERTS),
    }[name]
    game = read_odds(files, experts, complete=True)
    advice = ej.implied_probabilities(game.odds, method)
    assert_figures(advice, game.outcomes, reference["datasets"][name][method])


@pytest.mark.slow
def test_figures_match_reference_on_tennis_workbooks(reference, odds_directory):
    """The reference sorts by names with their stray spaces, which `read_odds` does not keep."""
    files, rows = sorted(odds_directory.glob("tennis/*.xls")), []
    for file in files:
        sheet = CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False)
        header, *cells = sheet.to_python()
        rows += [dict(zip(header, row, strict=True)) for row in cells]
    columns = [name + side for name in TENNIS_EXPERTS.split(",") for side in "WL"]
    rows = [row for row in rows if all(row[column] for column in columns)]

    def load_sorted_odds(*names):
        ordered = sorted(rows, key=operator.itemgetter(*names))
        return np.array([[row[column] for column in columns] for row in ordered]).reshape(-1, 4, 2)

    assert_close(read_odds(files, TENNIS_EXPERTS, complete=True).odds, load_sorted_odds("Date"), 0)
    for method in ("power", "basic"):
        advice = ej.implied_probabilities(load_sorted_odds("Date", "Tournament", "Winner"), method)
        expected = reference["datasets"]["tennis_xls_10086"][method]
        assert_figures(advice, np.zeros(len(rows)), expected)


@pytest.mark.slow
def test_figures_match_reference_on_given_probabilities(reference, odds_directory):
    with (odds_directory / "tennis/tennis1.txt").open() as file:
        advice = np.array([row[3:11] for row in csv.reader(file, delimiter="\t")], float)
    expected = reference["datasets"]["tennis1_txt"]["as_given"]
    assert_figures(advice.reshape(-1, 4, 2), np.zeros(len(advice), int), expected)


def test_small_examples_match_reference(reference):
    small = reference["small"]
    for case in small["odds"]:
        for method in ("basic", "power", "shin"):
            if case[method] is not None:
                assert_close(ej.implied_probabilities(case["odds"], method), np.array(case[method]))
    for case in small["substitute"]:
        assert_close(BRIER.substitute(case["G"]), np.array(case["prediction"]))
    case = small["saa_ha"]
    forecaster = ej.Randomized(BRIER, ej.Hedge(-math.log(case["beta"]) / 2, case["w"]), True)
    forecast = forecaster.predict(forecaster.init(3), np.eye(3))
    assert_close(forecast.weights, np.array(case["distribution"]))


@pytest.mark.parametrize("beta", [0, 1, math.nan])
def test_beta_outside_its_range_is_rejected(beta):
    with pytest.raises(ValueError, match="beta"):
        ej.paper_forecasters(3, 3, beta)
