"""The errors and intervals of `sparse_ewa` and its peers. Its defaults were set on other draws."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import expjax as ej

from . import sparse_peers as peers
from .sparse_designs import MAIN, OTHERS, Design, draw_graded_effects, load_real_data
from .timing import print_table

REGRESSION_DATA = [("diabetes", 0), ("diabetes", 200), ("diabetes, interactions", 0)]
REGRESSION_DATA += [("breast cancer", 200), ("wine", 200), ("digits", 100)]
# The data set, its noise columns, and the labels of the negative and the positive class.
CLASSIFICATION_DATA = [
    ("breast cancer", 0, [0], [1]),
    ("breast cancer", 200, [0], [1]),
    ("wine", 100, [0, 2], [1]),
    ("iris", 50, [1], [2]),
    ("digits", 0, [3], [8]),
    ("digits", 0, [0, 2, 4, 6, 8], [1, 3, 5, 7, 9]),
]
CLASSIFICATION_DESIGNS = [Design(200, 400, 5), Design(400, 200, 10), Design(400, 200, 5, 0.7)]


def fit_sparse_ewa(x, y):
    fit = ej.sparse_ewa(x, y)
    return np.asarray(fit.coef), float(fit.intercept)


def format_mean(values):
    return f"{np.mean(values):.3g} ± {np.std(values, ddof=1) / len(values) ** 0.5:.2g}"


def compare_errors(name, design, run_count, other_methods=()):
    methods = {"`sparse_ewa`": fit_sparse_ewa, "LassoCV": peers.fit_lasso, **dict(other_methods)}
    errors = {key: [] for key in [*methods, "true support"]}
    for x, y, coef in map(design.draw_sample, range(run_count)):
        for key, method in methods.items():
            errors[key].append(((method(x, y)[0] - coef) ** 2).sum())
        if 2 * np.count_nonzero(coef) < len(y):
            errors["true support"].append(((peers.fit_support(coef != 0, x, y) - coef) ** 2).sum())
    cells = {key: format_mean(values) if values else "" for key, values in errors.items()}
    ratio = np.mean(errors["`sparse_ewa`"]) / np.mean(errors["LassoCV"])
    return {"design": name, **cells, "ours / LassoCV": f"{ratio:.3f}"}


def measure_coverage(correlation, run_count=250):
    design = Design(200, 400, 10, correlation)
    is_covered, all_sizes, width_ratios, rates = [], [], [], []
    for seed in range(run_count):
        x, y, coef, sizes = draw_graded_effects(design, seed)
        fit, support, random = ej.sparse_ewa(x, y), sizes > 0, np.random.default_rng(seed)
        low, high = np.array(fit.coef_interval())
        is_covered.append((low <= coef) & (coef <= high))
        all_sizes.append(sizes)
        width_ratios.append((high - low)[support] / peers.compute_interval_widths(support, x, y))
        new_x = design.draw_rows(random, 200)
        rates.append([])
        for noise in (True, False):
            targets = new_x @ coef + noise * random.normal(size=200)
            low, high = np.array(fit.predict_interval(new_x, noise=noise))
            rates[-1].append(((low <= targets) & (targets <= high)).mean())
        selected = np.array(fit.select_columns(0.1))
        rates[-1] += [selected[~support].sum() / max(selected.sum(), 1), selected[support].mean()]
    is_covered, all_sizes = np.array(is_covered), np.array(all_sizes)
    names = "new responses", "their means", "FDR at 10%", "power"
    return {
        "correlation": str(correlation),
        **{str(size): f"{100 * is_covered[all_sizes == size].mean():.1f}" for size in range(11)},
        "width": f"{np.median(width_ratios):.2f}",
        **{key: f"{rate:.1%}" for key, rate in zip(names, np.mean(rates, 0), strict=True)},
    }


def split_folds(x, y):
    """Five folds of equal size, so that they share one compilation."""
    rows = np.random.default_rng(0).permutation(len(y))[: len(y) // 5 * 5]
    for train, test in KFold(5).split(rows):
        yield x[rows[train]], y[rows[train]], x[rows[test]], y[rows[test]]


def compare_predictions(name, splits, likelihood):
    """The mean squared test error, which for labels is the Brier score."""
    errors = []
    for x, y, new_x, new_y in splits:
        predictions = [ej.sparse_ewa(x, y, likelihood=likelihood).predict(new_x)]
        if likelihood == "logistic":
            predictions.append(peers.predict_l1_logistic(x, y, new_x))
        else:
            coef, intercept = peers.fit_lasso(x, y)
            predictions.append(new_x @ coef + intercept)
        errors.append(((np.array(predictions) - new_y) ** 2).mean(1))
    ours, baseline = np.mean(errors, 0)
    cells = {"`sparse_ewa`": f"{ours:.4g}", "cross-validated L1": f"{baseline:.4g}"}
    return {"data": name, **cells, "ratio": f"{ours / baseline:.2f}"}


def compare_regressions():
    for name, noise_count in REGRESSION_DATA:
        splits = split_folds(*load_real_data(name, noise_count))
        yield compare_predictions(f"{name} + {noise_count} noise columns", splits, "gaussian")


def compare_classifiers():
    for design in CLASSIFICATION_DESIGNS:
        yield compare_predictions(str(design[:4]), map(design.draw_labels, range(12)), "logistic")
    for name, noise_count, negative, positive in CLASSIFICATION_DATA:
        x, y = load_real_data(name, noise_count)
        rows = np.isin(y, negative + positive)
        splits = split_folds(x[rows], np.isin(y[rows], positive).astype(float))
        title = f"{name}, {negative} against {positive}, + {noise_count} noise columns"
        yield compare_predictions(title, splits, "logistic")


def print_report():
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_table(
        "Squared coefficient error",
        (compare_errors(*item, 60, peers.get_optional_methods()) for item in MAIN.items()),
    )
    print_table("Other designs", (compare_errors(*item, 30) for item in OTHERS.items()))
    print_table(
        "Coverage of 95% intervals in percent, by effect in units of σ/√n",
        map(measure_coverage, (0.5, 0.7, 0.9)),
    )
    print_table("Real data: mean squared test error", compare_regressions())
    print_table("Classification: Brier score", compare_classifiers())
