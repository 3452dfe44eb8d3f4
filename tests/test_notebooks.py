"""The notebooks assert their own claims, so running them checks those too."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))

pytestmark = pytest.mark.slow
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def list_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def list_outputs(notebook):
    return [output for cell in list_code_cells(notebook) for output in cell.outputs]


def has_plot(notebook):
    return any("image/png" in output.get("data", {}) for output in list_outputs(notebook))


def test_there_are_notebooks():
    assert NOTEBOOKS


@each_notebook
def test_committed_copy_has_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in list_code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1)), "run every cell once, from the top"
    assert has_plot(notebook)
    for output in list_outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr", output
    assert not any("execution" in cell.metadata for cell in notebook.cells), "it has timestamps"


@each_notebook
def test_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # With no directories to search, "python3" is this interpreter, whatever kernels are installed.
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs)
    assert manager.kernel_spec.argv[0] == sys.executable

    notebook = nbformat.read(path, as_version=4)
    client = nbclient.NotebookClient(notebook, manager, timeout=600)
    client.execute(cwd=tmp_path, cleanup_kc=True)
    assert has_plot(notebook)
