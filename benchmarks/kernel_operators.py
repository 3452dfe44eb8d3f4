"""Gram matrices beside pyRiemann's distances, calls pair by pair, and low-rank features."""

import functools

import jax
import numpy as np
from pyriemann.geometry.distance import pairwise_distance

import expjax as ej

from .higher_rank import sample_covariances
from .timing import format_milliseconds, print_table, time_call, time_warm_calls

H3 = ej.Hyperbolic(3)


def sample_points(count, scale=0.7):
    return H3.from_tangent(scale * np.random.default_rng(0).normal(size=(count, 3)))


def build_distance_rows():
    for size in range(5, 9):
        X = sample_covariances(size, 400)
        calls = {
            "expjax": functools.partial(ej.HeatKernel(ej.SPD(size), 2.0), X),
            "pyRiemann": functools.partial(pairwise_distance, X, metric="riemann"),
        }
        times = time_warm_calls(calls, turn_count=4, repeat_count=2)
        row = {"Space": f"SPD({size})"} | {
            name: format_milliseconds(x) for name, x in times.items()
        }
        yield row | {"Speed-up": f"{times['pyRiemann'] / times['expjax']:.2f}×"}


def map_over_pairs(kernel, X, Y):
    return jax.vmap(lambda x: jax.vmap(lambda y: kernel(x, y))(Y))(X)


def build_pairwise_rows():
    for space, X in (H3, sample_points(600)), (ej.SPD(5), sample_covariances(5, 150)):
        for kernel in ej.HeatKernel(space, 2.0), ej.MaternKernel(space, 1.5, 2.0):
            calls = {
                "`kernel(X, Y)`": functools.partial(kernel, X, X[::-1]),
                "Nested `vmap`": functools.partial(jax.jit(map_over_pairs), kernel, X, X[::-1]),
            }
            times = time_warm_calls(calls, turn_count=3, repeat_count=2)
            gram, pairwise = times.values()
            row = {"Kernel": f"{type(kernel).__name__}, {space.name}, {len(X)}²"}
            row |= {name: format_milliseconds(x) for name, x in times.items()}
            yield row | {"Ratio": f"{pairwise / gram:.2f}"}


def build_feature_rows():
    for scale, lengthscale in (0.7, 2.0), (0.7, 1.0), (1.0, 2.0), (1.0, 1.0):
        X, kernel = sample_points(600, scale), ej.MaternKernel(H3, 1.5, lengthscale)
        gram, features = np.asarray(kernel(X)), np.asarray(kernel.compute_features(X, 200))
        errors = gram - features @ features.T, np.linalg.eigvalsh(gram)[:-200]
        actual, best = (f"{np.linalg.norm(x) / np.linalg.norm(gram):.2%}" for x in errors)
        yield {
            "Deviation of the points": f"{scale:g}",
            "Length scale": f"{lengthscale:g}",
            "Error": actual,
            "Least error at rank 200": best,
        }


def build_large_rows():
    X, kernel = sample_points(100_000), ej.MaternKernel(H3, 1.5, 2.0)
    calls = {
        "`compute_features(X, 200)`": functools.partial(kernel.compute_features, X, 200),
        "`compute_matvec(X, vector)`": functools.partial(kernel.compute_matvec, X, X[:, 1]),
    }
    for name, call in calls.items():
        yield {"Call": name, "Seconds": f"{time_call(call):.1f}"}


def print_report():
    print_table("Heat Gram matrices of 400 covariances, in milliseconds", build_distance_rows())
    print_table("Calls pair by pair, in milliseconds", build_pairwise_rows())
    print_table("200 Matérn features of 600 points on H³", build_feature_rows())
    print_table("100,000 points on H³, with compilation", build_large_rows())
