"""Timing, and tables of it."""

import os
import statistics
import time
from pathlib import Path

import jax

SHARED = Path(os.environ.get("EXPJAX_SHARED", Path(__file__).parents[2] / "shared"))


def time_warm_calls(calls, turn_count=7, repeat_count=4):
    """Warm. The calls take turns, so that a busy moment slows them all alike."""
    times = {name: [] for name in calls}
    for _ in range(turn_count):
        for name, call in calls.items():
            jax.block_until_ready(call())
            times[name] += [time_call(call) for _ in range(repeat_count)]
    return {name: statistics.median(each) for name, each in times.items()}


def time_call(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def format_milliseconds(time):
    return f"{time * 1e3:,.0f}" if time >= 0.1 else f"{time * 1e3:.3g}"


def print_table(title, rows):
    """`rows` yields dicts, from column to text."""
    print(f"\n{title}\n")
    for index, row in enumerate(rows):
        for cells in [row, ["---"] * len(row), row.values()][2 * bool(index) :]:
            print("|", " | ".join(cells), "|", flush=True)


def format_speedups(times, baseline):
    """Milliseconds, and how many times faster than the baseline that is."""

    def format_cell(name):
        text = format_milliseconds(times[name])
        return text if name == baseline else f"{text} ({times[baseline] / times[name]:.3g}×)"

    return {name: format_cell(name) for name in times}
