"""A costly function of one large array, read from a table that is built in the same computation.

A float's leading bits index its cell, and the others are the offset within it. So cells shrink
toward zero, where a kernel may be singular, and finding one takes no logarithm. The function is
sampled only in the *bands* of cells that the array occupies, at Chebyshev nodes in log x.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._core.compilation import call_unfused
from . import chebyshev
from .elementwise import Function, call_elementwise, select_primal_form
from .polynomials import evaluate_stored_polynomial

_CELL_BITS = 4  # for each doubling of x
# Nodes in a band and coefficients in a cell, by the bytes in a float.
_SIZES = {4: (11, 4), 8: (21, 7)}
_MIN_SINGLE_PASS_SIZE = 2**17
_DOUBLINGS_PER_PASS = 64


class _Layout(NamedTuple):
    cells: int  # in a band
    lower_ends: np.ndarray  # of the bands. The first counts as zero, and the last holds NaN.
    nodes: np.ndarray  # as multiples of a band's lower end
    to_cells: np.ndarray  # [power, cell, node], from a band's values to its coefficients


def return_argument(x: Any) -> Any:
    return x


def evaluate_by_table(
    function: Function, *arguments: Array, doublings: int, postprocess: Function = return_argument
) -> Array:
    """`postprocess(function(*scalars, x))`, for an elementwise function and x ≥ 0.

    A band spans `doublings` of x, a power of two, and the function must be analytic where
    |arg x| < doublings · π/4. Every derivative gets a table of its own, and so is as accurate as
    the value. NaN for an x within a band of overflow.
    """
    evaluate = functools.partial(
        _evaluate_with_table, _build_layout(arguments[-1].dtype, doublings)
    )
    result = postprocess(call_elementwise(function, *arguments, evaluate=evaluate))
    if postprocess is return_argument or arguments[-1].size < _MIN_SINGLE_PASS_SIZE:
        return result
    in_one_loop = evaluate(function, *jax.lax.stop_gradient(arguments), postprocess=postprocess)
    return select_primal_form(in_one_loop, result)


def _evaluate_with_table(
    layout: _Layout, function: Function, *arguments: Array, postprocess: Function = return_argument
) -> Any:
    *scalars, x = arguments
    function = jax.jit(functools.partial(function, *scalars), inline=True)  # to trace it once
    outputs = jax.eval_shape(function, layout.nodes)
    unknown = jax.tree.map(lambda _: jnp.full((), jnp.nan, x.dtype), outputs)

    if x.size >= _MIN_SINGLE_PASS_SIZE:

        def run_single_pass(x: Array) -> Any:
            capacity = len(layout.lower_ends)
            return postprocess(
                _read_table(layout, function, x, *_find_band_range(layout, x), capacity, unknown)
            )

        return call_unfused(run_single_pass, x)

    # There may be many small arrays under `vmap`, so each gets a small table, and more passes.
    capacity = _DOUBLINGS_PER_PASS * 2**_CELL_BITS // layout.cells
    lowest, highest = _find_band_range(layout, x)

    def run_pass(index: Array, results: Any) -> Any:
        first = lowest + index * capacity
        last = jnp.minimum(first + capacity - 1, highest)
        return _read_table(layout, function, x, first, last, capacity, results)

    passes = jnp.maximum(highest - lowest, 0) // capacity + 1
    results = jax.tree.map(lambda value: jnp.broadcast_to(value, x.shape), unknown)
    return postprocess(jax.lax.fori_loop(jnp.int32(0), passes, run_pass, results))


def _read_table(
    layout: _Layout,
    function: Function,
    x: Array,
    first: Array,
    last: Array,
    capacity: int,
    fallback: Any,
) -> Any:
    """`function(x)` at zero and in the bands from `first` to `last`, and `fallback` elsewhere."""

    def compute_coefficients(values: Array) -> Array:
        # Less the middle value, which would cancel in the higher powers.
        level = values[len(values) // 2]
        return jnp.matmul(layout.to_cells, values - level, precision="highest").at[0].add(level)

    def fill_band(slot: Array, tables: Any) -> Any:
        band = jnp.where(slot == 0, 0, first + slot - 1)
        values = function(jnp.asarray(layout.lower_ends)[band] * layout.nodes)
        return jax.tree.map(
            lambda table, v: table.at[:, slot].set(compute_coefficients(v)), tables, values
        )

    shape = (len(layout.to_cells), 1 + capacity, layout.cells)
    empty = jax.tree.map(lambda _: jnp.zeros(shape, x.dtype), fallback)
    tables = jax.lax.fori_loop(jnp.int32(0), jnp.maximum(last - first + 2, 1), fill_band, empty)

    band, cell, offset = _locate_cell(layout, x)
    inside = (band >= first) & (band <= last)
    cell = jnp.where(inside, cell - (first - 1) * layout.cells, 0)

    def look_up_value(table: Array, fallback: Array) -> Array:
        value = evaluate_stored_polynomial(table.reshape(len(table), -1), cell, offset)
        return jnp.where(inside | (band == 0), value, fallback)

    return jax.tree.map(look_up_value, tables, fallback)


def _locate_cell(layout: _Layout, x: Array) -> tuple[Array, Array, Array]:
    """The band, the cell, and the offset from the cell's middle."""
    offset_bits = jnp.finfo(x.dtype).nmant - _CELL_BITS
    bits = jax.lax.bitcast_convert_type(abs(x), np.dtype(f"i{x.dtype.itemsize}"))
    cell = (bits >> offset_bits).astype(jnp.int32)
    offset = (bits & (2**offset_bits - 1)).astype(x.dtype) * 2.0**-offset_bits - 0.5
    return cell >> (layout.cells.bit_length() - 1), cell, offset


def _find_band_range(layout: _Layout, x: Array) -> tuple[Array, Array]:
    """The lowest and the highest, apart from those of zero and NaN."""
    bands, of_nan = _locate_cell(layout, x)[0], len(layout.lower_ends) - 1
    is_regular = (bands > 0) & (bands < of_nan)
    return jax.lax.reduce(
        (jnp.where(is_regular, bands, of_nan), jnp.where(is_regular, bands, 0)),
        (np.int32(of_nan), np.int32(0)),
        lambda one, other: (jnp.minimum(one[0], other[0]), jnp.maximum(one[1], other[1])),
        tuple(range(x.ndim)),
    )


@functools.cache
def _build_layout(dtype: np.dtype, doublings: int) -> _Layout:
    (node_count, cell_size), limits, cells = _SIZES[dtype.itemsize], np.finfo(dtype), 2**_CELL_BITS
    lower_ends = np.ldexp(1.0, np.arange(limits.minexp - 1, limits.maxexp + 1, doublings)[1:-1])
    lower_ends = np.pad(lower_ends, 1)

    mantissas = 1 + (np.arange(cells)[:, None] + chebyshev.compute_nodes(cell_size)[None]) / cells
    in_band = (np.arange(doublings)[:, None, None] + np.log2(mantissas)[None]) / doublings
    samples = chebyshev.compute_basis(in_band, node_count) @ chebyshev.build_coefficient_matrix(
        node_count
    )
    local = chebyshev.build_coefficient_matrix(cell_size) @ samples
    powers = chebyshev.build_monomial_matrix(cell_size) @ local
    to_cells = powers.reshape(-1, cell_size, node_count).swapaxes(0, 1)

    nodes = 2 ** (doublings * chebyshev.compute_nodes(node_count))
    return _Layout(doublings * cells, *(x.astype(dtype) for x in (lower_ends, nodes, to_cells)))
