"""Hyperparameters declare their constraint once; checks and free coordinates follow from it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .arrays import as_real_array, get_working_dtype, is_traced
from .violations import format_array

# The ends of an interval have no free coordinate. These values replace them.
_NEAR_ZERO, _NEAR_ONE = 1e-4, 0.99


@dataclasses.dataclass(frozen=True)
class Constraint:
    """`to_free` and `from_free` map the valid values onto all the reals, and back.

    `from_free` is also given the value from which its coordinates started.
    """

    requirement: str
    ndim: int | None
    holds: Callable[[Any], Any]
    to_free: Callable[[Array], Array] = lambda value: value
    from_free: Callable[[Array, Array], Array] = lambda free, _: free

    def field(self) -> Any:
        """Declare a module's field to be under this constraint."""
        return eqx.field(metadata={"constraint": self})

    def leaf(self, name: str, value: Any) -> Array:
        """`value`, checked, as an array whose dtype does not depend on how it was written."""
        array = as_real_array(name, value)
        array = (array if is_traced(array) else np.asarray(array)).astype(get_working_dtype())
        self.check(name, array)
        return jnp.asarray(array)

    def check(self, name: str, array: Any) -> None:
        if self.ndim not in (None, np.ndim(array)):
            raise ValueError(
                f"`{name}` must be {self.requirement}, but has shape {np.shape(array)}. "
                "To try many values at once, use `sweep` or `jax.vmap`."
            )
        if not is_traced(array) and not np.all(self.holds(np.asarray(array))):
            raise ValueError(f"`{name}` must be {self.requirement}, but is {format_array(array)}.")


def _clip_exponent(free: Array) -> Array:
    """Clipped so that neither its exponential nor the square of that is zero or infinite."""
    limit = 0.45 * float(np.log(jnp.finfo(free.dtype).max))
    return jnp.clip(free, -limit, limit)


def _compute_logit(value: Array) -> Array:
    is_near_one = value >= 1 - 4 * jnp.finfo(value.dtype).eps
    value = jnp.where(value <= 0, _NEAR_ZERO, jnp.where(is_near_one, _NEAR_ONE, value))
    return jnp.log(value) - jnp.log1p(-value)


def _compute_log_weights(weights: Array) -> Array:
    return jnp.log(jnp.where(weights > 0, weights / weights.max(), 1))


def _compute_softmax_on_support(free: Array, start: Array) -> Array:
    free = _clip_exponent(free - jnp.where(start > 0, free, -jnp.inf).max())
    weights = jnp.where(start > 0, jnp.exp(free), 0)
    return weights / weights.sum()


def _is_increasing(vector: Any) -> Any:
    return (vector[1:] > vector[:-1]).all()


real = Constraint("an array of finite numbers", None, lambda x: abs(x) < np.inf)
finite = Constraint("a finite number", 0, real.holds)
positive = Constraint(
    "a positive, finite number",
    0,
    lambda x: (x > 0) & (x < np.inf),
    jnp.log,
    lambda free, _: jnp.exp(_clip_exponent(free)),
)
nonnegative = Constraint("a finite number, not negative", 0, lambda x: (x >= 0) & (x < np.inf))
fraction = Constraint(
    "a number from 0 to 1",
    0,
    lambda x: (x >= 0) & (x <= 1),
    _compute_logit,
    lambda free, _: jax.nn.sigmoid(_clip_exponent(free)),
)
simplex = Constraint(
    "a vector of finite weights, none negative and at least one positive",
    1,
    lambda x: ((x >= 0) & (x < np.inf)).all(-1) & (x > 0).any(-1),
    _compute_log_weights,
    _compute_softmax_on_support,
)
stochastic = Constraint(
    "a square matrix of finite weights, none negative and in each row at least one positive",
    2,
    lambda x: x.shape[0] == x.shape[1] and simplex.holds(x).all(),
    jax.vmap(_compute_log_weights),
    jax.vmap(_compute_softmax_on_support),
)
proper_fraction = dataclasses.replace(
    fraction, requirement="a number strictly between 0 and 1", holds=lambda x: (x > 0) & (x < 1)
)
levels = Constraint(
    "one number or an increasing vector, strictly between 0 and 1",
    None,
    lambda x: (
        x.ndim < 2 and x.size > 0 and proper_fraction.holds(x).all() & _is_increasing(x.reshape(-1))
    ),
)
increasing = Constraint(
    "a vector of at least two finite, increasing numbers",
    1,
    lambda x: len(x) > 1 and real.holds(x).all() & _is_increasing(x),
)


def list_submodules(module: eqx.Module, prefix: str = "") -> list[tuple[str, eqx.Module]]:
    """`module` and each one below it, with what comes before its fields in a dotted path."""
    modules = [(prefix, module)]
    for field in dataclasses.fields(module):
        value, path = getattr(module, field.name), f"{prefix}{field.name}."
        if isinstance(value, eqx.Module):
            modules += list_submodules(value, path)
        for index, item in enumerate(value if isinstance(value, tuple) else ()):
            modules += (
                list_submodules(item, f"{path}{index}.") if isinstance(item, eqx.Module) else []
            )
    return modules


def get_constrained_fields(module: eqx.Module) -> dict[str, tuple[Constraint, Array | None]]:
    return {
        prefix + field.name: (field.metadata["constraint"], getattr(submodule, field.name))
        for prefix, submodule in list_submodules(module)
        for field in dataclasses.fields(submodule)
        if "constraint" in field.metadata
    }


def satisfies_constraints(module: eqx.Module) -> Array:
    """For use under a trace. `vmap`, `tree_at` and optimizers all bypass the constructors."""
    fields = get_constrained_fields(module).values()
    results = [jnp.all(constraint.holds(leaf)) for constraint, leaf in fields if leaf is not None]
    return jnp.all(jnp.array(results, bool))


def check_constraints(module: eqx.Module) -> None:
    for path, (constraint, leaf) in get_constrained_fields(module).items():
        if leaf is not None:
            constraint.check(path, leaf)
