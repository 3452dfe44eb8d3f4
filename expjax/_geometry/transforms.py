"""Integrals of a user's function against spherical functions, in rank one.

The transform and its inverse differ only in which argument of φ is integrated, and against which
measure. The user's function is called outside the compiled steps, so a new one compiles nothing.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array

from .._core.compilation import call_unfused
from . import harmonic
from .approximation.fixed_rules import build_gauss_rule, build_graded_rule
from .approximation.quadrature import get_log_cutoff
from .protocols import RankOneSpace

_PROBE_STEP = math.log(2) / 4
_MIN_PROBE, _MAX_FREQUENCY, _MAX_DISTANCE = 1e-6, 1e9, 1e4
_RADIANS_PER_PANEL = 8
_FINE_ORDER, _COARSE_ORDER = 16, 11
# Of the taper, as fractions of the range: its middle under each rule, and its width.
_TAPER_MIDPOINTS, _TAPER_WIDTH = (0.6, 0.5), 0.065
# A second difference of the logarithm, between probes, above which a peak is a narrow band.
_NARROW_BAND_THRESHOLD = 10


class SphericalTransform(NamedTuple):
    """The result of `spherical_transform` or `inverse_spherical_transform`.

    Attributes:
        value: The integral.
        error: An estimate of its absolute error, which is infinite where none can be given.
    """

    value: Array
    error: Array


class _Range(NamedTuple):
    end: Array
    is_tapered: Array
    # What lies past the end, relative to the scale of φ at the fixed argument.
    truncation_error: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Integral:
    """The static description. `inverse` integrates over λ; otherwise it is over r."""

    space: RankOneSpace
    inverse: bool
    panels: int

    def build_probes(self, dtype: np.dtype) -> np.ndarray:
        upper_limit = _MAX_FREQUENCY if self.inverse else _MAX_DISTANCE
        logs = np.arange(math.log(_MIN_PROBE), math.log(upper_limit), _PROBE_STEP)
        return np.exp(logs).astype(dtype)

    def build_rules(self) -> list[tuple[np.ndarray, np.ndarray]]:
        # With different edges, so that both rules cannot miss the same jump.
        other_panels = round(self.panels * 1.27)
        return [
            build_graded_rule(self.panels, _FINE_ORDER),
            build_graded_rule(other_panels, _COARSE_ORDER),
        ]

    def compute_log_measure(self, x: Array) -> Array:
        """With the scale of φ, where that depends on x."""
        roots = self.space.roots
        if self.inverse:
            return harmonic.compute_log_plancherel_density(roots, x[..., None]) + math.log(2)
        return harmonic.compute_log_volume_density(
            roots, x[..., None]
        ) + self.space._compute_spherical_log_scale(x)


def compute_transform(
    space: RankOneSpace,
    function: Callable[[Array], Array],
    at: Array,
    cutoff: Array | None,
    panels: int,
    inverse: bool,
) -> SphericalTransform:
    def call_function(x: Array) -> Array:
        values = jnp.asarray(function(x))
        if values.shape != x.shape or jnp.iscomplexobj(values):
            raise ValueError(
                f"The function must give a real number for each entry of its argument, but for "
                f"shape {x.shape} it gave {values.dtype} of shape {values.shape}."
            )
        return values.astype(x.dtype)

    integral, flat = _Integral(space, inverse, panels), jnp.ravel(at)
    if cutoff is None:
        span = _find_range(
            integral, call_function(jnp.asarray(integral.build_probes(at.dtype))), flat
        )
    else:
        span = _Range(cutoff + 0 * flat, jnp.zeros(flat.shape, bool), jnp.zeros_like(flat))
    fractions = np.concatenate([nodes for nodes, _ in integral.build_rules()]).astype(at.dtype)
    nodes = span.end[:, None] * fractions[None]
    value, error = _apply_rules(integral, span, nodes, call_function(nodes), flat)
    return SphericalTransform(value.reshape(at.shape), error.reshape(at.shape))


@jax.jit
def _find_range(integral: _Integral, probed: Array, at: Array) -> _Range:
    """The range ends where the integrand is negligible, or its oscillation is unresolved.

    In the second case it is tapered, which changes little if it is smooth over a wavelength.
    """
    probed, at = jax.lax.stop_gradient((abs(probed), abs(at)))
    probes = jnp.asarray(integral.build_probes(at.dtype))
    sizes = jnp.log(probed) + integral.compute_log_measure(probes) + jnp.log(probes)
    sizes = jnp.where(jnp.isnan(sizes), -jnp.inf, sizes)
    is_significant = sizes > sizes.max() - get_log_cutoff(at.dtype) - 3
    last = len(probes) - 1 - jnp.argmax(is_significant[::-1])
    decayed = probes[last] * math.exp(_PROBE_STEP)
    resolved = integral.panels * _RADIANS_PER_PANEL / at
    is_tapered = resolved < decayed

    # The function may be significant at the last probe, or where it underflows.
    is_truncated = (last == len(probes) - 1) | (probed[last] < jnp.finfo(at.dtype).tiny ** 0.6)
    decay_rate = jnp.maximum(sizes[last - 1] - sizes[last], 0) / _PROBE_STEP
    tail = jnp.where(is_truncated, 2 * jnp.exp(sizes[last]) / decay_rate, 0)

    before, middle, after = sizes[:-2], sizes[1:-1], sizes[2:]
    is_band = (middle >= jnp.maximum(before, after)) & (
        2 * middle - before - after > _NARROW_BAND_THRESHOLD
    )
    highest_band = jnp.where(is_band & is_significant[1:-1], probes[1:-1], 0).max()
    is_unresolved = ~is_significant.any() | (is_tapered & (highest_band > resolved / 4))
    truncation_error = jnp.where(is_unresolved, jnp.inf, jnp.where(is_tapered, 0, tail))
    return _Range(jnp.minimum(resolved, decayed), is_tapered, truncation_error)


@jax.jit
def _apply_rules(
    integral: _Integral, span: _Range, nodes: Array, values: Array, at: Array
) -> tuple[Array, Array]:
    """By two rules, which differ in their nodes and in where they taper."""
    space, rules, limits = integral.space, integral.build_rules(), jnp.finfo(at.dtype)
    fractions, weights = (np.concatenate(x).astype(at.dtype) for x in zip(*rules, strict=True))
    counts = [len(fraction) for fraction, _ in rules]
    middles = np.repeat(_TAPER_MIDPOINTS, counts).astype(at.dtype)
    taper = erfc((fractions - middles) / _TAPER_WIDTH) / 2

    def integrate_at_point(
        span: _Range, nodes: Array, values: Array, at: Array
    ) -> tuple[Array, Array]:
        lam, r = (nodes, at) if integral.inverse else (at, nodes)
        log_scale = (
            space._compute_spherical_log_scale(at) if integral.inverse else jnp.zeros_like(at)
        )
        # Unfused, or each would be compiled again for every sum below.
        spherical_values = call_unfused(space._compute_spherical_mantissa, lam, r)
        log_measure = call_unfused(integral.compute_log_measure, nodes) + log_scale
        # As two square roots, since the measure overflows where the function underflows.
        root = jnp.exp(jnp.minimum(log_measure / 2, math.log(limits.max) - 1))
        masses = values * root * root * (span.end * weights * jnp.where(span.is_tapered, taper, 1))
        terms = masses * spherical_values
        fine, coarse = terms[: counts[0]].sum(), terms[counts[0] :].sum()
        rounding = limits.eps * (abs(masses) * (1 + r) * (30 + abs(log_measure))).sum()
        truncation_error = jnp.exp(jnp.log(span.truncation_error) + log_scale) * (1 + r.max())
        jump_error = _estimate_jump_error(masses[: counts[0]], spherical_values[: counts[0]])
        return fine, jax.lax.stop_gradient(
            abs(fine - coarse) + jump_error + rounding + truncation_error
        )

    return jax.lax.map(lambda each: integrate_at_point(*each), (span, nodes, values, at))


def _estimate_jump_error(masses: Array, spherical_values: Array) -> Array:
    """Two rules can agree by chance on a jump. It still shows in a panel's last Legendre terms."""
    masses, spherical_values = (
        masses.reshape(-1, _FINE_ORDER),
        spherical_values.reshape(-1, _FINE_ORDER),
    )
    nodes = 2 * build_gauss_rule(_FINE_ORDER)[0] - 1
    legendre = np.polynomial.legendre.legvander(nodes, _FINE_ORDER - 1)[:, -2:]
    last = abs(jnp.matmul(masses, legendre.astype(masses.dtype), precision="highest")).sum(1)
    size = abs(masses).sum(1)
    # Where these terms are small the function is smooth, and a Gauss rule squares them.
    share = jnp.minimum(1e4 * last / jnp.where(size > 0, size, 1), 1)
    return (10 * share * last * abs(spherical_values).max(1)).sum()
