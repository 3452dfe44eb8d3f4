"""Values from formulas that the library does not use, in high precision."""

import csv
from pathlib import Path

import mpmath as mp
import numpy as np

REFERENCE = Path(__file__).parent / "reference"
REFERENCE_PAIRS = [(n - 1, 0) for n in (2, 3, 4, 5, 8, 16, 33, 64, 128)]
REFERENCE_PAIRS += [(2, 1), (6, 1), (4, 3), (8, 7)]


def read_rows(file):
    with (REFERENCE / file).open() as opened:
        return list(csv.DictReader(opened))


def compute_error(actual, expected):
    """The largest |difference| / max(1, |expected|), and NaN if any value is NaN."""
    expected = np.asarray(expected, float)
    return np.max(abs(np.asarray(actual, float) - expected) / np.maximum(1, abs(expected)))


def map_to_floats(function, *arrays):
    return np.array([float(function(*map(float, row))) for row in zip(*arrays, strict=True)])


def compute_log_heat_odd(n, t, r):
    """(−1/2π · d/d cosh r)^K of the Gaussian, for n = 2K + 1, by Taylor series in cosh r."""
    order = (n - 1) // 2
    with mp.workdps(60 + int(order * (3 + 2 * max(0, -np.log10(r))))):
        t, r = mp.mpf(t), mp.mpf(r)
        x, sinh = mp.cosh(r), mp.sinh(r)
        # u = r² solves (x² − 1)u'' + x u' = 2.
        u = [r * r, 2 * r / sinh]
        for k in range(order):
            top = 2 * (k == 0) - (k + 1) * (2 * k + 1) * x * u[k + 1] - k * k * u[k]
            u.append(top / (sinh**2 * (k + 1) * (k + 2)))
        series = [mp.mpf(1)]
        for m in range(1, order + 1):
            series.append(-mp.fsum(j * u[j] * series[m - j] for j in range(1, m + 1)) / (4 * t * m))
        derivative = series[order] * mp.factorial(order) / (-2 * mp.pi) ** order
        return mp.log(derivative) - mp.log(4 * mp.pi * t) / 2 - order**2 * t - r * r / (4 * t)


def compute_green(a, b, zeta, r):
    zeta, r, rho = mp.mpf(zeta), mp.mpf(r), mp.mpf(a) / 2 + b
    first, second = (rho + zeta) / 2, (mp.mpf(a) / 2 + 1 + zeta) / 2
    prefactor = (
        mp.gamma(first) * mp.gamma(second) / mp.gamma(1 + zeta) / mp.sqrt(mp.pi) ** (a + b + 1)
    )
    series = mp.hyp2f1(first, second, 1 + zeta, mp.sech(r) ** 2)
    return prefactor / 4 * mp.cosh(r) ** (-rho - zeta) * series


@mp.workdps(40)
def compute_log_green(a, b, zeta, r):
    return mp.log(compute_green(a, b, zeta, r))


@mp.workdps(30)
def compute_spherical(a, b, lam, r):
    half = mp.mpc(a / 2 + b, lam) / 2
    return mp.hyp2f1(half, mp.conj(half), mp.mpf(a + b + 1) / 2, -(mp.sinh(r) ** 2)).real


@mp.workdps(30)
def compute_matern_h3(nu, lengthscale, r):
    z = mp.sqrt(2 * mp.mpf(nu)) * r / lengthscale
    return 2 * (z / 2) ** nu * mp.besselk(nu, z) / mp.gamma(nu) * r / mp.sinh(r) if r else 1


@mp.workdps(500)
def compute_hyperboloid_distance(x, y):
    """Between the points with exactly these space coordinates."""
    a, b = ([mp.mpf(float(each)) for each in point[1:]] for point in (x, y))
    product = mp.sqrt((1 + mp.fdot(a, a)) * (1 + mp.fdot(b, b))) - mp.fdot(a, b)
    return float(mp.acosh(max(product, 1)))


def read_rank_one_reference(a, b, quantity):
    """The parameters, distances and values."""
    expected = (str(a), str(b), quantity)
    rows = [row for row in read_rows("rank_one.csv") if tuple(row.values())[:3] == expected]
    assert rows
    return np.array([[float(row[key]) for row in rows] for key in ("param", "r", "value")])


def build_gauss_rule(low, high, count):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, (high - low) * weights / 2
