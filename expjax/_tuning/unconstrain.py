"""Free coordinates for a forecaster, or for any pytree that holds constrained modules."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._core.constraints import Constraint, check_constraints
from .._core.hyperparameters import Hyperparameter, find_hyperparameters, list_hyperparameters
from .._online.forecasters.base import AbstractForecaster, validate_forecaster
from .._online.losses.base import AbstractBuiltinLoss
from .._online.records import State
from .._online.training.bandit import BanditState
from .coordinates import Coordinates


def unconstrain(
    forecaster: Any,
    wrt: str | Iterable[str] | None = None,
    *,
    n_experts: int | None = None,
    n_outcomes: float = math.inf,
    guaranteed: bool = True,
) -> tuple[Any, Any]:
    """Maps hyperparameters to unconstrained coordinates, and returns `params, rebuild`.

    Use it to train hyperparameters in your own loop, where `tune` does not fit. For any real
    `params`, `rebuild(params)` has valid hyperparameters. A rate is an exponential, a share is a
    sigmoid, and a prior is a softmax in which zeros stay zero. A rate that the bound limits is that
    limit times a sigmoid.

    For a forecaster, `params` is a dict by name. For any other pytree, such as a model, it has that
    pytree's structure. Every constrained leaf is then mapped, and other leaves pass through. What
    must not be trained, such as a quantile's level or a `State`, is None in `params`.

    Args:
        forecaster: A forecaster or any pytree. Its values are the first `params`. One at or past an
            end of its range is moved just inside.
        wrt: For a forecaster, as for `tune`.
        n_experts: The number of experts. It is needed if `wrt` names a prior that is None.
        n_outcomes: The number of classes, on which the weighted average's limit depends. The
            default is safe for any.
        guaranteed: Whether η stays in the range in which its forecaster's bound holds.
    """
    if isinstance(forecaster, AbstractForecaster):
        return unconstrain_forecaster(forecaster, wrt, n_experts, n_outcomes, guaranteed)
    if wrt is not None:
        raise ValueError("`wrt` is for a forecaster. For another pytree, use `optax.partition`.")
    return _unconstrain_tree(forecaster, n_outcomes if guaranteed else None)


def unconstrain_forecaster(
    forecaster: AbstractForecaster,
    wrt: str | Iterable[str] | None,
    n_experts: int | None,
    n_outcomes: float,
    guaranteed: bool,
) -> tuple[dict[str, Array], Coordinates[AbstractForecaster]]:
    check_constraints(validate_forecaster(forecaster))
    targets = find_hyperparameters(
        forecaster, _list_scalar_names(forecaster) if wrt is None else wrt
    )
    upper_limits = {
        name: jnp.asarray(limit, each.value.dtype)
        for rate, limit in (forecaster.get_rate_limits(n_outcomes) if guaranteed else [])
        for name, each in targets.items()
        if each.value is rate
    }
    for name, each in targets.items():
        if each.value is None:
            count = forecaster.get_prior_size(each.path, n_experts)
            if count is None:
                raise ValueError(f"{name!r} was left equal, so its size needs `n_experts`.")
            targets[name] = each._replace(value=jnp.full(count, 1 / count))
    coordinates = Coordinates(forecaster, targets, upper_limits)
    return coordinates.get_free_values(), coordinates


def _list_scalar_names(forecaster: AbstractForecaster) -> list[str]:
    names = [
        each.name
        for each in list_hyperparameters(forecaster)
        if each.constraint.ndim == 0 and "loss" not in each.path.split(".")
    ]
    if not names:
        valid = [each.name for each in list_hyperparameters(forecaster)]
        raise ValueError(f"This forecaster has no rate to tune. Give `wrt`, from {valid}.")
    return names


class TreeCoordinates(eqx.Module):
    """Called with `params`, it gives the pytree that they represent. Keys are leaves' indices."""

    coordinates: Coordinates[Any]
    fixed: dict[str, Any]

    def __call__(self, params: Any) -> Any:
        leaves, structure = _flatten_by_index(params)
        values = leaves | self.coordinates.convert_to_constrained(leaves) | self.fixed
        return structure.unflatten(values.values())


class _Field(NamedTuple):
    """A part of a pytree that has a constraint, or else is fixed."""

    path: tuple[str, ...]
    constraint: Constraint | None = None
    upper_limit: Any = None


def _unconstrain_tree(tree: Any, n_outcomes: float | None) -> tuple[Any, TreeCoordinates]:
    fields = [*_list_fields(tree, (), n_outcomes, [])]
    fixed_paths = {field.path for field in fields if field.constraint is None}
    fields_by_path = {field.path: field for field in fields}
    (leaves, structure), targets, limits, fixed = _flatten_by_index(tree), {}, {}, {}
    paths = (
        _convert_path_to_strings(path) for path, _ in jax.tree.leaves_with_path(tree, _is_none)
    )
    for (key, leaf), path in zip(leaves.items(), paths, strict=True):
        _, constraint, limit = fields_by_path.get(path, _Field(path))
        if any(path[:length] in fixed_paths for length in range(len(path) + 1)):
            fixed[key] = leaf
        elif constraint and leaf is not None:
            constraint.check(".".join(path), leaf)
            targets[key] = Hyperparameter(key, key, constraint, leaf)
            limits |= {} if limit is None else {key: jnp.asarray(limit, jnp.result_type(leaf))}
    coordinates = Coordinates(cast(Any, None), targets, limits)
    params = leaves | coordinates.get_free_values() | dict.fromkeys(fixed)
    return structure.unflatten(params.values()), TreeCoordinates(coordinates, fixed)


def _list_fields(
    node: Any, path: tuple[str, ...], n_outcomes: float | None, limits: list[tuple[Any, Any]]
) -> Iterator[_Field]:
    """`limits` pairs rates with their upper limits. If `n_outcomes` is None there are none."""
    # The fields of a built-in loss describe the data.
    if isinstance(node, AbstractBuiltinLoss | State | BanditState):
        yield _Field(path)
    if isinstance(node, AbstractForecaster) and n_outcomes is not None:
        limits = limits + node.get_rate_limits(n_outcomes)
    if isinstance(node, eqx.Module):
        yield from (_Field((*path, *x.split("."))) for x in getattr(node, "fixed_paths", ()))
        for field in dataclasses.fields(node):
            if constraint := field.metadata.get("constraint"):
                value = getattr(node, field.name)
                limit = next((limit for rate, limit in limits if rate is value), None)
                yield _Field((*path, field.name), constraint, limit)
    for keys, child in jax.tree.leaves_with_path(node, lambda x: x is not node):
        if keys:
            yield from _list_fields(
                child, path + _convert_path_to_strings(keys), n_outcomes, limits
            )


def _flatten_by_index(tree: Any) -> tuple[dict[str, Any], Any]:
    leaves, structure = jax.tree.flatten(tree, _is_none)
    return {str(index): leaf for index, leaf in enumerate(leaves)}, structure


def _convert_path_to_strings(path: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


def _is_none(node: Any) -> bool:
    return node is None
