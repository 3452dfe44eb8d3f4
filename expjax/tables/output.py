"""Writing files, so that a failure loses nothing and text stays text."""

import contextlib
import csv
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from .errors import FileError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")
_ROWS_PER_CHUNK = 2**12


def write_csv(
    path: Path, header: Sequence[str], texts: Sequence[Sequence[str]], numbers: Sequence[np.ndarray]
) -> None:
    """Columns of text, and then columns of numbers, in which NaN is left blank."""

    def generate_chunks() -> Iterator[bytes]:
        yield _format_text_rows([map(_escape_formula, header)])[0] + b"\n"
        for start in range(0, len(numbers[0]), _ROWS_PER_CHUNK):
            rows = slice(start, start + _ROWS_PER_CHUNK)
            left = _format_text_rows(
                zip(*(map(_escape_formula, each[rows]) for each in texts), strict=True)
            )
            right = _format_number_rows(np.column_stack([each[rows] for each in numbers]))
            yield b"\n".join(map(b",".join, zip(left, right, strict=True))) + b"\n"

    write_file_atomically(path, generate_chunks())


def get_class_names(classes: Sequence[str], indices: np.ndarray) -> list[str]:
    """Blank for NaN."""
    return np.array([*classes, ""], object)[np.nan_to_num(indices, nan=-1).astype(int)].tolist()


def write_file_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """An existing file is replaced at once, or not at all. A stream is appended to."""
    try:
        if is_stream(path):
            descriptor = _find_descriptor(path)
            with open(path, "ab") if descriptor is None else open(os.dup(descriptor), "wb") as file:
                file.writelines(chunks)
        else:
            _replace_file(path.resolve(), chunks)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror}.") from error


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or a file that this process has as an open descriptor."""
    return os.path.exists(path) and (not path.is_file() or _find_descriptor(path) is not None)


def _find_descriptor(path: Path) -> int | None:
    """The one that `path` names, as /dev/fd/3 does, or to which standard output is redirected."""
    if path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
    return None


def _replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    temporary_path = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                status = path.stat()
                # Only root may set the owner, but a member may still set the group.
                for owner in (-1, status.st_uid) if os.name == "posix" else ():
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), owner, status.st_gid)
                temporary_path.chmod(stat.S_IMODE(status.st_mode))
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    # The rename is durable only once the directory is. Some platforms cannot sync one.
    with contextlib.suppress(OSError):
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _escape_formula(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    is_formula = cell.lstrip(" ").startswith(_FORMULA_STARTS) and not _NEGATIVE.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _format_text_rows(rows: Iterable[Iterable[str]]) -> list[bytes]:
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append)).writerows(rows)  # pyright: ignore
    return [line.removesuffix("\r\n").encode() for line in lines]


def _format_number_rows(numbers: np.ndarray) -> list[bytes]:
    """orjson writes the same shortest digits as `repr`, many times as fast."""
    import orjson

    text = orjson.dumps(np.ascontiguousarray(numbers, float), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[2:-2].replace(b"null", b"").split(b"],[")
