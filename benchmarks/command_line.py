"""Whole processes: with no compilation cache, and run again with one."""

import compileall
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import expjax

from .tables import build_frame
from .timing import SHARED, print_table, time_warm_calls


def time_processes(title, commands, **variables):
    """The first of `commands` is the baseline."""
    start = functools.partial(
        subprocess.run, check=True, capture_output=True, env=os.environ | variables
    )
    calls = {
        name: functools.partial(start, [sys.executable, *map(str, x)])
        for name, x in commands.items()
    }
    times = time_warm_calls(calls, turn_count=2, repeat_count=2)
    base = next(iter(times.values()))
    print_table(title, [{name: f"{time:.2f} ({time / base:.2g}×)" for name, time in times.items()}])


def report_second_runs(directory):
    small, large = directory / "small.csv", directory / "large.csv"
    build_frame(365, 8).to_csv(small)
    build_frame(600_000, 24, "15min").to_csv(large)
    combine = "-m", "expjax", "combine", "--outcome", "y", "--rule", "ml-poly"
    commands = {
        "Start JAX and use it once": ["-c", "import jax; jax.numpy.ones(2) + 1"],
        "`expjax --help`": ["-m", "expjax", "--help"],
        "`expjax combine`, 365 × 8": [*combine, small],
    }
    time_processes("Run again (s)", commands, XDG_CACHE_HOME=str(directory))
    commands = {
        "pandas reads it": ["-c", f"import pandas; pandas.read_csv({str(large)!r})"],
        "`expjax combine`, 600,000 × 24": [*combine, large],
    }
    time_processes("A large table, run again (s)", commands, XDG_CACHE_HOME=str(directory))


def print_report():
    # An installed package has its bytecode, as the baselines do.
    compileall.compile_dir(Path(expjax.__file__).parent, quiet=1)
    files = sorted(SHARED.glob("data/odds/football/0*/*.csv"))
    commands = {"`import jax`": ["-c", "import jax"], "`expjax demo`": ["-m", "expjax", "demo"]}
    if files:
        commands[f"`expjax odds`, {len(files)} files"] = ["-m", "expjax", "odds", *files]
    else:
        print(f"\nNot timing `expjax odds`: there are no football files in {SHARED}.")
    time_processes("Cold start (s)", commands, JAX_ENABLE_COMPILATION_CACHE="false")
    with tempfile.TemporaryDirectory() as name:
        report_second_runs(Path(name))
