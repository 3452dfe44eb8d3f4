"""Spherical functions in higher rank, from Cherednik's equation along the ray to H.

φ_λ(H) is the mean over the Weyl group of g_w(1), where g_w(0) = 1 and, with β for β(H),

    g_w′(s) = i⟨λ, wH⟩ g_w + Σ (m_β/2) [±β g_wr − β coth(sβ) (g_w − g_wr)].

The sum is over the positive roots, r is the reflection in β, and the sign is that of the root wβ.
Nothing is singular on a wall, of H or of λ. A power series starts the solution at s = 0.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.products import dot
from .._core.violations import ViolationMasks
from . import spherical as rank_one
from .approximation.chunks import map_in_chunks
from .approximation.elementwise import call_elementwise
from .approximation.extrapolation import take_extrapolated_step
from .approximation.special import compute_x_coth_of_root
from .roots import RootSystem, apply_roots

_MAX_WEYL_ORDER = 1152
_MAX_PHASE = 1e4  # |H|(|λ| + |ρ|), to which the work is proportional
# By the bytes in a float: the terms of the series, the order of a step, and its phase in radians.
_RESOLUTION = {4: (16, 8, 0.6), 8: (26, 16, 1.3)}
_MAX_SERIES_PHASE, _MAX_SERIES_HEIGHT = 2.5, 0.9


class _Group(NamedTuple):
    matrices: np.ndarray  # [w, rank, rank]
    neighbours: np.ndarray  # [root, w], the index of wr
    signs: np.ndarray  # [root, w]
    # Of Σ (m_β/2) (g_w − g_wr), the term that is singular at s = 0.
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray


class _Ray(NamedTuple):
    """The equation. Its g is [2, w, batch], with the real part and the imaginary."""

    group: _Group
    halves: np.ndarray  # [root, 1], of the multiplicities
    heights: Array  # [root, batch]
    frequencies: Array  # [w, batch]

    def compute_regular_terms(self, g: Array) -> Array:
        signs = self.group.signs.astype(g.dtype)[..., None]
        signed = (self.halves * self.heights)[:, None] * signs
        rotated = self.frequencies[None] * jnp.stack([-g[1], g[0]])
        return rotated + (signed[None] * g[:, self.group.neighbours]).sum(1)

    def compute_slope(self, s: Array, g: Array) -> Array:
        coth_term = self.halves * compute_x_coth_of_root((s[None] * self.heights) ** 2) / s[None]
        gaps = g[:, None] - g[:, self.group.neighbours]
        return self.compute_regular_terms(g) - (coth_term[None, :, None] * gaps).sum(1)

    def sum_series(self, count: int) -> Array:
        """g(1), for a short ray."""
        dtype, group = self.heights.dtype, self.group
        eigenvalues, eigenvectors = (
            group.eigenvalues.astype(dtype),
            group.eigenvectors.astype(dtype),
        )
        powers = jnp.cumprod(jnp.stack([self.heights**2] * (count // 2)), 0)
        coth_terms = (
            _compute_x_coth_series(count // 2).astype(dtype)[:, None, None] * self.halves * powers
        )
        roots = np.arange(len(self.halves))[:, None]

        def add_term(order: Array, latest_first: Array) -> Array:
            coth_sums = (coth_terms[:, None, :, None] * latest_first[1::2, :, None]).sum(0)
            gaps = (coth_sums - coth_sums[:, roots, group.neighbours]).sum(1)
            forcing = dot(eigenvectors.T[None], self.compute_regular_terms(latest_first[0]) - gaps)
            solved = forcing / (order.astype(dtype) + eigenvalues)[None, :, None]
            return jnp.concatenate([dot(eigenvectors[None], solved)[None], latest_first[:-1]])

        terms = jnp.zeros((count, 2, *self.frequencies.shape), dtype).at[0, 0].set(1)
        return jax.lax.fori_loop(jnp.int32(1), jnp.int32(count), add_term, terms).sum(0)


def is_supported(roots: RootSystem) -> bool:
    return all(part.weyl_order <= _MAX_WEYL_ORDER for part, _ in roots.irreducible_factors)


def find_range_violations(roots: RootSystem, lam: Any, H: Any) -> ViolationMasks:
    total_phase = (H * H).sum(-1) ** 0.5 * (
        (lam * lam).sum(-1) ** 0.5 + math.sqrt(roots.rho_squared)
    )
    return {f"|H|(|λ| + |ρ|) must be at most {_MAX_PHASE:g}": ~(total_phase <= _MAX_PHASE)}


def compute_spherical(roots: RootSystem, lam: Float[Array, "*batch d"], H: Array) -> Array:
    """Real where the Weyl group contains −1, and otherwise complex."""
    factors, value, phase = roots.irreducible_factors, 1, (lam * H).sum(-1)
    for factor, axes in factors:
        own_lam, own_H = apply_roots(axes, lam), apply_roots(axes, H)
        phase -= (own_lam * own_H).sum(0)
        value *= _evaluate_irreducible_factor(factor, own_lam, own_H)
    is_even = sum(factor.rank for factor, _ in factors) == roots.rank and all(
        abs(_build_weyl_group(factor).matrices + np.eye(factor.rank)).max((1, 2)).min() < 1e-9
        for factor, _ in factors
    )
    return jnp.real(value) if is_even else value * jnp.exp(jax.lax.complex(0 * phase, phase))


def _evaluate_irreducible_factor(
    roots: RootSystem, lam: Float[Array, "rank *batch"], H: Array
) -> Array:
    if roots.rank == 1:
        length = math.sqrt(roots.squared_lengths[0])
        multiplicities = int(roots.m_alpha[0]), int(roots.m_2alpha[0])
        value = rank_one.compute_value(*multiplicities, lam[0] / length, abs(H[0]) * length)
        return jax.lax.complex(value, 0 * value)

    def evaluate_chunk(*coordinates: Array) -> Array:
        parts = call_elementwise(
            functools.partial(_integrate_along_ray, roots), *jnp.broadcast_arrays(*coordinates)
        )
        return jax.lax.complex(*parts)

    return map_in_chunks(evaluate_chunk, *lam, *H, elements_per_entry=roots.weyl_order * 100)


def _integrate_along_ray(roots: RootSystem, *coordinates: Array) -> tuple[Array, Array]:
    """The real and imaginary parts of φ."""
    group, (lam, H) = _build_weyl_group(roots), jnp.split(jnp.stack(coordinates), 2)
    dtype, halves = H.dtype, (roots.multiplicities[:, None] / 2).astype(H.dtype)
    terms, order, phase_per_step = _RESOLUTION[dtype.itemsize]
    heights = dot(roots.positive.astype(dtype), H)
    frequencies = (dot(group.matrices.astype(dtype), H[None]) * lam[None]).sum(1)
    total_phase = jax.lax.stop_gradient(abs(frequencies).max(0) + (halves * abs(heights)).sum(0))
    highest = jax.lax.stop_gradient(abs(heights).max(0))

    start = 1 / jnp.maximum(
        jnp.maximum(total_phase / _MAX_SERIES_PHASE, highest / _MAX_SERIES_HEIGHT), 1
    )
    g = _Ray(group, halves, start[None] * heights, start[None] * frequencies).sum_series(terms)

    # s = knee · softplus(x): steps grow with s while the equation is stiff, and are then even.
    max_step = phase_per_step * min(0.5, 2.3 / (roots.dimension - roots.rank))
    knee = 1 / jnp.maximum(jnp.maximum(total_phase * max_step / phase_per_step, highest / 2), 1)
    first, last = (s / knee + jnp.log(-jnp.expm1(-s / knee)) for s in (start, 1))
    count = jnp.ceil(jnp.nanmax(last - first, initial=0) / max_step)
    width, ray = (last - first) / jnp.maximum(count, 1), _Ray(group, halves, heights, frequencies)

    def compute_slope(x: Array, g: Array) -> Array:
        return (knee * jax.nn.sigmoid(x))[None, None] * ray.compute_slope(
            knee * jax.nn.softplus(x), g
        )

    def take_step(index: Array, g: Array) -> Array:
        return take_extrapolated_step(
            compute_slope, first + index.astype(dtype) * width, width, g, order
        )

    real, imaginary = jax.lax.fori_loop(jnp.int32(0), count.astype(jnp.int32), take_step, g).mean(1)
    return real, imaginary


def _compute_x_coth_series(count: int) -> np.ndarray:
    """The coefficients of x², x⁴, …, from Riccati's equation x y′ = y − y² + x²."""
    terms: list[float] = []
    for k in range(1, count + 1):
        terms.append(((k == 1) - float(np.dot(terms, terms[::-1]))) / (2 * k + 1))
    return np.array(terms)


@functools.cache
def _build_weyl_group(roots: RootSystem) -> _Group:
    units = roots.positive / np.linalg.norm(roots.positive, axis=1)[:, None]
    reflections = np.eye(roots.rank) - 2 * units[:, :, None] * units[:, None]

    def compute_signs(matrices: np.ndarray) -> np.ndarray:
        """Of wβ for each positive β. They identify the element w."""
        return np.sign(roots.rho @ matrices @ units.T).astype(np.int8)

    matrices, neighbours = [np.eye(roots.rank)], []
    index = {compute_signs(matrices[0]).tobytes(): 0}
    for matrix in matrices:
        products = matrix @ reflections
        keys = [each.tobytes() for each in compute_signs(products)]
        for key, product in zip(keys, products, strict=True):
            if index.setdefault(key, len(matrices)) == len(matrices):
                matrices.append(product)
        neighbours.append([index[key] for key in keys])
    elements, across = np.array(matrices), np.array(neighbours).T
    identity = np.eye(len(elements))
    singular = sum(
        m / 2 * (identity - identity[r]) for m, r in zip(roots.multiplicities, across, strict=True)
    )
    return _Group(
        elements, across, compute_signs(elements).T, *np.linalg.eigh(np.asarray(singular))
    )
