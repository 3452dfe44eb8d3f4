"""What every kernel offers: Gram matrices, products with them and low-rank features."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.arrays import as_real_array, is_traced, mask_invalid, validate_count
from ..._core.compilation import bind_as_partial
from ..._core.constraints import check_constraints, positive, satisfies_constraints
from ..._core.products import dot
from ..approximation.chunks import map_in_chunks
from ..spaces.base import AbstractSpace
from ..spaces.points import AbstractPointSpace
from ..validation import find_unbounded_entries, validate_requirement
from . import nystrom, tiles
from .batching import call_with_gram_batching

_MAX_BLOCK_SIZE = 2048
_MAX_CHUNK_ENTRIES = _MAX_BLOCK_SIZE**2
# Features are the leading eigenvectors of a larger set of landmarks.
_LANDMARKS_PER_FEATURE, _MAX_EXTRA_LANDMARKS = 4, 1536

# XLA flushes subnormal numbers to zero.
scale_constraint = dataclasses.replace(
    positive,
    requirement="a positive, finite number that is not subnormal",
    holds=lambda x: (x >= jnp.finfo(x.dtype).tiny) & (x < np.inf),
)


class AbstractKernel(eqx.Module):
    """The base class of positive definite kernels on the points of a space, with k(x, x) = 1."""

    space: eqx.AbstractVar[AbstractPointSpace]

    # `jax.jit(kernel)` hashes the kernel, and its arrays have no hash.
    __hash__ = object.__hash__

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Evaluates the kernel between each point of X and each of Y, which by default is X.

        The result has the batch axes of X and then those of Y, so two single points give a scalar.
        Nested `jax.vmap` over single points is computed as one Gram matrix.
        """
        return _evaluate_kernel(self, X, Y, False)

    @bind_as_partial
    def log(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Returns the logarithm of `kernel(X, Y)`. Use it where the values would underflow."""
        return _evaluate_kernel(self, X, Y, True)

    @bind_as_partial
    def compute_diagonal(self, X: ArrayLike) -> Array:
        """Returns k(x, x), which is 1, with the batch shape of X and without a Gram matrix."""
        points, batch = self.space._flatten_batch(validate_point_sets(self, X, None)[0])
        is_valid = jnp.isfinite(points).all(range(1, points.ndim)) & satisfies_constraints(self)
        return mask_invalid(is_valid, jnp.ones(len(points), points.real.dtype)).reshape(batch)

    @bind_as_partial
    def compute_matvec(self, X: ArrayLike, vector: ArrayLike) -> Array:
        """Returns `kernel(X) @ vector`, for `vector` of shape `[points]` or `[points, columns]`.

        Use it when the Gram matrix does not fit in memory. It is computed in blocks, also for the
        gradient, so memory is linear in `len(X)`. Time is quadratic. For linear time at the cost of
        an approximation, use `compute_features`.
        """
        X, array = validate_point_list(self, "X", X, minimum=1), as_real_array("vector", vector)
        if array.ndim not in (1, 2) or len(array) != len(X):
            raise ValueError(
                f"`vector` must have shape [{len(X)}] or [{len(X)}, columns], but has "
                f"{array.shape}."
            )
        array = validate_requirement("vector", array.astype(X.real.dtype), find_unbounded_entries)
        columns = array[:, None] if array.ndim == 1 else array
        return _multiply_gram(self, X, columns).reshape(array.shape)

    def compute_features(self, X: ArrayLike, rank: int) -> Float[Array, "points rank"]:
        """Returns deterministic Nyström features F, with F Fᵀ close to `kernel(X)`.

        Use them to fit or sample a Gaussian process in time linear in `len(X)`. The error is
        positive semidefinite, and its diagonal is `1 - (F**2).sum(1)`. Features of different calls
        are not comparable, so pass training and test points together.
        """
        X = validate_point_list(self, "X", X, minimum=1)
        return _compute_features(self, X, validate_count("rank", rank, 1))

    @property
    def _is_costly_per_pair(self) -> bool:
        """Whether a pair of points takes a microsecond or more."""
        return self.space.rank >= 4

    @abc.abstractmethod
    def _compute_matrix(self, X: Array, Y: Array, as_log: bool) -> Array:
        """For two lists of valid points. Y may be X itself."""


def validate_point_space(space: Any) -> AbstractPointSpace:
    if not isinstance(space, AbstractPointSpace):
        given = repr(space) if isinstance(space, AbstractSpace) else f"a {type(space).__name__}"
        raise ValueError(
            f"A kernel needs a space with points, `Hyperbolic(n)`, `PoincareBall(n)`, `SPD(n)` or "
            f"`HPD(n)`, but got {given}."
        )
    return space


def validate_point_sets(
    kernel: AbstractKernel, X: ArrayLike, Y: ArrayLike | None, names: tuple[str, str] = ("X", "Y")
) -> tuple[Array, Array | None]:
    """Y is None where it is X, so that a space can use the symmetry."""
    check_constraints(kernel)
    is_symmetric = Y is None or Y is X
    given: dict[str, Any] = {names[0]: X} if is_symmetric else {names[0]: X, names[1]: Y}
    arrays = kernel.space._convert_points(**given)
    X, Y = kernel.space._validate_point_sets(arrays[0], arrays[-1], names)
    return X, None if is_symmetric else Y


def validate_point_list(kernel: AbstractKernel, name: str, X: Any, minimum: int) -> Array:
    (points,) = kernel.space._convert_points(**{name: X})
    kernel.space._check_point_list(name, points, minimum)
    return validate_point_sets(kernel, points, None, (name, name))[0]


@jax.jit(static_argnames="as_log")
def compute_gram(kernel: AbstractKernel, X: Array, Y: Array | None, as_log: bool = False) -> Array:
    """Without validation."""
    X, rows = kernel.space._flatten_batch(X)
    Y, columns = (X, rows) if Y is None else kernel.space._flatten_batch(Y)
    return kernel._compute_matrix(X, Y, as_log).reshape(rows + columns)


@jax.jit
def _multiply_gram(kernel: AbstractKernel, X: Array, array: Float[Array, "points k"]) -> Array:
    """Each block above the diagonal is computed once, and also used as its transpose."""
    count = -(-len(X) // _MAX_BLOCK_SIZE)
    if count == 1:
        return dot(compute_gram(kernel, X, None), array)
    size = -(-len(X) // count)
    points = X[np.arange(count * size).reshape(count, size) % len(X)]
    blocks = jnp.pad(array, ((0, count * size - len(X)), (0, 0))).reshape(count, size, -1)

    @jax.checkpoint
    def multiply_block(i: Array, j: Array) -> tuple[Array, Array]:
        gram = compute_gram(kernel, points[i], points[j])
        return dot(gram, blocks[j]), jnp.where(i == j, 0, dot(blocks[i].T, gram).T)

    def add_block(total: Array, indices: Any) -> tuple[Array, None]:
        upper, lower = multiply_block(*indices)
        return total.at[indices[0]].add(upper).at[indices[1]].add(lower), None

    total, _ = jax.lax.scan(add_block, jnp.zeros_like(blocks), np.triu_indices(count))
    return total.reshape(count * size, -1)[: len(X)]


def map_row_chunks(function: Callable[[Array], Array], X: Array, entries_per_row: int) -> Array:
    """`function(X)`, which treats each row of X independently, in bounded memory."""
    return map_in_chunks(
        lambda indices: function(X[indices]),
        jnp.arange(len(X)),
        elements_per_entry=entries_per_row,
        max_elements=_MAX_CHUNK_ENTRIES,
    )


def _evaluate_kernel(
    kernel: AbstractKernel, X: ArrayLike, Y: ArrayLike | None, as_log: bool
) -> Array:
    rows, columns = validate_point_sets(kernel, X, Y)
    point_rank = len(kernel.space.point_shape)
    is_list = rows.ndim == (rows if columns is None else columns).ndim == point_rank + 1
    if kernel._is_costly_per_pair and is_list and tiles.can_use_tiles(kernel, rows, columns):
        function = functools.partial(compute_gram, as_log=as_log)
        return tiles.compute_in_tiles(function, kernel, rows, columns)
    if (
        Y is None
        or columns is None
        or min(rows.ndim, columns.ndim) > point_rank
        or not is_traced((X, Y))
    ):
        return compute_gram(kernel, rows, columns, as_log)
    # Traced points are validated after the batch axes are merged, and not once for each pair.
    points = kernel.space._convert_points(X=X, Y=Y)
    return call_with_gram_batching(_compute_validated_gram, as_log, point_rank, kernel, *points)


def _compute_validated_gram(kernel: AbstractKernel, X: Array, Y: Array, as_log: bool) -> Array:
    return compute_gram(kernel, *validate_point_sets(kernel, X, Y), as_log)


@jax.jit(static_argnames="rank")
def _compute_features(kernel: AbstractKernel, X: Array, rank: int) -> Array:
    count = min(_LANDMARKS_PER_FEATURE * rank, rank + _MAX_EXTRA_LANDMARKS)
    landmarks = nystrom.select_landmarks(X, count)
    gram = compute_gram(kernel, landmarks, None)
    projection = nystrom.build_projection(gram, min(rank, len(X)))
    projection = jnp.pad(projection, ((0, 0), (0, max(rank - len(X), 0))))
    if len(X) <= count:
        return dot(gram, projection)
    return map_row_chunks(
        lambda rows: dot(compute_gram(kernel, rows, landmarks), projection), X, count
    )
