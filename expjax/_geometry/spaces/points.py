"""What a space needs for kernels and learning on its points."""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import is_traced, mask_invalid
from ..._core.constraints import simplex
from ..frechet import compute_frechet_mean
from ..validation import convert_to_floats
from .base import AbstractSpace, Profile


class AbstractPointSpace(AbstractSpace):
    """The base class of spaces whose points are arrays, as kernels and kernel experts require."""

    @property
    @abc.abstractmethod
    def point_shape(self) -> tuple[int, ...]:
        """The shape of the array of one point."""

    @property
    @abc.abstractmethod
    def origin(self) -> Array:
        """The point that `from_tangent` gives for the zero vector."""

    def frechet_mean(self, X: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """Returns the point that minimises the weighted sum of squared distances to `X`.

        It is differentiable in `X` and `weights`. If the iteration does not converge, it raises
        `ValueError`, or gives NaN under a trace.
        """
        (points,) = self._convert_points(X=X)
        self._check_point_list("X", points, minimum=1)
        points, _ = self._validate_point_sets(points, points)
        weights = simplex.leaf("weights", np.ones(len(points)) if weights is None else weights)
        if len(weights) != len(points):
            raise ValueError(f"`weights` has {len(weights)} entries, but `X` has {len(points)}.")
        weights = mask_invalid(simplex.holds(weights), weights / weights.max())
        mean, residual = compute_frechet_mean(self, points, weights.astype(points.real.dtype), 0)
        converged = residual <= 8 * jnp.finfo(residual.dtype).eps ** 0.5
        if not is_traced(converged) and not converged:
            raise ValueError(
                f"The Fréchet mean of `X` did not converge: its relative residual is "
                f"{residual:.1e}. The points are too far apart for {residual.dtype}."
            )
        return mask_invalid(converged, mean)

    def _convert_points(self, **points: ArrayLike) -> list[Any]:
        """To one common dtype."""
        return convert_to_floats(**points)

    def _flatten_batch(self, points: Array) -> tuple[Array, tuple[int, ...]]:
        """With one batch axis, and the batch shape that they had."""
        batch = points.shape[: -len(self.point_shape)]
        return points.reshape(math.prod(batch), *self.point_shape), batch

    def _check_point_list(self, name: str, points: Any, minimum: int) -> None:
        if points.shape[1:] != self.point_shape or len(points) < minimum:
            shape = ", ".join(["points", *map(str, self.point_shape)])
            count = f", with at least {minimum} points" if minimum else ""
            raise ValueError(f"`{name}` must have shape [{shape}]{count}, but has {points.shape}.")

    @abc.abstractmethod
    def _validate_point_sets(
        self, X: Any, Y: Any, names: tuple[str, str] = ("X", "Y")
    ) -> tuple[Array, Array]:
        """Two arrays of points, checked for use with each other."""

    @abc.abstractmethod
    def _convert_to_coordinates(self, center: Array, X: Array) -> Array:
        """[points, dimension]: `log_map(center, X)` in an orthonormal frame at one `center`."""

    @abc.abstractmethod
    def _convert_from_coordinates(self, center: Array, coordinates: Array) -> Array:
        """The inverse of `_convert_to_coordinates`."""

    @abc.abstractmethod
    def _compute_gram(
        self, profile: Profile, X: Array, Y: Array, postprocess: Callable[[Array], Array]
    ) -> Array:
        """`postprocess(profile − its value at the origin)` for all pairs. Y may be X itself.

        It requires a space of unit scale.
        """
