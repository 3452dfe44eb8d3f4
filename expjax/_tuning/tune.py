__lazy_modules__ = ["optax"]

from collections.abc import Iterable
from typing import Any, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from .._batch.aggregate import AbstractAggregate
from .._core.arrays import is_traced, mask_invalid, validate_count
from .._core.devices import get_mesh, get_platform
from .._core.hyperparameters import replace_leaves
from .._online.driver.execution import execute_plan
from .._online.driver.plan import Plan, drop_full_awake, select_path
from .._online.driver.run import raise_for_series
from .._online.forecasters.base import AbstractForecaster, validate_forecaster
from .._online.records import Rounds
from .._online.validation import RoundArguments, replace_loss
from .aggregates import TunedAggregate, reject_online_options, tune_aggregate
from .coordinates import Coordinates
from .descent import MIN_MULTISTART_STEPS, minimize_objective
from .sequences import mark_series, split_rounds, validate_sequences
from .unconstrain import unconstrain_forecaster


class History(eqx.Module):
    """The progress of `tune`, with a row for each step. The first row has the initial values.

    Use it to check convergence. Under a JAX transformation there is a row for each step allowed,
    and those not taken are NaN.

    Attributes:
        fitted_loss: The total loss on the rounds that are fitted.
        held_out_loss: The total loss on the held-out rounds; None without `holdout`.
        values: The hyperparameters, by name.
    """

    fitted_loss: Float[Array, " steps"]
    held_out_loss: Float[Array, " steps"] | None
    values: dict[str, Array]


class Tuned(eqx.Module):
    """The result of `tune`, at the step of least `fitted_loss`.

    Attributes:
        forecaster: The forecaster with the tuned values.
        values: Those values, by name.
        fitted_loss: The total loss on the rounds that were fitted. It underestimates the loss on
            new data.
        held_out_loss: The total loss on the last rounds, which were not fitted; None without
            `holdout`.
        converged: Whether the gradient was within tolerance of zero at the best point.
        diverged: Whether the descent met a value that is not finite, or ended above its start.
    """

    forecaster: AbstractForecaster
    values: dict[str, Array]
    fitted_loss: Float[Array, ""]
    held_out_loss: Float[Array, ""] | None
    history: History
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
    diverged: Bool[Array, ""]


@overload
def tune(forecaster: AbstractForecaster, *data: Any, **options: Any) -> Tuned: ...
@overload
def tune(forecaster: AbstractAggregate, *data: Any, **options: Any) -> TunedAggregate: ...
def tune(  # pyright: ignore[reportInconsistentOverload]
    forecaster: AbstractForecaster | AbstractAggregate,
    advice: Any,
    outcomes: Any = None,
    awake: Any = None,
    *,
    delay: int = 0,
    blocks: Any = None,
    importance: Any = None,
    wrt: str | Iterable[str] | None = None,
    holdout: float = 0,
    guaranteed: bool = True,
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 200,
    batched: bool | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
    fused: bool = False,
) -> Tuned | TunedAggregate:
    """Fits a forecaster's hyperparameters by gradient descent on its total loss.

    Choose it when a grid for `sweep` would be too large, as for a prior or several rates. It
    descends in the coordinates of `unconstrain`, so the values always stay valid. They are chosen
    in hindsight: use `holdout` to estimate the loss on new data.

    A batch aggregate, such as `EWA(noise)`, may replace the forecaster. Pass the two arguments of
    its `fit` as `advice` and `outcomes`. By default its temperature is tuned, on SURE, or with
    `holdout` on the loss of the last rows. If `guaranteed`, the temperature stays at or above its
    default.

    Args:
        forecaster: The forecaster to tune. Its hyperparameters are the initial values.
        advice: As for `run`, and so are `outcomes`, `awake`, `delay`, `blocks`, `importance` and
            `fused`. For a batch of independent sequences, give each array an extra first axis, or
            give lists if their lengths differ.
        wrt: The names of the hyperparameters to tune, as for `sweep`. By default they are the
            scalar ones outside the loss, such as η.
        holdout: The last rounds of each sequence to keep out of the fit: a fraction below 1, or a
            number of rounds.
        guaranteed: Whether η stays in the range in which the forecaster's bound holds.
        optimizer: Any optax optimizer, including L-BFGS. It sees the mean loss of a round. The
            default needs no settings: it tries rates of many sizes, and continues from the best by
            Rprop.
        steps: The maximum number of steps. It stops sooner once the gradient vanishes.
        batched: Whether there is a batch of sequences. It is inferred, except for a `FunctionLoss`.
        mesh: The devices over which to distribute a batch.
        progress: Whether to show a bar once the work has taken two seconds.

    Returns:
        A `Tuned`, or for a batch aggregate a `TunedAggregate`.

    Warns:
        ConvergenceWarning: If the descent diverges.

    Examples:
        The best expert changes every ten rounds, and `tune` finds how much weight to share.

        >>> import numpy as np
        >>> import expjax as ej
        >>> advice, outcomes = np.tile([0.0, 1.0], (40, 1)), np.repeat([0.0, 1.0, 0.0, 1.0], 10)
        >>> forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.FixedShare(eta=2.0, alpha=0.5))
        >>> tuned = ej.tune(forecaster, advice, outcomes, wrt="alpha")
        >>> print(f"alpha {tuned.values['alpha']:.2f}, total loss {tuned.fitted_loss:.1f}")
        alpha 0.25, total loss 3.9
    """
    steps = validate_count("steps", steps, 1)
    if isinstance(forecaster, AbstractAggregate):
        reject_online_options(awake=awake, delay=delay, blocks=blocks, importance=importance)
        reject_online_options(batched=batched, mesh=mesh, fused=fused)
        return tune_aggregate(
            forecaster, advice, outcomes, wrt, holdout, guaranteed, optimizer, steps, progress
        )
    arguments = RoundArguments(advice, outcomes, awake, importance, blocks, delay)
    loss, rounds, lengths, batched = validate_sequences(
        validate_forecaster(forecaster), arguments, batched
    )
    rounds = rounds if batched else mark_series(jax.tree.map(lambda array: array[None], rounds))
    fitted = split_rounds(lengths, holdout)
    _, _, n_experts, *shape = rounds.advice.shape
    free, rebuild = unconstrain_forecaster(
        replace_loss(forecaster, loss), wrt, n_experts, max([2, *shape]), guaranteed
    )
    mesh = mesh or (get_mesh(rounds.advice) if batched else None)
    rounds = drop_full_awake(rounds)
    platform = None if is_traced((rounds, free)) else get_platform(rounds)
    plan = Plan(("losses",), mesh=mesh, is_fused=fused, platform=platform)
    plan = select_path(plan, rebuild.start, rounds)
    objective = _MeanLoss(rebuild, jax.device_put(rounds.to_floats()), jax.device_put(fitted), plan)

    def raise_for_invalid_start() -> None:
        result = execute_plan(rebuild(free), None, rounds, Plan((), mesh=mesh))
        raise_for_series(result, rebuild.start, None, rounds, names_series=batched)
        raise ValueError("The loss is infinite at the start, so it has no gradient.")

    starts = rebuild.get_start_values(
        use_multistart=optimizer is None and steps >= MIN_MULTISTART_STEPS
    )
    descent = minimize_objective(
        objective, starts, optimizer, steps, progress, raise_for_invalid_start
    )
    (totals, tails, values), (total, tail, best), converged, diverged = descent.get_summary()
    return Tuned(
        forecaster=replace_leaves(
            forecaster, {path: best[name] for name, path, _ in rebuild.targets}
        ),
        values=best,
        fitted_loss=total,
        held_out_loss=tail if holdout else None,
        history=History(totals, tails if holdout else None, values),
        steps=descent.steps,
        converged=converged,
        diverged=diverged,
    )


class _MeanLoss(eqx.Module):
    rebuild: Coordinates[AbstractForecaster]
    rounds: Rounds
    fitted: Bool[Array, "sequences rounds"]
    plan: Plan = eqx.field(static=True)

    def __call__(self, free: dict[str, Array]) -> tuple[Array, Any]:
        result = execute_plan(self.rebuild(free), None, self.rounds, self.plan)
        losses, is_valid = result.saved["losses"], ~jnp.isnan(result.carry.state.total_loss).any()
        losses = mask_invalid(is_valid, jnp.where(jnp.isnan(losses), 0, losses))
        total, tail = (jnp.where(part, losses, 0).sum() for part in (self.fitted, ~self.fitted))
        return total / self.fitted.sum(dtype=total.dtype), (
            total,
            tail,
            self.rebuild.convert_to_constrained(free),
        )
