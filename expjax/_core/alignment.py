"""Host arrays that JAX's CPU backend uses in place. Its own copy of any other is much slower."""

import math
from collections.abc import Callable

import jax
import numpy as np

from .devices import get_platform

# In bytes: the boundary, and the least size that is worth moving to one.
_ALIGNMENT, _MIN_COPY_BYTES = 64, 2**18


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def copy_aligned[Value](
    array: Value, allocate: Callable[[tuple[int, ...], np.dtype], np.ndarray] = allocate_aligned
) -> Value | np.ndarray:
    """A copy of a large host array of floats, and anything else as it is."""
    if (
        not isinstance(array, np.ndarray)
        or array.nbytes < _MIN_COPY_BYTES
        or get_platform(()) != "cpu"
    ):
        return array
    # One in another order is left to JAX, which transposes as it copies.
    is_plain = array.dtype.kind == "f" and array.flags.c_contiguous
    if not is_plain or array.ctypes.data % _ALIGNMENT == 0:
        return array
    copy = allocate(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))
    with np.errstate(over="ignore"):
        copy[...] = array
    return copy
