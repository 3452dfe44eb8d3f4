"""What every symmetric space offers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import mask_invalid
from ..._core.violations import ViolationMasks
from .. import cherednik, harmonic, subordination
from ..approximation.chunks import map_in_chunks
from ..approximation.elementwise import call_elementwise
from ..estimates import Estimates
from ..heat.gaussian import compute_log_gaussian
from ..heat.root_product import TimeFunction
from ..heat.schemes import Scheme, find_scheme
from ..protocols import Position
from ..roots import RootSystem
from ..validation import (
    Requirement,
    align_batch_ranks,
    convert_to_floats,
    find_negative_entries,
    find_nonpositive_entries,
    find_unbounded_entries,
    get_max_length,
    to_host_array,
    validate_array,
    validate_requirement,
)

_ROUNDING_ULPS = 16  # of the terms of log h


class Profile(NamedTuple):
    """A radial function, as the elementwise `function(space, *parameters, *position)`."""

    function: Callable[..., Array]
    parameters: tuple[Array, ...]
    # An integral over time, which is costly, and which only forward mode can differentiate.
    is_mixture: bool


class AbstractSpace(eqx.Module):
    """The base class of the symmetric spaces of noncompact type, which may have a flat factor.

    The heat kernel solves ∂h/∂t = Δh, with no factor ½, and has mass 1 under the Riemannian volume.
    A radial function takes H, the position in a maximal flat, and |H| is the distance from the
    origin. In rank one H is that distance. Otherwise it has shape `[..., d]`, and may lie in
    any chamber. The other arguments broadcast against its batch shape.
    """

    name: eqx.AbstractVar[str]
    roots: eqx.AbstractVar[RootSystem]

    # Equinox would wrap each method in a pytree, which is slow, and of no use with no leaves.
    __getattribute__ = object.__getattribute__

    def __repr__(self) -> str:
        return f"<{self.name}, of rank {self.rank} and dimension {self.dimension}>"

    @property
    def rank(self) -> int:
        """The dimension of a maximal flat."""
        return self._unit_space.roots.rank

    @property
    def dimension(self) -> int:
        """The dimension of the manifold."""
        return self._unit_space.roots.dimension

    @property
    def rho(self) -> Any:
        """Half the sum of the positive roots, with multiplicity. It is shaped like one H."""
        return self._convert_from_vector(self.roots.rho)

    @property
    def estimates(self) -> Estimates:
        """Bounds and asymptotics, which exist also where exact values do not."""
        return Estimates(self)

    def log_heat_kernel(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns log h(t, H), the logarithm of the heat kernel, for t > 0.

        This is a density. For Gram matrices of points, use `HeatKernel`.
        """
        return _compute_log_heat_kernel(
            self, *self._validate_with_vector("t", t, find_nonpositive_entries, H)
        )

    def log_heat_kernel_error(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Estimates a bound on the error of `log_heat_kernel`, including bias and rounding."""
        return _compute_log_heat_kernel_error(
            self, *self._validate_with_vector("t", t, find_nonpositive_entries, H)
        )

    def log_green(self, zeta: ArrayLike, H: ArrayLike) -> Array:
        """Returns the logarithm of the kernel of (−Δ − |ρ|² + ζ²)⁻¹, for ζ ≥ 0.

        It is infinite at the origin.
        """
        zeta, H = self._validate_with_vector("zeta", zeta, find_negative_entries, H)
        minimum, size = 100 / get_max_length(H.dtype), abs(to_host_array(H)).max(-1)
        rule = f"in {H.dtype} a distance other than zero must be at least {minimum:g}"
        return _compute_log_green(
            self, zeta, validate_array("H", H, lambda: {rule: (size > 0) & (size < minimum)})
        )

    def log_poisson_kernel(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns the logarithm of the kernel of exp(−t√−Δ), for t > 0."""

        def find_range_violations(t: Any) -> ViolationMasks:
            minimum = 100 / get_max_length(t.dtype)
            return {
                **find_nonpositive_entries(t),
                **find_unbounded_entries(t),
                f"it must be at least {minimum:g}": t < minimum,
            }

        return _compute_log_poisson_kernel(
            self, *self._validate_with_vector("t", t, find_range_violations, H)
        )

    def spherical(self, lam: ArrayLike, H: ArrayLike) -> Array:
        """Returns φ_λ(H), the radial function with φ(0) = 1 and Δφ = −(|λ|² + |ρ|²)φ.

        λ is real, and shaped like H. φ is complex unless the Weyl group contains H ↦ −H, so it is
        complex in type A and with a flat factor. Its error is relative to φ₀(H).
        """
        if not cherednik.is_supported(self.roots):
            raise self._build_unsupported_error("spherical functions", "log_phi0_envelope")
        lams, Hs = convert_to_floats(lam=lam, H=H)
        lams, Hs = align_batch_ranks(
            ("lam", self._validate_flat_vector(lams), 1), ("H", self._validate_position(Hs), 1)
        )
        violations = functools.partial(
            cherednik.find_range_violations, self.roots, to_host_array(lams), to_host_array(Hs)
        )
        return _compute_spherical(self, lams, validate_array("H", Hs, violations))

    def log_volume_density(self, H: ArrayLike) -> Array:
        """Returns the logarithm of the Riemannian volume's density at H.

        The integral of a radial function is its integral against this density over the Weyl
        chamber.
        """
        return _compute_log_volume_density(self, self._validate_position(*convert_to_floats(H=H)))

    def log_c_function(self, lam: ArrayLike) -> Array:
        """Returns the complex logarithm of Harish-Chandra's c(λ), normalised by c(−iρ) = 1.

        λ is shaped like H. It may be complex, with −Im λ in the closed chamber, where the only
        poles of c are at α(λ) = 0.
        """
        array: Any = lam if isinstance(lam, jax.Array) else np.asarray(lam)
        real, depth = map(
            self._validate_flat_vector, convert_to_floats(lam=array.real, imaginary=-array.imag)
        )
        rule = "minus its imaginary part must lie in the closed Weyl chamber"
        depth = validate_array(
            "-lam.imag", depth, lambda: {rule: ~self._is_in_chamber(to_host_array(depth))}
        )
        return _compute_log_c_function(self, real, depth)

    def log_plancherel_density(self, lam: ArrayLike) -> Array:
        """Returns log p(λ), where the Plancherel density p is a multiple of |c(λ)|⁻².

        It satisfies h(t, H) = ∫ exp(−t(|λ|² + |ρ|²)) φ_λ(H) p(λ) dλ. The integral is over the
        whole flat, which in rank one is the whole line.
        """
        return _compute_log_plancherel_density(
            self, self._validate_flat_vector(*convert_to_floats(lam=lam))
        )

    def in_chamber(self, H: ArrayLike) -> Array:
        """Returns whether H is in the closed Weyl chamber, up to rounding."""
        return jnp.asarray(
            self._is_in_chamber(self._validate_flat_vector(*convert_to_floats(H=H), name="H"))
        )

    def to_chamber(self, H: ArrayLike) -> Array:
        """Returns the image of H under the Weyl group that lies in the closed chamber."""
        return _reflect_into_chamber(
            self, self._validate_flat_vector(*convert_to_floats(H=H), name="H")
        )

    # A space's metric is that of its `_unit_space` over scale². The schemes take only the unit
    # space, so that the scale can be traced.

    @property
    def _unit_space(self) -> Self:
        return self

    def _split_scale(self, dtype: Any) -> tuple[Self, Any]:
        """The unit space, and the scale, which converts lengths to that space's."""
        return self, 1.0

    # Validation of H, which returns vectors [..., d].

    def _validate_flat_vector(self, lam: Any, name: str = "lam") -> Array:
        """Any vector of the flat."""
        size, normals = self.roots.coordinates, self.roots.normals.astype(lam.dtype)
        if lam.shape[-1:] != (size,):
            raise ValueError(
                f"On {self.name}, `{name}` must have shape [..., {size}], but has {lam.shape}."
            )

        def find_trace_violations(x: Any) -> ViolationMasks:
            tolerance = 1e-9 if x.dtype.itemsize == 8 else 1e-4
            off = abs(x @ normals.T).sum(-1) > tolerance * (1 + abs(x).sum(-1))
            return {f"on {self.name} the coordinates of a traceless factor must sum to zero": off}

        lam = validate_requirement(name, lam, find_unbounded_entries)
        return validate_requirement(name, lam, find_trace_violations) if len(normals) else lam

    def _validate_position(self, H: Any) -> Array:
        return self._validate_flat_vector(H, "H")

    def _convert_from_vector(self, H: Any) -> Any:
        return H

    def _validate_with_vector(
        self, name: str, parameter: ArrayLike, requirement: Requirement, H: ArrayLike
    ) -> list[Array]:
        parameter, H = convert_to_floats(**{name: parameter, "H": H})
        return align_batch_ranks(
            (name, validate_requirement(name, parameter, requirement), 0),
            ("H", self._validate_position(H), 1),
        )

    def _is_in_chamber(self, H: Any) -> Any:
        heights = H @ self._unit_space.roots.simple.T.astype(H.dtype)
        slack = 16 * jnp.finfo(H.dtype).eps * abs(H).sum(-1, keepdims=True)
        return (heights >= -slack).all(-1)

    # The interface to the schemes.

    def _convert_to_position(self, H: Array) -> Position:
        return jnp.unstack(H, axis=-1)

    def _compute_squared_distance(self, position: Position) -> Array:
        return sum((x * x for x in position[1:]), position[0] ** 2)

    @property
    def _scheme(self) -> Scheme:
        if (scheme := find_scheme(self.roots)) is None:
            raise self._build_unsupported_error("the heat kernel", "log_heat_envelope")
        return scheme

    @property
    def _elements_per_value(self) -> int:
        """The approximate number of intermediate elements for one value of the heat kernel."""
        return 16 if self.rank == 1 else 30 * len(self.roots.indivisible) + self.rank

    def _build_correction(self, position: Position) -> TimeFunction:
        """See `heat.schemes`."""
        return self._scheme.build_correction(jnp.stack(position, -1))

    def _build_shared_time_correction(self, position: Position) -> TimeFunction:
        """The same, for a t that varies along its first axis alone."""
        return self._build_correction(position)

    def _evaluate_profile(self, profile: Profile, position: Position) -> Array:
        """The profile at each position, in chunks."""
        whole = functools.partial(self._evaluate_profile_chunk, profile)
        return map_in_chunks(
            whole, *profile.parameters, *position, elements_per_entry=self._elements_per_value
        )

    def _evaluate_profile_chunk(self, profile: Profile, *arguments: Array) -> Array:
        function = functools.partial(profile.function, self)
        return (
            call_elementwise(function, *arguments) if profile.is_mixture else function(*arguments)
        )

    def _build_unsupported_error(self, quantity: str, envelope: str) -> NotImplementedError:
        return NotImplementedError(
            f"There is no validated scheme for {quantity} on {self.name}. For a bound up to "
            f"unknown constants, see `space.estimates.{envelope}`."
        )


def compute_log_correction(space: AbstractSpace, t: Array, *position: Array) -> Array:
    return space._build_correction(position)(t)


@jax.jit
def _compute_log_heat_kernel(space: AbstractSpace, t: Array, H: Array) -> Array:
    space, scale = space._split_scale(t.dtype)
    unit_t, position = scale**2 * t, space._convert_to_position(scale * H)
    correction = space._evaluate_profile(
        Profile(compute_log_correction, (unit_t,), False), position
    )
    return compute_log_gaussian(space.dimension, t, H) + (
        correction - space.roots.rho_squared * unit_t
    )


@jax.jit
def _compute_log_heat_kernel_error(space: AbstractSpace, t: Array, H: Array) -> Array:
    sizes = space.dimension * (4 + abs(jnp.log(t))) + (H * H).sum(-1) / (4 * t)
    space, scale = space._split_scale(t.dtype)
    t, H = scale**2 * t, scale * H
    sizes = sizes + space.roots.rho_squared * t + harmonic.compute_log_jacobian(space.roots, H)
    return (
        space._scheme.estimate_interaction_error(t)
        + _ROUNDING_ULPS * jnp.finfo(t.dtype).eps * sizes
    )


@jax.jit
def _compute_spherical(space: AbstractSpace, lam: Array, H: Array) -> Array:
    return cherednik.compute_spherical(space.roots, lam, H)


@jax.jit
def _compute_log_green(space: AbstractSpace, zeta: Array, H: Array) -> Array:
    space, scale = space._split_scale(H.dtype)
    profile = Profile(subordination.compute_log_green, (zeta / scale,), True)
    value = space._evaluate_profile(profile, space._convert_to_position(scale * H))
    value += (space.dimension - 2) * jnp.log(scale)
    at_origin = (H == 0).all(-1) & (space.dimension > 1)
    recurrent = (zeta == 0) & (space.roots.dimension_at_infinity <= 2)
    return value + jnp.where(at_origin | recurrent, jnp.inf, 0).astype(value.dtype)


@jax.jit
def _compute_log_poisson_kernel(space: AbstractSpace, t: Array, H: Array) -> Array:
    space, scale = space._split_scale(t.dtype)
    profile = Profile(subordination.compute_log_poisson, (scale * t,), True)
    value = space._evaluate_profile(profile, space._convert_to_position(scale * H))
    return value + space.dimension * jnp.log(scale)


@jax.jit
def _compute_log_volume_density(space: AbstractSpace, H: Array) -> Array:
    space, scale = space._split_scale(H.dtype)
    value = harmonic.compute_log_volume_density(space.roots, scale * H)
    value -= (space.dimension - space.rank) * jnp.log(scale)
    return mask_invalid(~jnp.isnan(H).any(-1), value)


@jax.jit
def _compute_log_c_function(space: AbstractSpace, real: Array, depth: Array) -> Array:
    space, scale = space._split_scale(real.dtype)
    mu = jax.lax.complex(depth / scale, real / scale)
    return harmonic.compute_log_g_at_rho(space.roots) - harmonic.compute_log_g(space.roots, mu)


@jax.jit
def _compute_log_plancherel_density(space: AbstractSpace, lam: Array) -> Array:
    space, scale = space._split_scale(lam.dtype)
    value = harmonic.compute_log_plancherel_density(space.roots, lam / scale)
    value += (space.dimension - space.rank) * jnp.log(scale)
    return mask_invalid(~jnp.isnan(lam).any(-1), value)


@jax.jit
def _reflect_into_chamber(space: AbstractSpace, H: Array) -> Array:
    return space._convert_from_vector(space._unit_space.roots.to_chamber(H))
