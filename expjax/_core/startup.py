"""Values for `__lazy_modules__`, so that `expjax --help` does not import JAX."""

import sys
from pathlib import PurePath


class _AllModules:
    def __contains__(self, name: str) -> bool:
        return True


ALL_MODULES = _AllModules()
# As `expjax` or as `python -m expjax`.
IS_COMMAND = any(PurePath(argument).stem == "expjax" for argument in sys.orig_argv[1:3])
