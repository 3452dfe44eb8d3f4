"""Batches of integrals in JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .fixed_rules import build_gauss_rule

_MAX_NODES = 2_000_000  # a slow tail may be thousands long, in steps of a hundredth
_MAX_BLOCK_NODES, _MAX_BLOCK_ELEMENTS = 2**14, 2**18
_MAX_BLOCK_SIZE = 64


def get_log_cutoff(dtype: np.dtype) -> float:
    """A term is negligible if its logarithm is this far below that of the largest term."""
    return 33.0 if dtype.itemsize == 8 else 17.0


class _QuadratureState(NamedTuple):
    next_node: Array  # counted from the start; its sign is the direction
    finished: Array  # both have the shape of the start
    peak: Array
    total: Array  # in units of exp(peak)
    rounds: Array


def compute_log_peak_integral(
    log_integrand: Callable[[Array], Array],
    start: Array,
    step: Array,
    log_margin: Callable[[Array], Array],
    elements_per_term: int,
) -> Array:
    """log ∫ exp(log_integrand) over the line, for a batch of integrands with one peak each.

    The trapezoid rule steps upward from `start`, and then downward, until the terms are negligible
    even when multiplied by exp(log_margin). Nodes lie along a new first axis. The result is NaN
    after `_MAX_NODES` nodes. Only forward mode can differentiate it.

    Where `start` and `step` have an axis of length one, the integrands along it share their nodes.
    """
    start, step = jax.lax.stop_gradient((start, step))
    batch = jax.eval_shape(log_margin, start)
    shared = tuple(axis for axis, length in enumerate(start.shape) if length == 1)
    # A tiny batch may be one element of a large `vmap`, so its block size is limited too.
    max_block_size = _MAX_BLOCK_ELEMENTS // max(batch.size * elements_per_term, 1)
    block = max(min(max_block_size, 4 + 3 * batch.size, _MAX_BLOCK_SIZE), 1)
    within = np.arange(block, dtype=start.dtype).reshape(-1, *(1,) * start.ndim)

    def add_node_block(state: _QuadratureState) -> _QuadratureState:
        direction = jnp.where(state.next_node < 0, -1, 1).astype(start.dtype)
        nodes = start[None] + step[None] * (state.next_node[None] + direction[None] * within)
        terms = log_integrand(nodes)
        sizes = jax.lax.stop_gradient(terms)
        peak = jnp.where(state.finished, state.peak, jnp.maximum(state.peak, sizes.max(0)))
        total = state.total * jnp.exp(state.peak - peak) + jnp.exp(terms - peak[None]).sum(0)
        edge = sizes[-1] + jax.lax.stop_gradient(log_margin(nodes[-1])) - peak
        ended = ~(edge > -get_log_cutoff(start.dtype)).any(shared, keepdims=True)
        successor = jnp.where(ended, -1, state.next_node + direction * block)
        return _QuadratureState(
            successor,
            state.finished | (ended & (direction < 0)),
            peak,
            jnp.where(state.finished, state.total, total),
            state.rounds + 1,
        )

    first, zeros = jnp.zeros_like(start), jnp.zeros_like(batch)
    state = jax.lax.while_loop(
        lambda state: ~state.finished.all() & (state.rounds < _MAX_NODES // block),
        add_node_block,
        _QuadratureState(first, first > 0, zeros + jnp.finfo(start.dtype).min, zeros, jnp.int32(0)),
    )
    return state.peak + jnp.log(state.total * jnp.where(state.finished, step, jnp.nan))


def integrate_in_panels(integrand: Callable[[Array], Array], panels: Array, like: Array) -> Array:
    """∫ over [0, 1] by 16-point Gauss rules on a traced number of equal panels.

    `integrand` takes nodes along a first axis, and gives an array shaped `like` for each. Only
    forward mode can differentiate it.
    """
    block = 16 if like.size <= _MAX_BLOCK_NODES else 1
    shape = (-1, block, *(1,) * like.ndim)
    nodes, weights = (jnp.asarray(x, like.dtype).reshape(shape) for x in build_gauss_rule(16))
    width = 1 / panels.astype(like.dtype)

    def add_block(index: Array, total: Array) -> Array:
        panel, part = divmod(index, len(nodes))
        values = integrand((panel.astype(like.dtype) + nodes[part]) * width)
        return total + (weights[part] * values).sum(0)

    return width * jax.lax.fori_loop(0, panels * len(nodes), add_block, jnp.zeros_like(like))
