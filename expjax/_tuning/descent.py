"""Full-batch descent with any optax optimizer, which keeps its history and its best point."""

__lazy_modules__ = ["optax"]

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from .._batch.convergence import warn_unless
from .._core.arrays import is_traced, select_tree
from .._core.progress import show_progress

# `is_stationary` requires the gradient's L1 norm to be at most this fraction of the loss.
_RELATIVE_TOLERANCE = 1e-6
# It must also be at most this fraction of its maximum so far, which excludes a flat start.
_MIN_GRADIENT_DECAY = 1e-2
# With fewer steps than this, only the given initial values are evaluated.
MIN_MULTISTART_STEPS = 40


class Objective(Protocol):
    """A pytree, so that new data of the same shape need no new compilation."""

    def __call__(self, free: Any, /) -> tuple[Array, Any]:
        """The loss, and a pytree of floats to keep for each step."""
        ...


class Descent(NamedTuple):
    starts: Any
    free: Any
    optimizer_state: Any
    # With a row for each step allowed, NaN until it is taken.
    losses: Array
    metrics: Any
    steps: Array
    best_step: Array
    best_free: Any
    max_gradient_norm: Array
    is_stationary: Array
    is_finite: Array

    @property
    def diverged(self) -> Array:
        return ~self.is_finite | self._has_final_loss_above(self.losses[0])

    @property
    def converged(self) -> Array:
        return (
            self.is_stationary
            & self.is_finite
            & ~self._has_final_loss_above(self.losses[self.best_step])
        )

    def get_summary(self) -> tuple[Any, Any, Array, Array]:
        """The metrics of each step and of the best, and whether it `converged` and `diverged`."""
        best, converged, diverged = _summarize_descent(self)
        if is_traced(self):
            return self.metrics, best, converged, diverged
        # Slicing on the device would compile again for each number of steps.
        history = jax.tree.map(lambda rows: np.asarray(rows)[: int(self.steps)], self.metrics)
        return jax.device_put(history), best, converged, diverged

    def _has_final_loss_above(self, loss: Array) -> Array:
        return self.losses[self.steps - 1] > loss + 10 * _RELATIVE_TOLERANCE * abs(loss)


@jax.jit
def _summarize_descent(descent: Descent) -> tuple[Any, Array, Array]:
    best = jax.tree.map(lambda rows: rows[descent.best_step], descent.metrics)
    return best, descent.converged, descent.diverged


def minimize_objective(
    objective: Objective,
    starts: Any,
    optimizer: "optax.GradientTransformation | None",
    steps: int,
    progress: bool,
    raise_for_invalid_start: Callable[[], None],
) -> Descent:
    """Up to `steps` evaluations: of each row of `starts`, and then descent from the best.

    Unless it is traced the loop is Python's, so that it can be interrupted.
    """
    optimizer = _get_default_optimizer() if optimizer is None else optimizer
    if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise TypeError(f"`optimizer` must be such as `optax.adam(0.1)`, but is {optimizer!r}.")
    descent = _init_descent(objective, starts, optimizer, steps)
    if is_traced(descent):
        return jax.lax.while_loop(
            _should_continue, lambda d: _take_step(objective, d, optimizer)[0], descent
        )
    with show_progress("tune", steps, "steps", progress) as count:
        should_continue = True
        while should_continue:
            descent, should_continue = _compiled_step(objective, descent, optimizer)
            count(1)
    if not np.isfinite(np.asarray(descent.losses)[0]):
        raise_for_invalid_start()
    cause = "ended above its start" if descent.is_finite else "met a value that is not finite"
    warn_unless(
        not _summarize_descent(descent)[-1],
        f"Tuning diverged: it {cause} at step {int(descent.steps) - 1}. The result is the best "
        f"point, that of step {descent.best_step}. Try a smaller learning rate.",
    )
    return descent


@functools.cache
def _get_default_optimizer() -> "optax.GradientTransformation":
    return optax.rprop(0.1, max_step_size=1.0)


@functools.partial(jax.jit, static_argnames=("optimizer", "steps"))
def _init_descent(
    objective: Objective, starts: Any, optimizer: "optax.GradientTransformation", steps: int
) -> Descent:
    free = jax.tree.map(lambda rows: rows[0], starts)
    losses, metrics = jax.tree.map(
        lambda each: jnp.full((steps, *each.shape), jnp.nan, each.dtype),
        jax.eval_shape(lambda: objective(free)),
    )
    # optax starts some states with weak types, for which the first step would compile apart.
    state = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), optimizer.init(free))
    zero, zero_loss = jnp.zeros((), jnp.int32), jnp.zeros((), losses.dtype)
    return Descent(
        starts,
        free,
        state,
        losses,
        metrics,
        zero,
        zero,
        free,
        zero_loss,
        zero_loss > 0,
        zero_loss == 0,
    )


def _should_continue(descent: Descent) -> Array:
    return descent.is_finite & ~descent.is_stationary & (descent.steps < len(descent.losses))


def _take_step(
    objective: Objective, descent: Descent, optimizer: "optax.GradientTransformation"
) -> tuple[Descent, Array]:
    free, step = descent.free, descent.steps
    (loss, metrics), gradient = jax.value_and_grad(objective, has_aux=True)(free)
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradient,
        descent.optimizer_state,
        free,
        value=loss,
        grad=gradient,
        value_fn=lambda free: objective(free)[0],
    )
    gradient_norm = sum(abs(each).sum().astype(loss.dtype) for each in jax.tree.leaves(gradient))
    max_gradient_norm = jnp.maximum(descent.max_gradient_norm, gradient_norm)
    is_better = jnp.isfinite(loss) & (loss < descent.losses[descent.best_step])
    losses, metrics = jax.tree.map(
        lambda rows, row: rows.at[step].set(row), (descent.losses, descent.metrics), (loss, metrics)
    )
    best_step, best_free = select_tree(
        is_better, (step, free), (descent.best_step, descent.best_free)
    )
    next_values = optax.apply_updates(free, updates), optimizer_state, max_gradient_norm
    is_stationary = gradient_norm <= jnp.minimum(
        _RELATIVE_TOLERANCE * abs(loss), _MIN_GRADIENT_DECAY * max_gradient_norm
    )
    is_finite = jnp.isfinite(loss + gradient_norm)
    if (count := len(jax.tree.leaves(descent.starts)[0])) > 1:
        next_start = jax.tree.map(lambda rows: rows[step + 1], descent.starts)
        use_multistart = step < count
        restart_values = (
            select_tree(step + 1 < count, next_start, best_free),
            descent.optimizer_state,
            descent.max_gradient_norm,
        )
        next_values = select_tree(use_multistart, restart_values, next_values)
        is_stationary = is_stationary & ~use_multistart
        is_finite = is_finite | (use_multistart & (step > 0))
    free, optimizer_state, max_gradient_norm = next_values
    descent = Descent(
        descent.starts,
        free,
        optimizer_state,
        losses,
        metrics,
        step + 1,
        best_step,
        best_free,
        max_gradient_norm,
        is_stationary,
        is_finite,
    )
    return descent, _should_continue(descent)


_compiled_step = jax.jit(_take_step, static_argnames=("optimizer",))
