"""What the command imports and caches in a process of its own."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from expjax.cli import main
from expjax.cli.environment import configure_jax
from tests.files import format_rows, write_file
from tests.forecasts import HEADER, ROWS


def run_command(*arguments, **variables):
    command = [sys.executable, "-m", "expjax", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, check=True
    )


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are lazy from Python 3.15 on")
def test_help_imports_no_array_library():
    process = run_command("combine", "--help", PYTHONPROFILEIMPORTTIME="1")
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "--outcome" in process.stdout
    assert "cyclopts" in modules
    assert not modules & {"jax", "numpy", "pyarrow"}


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are lazy from Python 3.15 on")
@pytest.mark.parametrize(
    ("loss", "has_sleeper"),
    [("square", False), ("square", True), ("absolute", False), ("expectile:0.9", False)],
)
def test_each_scipy_solver_works_with_deferred_imports(loss, has_sleeper, tmp_path, capsys):
    values = np.random.default_rng(0).normal(size=(120, 4)).cumsum(1)
    values[5, 2] = np.nan if has_sleeper else 0
    path, report = tmp_path / "t.csv", tmp_path / "report.html"
    np.savetxt(path, values, delimiter=",", header="y,a,b,c", comments="")
    arguments = ["combine", str(path), "--outcome", "y", "--loss", loss, "--rule", "boa", "--json"]
    arguments += ["--report", str(report), "--force"]
    process = run_command(*arguments, PYTHONPROFILEIMPORTTIME="1", XDG_CACHE_HOME=str(tmp_path))
    assert "scipy.optimize" in process.stderr and "scipy.spatial" not in process.stderr
    assert main(arguments) == 0
    outputs = process.stdout, capsys.readouterr().out
    actual, expected = (json.loads(output)["oracle_losses"] for output in outputs)
    assert len(expected) > 1 and actual == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache's location")
def test_second_run_reads_the_cache(tmp_path):
    arguments = (
        "combine",
        write_file(tmp_path, format_rows([HEADER, *ROWS]), "t.csv"),
        "--outcome",
        "load",
    )
    first = run_command(*arguments, XDG_CACHE_HOME=str(tmp_path))
    entries = {*tmp_path.glob("expjax/*-cache")}
    second = run_command(*arguments, XDG_CACHE_HOME=str(tmp_path))
    assert entries
    assert entries == {*tmp_path.glob("expjax/*-cache")}
    assert (second.stdout, second.stderr) == (first.stdout, "")


@pytest.mark.skipif(sys.platform != "linux", reason="the cache's location")
@pytest.mark.parametrize(("mode", "is_used"), [(0o700, True), (0o777, False), (0o500, False)])
def test_only_a_private_cache_is_used(mode, is_used, tmp_path, monkeypatch):
    (tmp_path / "expjax").mkdir()
    (tmp_path / "expjax").chmod(mode)
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cuda"})
    configure_jax()
    assert ("JAX_COMPILATION_CACHE_DIR" in os.environ) == is_used
    assert os.environ["JAX_PLATFORMS"] == "cuda"
