"""Settings for the command's own process. Any that the user has given to JAX stay."""

import contextlib
import os
import sys
from pathlib import Path

import platformdirs

_MAX_CACHE_BYTES = 2**28


def configure_jax() -> None:
    """Call it before JAX is imported."""
    # Starting a GPU takes longer than a table does, and reserves most of its memory.
    settings = {"JAX_PLATFORMS": "cpu"}
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (directory := _create_cache_directory()):
        settings |= {
            "JAX_COMPILATION_CACHE_DIR": str(directory),
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(_MAX_CACHE_BYTES),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
    os.environ.update(settings | os.environ)


def defer_scipy_imports() -> None:
    """One solver of SciPy's then loads about 20 modules instead of 500."""

    def is_lazy(importer: str | None, name: str, _: object) -> bool:
        # The filter also overrides the imports that modules themselves declare lazy.
        declared = getattr(sys.modules.get(importer or ""), "__dict__", {}).get("__lazy_modules__")
        return (importer or "").partition(".")[0] == "scipy" or name in (declared or ())

    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(is_lazy)
        sys.set_lazy_imports("all")


def _create_cache_directory() -> Path | None:
    """None unless it is private, since whoever can write a compiled program can run code."""
    with contextlib.suppress(OSError, RuntimeError):
        directory = platformdirs.user_cache_path("expjax", appauthor=False)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        status = directory.stat()
        if os.name != "posix" or (status.st_uid == os.getuid() and status.st_mode & 0o722 == 0o700):
            return directory
    return None
