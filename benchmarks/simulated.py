"""Simulated arguments of any size."""

import tempfile
from pathlib import Path

import numpy as np

import expjax as ej

H7, LEVELS, EXPERTS = ej.Hyperbolic(7), np.arange(1, 20) / 20, 13
DIRECTORY, random = tempfile.TemporaryDirectory(), np.random.default_rng(0)


def draw_classes(round_count):
    return random.dirichlet([2, 2, 2], size=(round_count, EXPERTS)), random.integers(
        3, size=round_count
    )


def draw_numbers(round_count):
    truth = random.normal(size=round_count)
    errors = random.normal(size=(round_count, EXPERTS)) * np.linspace(1, 2, EXPERTS)
    return truth[:, None] + errors, truth


def draw_point_game(*shape):
    """Equal experts. `shape` is that of the advice."""
    random = np.random.default_rng(0)
    outcomes = random.normal(size=shape[:-1])
    return outcomes[..., None] + random.normal(size=shape), outcomes


def draw_with_sleepers(round_count):
    advice, outcomes = draw_numbers(round_count)
    return np.where(random.random(advice.shape) < 0.1, np.nan, advice), outcomes


def draw_quantiles(round_count):
    advice, outcomes = draw_numbers(round_count)
    return advice[..., None] + np.log(LEVELS / (1 - LEVELS)), outcomes


def draw_distributions(round_count):
    advice, outcomes = draw_numbers(round_count)
    return 1 / (1 + np.exp(advice[..., None] - np.linspace(-9, 9, 19))), outcomes


def draw_panel(count):
    advice, outcomes = draw_numbers(count * 310)
    return advice.reshape(count, 310, -1), outcomes.reshape(count, 310)


def draw_regression(row_count, column_count=170):
    X = random.normal(size=(row_count, column_count))
    return X, X[:, :7].sum(1) + random.normal(size=row_count)


def draw_frame(row_count):
    import pandas as pd

    advice, outcomes = draw_numbers(row_count)
    return (pd.DataFrame(advice.round(3)).add_prefix("e").assign(y=outcomes.round(3)),)


def write_csv_file(row_count):
    path = Path(DIRECTORY.name) / f"{row_count}.csv"
    draw_frame(row_count)[0].to_csv(path, index=False)
    return (path,)


def write_odds_file(matches):
    path = Path(DIRECTORY.name) / f"odds-{matches}.csv"
    odds = (0.9 / draw_classes(matches)[0].clip(0.01, 0.8)).round(2).reshape(matches, -1)
    names = [f"K{book}{side}" for book in range(EXPERTS) for side in "HDA"]
    days = np.datetime64("1990-01-01") + np.arange(matches) // 30
    results = random.choice(list("HDA"), matches)
    rows = np.column_stack([days.astype(str), results, odds.astype(str)])
    np.savetxt(path, rows, "%s", ",", header=",".join(["Date", "FTR", *names]), comments="")
    return (path,)


def draw_radii(count):
    return 10 ** random.uniform(-2, 1, count), random.uniform(0.1, 9, count)


def draw_positions(count):
    return draw_radii(count)[0], random.normal(size=(count, 3))


def draw_points(count):
    return (np.asarray(H7.from_tangent(random.normal(size=(count, 7)) / 3)),)


def draw_labelled_points(count):
    return *draw_points(count), random.normal(size=count)


def draw_covariances(size, count):
    data = random.normal(size=(count, size, 3 * size))
    return (data @ data.mT,)


def draw_labels(row_count):
    X, y = draw_regression(row_count, 11)
    return X, (y > 0).astype(int)


def draw_losses(round_count):
    return (random.random((round_count, EXPERTS)),)


def draw_scalar_regression(row_count):
    return random.random(row_count), random.normal(size=row_count)
