"""What commands print and write. Their paths are checked before any work is done."""

from .._core.startup import ALL_MODULES

__lazy_modules__ = ALL_MODULES

import contextlib
import csv
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from matplotlib.figure import Figure

from .._core.terminal import escape_unprintable
from ..tables.errors import FileError
from ..tables.output import is_stream, write_file_atomically
from ..tables.read.files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

# For each format, the metadata field that names the command that drew the figure.
_CREATOR_FIELDS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_MAX_INSPECTED_BYTES = 2**24

Json = Annotated[bool, Parameter(help="Print one JSON object in place of the tables.")]
Force = Annotated[bool, Parameter(help="Replace files that are not this command's own output.")]


def check_output_paths(
    inputs: Iterable[Path], outputs: dict[str, Path | None], force: bool
) -> None:
    """`outputs` are by option. Not even `force` lets one replace an input or another output."""
    paths, inputs = {option: x for option, x in outputs.items() if x is not None}, list(inputs)
    other_suffixes = *_CREATOR_FIELDS, *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES
    for option, path in paths.items():
        suffix = path.suffix.lower()
        if option == "--plot" and suffix not in _CREATOR_FIELDS:
            raise FileError(f"--plot {path} must end in one of {', '.join(_CREATOR_FIELDS)}.")
        if option == "--report" and suffix not in (".html", ".htm") and not is_stream(path):
            raise FileError(f"--report writes HTML, so {path} should end in .html.")
        if option in ("--out", "--weights") and suffix in other_suffixes:
            raise FileError(f"{option} writes CSV, so {path} should end in .csv.")
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            raise FileError(f"{path} cannot be written: name a file in a directory that exists.")
        if os.path.isfile(path) and any(_is_same_file(path, each) for each in inputs):
            raise FileError(f"{path} is an input, and would be overwritten: choose another name.")
        if is_stream(path):
            if option == "--state":
                raise FileError(f"--state {path} must be a regular file.")
            continue
        for other in (x for x in paths if x != option and _is_same_file(path, paths[x])):
            raise FileError(f"{option} and {other} name the same file, {path}.")
        # Replacing a file needs only the directory's permission, and root has every permission.
        is_protected = os.path.isfile(path) and not force
        if is_protected and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise FileError(f"{path} is read-only: choose another name, or give --force.")


def check_table_output(path: Path | None, is_own_header: Callable[[list[str]], bool]) -> None:
    """Refuses to replace a file unless it has a header that this output would have."""

    def is_own_table(data: bytes) -> bool:
        try:
            header = next(csv.reader([data.partition(b"\n")[0].decode()]))
        except (UnicodeError, csv.Error):
            return False
        return is_own_header([name.removeprefix("'") for name in header])

    _check_replaceable(path, is_own_table)


def check_figure_output(path: Path | None, command: str) -> None:
    _check_replaceable(path, lambda data: _format_creator(command).encode() in data)


def print_report(figures: dict[str, Any], text: str, as_json: bool) -> None:
    print(
        json.dumps(figures, indent=2) if as_json else escape_unprintable(text, sys.stdout.encoding)
    )


def render_figure(path: Path, figure: "Figure", command: str) -> bytes:
    image, suffix = io.BytesIO(), path.suffix.lower()
    metadata = {_CREATOR_FIELDS[suffix]: _format_creator(command)}
    figure.savefig(image, format=suffix[1:], dpi=150, metadata=metadata)
    return image.getvalue()


def write_figure(path: Path, figure: "Figure", command: str) -> None:
    image = render_figure(path, figure, command)
    with raise_on_interrupt():
        write_file_atomically(path, [image])


@contextlib.contextmanager
def raise_on_interrupt() -> Iterator[None]:
    """Ctrl-C raises here and does not kill the process, so that temporary files are removed."""
    is_default = signal.getsignal(signal.SIGINT) is signal.SIG_DFL
    with contextlib.ExitStack() as stack:
        if is_default:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, signal.SIG_DFL)
        yield


def _format_creator(command: str) -> str:
    return f"Drawn by expjax {command}"


def _check_replaceable(path: Path | None, is_own_output: Callable[[bytes], bool]) -> None:
    if path is None or not os.path.isfile(path) or is_stream(path) or not path.stat().st_size:
        return
    with contextlib.suppress(OSError), path.open("rb") as file:
        if is_own_output(file.read(_MAX_INSPECTED_BYTES)):
            return
    raise FileError(
        f"{path} is not an earlier output of this kind, and would be overwritten: choose another "
        "name, or give --force."
    )


def _is_same_file(one: Path, other: Path) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)
