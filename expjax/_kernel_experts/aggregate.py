"""Exponential weights over kernel ridge fits, on their leave-one-out residuals."""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.arrays import as_real_array, is_traced, mask_invalid, validate_count
from .._core.compilation import bind_as_partial
from .._core.constraints import positive
from .._core.products import dot
from .._geometry.kernels.base import map_row_chunks, validate_point_space
from .._geometry.kernels.nystrom import select_landmarks
from .._geometry.spaces.base import AbstractSpace
from .._geometry.spaces.matrices import AbstractPositiveMatrices
from .._geometry.spaces.points import AbstractPointSpace
from .._geometry.validation import expand_batch_rank, to_host_array, validate_array
from . import ridge
from .calibration import Calibration, fit_calibration
from .chart import Chart, find_subspace, fit_chart, validate_points
from .family import KernelFamily, build_family
from .inputs import encode_targets, merge_copies, validate_times, validate_weights, validate_y

_CURVATURE_RATIOS = (0.0, 0.25, 1.0)
# A curved kernel on matrices costs an eigenvalue problem for each pair, and one solve per size.
_MAX_CURVED_MATRIX_SIZE, _MAX_CURVED_MATRIX_COUNT = 10, 512
# Between these limits, the default rank keeps points · rank² at `_OPERATIONS_PER_KERNEL`.
_MIN_RANK, _MAX_RANK, _OPERATIONS_PER_KERNEL = 256, 1024, 2**32


class _Component(NamedTuple):
    """The weighted sum of the experts at one curvature."""

    family: KernelFamily
    landmarks: Array
    times: Float[Array, " time"]
    coefficients: Float[Array, "time landmark output"]
    column_means: Float[Array, "time landmark"]
    is_exact: Array


class _Experts(NamedTuple):
    """The experts of one kernel, summed under weights that are normalised over its penalties."""

    penalties: Array
    losses: Array
    residuals: Array
    coefficients: Array
    column_means: Array


class _Targets(NamedTuple):
    standardized: Float[Array, "point output"]
    mean: Float[Array, "1 output"]
    scale: Float[Array, ""]
    weights: Float[Array, " point"]  # which sum to the effective sample size


class HeatFit(eqx.Module):
    """The result of `heat_ewa`, which is a weighted mean of kernel ridge fits.

    Attributes:
        weights: The weight of each expert. The next three arrays also have one entry per expert.
        times: The diffusion time of the expert's kernel, in squared lengths of the space.
        curvature_ratios: The curvature of its kernel over that of the space. At 0 the kernel is
            `TangentKernel`, and otherwise it is `HeatKernel`.
        penalties: The ridge penalty, which the expert adds to the diagonal of its Gram matrix.
        held_out: The aggregate at each point, from experts that did not see that point's y.
    """

    weights: Float[Array, " experts"]
    times: Float[Array, " experts"]
    curvature_ratios: Float[Array, " experts"]
    penalties: Float[Array, " experts"]
    held_out: Array
    _chart: Chart = eqx.field(repr=False)
    _components: list[_Component] = eqx.field(repr=False)
    _mean: Array = eqx.field(repr=False)
    _calibration: Calibration | None = eqx.field(repr=False)

    @property
    def space(self) -> AbstractPointSpace:
        """The space of the training points."""
        return self._chart.space

    @bind_as_partial
    def predict(self, points: ArrayLike) -> Array:
        """Returns values `[...]` or probabilities `[..., classes]` for any batch of `points`."""
        array, _ = self.space._convert_points(points=points, center=self._chart.center)
        array = validate_points(self.space, self._chart.subspace, "points", array)
        listed, batch = self.space._flatten_batch(array)
        return _predict_points(self, listed).reshape(batch + self.held_out.shape[1:])


def heat_ewa(
    space: AbstractSpace,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    times: ArrayLike | None = None,
    n_classes: int | None = None,
    temperature: ArrayLike | None = None,
    curvature_ratios: ArrayLike | None = None,
    rank: int | None = None,
) -> HeatFit:
    """Fits a regression or a classifier on covariance matrices or hyperbolic points.

    Choose it to predict from such points without tuning a kernel. Its experts are kernel ridge
    fits over diffusion time, curvature and penalty, weighted by their leave-one-out loss. They are
    built from `y`, so no oracle inequality is claimed. For online forecasts, use `heat_experts`.

    The points keep their tangent coordinates at their Fréchet mean while the curvature varies. The
    fit is invariant under the space's isometries. Matrices may share a null space, and are then
    restricted to its complement. Rows with equal `X` and `y` are held out together, as one row with
    their summed weight. That needs concrete data, so under `jax.jit` merge such rows first.

    Args:
        space: `Hyperbolic(n)`, `PoincareBall(n)`, `SPD(n)` or `HPD(n)`.
        X: The training points, along the first axis.
        y: A number or a class index for each point.
        sample_weight: The relative weight of each point in the ridge fits, their loss and the
            calibration. The weights are rescaled to sum to the effective sample size
            n = (Σw)² / Σw². A weight of zero equals dropping the row. If the weights are traced,
            such a row still contributes to the centre, the default `times` and the landmarks.
        times: By default 13 for each curvature, which span the squared distances in X.
        n_classes: Makes y class indices, and the predictions calibrated probabilities.
        temperature: Makes the weights ∝ prior · exp(−loss / temperature), for the summed square
            or Brier loss. By default they are ∝ prior · loss^(−n/2).
        curvature_ratios: Concrete numbers from 0 to 1, by default (0, 0.25, 1). For matrices
            larger than 10 × 10, or more than 512 of them, the default is (0,).
        rank: With more points than this, each kernel is replaced by this many Nyström features.
            By default it is 1,024 up to 4,096 points, and falls to 256 at 65,536.

    Returns:
        A `HeatFit`, whose `predict` gives values or class probabilities at new points.

    Examples:
        >>> import numpy as np
        >>> import expjax as ej
        >>> labels = np.arange(60) % 2
        >>> signals = np.random.default_rng(0).normal(size=(60, 2, 100))
        >>> signals[labels == 1, 0] *= 2
        >>> X = signals @ signals.mT / 100
        >>> fit = ej.heat_ewa(ej.SPD(2), X[:54], labels[:54], n_classes=2)
        >>> fit.predict(X[54:]).argmax(1).tolist()
        [0, 1, 0, 1, 0, 1]
    """
    space = validate_point_space(space)
    (points,) = space._convert_points(X=X)
    space._check_point_list("X", points, minimum=2)
    y = validate_y(y, points, n_classes)
    y = validate_array("y", y, lambda: {"`heat_ewa` needs every y": jnp.isnan(y)})
    weights, sources = merge_copies(points, y, validate_weights(sample_weight, y))
    is_kept = np.ones(len(y), bool) if is_traced(weights) else weights > 0
    kept, count = slice(None) if is_kept.all() else is_kept, int(is_kept.sum())
    subspace = find_subspace(space, to_host_array(points)[kept])
    points = validate_points(space, subspace, "X", points)
    times = None if times is None else validate_times(times, points)
    temperature = None if temperature is None else positive.leaf("temperature", temperature)
    ratios = _resolve_curvature_ratios(curvature_ratios, space, count)
    rank = _choose_rank(count) if rank is None else validate_count("rank", rank, 2)

    chart = fit_chart(space, subspace, points[kept])
    coordinates, targets = _encode_data(chart, points[kept], y[kept], weights[kept], n_classes)
    families = [build_family(space, ratio, y.dtype) for ratio in ratios]
    fits = [_fit_family(each, coordinates, targets, times, temperature, rank) for each in families]
    fit = _aggregate_experts(chart, fits, targets, temperature, ratios, n_classes)
    if count == len(y):
        return fit
    held_out = jnp.concatenate([fit.held_out, _predict_points(fit, points[~is_kept])])
    positions = (~is_kept).argsort(stable=True).argsort()
    return dataclasses.replace(fit, held_out=held_out[positions[sources]])


def _resolve_curvature_ratios(given: Any, space: AbstractSpace, count: int) -> tuple[float, ...]:
    if given is None:
        is_large = space.rank > _MAX_CURVED_MATRIX_SIZE or count > _MAX_CURVED_MATRIX_COUNT
        is_flat = isinstance(space, AbstractPositiveMatrices) and is_large
        return (0.0,) if is_flat else _CURVATURE_RATIOS
    ratios = to_host_array(as_real_array("curvature_ratios", given))
    if is_traced(ratios) or ratios.ndim != 1 or not ratios.size:
        raise ValueError(f"`curvature_ratios` must be a list of concrete numbers, but is {given}.")
    violations = {"it must be from 0 to 1": ~((ratios >= 0) & (ratios <= 1))}
    return tuple(map(float, validate_array("curvature_ratios", ratios, lambda: violations)))


def _choose_rank(count: int) -> int:
    return int(np.clip(math.isqrt(_OPERATIONS_PER_KERNEL // count), _MIN_RANK, _MAX_RANK))


@jax.jit(static_argnames="n_classes")
def _encode_data(
    chart: Chart, X: Array, y: Array, weights: Array, n_classes: int | None
) -> tuple[Array, _Targets]:
    values = mask_invalid(~jnp.isnan(y)[:, None], encode_targets(y, n_classes))
    weights *= weights.sum() / dot(weights, weights)
    mean = values[:1] + dot(weights[None] / weights.sum(), values - values[:1])
    scale = jax.lax.stop_gradient(abs(values - mean).max())
    scale = jnp.where(scale == 0, 1, scale)
    return chart.compute_coordinates(X), _Targets((values - mean) / scale, mean, scale, weights)


def _compute_weights(
    losses: Array, times: Array, targets: _Targets, temperature: Array | None
) -> Array:
    """Over all axes of `losses`, whose last two are the times and the penalties.

    The prior is proportional to t. With few points many experts fit alike, and the smoother ones
    generalise better.
    """
    log_prior = jnp.log(times / times.max(-1, keepdims=True))[..., None]
    log_prior += expand_batch_rank(ridge.LOG_PENALTY_PRIOR.astype(times.dtype), losses.ndim)
    if temperature is None:
        logits = -targets.weights.sum() / 2 * jnp.log(losses + jnp.finfo(losses.dtype).eps ** 2)
    else:
        temperature = mask_invalid(positive.holds(temperature), temperature).astype(losses.dtype)
        logits = (losses.min() - losses) * targets.scale / temperature * targets.scale
    return jax.nn.softmax(log_prior + logits, axis=None)


@jax.jit(static_argnames="rank")
def _fit_family(
    family: KernelFamily,
    coordinates: Array,
    targets: _Targets,
    times: Array | None,
    temperature: Array | None,
    rank: int,
) -> tuple[_Component, _Experts]:
    points = family.embed_coordinates(coordinates)
    landmarks = select_landmarks(points, rank)
    times = family.choose_times(landmarks) if times is None else times
    compute_gram = family.build_gram_function(landmarks, None)
    compute_cross_gram = family.build_gram_function(points, landmarks)
    data = targets.standardized, targets.weights

    def fit_at_time(t: Array) -> _Experts:
        if landmarks is points:
            fits = ridge.fit_exactly(compute_gram(t), *data)
        else:
            fits = ridge.fit_low_rank(compute_cross_gram(t), compute_gram(t), *data)
        # Summing over the penalties here keeps one array of residuals for each kernel.
        losses = dot((fits.residuals**2).sum(2), targets.weights)
        (weights,) = _compute_weights(losses[None], t[None], targets, temperature)
        sums = (_sum_weighted(weights, each) for each in (fits.residuals, fits.coefficients))
        return _Experts(fits.penalties, losses, *sums, column_means=fits.column_means)

    experts = family.map_times(fit_at_time, times)
    arrays = experts.coefficients, experts.column_means, jnp.array(landmarks is points)
    return _Component(family, landmarks, times, *arrays), experts


@jax.jit(static_argnames=("ratios", "n_classes"))
def _aggregate_experts(
    chart: Chart,
    fits: list[tuple[_Component, _Experts]],
    targets: _Targets,
    temperature: Array | None,
    ratios: tuple[float, ...],
    n_classes: int | None,
) -> HeatFit:
    experts = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(each for _, each in fits))
    times = jnp.stack([each.times for each, _ in fits])
    # [curvature, time, penalty]
    weights = _compute_weights(experts.losses, times, targets, temperature)
    components = [
        each._replace(coefficients=(targets.scale * totals)[:, None, None] * each.coefficients)
        for (each, _), totals in zip(fits, weights.sum(2), strict=True)
    ]
    centered = targets.scale * targets.standardized
    scores = centered - targets.scale * _sum_weighted(weights.sum(2), experts.residuals)
    calibration = None
    if n_classes:
        # A score is relative to the mean of the points from which it was predicted.
        others = targets.weights.sum() - targets.weights
        scores += centered * (targets.weights / others)[:, None]
        one_hot = centered + targets.mean
        calibration = fit_calibration(scores + targets.mean, one_hot, targets.weights)

    def list_by_expert(values: Array) -> Array:
        return jnp.broadcast_to(values, weights.shape).ravel()

    return HeatFit(
        weights.ravel(),
        list_by_expert(times[..., None]),
        list_by_expert(jnp.asarray(ratios, weights.dtype)[:, None, None]),
        experts.penalties.ravel(),
        _convert_scores(scores, targets.mean, calibration),
        chart,
        components,
        targets.mean,
        calibration,
    )


@jax.jit
def _predict_points(fit: HeatFit, X: Array) -> Array:
    coordinates = fit._chart.compute_coordinates(X).astype(fit.weights.dtype)
    scores = sum(_compute_scores(component, coordinates) for component in fit._components)
    return _convert_scores(scores, fit._mean, fit._calibration)


def _compute_scores(component: _Component, coordinates: Array) -> Array:
    family, landmarks, times, coefficients, column_means, is_exact = component

    def compute_rows(points: Array) -> Array:
        compute_gram = family.build_gram_function(points, landmarks)

        def predict_at_time(entry: tuple[Array, Array, Array]) -> Array:
            t, means, coefficients = entry
            centered = compute_gram(t) - means[None]
            # An exact fit's coefficients sum to zero, but they are large and their sum is rounded.
            return dot(centered - jnp.where(is_exact, centered.mean(1)[:, None], 0), coefficients)

        return family.map_times(predict_at_time, (times, column_means, coefficients)).sum(0)

    return map_row_chunks(
        compute_rows, family.embed_coordinates(coordinates), len(landmarks) * len(times)
    )


def _convert_scores(scores: Any, mean: Array, calibration: Calibration | None) -> Array:
    if calibration is None:
        return (scores + mean)[:, 0]
    return jax.nn.softmax(calibration.compute_logits(scores + mean))


def _sum_weighted(weights: Array, values: Array) -> Array:
    return jnp.tensordot(weights, values, weights.ndim, precision="highest")
