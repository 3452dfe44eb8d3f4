"""The time and memory of the default of `combine`."""

import runpy
import tempfile
import warnings
from pathlib import Path

import numpy as np

import expjax as ej

from .command_line import time_processes
from .stacking_data import load_real_sets, simulate_panel
from .tables import COMBINE, build_frame, measure_process
from .timing import SHARED, print_table, time_call, time_warm_calls


def list_real_times():
    """The prototype is given its arrays, whereas `combine` also reads the frame and scores it."""
    prototype = runpy.run_path(str(SHARED / "prototypes" / "stack.py"))
    for name, frame in load_real_sets().items():
        arrays = prototype["load"](SHARED / "data" / "forecasts" / f"{name}.parquet")
        calls = {
            "combine": lambda frame=frame: ej.combine(frame, "y").total_loss,
            "prototype": lambda arrays=arrays: prototype["stack"](arrays),
        }
        first = time_call(calls["combine"])
        with warnings.catch_warnings(action="ignore"):
            own, other = time_warm_calls(calls, turn_count=1, repeat_count=2).values()
        yield {
            "Set": name,
            "First call": f"{first:.1f}",
            "Warm": f"{own:.2f}",
            "NumPy prototype": f"{other:.2f} ({other / own:.1f}×)",
        }


def list_scaling_times():
    shapes = [(1, 20_000, 10, 1), (100, 100, 10, 1), (1000, 100, 10, 1), (10_000, 100, 10, 1)]
    shapes += [(100, 100, 30, 1), (100, 100, 300, 1), (100, 100, 10, 23), (10, 100, 300, 23)]
    for series_count, length, n_experts, level_count in shapes:
        frame = simulate_panel([1] * n_experts, length, series_count)
        if level_count > 1:
            frame = frame.loc[frame.index.repeat(level_count)]
            frame = frame.assign(level=np.resize(np.linspace(0.04, 0.96, level_count), len(frame)))
            frame.iloc[:, 3:-1] += frame.level.to_numpy()[:, None] - 0.5
        calls = {"": lambda frame=frame: ej.combine(frame, "y", progress=False).total_loss}
        (time,) = time_warm_calls(calls, turn_count=1, repeat_count=1).values()
        shape = f"{series_count:,} × {length:,} × {n_experts} × {level_count}"
        yield {
            "Series × cutoffs × experts × levels": shape,
            "Warm, s": f"{time:.2f}",
            "µs for each forecast": f"{1e6 * time / len(frame) / n_experts:.2f}",
        }


def report_processes(directory):
    build_frame(365, 8).to_csv(small := directory / "small.csv")
    command = *COMBINE, small, "--outcome", "y"
    commands = {"`--rule ml-poly`": [*command, "--rule", "ml-poly"], "The default": command}
    time_processes("365 × 8, run again (s)", commands, XDG_CACHE_HOME=str(directory))
    simulate_panel([1] * 10, 100, 30_000).to_parquet(large := directory / "large.parquet")
    time, peak = measure_process(*COMBINE, large, "--outcome", "y")
    print_table(
        "30,000 × 100 × 10, from the command line",
        [{"s": f"{time:.0f}", "peak MB": f"{peak:,.0f}"}],
    )


def print_report():
    if (SHARED / "prototypes").exists():
        print_table("Real sets (s)", list_real_times())
    print_table("Growth", list_scaling_times())
    with tempfile.TemporaryDirectory() as name:
        report_processes(Path(name))
