"""`fused_scan`: a primitive that JAX can batch and differentiate, and that can be one GPU kernel.

A lane is one series or one setting. Every operand of the primitive has a last axis of lanes, whose
length is 1 if all lanes share the operand. The step is a jaxpr for one lane.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe
from jaxtyping import Array

from .kernel import run_kernel
from .loop import Loop
from .simplify import simplify_step
from .vectorize import run_scan

fused_scan_p = Primitive("fused_scan")
fused_scan_p.multiple_results = True


def fused_scan(
    step: Callable[[Any, Any], Any], carry: Any, rows: Any, allows_kernel: bool = True
) -> tuple[Any, Any]:
    """Equals `lax.scan`. All `vmap`s over it become lanes of the same loop."""
    loop = Loop(len(jax.tree.leaves(rows)[0]), allows_kernel)
    carry, rows = jax.tree.map(lambda x: jnp.asarray(x)[..., None], (carry, rows))
    results = _scan_lanes(lambda _, *arguments: step(*arguments), loop, (), carry, rows)
    return jax.tree.map(lambda x: x[..., 0], results)


def _scan_lanes(
    step: Callable[[Any, Any, Any], Any], loop: Loop, constants: Any, carry: Any, rows: Any
) -> tuple[Any, Any]:
    """`loop`, with `step(constants, carry, row)` in place of its own."""

    def get_types(tree: Any, start: int) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[start:-1], x.dtype), tree)

    types = get_types(constants, 0), get_types(carry, 0), get_types(rows, 1)
    jaxpr, output_types = jax.make_jaxpr(step, return_shape=True)(*types)
    constants = [*(jnp.asarray(x)[..., None] for x in jaxpr.consts), *jax.tree.leaves(constants)]
    carry = [*map(loop.broadcast_to_lanes, jax.tree.leaves(carry))]
    counts = {"constant_count": len(constants), "carry_count": len(carry)}
    loop = loop._replace(step=pe.convert_constvars_jaxpr(jaxpr), **counts)
    results = fused_scan_p.bind(*constants, *carry, *jax.tree.leaves(rows), loop=loop)
    return jax.tree.structure(output_types).unflatten(results)


def _call_step(loop: Loop, *arguments: Any) -> tuple[list[Any], list[Any]]:
    return loop.split_results(jaxpr_as_fun(loop.step)(*arguments))


def _replace_items(items: Sequence[Any], *replacements: dict[int, Any]) -> list[Any]:
    merged = {index: item for each in replacements for index, item in each.items()}
    return [merged.get(index, item) for index, item in enumerate(items)]


def _select_floats(values: Sequence[Any]) -> dict[int, Any]:
    return {i: x for i, x in enumerate(values) if jnp.issubdtype(x.dtype, jnp.floating)}


def _compute_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, loop: Loop) -> Any:
    """One loop saves each carry. A second is linear in the tangents, so it can be transposed."""
    constants, carry, rows = loop.split_operands(primals)

    def save_carry(constants: Any, carry: Any, row: Any) -> tuple[Any, Any]:
        updated, outputs = _call_step(loop, *constants, *carry, *row)
        return updated, (outputs, carry)

    def push_tangents(constants: Any, carried: Any, row: Any) -> tuple[Any, Any]:
        (constant_tangents, carry_tangents), (saved, row_tangents) = carried, row
        active = constant_tangents | carry_tangents | row_tangents
        arguments = [*constants, *saved]

        def call_partial_step(values: dict[int, Array]) -> Any:
            return [*map(_select_floats, _call_step(loop, *_replace_items(arguments, values)))]

        updated, outputs = jax.jvp(
            call_partial_step, ({i: arguments[i] for i in active},), (active,)
        )[1]
        updated = {loop.constant_count + i: x for i, x in updated.items()}
        return (constant_tangents, updated), outputs

    final, (outputs, saved) = _scan_lanes(save_carry, loop, constants, carry, rows)
    indices = loop.split_operands(range(len(primals)))
    active = {i for i, x in enumerate(tangents) if type(x) is not ad.Zero} | set(indices[1])
    active &= _select_floats(primals).keys()
    # The tangents of constants are carried, so that the transposed loop accumulates them.
    *carried, row_tangents = (
        {i: ad.instantiate_zeros(tangents[i]) for i in group if i in active} for group in indices
    )
    inputs = tuple(carried), ([*saved, *rows], row_tangents)
    (_, final_tangents), output_tangents = _scan_lanes(push_tangents, loop, constants, *inputs)
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in (*final, *outputs)]
    return [*final, *outputs], _replace_items(
        zeros,
        {i - loop.constant_count: x for i, x in final_tangents.items()},
        {i + loop.carry_count: x for i, x in output_tangents.items()},
    )


def _compute_transpose(cotangents: Sequence[Any], *operands: Any, loop: Loop) -> list[Any]:
    """For a loop from `_compute_jvp`, which is linear in its carry and in some of its rows."""
    constants, carry, rows = loop.split_operands(operands)
    is_linear = [*map(ad.is_undefined_primal, rows)]
    known_rows = {i: x for i, x in enumerate(rows) if not is_linear[i]}
    carry_cotangents, output_cotangents = loop.split_results(cotangents)
    output_cotangents = {i: x for i, x in enumerate(output_cotangents) if type(x) is not ad.Zero}

    def pull_cotangents(constants: Any, carried: Any, row: Any) -> tuple[Any, Any]:
        known, output_cotangents = row

        def call_partial_step(carry: Any, row: Any) -> Any:
            updated, outputs = _call_step(loop, *constants, *carry, *_replace_items(row, known))
            return updated, {i: outputs[i] for i in output_cotangents}

        zeros = loop.split_operands([jnp.zeros(x.shape, x.dtype) for x in loop.step.in_avals])
        carried, row = jax.vjp(call_partial_step, *zeros[1:])[1]((carried, output_cotangents))
        return carried, {i: x for i, x in enumerate(row) if is_linear[i]}

    inputs = [*map(ad.instantiate_zeros, carry_cotangents)], (known_rows, output_cotangents)
    backward = loop._replace(is_reversed=not loop.is_reversed)
    carried, row_cotangents = _scan_lanes(pull_cotangents, backward, constants, *inputs)
    for i, x in row_cotangents.items():
        row_cotangents[i] = x.sum(-1, keepdims=True) if rows[i].aval.shape[-1] == 1 else x
    carried = [
        x if ad.is_undefined_primal(y) else None for x, y in zip(carried, carry, strict=True)
    ]
    return [*[None] * len(constants), *carried, *map(row_cotangents.get, range(len(rows)))]


def _add_lanes(operands: Sequence[Array], axes: Sequence[int | None], *, loop: Loop) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    carry_indices = loop.split_operands(range(len(operands)))[1]

    def merge_axis(index: int, x: Array, axis: int | None) -> Array:
        if axis is None and x.shape[-1] == 1 and index not in carry_indices:
            return x
        x = x[..., None, :] if axis is None else jnp.moveaxis(x, axis, -2)
        x = jnp.broadcast_to(x, (*x.shape[:-2], size, loop.lane_count))
        return x.reshape(*x.shape[:-2], size * loop.lane_count)

    merged = map(merge_axis, itertools.count(), operands, axes)
    results = fused_scan_p.bind(*merged, loop=loop._replace(lane_count=size * loop.lane_count))
    results = [x.reshape(*x.shape[:-1], size, loop.lane_count) for x in results]
    return results, [x.ndim - 2 for x in results]


def _remove_unused_outputs(
    is_used: list[bool], *arguments: Any
) -> tuple[list[bool], JaxprEqn | None]:
    """A carry stays if anything that is used depends on it in a later step."""
    equation: JaxprEqn = arguments[-1]  # The arguments before it depend on JAX's version.
    loop: Loop = equation.params["loop"]
    if not any(is_used) and not equation.effects:
        return [False] * len(equation.invars), None
    while True:
        is_carried, is_saved = loop.split_results(is_used)
        is_kept = [False] * loop.constant_count + is_carried
        is_kept += [False] * (len(equation.invars) - len(is_kept))
        step, is_read = pe.dce_jaxpr(loop.step, is_used, instantiate=is_kept)
        constants, carry, _ = loop.split_operands(is_read)
        if carry == is_carried:
            break
        is_used = carry + is_saved
    loop = loop._replace(step=step, constant_count=sum(constants), carry_count=sum(carry))
    return is_read, equation.replace(
        invars=[*itertools.compress(equation.invars, is_read)],
        outvars=[*itertools.compress(equation.outvars, is_used)],
        params={"loop": loop},
    )


def _lower_to_kernel(context: Any, *operands: Any, loop: Loop) -> Any:
    axes = context.module_context.axis_context
    # XLA cannot partition a kernel over devices, but `shard_map` has already done so.
    if isinstance(axes, mlir.SPMDAxisContext):
        is_local = axes.manual_axes == set(axes.mesh.axis_names)
    else:
        is_local = axes.num_devices == 1
    step = simplify_step(loop.step) if is_local and loop.allows_kernel else None
    if step is None:
        return _lower_to_scan(context, *operands, loop=loop)
    lower = mlir.lower_fun(run_kernel, multiple_results=True)
    return lower(context, *operands, loop=loop._replace(step=step))


def _get_types_and_effects(*_: Any, loop: Loop) -> tuple[list[Any], Any]:
    types = [jax.core.ShapedArray(x.shape, x.dtype) for x in loop.get_result_types()]
    return types, loop.step.effects


_lower_to_scan = mlir.lower_fun(run_scan, multiple_results=True)
fused_scan_p.def_impl(run_scan)
fused_scan_p.def_effectful_abstract_eval(_get_types_and_effects)
ad.primitive_jvps[fused_scan_p] = _compute_jvp
ad.primitive_transposes[fused_scan_p] = _compute_transpose
batching.primitive_batchers[fused_scan_p] = _add_lanes
pe.dce_rules[fused_scan_p] = _remove_unused_outputs
mlir.register_lowering(fused_scan_p, _lower_to_scan)
mlir.register_lowering(fused_scan_p, _lower_to_kernel, platform="cuda")
