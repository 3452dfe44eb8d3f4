"""Grouping and joining rows by the values in parallel arrays. NaN equals NaN."""

from collections.abc import Sequence

import numpy as np


def group_rows(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group, in increasing order, and each row's group."""
    rows = np.arange(len(arrays[0]))
    first_rows, groups = rows[:1], np.zeros_like(rows)
    # One array at a time, since `unique` is slow along an axis.
    for array in arrays:
        if len(first_rows) == len(rows) or (array[1:] > array[:-1]).all():
            return rows, rows
        if not ((array == array[0]).all() or (array != array).all()):
            values, codes = np.unique(array, return_inverse=True)
            pairs = groups * len(values) + codes
            _, first_rows, groups = np.unique(pairs, return_index=True, return_inverse=True)
    return np.sort(first_rows), first_rows.argsort().argsort()[groups]


def count_groups(*arrays: np.ndarray) -> int:
    return len(group_rows(*arrays)[0])


def find_rows(queries: Sequence[np.ndarray], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """For each row of `queries`, the first equal row of `arrays`, or −1."""
    count = len(arrays[0])
    first_rows, groups = group_rows(*map(np.concatenate, zip(arrays, queries, strict=True)))
    matches = first_rows[groups[count:]]
    return np.where(matches < count, matches, -1)


def find_run_starts(*arrays: np.ndarray) -> np.ndarray:
    """Whether each row differs from the previous one. Here NaN differs from NaN."""
    is_start = np.ones(len(arrays[0]), bool)
    is_start[1:] = np.any([array[1:] != array[:-1] for array in arrays], 0)
    return is_start


def take_or_nan(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, with NaN where the row is −1."""
    if not len(array):
        return np.full((len(rows), *array.shape[1:]), np.nan)
    result = array[rows].astype(float, copy=False)
    result[rows < 0] = np.nan
    return result
