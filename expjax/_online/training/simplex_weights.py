__lazy_modules__ = ["optax"]

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ..._core.arrays import get_working_dtype, select_tree, to_host
from ..._core.constraints import nonnegative, simplex
from ..._core.hyperparameters import find_hyperparameters, list_hyperparameters, replace_leaves
from ..._core.violations import describe_entry, merge_violations, raise_first_violation
from ..component import delegate_attribute
from ..feedback import Feedback
from ..forecasters.allocator import Allocator
from ..numerics.export import serializable
from ..records import State
from ..rules.base import AbstractRule, validate_rule
from ..step import propagate_nan
from ..validation import validate_shape


@serializable
class SimplexWeightsState(NamedTuple):
    """For each array of weights, its first value and a forecaster's `State`."""

    priors: Any
    states: Any


class _ScaledRule(AbstractRule):
    """`rule` on losses that are multiplied by `rate`. At 0 its state does not change."""

    rule: AbstractRule
    learning_rate: Any = nonnegative.field()
    prior: ClassVar[Any] = delegate_attribute("rule", "prior")

    def init(self, n_experts: int, dtype: np.dtype) -> Any:
        return self.rule.init(n_experts, dtype)

    def compute_log_weights(self, state: Any, is_available: Array) -> Array:
        return self.rule.compute_log_weights(state, is_available)

    def update(self, state: Any, feedback: Feedback) -> Any:
        own, experts = (self.learning_rate * x for x in feedback[:2])
        updated = self.rule.update(state, Feedback(own, experts, feedback.awake))
        return select_tree(self.learning_rate > 0, updated, state)


def simplex_weights(
    rule: AbstractRule, learning_rate: "optax.ScalarOrSchedule" = 1.0
) -> "optax.GradientTransformationExtraArgs":
    """Returns an optax transformation that learns nonnegative weights that sum to 1.

    Choose it to learn mixture weights inside a training loop, such as those of data sources or of
    loss terms. The parameters are a vector of weights, or a pytree of such vectors, and their
    initial values are the prior. Their gradient is used as the experts' losses, which is exact for
    the objective `weights @ losses`. With `Hedge` this is exponentiated gradient descent. To favour
    the largest loss, as for a data mixture, put `optax.scale(-1)` before it in a chain; put nothing
    after it. A weight that starts above 0 stays above 0.

    `update` needs `params`. Nothing is learned about an entry whose gradient is NaN or has
    overflowed, or for which the optional `awake=` is 0. If only sampled entries have a loss, mark
    the others NaN, and pass as `probabilities=` the probability that each had of being sampled.
    These must lie between 0 and 1, and be positive where there is a loss. Each option is one
    vector, or a pytree that has the paths of the weights.

    Args:
        rule: Any rule without a prior.
        learning_rate: A number or a schedule. It multiplies the current losses alone, and so does
            the rule's own rate, which `optax.inject_hyperparams` may vary. At 0 nothing changes.

    Examples:
        >>> import numpy as np
        >>> import optax
        >>> import expjax as ej
        >>> optimizer, weights = ej.simplex_weights(ej.Hedge(1.0)), np.full(3, 1 / 3)
        >>> losses = np.array([0.2, 1.5, 0.4])
        >>> updates, state = optimizer.update(losses, optimizer.init(weights), weights)
        >>> print(np.asarray(optax.apply_updates(weights, updates)).round(2))
        [0.48 0.13 0.39]
    """
    if validate_rule(rule).prior is not None:
        raise ValueError("The first parameters are the prior: give `rule` none of its own.")
    prior_path = find_hyperparameters(rule, "prior")["prior"].path
    rates = {
        x.path: x.value for x in list_hyperparameters(rule) if x.value is rule.rate is not None
    }
    rule = replace_leaves(rule, {path: jnp.ones_like(rate) for path, rate in rates.items()})
    own_rate, one = next(iter(rates.values()), 1), jnp.ones(())
    is_scheduled = callable(learning_rate)
    constant = one if is_scheduled else own_rate * nonnegative.leaf("learning_rate", learning_rate)

    def compute_rate(state: State) -> Array:
        if not callable(learning_rate):
            return constant
        return own_rate * nonnegative.leaf("learning_rate", learning_rate(state.rounds))

    def build_allocator(prior: Array, rate: Array = one) -> Allocator:
        return Allocator(_ScaledRule(replace_leaves(rule, {prior_path: prior}), rate))

    def init(params: Any) -> SimplexWeightsState:
        def init_state(weights: Array, prior: Array) -> State:
            return build_allocator(prior).init(len(prior), jnp.result_type(weights))

        priors = jax.tree.map(lambda weights: simplex.leaf("params", weights), params)
        return SimplexWeightsState(priors, jax.tree.map(init_state, params, priors))

    def update(
        updates: Any,
        state: Any,
        params: Any = None,
        *,
        awake: Any = None,
        probabilities: Any = None,
        **_: Any,
    ) -> tuple[Any, SimplexWeightsState]:
        if params is None:
            raise ValueError(
                "`simplex_weights` needs the weights: call `update(g, state, params)`."
            )

        def update_state(path: Any, prior: Array, state: State, losses: Array) -> State:
            rate = compute_rate(state)
            activity = _select_option("awake", awake, path, prior)
            sampling = _select_option("probabilities", probabilities, path, prior)
            losses = validate_shape("updates", losses, prior.shape)
            if sampling is not None:
                state = propagate_nan(_check_probabilities(sampling, losses, activity), state)
            losses = _estimate_losses(losses, sampling, rate)
            return build_allocator(prior, rate).observe(state, losses, activity)

        def compute_change(prior: Array, state: State, weights: Array) -> Array:
            return _compute_change(build_allocator(prior).weights(state), weights, prior)

        states = jax.tree.map_with_path(update_state, *state, updates)
        state = SimplexWeightsState(state.priors, states)
        return jax.tree.map(compute_change, *state, params), state

    return optax.GradientTransformationExtraArgs(init, update)


def _select_option(name: str, option: Any, path: Any, prior: Array) -> Any:
    """`optax.partition` masks the weights of other transformations, but not the options."""
    if option is None:
        return None
    values = dict(
        jax.tree.leaves_with_path(option, lambda x: isinstance(x, list) and np.isscalar(x[0]))
    )
    if path not in values and () not in values:
        raise ValueError(f"`{name}` has no entry for `params{jax.tree_util.keystr(path)}`.")
    return validate_shape(name, values.get(path, values.get(())), prior.shape)


def _check_probabilities(probabilities: Any, losses: Any, awake: Any) -> Array:
    """Raises for an invalid concrete value. Returns whether the traced values are valid too."""
    probabilities, losses, awake = to_host((probabilities, losses, awake))
    has_loss = (losses == losses) & (awake is None or awake != 0)
    violations = {
        "it must lie between 0 and 1": (probabilities < 0) | (probabilities > 1),
        "it must be positive where there is a loss: give NaN as the loss of an entry that was not "
        "sampled": has_loss & ~(probabilities > 0),
    }
    raise_first_violation(violations, lambda at: describe_entry("probabilities", probabilities, at))
    return ~merge_violations(violations).any()


@jax.jit
def _estimate_losses(losses: Array, probabilities: Array | None, rate: Array) -> Array:
    """NaN for a loss so large that its sums or squares would overflow."""
    dtype = get_working_dtype(losses)
    losses = losses.astype(dtype)
    if probabilities is not None:
        is_sampled, probabilities = ~jnp.isnan(losses), probabilities.astype(dtype)
        estimates = losses / jnp.where(is_sampled, probabilities, 1)
        losses = jnp.where(is_sampled, estimates, jnp.where(is_sampled.any(), 0, losses))
    size = abs(losses) * jnp.maximum(rate, 1).astype(dtype)
    return jnp.where(size < jnp.finfo(dtype).max ** 0.5, losses, jnp.nan)


@jax.jit
def _compute_change(learned: Array, weights: Array, prior: Array) -> Array:
    """`optax.apply_updates` adds the result to `weights`, and must not round the sum to 0."""
    smallest = 4 * float(jnp.finfo(jnp.result_type(weights, float)).tiny)
    weights = weights.astype(learned.dtype)
    floor = jnp.maximum(2 * jnp.finfo(learned.dtype).eps * weights, smallest)
    return jnp.where(prior > 0, jnp.maximum(learned, floor), learned) - weights
