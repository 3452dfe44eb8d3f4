"""Every public feature as a job of any size, with the nearest peer or plain baseline.

The shapes are odd on purpose: nothing was tuned to them.
"""

import functools
import io
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import expjax as ej

from .simulated import (
    DIRECTORY,
    EXPERTS,
    H7,
    LEVELS,
    draw_classes,
    draw_covariances,
    draw_distributions,
    draw_frame,
    draw_labelled_points,
    draw_labels,
    draw_losses,
    draw_numbers,
    draw_panel,
    draw_points,
    draw_positions,
    draw_quantiles,
    draw_radii,
    draw_regression,
    draw_scalar_regression,
    draw_with_sleepers,
    random,
    write_csv_file,
    write_odds_file,
)

jax.config.update("jax_enable_x64", True)

BRIER, SQUARE, NOISE = ej.BrierLoss(), ej.SquareLoss(), ej.GaussianNoise(1.0)
AGGREGATING, DEFAULT = ej.AggregatingAlgorithm(BRIER), ej.WeightedAverage(SQUARE)
SHARING = ej.AggregatingAlgorithm(BRIER, ej.FixedShare(1, 0.01))


class Feature(NamedTuple):
    """`data(size)` gives the arguments of `call`, and of `peer`, which is (its name, its call)."""

    base_size: int
    data: Callable
    call: Callable
    peer: tuple[str, Callable] | None = None
    traceable: bool = True
    # The job's work grows as this power of the size.
    power: int = 1


def run_python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def run_brier_loop(advice, outcomes, etas=(1.0,), per_expert=True):
    loop = import_module("benchmarks.compiled_loop").run_brier_game
    return [loop(advice, outcomes, eta, per_expert) for eta in etas]


def build_rule_peer(name):
    return "Numba", lambda *game: getattr(import_module("benchmarks.rule_loops"), name)(*game)


def build_run_feature(forecaster, data=draw_numbers, peer=None, base_size=21_000, **options):
    return Feature(base_size, data, functools.partial(ej.run, forecaster, **options), peer)


def build_average_feature(rule, peer=None):
    return build_run_feature(ej.WeightedAverage(SQUARE, rule), peer=peer)


def run_live(advice, outcomes):
    state = DEFAULT.init(EXPERTS, advice.dtype)
    for row, outcome in zip(advice, outcomes, strict=True):
        state = DEFAULT.update(state, DEFAULT.predict(state, row), outcome)
    return state


def compute_gradient(advice, outcomes):
    return jax.grad(lambda f: ej.run(f, advice, outcomes, save=()).total_loss)(AGGREGATING)


def run_optimizer(gradients):
    optimizer, weights = ej.simplex_weights(ej.Hedge(0.1)), jnp.full(EXPERTS, 1 / EXPERTS)
    state = optimizer.init(weights := weights.astype(gradients.dtype))
    for row in gradients:
        change, state = optimizer.update(row, state, weights)
        weights += change
    return weights


def save_and_load(state):
    ej.save(path := Path(DIRECTORY.name) / "state", DEFAULT, state)
    return ej.load(path).state


def render_weights(advice, outcomes):
    figure = import_module("expjax.plot").plot_weights(ej.run(DEFAULT, advice, outcomes).weights)
    figure.savefig(io.BytesIO(), format="png")


def build_ridges():
    return [(str(x), import_module("sklearn.linear_model").Ridge(x)) for x in (0.1, 10, 1000)]


def build_classifiers():
    return [
        (str(x), import_module("sklearn.naive_bayes").GaussianNB(var_smoothing=x))
        for x in (1e-9, 1)
    ]


def build_fit_call(path, *arguments):
    """An estimator's `fit`, which returns nothing to wait for."""
    package, name = path.rsplit(".", 1)
    return lambda X, y: (
        getattr(import_module(package), name)(*(build() for build in arguments)).fit(X, y) and 0
    )


def fit_sampled_ewa(x, y):
    return ej.sampled_ewa(
        jnp.multiply, x, y, jax.random.normal, jax.random.key(0), 1700, noise=NOISE
    ).fitted


def import_sklearn_first(data):
    """Whoever fits an estimator has imported scikit-learn already."""
    return lambda size: import_module("sklearn.ensemble") and data(size)


def compute_gaussian(lam):
    return jnp.exp(-(lam**2))


def compute_euclidean_gram(X):
    return import_module("benchmarks.geometry_peers").compute_gaussian_gram(X[:, 1:])


def build_matrix_peer(nu):
    def call(X):
        return import_module("benchmarks.geometry_peers").bind_geometric_kernel(X, nu, 2.0)()

    return "GeometricKernels", call


ETAS = np.geomspace(0.02, 1, 23)
NUMBA = "Numba", run_brier_loop
PANDAS = (
    "pandas, reading",
    lambda path: run_python("-c", f"import pandas; pandas.read_csv(r'{path}')"),
)
RING = 50 * np.eye(EXPERTS) + np.roll(np.eye(EXPERTS), 1, 0)
FEATURES = {
    "`run`, Algorithm 1": build_run_feature(AGGREGATING, draw_classes, NUMBA),
    "`run`, Bayes mixture": build_run_feature(
        ej.AggregatingAlgorithm(ej.LogLoss()), draw_classes, NUMBA
    ),
    "`run`, `Randomized`": build_run_feature(
        ej.Randomized(BRIER, ej.Hedge(0.1)), draw_classes, NUMBA
    ),
    "`run`, `FixedShare`": build_run_feature(SHARING, draw_classes, NUMBA),
    "`run`, `MarkovShare`": build_run_feature(
        ej.AggregatingAlgorithm(BRIER, ej.MarkovShare(1, RING)), draw_classes, NUMBA
    ),
    "`run`, `Calibrated`": build_run_feature(
        ej.Calibrated(AGGREGATING),
        draw_classes,
        ("Numba", lambda *x: run_brier_loop(*x, ETAS[:13], False)),
    ),
    "`run`, the default rule": build_run_feature(DEFAULT, peer=build_rule_peer("run_boa")),
    "The same, with sleepers": build_run_feature(
        DEFAULT, draw_with_sleepers, build_rule_peer("run_boa")
    ),
    "The same, with `delay=24`": build_run_feature(
        DEFAULT, peer=build_rule_peer("run_boa"), delay=24
    ),
    "The same, in `blocks`": build_run_feature(DEFAULT, peer=build_rule_peer("run_boa"), blocks=24),
    "`run`, `Stacking`": build_run_feature(ej.Stacking(ej.SquareLoss())),
    "`run`, `MLPoly`": build_average_feature(ej.MLPoly(), build_rule_peer("run_ml_poly")),
    "`run`, `MLEWA`": build_average_feature(ej.MLEWA()),
    "`run`, `MLProd`": build_average_feature(ej.MLProd()),
    "`run`, `AdaHedge`": build_average_feature(ej.AdaHedge()),
    "`run`, `Squint`": build_average_feature(ej.Squint()),
    "`run`, `OGD`": build_average_feature(ej.OGD()),
    "`run`, `FollowTheRegularizedLeader`": build_average_feature(ej.FollowTheRegularizedLeader()),
    "`run`, `OnlineRidge`": build_run_feature(ej.OnlineRidge(1)),
    "`run`, `VovkAzouryWarmuth`": build_run_feature(ej.VovkAzouryWarmuth(1)),
    "`run`, `FunctionLoss`": build_run_feature(
        ej.WeightedAverage(ej.FunctionLoss(lambda p, y: (p - y) ** 4))
    ),
    "`run`, `Allocator`": build_run_feature(ej.Allocator(ej.Hedge(0.1)), draw_losses),
    "`run`, 19 quantiles": build_run_feature(
        ej.WeightedAverage(ej.PinballLoss(LEVELS)), draw_quantiles, base_size=7000
    ),
    "`run`, `CRPSLoss`": build_run_feature(
        ej.WeightedAverage(ej.CRPSLoss(np.linspace(-9, 9, 19))), draw_distributions, base_size=7000
    ),
    "`run_many`": Feature(170, draw_panel, functools.partial(ej.run_many, DEFAULT)),
    "`predict` and `update`": Feature(310, draw_numbers, run_live, traceable=False),
    "`jax.grad` of `run`": Feature(21_000, draw_classes, compute_gradient, NUMBA),
    "`sweep`, 23 rates": Feature(
        21_000,
        draw_classes,
        lambda *game: ej.sweep(AGGREGATING, {"eta": ETAS}, *game).total_loss,
        ("Numba", lambda *game: run_brier_loop(*game, ETAS, False)),
    ),
    "`tune`": Feature(
        7000, draw_classes, lambda *x: ej.tune(AGGREGATING, *x).forecaster, None, False
    ),
    "`sweep` of `FixedShare`": Feature(
        7000, draw_classes, lambda *game: ej.sweep(SHARING, {"eta": ETAS}, *game).total_loss
    ),
    "`simplex_weights`": Feature(130, draw_losses, run_optimizer, traceable=False),
    "`exponential_weights`": Feature(
        2100, lambda n: (random.random(n),), functools.partial(ej.exponential_weights, eta=3)
    ),
    "`mix_parameters`": Feature(
        210_000,
        lambda n: (draw_losses(n)[0].reshape(EXPERTS, n), random.random(EXPERTS)),
        ej.mix_parameters,
        ("NumPy", lambda members, weights: weights @ members),
    ),
    "`best_expert`": Feature(
        21_000, draw_numbers, functools.partial(ej.best_expert, SQUARE), None, False
    ),
    "`best_convex`": Feature(
        21_000, draw_numbers, functools.partial(ej.best_convex, SQUARE), None, False
    ),
    "`best_linear`": Feature(
        21_000,
        draw_numbers,
        functools.partial(ej.best_linear, SQUARE),
        ("`lstsq`", np.linalg.lstsq),
        False,
    ),
    "`best_sequence`": Feature(
        7000, draw_numbers, functools.partial(ej.best_sequence, SQUARE, switches=30), None, False
    ),
    "`implied_probabilities`": Feature(
        21_000, lambda n: (0.9 / draw_classes(n)[0].clip(0, 0.8),), ej.implied_probabilities
    ),
    "`check_mixability`": Feature(
        17_000, lambda n: (n,), lambda n: ej.check_mixability(BRIER, 1.0, 3, trials=n), None, False
    ),
    "`adversarial_game`": Feature(
        310,
        lambda n: (n,),
        functools.partial(ej.adversarial_game, AGGREGATING, EXPERTS),
        None,
        False,
    ),
    "`save` and `load`": Feature(310, lambda n: (DEFAULT.init(n),), save_and_load, None, False),
    "`plot_weights`": Feature(21_000, draw_numbers, render_weights, None, False),
    "`combine`, a data frame": Feature(
        21_000, draw_frame, lambda x: ej.combine(x, "y").summary, None, False
    ),
    "`expjax combine`": Feature(
        21_000,
        write_csv_file,
        lambda path: run_python("-m", "expjax", "combine", path, "--outcome", "y"),
        PANDAS,
        False,
    ),
    "`expjax odds`": Feature(
        2100, write_odds_file, lambda path: run_python("-m", "expjax", "odds", path), PANDAS, False
    ),
    "`ewa`": Feature(
        2100,
        draw_regression,
        lambda X, y: ej.ewa(X, y, NOISE),
        (
            "NumPy",
            lambda X, y: import_module("benchmarks.batch").compute_sure_in_numpy(
                X, y[None], np.array([4.0])
            ),
        ),
    ),
    "`ewa_over_temperatures`": Feature(
        2100, draw_regression, lambda *x: ej.ewa_over_temperatures(*x, NOISE)
    ),
    "`sweep` of `EWA`": Feature(
        2100,
        draw_regression,
        lambda *x: ej.sweep(ej.EWA(NOISE), {"temperature": 99 * ETAS}, *x).sure,
    ),
    "`tune` of `EWA`": Feature(
        2100, draw_regression, lambda *x: ej.tune(ej.EWA(NOISE), *x).values, None, False
    ),
    "`q_aggregate`": Feature(2100, draw_regression, lambda *x: ej.q_aggregate(*x, NOISE)),
    "`affine_ewa`, ridges": Feature(
        2100,
        draw_regression,
        lambda X, y: ej.affine_ewa(ej.RidgePath(X), y, NOISE),
        (
            "`RidgeCV`",
            build_fit_call("sklearn.linear_model.RidgeCV", lambda: np.geomspace(0.01, 1e4, 30)),
        ),
    ),
    "`quadrature_ewa`": Feature(
        2100,
        draw_scalar_regression,
        lambda x, y: (
            ej.quadrature_ewa(jnp.multiply, x, y, np.linspace(-1, 1, 210), noise=NOISE).fitted
        ),
    ),
    "`sampled_ewa`": Feature(2100, draw_scalar_regression, fit_sampled_ewa),
    "`bounds.pac_bayes`": Feature(2100, draw_regression, lambda *x: ej.bounds.pac_bayes(*x, NOISE)),
    "`sparse_ewa`": Feature(
        130,
        draw_regression,
        lambda *x: ej.sparse_ewa(*x).coef,
        ("`LassoCV`", build_fit_call("sklearn.linear_model.LassoCV")),
    ),
    "`SparseEWARegressor`": Feature(
        130,
        import_sklearn_first(draw_regression),
        build_fit_call("expjax.sklearn.SparseEWARegressor"),
        ("`LassoCV`", build_fit_call("sklearn.linear_model.LassoCV")),
        False,
    ),
    "`EWARegressor`": Feature(
        2100,
        import_sklearn_first(draw_regression),
        build_fit_call("expjax.sklearn.EWARegressor", build_ridges),
        ("`StackingRegressor`", build_fit_call("sklearn.ensemble.StackingRegressor", build_ridges)),
        False,
    ),
    "`AggregatingClassifier`": Feature(
        2100,
        import_sklearn_first(draw_labels),
        build_fit_call("expjax.sklearn.AggregatingClassifier", build_classifiers),
        (
            "`StackingClassifier`",
            build_fit_call("sklearn.ensemble.StackingClassifier", build_classifiers),
        ),
        False,
    ),
    "`log_heat_kernel`, H⁷": Feature(21_000, draw_radii, H7.log_heat_kernel),
    "`log_green`, H⁷": Feature(21_000, draw_radii, H7.log_green),
    "`spherical`, H⁷": Feature(21_000, draw_radii, H7.spherical),
    "`sample_brownian`, H⁷": Feature(
        21_000, lambda n: draw_radii(n)[:1], lambda t: H7.sample_brownian(jax.random.key(0), t / 9)
    ),
    "`log_poisson_kernel`, H⁷": Feature(21_000, draw_radii, H7.log_poisson_kernel),
    "`distance`, H⁷": Feature(21_000, lambda n: draw_points(n) + draw_points(n), H7.distance),
    "`score`, H⁷": Feature(21_000, lambda n: (draw_radii(n)[0], *draw_points(n)), H7.score),
    "`spherical_transform`, H⁷": Feature(
        31, lambda n: draw_radii(n)[1:], functools.partial(H7.spherical_transform, compute_gaussian)
    ),
    "`inverse_spherical_transform`, H⁷": Feature(
        31,
        lambda n: draw_radii(n)[1:],
        functools.partial(H7.inverse_spherical_transform, compute_gaussian),
    ),
    "`log_heat_kernel`, SPD(3)": Feature(21_000, draw_positions, ej.SPD(3).log_heat_kernel),
    "`log_heat_envelope`, SPD(3)": Feature(
        21_000, draw_positions, ej.SPD(3).estimates.log_heat_envelope
    ),
    "`HeatKernel`, H⁷": Feature(
        710,
        draw_points,
        lambda X: ej.HeatKernel(H7, 2)(X),
        ("NumPy, Euclidean", compute_euclidean_gram),
        power=2,
    ),
    "`MaternKernel`, H⁷": Feature(
        710,
        draw_points,
        lambda X: ej.MaternKernel(H7, 1.5, 2)(X),
        ("NumPy, Euclidean", compute_euclidean_gram),
        power=2,
    ),
    "`HeatKernel`, SPD(5)": Feature(
        130,
        functools.partial(draw_covariances, 5),
        lambda X: ej.HeatKernel(ej.SPD(5), 2)(X),
        build_matrix_peer(np.inf),
        power=2,
    ),
    "`MaternKernel`, SPD(5)": Feature(
        130,
        functools.partial(draw_covariances, 5),
        lambda X: ej.MaternKernel(ej.SPD(5), 1.5, 2)(X),
        build_matrix_peer(1.5),
        power=2,
    ),
    "`compute_features`, H⁷": Feature(
        2100, draw_points, lambda X: ej.MaternKernel(H7, 1.5, 2).compute_features(X, 40)
    ),
    "`frechet_mean`, SPD(5)": Feature(
        710, functools.partial(draw_covariances, 5), ej.SPD(5).frechet_mean
    ),
    "`kernel_transition`, H⁷": Feature(
        130, draw_points, lambda X: ej.kernel_transition(ej.HeatKernel(H7, 2), X, 0.01), power=2
    ),
    "`heat_ewa`, H⁷": Feature(
        710, draw_labelled_points, lambda *x: ej.heat_ewa(H7, *x).held_out, power=2
    ),
}
