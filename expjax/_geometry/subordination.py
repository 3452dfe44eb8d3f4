"""Green, Poisson and Matérn kernels, as positive mixtures of heat kernels over time.

Each is an integral over y = log t of exp(power·y − d²/4t − rate²t + correction). It has one peak,
and is analytic in a strip, so the trapezoid rule converges geometrically. The functions here are
elementwise, and must be called through `call_elementwise`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .approximation.quadrature import compute_log_peak_integral, get_log_cutoff
from .protocols import Space

# The Bessel argument beyond which a Matérn kernel's peak is too sharp for shared nodes.
_MAX_BESSEL_ARGUMENT = 1e6
_ELEMENTS_PER_SHARED_NODE = 8


def compute_log_green(space: Space, zeta: Array, *position: Array) -> Array:
    """Where the kernel is infinite, this is finite and meaningless."""
    n, quarter_square = space.dimension, space._compute_squared_distance(position) / 4
    quarter_square = jnp.where((quarter_square == 0) & (n > 1), 1, quarter_square)
    # Too small to change the value. It ends the tail, and gives the one-sided derivative at ζ = 0.
    floor = (
        4
        * jnp.finfo(quarter_square.dtype).eps
        / (1 + jnp.sqrt(jax.lax.stop_gradient(quarter_square)))
    )
    rate = zeta + floor

    def compute_log_weight(y: Array, _: Array) -> Array:
        return (1 - n / 2) * y - (rate[None] * jnp.exp(y / 2)) ** 2

    mixture = _compute_log_mixture(
        space, position, compute_log_weight, 1 - n / 2, quarter_square, rate
    )
    return mixture - n / 2 * math.log(4 * math.pi)


def compute_log_poisson(space: Space, height: Array, *position: Array) -> Array:
    n, rho_squared = space.dimension, space.roots.rho_squared
    quarter_square, power = (
        (space._compute_squared_distance(position) + height**2) / 4,
        -(n + 1) / 2,
    )

    def compute_log_weight(y: Array, t: Array) -> Array:
        return power * y - rho_squared * t

    mixture = _compute_log_mixture(
        space, position, compute_log_weight, power, quarter_square, math.sqrt(rho_squared)
    )
    return mixture + jnp.log(height) + power * math.log(4 * math.pi)


def compute_log_matern(space: Space, nu: Array, lengthscale: Array, *position: Array) -> Array:
    """For scalar `nu` and `lengthscale`, up to a constant that depends on them."""
    quarter_square = space._compute_squared_distance(position) / 4
    # At the origin a rough kernel has a cusp, and zero is the symmetric choice of slope.
    quarter_square = jnp.where(_is_zero(quarter_square) & (nu <= 1), 0, quarter_square)

    def compute_log_weight(y: Array, _: Array) -> Array:
        # Taken from its own peak, to avoid cancellation at large ν.
        from_peak = y - (2 * jnp.log(lengthscale) - math.log(2))
        return nu * (from_peak - jnp.expm1(from_peak))

    # In rank one the kernel is tabulated, so there are few positions.
    mixture = _compute_log_mixture if space.rank == 1 else _compute_log_mixture_on_shared_times
    return mixture(
        space, position, compute_log_weight, nu, quarter_square, jnp.sqrt(2 * nu) / lengthscale
    )


def _compute_log_mixture(
    space: Space,
    position: tuple[Array, ...],
    log_weight: Callable[[Array, Array], Array],
    power: Any,
    quarter_square: Array,
    rate: Any,
) -> Array:
    """`log_weight(y, t)` is power·y − rate²t, up to a constant. Each entry has its own times."""
    power, rate, quarter_square = jnp.broadcast_arrays(power, rate, quarter_square)
    # Curvature turns the power of t from −n/2 to −D/2. The steeper end limits the step.
    late_power = power + (space.dimension - space.roots.dimension_at_infinity) / 2
    step = _choose_step(
        jnp.hypot(
            jnp.maximum(abs(power), abs(late_power)), _compute_bessel_argument(quarter_square, rate)
        ),
        quarter_square,
    )
    step = jnp.maximum(step, 64 * jnp.finfo(quarter_square.dtype).eps)
    correction = space._build_correction(tuple(x[None] for x in position))

    def compute_log_integrand(y: Array) -> Array:
        t, inverse = _compute_time_and_inverse(y)
        return (
            log_weight(y, t)
            - quarter_square[None] * inverse
            + _evaluate_correction(space, correction, y)
        )

    start, log_margin = (
        _find_peak(power, quarter_square, rate),
        functools.partial(_compute_log_margin, power, quarter_square, rate),
    )
    return compute_log_peak_integral(
        compute_log_integrand, start, step, log_margin, space._elements_per_value
    )


def _compute_log_mixture_on_shared_times(
    space: Space,
    position: tuple[Array, ...],
    log_weight: Callable[[Array, Array], Array],
    power: Array,
    quarter_square: Float[Array, " batch"],
    rate: Array,
) -> Array:
    """The same for one power > 0 and one rate. The correction is then a matrix product."""

    def approximate_by_laplace(quarter_square: Array) -> Array:
        y, curvature = (
            _find_peak(power, quarter_square, rate),
            jnp.hypot(power, _compute_bessel_argument(quarter_square, rate)),
        )
        t, inverse = _compute_time_and_inverse(y)
        return log_weight(y, t) - quarter_square * inverse - jnp.log(curvature) / 2

    # A sharper peak is at a time so small that the correction is constant: use Laplace's method.
    is_sharp = _compute_bessel_argument(quarter_square, rate) > _MAX_BESSEL_ARGUMENT
    last = jnp.where(is_sharp, (_MAX_BESSEL_ARGUMENT / 2 / rate) ** 2, 1)
    beyond = approximate_by_laplace(
        jnp.where(is_sharp, quarter_square, 1)
    ) - approximate_by_laplace(last)
    quarter_square = jnp.where(is_sharp, last, quarter_square)

    # With rate·√t = knee·softplus(x), even steps in x suit every distance. At small t they are even
    # in y, and then in rate·√t, in which no peak has a curvature of 9.
    power_change = abs(space.dimension - space.roots.dimension_at_infinity) / 2
    depth, log_rate = get_log_cutoff(quarter_square.dtype), jax.lax.stop_gradient(jnp.log(rate))
    step = _choose_step(power_change + 2, quarter_square) / 2
    knee = 2 * math.pi / math.sqrt(2 * depth * 9) / step
    peaks = _find_peak(power, quarter_square, rate)
    highest = jnp.exp(jnp.nanmax(peaks, keepdims=True, initial=-jnp.inf) / 2 + log_rate) / knee
    start = highest + jnp.log(-jnp.expm1(-highest))
    correction = space._build_shared_time_correction(tuple(x[None] for x in position))

    def compute_log_time(x: Array) -> tuple[Array, Array]:
        """y and log dy/dx."""
        log_softplus = jnp.where(x < -depth, x, jnp.log(jax.nn.softplus(jnp.maximum(x, -depth))))
        y = 2 * (log_softplus + math.log(knee) - log_rate)
        return y, math.log(2) + jax.nn.log_sigmoid(x) - log_softplus

    def compute_log_integrand(x: Array) -> Array:
        y, log_slope = compute_log_time(x)
        t, inverse = _compute_time_and_inverse(y)
        return (
            (log_weight(y, t) + log_slope)
            - quarter_square[None] * inverse
            + _evaluate_correction(space, correction, y)
        )

    def compute_log_margin(x: Array) -> Array:
        return _compute_log_margin(power, quarter_square, rate, compute_log_time(x)[0])

    step = jnp.maximum(step, 64 * jnp.finfo(quarter_square.dtype).eps * start)
    mixture = compute_log_peak_integral(
        compute_log_integrand, start, step, compute_log_margin, _ELEMENTS_PER_SHARED_NODE
    )
    return mixture + jnp.where(is_sharp, beyond, 0)


def _evaluate_correction(space: Space, correction: Callable[[Array], Array], y: Array) -> Array:
    """The correction at t = exp(y). Where t would overflow, it follows its power law."""
    power = (space.dimension - space.roots.dimension_at_infinity) / 2
    excess = jnp.maximum(y - _get_max_exponent(y), 0)
    return correction(_compute_time_and_inverse(y)[0]) + power * excess


def _compute_bessel_argument(quarter_square: Array, rate: Array) -> Array:
    """The argument of the Bessel function that the integral is in flat space."""
    return 2 * jnp.sqrt(quarter_square) * rate


def _find_peak(power: Any, quarter_square: Array, rate: Array) -> Array:
    """The y at which the integrand is greatest in flat space."""
    spread = abs(power) + jnp.hypot(power, _compute_bessel_argument(quarter_square, rate))
    return jnp.where(
        power > 0, jnp.log(spread / 2) - 2 * jnp.log(rate), jnp.log(2 * quarter_square / spread)
    )


def _choose_step(curvature: Any, like: Array) -> Any:
    """In y, for a peak of this curvature."""
    depth = get_log_cutoff(like.dtype)
    return 2 * math.pi / (2 * depth * curvature + (0.8 * depth) ** 2) ** 0.5


def _compute_log_margin(power: Any, quarter_square: Array, rate: Array, y: Array) -> Array:
    """Derivatives introduce a factor of 1/t or of t, and their integrals must converge too."""
    early = jnp.where(
        _is_zero(quarter_square), jnp.where(power > 1, jnp.minimum(power - 0.5, 1), 0), 1
    )
    before_peak = jnp.maximum(early * (_find_peak(power, quarter_square, rate) - y), 0)
    return jnp.maximum(before_peak, jnp.maximum(y / 2, y + jnp.log(rate)))


def _compute_time_and_inverse(y: Array) -> tuple[Array, Array]:
    largest = _get_max_exponent(y)
    return jnp.exp(jnp.minimum(y, largest)), jnp.exp(jnp.minimum(-y, largest))


def _get_max_exponent(like: Array) -> float:
    return math.log(jnp.finfo(like.dtype).max) - 4


def _is_zero(quarter_square: Array) -> Array:
    """Too small for exp(−d²/4t) to end the integrand before 1/t overflows."""
    return quarter_square < 1e3 * math.exp(-_get_max_exponent(quarter_square))
