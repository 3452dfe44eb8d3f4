import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.arrays import append_axes, as_real_array, get_working_dtype, is_traced, mask_invalid
from .._core.hyperparameters import Hyperparameter, find_hyperparameters, replace_leaves
from .._core.violations import describe_entry, raise_first_violation

_MAX_POINTS = 2**24


class Grid(eqx.Module):
    """Values for some of a module's hyperparameters, with an axis for each."""

    names: tuple[str, ...] = eqx.field(static=True)
    paths: tuple[str, ...] = eqx.field(static=True)
    axes: tuple[Array, ...]

    def __init__(self, module: eqx.Module, values: Mapping[str, Any]) -> None:
        if not isinstance(values, Mapping) or not values:
            raise ValueError(
                f"`grid` must map names to values, as in {{'eta': [0.1, 1]}}, but is {values!r}."
            )
        targets = find_hyperparameters(module, values)
        self.names = tuple(targets)
        self.paths = tuple(each.path for each in targets.values())
        self.axes = tuple(_validate_axis(name, targets[name], values[name]) for name in targets)
        if self.size > _MAX_POINTS:
            raise ValueError(
                f"`grid` has shape {self.shape}, or {self.size:,} points, but the limit is "
                f"{_MAX_POINTS:,}. Use fewer values, or `tune`."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> dict[str, Array]:
        return dict(zip(self.names, self.axes, strict=True))

    def get_settings(self, index: Any = None) -> dict[str, Array]:
        """The values at each point, or at a flat `index`, by path."""
        indices = jnp.unravel_index(jnp.arange(self.size) if index is None else index, self.shape)
        return {
            path: axis[each]
            for path, axis, each in zip(self.paths, self.axes, indices, strict=True)
        }

    def apply_point[Module: eqx.Module](self, module: Module, index: Any) -> Module:
        return replace_leaves(module, self.get_settings(index))


def _validate_axis(name: str, target: Hyperparameter, values: Any) -> Array:
    label, constraint = f"grid[{name!r}]", target.constraint
    axis = as_real_array(label, values)
    shape = axis.shape[-1:] if target.value is None else np.shape(target.value)
    if axis.ndim == 0 or axis.shape[1:] != shape or axis.size == 0:
        size = f" of shape {shape}" if target.value is not None and shape else ""
        raise ValueError(
            f"`{label}` must list one or more values, each {constraint.requirement}{size}, but has "
            f"shape {axis.shape}."
        )
    if not is_traced(axis):
        axis = np.asarray(axis, get_working_dtype())
        violations = {f"it must be {constraint.requirement}": ~constraint.holds(axis)}
        raise_first_violation(violations, lambda at: describe_entry(label, axis, at))
    axis = jnp.asarray(axis, get_working_dtype())
    return (
        mask_invalid(append_axes(constraint.holds(axis), axis), axis) if is_traced(values) else axis
    )
