"""The package's imports, also those inside functions, follow the layers in docs/development.md."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import expjax as ej

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"_core"},
    {"_online", "_batch", "_geometry"},
    {"_tuning", "_kernel_experts"},
    {"bounds", "constraints", "testing", "plot", "gpjax"},
    {"tables"},
    {"sklearn", "cli"},
    {"__main__"},
]


def build_import_graph():
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in ROOT.glob("expjax/**/*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                relative = "." * node.level + (node.module or "")
                target = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                for alias in node.names:
                    candidates = f"{target}.{alias.name}", target, f"{target}.__init__"
                    graph[name].add(next(each for each in candidates if each in paths))
    return graph


def test_imports_are_acyclic_and_point_to_lower_layers():
    graph = build_import_graph()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
    depth = {part: index for index, layer in enumerate(LAYERS) for part in layer}
    pairs = {(name.split(".")[1], each.split(".")[1]) for name in graph for each in graph[name]}
    pairs = {pair for pair in pairs if pair[0] != pair[1] and "__init__" not in pair}
    assert pairs and not [pair for pair in pairs if depth[pair[0]] <= depth[pair[1]]]


def test_every_base_class_in_the_docs_is_exported():
    text = " ".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    names = set(re.findall(r"\bAbstract[A-Z]\w+", text))
    assert names and names <= set(ej.__all__)
