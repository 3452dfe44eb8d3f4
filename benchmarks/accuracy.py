"""The rules' errors on several data sets, from which the default was chosen."""

import numpy as np

import expjax as ej

from .timing import SHARED, print_table

RULES = {
    "`MLPoly()`": ej.MLPoly(),
    "`Forgetting(Screened(BOA()), 0.02)`": ej.Forgetting(ej.Screened(ej.BOA()), 0.02),
    "`Forgetting(MLPoly(), 0.002)`": ej.Forgetting(ej.MLPoly(), 0.002),
    "`Forgetting(MLEWA(), 0.005)`": ej.Forgetting(ej.MLEWA(), 0.005),
    "`BOA()`": ej.BOA(),
    "`MLEWA()`": ej.MLEWA(),
    "`MLProd()`": ej.MLProd(),
    "`AdaHedge()`": ej.AdaHedge(),
    "`Squint()`": ej.Squint(),
    "`OGD()`": ej.OGD(),
    "`FollowTheRegularizedLeader()`": ej.FollowTheRegularizedLeader(),
}


def simulate_games(length=2000, n_experts=10):
    random, rounds = np.random.default_rng(0), np.arange(length)
    outcomes, noise = 3 * random.normal(size=length), random.normal(size=(length, n_experts))
    leader = rounds[:, None] // 250 == np.arange(n_experts)
    errors = {
        "steady": noise * np.linspace(0.5, 2, n_experts) + random.normal(size=(length, 1)),
        "switching": noise * np.where(leader, 0.4, 2),
        "wandering bias": 0.5 * noise + 0.05 * random.normal(size=noise.shape).cumsum(0),
    }
    return {name: (outcomes[:, None] + each, outcomes) for name, each in errors.items()}


def print_report():
    if not (directory := SHARED / "data" / "load").is_dir():
        print(f"\nNot comparing the rules: there are no load forecasts in {SHARED}.")
        return
    daily, weekly = (
        np.genfromtxt(directory / f"{name}_load_experts.csv", delimiter=",", skip_header=1)
        for name in ("regional", "electric")
    )
    games = {
        "daily, 65": (daily[:, 3:], daily[:, 1]),
        "daily, 13 medians": (daily[:, 5::5], daily[:, 1]),
        "weekly, 5": (weekly[:, 2:], weekly[:, 1]),
    } | simulate_games()
    rows, base = [], None
    for name, rule in RULES.items():
        traces = [
            ej.run(ej.WeightedAverage(ej.SquareLoss(), rule), *each) for each in games.values()
        ]
        errors = np.sqrt([trace.total_loss for trace in traces])
        base = errors if base is None else base
        mape = np.mean(np.abs(traces[0].predictions / daily[:, 1] - 1))
        ratios = {game: f"{ratio:.3f}" for game, ratio in zip(games, errors / base, strict=True)}
        rows.append({"rule": name, "MAPE, daily, 65": f"{mape:.3%}"} | ratios)
    print_table("Root mean square error, over that of `MLPoly()`", rows)
