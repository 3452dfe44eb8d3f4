"""Anker and Ji's estimates, which hold on every symmetric space. None of them is a value."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from . import harmonic
from .protocols import Space
from .roots import RootSystem, apply_roots, broadcast_per_root
from .validation import (
    align_batch_ranks,
    convert_to_floats,
    find_negative_entries,
    find_nonpositive_entries,
    to_host_array,
    validate_array,
    validate_positive_scalar,
    validate_requirement,
)


class WallStep(NamedTuple):
    """log h(t − 1, inside) + `log_lower` ≤ log h(t, H) ≤ log h(t + 1, inside) + `log_upper`."""

    inside: Array
    log_lower: Array
    log_upper: Array


class Estimates(eqx.Module):
    """Anker and Ji's bounds and asymptotics, which `space.estimates` returns.

    Use them to study growth and decay, also on spaces that have no exact scheme. The methods named
    `log_…` return logarithms. Numbered statements refer to Anker and Ji's paper.

    An *envelope* f says only that C₁f ≤ truth ≤ C₂f, for constants that depend on the space and
    are not known. The ratio can vary 50-fold, and by far more in high dimension, so do not use one
    in place of a kernel. An *asymptotic* has a ratio that tends to 1.

    H may lie in any chamber. Below, E = exp(−|ρ|²t − ⟨ρ, H⟩ − |H|²/4t), Π is over the indivisible
    positive roots, and D is the rank plus twice their number.
    """

    space: Space

    def log_heat_envelope(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns the heat kernel's envelope for all t and H.

        It is t^(−n/2) Π (1 + α) (1 + t + α)^((m_α + m_2α)/2 − 1) E.
        """
        return _compute_log_heat_envelope(
            self.space, *self.space._validate_with_vector("t", t, find_nonpositive_entries, H)
        )

    def log_cone_envelope(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns the envelope of Theorem 2.1, which holds where `in_cone` is true.

        It is t^(−n/2) (1 + t)^((n − D)/2) Π (1 + α) E.
        """
        return _compute_log_cone_envelope(
            self.space, *self.space._validate_with_vector("t", t, find_nonpositive_entries, H)
        )

    def in_cone(self, t: ArrayLike, H: ArrayLike, kappa: ArrayLike = 1.0) -> Array:
        """Returns whether |H| ≤ κ(1 + t). Any κ is valid, but the constants depend on it."""
        t, H = self.space._validate_with_vector("t", t, find_nonpositive_entries, H)
        return jnp.linalg.norm(H, axis=-1) <= validate_positive_scalar("kappa", kappa, t) * (1 + t)

    def log_interior_envelope(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns the envelope of Proposition 3.1, which holds where `in_interior` is true.

        It is t^(−n/2) Π α (t + α)^((m_α + m_2α)/2 − 1) E.
        """
        return _compute_log_interior_envelope(
            self.space, *self.space._validate_with_vector("t", t, find_nonpositive_entries, H)
        )

    def in_interior(self, t: ArrayLike, H: ArrayLike, margin: ArrayLike = 1.0) -> Array:
        """Returns whether t and every α(H) are at least `margin`."""
        t, H = self.space._validate_with_vector("t", t, find_nonpositive_entries, H)
        minimum = _compute_heights(self.space.roots, H).min(0, initial=np.inf)
        return jnp.minimum(t, minimum) >= validate_positive_scalar("margin", margin, t)

    def log_interior_asymptotic(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns the asymptotic of Proposition 3.2, as t and every α(H) tend to infinity.

        It is a multiple of E / c(−iH/2t).
        """
        return _compute_log_interior_asymptotic(
            self.space, *self.space._validate_with_vector("t", t, find_nonpositive_entries, H)
        )

    def log_large_time_envelope(self, t: ArrayLike, H: ArrayLike) -> Array:
        """Returns the envelope of Corollary 2.3, which holds for a fixed H and t ≥ 1.

        It is t^(−D/2) exp(−|ρ|²t − |H|²/4t).
        """
        t, H = self.space._validate_with_vector(
            "t", t, lambda t: {"it must be at least 1": ~(t >= 1)}, H
        )
        return _compute_log_large_time_envelope(self.space, t, H)

    @property
    def log_large_time_constant(self) -> float:
        """As t → ∞, the heat kernel over its large-time envelope tends to this constant · φ₀(H)."""
        return harmonic.compute_log_large_time_constant(self.space.roots)

    def log_phi0_envelope(self, H: ArrayLike) -> Array:
        """Returns Π (1 + α) exp(−⟨ρ, H⟩), the envelope of the spherical function φ₀ for all H."""
        return _compute_log_phi0_envelope(
            self.space, self.space._validate_position(*convert_to_floats(H=H))
        )

    def log_green_envelope(self, zeta: ArrayLike, H: ArrayLike) -> Array:
        """Returns the Green function's envelope of Corollary 2.2, which holds for |H| ≥ 1.

        It is |H|^((1 − D)/2) exp(−ζ|H|) times the envelope of φ₀. At ζ = 0 the power is |H|^(2 −
        D), and the constants for ζ > 0 degenerate.
        """
        zeta, H = self.space._validate_with_vector("zeta", zeta, find_negative_entries, H)
        near = (to_host_array(H) ** 2).sum(-1) < 1 - 1e-6
        H = validate_array("H", H, lambda: {"the Green envelope holds only where |H| ≥ 1": near})
        return _compute_log_green_envelope(self.space, zeta, H)

    def log_harnack_bound(
        self, t1: ArrayLike, t2: ArrayLike, distance: ArrayLike, a: ArrayLike = 2.0
    ) -> Array:
        """Returns Li and Yau's bound, Proposition 4.1, which has no unknown constant.

        Every positive solution of the heat equation has log u(x₁, t₁) − log u(x₂, t₂) at most this,
        where t₁ < t₂ and the points are `distance` apart. Each `a` > 1 gives a bound.
        """
        names = ("t1", "t2", "distance", "a")
        values = convert_to_floats(t1=t1, t2=t2, distance=distance, a=a)
        t1, t2, distance, a = align_batch_ranks(
            *((name, x, 0) for name, x in zip(names, values, strict=True))
        )
        t1 = validate_requirement("t1", t1, find_nonpositive_entries)
        t2 = validate_requirement(
            "t2", t2, lambda t2: {"it must exceed `t1`": ~(t2 > to_host_array(t1))}
        )
        a = validate_requirement("a", a, lambda a: {"it must exceed 1": ~(a > 1)})
        distance = validate_requirement("distance", distance, find_negative_entries)
        return _compute_log_harnack_bound(self.space, t1, t2, distance, a)

    def step_over_walls(self, t: ArrayLike, H: ArrayLike, margin: ArrayLike = 1.0) -> WallStep:
        """Bounds h(t, H) by h at a point off every wall, for t > 1, as in Proposition 4.2.

        H is moved into the chamber until every root is at least `margin`. The distance moved does
        not depend on H, so the factors stay bounded for t ≥ 2, and 3.1 gives 2.1.
        """
        t, H = self.space._validate_with_vector("t", t, lambda t: {"it must exceed 1": ~(t > 1)}, H)
        return _compute_wall_step(self.space, t, H, validate_positive_scalar("margin", margin, t))


def _compute_heights(roots: RootSystem, H: Array) -> Array:
    """α(H) for the image of H in the chamber, up to an order that keeps multiplicities."""
    return abs(apply_roots(roots.indivisible, H))


def _compute_rho_pairing(roots: RootSystem, H: Array) -> Array:
    heights = _compute_heights(roots, H)
    return (broadcast_per_root(roots.m_alpha / 2 + roots.m_2alpha, heights) * heights).sum(0)


def _compute_log_gaussian_decay(roots: RootSystem, t: Array, H: Array) -> Array:
    return -roots.rho_squared * t - (H * H).sum(-1) / (4 * t)


def _compute_log_root_product(roots: RootSystem, t: Array, H: Array, offset: int) -> Array:
    """log of t^(−n/2) Π (offset + α) (offset + t + α)^((m_α + m_2α)/2 − 1) E."""
    heights = offset + _compute_heights(roots, H)
    powers = broadcast_per_root((roots.m_alpha + roots.m_2alpha) / 2 - 1, heights)
    product = (jnp.log(heights) + powers * jnp.log(t[None] + heights)).sum(0)
    decay = _compute_log_gaussian_decay(roots, t, H) - _compute_rho_pairing(roots, H)
    return product + decay - roots.dimension / 2 * jnp.log(t)


@jax.jit
def _compute_log_heat_envelope(space: Space, t: Array, H: Array) -> Array:
    return _compute_log_root_product(space.roots, *_broadcast_batch(t, H), offset=1)


@jax.jit
def _compute_log_interior_envelope(space: Space, t: Array, H: Array) -> Array:
    return _compute_log_root_product(space.roots, *_broadcast_batch(t, H), offset=0)


@jax.jit
def _compute_log_cone_envelope(space: Space, t: Array, H: Array) -> Array:
    n, far = space.dimension, space.roots.dimension_at_infinity
    powers = (n - far) / 2 * jnp.log1p(t) - n / 2 * jnp.log(t)
    return (
        powers
        + _compute_log_phi0_envelope(space, H)
        + _compute_log_gaussian_decay(space.roots, t, H)
    )


@jax.jit
def _compute_log_interior_asymptotic(space: Space, t: Array, H: Array) -> Array:
    roots, (t, H) = space.roots, _broadcast_batch(t, H)
    z = _compute_heights(roots, H) / (2 * t[None])
    log_g = harmonic.compute_log_g_of_roots(roots, z / broadcast_per_root(roots.squared_lengths, z))
    constant = harmonic.compute_log_root_constant(roots) - roots.rank / 2 * jnp.log(4 * math.pi * t)
    return (
        constant + log_g + _compute_log_gaussian_decay(roots, t, H) - _compute_rho_pairing(roots, H)
    )


@jax.jit
def _compute_log_large_time_envelope(space: Space, t: Array, H: Array) -> Array:
    roots = space.roots
    return _compute_log_gaussian_decay(roots, t, H) - roots.dimension_at_infinity / 2 * jnp.log(t)


@jax.jit
def _compute_log_phi0_envelope(space: Space, H: Array) -> Array:
    flat_part = 0 * H.sum(-1)  # keeps NaN in a space with no roots
    return (
        jnp.log1p(_compute_heights(space.roots, H)).sum(0)
        - _compute_rho_pairing(space.roots, H)
        + flat_part
    )


@jax.jit
def _compute_log_green_envelope(space: Space, zeta: Array, H: Array) -> Array:
    far, distance = space.roots.dimension_at_infinity, jnp.linalg.norm(H, axis=-1)
    log_distance = jnp.log(distance)
    at_bottom = (2 - far) * log_distance if far > 2 else jnp.full_like(distance, jnp.inf)
    decay = jnp.where(zeta == 0, at_bottom, (1 - far) / 2 * log_distance - zeta * distance)
    return decay + _compute_log_phi0_envelope(space, H)


@jax.jit
def _compute_log_harnack_bound(
    space: Space, t1: Array, t2: Array, distance: Array, a: Array
) -> Array:
    n, time_gap = space.dimension, t2 - t1
    curvature = n * space.roots.ricci_bound * time_gap / (2 * (a - 1))
    return a * (n / 2 * jnp.log1p(time_gap / t1) + distance**2 / (4 * time_gap) + curvature)


@jax.jit
def _compute_wall_step(space: Space, t: Array, H: Array, margin: Array) -> WallStep:
    simple, (t, H) = space.roots.simple, _broadcast_batch(t, H)
    direction = np.linalg.pinv(simple).sum(1)  # every simple root is 1 on it
    shift = jnp.broadcast_to(margin * direction.astype(H.dtype), H.shape)
    distance, a = margin * float(np.linalg.norm(direction)), jnp.asarray(2, t.dtype)
    return WallStep(
        space._convert_from_vector(space.roots.to_chamber(H) + shift),
        -_compute_log_harnack_bound(space, t - 1, t, distance, a),
        _compute_log_harnack_bound(space, t, t + 1, distance, a),
    )


def _broadcast_batch(t: Array, H: Array) -> tuple[Array, Array]:
    shape = jnp.broadcast_shapes(t.shape, H.shape[:-1])
    return jnp.broadcast_to(t, shape), jnp.broadcast_to(H, (*shape, H.shape[-1]))
