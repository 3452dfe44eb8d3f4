"""An elementwise function with large intermediate results, a chunk of the batch at a time."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._core.devices import select_by_platform

# Intermediate elements per chunk: within a CPU's cache, or enough to saturate an accelerator.
_CPU_CHUNK_ELEMENTS, _ACCELERATOR_CHUNK_ELEMENTS = 2**17, 2**26
_MIN_CHUNK_SIZE, _VECTOR_LENGTH = 32, 8


def map_in_chunks(
    function: Callable[..., Array],
    *arguments: Array,
    elements_per_entry: int,
    max_elements: int | None = None,
) -> Array:
    """`function(*arguments)`, where the arguments broadcast.

    `function` receives vectors, of length 1 for the arguments that have one entry. Its result may
    have further axes. Each entry allocates about `elements_per_entry` array elements, and a chunk
    is limited to `max_elements`, which by default depends on the platform.
    """
    shape = jnp.broadcast_shapes(*(x.shape for x in arguments))
    size = math.prod(shape)

    def evaluate_chunk(chunks: dict[int, Array]) -> Array:
        return function(*(chunks.get(i, x.ravel()) for i, x in enumerate(arguments)))

    def map_chunks(count: int) -> Array:
        length = -(-size // count)
        if count > 1:
            length += -length % _VECTOR_LENGTH
            count = -(-size // length)

        def split_into_chunks(x: Array) -> Array:
            padded = jnp.pad(jnp.broadcast_to(x, shape).ravel(), (0, count * length - size), "edge")
            return padded.reshape(count, length)

        chunks = {i: split_into_chunks(x) for i, x in enumerate(arguments) if x.size != 1}
        if count == 1:
            return evaluate_chunk({i: x[0] for i, x in chunks.items()})
        values = jax.lax.map(jax.checkpoint(evaluate_chunk), chunks)
        return values.reshape(-1, *values.shape[2:])[:size]

    limits = (
        max((max_elements or each) // elements_per_entry, _MIN_CHUNK_SIZE)
        for each in (_CPU_CHUNK_ELEMENTS, _ACCELERATOR_CHUNK_ELEMENTS)
    )
    values = select_by_platform(map_chunks, *(max(-(-size // limit), 1) for limit in limits))
    return values.reshape(shape + values.shape[1:])
