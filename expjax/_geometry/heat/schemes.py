"""The scheme for each root system, and its error estimate.

A scheme gives the *correction*: log h + |ρ|²t, less the logarithm of the Euclidean kernel of the
same dimension. It vanishes as t and H do. The correction of a product is the sum over its
irreducible factors, to which a flat factor adds nothing. That of a factor is the sum of rank-one
corrections over its roots, plus an interaction (see `root_product`).
"""

__lazy_modules__ = ["threadpoolctl"]

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from threadpoolctl import threadpool_limits

from ..roots import RootSystem, apply_roots
from . import determinant, least_squares, rank_two
from .root_product import (
    TimeFunction,
    build_root_product,
    interpolate_root_product,
    sample_positions,
)

# The spaces on which each scheme has been checked. For SU(p,q), the largest q by p.
_MAX_DETERMINANT_Q = {2: 1000, 3: 100, 4: 30, 5: 20, 6: 8}
_MAX_RANK_TWO_DIMENSION = 160
_MAX_MATRIX_SIZE = 32  # the n of SL(n,R)
_MAX_FITTED_RANK, _MAX_FITTED_DIMENSION = 4, 64

_PROBE_TIMES = np.geomspace(1e-3, 1e7, 31)
_PROBE_POSITIONS = 200
_SAFETY_FACTOR = 4


class Interaction(Protocol):
    def build_time_function(self, H: Float[Array, "*batch d"]) -> TimeFunction: ...


# From irreducible roots, and whether to use the coarse resolution that estimates the error.
Solver = Callable[[RootSystem, bool], Interaction]


@dataclasses.dataclass(frozen=True)
class Scheme:
    roots: RootSystem
    # The factors that have an interaction, each with its axes.
    interacting: list[tuple[Solver, RootSystem, np.ndarray]]

    def build_correction(
        self, H: Float[Array, "*batch d"], shared_times: bool = False
    ) -> TimeFunction:
        """What depends on H alone is computed once, however many times are asked for.

        `shared_times` is faster for many times, under the conditions of `interpolate_root_product`.
        """
        product = (interpolate_root_product if shared_times else build_root_product)(self.roots, H)
        parts = [
            _get_cached_solution(solver, factor, False).build_time_function(
                jnp.moveaxis(apply_roots(axes, H), 0, -1)
            )
            for solver, factor, axes in self.interacting
        ]

        def compute_correction(t: Array) -> Array:
            t = t.reshape((1,) * (H.ndim - 1 - t.ndim) + t.shape)
            return sum((part(t) for part in parts), product(t))

        return compute_correction

    def estimate_interaction_error(self, t: Array) -> Array:
        """A multiple of the maximum difference from the coarse solution, over H and up to time t.

        That solution shares no nodes, times or basis with the fine one, so their biases differ.
        """
        times, total = jnp.asarray(_PROBE_TIMES, t.dtype), 0 * t
        later = jnp.minimum(jnp.searchsorted(times, t, method="compare_all"), len(times) - 1)
        for solver, factor, _ in self.interacting:
            H = sample_positions(factor, _PROBE_POSITIONS, seed=0)
            H = jnp.asarray(np.vstack([H, 0 * H[0]])[None], t.dtype)
            fine, coarse = (
                _get_cached_solution(solver, factor, x).build_time_function(H)(times[:, None])
                for x in (False, True)
            )
            total += _SAFETY_FACTOR * jnp.maximum.accumulate(abs(fine - coarse).max(1))[later]
        return total


def find_scheme(roots: RootSystem) -> Scheme | None:
    interacting = []
    for factor, axes in roots.irreducible_factors:
        is_complex_group = (factor.m_alpha == 2).all() and not factor.m_2alpha.any()
        if factor.rank == 1 or is_complex_group:
            continue
        if (solver := _find_solver(factor)) is None:
            return None
        interacting.append((solver, factor, axes))
    return Scheme(roots, interacting)


def _find_solver(roots: RootSystem) -> Solver | None:
    if determinant.find_axial_family(roots):
        q = roots.dimension // (2 * roots.rank)
        return determinant.solve_interaction if q <= _MAX_DETERMINANT_Q.get(roots.rank, 0) else None
    if roots.rank == 2:
        return rank_two.solve_interaction if roots.dimension <= _MAX_RANK_TWO_DIMENSION else None
    n = roots.rank + 1
    if roots.dimension == n * (n + 1) // 2 - 1 and roots.weyl_order == math.factorial(n):
        return least_squares.solve_interaction if n <= _MAX_MATRIX_SIZE else None
    is_small = roots.rank <= _MAX_FITTED_RANK and roots.dimension <= _MAX_FITTED_DIMENSION
    return least_squares.solve_interaction if is_small else None


@functools.cache
def _get_cached_solution(solver: Solver, roots: RootSystem, coarse: bool) -> Interaction:
    import scipy.linalg  # noqa: F401  # only a pool that is loaded can be limited

    # Limit BLAS to 1 thread: NumPy's and SciPy's separate pools oversubscribe the CPU.
    with threadpool_limits(1, "blas"):
        return solver(roots, coarse)
