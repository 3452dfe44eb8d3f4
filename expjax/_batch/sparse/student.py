"""Quantiles and tail probabilities of Student's t, which JAX lacks."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, ndtr, ndtri
from jaxtyping import Array

# From here on the series in 1/freedom is the more accurate.
_MIN_SERIES_DOF = 100.0
_BISECTIONS = 48


@jax.jit
def compute_student_quantile(coverage: Array, residual_dof: Array) -> Array:
    """The t for which P(|T| ≤ t) is `coverage`. It is treated as a constant by derivatives."""
    coverage, residual_dof = jax.lax.stop_gradient((coverage, residual_dof))
    clipped_dof = jnp.minimum(residual_dof, _MIN_SERIES_DOF)

    def bisect_interval(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_below = (
            betainc(clipped_dof / 2, 0.5, clipped_dof / (clipped_dof + jnp.exp(2 * middle)))
            > 1 - coverage
        )
        return jnp.where(is_below, middle, ends[0]), jnp.where(is_below, ends[1], middle)

    bound = jnp.full_like(residual_dof, 40)
    log_quantile, _ = jax.lax.fori_loop(0, _BISECTIONS, bisect_interval, (-bound, bound))
    z = -ndtri((1 - coverage) / 2)
    series = (
        z
        + (z**3 + z) / (4 * residual_dof)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * residual_dof**2)
    )
    return jnp.where(residual_dof < _MIN_SERIES_DOF, jnp.exp(log_quantile), series)


@jax.jit
def compute_student_p_values(statistics: Array, residual_dof: Array) -> Array:
    """P(|T| ≥ |statistics|). It is treated as a constant by derivatives."""
    squares, residual_dof = jax.lax.stop_gradient((statistics**2, residual_dof))
    low_dof, high_dof = jnp.minimum(residual_dof, _MIN_SERIES_DOF), jnp.minimum(residual_dof, 1e12)
    exact = betainc(low_dof / 2, 0.5, low_dof / (low_dof + squares))
    # `betainc` is inaccurate for large parameters, where this normalising transform is accurate.
    normal = jnp.sqrt((high_dof - 0.5) * jnp.log1p(squares / high_dof))
    normal += (normal**3 + 3 * normal) / (48 * (high_dof - 0.5) ** 2)
    return jnp.where(residual_dof < _MIN_SERIES_DOF, exact, 2 * ndtr(-normal))
