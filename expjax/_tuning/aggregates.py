"""`sweep` and `tune` for the batch aggregates, by SURE or by held-out loss."""

__lazy_modules__ = ["optax"]

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._batch.aggregate import AbstractAggregate
from .._batch.convergence import warn_unless
from .._batch.dictionary import compute_stein_risk
from .._batch.finite import EWA
from .._batch.guarantee import is_below_min_temperature
from .._batch.smoothers import AbstractSmoothers
from .._batch.sparse.regression import SparseEWA
from .._core.arrays import as_real_array, get_working_dtype, is_traced, mask_invalid
from .._core.batching import map_in_chunks
from .._core.hyperparameters import find_hyperparameters, replace_leaves
from .._core.progress import show_progress
from .coordinates import Coordinates
from .descent import MIN_MULTISTART_STEPS, minimize_objective
from .grid import Grid
from .sequences import split_rounds

# The maximum number of array elements in one chunk of settings.
_MAX_CHUNK_ELEMENTS = 2**24


class AggregateSweep(eqx.Module):
    """The result of `sweep` for a batch aggregate, such as `EWA`.

    Every array starts with an axis for each key of the grid.

    Attributes:
        fits: The fit at each point; with `holdout`, on the rows before it.
        sure: Each point's own unbiased risk estimate (SURE), if the noise is Gaussian. The least of
            them underestimates the risk of the chosen point.
        held_out_loss: The summed squared error on the last rows; None without `holdout`.
        least_temperature: The aggregate's default temperature, below which `best` does not go.
    """

    fits: Any
    sure: Array | None
    held_out_loss: Array | None
    least_temperature: Float[Array, ""]
    aggregate: AbstractAggregate
    grid: Grid

    @property
    def values(self) -> dict[str, Array]:
        """The values along each axis, in the order of the axes."""
        return self.grid.values

    def best(self, *, guaranteed: bool = True) -> AbstractAggregate:
        """Returns the aggregate with the least held-out loss, or else the least SURE.

        If `guaranteed`, swept temperatures below `least_temperature` are excluded.
        """
        scores = _select_criterion(self.sure, self.held_out_loss)
        eligible = _has_converged(self.fits) & jnp.isfinite(scores)
        if guaranteed and "temperature" in self.grid.paths:
            eligible &= ~is_below_min_temperature(self.fits.temperature, self.least_temperature)
        if not is_traced(eligible) and not eligible.any():
            raise ValueError(
                "No point of the grid has converged at a temperature of at least "
                f"{self.least_temperature:.4g}. To allow colder ones, pass `guaranteed=False`."
            )
        return self.grid.apply_point(self.aggregate, jnp.where(eligible, scores, jnp.inf).argmin())


class TunedAggregate(eqx.Module):
    """The result of `tune` for a batch aggregate, such as `EWA`.

    Attributes:
        aggregate: The aggregate with the tuned values, which are also in `values`, by name.
        fit: Its fit to all the data, with neither `sure` nor a guarantee.
        history: The criterion at each step. It was minimised, so it does not estimate the risk.
        converged: Whether the gradient was within tolerance of zero at the best point.
        diverged: Whether the descent met a value that is not finite, or ended above its start.
    """

    aggregate: AbstractAggregate
    values: dict[str, Array]
    fit: Any
    history: Float[Array, " steps"]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
    diverged: Bool[Array, ""]


class _ScoringData(NamedTuple):
    """The data, split, and the noise variance with which all settings are scored."""

    inputs: Any
    y: Array
    held_out: tuple[Array, Array] | None
    variance: Array | None

    def score_aggregate(
        self, aggregate: AbstractAggregate
    ) -> tuple[Any, Array | None, Array | None]:
        """The fit, its SURE and its held-out loss."""
        fit, sure, loss = aggregate.fit(self.inputs, self.y), None, None
        if self.variance is not None:
            residual_sum = ((self.y - fit.fitted) ** 2).sum()
            sure = compute_stein_risk(
                residual_sum, fit.degrees_of_freedom, self.variance, len(self.y)
            )
        if self.held_out is not None:
            loss = ((fit.predict(self.held_out[0]) - self.held_out[1]) ** 2).sum()
        return fit, sure, loss


def sweep_aggregate(
    aggregate: AbstractAggregate,
    grid: Mapping[str, ArrayLike],
    inputs: Any,
    y: Any,
    holdout: float,
    mesh: Mesh | None,
    progress: bool,
) -> AggregateSweep:
    data, resolved, min_temperature = _prepare_scoring(aggregate, inputs, y, holdout)
    points = Grid(resolved, grid)
    fits, sure, loss = _fit_grid(aggregate, points, data, mesh, progress)
    warn_unless(_has_converged(fits).all(), "Some fits did not converge: see `fits.converged`.")
    return AggregateSweep(fits, sure, loss, min_temperature, aggregate, points)


def tune_aggregate(
    aggregate: AbstractAggregate,
    inputs: Any,
    y: Any,
    wrt: str | Iterable[str] | None,
    holdout: float,
    guaranteed: bool,
    optimizer: "optax.GradientTransformation | None",
    steps: int,
    progress: bool,
) -> TunedAggregate:
    data, resolved, min_temperature = _prepare_scoring(aggregate, inputs, y, holdout)
    targets = find_hyperparameters(resolved, "temperature" if wrt is None else wrt)
    lower_limits = {
        name: min_temperature.astype(each.value.dtype)
        for name, each in targets.items()
        if guaranteed and each.path == "temperature"
    }
    is_sparse = isinstance(aggregate, SparseEWA)
    rebuild = Coordinates(aggregate, targets, {}, lower_limits)
    use_multistart = optimizer is None and steps >= MIN_MULTISTART_STEPS and not is_sparse

    def raise_for_invalid_start() -> None:
        raise ValueError("The fit does not converge at the start: give other first values.")

    objective, starts = _Criterion(rebuild, data), rebuild.get_start_values(use_multistart)
    descent = minimize_objective(
        objective, starts, optimizer, steps, progress, raise_for_invalid_start
    )
    values = rebuild.convert_to_constrained(descent.best_free)
    tuned = replace_leaves(aggregate, {each.path: values[name] for name, each in targets.items()})
    history, _, converged, diverged = descent.get_summary()
    fit = tuned.fit(inputs, y).as_tuned()
    return TunedAggregate(tuned, values, fit, history, descent.steps, converged, diverged)


def reject_online_options(**options: Any) -> None:
    """Each is None, zero or empty by default."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, int | tuple) and not value):
            raise ValueError(f"`{name}` is for online forecasters, and not for a batch aggregate.")


def _prepare_scoring(
    aggregate: AbstractAggregate, inputs: Any, y: Any, holdout: float
) -> tuple[_ScoringData, AbstractAggregate, Array]:
    """The data, the aggregate with its defaults applied, and its default temperature."""
    pilot = replace_leaves(aggregate, {"temperature": None}).fit(inputs, y)
    resolved = replace_leaves(
        aggregate,
        {
            path: value.astype(get_working_dtype())
            for path, value in aggregate.defaults(pilot).items()
            if getattr(aggregate, path) is None
        },
    )
    dtype, is_family = pilot.fitted.dtype, isinstance(inputs, AbstractSmoothers)
    y, held_out = jnp.asarray(as_real_array("y", y), dtype), None
    inputs = inputs if is_family else jnp.asarray(as_real_array("inputs", inputs), dtype)
    if (fitted_count := int(split_rounds(np.array([len(y)]), holdout).sum())) < len(y):
        if is_family:
            raise ValueError("A family of smoothers is tied to its rows, so it takes no `holdout`.")
        inputs, y, held_out = (
            inputs[:fitted_count],
            y[:fitted_count],
            (inputs[fitted_count:], y[fitted_count:]),
        )
    variance = None if pilot.sure is None else pilot.noise.sigma**2
    return _ScoringData(inputs, y, held_out, variance), resolved, pilot.temperature


def _fit_grid(
    aggregate: AbstractAggregate,
    points: Grid,
    data: _ScoringData,
    mesh: Mesh | None,
    progress: bool,
) -> Any:
    shapes = [leaf.shape for leaf in jax.tree.leaves(data.inputs)]
    # `EWA` works on the dictionary once for all settings. The others do so for each.
    size = sum(shapes[0]) if isinstance(aggregate, EWA) else sum(map(np.prod, shapes))
    max_chunk_size, indices = max(_MAX_CHUNK_ELEMENTS // int(size), 1), np.arange(points.size)
    run = functools.partial(
        _fit_points, aggregate, points, data, max_chunk_size=max_chunk_size, mesh=mesh
    )
    if is_traced((aggregate, points, data)) or mesh or points.size <= max_chunk_size:
        return _join_chunks([run(indices)], points)
    # Python's loop can be interrupted. Padding repeats the first points.
    count, parts = math.ceil(points.size / max_chunk_size), []
    with show_progress("sweep", count, "chunks", progress) as count_chunks:
        for chunk in np.resize(indices, (count, math.ceil(points.size / count))):
            parts.append(jax.block_until_ready(run(chunk)))
            count_chunks(1)
    return _join_chunks(parts, points)


@jax.jit(static_argnames=("max_chunk_size", "mesh"))
def _fit_points(
    aggregate: AbstractAggregate,
    points: Grid,
    data: _ScoringData,
    indices: np.ndarray,
    max_chunk_size: int,
    mesh: Mesh | None,
) -> Any:
    return map_in_chunks(
        lambda shared, values: shared[1].score_aggregate(replace_leaves(shared[0], values)),
        (aggregate, data),
        points.get_settings(indices),
        max_chunk_size,
        mesh,
        gather=True,
    )


@jax.jit
def _join_chunks(parts: list[Any], points: Grid) -> Any:
    def join_arrays(*arrays: Array) -> Array:
        return jnp.concatenate(arrays)[: points.size].reshape(points.shape + arrays[0].shape[1:])

    return jax.tree.map(join_arrays, *parts)


def _select_criterion(sure: Array | None, held_out_loss: Array | None) -> Array:
    score = sure if held_out_loss is None else held_out_loss
    if score is None:
        raise ValueError("SURE needs Gaussian noise. For another law, give `holdout`.")
    return score


def _has_converged(fit: Any) -> Array:
    return getattr(fit, "converged", jnp.array(True))


class _Criterion(eqx.Module):
    rebuild: Coordinates[AbstractAggregate]
    data: _ScoringData

    def __call__(self, free: dict[str, Array]) -> tuple[Array, Array]:
        """The descent sees it in units of the responses' variance, so that theirs do not matter."""
        fit, sure, loss = self.data.score_aggregate(self.rebuild(free))
        score = mask_invalid(_has_converged(fit), _select_criterion(sure, loss))
        unit = self.data.y.var() if self.data.variance is None else self.data.variance
        return score / jnp.where(unit > 0, unit, 1), score
