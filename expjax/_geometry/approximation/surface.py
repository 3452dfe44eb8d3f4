"""A smooth function on the unit square, as a grid of small polynomials that JAX can look up."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import polynomial

from ..._core.compilation import call_unfused
from . import chebyshev
from .polynomials import evaluate_polynomial, evaluate_stored_polynomial

_CELL_COUNTS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# The terms left out in both variables together are larger than those in either alone.
_CELL_COUNT_MARGIN = 4 / 3


@dataclasses.dataclass(frozen=True, eq=False)
class Surface:
    """`powers[a, b, i, j]` multiplies uⁱ vʲ, where (u, v) is the offset within cell (a, b).

    The terms with i + j above the degree are zero: they are of higher order in a cell's size.
    """

    powers: np.ndarray

    @staticmethod
    def build_from_chebyshev(coefficients: np.ndarray, degree: int, tolerance: float) -> "Surface":
        """With enough cells that the first terms left out are within `tolerance`."""
        size = degree + 2
        across = _split_into_cells(coefficients, size, tolerance)
        along = _split_into_cells(coefficients.T, size, tolerance)
        local = np.einsum("aim,mn,bjn->abij", across, coefficients, along, optimize=True)
        local *= np.add.outer(np.arange(size), np.arange(size)) <= degree
        to_powers = chebyshev.build_monomial_matrix(size)[: degree + 1]
        return Surface(to_powers @ local @ to_powers.T)

    def __call__(self, x: Array, y: Array) -> Array:
        return _look_up_surface(self, *jnp.broadcast_arrays(x, y))

    @functools.cached_property
    def partial_derivatives(self) -> tuple["Surface", "Surface"]:
        rows, columns, size, _ = self.powers.shape
        if size == 1:
            return Surface(0 * self.powers), Surface(0 * self.powers)
        in_x = polynomial.polyder(self.powers, scl=rows, axis=2)[..., :-1]
        in_y = polynomial.polyder(self.powers, scl=columns, axis=3)[..., :-1, :]
        return Surface(in_x), Surface(in_y)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0, inline=True)
def _look_up_surface(surface: Surface, x: Array, y: Array) -> Array:
    return call_unfused(functools.partial(_evaluate_surface, surface), x, y)


def _evaluate_surface(surface: Surface, x: Array, y: Array) -> Array:
    rows, columns, size, _ = surface.powers.shape
    tables = surface.powers.transpose(2, 3, 0, 1).reshape(size, size, -1).astype(x.dtype, "C")
    (row, u), (column, v) = _locate_cell(x, rows), _locate_cell(y, columns)
    cell = row * columns + column
    in_v = [evaluate_stored_polynomial(tables[i, : size - i], cell, v) for i in range(size)]
    return evaluate_polynomial(in_v, u)


@_look_up_surface.defjvp
def _compute_surface_jvp(
    surface: Surface, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # With one table for value and slope, XLA would store every coefficient that it looks up.
    in_x, in_y = surface.partial_derivatives
    return surface(*primals), in_x(*primals) * tangents[0] + in_y(*primals) * tangents[1]


def _locate_cell(x: Array, cells: int) -> tuple[Array, Array]:
    cell = jnp.clip((x * cells).astype(jnp.int32), 0, cells - 1)
    return cell, x * cells - cell.astype(x.dtype) - 0.5


def _split_into_cells(coefficients: np.ndarray, size: int, tolerance: float) -> np.ndarray:
    """For each cell along the first axis, the matrix from global coefficients to its own."""
    count, other = coefficients.shape
    slices = coefficients @ chebyshev.compute_basis(chebyshev.compute_nodes(other), other).T

    def build_restriction(cells: int) -> np.ndarray:
        points = (np.arange(cells)[:, None] + chebyshev.compute_nodes(size)[None]) / cells
        return chebyshev.build_coefficient_matrix(size) @ chebyshev.compute_basis(points, count)

    for cells in _CELL_COUNTS:
        if abs(build_restriction(cells)[:, -1] @ slices).max() <= tolerance:
            return build_restriction(round(cells * _CELL_COUNT_MARGIN))
    raise ArithmeticError(f"A table did not converge to {tolerance:.1e}.")
