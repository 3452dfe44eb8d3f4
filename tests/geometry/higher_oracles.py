"""Heat kernels in higher rank, by methods that the library does not use."""

import itertools
import math

import mpmath as mp
import numpy as np
from scipy import special, stats

from tests.geometry.oracles import build_gauss_rule


def compute_log_base(space, t, H):
    """The kernel that a complex group with these roots would have."""
    roots = space.roots
    a = np.maximum(abs(roots.positive @ H), 1e-300)
    jacobian = roots.multiplicities @ (a + np.log(-np.expm1(-2 * a) / (2 * a)))
    gaussian = -roots.dimension / 2 * np.log(4 * np.pi * t) - H @ H / (4 * t)
    return gaussian - roots.rho_squared * t - jacobian / 2


def integrate_flensted_jensen(t, x, count=26):
    """SPD(3): the Hermitian kernel at t/4, integrated over exp(iS) for antisymmetric S."""
    width, upper_limit = min(math.sqrt(t) / 2, 1), min(7 * math.sqrt(t), 45)
    step = math.asinh(upper_limit / width) / count
    u = step * (np.arange(count) + 0.5)
    axis, weight = width * np.sinh(u), 2 * width * step * np.cosh(u)
    S = np.zeros((count**3, 3, 3))
    S[:, [0, 0, 1], [1, 2, 2]] = list(itertools.product(axis, repeat=3))
    angles, vectors = np.linalg.eigh(1j * (S - S.mT))
    root = np.exp(x / 4)[:, None] * vectors * np.exp(angles / 2)[:, None]
    y = 2 * np.log(np.linalg.svd(root, compute_uv=False))
    gaps, half = (y[:, [0, 0, 1]] - y[:, [1, 2, 2]]) / 2, angles[:, 2] / 2
    terms = -(y * y).sum(1) / t + np.log(gaps / np.sinh(gaps)).sum(1)
    terms += 2 * np.log(np.sinh(half) / half)
    weights = np.einsum("i,j,k->ijk", weight, weight, weight).ravel()
    return special.logsumexp(terms, b=weights) - 4.5 * np.log(2 * np.pi * t) - t / 2


def _compute_log_g(roots, mu):
    z = mu @ roots.indivisible.T / roots.squared_lengths + 0j
    m, half = roots.m_alpha, z / 2 + roots.m_alpha / 4
    gammas = special.loggamma([z + m / 2, half + roots.m_2alpha / 2, z, half])
    return (gammas[0] + gammas[1] - gammas[2] - gammas[3]).sum(-1)


def integrate_shifted_contour(space, t, H):
    """Anker and Ji's integral through H/2t, with Harish-Chandra's series. H is off the walls."""
    roots, simple = space.roots, space.roots.simple
    positive, m, lengths = roots.positive, roots.multiplicities, (roots.positive**2).sum(1)
    m_double = np.append(roots.m_2alpha, np.zeros(len(positive) - len(roots.m_2alpha)))
    kappa = m * (m + 2 * m_double - 2) * lengths / 4
    steps = np.rint(positive @ np.linalg.pinv(simple)).astype(int)

    norms = np.linalg.norm(simple, axis=1)
    to_pole = (simple @ H / (2 * t) / norms + norms / 2).min()
    step, upper_limit = min(0.45 / math.sqrt(t), to_pole / 5), math.sqrt((34 + m.sum()) / t)
    line = np.arange(-upper_limit, upper_limit, step)
    xi = np.array(list(itertools.product(line, repeat=len(simple))))
    xi = xi[(xi * xi).sum(1) < upper_limit**2] @ np.linalg.qr(simple.T)[0].T
    mu = H / (2 * t) + 1j * xi

    terms, heights = {}, simple @ H
    for n in itertools.product(*(range(int(19 / a) + 1) for a in heights)):
        if not any(n):
            terms[n] = np.ones(len(mu))
        elif n @ heights < 19:
            q, total = 2 * np.array(n) @ simple, 0
            for own, strength in zip(steps, kappa, strict=True):
                for k in range(1, min(i // j for i, j in zip(n, own, strict=True) if j) + 1):
                    total = total + 4 * strength * k * terms[tuple(n - k * own)]
            terms[n] = total / (q @ q + 2 * mu @ q)
    series = sum(term * math.exp(-2 * (n @ heights)) for n, term in terms.items())

    exponent = (
        _compute_log_g(roots, mu)
        - t * (xi * xi).sum(1)
        - np.log(positive @ H / (2 * t * lengths)) @ m / 2
    )
    ratio = (np.exp(exponent) @ series).real * (step * math.sqrt(t / math.pi)) ** len(simple)
    return compute_log_base(space, t, H) + math.log(ratio)


def build_spectral_rule(space, t, count):
    """Frequencies in the chamber, and the logarithms of their weights in the inversion formula."""
    roots = space.roots
    norms = np.linalg.norm(roots.simple, axis=1)
    edges = np.linalg.pinv(roots.simple).T * norms[:, None] ** 2
    upper_limit = math.sqrt((32 + 1.5 * roots.dimension) / t) / np.linalg.norm(edges, axis=1)
    axes = [build_gauss_rule(0, math.asinh(each), count) for each in upper_limit]
    u, weights = (np.array(list(itertools.product(*each))) for each in zip(*axes, strict=True))
    lam = np.sinh(u) @ edges
    volume = roots.weyl_order * math.sqrt(np.linalg.det(edges @ edges.T))
    flat = (roots.rank - len(edges)) / 2 * math.log(math.pi / t)
    log_weights = np.log(volume * (weights * np.cosh(u)).prod(1)) + flat
    decay = t * ((lam * lam).sum(1) + roots.rho_squared)
    return lam, log_weights + np.asarray(space.log_plancherel_density(lam)) - decay


def compute_log_heat_at_origin(space, t, count):
    return special.logsumexp(build_spectral_rule(space, t, count)[1])


@mp.workdps(150)
def compute_su_determinant(q, t, H):
    """Of time derivatives of rank-one kernels, at an H that is not exactly on a wall."""
    p, t = len(H), mp.mpf(t)
    order, H = q - p + 1, [abs(mp.mpf(x)) for x in H]
    step = min(mp.mpf(1) / 5, mp.sqrt(t / (1 + max(H))) / 3)

    def multiply_series(left, right):
        return [mp.fdot(left[: k + 1], right[k::-1]) for k in range(order + 1)]

    def compute_derivatives(c):
        """Of u^j exp(−u/4t) in c, where u = acosh² c solves (c² − 1)u'' + c u' = 2."""
        u = [mp.acosh(c) ** 2, 2 * mp.acosh(c) / mp.sqrt(c * c - 1)]
        for k in range(order):
            top = 2 * (k == 0) - (k + 1) * (2 * k + 1) * c * u[k + 1] - k * k * u[k]
            u.append(top / ((c * c - 1) * (k + 1) * (k + 2)))
        series = [mp.exp(-u[0] / (4 * t))]
        for k in range(1, order + 1):
            series.append(-mp.fsum(j * u[j] * series[k - j] for j in range(1, k + 1)) / (4 * t * k))
        return [
            each[-1]
            for each in itertools.accumulate([u] * (p - 1), multiply_series, initial=series)
        ]

    count = int(min(14 * mp.sqrt(t), 10 + 70 / order) / step)
    rows = []
    for r in H:
        terms = [compute_derivatives(mp.cosh(r) * mp.cosh((k + 0.5) * step)) for k in range(count)]
        rows.append([mp.fsum(column) for column in zip(*terms, strict=True)])
    determinant = mp.det([[x / row[0] for x in row] for row in rows]) * mp.fprod(x[0] for x in rows)
    prefactor = 2 * step * mp.factorial(order) / (2 * mp.pi) ** order / mp.sqrt(4 * mp.pi * t)
    gaps = [mp.cosh(2 * a) - mp.cosh(2 * b) for a, b in itertools.combinations(H, 2)]
    ratio = determinant * prefactor**p / mp.fprod(8 * mp.pi**2 * t * t * gap for gap in gaps)
    return float(mp.log(abs(ratio)) - t * sum((order + 2 * i) ** 2 for i in range(p)))


def simulate_feynman_kac(space, t, H, columns=None, paths=512, times=16):
    """Over flat bridges of symmetric matrices, or of rectangular ones on SO(p,q).

    It gives the value and its standard error.
    """
    roots, size = space.roots, len(H)
    shape = (size, columns or size)
    s, weights = build_gauss_rule(0, 1, times)
    variances, modes = np.linalg.eigh(2 * t * (np.minimum.outer(s, s) - np.outer(s, s)))
    kappa = roots.m_alpha * (roots.m_alpha - 2) * roots.squared_lengths / 4
    means = []
    for seed in range(8):
        uniform = stats.qmc.Sobol(times * math.prod(shape), seed=seed).random(paths)
        normal = special.ndtri(uniform.clip(1e-12, 1 - 1e-12)).reshape(paths, times, -1)
        Z = ((modes * np.sqrt(variances))[:, ::-1] @ normal).reshape(paths, times, *shape)
        Z[..., range(size), range(size)] += s[:, None] * H
        flat = np.linalg.svdvals(Z) if columns else np.linalg.eigvalsh(Z + Z.mT) / 2
        a = abs(flat @ roots.indivisible.T).clip(1e-3, 300)
        means.append(
            special.logsumexp(t * (a**-2 - np.sinh(a) ** -2) @ kappa @ weights, b=1 / paths)
        )
    return compute_log_base(space, t, H) + special.logsumexp(means, b=1 / 8), stats.sem(means)


def compute_spd_origin_pfaffian(n, t):
    """A Pfaffian of the moments of tanh π(v − u) exp(−t(u² + v²)), by de Bruijn's formula."""
    with mp.workdps(30 + 2 * n):
        t, digits = mp.mpf(t), mp.mp.dps
        step = min(1 / mp.sqrt(t * digits), mp.mpf(1) / digits)
        nodes = [(k + 0.5) * step for k in range(int(mp.sqrt((5 * digits + 8 * n) / t) / step))]
        weights = [2 * step * mp.tanh(mp.pi * d) * mp.exp(-t * d * d / 2) for d in nodes]
        odd = {k: mp.fdot(weights, [(d / 2) ** k for d in nodes]) for k in range(1, 2 * n, 2)}

        def compute_gaussian_moment(k, rate):
            return 0 if k % 2 else mp.gamma(mp.mpf(k + 1) / 2) / rate ** (mp.mpf(k + 1) / 2)

        def compute_moment(a, b):
            if n in (a, b):
                return compute_gaussian_moment(a, t) * (a < n) - compute_gaussian_moment(b, t) * (
                    b < n
                )
            return mp.fsum(
                (-1) ** i
                * math.comb(a, i)
                * math.comb(b, j)
                * odd[i + j]
                * compute_gaussian_moment(a + b - i - j, 2 * t)
                for i in range(a + 1)
                for j in range(1 - i % 2, b + 1, 2)
            )

        size = n + n % 2
        scales = [t ** (mp.mpf(a) / 2) for a in range(size)]
        matrix = [
            [compute_moment(a, b) * scales[a] * scales[b] for b in range(size)] for a in range(size)
        ]
        pfaffian = mp.sqrt(mp.det(matrix)) / mp.fprod(scales)
        g = mp.fprod((mp.gamma((k + 1) / 2) / mp.gamma(k / 2)) ** (n - k) for k in range(1, n))
        constant = (n + mp.mpf(n * (n - 1)) / 4) * mp.log(2 * mp.pi)
        return float(mp.log(pfaffian / g) - constant - t * n * (n * n - 1) / 48)


@mp.workdps(120)
def compute_hpd_spherical(lam, x):
    """Harish-Chandra's quotient of determinants. A shift of 1e-15 avoids 0/0 on walls."""
    n, shift = len(x), mp.mpf(10) ** -15
    lam, x = ([mp.mpf(v) + shift * k for k, v in enumerate(each)] for each in (lam, x))
    value = mp.det([[mp.expj(a * b) for b in x] for a in lam])
    for i, j in itertools.combinations(range(n), 2):
        value *= (j - i) / (2j * (lam[i] - lam[j]) * mp.sinh((x[i] - x[j]) / 2))
    return complex(value)
