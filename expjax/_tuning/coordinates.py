"""Hyperparameters as unconstrained numbers, in which any step is a valid one."""

from collections.abc import Mapping

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._core.constraints import Constraint, fraction, positive
from .._core.hyperparameters import Hyperparameter, replace_leaves

# Of a logarithm: from 10⁻¹³ to 10⁶ times the value given.
_LOG_SHIFTS = (0, *range(-3, -31, -3), *range(3, 16, 3))


class Coordinates[Module: eqx.Module](eqx.Module):
    """Called with free values by name, it gives the module that they represent."""

    start: Module
    # By name, for the positive values that have one.
    upper_limits: dict[str, Array]
    lower_limits: dict[str, Array]
    targets: tuple[tuple[str, str, Constraint], ...] = eqx.field(static=True)
    values: dict[str, Array]

    def __init__(
        self,
        module: Module,
        targets: Mapping[str, Hyperparameter],
        upper_limits: Mapping[str, Array],
        lower_limits: Mapping[str, Array] | None = None,
    ) -> None:
        self.start = module
        self.upper_limits, self.lower_limits = dict(upper_limits), dict(lower_limits or {})
        self.targets = tuple((name, each.path, each.constraint) for name, each in targets.items())
        self.values = {name: jnp.asarray(each.value) for name, each in targets.items()}

    def __call__(self, free: Mapping[str, Array]) -> Module:
        values = self.convert_to_constrained(free)
        return replace_leaves(self.start, {path: values[name] for name, path, _ in self.targets})

    @eqx.filter_jit
    def get_free_values(self) -> dict[str, Array]:
        """The free values of the start. One at or past an end of its range is moved inside."""

        def to_free(name: str, constraint: Constraint) -> Array:
            if name in self.upper_limits:
                return fraction.to_free(self.values[name] / self.upper_limits[name])
            if name in self.lower_limits:
                return fraction.to_free(self.lower_limits[name] / self.values[name])
            return constraint.to_free(self.values[name])

        return {name: to_free(name, constraint) for name, _, constraint in self.targets}

    @eqx.filter_jit
    def get_start_values(self, use_multistart: bool) -> dict[str, Array]:
        """The free values as a row. With `use_multistart`, more rows rescale the positive ones.

        A rate that is far too large has no gradient to lead it back.
        """
        scales = [name for name, _, constraint in self.targets if constraint is positive]
        shifts = _LOG_SHIFTS if use_multistart and scales else _LOG_SHIFTS[:1]
        return {
            name: free + jnp.asarray(shifts, free.dtype)
            if name in scales
            else jnp.broadcast_to(free, (len(shifts), *free.shape))
            for name, free in self.get_free_values().items()
        }

    def convert_to_constrained(self, free: Mapping[str, Array]) -> dict[str, Array]:
        def from_free(name: str, constraint: Constraint) -> Array:
            if name in self.upper_limits:
                return self.upper_limits[name] * fraction.from_free(free[name], self.values[name])
            if name in self.lower_limits:
                return self.lower_limits[name] / fraction.from_free(free[name], self.values[name])
            return constraint.from_free(free[name], self.values[name])

        return {name: from_free(name, constraint) for name, _, constraint in self.targets}
