"""Input validation. Invalid values raise if they are concrete, and become NaN if traced."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.arrays import append_axes, as_real_array, get_working_dtype, is_traced, mask_invalid
from .._core.violations import (
    ViolationMasks,
    describe_entry,
    merge_violations,
    raise_first_violation,
)

Requirement = Callable[[Any], ViolationMasks]


def convert_to_floats(**values: Any) -> list[Any]:
    """Arrays of one float type. As in JAX, a Python number does not widen it."""
    arrays = [as_real_array(name, value) for name, value in values.items()]
    weak = [type(x) in (int, float) or getattr(x, "weak_type", False) for x in values.values()]
    dtype = get_working_dtype(
        *(array for array, skip in zip(arrays, weak, strict=True) if not skip)
    )
    with np.errstate(over="ignore"):
        return [array if array.dtype == dtype else _cast_array(array, dtype) for array in arrays]


def validate_requirement(name: str, array: Any, requirement: Requirement) -> Array:
    """`array`, once it meets `requirement`, whose masks may lack its last axis."""
    return validate_array(name, array, lambda: requirement(to_host_array(array)))


def validate_array(name: str, array: Any, find_violations: Callable[[], ViolationMasks]) -> Array:
    """`array`, unless there are violations. Their masks have its leading axes, or all of them."""
    with np.errstate(all="ignore"):
        violations = find_violations()
    raise_first_violation(violations, functools.partial(_describe_entry, name, array))
    if not is_traced(list(violations.values())):
        return array
    return mask_invalid(append_axes(~merge_violations(violations), array), array)


def to_host_array(array: Any) -> Any:
    return array if is_traced(array) else np.asarray(array)


def broadcast_batch_shapes(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"`{name}` {shape}" for name, shape in shapes.items())
        raise ValueError(f"The batch shapes of {listed} do not broadcast.") from None


def expand_batch_rank(array: Any, rank: int, trailing: int = 0) -> Any:
    """Leading axes of length one, so that nothing depends on JAX's promotion of ranks."""
    missing = rank + trailing - array.ndim
    return array.reshape((1,) * missing + array.shape) if missing and array.ndim else array


def align_batch_ranks(*arguments: tuple[str, Any, int]) -> list[Any]:
    """Each (name, array, number of axes that are not batch axes), at a common batch rank."""
    shape = broadcast_batch_shapes(**{name: x.shape[: x.ndim - own] for name, x, own in arguments})
    return [expand_batch_rank(array, len(shape), own) for _, array, own in arguments]


def get_max_length(dtype: np.dtype) -> float:
    """The limit on a length, so that sums of squared lengths do not overflow."""
    return 1e150 if dtype.itemsize == 8 else 1e18


def find_nonpositive_entries(x: Any) -> ViolationMasks:
    tiny = jnp.finfo(x.dtype).tiny
    return {f"it must be positive and finite in {x.dtype}": ~((x >= tiny) & (x < np.inf))}


def validate_positive_scalar(name: str, value: Any, like: Any) -> Array:
    (array,) = convert_to_floats(**{name: value})
    if array.ndim:
        raise ValueError(f"`{name}` must be one number, but has shape {array.shape}.")
    return validate_requirement(name, array.astype(like.dtype), find_nonpositive_entries)


def find_negative_entries(x: Any) -> ViolationMasks:
    return {"it must not be negative": x < 0, **find_unbounded_entries(x)}


def find_unbounded_entries(x: Any) -> ViolationMasks:
    limit = get_max_length(x.dtype)
    return {f"it must be finite, and at most {limit:g} in size": ~((x <= limit) & (x >= -limit))}


def _cast_array(array: Any, dtype: np.dtype) -> Any:
    return to_host_array(array).astype(dtype)


def _describe_entry(name: str, array: Any, index: tuple[int, ...]) -> str:
    if is_traced(array):
        return f"`{name}` is out of range at index {index}"
    own = index[max(len(index) - array.ndim, 0) :]
    return describe_entry(name, array, tuple(map(min, own, np.subtract(array.shape, 1).tolist())))
