"""The forecasters and jobs whose format-1 files are in this directory.

To write the files again, put a checkout of commit 5d0aa79 first on `PYTHONPATH` and run this file.
`recorded.npz` holds the rounds that follow each file and that release's results for them.
"""

import tempfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import expjax as ej
from expjax.cli import main

DIRECTORY = Path(__file__).parent
STORED_ROUND_COUNT, NEXT_ROUND_COUNT = 19, 8
PRIOR, LEVELS, GRID = [0.4, 0.3, 0.2, 0.1], [0.2, 0.5, 0.9], [-1.0, 1.0, 3.0]


class ScaledSquare(eqx.Module):
    scale: jax.Array

    def __call__(self, prediction, outcome):
        return self.scale.astype(prediction.dtype) * (prediction - outcome) ** 2


def build_forecasters():
    brier, log, square = ej.BrierLoss(), ej.LogLoss(), ej.SquareLoss()
    transition = 30 * np.eye(4) + np.eye(4, k=1) + np.eye(4, k=-2)
    function_loss = ej.FunctionLoss(ScaledSquare(jnp.array(1.5, jnp.bfloat16)), convex=True)
    return {
        "aggregating-brier": ej.AggregatingAlgorithm(brier),
        "aggregating-log": ej.AggregatingAlgorithm(log, ej.Hedge(0.9, PRIOR)),
        "aggregating-square": ej.AggregatingAlgorithm(ej.SquareLoss(-1, 3)),
        "aggregating-crps": ej.AggregatingAlgorithm(ej.CRPSLoss(GRID)),
        "fixed-share": ej.AggregatingAlgorithm(brier, ej.FixedShare(0.8, 0.05, PRIOR)),
        "markov-share": ej.AggregatingAlgorithm(brier, ej.MarkovShare(0.8, transition)),
        "weak": ej.WeightedAverage(brier, ej.WeakAggregating(0.7)),
        "leader": ej.WeightedAverage(brier, ej.FollowTheLeader()),
        "simple": ej.WeightedAverage(log, ej.SimpleAverage(PRIOR)),
        "ada-hedge": ej.WeightedAverage(square, ej.AdaHedge()),
        "default": ej.WeightedAverage(square, ej.Forgetting(ej.BOA(), 0.02)),
        "forgetting-hedge": ej.WeightedAverage(square, ej.Forgetting(ej.Hedge(0.3), 0.1)),
        "ml-poly": ej.WeightedAverage(ej.AbsoluteLoss(), ej.MLPoly(PRIOR)),
        "ml-ewa": ej.WeightedAverage(ej.PercentageLoss(), ej.MLEWA(), False),
        "ml-prod": ej.WeightedAverage(ej.PinballLoss(0.3), ej.MLProd()),
        "squint": ej.WeightedAverage(ej.ExpectileLoss(0.8), ej.Squint()),
        "ogd": ej.WeightedAverage(square, ej.OGD()),
        "ftrl": ej.WeightedAverage(square, ej.FollowTheRegularizedLeader()),
        "quantiles": ej.WeightedAverage(
            ej.PinballLoss(LEVELS), ej.Forgetting(ej.BOA(), 0.02), smoothing=2
        ),
        "function": ej.WeightedAverage(function_loss, ej.AdaHedge()),
        "randomized": ej.Randomized(brier, ej.Hedge(0.4)),
        "substituted": ej.Randomized(brier, ej.Hedge(0.4), substitute=True),
        "rescored": ej.Rescored(ej.AggregatingAlgorithm(log), brier),
        "allocator": ej.Allocator(ej.Hedge(0.2), greatest=4),
        "ridge": ej.OnlineRidge(0.5, PRIOR, forget=0.01),
        "vovk-azoury-warmuth": ej.VovkAzouryWarmuth(0.5),
        "calibrated": ej.Calibrated(ej.AggregatingAlgorithm(brier), {"eta": [0.25, 1, 4]}),
        "calibrated-square": ej.Calibrated(ej.WeightedAverage(square, ej.FixedShare(1, 0.1))),
    }


# Each case is a forecaster's name and a variant, which sets these options of `run`.
OPTIONS = {"plain": {}, "delay": {"delay": 2}, "blocks": {"blocks": 3}, "float32": {}, "many": {}}
OPTIONS["delayed-blocks"] = {"blocks": 3, "delay": 1}
FORECASTER_NAMES = list(build_forecasters())
CASES = [(name, variant) for name in FORECASTER_NAMES for variant in ("plain", "delay")]
CASES += [(name, variant) for name in ("aggregating-log", "default") for variant in [*OPTIONS][2:]]
JOB_OPTIONS = {
    "job-delay": ["--delay", "2", "--prior", "1,2,3,4"],
    "job-series": ["--series", "region", "--rule", "hedge"],
    "job-bounded": ["--loss", "square:-1,3", "--rule", "aggregating"],
}


def build_rounds(name, forecaster):
    """Advice and outcomes with sleepers where the forecaster allows them."""
    random, shape = np.random.default_rng(0), (STORED_ROUND_COUNT + NEXT_ROUND_COUNT, 4)
    advice, outcomes = random.uniform(0, 2, shape), random.uniform(0.5, 2, shape[0])
    if isinstance(forecaster.loss, ej.BrierLoss | ej.LogLoss):
        advice, outcomes = random.dirichlet([2, 1, 1], shape), 1.0 * random.choice(3, shape[0])
    elif name == "quantiles":
        advice = advice[..., None] + np.array(LEVELS)
    elif name == "aggregating-crps":
        advice = np.sort(random.random((*shape, 3)))
    if not isinstance(forecaster, ej.OnlineRidge | ej.VovkAzouryWarmuth):
        advice[3::6, 1] = np.nan
    outcomes[7] = np.nan
    return (advice,) if name == "allocator" else (advice, outcomes)


def run_case(forecaster, variant, arrays, state=None):
    if variant == "many":
        return ej.run_many(forecaster, *(np.stack([x, x[::-1]]) for x in arrays), state=state)
    dtype = np.float32 if variant == "float32" else np.float64
    return ej.run(forecaster, *(x.astype(dtype) for x in arrays), state=state, **OPTIONS[variant])


def run_job(name, state_path, rows, working_directory):
    """The predictions of `expjax combine` for these rows of [advice, outcome]."""
    table, output = working_directory / "table.csv", working_directory / f"{name}.csv"
    has_series = "--series" in JOB_OPTIONS[name]
    lines = ["date," + "region," * has_series + "a,b,c,d,y"]
    for day, row in enumerate(rows, 1):
        cells = ["" if np.isnan(value) else repr(float(value)) for value in row]
        lines.append(",".join([f"2024-01-{day:02}", *["NS"[day % 2]] * has_series, *cells]))
    table.write_text("\n".join(lines))
    arguments = ["combine", table, "--outcome", "y", "--state", state_path, "--out", output]
    assert main([*map(str, arguments), *JOB_OPTIONS[name]]) == 0
    return np.genfromtxt(output, delimiter=",", skip_header=1)[:, -1]


def write_files():
    forecasters, recorded = build_forecasters(), {}
    for name, variant in CASES:
        forecaster = forecasters[name]
        arrays = build_rounds(name, forecaster)
        state = run_case(forecaster, variant, [x[:STORED_ROUND_COUNT] for x in arrays]).state
        extra_arrays = {"half": jnp.array([1.5, -3], jnp.bfloat16)}
        ej.save(DIRECTORY / f"{name}.{variant}.npz", forecaster, state, [name], extra_arrays)
        arrays = [x[STORED_ROUND_COUNT:] for x in arrays]
        trace = run_case(forecaster, variant, arrays, state)
        results = {"predictions": trace.predictions, "regret": trace.regret}
        results |= {"bound": trace.regret_bound, "total_loss": trace.state.total_loss}
        recorded |= {f"{name}.{variant}.{key}": value for key, value in results.items()}
        recorded |= {f"{name}.rounds.{index}": x for index, x in enumerate(arrays)}
    recorded["job.rows"] = rows = np.column_stack(build_rounds("default", forecasters["default"]))
    for name in JOB_OPTIONS:
        with tempfile.TemporaryDirectory() as directory:
            state_path = Path(directory) / "state.npz"
            run_job(name, state_path, rows[:STORED_ROUND_COUNT], Path(directory))
            (DIRECTORY / f"{name}.npz").write_bytes(state_path.read_bytes())
            recorded[f"{name}.predictions"] = run_job(name, state_path, rows, Path(directory))
    np.savez_compressed(DIRECTORY / "recorded.npz", **recorded)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    write_files()
