"""Kernels on covariance matrices beside GeometricKernels, and the cost of each scheme."""

import functools

import jax
import numpy as np
from scipy import linalg

import expjax as ej
from tests.geometry import higher_oracles as oracles

from . import geometry_peers as peers
from .geometry import LENGTHSCALE, build_kernels
from .timing import format_milliseconds, print_table, time_call, time_warm_calls

CHECKED_ENTRIES = 12
SCHEMES = {
    "HPD(5)": "Closed form",
    "SPD(2)": "Rank one",
    "SPD(3)": "Collocation",
    "SO(2,5)": "Collocation",
    "G2": "Collocation",
    "SU(3,4)": "Determinant",
    "SPD(4)": "Least squares",
    "SPD(10)": "Least squares",
    "SPD(30)": "Least squares",
}


def sample_covariances(n, count):
    data = np.random.default_rng(0).normal(size=(count, n, 3 * n))
    return data @ data.mT / (3 * n)


def compute_exact_heat(space, X):
    """Between the first matrix and the next few, by a scheme that the library does not use."""
    t, H = LENGTHSCALE**2 / 2, np.log([linalg.eigvalsh(y, X[0]) for y in X[: CHECKED_ENTRIES + 1]])
    if space.rank == 3:
        logs = np.array([oracles.integrate_flensted_jensen(t, each, count=32) for each in H])
    else:
        logs = np.array([oracles.simulate_feynman_kac(space, t, each, paths=2048)[0] for each in H])
    return np.exp(logs - logs[0])


def build_gram_rows(n, count):
    space, X = ej.SPD(n), sample_covariances(n, count)
    for name, (kernel, nu) in build_kernels(space).items():
        first, Y = time_call(functools.partial(kernel, X)), X.copy()
        calls = {"one": functools.partial(kernel, X), "two": functools.partial(kernel, X, Y)}
        times, gram = time_warm_calls(calls, turn_count=2, repeat_count=2), np.asarray(kernel(X))
        error = (
            abs(gram[0, : CHECKED_ENTRIES + 1] - compute_exact_heat(space, X))
            if name == "heat"
            else None
        )
        row = {
            "Kernel": f"{name}, SPD({n}), {count}²",
            "First call, s": f"{first:.1f}",
            "`kernel(X)`": format_milliseconds(times["one"]),
            "`kernel(X, Y)`": format_milliseconds(times["two"]),
            "Error": "" if error is None else f"{error.max():.0e}",
        }
        if peers.HAVE_GEOMETRIC_KERNELS:
            time, theirs = peers.time_geometric_kernels(X, nu, LENGTHSCALE)
            row["GeometricKernels"] = f"{format_milliseconds(time)} ({time / times['one']:.1f}×)"
            row["Its error"] = f"{abs(theirs - gram).max():.2f}"
        yield row


def time_per_value(function, count, *arguments):
    """The first call, in seconds, and then the cost of a value."""
    call = functools.partial(function, *(each[:count] for each in arguments))
    first = time_call(call)
    return first, format_milliseconds(min(time_call(call), time_call(call)) / count * 1e3)


def build_scheme_row(name):
    space, random = ej.symmetric_space(name), np.random.default_rng(0)
    t, H = (
        10 ** random.uniform(-2, 1.7, 10**4),
        random.normal(size=(10**4, space.roots.coordinates)),
    )
    H -= H @ space.roots.normals.T @ space.roots.normals
    count = 10**4 if space.rank < 20 else 10**3
    gradient = jax.jit(jax.grad(lambda t, H: space.log_heat_kernel(t, H).sum(), (0, 1)))
    first, _ = time_per_value(space.log_heat_kernel, 10, t, H)
    compiling, value = time_per_value(space.log_heat_kernel, count, t, H)
    compiling_gradient, slope = time_per_value(gradient, count, t, H)
    has_spherical = space.roots.weyl_order <= 120
    return {
        "Space": name,
        "Scheme": SCHEMES[name],
        "First call, s": f"{first:.1f}",
        "New shape, s": f"{compiling:.1f}",
        "First gradient, s": f"{compiling_gradient:.1f}",
        "Heat, µs": value,
        "Gradient, µs": slope,
        "Green, µs": time_per_value(space.log_green, count // 10, t, H)[1],
        "Spherical, µs": time_per_value(space.spherical, 200, H[::-1], H)[1]
        if has_spherical
        else "",
    }


def print_report():
    print_table(
        "Each scheme, with a distinct t for each point", list(map(build_scheme_row, SCHEMES))
    )
    rows = [row for shape in ((3, 500), (8, 200)) for row in build_gram_rows(*shape)]
    print_table("Gram matrices of covariances, in milliseconds", rows)
