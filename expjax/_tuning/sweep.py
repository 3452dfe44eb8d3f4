import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, overload

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike

from .._batch.aggregate import AbstractAggregate
from .._core.arrays import is_traced
from .._core.progress import show_progress
from .._online.driver.execution import execute_plan
from .._online.driver.loop import RunResult
from .._online.driver.plan import Plan
from .._online.driver.run import find_invalid_run, get_trace_fields, raise_for_series
from .._online.forecasters.base import AbstractForecaster, validate_forecaster
from .._online.records import Rounds, State
from .._online.trace import Trace, validate_save
from .._online.validation import (
    RoundArguments,
    check_expert_count,
    check_state,
    raise_if_invalid,
    replace_loss,
    validate_reduction,
)
from .aggregates import AggregateSweep, reject_online_options, sweep_aggregate
from .grid import Grid
from .sequences import validate_sequences


class Sweep(Trace):
    """The result of `sweep`: a `Trace` whose arrays start with an axis for each key of the grid."""

    forecaster: AbstractForecaster
    grid: Grid
    # Whether an axis of sequences follows those of the grid.
    has_sequences: bool = eqx.field(static=True)

    @property
    def values(self) -> dict[str, Array]:
        """The values along each axis, in the order of the axes."""
        return self.grid.values

    def best(self, by: ArrayLike | None = None) -> AbstractForecaster:
        """Returns the forecaster for which `by` is least. By default `by` is `total_loss`.

        For a batch of sequences, their losses are summed. After a `vmap`, each element has its own
        best. It is chosen in hindsight, so its loss here underestimates its loss on new data.
        """
        if self.total_loss.ndim > len(self.grid.axes) + self.has_sequences:
            return jax.vmap(Sweep.best)(self, None if by is None else jnp.asarray(by))
        totals = self.total_loss.sum(-1) if self.has_sequences else self.total_loss
        scores = jnp.asarray(totals if by is None else by)
        if scores.shape != self.grid.shape:
            raise ValueError(f"`by` must have shape {self.grid.shape}, but has {scores.shape}.")
        return self.grid.apply_point(self.forecaster, jnp.nanargmin(scores))


@overload
def sweep(forecaster: AbstractForecaster, *data: Any, **options: Any) -> Sweep: ...
@overload
def sweep(forecaster: AbstractAggregate, *data: Any, **options: Any) -> AggregateSweep: ...
def sweep(  # pyright: ignore[reportInconsistentOverload]
    forecaster: AbstractForecaster | AbstractAggregate,
    grid: Mapping[str, ArrayLike],
    advice: Any,
    outcomes: Any = None,
    awake: ArrayLike | None = None,
    state: State | None = None,
    delay: int = 0,
    *,
    blocks: ArrayLike | None = None,
    reduction: Literal["mean"] | None = None,
    importance: ArrayLike | None = None,
    save: str | Iterable[str] = (),
    holdout: float = 0,
    batched: bool | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
    fused: bool = False,
) -> Sweep | AggregateSweep:
    """Runs a forecaster at every point of a grid of hyperparameters, as one compiled program.

    Choose it to see how the loss depends on one or two hyperparameters. For more of them use
    `tune`, and to choose them without hindsight use `Calibrated`. The points share the work on the
    experts' losses. The grid runs a chunk at a time, so that working memory stays small, also for a
    gradient.

    A batch aggregate, such as `EWA(noise)`, may replace the forecaster. Pass the two arguments of
    its `fit` as `advice` and `outcomes`.

    Args:
        forecaster: The forecaster to vary. It supplies the hyperparameters that are not swept.
        grid: The values to try, by name, such as `{"eta": etas, "alpha": alphas}`. For a prior,
            give one in each row. A name is that of a field, or a dotted path such as "rule.eta".
        advice: As for `run`, and so are `outcomes`, `awake`, `delay`, `blocks`, `reduction`,
            `importance` and `fused`. For a batch of sequences, such as seeds or data sets, give
            them as for `tune`. The results then have an axis of sequences after those of the grid.
        state: The state of an earlier sweep over this grid, or of one run, to resume from there.
        save: The series to keep for every point, as for `run`. By default, none.
        holdout: For a batch aggregate, the last rows to keep out of the fits and to score them on:
            a fraction below 1, or a number of rows.
        batched: As for `tune`.
        mesh: The devices over which to distribute the grid, which may have any size.
        progress: Whether to show a bar once the work has taken two seconds.

    Returns:
        A `Sweep`, or for a batch aggregate an `AggregateSweep`.

    Examples:
        The best expert changes halfway, so sharing a little weight helps.

        >>> import numpy as np
        >>> import expjax as ej
        >>> advice, outcomes = np.tile([0.0, 1.0], (20, 1)), np.repeat([0.0, 1.0], 10)
        >>> forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.FixedShare(eta=2.0, alpha=0.0))
        >>> result = ej.sweep(forecaster, {"alpha": [0.0, 0.1, 1.0]}, advice, outcomes)
        >>> print(np.asarray(result.total_loss).round(1))
        [10.   1.7  5. ]
        >>> print(f"{result.best().rule.alpha:.1f}")
        0.1
    """
    if isinstance(forecaster, AbstractAggregate):
        reject_online_options(awake=awake, delay=delay, blocks=blocks, importance=importance)
        reject_online_options(
            state=state, save=save, batched=batched, reduction=reduction, fused=fused
        )
        return sweep_aggregate(forecaster, grid, advice, outcomes, holdout, mesh, progress)
    if holdout:
        raise ValueError(
            "`holdout` is for batch aggregates. Use `save='losses'` to split by round."
        )
    points = Grid(validate_forecaster(forecaster), grid)
    arguments = RoundArguments(advice, outcomes, awake, importance, blocks, delay)
    loss, rounds, _, batched = validate_sequences(forecaster, arguments, batched)
    validated, series_shape = replace_loss(forecaster, loss), rounds.advice.shape[:batched]
    length, n_experts, *_ = rounds.advice.shape[batched:]
    first, settings = _expand_grid(points, validated)
    check_expert_count(first, n_experts)
    if state is not None:
        check_state(state, n_experts, points.shape + series_shape, rounds.delay)
    plan, is_mean = (
        Plan(validate_save(save), mesh=mesh, is_fused=fused),
        validate_reduction(reduction),
    )
    run = functools.partial(execute_plan, validated, plan=plan, is_mean=is_mean, settings=settings)
    with show_progress("sweep", length, "rounds", progress) as report:
        result = (
            _map_sequences(run, state, rounds)
            if batched
            else run(state, rounds, report_progress=report)
        )
    index = find_invalid_run(result)
    point = (
        first if index is None else points.apply_point(validated, index // math.prod(series_shape))
    )
    if batched:
        raise_for_series(result, point, state, rounds)
    else:
        raise_if_invalid(result.carry.state.total_loss, point, state, rounds)
    fields = get_trace_fields(validated, result)
    if len(points.shape) > 1:
        fields = _unflatten_grid(fields, points.shape)
    return Sweep(*fields, forecaster=forecaster, grid=points, has_sequences=batched)


def _map_sequences(run: Callable[..., RunResult], state: State | None, rounds: Rounds) -> RunResult:
    """Every array of the result starts with [points, sequences]."""
    starts, rounds = rounds.is_block_start, dataclasses.replace(rounds, has_series_axis=False)
    axes = jax.tree.map(lambda _: 0, rounds)
    # `reduction="mean"` needs concrete blocks, which `vmap` would trace.
    if starts is not None and not is_traced(starts) and (starts == starts[:1]).all():
        rounds = dataclasses.replace(rounds, is_block_start=starts[0])
        axes = dataclasses.replace(axes, is_block_start=None)
    ndim = 0 if state is None else state.total_loss.ndim
    return jax.vmap(run, (ndim - 1 if ndim else None, axes), 1)(state, rounds.to_floats())


@jax.jit
def _expand_grid(
    points: Grid, forecaster: AbstractForecaster
) -> tuple[AbstractForecaster, dict[str, Array]]:
    """The forecaster at the first point, and the values at all points."""
    return points.apply_point(forecaster, 0), points.get_settings()


@jax.jit(static_argnums=1)
def _unflatten_grid(tree: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), tree)
