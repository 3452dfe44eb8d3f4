"""Validation and encoding of responses, sample weights and diffusion times."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._batch.inputs import validate_sample_weight
from .._core.arrays import as_real_array, is_traced, mask_invalid, validate_count
from .._core.violations import describe_entry, raise_first_violation
from .._geometry.validation import find_nonpositive_entries, to_host_array, validate_requirement

# Of one weight to the sum of the others. Its residual loses this factor to cancellation.
_MAX_WEIGHT_RATIO = 1000


def validate_times(times: Any, X: Array) -> Array:
    array = as_real_array("times", times)
    if array.ndim != 1 or not array.size:
        raise ValueError(f"`times` must be a list of numbers, but has shape {array.shape}.")
    return jnp.asarray(
        validate_requirement("times", array.astype(X.real.dtype), find_nonpositive_entries)
    )


def validate_y(y: Any, X: Array, n_classes: int | None) -> Array:
    array = as_real_array("y", y).astype(X.real.dtype)
    if array.shape != X.shape[:1]:
        raise ValueError(f"`y` must have shape ({len(X)},), like X, but has shape {array.shape}.")
    if n_classes is None:
        violations = {"it must be finite, or NaN": abs(to_host_array(array)) == np.inf}
    else:
        labels, last = to_host_array(array), validate_count("n_classes", n_classes, 2) - 1
        is_invalid = (labels < 0) | (labels > last) | (abs(labels - labels.round()) > 0)
        violations = {f"it must be a class index from 0 to {last}, or NaN": is_invalid}
    raise_first_violation(violations, functools.partial(describe_entry, "y", array))
    return jnp.asarray(array)


def validate_weights(sample_weight: Any, y: Array) -> Any:
    """Returns weights with a maximum of 1, in NumPy if they are concrete."""
    weights = to_host_array(validate_sample_weight(sample_weight, len(y)))
    weights = (weights / abs(weights).max()).astype(y.dtype)
    is_valid = (weights >= 0).all() & _has_other_weights(weights)
    if is_traced(weights):
        return mask_invalid(is_valid, weights)
    if not is_valid:
        raise ValueError(
            f"`sample_weight[{weights.argmax()}]` is at least {_MAX_WEIGHT_RATIO} times the sum of "
            "the other weights, so its leave-one-out fit has no data. Use less extreme weights."
        )
    return weights


def merge_copies(X: Array, y: Array, weights: Any) -> tuple[Any, np.ndarray]:
    """Moves the weights of equal rows to one of them. Also returns that row's index for each row.

    A copy that stayed in the data would make the leave-one-out loss favour interpolation.
    """
    indices = np.arange(len(y))
    if is_traced((X, y, weights)):
        return weights, indices
    rows = np.column_stack([np.asarray(X).reshape(len(y), -1), y])
    keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    sums = np.bincount(first_indices[groups], weights, len(y))
    merged = sums / sums.max()
    if not _has_other_weights(merged):
        return weights, indices
    return merged.astype(weights.dtype), first_indices[groups]


def _has_other_weights(weights: Any) -> Any:
    """Whether there is enough weight beside the largest, which is 1, for a fit without it."""
    return weights.sum() > 1 + 1 / _MAX_WEIGHT_RATIO


def encode_targets(y: Array, n_classes: int | None) -> Array:
    """[points, columns]: zero where y is missing, and NaN where it is invalid."""
    if n_classes is None:
        targets, is_valid = jnp.where(jnp.isnan(y), 0, y)[:, None], jnp.isfinite(y)
    else:
        targets = (y[:, None] == jnp.arange(n_classes, dtype=y.dtype)[None]).astype(y.dtype)
        is_valid = targets.any(1)
    return jnp.where((is_valid | jnp.isnan(y))[:, None], targets, jnp.nan)
