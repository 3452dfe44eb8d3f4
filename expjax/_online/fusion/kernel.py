"""The loop as a Mosaic GPU kernel, with a thread for each lane and the carry in registers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .loop import Loop
from .scalarize import evaluate_elementwise

# The threads of one warpgroup.
BLOCK_SIZE = 128


def run_kernel(*operands: Array, loop: Loop, interpret: Any = None) -> list[Array]:
    # Importing Pallas takes longer than a small run, and only a GPU needs it.
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    block_count = math.ceil(loop.lane_count / BLOCK_SIZE)
    padded_count = block_count * BLOCK_SIZE
    carry_indices = loop.split_operands(range(len(operands)))[1]
    input_types = loop.split_operands(loop.step.in_avals)

    def prepare_operand(index: int, x: Array) -> Array:
        if x.shape[-1] > 1 or index in carry_indices:
            x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, padded_count - loop.lane_count)])
        return x.astype(_get_memory_dtype(x.dtype))

    def run_block(*refs: Any) -> None:
        lanes = pl.ds(jax.lax.axis_index("block") * BLOCK_SIZE, BLOCK_SIZE)
        constant_refs, carry_refs, row_refs = loop.split_operands(refs[: len(operands)])
        final_refs, output_refs = loop.split_results(refs[len(operands) :])

        def list_elements(refs: list[Any], *prefix: Any) -> list[tuple[Any, tuple[Any, ...]]]:
            return [
                (ref, (*prefix, *index, 0 if ref.shape[-1] == 1 else lanes))
                for ref in refs
                for index in np.ndindex(ref.shape[len(prefix) : -1])
            ]

        def load_values(refs: list[Any], *prefix: Any) -> list[Array]:
            return [ref[index] for ref, index in list_elements(refs, *prefix)]

        def store_values(values: list[Array], refs: list[Any], *prefix: Any) -> None:
            for (ref, index), value in zip(list_elements(refs, *prefix), values, strict=True):
                ref[index] = value

        def distribute_value(value: Array) -> Array:
            """A carry must keep its layout, also if all lanes compute the same value."""
            value = jnp.broadcast_to(value.astype(_get_memory_dtype(value.dtype)), (BLOCK_SIZE,))
            return plgpu.layout_cast(value, plgpu.Layout.WG_STRIDED(value.shape, vec_size=1))

        def get_round(count: Any) -> Array:
            count = jnp.minimum(count, np.int32(loop.length - 1))
            return loop.length - 1 - count if loop.is_reversed else count

        def run_round(count: Array, loop_state: tuple[list[Array], list[Array]]) -> Any:
            # The next row is loaded first, so that the step hides the memory's latency.
            (carry, row), next_row = loop_state, load_values(row_refs, get_round(count + 1))
            values = zip([*constants, *carry, *row], is_boolean, strict=True)
            results = evaluate_elementwise(loop.step, [x != 0 if flag else x for x, flag in values])
            results = [distribute_value(x) for x in results]
            store_values(results[len(carry) :], output_refs, get_round(count))
            return results[: len(carry)], next_row

        is_boolean = [
            x.dtype == bool for group in input_types for x in group for _ in range(x.size)
        ]
        constants = load_values(constant_refs)
        first = load_values(carry_refs), load_values(row_refs, get_round(np.int32(0)))
        final, _ = jax.lax.fori_loop(np.int32(0), np.int32(loop.length), run_round, first)
        store_values(final, final_refs)

    result_types = loop._replace(lane_count=padded_count).get_result_types()
    results = plgpu.kernel(
        run_block,
        out_type=[jax.ShapeDtypeStruct(x.shape, _get_memory_dtype(x.dtype)) for x in result_types],
        grid=(block_count,),
        grid_names=("block",),
        # `Warpgroup` semantics cannot lower booleans. No thread reads what another has written.
        compiler_params=plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=True
        ),
        interpret=interpret,
    )(*map(prepare_operand, range(len(operands)), operands))
    pairs = zip(results, result_types, strict=True)
    return [x[..., : loop.lane_count].astype(expected.dtype) for x, expected in pairs]


def _get_memory_dtype(dtype: Any) -> Any:
    """Mosaic GPU cannot load or store booleans."""
    return np.dtype(np.int32) if dtype == np.bool else dtype
