"""The heat kernel as a product of rank-one kernels, one for each root, times exp(w).

The product has every singular and growing part, so the *interaction* w is bounded, smooth across
walls, and zero at t = 0 and at infinity. It is zero everywhere in rank one and on complex groups.
Elsewhere the heat equation becomes

    ∂w/∂t + ⟨H, ∇w⟩/t = Δw + |∇w|² + ⟨b, ∇w⟩ + s,

with the flat's own Laplacian, b = Σ (M/α(H) + 2u′) α, and s = Σ ⟨α, β⟩ u′_α (M_β/β(H) + u′_β) over
α ≠ β. Here M = m_α + m_2α, and u is a rank-one correction plus half its log Jacobian.
"""

__lazy_modules__ = ["scipy.interpolate"]

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.interpolate import make_interp_spline

from ..approximation import chebyshev
from ..approximation.half_line import compute_chebyshev_basis, contract_basis
from ..roots import RootSystem, apply_roots
from .rank_one import RankOneHeat

# Of t, which broadcasts against the batch of some H and has as many axes.
TimeFunction = Callable[[Array], Array]

_SPLINE_DEGREE, _SPLINE_STEP, _MIRRORED_KNOTS = 9, 0.06, 30
_HEIGHT_NODES = {4: 24, 8: 64}  # by the bytes in a float


class Family(NamedTuple):
    """The roots that have one length and one pair of multiplicities."""

    heat: RankOneHeat
    squared_length: float
    members: np.ndarray  # a mask of the indivisible roots


def list_families(roots: RootSystem) -> list[Family]:
    kinds = np.stack([roots.m_alpha, roots.m_2alpha, roots.squared_lengths.round(9)], 1)
    masks = [(kinds == kind).all(1) for kind in np.unique(kinds, axis=0)]
    return [
        Family(
            RankOneHeat(int(roots.m_alpha[mask][0]), int(roots.m_2alpha[mask][0])),
            float(roots.squared_lengths[mask][0]),
            mask,
        )
        for mask in masks
    ]


def build_root_product(roots: RootSystem, H: Float[Array, "*batch d"]) -> TimeFunction:
    """The sum of the rank-one corrections."""

    def compute_product(t: Array) -> Array:
        total = 0 * t + 0 * H[..., 0]
        for heat, squared_length, members in list_families(roots):
            heights = apply_roots(roots.indivisible[members], H)
            total += heat.compute_log_correction(squared_length * t[None], heights**2).sum(0)
        return total

    return compute_product


def interpolate_root_product(roots: RootSystem, H: Float[Array, "1 batch d"]) -> TimeFunction:
    """The same, for t [time, 1], and the roots of one family, with each |α(H)| at most 1,500.

    At each time the correction is interpolated in log(1 + α²/π²), over the range of the batch. The
    polynomials are summed over the roots first, so a time costs one row of a matrix product.
    """
    ((heat, squared_length, _),), count = list_families(roots), _HEIGHT_NODES[H.dtype.itemsize]
    folded = jnp.log1p((apply_roots(roots.indivisible, H[0]) / math.pi) ** 2)
    end = 1.1 * jnp.nanmax(jax.lax.stop_gradient(folded), initial=1)
    sums = compute_chebyshev_basis(folded / end, count).sum(1)
    squares = math.pi**2 * jnp.expm1(end * chebyshev.compute_nodes(count).astype(H.dtype))
    to_series = jnp.asarray(chebyshev.build_coefficient_matrix(count).T, H.dtype)

    def compute_product(t: Array) -> Array:
        values = heat.compute_log_correction(squared_length * t, squares[None])
        return contract_basis(contract_basis(values, to_series), sums)

    return compute_product


def compute_drift_and_source(
    roots: RootSystem, t: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """b [time, point, d] and s [time, point], where α(H) is `heights` [point, root], off walls."""
    slopes = np.empty((len(t), *heights.shape))
    for heat, squared_length, members in list_families(roots):
        slopes[..., members] = _compute_slopes(heat, squared_length * t, heights[:, members])
    repulsion = (roots.m_alpha + roots.m_2alpha) / heights
    products = roots.indivisible @ roots.indivisible.T
    np.fill_diagonal(products, 0)
    source = ((slopes @ products) * (repulsion + slopes)).sum(-1)
    return (repulsion + 2 * slopes) @ roots.indivisible, source


def _compute_slopes(heat: RankOneHeat, t: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """u′, from a spline of u in asinh α(H)."""
    if heat.is_elementary:
        return np.zeros(())
    knots = np.arange(0, np.arcsinh(heights.max()) + 2, _SPLINE_STEP)
    r = np.sinh(knots)[:, None] + 1e-100
    u = heat.compute_log_excess(t[None], r, np)
    for multiplicity, height in ((heat.m_alpha, r), (heat.m_2alpha, 2 * r)):
        u += multiplicity / 2 * np.log(-np.expm1(-2 * height) / (2 * height))
    both_sides = np.arange(-_MIRRORED_KNOTS, len(knots))
    spline = make_interp_spline(
        both_sides * _SPLINE_STEP, (u - u[0])[abs(both_sides)], _SPLINE_DEGREE
    )
    return np.moveaxis(spline(np.arcsinh(heights), 1), -1, 0) / np.hypot(1, heights)


def sample_positions(roots: RootSystem, count: int, seed: int) -> np.ndarray:
    """Points of the open chamber at every relevant scale, many of them close to walls."""
    random, shape = np.random.default_rng(seed), (count, 1)
    is_near = random.random(shape) < 0.85
    decades = np.where(is_near, random.uniform(-0.7, 1.3, shape), random.uniform(1.3, 2.5, shape))
    log_gap_scale = random.choice([0.4, 0.7, 1, 1.5, 2.5], shape)
    gaps = np.exp(log_gap_scale * random.normal(size=(count, roots.rank)))
    gaps *= 10**decades / np.sqrt(roots.rank) / gaps.mean(1, keepdims=True)
    return gaps @ np.linalg.inv(roots.simple).T
