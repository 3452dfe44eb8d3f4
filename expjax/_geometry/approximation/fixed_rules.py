"""Nodes and weights of quadrature rules, in NumPy."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

_BISECTIONS = 6
_GRADED_PANELS = 26


@functools.cache
def build_gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1]."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def build_half_line_rule(
    is_significant: Callable[[np.ndarray], np.ndarray],
    width: np.ndarray,
    upper_limit: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """For an even, analytic integrand on x > 0 with a peak of this `width` near zero.

    The midpoint rule in asinh(x / width), truncated where `is_significant` becomes false. Nodes lie
    along the last axis, which has length 1 in the arguments.
    """
    low, end = width, upper_limit
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * end)
        inside = is_significant(middle)
        low, end = np.where(inside, middle, low), np.where(inside, end, middle)
    step = np.arcsinh(end / width) / count
    stretched = step * (np.arange(count) + 0.5)
    return width * np.sinh(stretched), width * step * np.cosh(stretched)


def build_graded_rule(even_panels: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss rules on equal panels of [0, 1], the first of them cut ever finer toward zero."""
    graded = 3.0 ** np.arange(-_GRADED_PANELS, 0)
    edges = np.concatenate([[0], graded, np.arange(1, even_panels + 1)]) / even_panels
    nodes, weights = build_gauss_rule(order)
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()
