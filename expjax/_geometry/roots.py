"""Restricted root systems, which determine everything radial about a symmetric space."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@dataclasses.dataclass(frozen=True, eq=False)
class RootSystem:
    """A restricted root system, which `space.roots` returns.

    Use it to inspect a space's roots and constants. The roots are rows, in orthonormal coordinates
    of a Euclidean space that contains a maximal flat.

    `indivisible` has each positive root α of which α/2 is no root. `m_alpha` and `m_2alpha` are
    the multiplicities of α and 2α. The flat is the subspace orthogonal to the rows of `normals`,
    which are orthonormal.
    """

    indivisible: np.ndarray
    m_alpha: np.ndarray
    m_2alpha: np.ndarray
    normals: np.ndarray

    @staticmethod
    def of(*families: tuple[np.ndarray, int, int], traceless: bool = False) -> "RootSystem":
        """Builds a root system from families of (roots, m_α, m_2α).

        With `traceless`, the coordinates of H must sum to zero.
        """
        present = [
            (roots, m, m2) if m else (2 * roots, m2, 0) for roots, m, m2 in families if m or m2
        ] or [(families[0][0][:0], 0, 0)]
        counts, size = [len(roots) for roots, _, _ in present], families[0][0].shape[1]
        return RootSystem(
            np.concatenate([roots for roots, _, _ in present]).astype(float),
            np.repeat([m for _, m, _ in present], counts),
            np.repeat([m2 for _, _, m2 in present], counts),
            np.full((int(traceless), size), size**-0.5),
        )

    @staticmethod
    def rank_one(m_alpha: int, m_2alpha: int, length: float = 1.0) -> "RootSystem":
        """Builds the system of rank one whose root α has this `length`."""
        return RootSystem.of((np.array([[length]]), m_alpha, m_2alpha))

    @staticmethod
    def product(systems: Sequence["RootSystem"]) -> "RootSystem":
        """Builds the root system of a product space, with the factors' coordinates concatenated."""
        ends = np.cumsum([system.coordinates for system in systems])

        def stack_block_diagonal(blocks: list[np.ndarray]) -> np.ndarray:
            pads = [(end - x.shape[1], ends[-1] - end) for x, end in zip(blocks, ends, strict=True)]
            return np.concatenate(
                [np.pad(x, np.array([(0, 0), pad])) for x, pad in zip(blocks, pads, strict=True)]
            )

        return RootSystem(
            stack_block_diagonal([system.indivisible for system in systems]),
            np.concatenate([system.m_alpha for system in systems]),
            np.concatenate([system.m_2alpha for system in systems]),
            stack_block_diagonal([system.normals for system in systems]),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RootSystem) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @functools.cached_property
    def _key(self) -> tuple:
        arrays = (self.indivisible, self.m_alpha, self.m_2alpha, self.normals)
        return (self.coordinates, *(array.tobytes() for array in arrays))

    @property
    def coordinates(self) -> int:
        """The length of a vector H."""
        return self.indivisible.shape[1]

    @property
    def rank(self) -> int:
        """The dimension of the flat."""
        return self.coordinates - len(self.normals)

    @functools.cached_property
    def dimension(self) -> int:
        """The dimension of the symmetric space."""
        return self.rank + int(self.multiplicities.sum())

    @property
    def dimension_at_infinity(self) -> int:
        """D, for which the heat kernel decays like t^(−D/2) exp(−|ρ|²t)."""
        return self.rank + 2 * len(self.indivisible)

    @property
    def positive(self) -> np.ndarray:
        """All the positive roots: the indivisible ones, and then their doubles."""
        return np.concatenate([self.indivisible, 2 * self.indivisible[self.m_2alpha > 0]])

    @property
    def multiplicities(self) -> np.ndarray:
        """The multiplicity of each of the `positive` roots."""
        return np.concatenate([self.m_alpha, self.m_2alpha[self.m_2alpha > 0]])

    @property
    def rho(self) -> np.ndarray:
        """Half the sum of the positive roots, with multiplicity."""
        return self.multiplicities @ self.positive / 2

    @property
    def rho_squared(self) -> float:
        """The bottom of the spectrum of −Δ."""
        return float(self.rho @ self.rho)

    @property
    def squared_lengths(self) -> np.ndarray:
        """The squared length of each of the `indivisible` roots."""
        return (self.indivisible**2).sum(1)

    @functools.cached_property
    def coroot_heights(self) -> np.ndarray:
        """How many simple coroots add up to the coroot of each `indivisible` root."""
        heights = self.indivisible @ self.indivisible.sum(0) / self.squared_lengths
        return np.rint(heights).astype(int)

    @property
    def simple(self) -> np.ndarray:
        """The simple roots. The Weyl chamber is where all of them are positive."""
        return self.indivisible[self.coroot_heights == 1]

    @property
    def weyl_order(self) -> int:
        """The number of elements of the Weyl group."""
        return int(math.prod(Fraction(h + 1, h) for h in self.coroot_heights.tolist()))

    @property
    def ricci_bound(self) -> float:
        """The least k with Ric ≥ −k."""
        form = (self.positive.T * self.multiplicities) @ self.positive
        return float(np.linalg.eigvalsh(form)[-1])

    @functools.cached_property
    def irreducible_factors(self) -> list[tuple["RootSystem", np.ndarray]]:
        """The factors that are not flat, each in its own coordinates, and their axes as rows."""
        simple, factors = self.simple, []
        linked = abs(simple @ simple.T) > 1e-9
        for _ in range(len(simple).bit_length()):
            linked = linked @ linked
        for members in np.unique(linked, axis=0):
            axes = np.linalg.qr(simple[members].T)[0].T
            roots = self.indivisible @ axes.T
            own = abs(roots).max(1) > 1e-9
            system = RootSystem(roots[own], self.m_alpha[own], self.m_2alpha[own], roots[:0])
            factors.append((system, axes))
        return factors

    def to_chamber(self, H: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
        """Returns the image of H in the closed Weyl chamber, by simple reflections."""
        normals = jnp.asarray(self.simple / np.linalg.norm(self.simple, axis=1)[:, None], H.dtype)

        def apply_reflection(_: int, H: Array) -> Array:
            heights = jnp.matmul(H, normals.T, precision="highest")
            worst = jnp.argmin(heights, -1)
            height = jnp.take_along_axis(heights, worst[..., None], -1)
            return H - 2 * jnp.where(height >= 0, 0, height) * normals[worst]

        return (
            jax.lax.fori_loop(0, len(self.indivisible), apply_reflection, H) if len(normals) else H
        )


def apply_roots(vectors: np.ndarray, H: Float[Array, "*batch d"]) -> Float[Array, "count *batch"]:
    """⟨α, H⟩ for each row α, along a new first axis."""
    return jnp.einsum("pd,...d->p...", vectors.astype(H.dtype), H, precision="highest")


def broadcast_per_root(values: np.ndarray, like: Array) -> Array:
    """One value for each root, shaped to broadcast against the result of `apply_roots`."""
    return jnp.asarray(values, like.dtype).reshape(len(values), *(1,) * (like.ndim - 1))
