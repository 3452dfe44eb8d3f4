"""Heat kernels of tangent coordinates, at a fraction of the space's curvature."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._geometry.kernels.base import compute_gram
from .._geometry.kernels.stationary import HeatKernel
from .._geometry.kernels.tangent import compute_squared_distances
from .._geometry.spaces.base import Profile
from .._geometry.spaces.hyperbolic import AbstractHyperbolic, Hyperbolic
from .._geometry.spaces.points import AbstractPointSpace

_TIME_COUNT = 13
# The shortest time is the squared distance between neighbours over this factor. The longest is
# the mean squared distance times it, where the kernel is nearly linear.
_TIME_MARGIN = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class KernelFamily:
    """The kernels of all times at one curvature, which is `scale`² times that of `space`.

    `space` has unit scale. If it is None, the curvature is zero.
    """

    space: AbstractPointSpace | None
    scale: Array

    def embed_coordinates(self, coordinates: Array) -> Array:
        if self.space is None:
            return coordinates
        origin = self.space.origin.real.astype(coordinates.dtype)
        return self.space._convert_from_coordinates(origin, self.scale * coordinates)

    def build_gram_function(self, X: Array, Y: Array | None) -> Callable[[Array], Array]:
        """From t to the Gram matrix of embedded points."""
        if (space := self.space) is None:
            squares = compute_squared_distances(X, X if Y is None else Y)
            return lambda t: jnp.exp(-squares / (4 * t))
        return lambda t: compute_gram(HeatKernel(space, self.scale**2 * t), X, Y)

    def map_times(self, function: Callable[[Any], Any], arguments: Any) -> Any:
        """`function` of each entry of the first axis of `arguments`, which is that of the times."""
        # All times share the eigenvalues of pairs of matrices. Other kernels are faster singly.
        is_shared = self.space is not None and self.space.rank > 1
        return jax.lax.map(jax.checkpoint(function), arguments, batch_size=0 if is_shared else None)

    def choose_times(self, X: Array) -> Float[Array, " times"]:
        if self.space is None:
            squares = compute_squared_distances(X, X)
        else:
            profile = Profile(
                lambda space, *H: space._compute_squared_distance(H), (), is_mixture=False
            )
            squares = self.space._compute_gram(profile, X, X, lambda x: x / self.scale**2)
        mean = jnp.where(squares.mean() == 0, 1, squares.mean())
        is_distinct = squares > jnp.finfo(squares.dtype).eps * mean
        nearest = jnp.median(squares.min(1, where=is_distinct, initial=mean))
        fractions = jnp.linspace(0, 1, _TIME_COUNT, dtype=squares.dtype)
        return (nearest / _TIME_MARGIN) ** (1 - fractions) * (mean * _TIME_MARGIN) ** fractions


def build_family(space: AbstractPointSpace, curvature_ratio: float, dtype: Any) -> KernelFamily:
    unit_space, scale = space._split_scale(dtype)
    if isinstance(space, AbstractHyperbolic):  # The ball cannot represent far points.
        unit_space = Hyperbolic(space.dimension)
    scale = jnp.asarray(scale * curvature_ratio**0.5, dtype)
    return KernelFamily(unit_space if curvature_ratio else None, scale)
