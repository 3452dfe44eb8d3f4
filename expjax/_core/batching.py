"""One function over a batch: vectorised a chunk at a time, and distributed over devices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from .arrays import is_traced


def map_in_chunks(
    function: Callable[[Any, Any], Any],
    shared: Any,
    batch: Any,
    max_chunk_size: int,
    mesh: Mesh | None,
    gather: bool = False,
) -> Any:
    """`function(shared, element)` for each element, `max_chunk_size` at a time on each device.

    Memory is that of one chunk, also for a gradient. The results stay sharded over `mesh`, unless
    `gather` is set or the number of devices does not divide the batch.
    """
    total, device_count = len(jax.tree.leaves(batch)[0]), mesh.size if mesh else 1
    count = count_per_device(total, mesh)

    def map_on_device(shared: Any, batch: Any) -> Any:
        chunk_count = math.ceil(count / max_chunk_size)
        mapped = jax.vmap(functools.partial(function, shared))
        if chunk_count == 1:
            return mapped(batch)
        return _scan_chunks(mapped, batch, count, math.ceil(count / chunk_count))

    if mesh is None:
        return map_on_device(shared, batch)
    replicated, sharded = PartitionSpec(), PartitionSpec(mesh.axis_names)
    batch = _pad_batch(batch, device_count * count)
    results = jax.shard_map(
        map_on_device, mesh=mesh, in_specs=(replicated, sharded), out_specs=sharded, check_vma=False
    )(_reshard_tree(shared, mesh, replicated), _reshard_tree(batch, mesh, sharded))
    if gather or total % device_count:
        return jax.tree.map(lambda x: x[:total], _reshard_tree(results, mesh, replicated))
    return results


def count_per_device(count: int, mesh: Mesh | None) -> int:
    return math.ceil(count / (mesh.size if mesh else 1))


def list_abstract_meshes(tree: Any) -> list[Any]:
    """Those of the context and of the traced arrays in `tree`."""
    meshes = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(tree) if is_traced(x)]
    return [mesh for mesh in (*meshes, jax.sharding.get_abstract_mesh()) if not mesh.empty]


def use_automatic_axes(function: Callable[..., Any], arguments: Any) -> Callable[..., Any]:
    """`function`, with XLA left to shard over any explicit axes of the context or of `arguments`.

    Over such an axis, a loop cannot write into an uninitialised buffer.
    """
    meshes = list_abstract_meshes(arguments)
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function

    def call_function(*args: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            axes = mesh.explicit_axes
            return jax.sharding.auto_axes(function, axes=axes, out_sharding=PartitionSpec())(*args)

    return call_function


def match_varying_axes[Tree](tree: Tree) -> Tree:
    """Inside `jax.shard_map`, marks every array as varying over each axis over which any varies.

    A loop's carry must have that type from the start.
    """

    def get_axes(leaf: Any) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    if not (axes := frozenset().union(*map(get_axes, jax.tree.leaves(tree)))):
        return tree
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - get_axes(x)), to="varying"), tree)


def get_vmap_size(tree: Any) -> int:
    """The product of the sizes of the `vmap`s over `tree`, as far out as the nearest `jit`.

    JAX hides these axes, but the size of a working set must allow for them.
    """
    if not (tracers := [leaf for leaf in jax.tree.leaves(tree) if is_traced(leaf)]):
        return 1
    sizes = []

    @jax.custom_batching.custom_vmap
    def probe_axes(flags: list[Array]) -> list[Array]:
        return flags

    @probe_axes.def_vmap
    def record_size(size: int, is_batched: list[Any], flags: list[Array]) -> tuple[Any, Any]:
        sizes.append(size)
        return probe_axes(flags), is_batched[0]

    probe_axes([jnp.isnan(jax.lax.stop_gradient(leaf)).any() for leaf in tracers])
    return math.prod(size for size in sizes if isinstance(size, int))


def compute_once_if_equal(function: Callable[[Any, Any], Any], small: Any, large: Any) -> Any:
    """`function(small, large)`, for values only. A `vmap` over `small` alone calls it once if all
    elements of `small` are equal."""

    @jax.custom_batching.custom_vmap
    def call_function(small: Any, large: Any) -> Any:
        return function(small, large)

    @call_function.def_vmap
    def map_call(size: int, is_batched: list[Any], small: Any, large: Any) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        map_all = functools.partial(jax.vmap(function, axes), small, large)

        def broadcast_first_result() -> Any:
            result = function(jax.tree.map(lambda x: x[0], small), large)
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape)), result)

        if all(jax.tree.leaves(is_batched[0])) and not any(jax.tree.leaves(is_batched[1])):
            is_equal = jnp.stack([(x == x[:1]).all() for x in jax.tree.leaves(small)]).all()
            result = jax.lax.cond(is_equal, broadcast_first_result, map_all)
        else:
            result = map_all()
        return result, jax.tree.map(lambda _: True, result)

    return call_function(small, large)


def _scan_chunks(mapped: Callable[[Any], Any], batch: Any, count: int, size: int) -> Any:
    """The last chunk overlaps the one before, since padding would copy all inputs and results."""

    @jax.jit
    def map_chunk(start: Array) -> Any:
        return mapped(jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), batch))

    def write_chunk(results: Any, start: Array) -> tuple[Any, None]:
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, jax.checkpoint(map_chunk)(start)), None

    starts = jnp.minimum(jnp.arange(0, count, size, dtype=jnp.int32), count - size)
    shapes = map_chunk.eval_shape(jax.ShapeDtypeStruct((), starts.dtype))
    buffers = jax.tree.map(lambda x: jnp.empty((count, *x.shape[1:]), x.dtype), shapes)
    return jax.lax.scan(write_chunk, match_varying_axes((buffers, batch))[0], starts)[0]


def _pad_batch(batch: Any, count: int) -> Any:
    def pad_array(x: Array) -> Array:
        return jnp.concatenate([x, jnp.repeat(x[-1:], count - len(x), 0)]) if count > len(x) else x

    return jax.tree.map(pad_array, batch)


def _reshard_tree(tree: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    reshard = jax.reshard if mesh.explicit_axes else jax.lax.with_sharding_constraint
    return reshard(tree, NamedSharding(mesh, spec))
