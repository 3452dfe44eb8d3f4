"""`heat_ewa` beside tangent-space classifiers, tuned Gaussian processes and flat kernels."""

import itertools
import subprocess
import sys

import numpy as np
from pyriemann.tangentspace import TangentSpace
from scipy.linalg import expm
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline

import expjax as ej
from expjax.sklearn import HeatEWAClassifier

from .kernel_experts import format_comparison
from .timing import SHARED, print_table, time_call

SEEDS = range(5)
H2, H3 = ej.Hyperbolic(2), ej.Hyperbolic(3)
NOISE_RATIOS = np.geomspace(1e-5, 10, 25)
LENGTHSCALES = np.geomspace(0.2, 20, 21)
SMOOTH_FUNCTIONS = {
    "sin(2v₁) cos(v₂)": lambda v, X: np.sin(2 * v[:, 0]) * np.cos(v[:, 1]),
    "sin(v₁) + v₂v₃/2": lambda v, X: np.sin(v[:, 0]) + v[:, 1] * v[:, 2] / 2,
    "cos(1.5 · distance to a point)": lambda v, X: np.cos(
        1.5 * np.asarray(H3.distance(X, H3.from_tangent([1.0, 0, 0])))
    ),
}
# From the tree's incidence matrix and white noise on its nodes. Neither uses the embedding.
TREE_SIGNALS = {
    "Diffused noise": lambda edges, noise: expm(-2 * edges.T @ edges) @ noise,
    "Random walk": lambda edges, noise: np.linalg.lstsq(edges, noise[1:])[0],
}
COLD_START = """
import time
start = time.perf_counter()
import numpy as np
from expjax.sklearn import HeatEWAClassifier
random, labels, size = np.random.default_rng(0), np.arange(200) % 2, {size}
signals = random.normal(size=(200, size, 4 * size))
signals[:, :4] *= 1 + 0.15 * labels[:, None, None]
signals = random.normal(size=(size, size)) @ signals
X = signals @ signals.mT
accuracy = HeatEWAClassifier().fit(X[:140], labels[:140]).score(X[140:], labels[140:])
print(time.perf_counter() - start, accuracy)
"""


def cross_validate_models(X, y, repeat_count):
    """The mean accuracy and Brier score of each model."""
    models = {
        "`heat_ewa`": HeatEWAClassifier(),
        "Tangent": make_pipeline(
            TangentSpace({"mean": "logeuclid", "map": "riemann"}), LogisticRegression(max_iter=1000)
        ),
    }
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeat_count, random_state=0)

    def score_fold(model, train, test):
        probabilities = model.fit(X[train], y[train]).predict_proba(X[test])
        errors = probabilities - np.eye(y.max() + 1)[y[test]]
        return (probabilities.argmax(1) == y[test]).mean(), (errors**2).sum(1).mean()

    return {
        name: np.mean([score_fold(model, *fold) for fold in folds.split(X, y)], 0)
        for name, model in models.items()
    }


def build_real_data_rows():
    for path in sorted(SHARED.glob("data/covariances/*.npz")):
        data = np.load(path)
        row = {"Data": f"{path.stem}, {len(data['X'])} of size {data['X'].shape[1]}"}
        for name, (accuracy, brier) in cross_validate_models(data["X"], data["y"], 2).items():
            row |= {f"{name}, accuracy": f"{accuracy:.3f}", f"{name}, Brier": f"{brier:.3f}"}
        yield row


def predict_by_tuned_process(grams, y):
    """The posterior mean, for the kernel and noise with the least leave-one-out error.

    Each of `grams` is between all points, of which the first are those of y, and those first ones.
    """
    candidates, mean = [], y.mean(0)
    for gram in map(np.asarray, grams):
        values, vectors = np.linalg.eigh(gram[: len(y)])
        for gains in 1 / (np.maximum(values, 0) + NOISE_RATIOS[:, None]):
            coefficients = vectors @ (gains * (vectors.T @ (y - mean)).T).T
            loss = ((coefficients.T / (vectors**2 @ gains)) ** 2).sum()
            candidates.append((loss, gram[len(y) :] @ coefficients + mean))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def compare_on_smooth_function(random, function):
    steps = 0.8 * random.normal(size=(1250, 3))
    X = H3.from_tangent(steps)
    truth = function(steps, X)
    y = truth[:250] + 0.25 * random.normal(size=250)
    grams = [ej.HeatKernel(H3, scale**2 / 2)(X, X[:250]) for scale in LENGTHSCALES]
    flat_grams = [np.exp(-((cdist(steps, steps[:250]) / x) ** 2) / 2) for x in LENGTHSCALES]
    predictions = {
        "`heat_ewa`": ej.heat_ewa(H3, X[:250], y).predict(X[250:]),
        "Process, heat kernels": predict_by_tuned_process(grams, y),
        "Process, heat and flat kernels": predict_by_tuned_process(grams + flat_grams, y),
    }
    return {name: np.mean((np.asarray(x) - truth[250:]) ** 2) for name, x in predictions.items()}


def sample_tree(random, count=360, degree=3, edge_length=1.6):
    """Sarkar's embedding of a random tree in H², and each node's parent."""

    def build_rotation(angle):
        cos, sin = np.cos(angle), np.sin(angle)
        return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])

    cosh, sinh = np.cosh(edge_length), np.sinh(edge_length)
    boost = np.array([[cosh, sinh, 0], [sinh, cosh, 0], [0, 0, 1]])
    angles = 2 * np.pi * np.arange(1, degree + 1) / (degree + 1) - np.pi
    frames, parents, free_edges = [np.eye(3)], [], [(0, angle) for angle in angles]
    for child in range(1, count):
        parent, angle = free_edges.pop(random.integers(len(free_edges)))
        frames.append(frames[parent] @ build_rotation(angle) @ boost)
        parents.append(parent)
        free_edges += [(child, angle) for angle in angles]
    return np.array(frames)[:, :, 0], parents


def compare_on_tree(random, signal_name):
    X, parents = sample_tree(random)
    incidence = np.eye(len(X))[1:] - np.eye(len(X))[parents]
    truth = TREE_SIGNALS[signal_name](incidence, random.normal(size=len(X)))
    order, count = random.permutation(len(X)), 250
    X, truth = X[order], truth[order] / truth.std()
    y = truth + 0.25 * random.normal(size=len(X))
    center = H2.frechet_mean(X[:count])
    tangents = np.asarray(H2.log_map(center, X))
    products = tangents @ np.diag([-1.0, 1, 1]) @ tangents.T
    squares = np.diag(products) + np.diag(products)[:, None] - 2 * products
    ball = np.asarray(H2.to_poincare(X))
    distances = {
        "Flat, tangent space": np.sqrt(np.maximum(squares, 0)),
        "Flat, ball": cdist(ball, ball),
        "Flat, hyperboloid": cdist(X, X),
    }
    predictions = {"`heat_ewa`": ej.heat_ewa(H2, X[:count], y[:count]).predict(X[count:])}
    for name, r in distances.items():
        scaled = [r[:, :count] / scale for scale in r.mean() * np.geomspace(1e-3, 30, 19)]
        shapes = lambda x: np.exp(-x * x), lambda x: (1 + x) * np.exp(-x), lambda x: np.exp(-x)
        grams = itertools.starmap(lambda shape, x: shape(x), itertools.product(shapes, scaled))
        predictions[name] = predict_by_tuned_process(grams, y[:count])
    return {name: np.mean((np.asarray(x) - truth[count:]) ** 2) for name, x in predictions.items()}


def summarize_results(results):
    """The difference is from the baseline with the least mean error."""
    table = np.array([list(result.values()) for result in results])
    return format_comparison(
        table, list(results[0]), baseline_index=1 + table[:, 1:].mean(0).argmin()
    )


def build_smooth_rows():
    for name, function in SMOOTH_FUNCTIONS.items():
        results = [compare_on_smooth_function(np.random.default_rng(x), function) for x in SEEDS]
        yield {"Function": name} | summarize_results(results)


def build_tree_rows():
    for name in TREE_SIGNALS:
        results = [compare_on_tree(np.random.default_rng(seed), name) for seed in SEEDS]
        yield {"Signal": name} | summarize_results(results)


def build_size_rows():
    for size in 72, 128:
        output = subprocess.check_output([sys.executable, "-c", COLD_START.format(size=size)])
        duration, accuracy = map(float, output.split())
        job = f"140 matrices of size {size}, in a new process"
        yield {"Data": job, "Seconds": f"{duration:.1f}", "Result": f"accuracy {accuracy:.2f}"}
    random = np.random.default_rng(0)
    steps = 0.8 * random.normal(size=(101_000, 3))
    X, truth = H3.from_tangent(steps), np.sin(2 * steps[:, 0]) * np.cos(steps[:, 1])
    y, outputs = truth[1000:] + 0.25 * random.normal(size=100_000), []
    duration = time_call(
        lambda: outputs.append(np.asarray(ej.heat_ewa(H3, X[1000:], y).predict(X[:1000])))
    )
    result = f"squared error {np.mean((outputs[0] - truth[:1000]) ** 2):.1e}"
    yield {"Data": "100,000 points of H³", "Seconds": f"{duration:.1f}", "Result": result}


def print_report():
    print_table("Real covariance matrices", build_real_data_rows())
    print_table("Squared error on smooth functions on H³", build_smooth_rows())
    print_table("Squared error on the nodes of a tree", build_tree_rows())
    print_table("Fit and prediction, with compilation", build_size_rows())
