"""`expjax combine` from start to finish: beside pandas' reader, and beside a small input."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from .timing import SHARED, print_table, time_call

# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
COMBINE = "-m", "expjax", "combine"
HISTORY_DAYS = 30


def measure_process(*arguments, prepare=lambda: None):
    """The better of two times, with no compilation cache, and the peak memory in MB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    environment, times, peaks = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}, [], []
    for _ in range(2):
        prepare()
        times.append(
            time_call(lambda: peaks.append(subprocess.check_output(command, env=environment)))
        )
    return min(times), int(peaks[-1]) / (1e6 if sys.platform == "darwin" else 1e3)


def build_frame(length, n_experts, frequency="D"):
    random = np.random.default_rng(0)
    values = 5e4 + 5e3 * random.normal(size=(length, 1))
    values = values + 1e3 * random.normal(size=(length, n_experts + 1))
    times = pd.date_range("1990-01-01", periods=length, freq=frequency, name="time")
    return pd.DataFrame(values.round(2), times, ["y", *(f"e{k}" for k in range(n_experts))])


def measure_long_table(length, directory):
    path = directory / "table.csv"
    build_frame(length, 20, "15min").to_csv(path)
    baseline, _ = measure_process("-c", f"import pandas; pandas.read_csv({str(path)!r})")
    command = *COMBINE, path, "--outcome", "y", "--rule", "boa", "--forget", 0.02
    time, peak = measure_process(*command)
    output_time, _ = measure_process(*command, "--out", directory / "o.csv")
    return {
        "rows": f"{length:,}",
        "pandas": f"{baseline:.2f}",
        "`expjax combine`": f"{time:.1f} ({time / baseline:.1f}×)",
        "with `--out`": f"{output_time:.1f} ({output_time / baseline:.1f}×)",
        "peak MB": f"{peak:,.0f}",
    }


def measure_job_step(series_count, directory):
    """The day's file has yesterday's outcomes and today's forecasts."""
    frame = build_frame(series_count * (HISTORY_DAYS + 1), 5, "s").reset_index(drop=True)
    days, series = np.divmod(frame.index, series_count)
    frame = frame.assign(date=np.datetime64("2024-01-01") + days.to_numpy(), series=series)
    path, first_state, state = (directory / x for x in ("day.csv", f"{series_count}.state", "job"))
    for first_day, last_day in ((0, HISTORY_DAYS - 1), (HISTORY_DAYS - 1, HISTORY_DAYS)):
        rows = frame.assign(y=frame.y.where(days < last_day))
        rows[(first_day <= days) & (days <= last_day)].to_csv(path, index=False)
        if not first_day:
            command = [sys.executable, *COMBINE, path, "--outcome", "y", "--state", first_state]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    options = "--outcome", "y", "--state", state, "--out", directory / f"{series_count}.csv"
    return measure_process(
        *COMBINE, path, *options, prepare=lambda: shutil.copy(first_state, state)
    )


def list_cost_ratios(directory):
    """Each input that could be slow, after the small one of its kind."""

    def measure_table(n_experts):
        frame = build_frame(20, n_experts)
        frame.iloc[3, 2] = np.nan
        frame.to_csv(directory / "wide.csv")
        return measure_process(*COMBINE, directory / "wide.csv", "--outcome", "y")

    tables = {f"20 rows × {k:,} experts, one blank": measure_table(k) for k in (3, 2000)}
    if (survey := SHARED / "data/tables/published/spf_recession.csv").exists():
        options = "--outcome gdp.first.recess --model ID --value Prob.Forecast --time DATE.FC.due"
        arguments = *options.split(), "--cutoff", "DATE.issued"
        tables["The survey of 440 forecasters"] = measure_process(*COMBINE, survey, *arguments)
    jobs = {
        f"Day {HISTORY_DAYS + 1} of a job of {count:,} series": measure_job_step(count, directory)
        for count in (3, 10_000)
    }
    for measurements in (tables, jobs):
        baseline, _ = next(iter(measurements.values()))
        for name, (time, peak) in measurements.items():
            yield {
                "input": name,
                "s": f"{time:.1f} ({time / baseline:.1f}×)",
                "peak MB": f"{peak:,.0f}",
            }


def print_report():
    with tempfile.TemporaryDirectory() as name:
        rows = (measure_long_table(length, Path(name)) for length in (1_000, 250_000, 1_000_000))
        print_table("A CSV of 20 experts (s, and as a multiple of pandas' time)", rows)
        print_table("Wide tables and large jobs, beside small ones", list_cost_ratios(Path(name)))
