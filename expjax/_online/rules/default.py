from .base import AbstractRule
from .boa import BOA
from .forgetting import Forgetting
from .screened import Screened


def get_default_rule() -> AbstractRule:
    """Chosen by `benchmarks/accuracy.py`."""
    return Forgetting(Screened(BOA()), 0.02)
