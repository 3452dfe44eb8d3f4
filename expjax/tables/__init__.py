"""Users' files, in and out."""

__lazy_modules__ = ["expjax.tables.odds.files"]

from .errors import FileError
from .odds.files import Matches, read_odds

__all__ = ["FileError", "Matches", "read_odds"]
