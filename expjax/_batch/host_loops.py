"""Loops that run in Python on concrete values, to report progress, and in XLA under a trace."""

from collections.abc import Callable
from typing import Any

import jax

from .._core.arrays import is_traced, select_tree
from .._core.reductions import all_over_vmap

ProgressCallback = Callable[[int], None]

# About half a second of one CPU core.
_OPERATIONS_PER_CHUNK = 2e10
_NO_STEP_LIMIT = 2**30


def advance_in_chunks(
    advance: Callable[[Any, Any, int], Any],
    inputs: Any,
    state: Any,
    step_cost: float,
    report_progress: ProgressCallback,
) -> Any:
    """Call `advance(inputs, state, step_limit)` until `state.is_done`.

    `state.steps` counts steps of `step_cost` floating-point operations each.
    """
    if is_traced((inputs, state)):
        return advance(inputs, state, _NO_STEP_LIMIT)
    chunk_size, steps = max(int(_OPERATIONS_PER_CHUNK / step_cost), 1), 0
    while True:
        state = advance(inputs, state, steps + chunk_size)
        report_progress(int(state.steps) - steps)
        steps = int(state.steps)
        if state.is_done:
            return state


def repeat_until_done(update: Callable[[Any], Any], inputs: Any, state: Any, max_count: int) -> Any:
    """Apply `update`, which closes over `inputs`, until `state.is_done` or `max_count` times.

    Unlike `lax.while_loop`, it has a reverse-mode derivative.
    """
    if not is_traced((inputs, state)):
        for _ in range(max_count):
            if state.is_done:
                break
            state = update(state)
        return state

    def update_unless_done(state: Any, _: None) -> tuple[Any, None]:
        return jax.lax.cond(
            all_over_vmap(state.is_done),
            lambda: state,
            lambda: select_tree(state.is_done, state, update(state)),
        ), None

    return jax.lax.scan(update_unless_done, state, length=max_count)[0]
