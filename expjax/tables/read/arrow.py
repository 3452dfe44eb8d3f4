"""Conversions between Arrow and NumPy arrays.

pyarrow's own import pandas where it is installed, which costs a third of JAX's start-up time. So
does a Python scalar as the argument of a compute function.
"""

from typing import Any

import numpy as np


def call_kernel(name: str, *arrays: Any, **options: Any) -> Any:
    """Calls the function `name` of `pyarrow.compute`."""
    from pyarrow import compute

    return getattr(compute, name)(*arrays, **options)


def try_cast(array: Any, type_name: str) -> Any:
    """None if an element cannot be converted."""
    import pyarrow as pa

    try:
        # A failure is slow to report on a long array, and usually shows in the first elements.
        array[:64].cast(type_name)
        return array.cast(type_name)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def combine_chunks(array: Any) -> Any:
    return array.combine_chunks() if hasattr(array, "chunks") else array


def convert_to_numpy(array: Any, fill_value: float = np.nan) -> np.ndarray:
    """A numeric, boolean or timestamp array as float64, with `fill_value` for nulls."""
    import pyarrow as pa

    if not len(array):
        return np.empty(0)
    array = array.cast("int64") if pa.types.is_timestamp(array.type) else array
    array = combine_chunks(array.cast("float64", safe=False))
    values = np.frombuffer(array.buffers()[1], float, len(array), 8 * array.offset)
    if array.null_count:
        return np.where(convert_to_numpy(array.is_valid()), values, fill_value)
    return values


def take_rows(array: Any, rows: np.ndarray) -> Any:
    import pyarrow as pa

    if len(rows) and (np.diff(rows) == 1).all():
        return array[int(rows[0]) : int(rows[-1]) + 1]
    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return array.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))


def match_pattern(array: Any, pattern: str) -> np.ndarray:
    """Whether each string contains a match of the regular expression. A null does not."""
    return convert_to_numpy(call_kernel("match_substring_regex", array, pattern=pattern), 0) > 0
