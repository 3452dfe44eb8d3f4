"""The loop as an ordinary scan, with the lanes on the last axis of every array in its step.

`jax.vmap` of a whole step moves them to the first axis, where a CPU cannot vectorise over them.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from ..._core.compilation import FAST_PATH_SCOPE
from .loop import CALLS, Loop, evaluate_jaxpr
from .scalarize import ELEMENTWISE


def run_scan(*operands: Array, loop: Loop) -> list[Array]:
    constants, carry, rows = loop.split_operands(operands)

    def run_step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        results = evaluate_jaxpr(loop.step, [*constants, *carry, *row], _map_equation, _add_axis)
        return loop.split_results([loop.broadcast_to_lanes(x) for x in results])

    carry, outputs = jax.lax.scan(run_step, carry, rows, loop.length, loop.is_reversed)
    return [*carry, *outputs]


def _map_equation(equation: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
    primitive = equation.primitive
    if primitive.name in CALLS:
        callee = equation.params[CALLS[primitive.name]]
        return evaluate_jaxpr(callee, operands, _map_equation, _add_axis)
    platforms = equation.params.get("branches_platforms")
    if platforms and FAST_PATH_SCOPE in str(equation.source_info.name_stack):
        # Lanes cannot branch, so the CPU's branch of `use_fast_path` would only add work.
        callee = equation.params["branches"][platforms.index(None)]
        return evaluate_jaxpr(callee, operands[1:], _map_equation, _add_axis)
    if primitive.name in ELEMENTWISE:
        # To combine a scalar with a vector, `vmap` would transpose the lanes to the first axis.
        shape = jnp.broadcast_shapes(*(x.shape for x in operands))
        return [primitive.bind(*(jnp.broadcast_to(x, shape) for x in operands), **equation.params)]

    def apply_primitive(*operands: Array) -> Sequence[Array]:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]

    axes = tuple(None if x.shape[-1] == 1 else -1 for x in operands)
    operands = [x[..., 0] if x.shape[-1] == 1 else x for x in operands]
    if -1 in axes:
        return jax.vmap(apply_primitive, axes, -1)(*operands)
    return [*map(_add_axis, apply_primitive(*operands))]


def _add_axis(value: Any) -> Array:
    return jnp.asarray(value)[..., None]
