"""From the user's units to the solvers'."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.products import dot
from .design import Coefficients

# Standardising a column that is nonzero in few rows inflates the prior on its coefficient. Above
# this kurtosis, the size of a column is that of its large entries instead of its root mean square.
_MAX_KURTOSIS = 3.0


class Units(NamedTuple):
    """The solvers see (x − x_centre) · x_gain and (y − y_centre) / y_size.

    Attributes:
        x_gain: Zero for a column that does not vary.
        prior_size: What one of the solvers' coefficients is, in the units of `scale` and `radius`.
    """

    x_centre: Coefficients
    x_gain: Coefficients
    y_centre: Float[Array, ""]
    y_size: Float[Array, ""]
    prior_size: Float[Array, ""]

    @property
    def coef_sizes(self) -> Coefficients:
        return self.y_size[..., None] * self.x_gain

    def transform_rows(self, x: Array) -> Array:
        return self._centre_rows(x) * jnp.broadcast_to(self.x_gain, x.shape)

    def predict(self, x: Array, coef: Coefficients) -> Array:
        # As a sum, and not a matrix product, it needs no centred copy of x.
        return self.y_centre + (self._centre_rows(x) * jnp.broadcast_to(coef, x.shape)).sum(-1)

    def _centre_rows(self, x: Array) -> Array:
        return x - jnp.broadcast_to(self.x_centre, x.shape)


def measure_columns(
    values: Float[Array, "rows columns"], weights: Array, is_centred: bool, limit_kurtosis: bool
) -> tuple[Array, Array]:
    """The weighted means and root mean squares. A size that is only rounding is returned as 0."""
    fractions = weights / weights.sum()
    # Relative to one of its rows, a constant column is exactly zero.
    reference = values[weights.argmax()][None]
    values = jnp.where((weights > 0)[:, None], values, reference)
    peak = jax.lax.stop_gradient(jnp.abs(values).max(0, keepdims=True))
    peak = jnp.where(peak > 0, peak, 1)
    centre = reference + dot(fractions, values - reference)[None] if is_centred else 0 * peak
    squares = ((values - centre) / peak) ** 2
    mean_square = dot(fractions, squares)
    varies = mean_square > jnp.finfo(values.dtype).eps ** 2
    mean_square = jnp.where(varies, mean_square, 1)
    if limit_kurtosis:
        kurtosis = dot(fractions, (squares / mean_square[None]) ** 2)
        mean_square *= jnp.maximum(kurtosis / _MAX_KURTOSIS, 1)
    return centre[0], jnp.where(varies, peak[0] * jnp.sqrt(mean_square), 0)
