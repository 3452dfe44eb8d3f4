"""Hyperbolic Gram matrices, beside GeometricKernels and NumPy."""

import functools

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import expjax as ej

from . import geometry_peers as peers
from .timing import format_milliseconds, print_table, time_call, time_warm_calls

NU, LENGTHSCALE = 1.5, 2.0
CHECKED_ENTRIES = 50


def sample_points(space, count):
    """At distances where the kernels are neither 0 nor 1."""
    normal = np.random.default_rng(0).normal(size=(count, space.dimension))
    return space.from_tangent(normal / max(space.dimension**0.5, space.dimension / 10**0.5))


def build_kernels(space):
    """Each with its ν, as GeometricKernels names it."""
    heat = ej.HeatKernel(space, LENGTHSCALE**2 / 2)
    return {"heat": (heat, np.inf), "Matérn": (ej.MaternKernel(space, NU, LENGTHSCALE), NU)}


def build_gram_rows(n, count):
    space = ej.Hyperbolic(n)
    X = sample_points(space, count)
    on_host = np.asarray(X)
    flat = on_host[:, 1:].copy()
    for name, (kernel, nu) in build_kernels(space).items():
        first = time_call(functools.partial(kernel, X))
        calls = {
            "ours": functools.partial(kernel, X),
            "jit": functools.partial(jax.jit(type(kernel).__call__), kernel, X),
            "NumPy": functools.partial(peers.compute_gaussian_gram, flat),
        }
        with threadpool_limits(1, "blas"):
            times = time_warm_calls(calls, turn_count=10)
        gram = np.asarray(kernel(X))
        rows, columns = np.random.default_rng(1).integers(count, size=(2, CHECKED_ENTRIES))
        exact = peers.compute_exact_kernel(on_host[rows], on_host[columns], nu, LENGTHSCALE)
        row = {
            "Kernel": f"{name}, H^{n}, {count:,}²",
            "First call, s": f"{first:.1f}",
            "expjax": format_milliseconds(times["ours"]),
            "Under `jit`": format_milliseconds(times["jit"]),
            "NumPy": format_milliseconds(times["NumPy"]),
            "expjax / NumPy": f"{times['ours'] / times['NumPy']:.2f}",
            "Error": f"{abs(gram[rows, columns] - exact).max():.0e}",
        }
        if peers.HAVE_GEOMETRIC_KERNELS:
            time, theirs = peers.time_geometric_kernels(on_host, nu, LENGTHSCALE)
            row["GeometricKernels"] = f"{format_milliseconds(time)} ({time / times['ours']:,.0f}×)"
            row["Its error"] = f"{abs(theirs - gram).max():.2f}"
        yield row


def print_report():
    if not peers.HAVE_GEOMETRIC_KERNELS:
        print("\nGeometricKernels is not installed, so it is left out.")
    rows = (row for n in (10, 2) for row in build_gram_rows(n, 1000))
    print_table("Hyperbolic Gram matrices, in milliseconds", rows)
