"""The description of a loop, and an interpreter for its step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array

# The primitives that only call a jaxpr, with the parameter that holds it.
CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}


class Loop(NamedTuple):
    """The jaxpr `step` maps one lane's constants, carry and row to its carry and outputs."""

    length: int
    allows_kernel: bool
    lane_count: int = 1
    is_reversed: bool = False
    step: Any = None
    constant_count: int = 0
    carry_count: int = 0

    def broadcast_to_lanes(self, array: Array) -> Array:
        return jnp.broadcast_to(array, (*array.shape[:-1], self.lane_count))

    def split_operands[Item](self, items: Sequence[Item]) -> tuple[list[Item], ...]:
        start, end = self.constant_count, self.constant_count + self.carry_count
        return [*items[:start]], [*items[start:end]], [*items[end:]]

    def split_results[Item](self, items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
        return [*items[: self.carry_count]], [*items[self.carry_count :]]

    def get_result_types(self) -> list[jax.ShapeDtypeStruct]:
        groups = zip(self.split_results(self.step.out_avals), ((), (self.length,)), strict=True)
        return [
            jax.ShapeDtypeStruct((*prefix, *x.shape, self.lane_count), x.dtype)
            for types, prefix in groups
            for x in types
        ]


def evaluate_jaxpr(
    jaxpr: Any,
    arguments: Sequence[Any],
    evaluate_equation: Callable[[Any, list[Any]], Sequence[Any]],
    convert_constant: Callable[[Any], Any] = np.asarray,
) -> list[Any]:
    def read_value(atom: Any) -> Any:
        aval = atom.aval
        if isinstance(atom, Literal):
            return convert_constant(np.asarray(atom.val, aval.dtype))
        return values[atom]

    constants = [convert_constant(x) for x in jaxpr.consts]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
    for equation in jaxpr.eqns:
        results = evaluate_equation(equation, [*map(read_value, equation.invars)])
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read_value, jaxpr.outvars)]
