"""Progress bars, which appear only once there is a wait."""

__lazy_modules__ = ["tqdm"]

import contextlib
from collections.abc import Callable, Iterator

import jax
from tqdm import tqdm  # tqdm.auto warns in a notebook without ipywidgets

_DELAY_SECONDS = 2


@contextlib.contextmanager
def show_progress(
    task: str, total: int, unit: str, is_enabled: bool
) -> Iterator[Callable[[int], None]]:
    """Gives a function to count work with. Its first call, which follows compilation, starts the
    clock."""
    bars = []

    def report_progress(completed_count: int) -> None:
        if bars:
            bars[0].update(completed_count)
        elif is_enabled and completed_count < total and jax.process_index() == 0:
            style = {"unit": f" {unit}", "unit_scale": total >= 10_000, "leave": False}
            bar = tqdm(None, task, total, initial=completed_count, delay=_DELAY_SECONDS, **style)
            bars.append(stack.enter_context(bar))

    with contextlib.ExitStack() as stack:
        yield report_progress
