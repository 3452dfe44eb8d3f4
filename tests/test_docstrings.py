"""The examples in docstrings, run with JAX's default precision."""

import doctest
import importlib
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
MODULE_NAMES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("expjax/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULE_NAMES)
def test_docstring_examples_print_their_output(name):
    runner = doctest.DocTestRunner()
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        # With empty globals, an example must import all that it uses.
        for example in doctest.DocTestFinder().find(importlib.import_module(name), globs={}):
            runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
