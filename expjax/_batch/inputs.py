"""Checks of the data, made once at the boundary."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.arrays import AnyArray, as_real_array, get_working_dtype, is_traced, mask_invalid
from .._core.constraints import Constraint
from .._core.violations import describe_entry, raise_first_violation

# The power of the greatest float up to which sums of squares are safe.
MAX_SQUARABLE_EXPONENT = 0.4
# 1 GiB in float64. A fit holds several copies.
_MAX_DENSE_ELEMENTS = 2**27


def densify_matrix(name: str, value: Any) -> Any:
    """A SciPy sparse matrix as a dense array, and any other `value` unchanged."""
    if not hasattr(value, "toarray"):
        return value
    if math.prod(value.shape) > _MAX_DENSE_ELEMENTS:
        raise ValueError(
            f"`{name}` is sparse with shape {value.shape}, but it is converted to a dense array of "
            f"at most {_MAX_DENSE_ELEMENTS:,} elements. Pass fewer rows or columns."
        )
    return value.toarray()


def validate_sample_weight(sample_weight: Any, row_count: int) -> AnyArray:
    if sample_weight is None:
        return np.ones(row_count)
    weights = validate_array("sample_weight", sample_weight, "samples")
    check_length("`sample_weight`", len(weights), "entries", "`y`", row_count)
    violations = {"it must not be negative": weights < 0}
    raise_first_violation(violations, lambda index: describe_entry("sample_weight", weights, index))
    if not is_traced(weights) and not np.asarray(weights).any():
        raise ValueError("`sample_weight` is all zero, but at least one weight must be positive.")
    return weights


def normalize_sample_weight(weights: Any) -> Any:
    """Positive weights with a mean below 1 cannot be frequencies, so they get a mean of 1."""
    return weights * ((weights > 0).sum(dtype=weights.dtype) / weights.sum()).clip(min=1)


def validate_shape(name: str, value: Any, *axes: str) -> AnyArray:
    """An array with these axes, none of them empty."""
    array = as_real_array(name, value)
    if array.ndim != len(axes) or array.size == 0:
        raise ValueError(
            f"`{name}` must have shape [{', '.join(axes)}] and not be empty, "
            f"but has shape {array.shape}."
        )
    # As a float, a large integer is only rounded in 32-bit mode, and not wrapped around.
    is_host_integer = isinstance(array, np.ndarray) and array.dtype.kind in "iub"
    return array.astype(float) if is_host_integer else array


def validate_array(name: str, value: Any, *axes: str) -> AnyArray:
    return validate_finite(name, validate_shape(name, value, *axes))


def validate_finite(name: str, array: AnyArray, power: float = 1.0) -> AnyArray:
    """Sizes must be below this `power` of the greatest float."""
    if is_traced(array) or not array.size:
        return array
    host, dtype = np.asarray(array), get_working_dtype(array)
    limit = float(jnp.finfo(dtype).max) ** power
    if not -limit <= float(host.min()) <= float(host.max()) <= limit:
        violations = {
            "it must be finite: drop or impute such rows": ~np.isfinite(host),
            f"that is too large for {dtype}: rescale it": abs(host) > np.float64(limit),
        }
        raise_first_violation(violations, lambda index: describe_entry(name, host, index))
    return array


def validate_responses(y: Any, name: str, rows: int) -> AnyArray:
    """Temperatures are in units of y², so that must neither overflow nor underflow."""
    y = validate_finite("y", validate_shape("y", y, "samples"), MAX_SQUARABLE_EXPONENT)
    check_length(f"`{name}`", rows, "rows", "`y`", len(y))
    dtype = get_working_dtype(y)
    if (
        not is_traced(y)
        and 0
        < float(abs(np.asarray(y)).max())
        < float(jnp.finfo(dtype).tiny) ** MAX_SQUARABLE_EXPONENT
    ):
        raise ValueError(f"`y` is too small to be squared in {dtype}: rescale it.")
    return y


def validate_points(name: str, value: Any, width: int) -> AnyArray:
    """One new row, or any batch of them."""
    array = as_real_array(name, value)
    if array.shape[-1:] != (width,):
        raise ValueError(
            f"`{name}` must have {width} columns, as in the fit, but has shape {array.shape}."
        )
    return validate_finite(name, array)


def check_length(name: str, length: int, unit: str, other: str, expected: int) -> None:
    if length != expected:
        raise ValueError(f"{name} has {length} {unit}, but {other} has {expected}.")


def build_optional_leaf(constraint: Constraint, name: str, value: Any) -> Array | None:
    return None if value is None else constraint.leaf(name, value)


def are_all_finite(*arrays: Array) -> Array:
    return jnp.array([jnp.isfinite(array).all() for array in arrays]).all()


def mask_invalid_tree(valid: Array, tree: Any) -> Any:
    """NaN in every float of a result, and False in every flag, unless its inputs were `valid`."""

    def mask_leaf(leaf: Array) -> Array:
        if leaf.dtype == bool:
            return leaf & valid
        return mask_invalid(valid, leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(mask_leaf, tree)
