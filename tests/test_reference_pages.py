"""The pages that name parts of the code stay consistent with it."""

import ast
import functools
import importlib
import inspect
import re
from pathlib import Path

import pytest

import expjax as ej

ROOT = Path(__file__).parents[1]
MODULE_NAMES = "bounds", "constraints", "gpjax", "plot", "sklearn", "tables", "testing"


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@functools.cache
def find_test_names(path):
    """Return the functions of a file as pytest names them, with methods after `Class::`."""
    names = set()
    for node in ast.parse((ROOT / path).read_text("utf-8")).body:
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.ClassDef):
            methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
            names.update(f"{node.name}::{method.name}" for method in methods)
    return names


def get_exports(module):
    """Return the objects in `__all__`, or else the public ones that `module` defines, by name."""
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in names}


def has_own_docstring(value):
    """Exclude the signature that a dataclass generates in place of a missing docstring."""
    text = (value.__doc__ or "").strip()
    return bool(text) and not (inspect.isclass(value) and text.startswith(f"{value.__name__}("))


def test_papers_page_names_existing_tests():
    references = re.findall(r"`(tests/[^`:]+)::([^`]+)`", read_page("papers.md"))
    assert len(references) == read_page("papers.md").count(".py::") > 0
    assert [(path, name) for path, name in references if name not in find_test_names(path)] == []


def test_pages_name_existing_attributes():
    importlib.import_module("expjax.plot")
    text = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/**/*.md"))
    paths = set(re.findall(r"\bej\.(\w+(?:\.\w+)*)", text))

    def get_attribute(parent, name):
        return getattr(parent, name, None)

    assert "plot.plot_regret" in paths
    assert [p for p in paths if functools.reduce(get_attribute, p.split("."), ej) is None] == []


def test_reference_lists_each_public_name_once():
    """The entry of a module lists everything that the module exports."""
    text = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/reference/*.md"))
    entries = re.findall(r"^::: expjax\.(\S+)$", text, re.MULTILINE)
    assert sorted(entries) == sorted({*ej.__all__, *MODULE_NAMES})


@pytest.mark.parametrize("path", ["expjax", *(f"expjax.{name}" for name in MODULE_NAMES)])
def test_every_public_name_has_a_docstring(path):
    exports = get_exports(importlib.import_module(path))
    assert exports
    assert [name for name, value in exports.items() if not has_own_docstring(value)] == []


def test_reference_lists_user_methods_and_no_internal_hooks():
    griffe = pytest.importorskip("griffe", reason="needs the `docs` extra")
    extensions = griffe.load_extensions(ROOT / "docs" / "reference" / "public_members.py")
    package = griffe.load("expjax", search_paths=[ROOT], extensions=extensions)
    assert set(package["AbstractLoss"].members) == {"__call__", "evaluate", "exp_concavity"}
    assert set(package["AbstractRule"].members) == {
        "init",
        "compute_log_weights",
        "update",
        "discount",
        "add_experts",
        "get_bound",
    }
    assert set(package["EWA"].members) == {"__init__", "fit"}
    assert {"predict", "update_batch"} <= set(package["AbstractForecaster"].members)
    assert "distance" in package["SPD"].members  # defined by a private base
