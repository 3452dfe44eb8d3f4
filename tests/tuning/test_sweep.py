import jax
import numpy as np
import pytest

import expjax as ej
from expjax._core import progress
from expjax._online.driver import plan
from expjax._tuning import aggregates
from expjax.plot import plot_sweep
from expjax.tables import read_odds
from tests.games import (
    BRIER,
    PRIOR,
    SERIES,
    assert_close,
    get_results,
    insert_gaps,
    make_class_game,
    make_game_for,
    make_switching_game,
)

pytestmark = pytest.mark.slow

ETAS, ALPHAS = np.array([0.1, 0.7, 3.0]), np.array([0.0, 0.2])
HEDGE = ej.AggregatingAlgorithm(BRIER)


def build_fixed_share(eta, alpha):
    return ej.AggregatingAlgorithm(BRIER, ej.FixedShare(eta, alpha))


def select_point(tree, *index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)


@pytest.fixture
def small_chunks(monkeypatch):
    """Several blocks, and several chunks of lanes with a ragged last one."""
    monkeypatch.setattr(plan, "_CPU_ELEMENTS", 2**12)
    monkeypatch.setattr(plan, "_MIN_GRID_WIDTH", 4)
    monkeypatch.setattr(plan, "_MIN_CHUNK_STEPS", 48)


def test_each_grid_point_equals_a_run(small_chunks):
    advice, outcomes = make_class_game(250)
    advice[110:120], outcomes[110:120] = insert_gaps(advice[110:120], outcomes[110:120])
    grid = {"eta": ETAS, "alpha": ALPHAS}
    swept = ej.sweep(build_fixed_share(1, 1), grid, advice, outcomes, save=SERIES)
    assert list(swept.values) == ["eta", "alpha"]
    for i, j in np.ndindex(3, 2):
        single_run = ej.run(build_fixed_share(ETAS[i], ALPHAS[j]), advice, outcomes)
        assert_close(select_point(get_results(swept), i, j), get_results(single_run))
    i, j = np.unravel_index(np.argmin(swept.total_loss), (3, 2))
    assert_close(swept.best(), build_fixed_share(ETAS[i], ALPHAS[j]))


def test_priors_and_the_loss_can_be_swept():
    def build_forecaster(high, prior=None):
        return ej.AggregatingAlgorithm(ej.SquareLoss(-1, high), ej.Hedge(0.05, prior))

    game, priors = make_game_for(build_forecaster(3), 100), np.stack([PRIOR, [0, 1, 1, 0]])
    swept = ej.sweep(build_forecaster(3), {"loss.high": [3, 5], "prior": priors}, *game)
    assert swept.saved == {}
    for i, j in np.ndindex(2, 2):
        single_run = ej.run(build_forecaster([3, 5][i], priors[j]), *game, save=())
        assert_close(select_point(get_results(swept), i, j), get_results(single_run))


def test_sweep_supports_tracing_and_gradients(small_chunks):
    game, etas = make_class_game(150), np.geomspace(0.1, 2, 7)

    def compute_totals(etas):
        return ej.sweep(HEDGE, {"eta": etas}, *game).total_loss

    values, gradients = jax.jit(
        lambda x: (compute_totals(x), jax.grad(lambda x: compute_totals(x).sum())(x))
    )(etas)
    assert_close(values, compute_totals(etas))
    assert_close(
        gradients, (compute_totals(etas + 1e-6) - compute_totals(etas - 1e-6)) / 2e-6, 1e-6
    )
    assert np.isnan(jax.jit(compute_totals)(np.array([-1.0, 1.0]))).tolist() == [True, False]


def test_sweep_resumes_from_a_sweep_or_a_run():
    advice, outcomes = make_class_game(120)
    full_run = ej.sweep(HEDGE, {"eta": ETAS}, advice, outcomes)
    first = ej.sweep(HEDGE, {"eta": ETAS}, advice[:70], outcomes[:70])
    second_part = ej.sweep(HEDGE, {"eta": ETAS}, advice[70:], outcomes[70:], state=first.state)
    assert_close(second_part.state.regrets, full_run.state.regrets)
    state = ej.run(HEDGE, advice[:70], outcomes[:70]).state
    second_part = ej.sweep(HEDGE, {"eta": ETAS}, advice[70:], outcomes[70:], state=state)
    assert_close(second_part.total_loss, full_run.total_loss - first.total_loss)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"rate": [1]}, r"no hyperparameter 'rate'. It has \['prior', 'eta'\]"),
        ({}, "must map names to values"),
        ({"eta": 1.0}, "must list one or more values"),
        ({"eta": []}, "must list one or more values"),
        ({"eta": [1, -1]}, r"grid\['eta'\]\[1\]` is -1, but it must be a positive"),
        ({"eta": [1], "rule.eta": [2]}, "named twice"),
        ({"prior": [[1, 2]]}, "there are 4 experts"),
    ],
)
def test_invalid_grids_are_rejected(grid, message):
    with pytest.raises(ValueError, match=message):
        ej.sweep(HEDGE, grid, *make_class_game(120))


def test_invalid_data_error_names_round_and_expert():
    advice, outcomes = make_class_game(120)
    advice[70, 2] = -1
    with pytest.raises(ValueError, match="round 70, expert 2"):
        ej.sweep(HEDGE, {"eta": ETAS}, advice, outcomes)


def test_progress_is_shown_only_on_long_work(small_chunks, monkeypatch, capsys):
    game = make_class_game(5000)
    ej.sweep(HEDGE, {"eta": ETAS}, *game)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    ej.sweep(HEDGE, {"eta": ETAS}, *game, progress=False)
    assert capsys.readouterr().err == ""
    ej.sweep(HEDGE, {"eta": ETAS}, *game)
    assert "/5000" in capsys.readouterr().err


def test_large_aggregate_sweep_shows_progress_and_preserves_order(monkeypatch, capsys):
    members, y = np.random.default_rng(0).normal(size=(9, 3)), np.arange(9.0)
    aggregate, temperatures = ej.EWA(ej.GaussianNoise(1)), np.arange(1.0, 8)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(aggregates, "_MAX_CHUNK_ELEMENTS", 3 * (9 + 3))
    swept = ej.sweep(aggregate, {"temperature": temperatures}, members, y)
    assert "/3" in capsys.readouterr().err
    weights = np.exp(-((members - y[:, None]) ** 2).sum(0) / temperatures[:, None])
    assert_close(swept.fits.weights, weights / weights.sum(1, keepdims=True))


def test_256_settings_fit_in_2_gb_and_so_does_their_gradient():
    def compute_totals(etas, advice, outcomes):
        return ej.sweep(HEDGE, {"eta": etas}, advice, outcomes).total_loss.sum()

    shapes = [jax.ShapeDtypeStruct(s, float) for s in [(256,), (100_000, 100, 3), (100_000,)]]
    compiled = jax.jit(jax.value_and_grad(compute_totals)).lower(*shapes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2e9


@pytest.mark.parametrize("sport", ["football", "tennis"])
def test_sweep_reproduces_the_papers_figures_7_to_10(
    sport, reference, odds_directory, paper_football_files
):
    files, experts, name, safe_c = {
        "football": (paper_football_files, "B365,BW,GB,IW,LB,SB,SJ,VC", "football_8998", 16 / 3),
        "tennis": (
            odds_directory / "derived/tennis_paper_odds.csv",
            "B365,CB,EX,PS",
            "tennis_paper_10087",
            4,
        ),
    }[sport]
    game = read_odds(files, experts, complete=True)
    game = ej.implied_probabilities(game.odds), game.outcomes
    expected = reference["datasets"][name]["power"]["algorithms"]

    c = np.array([1, safe_c, *np.linspace(0.1, 9, 38)])
    by_c = ej.sweep(ej.WeightedAverage(BRIER, ej.Hedge(1)), {"eta": 1 / c}, *game)
    by_eta = ej.sweep(HEDGE, {"eta": [0.5, 1, 2, *np.linspace(0.1, 5, 37)]}, *game)
    actual = [*by_c.max_regret[:2], *by_eta.max_regret[:3]]
    names = ["wdaa_c_1", "wdaa_c_8R2", "aa_eta_half", "aa", "aa_eta_2"]
    np.testing.assert_allclose(actual, [expected[n]["max_regret"] for n in names], 0, 1e-8)
    assert (np.isfinite(by_c.regret_bound) == (c >= safe_c)).all()
    assert (by_eta.max_regret <= by_eta.regret_bound).all()

    curve, bound = plot_sweep(by_c, x=c, xlabel="c").axes[0].lines
    assert_close(curve.get_ydata(), np.asarray(by_c.max_regret)[np.argsort(c)])
    assert_close(np.nanmin(bound.get_ydata()), safe_c * np.log(len(experts.split(","))))


def test_batch_of_sequences_equals_separate_sweeps():
    forecaster = ej.AggregatingAlgorithm(ej.BrierLoss(), ej.FixedShare(1, 0.1))
    grid = {"eta": [0.1, 1, 5], "alpha": [0.0, 0.2]}
    games = [make_switching_game(24, segment_count=1 + 3 * seed, seed=seed) for seed in range(2)]
    advice, outcomes = map(np.stack, zip(*games, strict=True))
    for options in {"save": "predictions"}, {"blocks": 5, "reduction": "mean"}:
        swept = ej.sweep(forecaster, grid, advice, outcomes, **options)
        alone = [ej.sweep(forecaster, grid, *game, **options) for game in games]
        expected = jax.tree.map(lambda *x: np.stack(x, 2), *map(get_results, alone))
        assert_close(get_results(swept), expected)
    assert_close(swept.best(), alone[0].best(alone[0].total_loss + alone[1].total_loss))
    mapped = jax.vmap(lambda *game: ej.sweep(forecaster, grid, *game, **options))(advice, outcomes)
    assert_close(mapped.best().rule.eta, np.array([each.best().rule.eta for each in alone]))
    ragged = ej.sweep(forecaster, grid, [advice[0], advice[1, :9]], [outcomes[0], outcomes[1, :9]])
    state = ej.sweep(forecaster, grid, advice[:, :9], outcomes[:, :9]).state
    assert_close(ragged.total_loss[..., 1], state.total_loss[..., 1])
    resumed = ej.sweep(forecaster, grid, advice[:, 9:], outcomes[:, 9:], state=state)
    assert_close(ragged.total_loss[..., 0], resumed.state.total_loss[..., 0])
    outcomes[1, 4] = 7
    with pytest.raises(ValueError, match=r"series 1.*round 4"):
        ej.sweep(forecaster, grid, advice, outcomes)
