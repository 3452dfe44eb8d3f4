"""Local averages as experts, one for each diffusion time, for batch or online aggregation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.products import dot
from .._geometry.approximation.chunks import map_in_chunks
from .._geometry.kernels.base import compute_gram, validate_point_space
from .._geometry.kernels.stationary import HeatKernel
from .._geometry.spaces.base import AbstractSpace
from .._geometry.spaces.points import AbstractPointSpace
from .inputs import encode_targets, validate_times, validate_y

# Multiples of the mean squared distance between two points.
_DEFAULT_TIMES = 2.0 ** np.arange(-13, 0)
_MAX_CHUNK_ENTRIES = 2**25  # kernel values, which take a few hundred megabytes


def heat_experts(
    space: AbstractSpace,
    X: ArrayLike,
    y: ArrayLike,
    at: ArrayLike | None = None,
    *,
    times: ArrayLike | None = None,
    n_classes: int | None = None,
    online: bool = False,
) -> Array:
    """Returns the heat-kernel weighted mean of y for each diffusion time, as `[points, times]`.

    Choose it to get experts for an aggregator of your own, or for online forecasts. For a batch
    fit, `heat_ewa` is usually more accurate.

    Without `at`, each point of X is forecast from the others. The result is then advice for `run`,
    or a dictionary for `ewa`. It is differentiable in the times, the points and y.

    Args:
        space: `Hyperbolic(n)`, `PoincareBall(n)`, `SPD(n)` or `HPD(n)`.
        X: A list of its points.
        y: A number for each, or a class index. A point with NaN is forecast, but not used.
        at: Other points at which to forecast, from all of X.
        times: By default `diffusion_times(space, X)`.
        n_classes: Makes y class indices, and the result probabilities `[points, times, classes]`.
        online: Forecast each point from the earlier ones only. With none, classes are equally
            likely and a number is NaN, which `run` treats as a sleeping expert.
    """
    space, X, at = _validate_points(space, X, at)
    if online and at is not None:
        raise ValueError("With `online`, the points of X are forecast, so `at` must be None.")
    times = _compute_default_times(space, X) if times is None else validate_times(times, X)
    return _compute_local_means_jit(
        space, X, validate_y(y, X, n_classes), at, times, n_classes, online
    )


def diffusion_times(space: AbstractSpace, X: ArrayLike) -> Float[Array, " times"]:
    """Returns the default `times` of `heat_experts`, for example to label its columns.

    There are 13, each twice the last, up to half the mean squared distance between points of X.
    """
    return _compute_default_times(*_validate_points(space, X, None)[:2])


def _validate_points(space: Any, X: Any, at: Any) -> tuple[AbstractPointSpace, Array, Array | None]:
    space = validate_point_space(space)
    given = {"X": X} if at is None else {"X": X, "at": at}
    arrays = space._convert_points(**given)
    for name, array in zip(given, arrays, strict=True):
        space._check_point_list(name, array, minimum=2 if name == "X" else 0)
    X, others = space._validate_point_sets(arrays[0], arrays[-1], names=("X", "at"))
    return space, X, None if at is None else others


@jax.jit
def _compute_default_times(space: Any, X: Array) -> Array:
    order = np.random.default_rng(0).permutation(len(X))
    spread = space.squared_distance(X[order], X[np.roll(order, 1)]).mean()
    return jnp.where(spread == 0, 1, spread) * _DEFAULT_TIMES.astype(spread.dtype)


def _compute_local_means(
    space: AbstractPointSpace,
    X: Array,
    y: Array,
    at: Array | None,
    times: Array,
    n_classes: int | None,
    online: bool,
) -> Array:
    points, targets = X if at is None else at, encode_targets(y, n_classes)
    index, default_forecast = jnp.arange(len(X))[None], 1 / n_classes if n_classes else jnp.nan

    def smooth_rows(rows: Array) -> Array:
        pair = (X, None) if at is None and len(rows) == len(X) else (points[rows], X)
        used = jnp.broadcast_to(~jnp.isnan(y), (len(rows), len(X)))
        if at is None:
            used &= index < rows[:, None] if online else index != rows[:, None]
        has_data = used.any(1, keepdims=True)

        def smooth_at_time(t: Array) -> Array:
            weights = jax.nn.softmax(
                compute_gram(HeatKernel(space, t), *pair, as_log=True), where=used | ~has_data
            )
            return jnp.where(has_data, dot(weights, targets), default_forecast)

        return jax.lax.map(smooth_at_time, times, batch_size=time_batch_size).swapaxes(0, 1)

    # Matrices' eigenvalues cost most, and all times share them. In rank one a time has its own
    # table, which is read three times as fast alone.
    time_batch_size = None if space.rank == 1 else len(times)
    weight = len(times) * len(X)
    means = map_in_chunks(
        smooth_rows,
        jnp.arange(len(points)),
        elements_per_entry=weight,
        max_elements=_MAX_CHUNK_ENTRIES,
    )
    return means if n_classes else means[..., 0]


_compute_local_means_jit = jax.jit(_compute_local_means, static_argnames=("n_classes", "online"))
