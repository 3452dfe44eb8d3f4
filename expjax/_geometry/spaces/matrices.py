"""Spaces of positive definite matrices, with the metric tr((X⁻¹dX)²)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import is_traced, validate_count
from .. import classification
from ..approximation.chunks import map_in_chunks
from ..approximation.special import compute_safe_sqrt
from ..heat.root_product import TimeFunction
from ..models import positive
from ..roots import RootSystem
from ..validation import (
    align_batch_ranks,
    broadcast_batch_shapes,
    convert_to_floats,
    expand_batch_rank,
    validate_requirement,
)
from .base import AbstractSpace, Position, Profile
from .points import AbstractPointSpace


class _AbstractTypeA(AbstractSpace):
    name: str = eqx.field(static=True)
    roots: RootSystem = eqx.field(static=True, repr=False)

    def _init_root_system(self, n: int, field_dimension: int) -> None:
        self.name = f"{type(self).__name__}({n})"
        self.roots = classification.build_type_a(
            validate_count("n", n, 1), field_dimension, traceless=False
        )


class AbstractPositiveMatrices(_AbstractTypeA, AbstractPointSpace):
    """The base class of `SPD` and `HPD`. Matrices lie along the last two axes.

    Distances are invariant under X ↦ A X Aᴴ. First derivatives are exact at equal
    matrices and at repeated eigenvalues. Second derivatives in the matrices are NaN there.
    """

    @property
    def point_shape(self) -> tuple[int, ...]:
        """The shape of one matrix, (n, n)."""
        return (self.roots.coordinates,) * 2

    @property
    def origin(self) -> Array:
        """The identity matrix."""
        return jnp.asarray(*self._convert_points(origin=np.eye(self.rank)))

    def log_eigenvalues(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the log eigenvalues of X⁻¹Y, largest first: the H that radial functions take."""
        x, y = self._convert_points(x=x, y=y)
        x, y = self._validate_point("x", x), self._validate_point("y", y)
        broadcast_batch_shapes(x=x.shape[:-2], y=y.shape[:-2])
        return _compute_log_eigenvalues(x, y)

    def distance(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the affine-invariant distance between x and y. Its gradient is zero at x = y."""
        return _compute_length(self.log_eigenvalues(x, y))

    def squared_distance(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the squared affine-invariant distance between x and y."""
        return _compute_squared_length(self.log_eigenvalues(x, y))

    def exp_map(self, x: ArrayLike, v: ArrayLike) -> Array:
        """Returns the point at unit time on the geodesic from x with the Hermitian velocity v."""
        return self._validate_point("exp_map(x, v)", _compute_exp_map(*self._validate_step(x, v)))

    def log_map(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the tangent vector v at x for which `exp_map(x, v)` is y."""
        x, y = self._validate_point_sets(*self._convert_points(x=x, y=y), names=("x", "y"))
        return _compute_log_map(*align_batch_ranks(("x", x, 2), ("y", y, 2)))

    def norm(self, x: ArrayLike, v: ArrayLike) -> Array:
        """Returns the Riemannian length of the tangent vector v at x."""
        return _compute_norm(*self._validate_step(x, v))

    def from_tangent(self, v: ArrayLike) -> Array:
        """Returns the point at distance |v| from the origin, for v of shape `[..., dimension]`.

        Every real v gives a valid point, so use it to learn points with an unconstrained optimizer.
        `v` may also be a Hermitian matrix, whose matrix exponential is then the result.
        """
        if np.shape(v)[-2:] == self.point_shape and self.rank > 1:
            (matrix,) = self._convert_points(v=v)
            return self.exp_map(np.eye(self.rank, dtype=matrix.dtype), matrix)
        (coordinates,) = convert_to_floats(v=v)
        if coordinates.shape[-1:] != (self.dimension,):
            raise ValueError(
                f"In {self.name}, `v` must have shape [..., {self.dimension}] or "
                f"[..., {self.rank}, {self.rank}], but has {coordinates.shape}."
            )
        return self._validate_point("from_tangent(v)", _convert_from_tangent(self, coordinates))

    def _convert_to_coordinates(self, center: Array, X: Array) -> Array:
        return positive.flatten_hermitian(positive.compute_whitened_log(center[None], X))

    def _convert_from_coordinates(self, center: Array, coordinates: Array) -> Array:
        logarithm = positive.unflatten_hermitian(coordinates, self.rank, isinstance(self, HPD))
        center = expand_batch_rank(center.astype(logarithm.dtype), logarithm.ndim)
        return positive.compute_unwhitened_exp(center, logarithm)

    def _validate_step(self, x: Any, v: Any) -> list[Array]:
        x, v = self._convert_points(x=x, v=v)
        x, v = self._validate_point("x", x), self._validate_shape("v", v)
        v = validate_requirement("v", v, positive.find_tangent_violations)
        return align_batch_ranks(("x", x, 2), ("v", v, 2))

    def _validate_point(self, name: str, x: Any) -> Array:
        x = self._validate_shape(name, x)
        return validate_requirement(name, x, positive.find_point_violations)

    def _validate_shape(self, name: str, x: Any) -> Any:
        if x.shape[-2:] != self.point_shape:
            expected_shape = "[..., {}, {}]".format(*self.point_shape)
            raise ValueError(
                f"In {self.name}, `{name}` must have shape {expected_shape}, but has {x.shape}."
            )
        return x

    def _build_unsupported_error(self, quantity: str, envelope: str) -> NotImplementedError:
        error = super()._build_unsupported_error(quantity, envelope)
        return NotImplementedError(f"{error} `TangentKernel` and `heat_ewa` support this size.")

    def _validate_point_sets(
        self, X: Any, Y: Any, names: tuple[str, str] = ("X", "Y")
    ) -> tuple[Array, Array]:
        checked = self._validate_point(names[0], X)
        return checked, checked if Y is X else self._validate_point(names[1], Y)

    def _build_shared_time_correction(self, position: Position) -> TimeFunction:
        # The range of floats bounds H. A complex group's correction is elementary as it is.
        is_costly = bool((self.roots.m_alpha == 1).any())
        return self._scheme.build_correction(jnp.stack(position, -1), shared_times=is_costly)

    def _compute_gram(
        self, profile: Profile, X: Array, Y: Array, postprocess: Callable[[Array], Array]
    ) -> Array:
        x = positive.factorize_matrices(X)
        y = x if Y is X else positive.factorize_matrices(Y)
        # A mixture's matrix products need wide chunks. The other loops are fastest in the L1 cache.
        is_wide = profile.is_mixture or self.rank < 4
        elements_per_pair = self._elements_per_value * (1 if is_wide else 4)

        def evaluate_chunk(rows: Array, columns: Array) -> Array:
            H = positive.compute_log_eigenvalues(x, y, rows, columns)
            # At the origin a mixture has a long tail, which adds iterations for the whole chunk.
            # So only the pair with row −1 is evaluated there, and equal matrices get H = 1.
            coincide = (H == 0).all(1).astype(H.dtype)
            H = jnp.where(rows[:, None] < 0, 0, H + coincide[:, None])
            values = self._evaluate_profile_chunk(
                profile, *profile.parameters, *self._convert_to_position(H)
            )
            return jnp.stack([values, 1 - coincide], 1)

        def evaluate_pairs(rows: Array, columns: Array) -> Array:
            rows, columns = jnp.broadcast_arrays(rows, columns)
            if not rows.size:
                return jnp.zeros(rows.shape, x.level.dtype)
            after_origin = (jnp.append(jnp.full(1, -1, z.dtype), z) for z in (rows, columns))
            values, differ = map_in_chunks(
                evaluate_chunk, *after_origin, elements_per_entry=elements_per_pair
            ).T
            return ((values[1:] - values[0]) * differ[1:]).reshape(rows.shape)

        if Y is not X or len(X) < 2:
            return postprocess(evaluate_pairs(*jnp.indices((len(X), len(Y)))))
        return postprocess(
            _build_symmetric_matrix(evaluate_pairs, 0 * (x.level + sum(profile.parameters)))
        )


class SPD(AbstractPositiveMatrices):
    """Real symmetric positive definite n × n matrices, with the metric tr((X⁻¹dX)²).

    Choose it for covariance matrices: distances do not change when the channels are rescaled or
    mixed. `HeatKernel` and `MaternKernel` support n up to 32, and `TangentKernel` and `heat_ewa` up
    to 128. For radial functions, H holds the n logarithms of the eigenvalues of X⁻¹Y. The flat line
    of log det is included.

    Examples:
        >>> import numpy as np
        >>> import expjax as ej
        >>> space = ej.SPD(2)
        >>> X = np.array([np.diag([1.0, 4.0]), np.diag([9.0, 1.0])])
        >>> print(f"{space.distance(X[0], X[1]):.3f}")
        2.598
        >>> [round(float(x), 3) for x in space.frechet_mean(X).diagonal()]
        [3.0, 2.0]
    """

    def __init__(self, n: int) -> None:
        self._init_root_system(n, field_dimension=1)


class HPD(AbstractPositiveMatrices):
    """Complex Hermitian positive definite n × n matrices, with the conventions of `SPD`.

    Choose it for cross-spectra and covariances of complex signals. Its heat kernel has a closed
    form at every size.
    """

    def __init__(self, n: int) -> None:
        self._init_root_system(n, field_dimension=2)

    def _convert_points(self, **points: ArrayLike) -> list[Any]:
        arrays: dict[str, Any] = {
            name: (jnp if is_traced(x) else np).asarray(x) for name, x in points.items()
        }
        parts = convert_to_floats(**{name: x.real for name, x in arrays.items()})
        return [x.astype(np.result_type(parts[0].dtype, np.complex64)) for x in arrays.values()]


class QPD(_AbstractTypeA):
    """Quaternionic Hermitian positive definite matrices, with each eigenvalue counted once.

    It offers radial functions only, so it cannot be the space of a kernel on points.
    """

    def __init__(self, n: int) -> None:
        self._init_root_system(n, field_dimension=4)


def _build_symmetric_matrix(
    evaluate_pairs: Callable[[Array, Array], Array], diagonal: Array
) -> Array:
    """Evaluates each unordered pair once, as (i, (i + k) mod count) for k up to count / 2."""
    count = len(diagonal)
    index, steps = jnp.arange(count)[:, None], jnp.arange(1, count // 2 + 1)[None]
    ring = jnp.concatenate([diagonal[:, None], evaluate_pairs(index, (index + steps) % count)], 1)
    low, high = jnp.minimum(index, index.T), jnp.maximum(index, index.T)
    is_ahead = high - low <= count // 2
    return ring[jnp.where(is_ahead, low, high), jnp.where(is_ahead, high - low, count + low - high)]


@jax.jit
def _compute_log_eigenvalues(x: Array, y: Array) -> Array:
    size = x.shape[-1]
    rows, columns = (jnp.arange(math.prod(z.shape[:-2])).reshape(z.shape[:-2]) for z in (x, y))
    factors = [positive.factorize_matrices(z.reshape(-1, size, size)) for z in (x, y)]

    evaluate_pairs = functools.partial(positive.compute_log_eigenvalues, *factors)
    return map_in_chunks(evaluate_pairs, rows, columns, elements_per_entry=4 * size**2)


@jax.jit
def _compute_exp_map(x: Array, v: Array) -> Array:
    return positive.compute_unwhitened_exp(x, positive.whiten_matrices(x, v))


@jax.jit
def _compute_log_map(x: Array, y: Array) -> Array:
    return positive.unwhiten_matrices(x, positive.compute_whitened_log(x, y))


@jax.jit
def _compute_norm(x: Array, v: Array) -> Array:
    return _compute_length(positive.flatten_hermitian(positive.whiten_matrices(x, v)))


@jax.jit
def _convert_from_tangent(space: AbstractPositiveMatrices, coordinates: Array) -> Array:
    return space._convert_from_coordinates(
        jnp.eye(space.rank, dtype=coordinates.dtype), coordinates
    )


@jax.jit
def _compute_squared_length(H: Array) -> Array:
    return (H * H).sum(-1)


@jax.jit
def _compute_length(H: Array) -> Array:
    return compute_safe_sqrt(_compute_squared_length(H))
