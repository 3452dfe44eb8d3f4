"""Local averages beside a cross-validated bandwidth, and their transitions beside fixed share."""

import functools
import itertools

import jax
import numpy as np
from sklearn.datasets import load_digits

import expjax as ej

from .timing import print_table

SEEDS = range(20)
PLANE = ej.Hyperbolic(2)
DEPTH, BRANCHING, ROUNDS, MOVE = 3, 4, 2000, 0.02
SHARES = np.array([0.003, 0.01, 0.02, 0.04, 0.1])


def sample_hyperbolic_points(random, count):
    steps = 1.2 * random.normal(size=(count, 2))
    return PLANE.from_tangent(steps), np.sin(2 * steps[:, 0]) * np.cos(steps[:, 1])


def sample_regression_task(random, count):
    """Scored against the true function."""
    (X, truth), test = (
        sample_hyperbolic_points(random, count),
        sample_hyperbolic_points(random, 1000),
    )
    return PLANE, None, (X, truth + 0.4 * random.normal(size=count)), test


@functools.cache
def compute_digit_covariances():
    """Covariances of position, intensity and absolute gradients, over an image's pixels."""
    digits = load_digits()
    slopes = np.gradient(digits.images, axis=(1, 2))
    features = np.broadcast_arrays(*np.indices((8, 8)), digits.images, *map(abs, slopes))
    pixels = np.stack(features, 1).reshape(-1, 5, 64)
    return np.array([np.cov(each) for each in pixels]), digits.target


def sample_digits_task(random, count):
    (X, labels), order = compute_digit_covariances(), random.permutation(1797)
    parts = order[:count], order[count : count + 500]
    return ej.SPD(5), 10, *((X[part], labels[part]) for part in parts)


def compute_losses(forecasts, y, n_classes):
    """Square or Brier, [points, times], from forecasts with an axis for the times."""
    gaps = np.asarray(forecasts) - (np.eye(n_classes)[y] if n_classes else y)[:, None]
    return (gaps**2).reshape(*gaps.shape[:2], -1).sum(-1)


def compare_in_batch(space, n_classes, train, test):
    held_out, new = (
        ej.heat_experts(space, *train, x, n_classes=n_classes) for x in (None, test[0])
    )
    each, chosen = (
        compute_losses(new, test[1], n_classes).mean(0),
        compute_losses(held_out, train[1], n_classes),
    )
    targets = np.eye(n_classes)[train[1]] if n_classes else train[1]
    fit = ej.ewa(np.moveaxis(held_out, 1, -1).reshape(targets.size, -1), targets.ravel())
    ours = compute_losses(fit.predict(np.moveaxis(new, 1, -1))[:, None], test[1], n_classes).mean()
    return ours, each[chosen.sum(0).argmin()], each.min()


def compare_online_forecasts(space, n_classes, train, _):
    """Online, cross-validation follows the time with the least cumulative loss."""
    advice = ej.heat_experts(space, *train, n_classes=n_classes, online=True)
    ours = ej.run(ej.AggregatingAlgorithm(ej.BrierLoss()), advice, train[1])
    leader = ej.run(ej.WeightedAverage(ej.BrierLoss(), ej.FollowTheLeader()), advice, train[1])
    return np.array([ours.total_loss, leader.total_loss, ours.expert_losses.sum(0).min()]) / len(
        advice
    )


def format_comparison(results, names, baseline_index=1):
    """Means over the seeds, and the first less the baseline, with its standard error."""
    results = np.array(results, float)
    gaps = results[:, 0] - results[:, baseline_index]
    cells = {name: f"{mean:.4g}" for name, mean in zip(names, results.mean(0), strict=True)}
    return cells | {"Difference": f"{gaps.mean():.2g} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.1g}"}


def build_smoother_rows():
    for name, method, data, count in [
        ("Simulated on H², 50 points", compare_in_batch, sample_regression_task, 50),
        ("Simulated on H², 500 points", compare_in_batch, sample_regression_task, 500),
        ("Digits on SPD(5), 100 images", compare_in_batch, sample_digits_task, 100),
        ("Digits on SPD(5), 400 images", compare_in_batch, sample_digits_task, 400),
        ("The same, online", compare_online_forecasts, sample_digits_task, 400),
    ]:
        results = [method(*data(np.random.default_rng(seed), count)) for seed in SEEDS]
        yield {"Data": name} | format_comparison(
            results, ["Aggregate", "Cross-validated", "Best time"]
        )


def embed_leaves():
    """The path to each leaf of a full tree, and its position in the hyperbolic plane."""
    paths = np.array(list(itertools.product(range(BRANCHING), repeat=DEPTH)))
    angles = 2 * np.pi / BRANCHING * paths @ (2.0 * BRANCHING) ** -np.arange(DEPTH)
    return paths, PLANE.from_tangent(5.5 * np.stack([np.cos(angles), np.sin(angles)], 1))


def sample_switching_game(random, paths, affinity):
    """One expert has the true probabilities. A shared branch scales a move's odds by `affinity`."""
    shared = np.cumprod(paths[:, None] == paths, -1).sum(-1)
    moves = np.where(shared == DEPTH, 0, float(affinity) ** shared)
    best = [random.integers(len(paths))]
    for is_moving in random.random(ROUNDS - 1) < MOVE:
        row = moves[best[-1]]
        best.append(random.choice(len(paths), p=row / row.sum()) if is_moving else best[-1])
    advice = random.dirichlet([0.5] * 3, size=(ROUNDS, len(paths)))
    truth = advice[np.arange(ROUNDS), best]
    outcomes = (random.random((ROUNDS, 1)) > truth.cumsum(1)).sum(1)
    return advice, outcomes, ((truth - np.eye(3)[outcomes]) ** 2).sum()


def build_share_rows():
    """Each rule's settings are chosen on a game of their own."""
    paths, positions = embed_leaves()

    def build_regret_function(rule):
        def compute_regret(setting, advice, outcomes, least):
            forecaster = ej.AggregatingAlgorithm(ej.BrierLoss(), rule(*setting))
            return ej.run(forecaster, advice, outcomes).total_loss - least

        return jax.jit(compute_regret)

    def compute_tuned_regrets(compute_regret, settings, trial, *games):
        best = min(settings, key=lambda setting: compute_regret(setting, *trial))
        return [compute_regret(best, *game) for game in games]

    def build_kernel_rule(alpha, t):
        return ej.MarkovShare(1, ej.kernel_transition(ej.HeatKernel(PLANE, t), positions, alpha))

    rules = (
        (
            build_regret_function(build_kernel_rule),
            np.array(list(itertools.product(SHARES, [1, 3, 10, 100]))),
        ),
        (build_regret_function(lambda alpha: ej.FixedShare(1, alpha)), SHARES[:, None]),
    )
    for name, affinity in ("Mostly to siblings", 30), ("Often to siblings", 5), ("To anyone", 1):
        games = [
            sample_switching_game(np.random.default_rng(seed), paths, affinity)
            for seed in range(21)
        ]
        results = np.array([compute_tuned_regrets(*rule, *games) for rule in rules]).T
        yield {"Moves": name} | format_comparison(
            results, ["Heat-kernel transition", "Fixed share"]
        )


def print_report():
    print_table("Mean square or Brier loss on new points", list(build_smoother_rows()))
    print_table("Regret against the true sequence of experts", list(build_share_rows()))
