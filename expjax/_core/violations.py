"""Bad values as masks: raised as errors when they are concrete, turned to NaN under a trace."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .arrays import is_traced

# A requirement, as the end of a sentence, mapped to where it is violated. The masks are built from
# operators alone, so that the same code runs on NumPy arrays and under a trace.
type ViolationMasks = dict[str, Any]
_MAX_REPR_LENGTH = 120


def merge_violations(violations: ViolationMasks) -> Array:
    return jnp.asarray(functools.reduce(operator.or_, violations.values(), False))


def raise_first_violation(
    violations: ViolationMasks, describe: Callable[[tuple[int, ...]], str]
) -> None:
    """Raise for the first concrete violation. `describe` names the value at a mask's index."""
    for requirement, mask in violations.items():
        if not is_traced(mask) and np.any(mask):
            index = tuple(int(i) for i in np.argwhere(mask)[0])
            raise ValueError(f"{describe(index)}, but {requirement}.")


def check_interval(low: Any, high: Any) -> None:
    if not is_traced((low, high)) and np.asarray(low) >= np.asarray(high):
        raise ValueError(f"`low` must be below `high`, but they are {low} and {high}.")


def get_interval_violations(values: Any, low: Any, high: Any, owner: str) -> ViolationMasks:
    """`owner` names what has the interval, such as "loss"."""
    interval = "" if is_traced((low, high)) else f" {format_array((low, high))}"
    # Compared at the precision of the ends, so that 0.1 lies in [0.1, 1] in float32 too.
    values = values.astype(low.dtype)
    is_outside = (low > values) | (high < values)
    return {f"it must lie in the {owner}'s interval{interval}: widen it or clip": is_outside}


def validate_type[Part](name: str, value: object, kind: type[Part], example: str) -> Part:
    if not isinstance(value, kind):
        raise TypeError(
            f"`{name}` must be an object such as `{example}`, but is {_format_briefly(value)}."
        )
    return value


def _format_briefly(value: object) -> str:
    return (
        text if len(text := repr(value)) <= _MAX_REPR_LENGTH else f"of type {type(value).__name__}"
    )


def describe_entry(name: str, array: Any, index: tuple[int, ...]) -> str:
    """For example "`odds[3, 0]` is [0.5, 2]"."""
    subscript = f"[{', '.join(map(str, index))}]" if index else ""
    return f"`{name}{subscript}` is {format_array(np.asarray(array)[index])}"


def format_array(value: Any) -> str:
    array = np.asarray(value, complex if np.iscomplexobj(value) else float)
    return np.array2string(array, separator=", ", threshold=12, formatter={"all": "{:.7g}".format})
