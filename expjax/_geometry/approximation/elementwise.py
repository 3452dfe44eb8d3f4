"""Derivatives of an elementwise function from its partial derivatives, found in forward mode.

The function may then contain a `while_loop`, or be read from a table. Reverse mode keeps one array
for each argument, however long the calculation is.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

Function = Callable[..., Any]

# Each derivative that is taken on its own is faster, but is compiled on its own too.
_MAX_SEPARATE_PARTIALS = 3


def call_elementwise(
    function: Function, *arguments: Array, evaluate: Function = operator.call
) -> Any:
    """`evaluate(function, *arguments)`, which must equal `function(*arguments)`.

    The arguments broadcast, and an entry of the result, a pytree, depends on that entry of each.
    `function` must not close over traced values.
    """

    @jax.custom_jvp
    def call_function(*arguments: Array) -> Any:
        return evaluate(function, *arguments)

    @functools.partial(call_function.defjvp, symbolic_zeros=True)
    def compute_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        active_indices = [
            i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)
        ]
        value, partials = call_elementwise(
            _add_partials(function, active_indices), *primals, evaluate=evaluate
        )

        def apply_chain_rule(*slopes: Array) -> Array:
            moves = [jnp.broadcast_to(tangents[i], slopes[0].shape) for i in active_indices]
            return functools.reduce(operator.add, map(operator.mul, slopes, moves))

        return value, jax.tree.map(apply_chain_rule, *partials)

    return call_function(*arguments)


def _add_partials(function: Function, active_indices: list[int]) -> Function:
    def compute_value_and_partials(*arguments: Array) -> tuple[Any, list[Any]]:
        if len(active_indices) > _MAX_SEPARATE_PARTIALS:
            return _compute_partials_jointly(function, active_indices, arguments)

        def compute_partial(index: int) -> tuple[Any, Any]:
            def vary_argument(x: Array) -> Any:
                return function(*arguments[:index], x, *arguments[index + 1 :])

            return jax.jvp(vary_argument, (arguments[index],), (jnp.ones_like(arguments[index]),))

        results = [compute_partial(index) for index in active_indices]
        return results[0][0], [slope for _, slope in results]

    return compute_value_and_partials


def _compute_partials_jointly(
    function: Function, active_indices: list[int], arguments: tuple[Array, ...]
) -> tuple[Any, list[Any]]:
    def evaluate_shifted_arguments(shifts: Array) -> tuple[Any, Any]:
        moved = dict(zip(active_indices, shifts, strict=True))
        value = function(*(x + moved[i] if i in moved else x for i, x in enumerate(arguments)))
        return value, value

    slopes, value = jax.jacfwd(evaluate_shifted_arguments, has_aux=True)(
        jnp.zeros(len(active_indices), arguments[0].dtype)
    )
    return value, [
        jax.tree.map(lambda x, i=i: x[..., i], slopes) for i in range(len(active_indices))
    ]


@jax.custom_jvp
def select_primal_form(value: Array, expression: Array) -> Array:
    """Two forms of one result. `value` is used only if no derivative is taken."""
    return value


select_primal_form.defjvp(lambda primals, tangents: (primals[1], tangents[1]))
