"""Smooth functions of H that the Weyl group fixes, and that vanish far from the walls.

They are the terms that the interaction's equation generates from a root's pole at α(H) = iℓ. For
each of a few ℓ, with z = α(H)/ℓ, the roots make a form Q = Σ α⊗α / (1 + z²) and a vector
v = Σ α z / (1 + z²). The functions are products of these, up to the fourth degree.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._core.products import dot
from ..models.euclidean import get_triangle_indices
from ..roots import RootSystem
from .root_product import list_families

_MAX_UNROLLED_RANK = 12


class _Products(NamedTuple):
    """The functions Σₖ left[k] · right[k], for `lefts` and `rights` of shape [k, point]."""

    lefts: list[Any]
    rights: list[Any]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Of a list with itself, each unordered pair is taken once."""
        pairs = itertools.product(range(len(self.lefts)), range(len(self.rights)))
        return [(i, j) for i, j in pairs if self.lefts is not self.rights or i <= j]


@dataclasses.dataclass(frozen=True, eq=False)
class Invariants:
    roots: RootSystem
    widths: tuple[float, ...]  # the values of ℓ

    def __call__(self, H: Any, xp: ModuleType) -> Any:
        """[point, function], from [point, rank], in NumPy or in JAX."""
        multiply, columns = np.matmul if xp is np else dot, []
        for group in self._list_products(H, xp, unroll=False):
            lefts, rights = (xp.stack([each.T for each in factors], 1) for factors in group)
            columns.append(multiply(lefts, rights.mT)[:, *np.transpose(group.pairs)])
        return xp.concatenate(columns, 1)

    def combine_functions(
        self, coefficients: Float[Array, " function"], H: Array
    ) -> Float[Array, " point"]:
        """`self(H) @ coefficients`, in a few elementwise loops, which is far faster."""
        remaining, totals = iter(jnp.unstack(jax.lax.optimization_barrier(coefficients))), []
        for group in self._list_products(H, jnp, unroll=H.shape[1] <= _MAX_UNROLLED_RANK):
            terms = _add_terms(
                group.lefts[i] * _add_terms(next(remaining) * group.rights[j] for _, j in pairs)
                for i, pairs in itertools.groupby(group.pairs, operator.itemgetter(0))
            )
            # XLA's CPU backend vectorizes a matrix product, but not a sum over the first axis.
            totals.append(dot(np.ones(len(terms), H.dtype), terms))
        return _add_terms(totals)

    def _list_products(self, H: Any, xp: ModuleType, unroll: bool) -> list[_Products]:
        to_heights, to_form, to_vector, to_form_along_roots, units, members = (
            x.astype(H.dtype, copy=False) for x in self._constants
        )
        count, rank = H.shape

        # NumPy's products are batched over the points, so its arrays keep them first in memory.
        def multiply_matrix(matrix: Any, values: Any) -> Any:
            return (values.T @ matrix.T).T if xp is np else dot(matrix, values)

        def multiply_point_matrices(left: Any, right: Any) -> Any:
            """[i · j, point], from [rank · i, point] and [rank · j, point]."""
            if unroll:
                rows = zip(*(each.reshape(rank, -1, count) for each in (left, right)), strict=True)
                return _add_terms(a[:, None] * b[None] for a, b in rows).reshape(-1, count)
            a, b = (each.T.reshape(count, rank, -1) for each in (left, right))
            return (a.mT @ b if xp is np else dot(a.mT, b)).reshape(count, -1).T

        def split_by_family(values: Any) -> list[Any]:
            return [each * mask[:, None] for mask in members for each in values]

        heights = multiply_matrix(to_heights.T, H.T)
        z = [heights * (1 / width) for width in self.widths]
        even = [1 / (1 + each * each) for each in z]
        odd = list(map(operator.mul, z, even))
        entries = get_triangle_indices(rank).ravel()
        triangles = [multiply_matrix(to_form.T, each) for each in even]
        forms = [each.T.take(entries, 1).T if xp is np else each[entries] for each in triangles]
        vectors = [multiply_matrix(to_vector.T, each) for each in odd]

        # Sums over a family, of a root's own term times what the form and vector are along it.
        root_forms = [multiply_matrix(to_form_along_roots.T, each) for each in even]
        root_vectors = [multiply_matrix(units, each) for each in vectors]
        evens = [xp.ones_like(heights), *root_forms]
        evens += [a * b for each in (root_forms, root_vectors) for a, b in _list_pairs(each)]
        odds = [*root_vectors, *(a * b for a in root_forms for b in root_vectors)]

        squared = [multiply_point_matrices(a, b) for a, b in _list_pairs(forms)]
        rotated = [multiply_point_matrices(a, b) for a in forms for b in vectors]
        return [
            _Products(split_by_family(even), evens),
            _Products(split_by_family(odd), odds),
            _Products(squared, forms),
            _Products(squared, squared),
            _Products(rotated, rotated),
        ]

    @functools.cached_property
    def _constants(self) -> tuple[np.ndarray, ...]:
        roots, lengths = self.roots, np.sqrt(self.roots.squared_lengths)[:, None]
        units = roots.indivisible / lengths
        weights = (roots.m_alpha + roots.m_2alpha)[:, None] * lengths
        weights = weights * roots.rank / weights.sum()  # so that Q is 1 at the origin
        i, j = np.triu_indices(roots.rank)
        return (
            roots.indivisible.T * np.where(roots.m_2alpha > 0, 1.5, 1),
            weights * units[:, i] * units[:, j],
            weights * units,
            weights * (units @ units.T) ** 2,
            units,
            np.array([family.members for family in list_families(roots)]),
        )


def _add_terms(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _list_pairs(values: list[Any]) -> Iterable[tuple[Any, Any]]:
    return itertools.combinations_with_replacement(values, 2)
