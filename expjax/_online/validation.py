"""Checks of users' input. Shapes are checked first, and values only if a result is NaN.

Compiled code must turn invalid values into NaN in any case, because it may be traced. The same
masks name the cause on the host, so valid input costs no pass of its own.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import as_real_array, is_traced, to_host, validate_count
from .._core.constraints import check_constraints
from .._core.devices import gather_to_host
from .._core.violations import (
    ViolationMasks,
    describe_entry,
    merge_violations,
    raise_first_violation,
)
from .learner import AbstractLearner
from .losses.base import AbstractLoss
from .precision import check_float32_cast
from .records import Rounds, State

_MAX_ELEMENTS_PER_CHECK = 2**18
_NO_SLEEPERS = (
    "a linear combination needs every expert fully awake: fill the gap, or use `WeightedAverage`"
)


class RoundArguments(NamedTuple):
    """The arguments of `run` that describe the rounds, before validation."""

    advice: Any
    outcomes: Any
    awake: Any = None
    importance: Any = None
    blocks: Any = None
    delay: int = 0


def validate_rounds[Learner: AbstractLearner](
    forecaster: Learner, arguments: RoundArguments, has_series_axis: bool = False
) -> tuple[Learner, Rounds]:
    """The rounds, and `forecaster` with a loss that has the structure of their pytrees."""
    advice, outcomes, awake, importance, blocks, delay = arguments
    axes = ["series"] * has_series_axis + ["rounds"]
    forecaster, advice, awake = validate_advice(forecaster, advice, awake, axes)
    if has_series_axis and advice.shape[0] == 0:
        raise ValueError("There must be at least one series.")
    shape, delay = advice.shape[: len(axes)], validate_count("delay", delay, 0)
    forecaster, outcomes, importance = validate_outcomes(forecaster, outcomes, importance, shape)
    check_float32_cast(forecaster.loss, advice, outcomes)
    starts = _find_block_starts(blocks, shape) if delay or blocks is not None else None
    return forecaster, Rounds(advice, outcomes, awake, importance, starts, delay, has_series_axis)


def validate_advice[Learner: AbstractLearner](
    forecaster: Learner, advice: Any, awake: Any, axes: list[str]
) -> tuple[Learner, Any, Any]:
    """`axes` names those in front of the experts."""
    loss, axes = forecaster.loss, [*axes, "experts"]
    loss, advice = loss.validate_forecasts(loss.advice_name, advice, axes)
    check_expert_count(forecaster, advice.shape[len(axes) - 1])
    awake = validate_shape("awake", awake, advice.shape[: len(axes)])
    return replace_loss(forecaster, loss), advice, awake


def validate_outcomes[Learner: AbstractLearner](
    forecaster: Learner, outcomes: Any, importance: Any, shape: tuple[int, ...]
) -> tuple[Learner, Any, Any]:
    name = "outcomes" if shape else "outcome"
    loss, outcomes = forecaster.loss.validate_outcomes(name, outcomes, shape)
    return (
        replace_loss(forecaster, loss),
        outcomes,
        validate_shape("importance", importance, shape),
    )


def validate_gate(gate: Any, shape: tuple[int, ...]) -> Any:
    gate = validate_shape("gate_logits", gate, shape)
    if gate is not None and not is_traced(gate):
        violations = get_gate_violations(gather_to_host(gate))
        raise_first_violation(violations, lambda at: describe_entry("gate_logits", gate, at))
    return gate


def get_gate_violations(gate: Any) -> ViolationMasks:
    return {"it must be finite, or −inf to exclude an expert": ~(gate < np.inf)}


def validate_reduction(reduction: Any) -> bool:
    """Whether a batch's losses are averaged."""
    if reduction not in (None, "mean"):
        raise ValueError(f"`reduction` must be None or 'mean', but is {reduction!r}.")
    return reduction == "mean"


def replace_loss[Learner: AbstractLearner](forecaster: Learner, loss: AbstractLoss) -> Learner:
    def is_old_loss(node: Any) -> bool:
        return node is forecaster.loss

    if loss is forecaster.loss:
        return forecaster
    return jax.tree.map(
        lambda node: loss if is_old_loss(node) else node, forecaster, is_leaf=is_old_loss
    )


def check_expert_count(forecaster: AbstractLearner, n_experts: int) -> None:
    if n_experts < 1:
        raise ValueError(f"There must be at least one expert, but there are {n_experts}.")
    if (shape := forecaster.prior_shape) not in (None, (n_experts,)):
        raise ValueError(
            f"`prior` has shape {shape}, but there are {n_experts} experts: give one "
            "weight for each."
        )


def check_state(
    state: State, n_experts: int | None, batch_shape: tuple[int, ...] = (), delay: int | None = None
) -> None:
    if not isinstance(state, State):
        raise TypeError(f"`state` must be `trace.state` or come from `init`, but is {type(state)}.")
    *shape, count = state.charges.high.shape
    if n_experts not in (None, count):
        raise ValueError(
            f"`state` is for experts of shape {(count,)}, but the advice has {n_experts}. Keep a "
            "column for each expert, with NaN where it is absent, or see `add_experts`."
        )
    if tuple(shape) not in ((), batch_shape):
        raise ValueError(
            f"`state` is for runs of shape {tuple(shape)}, but these have {batch_shape}."
        )
    if state.history and delay not in (None, stored := state.history.rounds.shape[-1] - 1):
        raise ValueError(f"`state` was run with `delay={stored}`, but it is now {delay}.")


def mask_rounds(forecaster: AbstractLearner, rounds: Rounds) -> Rounds:
    """On internal axes: missing advice gets a placeholder, and an `awake` of 0."""
    loss, advice = forecaster.loss, rounds.advice
    is_present, violations = _get_advice_violations(forecaster, advice, rounds.awake)
    awake = jnp.ones((), advice.dtype) if rounds.awake is None else rounds.awake
    is_invalid = merge_violations(violations | _get_awake_violations(rounds.awake)).any(0)
    return dataclasses.replace(
        rounds,
        advice=loss.fill_forecasts(is_present, advice),
        awake=jnp.where(is_present, awake, 0),
        is_advice_valid=~is_invalid,
        is_outcome_valid=jnp.broadcast_to(has_valid_outcome(loss, rounds), is_invalid.shape),
    )


def has_valid_outcome(loss: AbstractLoss, rounds: Rounds) -> Any:
    violations = _get_importance_violations(rounds.importance)
    if rounds.outcomes is not None:
        shape = rounds.advice.shape[: loss.forecast_ndim]
        violations |= loss.get_outcome_violations(rounds.outcomes, shape)
    return ~merge_violations(violations)


def raise_if_invalid(
    result: Any, forecaster: AbstractLearner, state: State | None, rounds: Rounds
) -> None:
    """Names the cause of a NaN in `result`. If that is traced, checks whatever is concrete."""
    if not is_traced(result) and not np.isnan(gather_to_host(result)).any():
        return
    check_constraints(forecaster)
    if state and not is_traced(state.loss) and np.isnan(np.asarray(state.total_loss)).any():
        raise ValueError("`state` holds NaN: it met bad input under a trace. Use an earlier one.")
    check_values(forecaster, rounds)
    if not is_traced(result):
        raise ValueError(forecaster.loss.nan_message)


@np.errstate(all="ignore")
def check_values(forecaster: AbstractLearner, rounds: Rounds) -> None:
    """Of the concrete arrays of one series. One round may come without its axis."""
    forecaster, loss = to_host((forecaster, forecaster.loss))
    host = jax.tree.map(lambda array: None if is_traced(array) else np.asarray(array), rounds)
    has_rounds = rounds.advice.ndim > 1 + loss.forecast_ndim
    shape = rounds.advice.shape[1 + has_rounds :]

    def check_array(name: str, array: Any, violations: ViolationMasks, start: int = 0) -> None:
        def describe_index(index: tuple[int, ...]) -> str:
            index = (index[0] + start, *index[1:]) if index else ()
            labels = zip(("round", "expert")[not has_rounds :], index, strict=False)
            position = ", ".join(f"{label} {i}" for label, i in labels)
            return describe_entry(name, array, index) + (f" ({position})" if position else "")

        raise_first_violation(violations, describe_index)

    check_array("awake", host.awake, _get_awake_violations(host.awake))
    check_array("importance", host.importance, _get_importance_violations(host.importance))
    if host.outcomes is not None:
        violations = loss.get_outcome_violations(host.outcomes.T, shape)
        masks = {text: mask.T for text, mask in violations.items()}
        check_array("outcomes" if has_rounds else "outcome", host.outcomes, masks)
    # Advice may be anything where `awake` is 0, which a traced `awake` does not show.
    if host.advice is None or is_traced(rounds.awake) or not host.advice.size:
        return
    if loss.accepts_any_finite and host.awake is None and np.isfinite(host.advice.sum()):
        return
    step = (
        max(1, _MAX_ELEMENTS_PER_CHECK // host.advice[0].size) if has_rounds else len(host.advice)
    )
    for start in range(0, len(host.advice), step):
        advice, awake, outcomes = (
            None if array is None else np.ascontiguousarray(array[start : start + step].T)
            for array in (host.advice, host.awake, host.outcomes if has_rounds else None)
        )
        is_present, violations = _get_advice_violations(forecaster, advice, awake)
        if outcomes is not None:
            pairs = loss.get_pair_violations(advice, outcomes)
            violations |= {text: mask & is_present for text, mask in pairs.items()}
        masks = {text: mask.T for text, mask in violations.items()}
        check_array(loss.advice_name, host.advice, masks, start)


def _get_advice_violations(
    forecaster: AbstractLearner, advice: Any, awake: Any
) -> tuple[Any, ViolationMasks]:
    """On internal axes. The first result is whether each expert gave advice."""
    is_present = ~forecaster.loss.is_missing(advice)
    if awake is not None:
        is_present &= awake > 0
    masks = forecaster.loss.get_forecast_violations(advice)
    violations = {text: mask & is_present for text, mask in masks.items()}
    if not forecaster.allows_sleepers:
        is_fully_awake = is_present if awake is None else is_present & (awake == 1)
        violations[_NO_SLEEPERS] = ~is_fully_awake & is_present.any(0, keepdims=True)
    return is_present, violations


def _get_awake_violations(awake: Any) -> ViolationMasks:
    return {} if awake is None else {"it must lie between 0 and 1": ~((awake >= 0) & (awake <= 1))}


def _get_importance_violations(importance: Any) -> ViolationMasks:
    if importance is None:
        return {}
    return {"it must be finite, and not negative": ~((importance >= 0) & (importance < np.inf))}


def validate_shape(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value is not None and (value := as_real_array(name, value)).shape != shape:
        raise ValueError(
            f"`{name}` must have shape {shape}, to match the advice, but has shape {value.shape}."
        )
    return value


def _find_block_starts(blocks: Any, shape: tuple[int, ...]) -> Any:
    """`blocks` is a length, or a label for each round."""
    if blocks is None or np.ndim(blocks) == 0:
        length = validate_count("blocks", 1 if blocks is None else blocks, 1)
        return np.broadcast_to(np.arange(shape[-1]) % length == 0, shape)
    library = jnp if is_traced(blocks) else np
    labels = library.asarray(blocks)
    if labels.shape not in (shape, shape[-1:]):
        raise ValueError(
            f"`blocks` must be a length, or a label for each of the {shape[-1]} rounds, but has "
            f"shape {labels.shape}."
        )
    is_first = library.broadcast_to(np.arange(shape[-1]) == 0, labels.shape)
    return library.broadcast_to((labels != library.roll(labels, 1, -1)) | is_first, shape)
