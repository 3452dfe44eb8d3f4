import gc
import json
import os
import tempfile
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

from expjax._online.driver import execution

# Tracing and compiling take most of the tests' time. These cut it, and keep XLA's own rewrites.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
# The command's compilation cache must not be the developer's own.
_CACHE_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _CACHE_DIRECTORY.name
execution._CPU_OPTIONS.clear()  # It would override the optimisation level.
gc.set_threshold(200_000)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Third-party data, which cannot be distributed with the project."""
    directory = Path(os.environ.get("EXPJAX_SHARED", Path(__file__).parents[2] / "shared"))
    if not (directory / "data" / "odds").is_dir():
        reason = f"the bookmakers' files are not in {directory}; set EXPJAX_SHARED"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return directory


@pytest.fixture(scope="session")
def odds_directory(shared):
    return shared / "data" / "odds"


@pytest.fixture(scope="session")
def reference(shared):
    return json.loads((shared / "reference" / "brier.json").read_text())


@pytest.fixture(scope="session")
def paper_football_files(odds_directory):
    """The paper's figures are reproduced only without these two."""
    files = sorted(odds_directory.glob("football/0*/*.csv"))
    return [file for file in files if not file.match("0[56]0[67]/E2.csv")]


@pytest.fixture(scope="session")
def weekly_load(shared):
    table = np.genfromtxt(shared / "data/load/electric_load_experts.csv", delimiter=",")[1:]
    return table[:, 2:], table[:, 1]


@pytest.fixture(scope="session")
def regional_load(shared):
    table = np.genfromtxt(shared / "data/load/regional_load_experts.csv", delimiter=",")[1:]
    return table[:, 3:], table[:, 1]


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Each compiled kernel takes a memory mapping, of which a process gets only so many."""
    yield
    jax.clear_caches()
