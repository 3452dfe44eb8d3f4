"""A module's hyperparameters, by name."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax

from .constraints import Constraint, get_constrained_fields, list_submodules, real, simplex


class Hyperparameter(NamedTuple):
    # The field's name if no other has it, and otherwise its path.
    name: str
    path: str
    constraint: Constraint
    # None for weights that are left equal.
    value: Any


def list_hyperparameters(module: eqx.Module) -> list[Hyperparameter]:
    """Every floating-point leaf, but for those at or below a path in a module's `fixed_paths`."""
    declared = get_constrained_fields(module)
    fixed = tuple(
        f"{prefix}{path}."
        for prefix, part in list_submodules(module)
        for path in getattr(part, "fixed_paths", ())
    )
    entries = [
        (path, constraint, leaf)
        for path, leaf in _flatten_by_path(module)[0].items()
        for constraint in declared.get(path, (real,))[:1]
        if not f"{path}.".startswith(fixed)
        and (constraint is simplex or isinstance(leaf, float) or eqx.is_inexact_array(leaf))
    ]
    fields = [path.rpartition(".")[2] for path, *_ in entries]
    return [
        Hyperparameter(field if fields.count(field) == 1 else each[0], *each)
        for field, each in zip(fields, entries, strict=True)
    ]


def find_hyperparameters(
    module: eqx.Module, names: str | Iterable[str]
) -> dict[str, Hyperparameter]:
    """Each name is a field's, or the end of a dotted path, and must fit one hyperparameter."""
    known, hyperparameters_by_name = list_hyperparameters(module), {}
    for name in [names] if isinstance(names, str) else names:
        exact = [each for each in known if each.path == name]
        matches = exact or [each for each in known if each.path.endswith(f".{name}")]
        if not matches:
            valid = [each.name for each in known]
            raise ValueError(
                f"This {type(module).__name__} has no hyperparameter {name!r}. It has {valid}."
            )
        if len(matches) > 1:
            paths = [each.path for each in matches]
            raise ValueError(f"The name {name!r} is ambiguous: use one of {paths}.")
        if any(each.path == matches[0].path for each in hyperparameters_by_name.values()):
            raise ValueError(f"The hyperparameter {matches[0].path!r} is named twice.")
        hyperparameters_by_name[name] = matches[0]
    if not hyperparameters_by_name:
        raise ValueError(f"Name at least one hyperparameter, from {[x.name for x in known]}.")
    return hyperparameters_by_name


def replace_leaves[Module: eqx.Module](module: Module, values: Mapping[str, Any]) -> Module:
    """`module` with new leaves at these full paths, unchecked."""
    leaves, structure = _flatten_by_path(module)
    return jax.tree.unflatten(structure, [values.get(*item) for item in leaves.items()])


def _flatten_by_path(module: eqx.Module) -> tuple[dict[str, Any], Any]:
    leaves, structure = jax.tree.flatten_with_path(module, is_leaf=lambda node: node is None)
    dotted = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
    return dotted, structure
