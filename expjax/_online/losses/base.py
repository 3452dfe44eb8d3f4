"""What a forecaster requires of a loss."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import (
    AnyArray,
    as_real_array,
    cast_floats,
    get_working_dtype,
    is_traced,
    mask_invalid,
    to_host,
)
from ..._core.constraints import satisfies_constraints
from ..._core.log_domain import softmax
from ..._core.reductions import sum_over
from ..._core.violations import (
    ViolationMasks,
    describe_entry,
    merge_violations,
    raise_first_violation,
    validate_type,
)
from ..component import AbstractComponent
from ..feedback import zero_if_infinite


class AbstractLoss(AbstractComponent):
    """The base class of all losses, which score a forecast against an outcome.

    Subclass it and define `evaluate` when your loss has hyperparameters or properties to declare.
    For a plain function, `FunctionLoss` is shorter. Nothing is assumed of a subclass, so it gets no
    regret bound until it sets the attributes below. Test it with `expjax.testing.check_loss`.

    Attributes:
        forecast_ndim: 0 if a forecast is a number, which is the default, or 1 for a vector.
        convex: Whether it is convex in the forecast.
        greatest: If not None, every loss lies between 0 and this value.
        mixability: The largest η at which the aggregating algorithm keeps its bound, or 0.
    """

    forecast_ndim: ClassVar[int] = 0
    convex: ClassVar[bool] = False
    greatest: ClassVar[Any] = None
    mixability: ClassVar[Any] = 0.0
    outcome_ndim: ClassVar[int] = 0
    # Whether forecasts may have any magnitude, unlike probabilities.
    has_units: ClassVar[bool] = True
    # Whether forecasts are logarithms, so that weights must stay in the log domain too.
    is_logarithmic: ClassVar[bool] = False
    # A valid forecast whose entries are all above this has a finite loss.
    finite_above: ClassVar[float] = np.inf
    # The words of error messages for a forecast's last axis, the experts' input and a NaN loss.
    forecast_axis: ClassVar[str] = "entries"
    advice_name: ClassVar[str] = "advice"
    nan_message: ClassVar[str] = "The loss function or its gradient is not finite at a prediction."

    def __call__(self, prediction: ArrayLike, outcome: ArrayLike) -> Array:
        """The loss of each forecast, or NaN where it or its outcome is NaN.

        Classes, if any, are on the last axis of `prediction`. The other axes broadcast against
        those of `outcome`.
        """
        prediction = as_real_array("prediction", prediction)
        outcome = as_real_array("outcome", outcome)
        split = prediction.ndim - self.forecast_ndim
        shape = prediction.shape[max(split, 0) :]
        self.check_shape("prediction", shape)
        try:
            np.broadcast_shapes(
                prediction.shape[:split], outcome.shape[: outcome.ndim - self.outcome_ndim]
            )
        except ValueError:
            raise ValueError(
                f"`prediction` has shape {prediction.shape} and `outcome` has shape "
                f"{outcome.shape}, which do not match: each forecast needs one outcome."
            ) from None
        loss = to_host(self)
        if not is_traced(prediction):
            masks = loss.get_forecast_violations(np.asarray(prediction).T)
            masks = {text: mask.T for text, mask in masks.items()}
            raise_first_violation(masks, lambda at: describe_entry("prediction", prediction, at))
        if not is_traced(outcome):
            masks = loss.get_outcome_violations(np.asarray(outcome).T, shape)
            masks = {text: mask.T for text, mask in masks.items()}
            raise_first_violation(masks, lambda at: describe_entry("outcome", outcome, at))
        return _compute_masked_losses(self, prediction, outcome)

    @abc.abstractmethod
    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        """Returns the loss of one valid prediction. A class index arrives as a float."""

    def exp_concavity(self, n_outcomes: Array | float) -> Array | float:
        """Returns the largest η at which the weighted average keeps its bound, or else 0."""
        return 0.0

    # The rest is for the driver, on internal axes.

    def validate_forecasts(self, name: str, value: Any, axes: list[str]) -> tuple[Self, AnyArray]:
        """A user's forecasts as one array that starts with `axes`, and the loss that reads it."""
        forecasts = _validate_array(name, value)
        expected_axes = axes + [self.forecast_axis] * self.forecast_ndim
        if forecasts.ndim != len(expected_axes):
            raise ValueError(
                f"`{name}` must have shape [{', '.join(expected_axes)}] for {type(self).__name__}, "
                f"but has shape {forecasts.shape}."
            )
        self.check_shape(name, forecasts.shape[len(axes) :])
        return self, forecasts

    def validate_outcomes(
        self, name: str, value: Any, shape: tuple[int, ...]
    ) -> tuple[Self, AnyArray]:
        outcomes = _validate_array(name, value)
        if outcomes.shape != shape:
            raise ValueError(
                f"`{name}` must have shape {shape}, with one number for each round of advice, "
                f"but has shape {outcomes.shape}. A class is given by its index, not one-hot."
            )
        return self, outcomes

    def unpack_forecasts(self, forecasts: Array) -> Any:
        """The inverse of `validate_forecasts`."""
        return forecasts

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """Raises unless one forecast can have this shape."""
        if len(shape) != self.forecast_ndim:
            raise ValueError(
                f"{type(self).__name__} needs each forecast in `{name}` to be "
                f"{'a vector' if self.forecast_ndim else 'one number'}, but it has shape {shape}. "
                "For probabilities use BrierLoss; for many series, `run_many`."
            )

    def get_forecast_violations(self, forecasts: Any) -> ViolationMasks:
        """NaN is no violation."""
        return get_infinity_violations(forecasts, self.forecast_ndim)

    def get_outcome_violations(self, outcomes: Any, shape: tuple[int, ...]) -> ViolationMasks:
        """`shape` is that of one forecast."""
        return get_infinity_violations(outcomes)

    def get_pair_violations(self, advice: Any, outcomes: Any) -> ViolationMasks:
        """Those of concrete advice that only its outcomes show."""
        with jax.ensure_compile_time_eval():
            losses = self.compute_expert_losses(
                *(jnp.asarray(x, float) for x in (advice, outcomes))
            )
        if is_traced(losses):
            return {}
        is_nan = np.isnan(np.asarray(losses)) & self.is_known(outcomes)
        return {"the loss function gives NaN or −inf for it": is_nan}

    def get_placeholders(self, shape: tuple[int, ...]) -> tuple[Array | float, Array | float]:
        """A forecast's entry and an outcome that replace missing ones. They suit most domains."""
        return 0.5, 1.0

    def fill_forecasts(self, is_kept: Array, forecasts: Array) -> Array:
        """With a placeholder unless `is_kept`, a mask on the last axes."""
        placeholder, _ = self.get_placeholders(forecasts.shape[: self.forecast_ndim])
        return jnp.where(jnp.broadcast_to(is_kept, forecasts.shape), forecasts, placeholder)

    @property
    def level_shape(self) -> tuple[int, ...]:
        """The shape of its quantile levels, each of which may have its own weights."""
        return ()

    @property
    def accepts_any_finite(self) -> bool:
        """Whether every finite forecast is valid, and has a loss that is not NaN."""
        return False

    def compute_losses(self, forecasts: Array, outcomes: Array) -> Array:
        """`evaluate`, broadcast over the axes that follow those of one forecast and outcome."""
        ndims = self.forecast_ndim, self.outcome_ndim
        signature = f"({'f' * ndims[0]}),({'o' * ndims[1]})->()"
        pair = (
            jnp.moveaxis(x, 0, -1) if n else x
            for x, n in zip((forecasts, outcomes), ndims, strict=True)
        )
        losses = jnp.vectorize(self.evaluate, signature=signature)(*pair).astype(forecasts.dtype)
        return mask_invalid(losses != -jnp.inf, losses)

    def compute_expert_losses(self, advice: Array, outcomes: Array) -> Array:
        return self.compute_losses(advice, jnp.expand_dims(outcomes, self.outcome_ndim))

    def estimate_rounding_error(self, prediction: Array, outcome: Array, relative: float) -> Any:
        """How far the loss moves if `prediction` has this `relative` error."""
        moved = self.compute_losses(prediction * (1 + relative), outcome)
        return abs(moved - self.compute_losses(prediction, outcome))

    def average(self, weights: Array, advice: Array) -> Array:
        weights = jnp.expand_dims(weights, range(advice.ndim - weights.ndim))
        axis = self.forecast_ndim
        mean = sum_over(weights * advice, axis)
        if not self.has_units or advice.dtype.itemsize > 4:
            return mean
        # Deviations from the mean are exact, so a large common offset costs no precision.
        correction = sum_over(weights * (advice - jnp.expand_dims(mean, axis)), axis)
        return mean + jax.lax.stop_gradient(zero_if_infinite(correction))

    def average_by_log_weights(self, log_weights: Array, advice: Array) -> Array:
        """`log_weights` need not be normalised."""
        return self.average(softmax(log_weights), advice)

    def is_known(self, outcomes: Any) -> Any:
        return (outcomes == outcomes).all(tuple(range(self.outcome_ndim)))

    def is_missing(self, forecasts: Any) -> Any:
        return (forecasts != forecasts).any(tuple(range(self.forecast_ndim)))


class AbstractBuiltinLoss(AbstractLoss):
    """A convex loss that is finite for valid input, and whose `evaluate` itself broadcasts."""

    convex: ClassVar[bool] = True
    finite_above: ClassVar[float] = -np.inf
    nan_message: ClassVar[str] = "The losses overflow. Rescale the data, or use float64."

    # The rest is for the driver.

    def compute_losses(self, forecasts: Array, outcomes: Array) -> Array:
        return self.evaluate(forecasts, outcomes)

    def get_pair_violations(self, advice: Any, outcomes: Any) -> ViolationMasks:
        return {}

    @property
    def accepts_any_finite(self) -> bool:
        return type(self).get_forecast_violations is AbstractLoss.get_forecast_violations


def validate_loss(loss: object) -> AbstractLoss:
    return validate_type("loss", loss, AbstractLoss, "expjax.BrierLoss()")


def get_infinity_violations(values: Any, ndim: int = 0) -> ViolationMasks:
    is_infinite = ((values == np.inf) | (values == -np.inf)).any(tuple(range(ndim)))
    return {"it must be finite, or NaN if it is missing": is_infinite}


def _validate_array(name: str, value: Any) -> AnyArray:
    if value is None:
        raise ValueError(f"`{name}` is needed. Give NaN for what is not known.")
    if isinstance(value, Mapping | eqx.Module):
        raise ValueError(
            f"`{name}` is a pytree, which needs a loss that reads it: "
            "`FunctionLoss(lambda prediction, outcome: ...)`."
        )
    return as_real_array(name, value)


@jax.jit
def _compute_masked_losses(loss: AbstractLoss, prediction: Array, outcome: Array) -> Array:
    dtype, split = get_working_dtype(prediction), prediction.ndim - loss.forecast_ndim
    loss, shape = cast_floats(loss, dtype), prediction.shape[split:]
    outcome_split = outcome.ndim - loss.outcome_ndim
    batch_shape = np.broadcast_shapes(prediction.shape[:split], outcome.shape[:outcome_split])
    prediction = jnp.broadcast_to(prediction.astype(dtype), batch_shape + shape).T
    outcome = jnp.broadcast_to(outcome.astype(dtype), batch_shape + outcome.shape[outcome_split:]).T
    is_invalid = merge_violations(loss.get_forecast_violations(prediction))
    is_invalid |= merge_violations(loss.get_outcome_violations(outcome, shape))
    is_missing = ~loss.is_known(outcome) | loss.is_missing(prediction)
    _, placeholder_outcome = loss.get_placeholders(shape)
    losses = loss.compute_losses(
        loss.fill_forecasts(~is_missing, prediction),
        jnp.where(jnp.broadcast_to(is_missing, outcome.shape), placeholder_outcome, outcome),
    )
    losses = mask_invalid(~is_invalid & satisfies_constraints(loss), losses)
    return jnp.where(is_missing, jnp.nan, losses).T
