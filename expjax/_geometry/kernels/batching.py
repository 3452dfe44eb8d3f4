"""A primitive whose batching rule turns nested `vmap` over pairs of points into one Gram matrix.

A Gram matrix shares tables and quadrature nodes between its entries, which `vmap` would compute
for each pair. `jax.custom_batching.custom_vmap` has no reverse mode, so it cannot be used.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

_gram_p = Primitive("kernel_gram")


class _Call(NamedTuple):
    function: Callable[..., Array]
    as_log: bool
    point_rank: int
    kernel_structure: Any


def call_with_gram_batching(
    function: Callable[..., Array], as_log: bool, point_rank: int, kernel: Any, X: Any, Y: Any
) -> Array:
    """`function(kernel, X, Y, as_log)`, whose result has the batch axes of X and then of Y."""
    leaves, structure = jax.tree.flatten(kernel)
    return _gram_p.bind(X, Y, *leaves, call=_Call(function, as_log, point_rank, structure))


@jax.jit(static_argnames="call")
def _evaluate_gram(X: Array, Y: Array, *leaves: Array, call: _Call) -> Array:
    return call.function(call.kernel_structure.unflatten(leaves), X, Y, call.as_log)


def _infer_type(*types: Any, call: _Call) -> Any:
    jaxpr = jax.make_jaxpr(lambda *operands: _evaluate_gram(*operands, call=call))(*types)
    return jaxpr.out_avals[0]


def _merge_batch_axis(operands: Any, axes: Any, *, call: _Call) -> tuple[Array, int]:
    batched = [index for index, axis in enumerate(axes) if axis is not None]
    if batched not in ([0], [1]):
        return jax.vmap(lambda *each: _evaluate_gram(*each, call=call), tuple(axes))(*operands), 0
    operands, (index,) = list(operands), batched
    operands[index] = jnp.moveaxis(operands[index], axes[index], 0)
    return _gram_p.bind(*operands, call=call), operands[0].ndim - call.point_rank if index else 0


def _compute_jvp(primals: Any, tangents: Any, *, call: _Call) -> tuple[Array, Array]:
    active = {index: each for index, each in enumerate(tangents) if type(each) is not ad.Zero}

    def evaluate_with_values(values: dict[int, Array]) -> Array:
        return _evaluate_gram(*(values.get(*item) for item in enumerate(primals)), call=call)

    return jax.jvp(evaluate_with_values, ({index: primals[index] for index in active},), (active,))


_gram_p.def_impl(_evaluate_gram)
_gram_p.def_abstract_eval(_infer_type)
batching.primitive_batchers[_gram_p] = _merge_batch_axis
ad.primitive_jvps[_gram_p] = _compute_jvp
mlir.register_lowering(_gram_p, mlir.lower_fun(_evaluate_gram, multiple_results=False))
