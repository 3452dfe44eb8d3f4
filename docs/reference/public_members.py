"""A Griffe extension that limits each class in the reference to the members that users call."""

import copy
import importlib
from collections.abc import Iterator
from typing import Any

import griffe

PUBLIC_MODULES = "bounds", "constraints", "gpjax", "plot", "sklearn", "tables", "testing"
# In a class body, the members after this comment are internal, and so are their overrides.
INTERNAL_MARKER = "# The rest is for"
# Internal members that have neither that comment above them nor a leading underscore.
INTERNAL_NAMES = {
    "as_tuned",
    "check_settings",
    "column_sizes",
    "combine",
    "defaults",
    "has_sequences",
    "intercept_risk",
    "resolve_hyperparameters",
    "smooth",
    "split_cell_lengths",
    "total_square",
    "uncertainty",
}
# The fields of these classes are internal, except for those that their docstrings list.
OPAQUE_CLASSES = {"BanditState", "Forecast", "State"}


class PublicMembers(griffe.Extension):
    """Removes internal members, and copies the members of private bases to public classes."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        classes = dict(find_public_classes(pkg))
        public_paths = {cls.path: path for path, cls in classes.items()}
        # `select_members` reads the bases, so no class changes until all have been read.
        selections = [(cls, select_members(cls, public_paths)) for cls in classes.values()]
        for cls, members in selections:
            cls.members.clear()
            for name, member in members.items():
                cls.set_member(name, copy.copy(member))
            append_base_links(cls, public_paths)
        add_constraint_docstrings(pkg["constraints"])


def find_public_classes(package: griffe.Module) -> Iterator[tuple[str, griffe.Class]]:
    """Yield each exported class with the dotted path under which users import it."""
    for module in package, *(package[name] for name in PUBLIC_MODULES):
        for name, member in module.members.items():
            if member.is_public and member.is_class:
                yield f"{module.path}.{name}", member.final_target if member.is_alias else member


def find_internal_names(cls: griffe.Class) -> set[str]:
    """Return the names that follow `INTERNAL_MARKER` in the body of `cls`."""
    for line_number, line in enumerate(cls.lines, cls.lineno):
        if line.strip().startswith(INTERNAL_MARKER):
            return {name for name, member in cls.members.items() if member.lineno > line_number}
    return set()


def select_members(cls: griffe.Class, public_paths: dict[str, str]) -> dict[str, griffe.Object]:
    """Return the members to list under `cls`, without those that a public base already lists."""
    hierarchy = [cls, *cls.mro()]
    public_bases = [base for base in cls.mro() if base.path in public_paths]
    listed_bases = {each.path: each for base in public_bases for each in (base, *base.mro())}
    listed_names = {name for base in listed_bases.values() for name in base.members}
    internal_names = INTERNAL_NAMES.union(*map(find_internal_names, hierarchy))
    constructor = next((each["__init__"] for each in hierarchy if "__init__" in each.members), None)
    is_abstract = cls.name.startswith("Abstract")
    has_public_fields = not (constructor or is_abstract or cls.name in OPAQUE_CLASSES)

    members = {"__init__": constructor} if constructor and not is_abstract else {}
    for owner in (each for each in hierarchy if each.path not in listed_bases):
        for name, member in owner.members.items():
            is_private = name.startswith("_") and name != "__call__"
            if member.is_alias or is_private or name in internal_names:
                continue
            if member.is_function or "property" in member.labels:
                is_listed = bool(member.docstring) or name not in listed_names
            else:
                is_described = f"\n    {name}:" in cls.docstring.value
                is_field = "instance-attribute" in member.labels and name not in listed_names
                is_listed = has_public_fields and is_field and not is_described
            if is_listed:
                members.setdefault(name, member)
    return members


def append_base_links(cls: griffe.Class, public_paths: dict[str, str]) -> None:
    """End the docstring of `cls` with a link to each of its public bases."""
    paths = [public_paths[base.path] for base in cls.mro() if base.path in public_paths]
    if paths:
        links = ", ".join(f"[`{path.rpartition('.')[2]}`][{path}]" for path in paths)
        cls.docstring.value += f"\n\nInherits from {links}."


def add_constraint_docstrings(module: griffe.Module) -> None:
    """Describe each constraint by its `requirement`, since an instance has no docstring."""
    constraints = importlib.import_module(module.path)
    for name in constraints.__all__:
        attribute, requirement = module[name].final_target, getattr(constraints, name).requirement
        attribute.docstring = griffe.Docstring(f"The value is {requirement}.", parent=attribute)
