"""The `expjax` command."""

import gc
import signal
from collections.abc import Sequence

from .environment import configure_jax, defer_scipy_imports

_GC_THRESHOLD = 200_000


def start() -> int:
    """`main`, for a process that does nothing else."""
    # Python's own handler cannot run during a compilation, and would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What JAX loads and compiles stays to the end, so searching it for garbage wastes time.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    configure_jax()
    defer_scipy_imports()
    try:
        return main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    from .app import run_app

    return run_app(arguments)
