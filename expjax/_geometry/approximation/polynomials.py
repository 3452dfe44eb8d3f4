"""Polynomials, and their look-up in tables, in a form that XLA compiles into one loop."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jaxtyping import Array


def evaluate_polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """The polynomial with these coefficients, lowest power first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def evaluate_stored_polynomial(tables: Iterable[Any], cell: Array, x: Array) -> Array:
    """The polynomial with coefficients `tables[power][cell]`, where `cell` must be in bounds."""
    axes = jax.lax.GatherDimensionNumbers((), (0,), (0,))
    coefficients = [
        jax.lax.gather(table, cell[..., None], axes, (1,), mode="promise_in_bounds")
        for table in tables
    ]
    return evaluate_polynomial(coefficients, x)
