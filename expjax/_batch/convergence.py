"""The warning for an iterative or sampled result that has not converged."""

import inspect
import warnings

from jaxtyping import Array

from .._core.arrays import is_traced


class ConvergenceWarning(RuntimeWarning):
    """The result has `converged` false. Under a trace there is only that flag."""


def warn_unless(converged: Array | bool, message: str) -> None:
    if not is_traced(converged) and not converged:
        warnings.warn(message, ConvergenceWarning, stacklevel=_find_caller_stacklevel())


def _find_caller_stacklevel() -> int:
    """Python shows a warning once per source line, so it is attributed to the caller's line."""
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(("expjax.", "equinox.")):
        frame, depth = frame.f_back, depth + 1
    return depth
