"""The interaction of SU(p,q), as a p × p determinant of functions of rank one.

The kernel of SU(1, q − p + 1) at r is a superposition of Gaussians at distances s. With gⱼ(r) the
mean of (s² + π²)ʲ in it, and rᵢ the coordinates of H,

    exp(w) = det gⱼ(rᵢ) / det (rᵢ² + π²)ʲ.

Both vanish on the walls, so both are taken of divided differences in z ∝ (r² + π²)^(−1/6). Each
gⱼ / (r² + π²)ʲ is tabulated as a polynomial in z, whose divided differences need no division.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..approximation import chebyshev
from ..approximation.half_line import Fold, Modes, compute_chebyshev_sequence, contract_basis
from ..roots import RootSystem, apply_roots
from .rank_one import DEPTH, RankOneHeat
from .root_product import Family, TimeFunction, list_families

_POWER = 6
# The table reaches imaginary r, as a polynomial's derivatives are poor at the end of its range.
_MIN_SQUARE = -1.3
_TIME_NODES = 96


@dataclasses.dataclass(frozen=True, eq=False)
class Determinant:
    axes: np.ndarray  # the roots whose values are the rᵢ
    modes: Modes
    coefficients: np.ndarray  # [mode, j, degree], of gⱼ / (r² + π²)ʲ − 1

    def build_time_function(self, H: Float[Array, "*batch p"]) -> TimeFunction:
        p = len(self.axes)
        # Further out the powers of z would underflow, and w is below the rounding of log h.
        upper_limit = float(jnp.finfo(H.dtype).tiny) ** (-0.8 / p)
        z = jnp.sort(
            _map_to_unit_interval(jnp.minimum(apply_roots(self.axes, H) ** 2, upper_limit)), 0
        )

        one = jnp.zeros_like(z).at[0].set(1)
        excess = contract_basis(
            self.coefficients, _compute_chebyshev_differences(z, one, self.coefficients.shape[-1])
        )
        log_plain = _compute_log_determinant(z, jnp.stack([one] * p))

        def compute_interaction(t: Array) -> Array:
            ratios = one[None] + (self.modes(t)[:, None, None] * excess).sum(0)
            return _compute_log_determinant(z, ratios) - log_plain

        return compute_interaction


def find_axial_family(roots: RootSystem) -> Family | None:
    """The roots eᵢ, or 2eᵢ where p = q, if these are the roots of some SU(p,q)."""
    others = [family for family in list_families(roots) if not family.heat.is_elementary]
    if len(others) != 1 or len(roots.indivisible) != roots.rank**2:
        return None
    (family,) = others
    is_long = family.squared_length > 1.5 * roots.squared_lengths.min()
    is_axial = family.heat.m_2alpha == 1 or (family.heat == RankOneHeat(1, 0) and is_long)
    return family if is_axial and family.members.sum() == roots.rank else None


def solve_interaction(roots: RootSystem, coarse: bool) -> Determinant:
    family = find_axial_family(roots)
    assert family is not None
    heat, scale, axes = family.heat, family.squared_length, roots.indivisible[family.members]
    if not heat.m_2alpha:
        heat, scale, axes = RankOneHeat(0, 1), scale / 4, axes / 2

    fold, count = Fold(3 / scale / heat.rho, 5), 76 + 8 * (roots.rank - coarse)
    t = scale * fold.invert_map(chebyshev.compute_nodes(_TIME_NODES - 12 * coarse))
    excess = _compute_moments(heat, t[:, None], count, roots.rank) - 1
    modes, loadings = Modes.fit_to_samples(fold, excess, 2e-16)
    return Determinant(axes, modes, loadings @ chebyshev.build_coefficient_matrix(count).T)


def _compute_moments(heat: RankOneHeat, t: np.ndarray, count: int, p: int) -> np.ndarray:
    """gⱼ / (r² + π²)ʲ [time, j, node], at the Chebyshev nodes in z."""
    z = chebyshev.compute_nodes(count)
    shifted = (_MIN_SQUARE + math.pi**2) * z**-_POWER
    _, term_weights, squared_distance_gap = heat.compute_superposition(
        t, shifted[None] - math.pi**2, DEPTH + 5 * (p - 1)
    )
    growth = 1 + squared_distance_gap / shifted[:, None]
    terms = term_weights[:, None] * growth[:, None] ** np.arange(p)[:, None, None]
    if heat.m_2alpha:
        inner = (
            _compute_moments(heat.real, t, count, p) @ chebyshev.build_coefficient_matrix(count).T
        )
        for index, further in enumerate(z[:, None] * growth ** (-1 / _POWER)):
            terms[index] *= np.moveaxis(
                chebyshev.compute_basis(further, count) @ inner[index].T, -1, 0
            )
    return np.real(terms).sum(-1)


def _map_to_unit_interval(r_squared: Array) -> Array:
    return ((_MIN_SQUARE + math.pi**2) / (r_squared + math.pi**2)) ** (1 / _POWER)


def _multiply_by_z(z: Array, differences: Array) -> Array:
    """From f[z₀], f[z₀, z₁], … along the first axis, to those of z · f, by Leibniz's rule."""
    return z * differences + jnp.concatenate([jnp.zeros_like(differences[:1]), differences[:-1]])


def _compute_chebyshev_differences(z: Array, one: Array, count: int) -> Array:
    return compute_chebyshev_sequence(
        lambda differences: 2 * _multiply_by_z(z, differences) - differences, one, count
    )


def _compute_log_determinant(z: Array, ratios: Array) -> Array:
    """Of the divided differences of `ratios[j]` · z^(6(p − 1 − j)).

    The matrix is close to totally positive, with z in rising order, so it needs no pivoting.
    """
    p, columns = len(z), jnp.moveaxis(ratios[::-1], 0, 1)
    order = np.arange(p).reshape(1, p, *(1,) * (z.ndim - 1))

    def raise_power(count: Array, columns: Array) -> Array:
        return jnp.where(count < _POWER * order, _multiply_by_z(z[:, None], columns), columns)

    rest, total = jax.lax.fori_loop(0, _POWER * (p - 1), raise_power, columns), 0
    for _ in range(p):
        pivot = rest[0, 0]
        total += jnp.log(abs(pivot))
        rest = rest[1:, 1:] - rest[1:, :1] * (rest[:1, 1:] / pivot[None, None])
    return jnp.asarray(total)
