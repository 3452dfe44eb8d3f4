"""Spaces of rank one, where a radial function depends on the distance alone."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..._core.arrays import validate_count
from ..._core.violations import ViolationMasks
from .. import brownian, spherical
from ..approximation.elementwise import call_elementwise
from ..approximation.tabulation import evaluate_by_table, return_argument
from ..heat.rank_one import RankOneHeat
from ..heat.root_product import TimeFunction
from ..roots import RootSystem
from ..transforms import SphericalTransform, compute_transform
from ..validation import (
    align_batch_ranks,
    broadcast_batch_shapes,
    convert_to_floats,
    find_negative_entries,
    find_nonpositive_entries,
    find_unbounded_entries,
    validate_positive_scalar,
    validate_requirement,
)
from .base import AbstractSpace, Position, Profile

MAX_DIMENSION = 100_000
# The cost of a spherical function grows with both of its arguments.
_MAX_SPHERICAL_ARGUMENT = 1e6
_MAX_PANELS = 10_000
# The batch size from which a table is faster, for the heat kernel and for integrals of it.
_MIN_HEAT_TABLE_BATCH, _MIN_MIXTURE_TABLE_BATCH = 2**13, 2**9


class AbstractRankOne(AbstractSpace):
    """The base class of the spaces of rank one, where H is the distance r from the origin."""

    @property
    def m_alpha(self) -> int:
        """The multiplicity of the root α."""
        return int(self._unit_space.roots.m_alpha[0])

    @property
    def m_2alpha(self) -> int:
        """The multiplicity of the root 2α."""
        return int(self._unit_space.roots.m_2alpha[0])

    def spherical(self, lam: ArrayLike, H: ArrayLike) -> Array:
        """Returns φ_λ(r) for real λ. At large r it underflows, so use `sign_and_log_spherical`."""
        return _compute_spherical(self, *self._validate_spherical_arguments(lam, H))

    def sign_and_log_spherical(self, lam: ArrayLike, H: ArrayLike) -> tuple[Array, Array]:
        """Returns the sign of φ_λ(r) and log |φ_λ(r)|. The error is relative to φ₀(r)."""
        return _compute_sign_and_log_spherical(self, *self._validate_spherical_arguments(lam, H))

    def spherical_transform(
        self,
        function: Callable[[Array], Array],
        lam: ArrayLike,
        *,
        cutoff: ArrayLike | None = None,
        panels: int = 48,
    ) -> SphericalTransform:
        """Integrates function(r) φ_λ(r) over the space, and estimates the error.

        `function` takes an array of distances. The range is found by probing it. If it has a jump
        to zero, give that distance as `cutoff`. More `panels` resolve more detail.
        """
        frequencies = validate_requirement(
            "lam", convert_to_floats(lam=lam)[0], _find_spherical_violations
        )
        return self._compute_transform(function, frequencies, cutoff, panels, inverse=False)

    def inverse_spherical_transform(
        self,
        multiplier: Callable[[Array], Array],
        H: ArrayLike,
        *,
        cutoff: ArrayLike | None = None,
        panels: int = 48,
    ) -> SphericalTransform:
        """Returns the kernel of the operator that multiplies φ_λ by multiplier(λ), and its error.

        `multiplier` takes an array of λ > 0, at which −Δ is λ² + ρ². The integral cancels where the
        kernel is far below its value at the origin times φ₀, and `error` then shows it. The options
        are those of `spherical_transform`.
        """
        r = validate_requirement(
            "H",
            self._validate_position(*convert_to_floats(H=H))[..., 0],
            _find_spherical_violations,
        )
        return self._compute_transform(multiplier, r, cutoff, panels, inverse=True)

    def sample_distance(
        self, key: PRNGKeyArray, t: ArrayLike, shape: tuple[int, ...] = ()
    ) -> Array:
        """Samples the distance of Brownian motion, with generator Δ, from its start at time t.

        The result has `shape` broadcast against that of t, and is differentiable in t.
        """
        times = validate_requirement("t", convert_to_floats(t=t)[0], find_nonpositive_entries)
        times = jnp.broadcast_to(times, broadcast_batch_shapes(t=times.shape, shape=shape))
        return _sample_distance(self, key, times)

    @property
    def _root_length(self) -> float:
        return float(self.roots.indivisible[0, 0])

    @property
    def _heat(self) -> RankOneHeat:
        return RankOneHeat(self.m_alpha, self.m_2alpha)

    def _validate_flat_vector(self, lam: Any, name: str = "lam") -> Array:
        return validate_requirement(name, lam, find_unbounded_entries)[..., None]

    def _validate_position(self, H: Any) -> Array:
        return validate_requirement("H", H, _find_distance_violations)[..., None]

    def _convert_from_vector(self, H: Any) -> Any:
        return H[..., 0][()]

    def _convert_to_position(self, H: Array) -> Position:
        return (H[..., 0] ** 2,)

    def _compute_squared_distance(self, position: Position) -> Array:
        return position[0]

    def _build_correction(self, position: Position) -> TimeFunction:
        scale = self._root_length**2
        return lambda t: self._heat.compute_log_correction(scale * t, scale * position[0])

    def _evaluate_profile(
        self,
        profile: Profile,
        position: Position,
        doublings: int = 1,
        postprocess: Callable[[Array], Array] = return_argument,
    ) -> Array:
        """Kernels have complex zeros near the real axis of r², so its table has narrow bands."""
        function, parameters = functools.partial(profile.function, self), profile.parameters
        min_table_batch = _MIN_MIXTURE_TABLE_BATCH if profile.is_mixture else _MIN_HEAT_TABLE_BATCH
        if position[0].size < min_table_batch or any(x.size != 1 for x in parameters):
            return postprocess(call_elementwise(function, *parameters, *position))
        scalars = (x.reshape(()) for x in parameters)
        return evaluate_by_table(
            function, *scalars, *position, doublings=doublings, postprocess=postprocess
        )

    def _compute_spherical_log_scale(self, r: Array) -> Array:
        return spherical.compute_log_scale(self.m_alpha, self.m_2alpha, r * self._root_length)

    def _compute_spherical_mantissa(self, lam: Array, r: Array) -> Array:
        length = self._root_length
        return spherical.compute_mantissa(self.m_alpha, self.m_2alpha, lam / length, r * length)

    def _validate_spherical_arguments(self, lam: ArrayLike, H: ArrayLike) -> list[Array]:
        lam, H = convert_to_floats(lam=lam, H=H)
        lam = validate_requirement("lam", lam, _find_spherical_violations)
        H = validate_requirement(
            "H", H, lambda r: _find_distance_violations(r) | _find_spherical_violations(r)
        )
        return align_batch_ranks(("lam", lam, 0), ("H", H, 0))

    def _compute_transform(
        self, function: Callable, at: Array, cutoff: Any, panels: int, inverse: bool
    ) -> SphericalTransform:
        if validate_count("panels", panels, 1) > _MAX_PANELS:
            raise ValueError(f"`panels` must be at most {_MAX_PANELS}, but is {panels}.")
        if cutoff is not None:
            cutoff = validate_requirement(
                "cutoff", validate_positive_scalar("cutoff", cutoff, at), _find_spherical_violations
            )
        space, scale = self._split_scale(at.dtype)
        # Converts the variable of integration, a frequency or a distance, to the unit space's.
        factor = 1 / scale if inverse else scale
        cutoff = None if cutoff is None else cutoff * factor
        value, error = compute_transform(
            space, lambda x: function(x / factor), at / factor, cutoff, panels, inverse
        )
        jacobian = factor**-self.dimension
        return SphericalTransform(jacobian * value, jacobian * error)


class RankOne(AbstractRankOne):
    """The rank-one space whose roots α and 2α have the multiplicities `m_alpha` and `m_2alpha`.

    Choose it for radial functions on the complex, quaternionic and octonionic hyperbolic spaces. It
    has no model of points, which `Hyperbolic` has for the real ones.

    | Space | `m_alpha` | `m_2alpha` |
    | --- | --- | --- |
    | Real hyperbolic Hⁿ | n − 1 | 0 |
    | Complex hyperbolic CHᵏ | 2k − 2 | 1 |
    | Quaternionic hyperbolic HHᵏ | 4k − 4 | 3 |
    | Octonionic plane OH² | 8 | 7 |

    With |α| = `root_length` = 1, the curvature is −1, or lies between −4 and −1.
    """

    name: str = eqx.field(static=True)
    roots: RootSystem = eqx.field(static=True, repr=False)

    def __init__(self, m_alpha: int, m_2alpha: int = 0, *, root_length: float = 1.0) -> None:
        m_alpha, m_2alpha = (
            validate_count("m_alpha", m_alpha, 0),
            validate_count("m_2alpha", m_2alpha, 0),
        )
        letter = {0: "", 1: "C", 3: "H", 7: "O"}.get(m_2alpha)
        others, remainder = divmod(m_alpha, m_2alpha + 1)
        if letter is None or remainder or m_alpha + m_2alpha == 0 or (letter == "O" and others > 1):
            raise ValueError(
                f"No symmetric space has m_alpha = {m_alpha} and m_2alpha = {m_2alpha}. The pairs "
                "are (n − 1, 0), (2k − 2, 1), (4k − 4, 3) and (8, 7)."
            )
        if not 0 < root_length < math.inf:
            raise ValueError(f"`root_length` must be positive and finite, but is {root_length}.")
        check_dimension(m_alpha + m_2alpha + 1)
        scale = "" if root_length == 1 else f" with |α| = {root_length:.6g}"
        self.name = f"{letter}H^{others + 1}{scale}"
        self.roots = RootSystem.rank_one(m_alpha, m_2alpha, root_length)


def check_dimension(dimension: int) -> int:
    if dimension > MAX_DIMENSION:
        raise ValueError(f"The dimension is limited to {MAX_DIMENSION}, but is {dimension}.")
    return dimension


def _find_distance_violations(r: Any) -> ViolationMasks:
    return {"a distance must not be negative": r < 0} | find_negative_entries(r)


def _find_spherical_violations(x: Any) -> ViolationMasks:
    limit = _MAX_SPHERICAL_ARGUMENT
    return {
        f"spherical functions need it finite, and at most {limit:g} in size": ~(abs(x) <= limit)
    }


@jax.jit
def _compute_spherical(space: AbstractRankOne, lam: Array, r: Array) -> Array:
    space, scale = space._split_scale(r.dtype)
    length = scale * space._root_length
    return spherical.compute_value(space.m_alpha, space.m_2alpha, lam / length, r * length)


@jax.jit
def _compute_sign_and_log_spherical(
    space: AbstractRankOne, lam: Array, r: Array
) -> tuple[Array, Array]:
    space, scale = space._split_scale(r.dtype)
    lam, r = lam / scale, scale * r
    mantissa = space._compute_spherical_mantissa(lam, r)
    return jnp.sign(mantissa), jnp.log(abs(mantissa)) + space._compute_spherical_log_scale(r)


@jax.jit
def _sample_distance(space: AbstractRankOne, key: PRNGKeyArray, t: Array) -> Array:
    space, scale = space._split_scale(t.dtype)
    length = scale * space._root_length
    return brownian.sample_distance(space._heat, key, length**2 * t) / length
