"""The examples run as a reader would run them: in a fresh process, with JAX's default settings."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.files import FOOTBALL, format_rows, write_file
from tests.forecasts import HEADER, ROWS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))


def run_python(*arguments, working_directory):
    process = subprocess.run(
        [sys.executable, *arguments], cwd=working_directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def join_code_blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def run_examples(page, working_directory):
    """Run the Python blocks of `page` as one script, and return what it prints."""
    write_file(working_directory, join_code_blocks(page, "python"), "example.py")
    return run_python("example.py", working_directory=working_directory)


def parse_numbers(text):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"^(```python|expjax )", page.read_text("utf-8"), re.M)],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    write_file(tmp_path, FOOTBALL, "E0.csv")
    write_file(tmp_path, format_rows([HEADER, *ROWS]), "load.csv")
    run_examples(page, tmp_path)
    for command in re.findall(r"^expjax .*", join_code_blocks(page, "sh"), re.MULTILINE):
        assert "regret" in run_python("-m", *command.split(), working_directory=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_tutorial_produces_its_output_and_figure(page, tmp_path):
    actual_numbers = parse_numbers(run_examples(page, tmp_path))
    expected_numbers = parse_numbers(join_code_blocks(page, "text"))
    assert expected_numbers
    assert actual_numbers == pytest.approx(expected_numbers, rel=0.02, abs=0.011)
    figure_names = re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text("utf-8"))
    assert [path.name for path in tmp_path.glob("*.png")] == figure_names != []


def test_link_targets_exist():
    for page in [*PAGES, *TUTORIALS, ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_import_is_light_and_changes_no_setting(tmp_path):
    script = """
import sys, jax
before = dict(jax.config.values)
import expjax
assert {name: jax.config.values[name] for name in before} == before
print(*sys.modules)
"""
    loaded = set(run_python("-c", script, working_directory=tmp_path).split())
    assert "expjax._online" in loaded
    assert not loaded & {
        "matplotlib",
        "cyclopts",
        "python_calamine",
        "sklearn",
        "expjax.tables",
        "optax",
    }
