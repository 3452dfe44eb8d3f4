"""Every feature, cold and warm, at three sizes and in both precisions, each in a fresh process.

`python -m benchmarks.survey WORD...` takes only the features whose names have one of the words.
"""

import functools
import multiprocessing
import os
import resource
import sys

import jax
import numpy as np

from .features import FEATURES
from .timing import format_milliseconds, print_table, time_call

_MIN_TOTAL_SECONDS, _MAX_CALLS = 0.3, 15
_SLOW_PEER_SECONDS = 0.4
# Noise alone can give this much growth.
_MAX_LINEAR_GROWTH = 1.25


def time_cold_and_warm(function, arguments):
    call = functools.partial(function, *arguments)
    first, times = time_call(call), []
    while sum(times) < _MIN_TOTAL_SECONDS and len(times) < _MAX_CALLS:
        times.append(time_call(call))
    return first, float(np.median(times))


def get_peak_megabytes():
    """Of the device, or else of this process and its children."""
    if stats := jax.devices()[0].memory_stats():
        return stats["peak_bytes_in_use"] / 1e6
    peaks = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(each.ru_maxrss for each in peaks) / (1e6 if sys.platform == "darwin" else 1e3)


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype == float


def measure_system_fraction(call):
    """Of the call's CPU time. It goes on the page faults of new arrays."""
    before = os.times()
    time_call(call)
    user, system = np.subtract(os.times(), before)[:2]
    return system / max(user + system, 1e-3)


def measure_feature(name):
    base_size, data, call, peer, traceable, power = FEATURES[name]
    # The base size is first, so that its call is the cold one.
    inputs = [data(size) for size in (base_size, base_size // 10, base_size * 10)]
    times = {"float64": [time_cold_and_warm(call, each) for each in inputs]}
    growth = times["float64"][2][1] / times["float64"][0][1] / 10**power
    system = (
        f" ({measure_system_fraction(lambda: call(*inputs[2])):.0%})"
        if growth > _MAX_LINEAR_GROWTH
        else ""
    )
    peak = get_peak_megabytes()
    if any(map(is_float, inputs[0])):
        rounded = [[x.astype(np.float32) if is_float(x) else x for x in each] for each in inputs]
        times["float32"] = [time_cold_and_warm(call, each) for each in rounded]
    if traceable:
        times["`jit`"] = [
            time_cold_and_warm(jax.jit(call), jax.device_put(each)) for each in inputs
        ]

    def format_warm_times(kind):
        return " / ".join(
            format_milliseconds(times[kind][i][1]) for i in (1, 0, 2) if kind in times
        )

    return {
        "Feature": name,
        "Size": f"{base_size:,}",
        "Cold, s": " / ".join(f"{each[0][0]:.1f}" for each in times.values()),
        **{kind: format_warm_times(kind) for kind in ("float64", "float32", "`jit`")},
        "Growth": f"{growth:.1f}{system}",
        "Peak, MB": f"{peak:,.0f}",
        "Against": compare_with_peer(*peer, inputs, times["float64"]) if peer else "",
    }


def compare_with_peer(name, call, inputs, own_times):
    """Our speed over the peer's, at the base size and, unless the peer is slow, at ten times."""
    try:
        peer_times = [time_cold_and_warm(call, inputs[0])[1]]
    except ImportError as error:
        return f"no {error.name}"
    if peer_times[0] < _SLOW_PEER_SECONDS:
        peer_times.append(time_cold_and_warm(call, inputs[2])[1])
    ratios = (
        f"{time / own[1]:.2g}×" for time, own in zip(peer_times, own_times[::2], strict=False)
    )
    return f"{name}: {' / '.join(ratios)}"


def print_report(words=("",)):
    names = [name for name in FEATURES if any(word in name for word in words)]
    # A spawned process would start with this one's peak memory.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with context.Pool(1, maxtasksperchild=1) as pool:
        print_table("Every feature, in milliseconds", pool.imap(measure_feature, names))


if __name__ == "__main__":
    print_report(sys.argv[1:] or ("",))
