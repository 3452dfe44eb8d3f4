"""Where arrays are, and code that depends on the device."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .arrays import is_traced

_MIN_GPU_ELEMENTS = 2**22


def get_platform(tree: Any) -> str:
    """The platform on which a function of these arrays runs, as far as concrete ones show it."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed:
            return next(iter(leaf.devices())).platform
    device = jax.config.jax_default_device
    return jax.default_backend() if device is None else getattr(device, "platform", device)


@contextlib.contextmanager
def use_float64(element_count: int = 0) -> Iterator[None]:
    """For tables and estimators: 64-bit mode, on the CPU unless a large input has a GPU."""
    has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")
    is_for_gpu = element_count >= _MIN_GPU_ELEMENTS and get_platform(()) == "gpu"
    with jax.enable_x64(True), contextlib.ExitStack() as stack:
        if has_cpu and not is_for_gpu and get_platform(()) != "cpu":
            stack.enter_context(jax.default_device("cpu"))
        yield


def select_by_platform[Option](
    function: Callable[[Option], Any], on_cpu: Option, on_accelerator: Option
) -> Any:
    """`function` of the option for the device for which the code is lowered."""
    if on_cpu == on_accelerator:
        return function(on_cpu)
    return jax.lax.platform_dependent(
        cpu=lambda: function(on_cpu), default=lambda: function(on_accelerator)
    )


def is_on_host(tree: Any) -> bool:
    """Whether NumPy can read every array without a transfer."""

    def is_readable(leaf: Any) -> bool:
        if not isinstance(leaf, jax.Array):
            return True
        return not is_traced(leaf) and [each.platform for each in leaf.devices()] == ["cpu"]

    return all(map(is_readable, jax.tree.leaves(tree)))


def get_mesh(array: Any) -> Mesh | None:
    """The devices over which a concrete array is sharded, if there are several."""
    mesh = None if is_traced(array) else getattr(getattr(array, "sharding", None), "mesh", None)
    return mesh if isinstance(mesh, Mesh) and mesh.size > 1 else None


def gather_to_host(array: Any) -> np.ndarray:
    """Also if other processes hold shards of it."""
    mesh = get_mesh(array)
    return np.asarray(
        jax.device_put(array, NamedSharding(mesh, PartitionSpec())) if mesh else array
    )
