"""The root system of each irreducible symmetric space of noncompact type, by name."""

import itertools
import re
from collections.abc import Callable

import numpy as np

from .roots import RootSystem

MAX_RANK = 128

FAMILIES = (
    "SL(n,R), SL(n,C), SU*(2n), SO(p,q), SU(p,q), Sp(p,q), Sp(n,R), SO*(2n), SO(n,C), Sp(n,C), "
    "the exceptional ones such as G2, F4(-20), EIV or E8(C), SPD(n), HPD(n), QPD(n), "
    "H^n, CH^n, HH^n, OH^2 and R^n"
)


def build_type_a(size: int, multiplicity: int, traceless: bool = True) -> RootSystem:
    """In the metric tr((X⁻¹dX)²) of positive matrices, so that H holds log eigenvalues."""
    return RootSystem.of((_build_pair_roots(size, -1) / 2, multiplicity, 0), traceless=traceless)


def build_flat_space(dimension: int) -> RootSystem:
    _check_rank(dimension)
    return RootSystem.of((np.zeros((0, dimension)), 0, 0))


def _check_rank(coordinates: int) -> None:
    if coordinates > MAX_RANK:
        raise ValueError(f"H is limited to {MAX_RANK} coordinates, but needs {coordinates}.")


def _build_pair_roots(size: int, sign: int) -> np.ndarray:
    """eᵢ ± eⱼ for i < j."""
    _check_rank(size)
    first, second = np.triu_indices(size, 1)
    return np.eye(size)[first] + sign * np.eye(size)[second]


def _build_type_bc(rank: int, m_pairs: int, m_single: int, m_double: int) -> RootSystem:
    """Types B, C, D and BC, from the multiplicities of eᵢ ± eⱼ, eᵢ and 2eᵢ."""
    pairs = np.concatenate([_build_pair_roots(rank, -1), _build_pair_roots(rank, 1)])
    return RootSystem.of((pairs, m_pairs, 0), (np.eye(rank), m_single, m_double))


def _get_grassmannian_builder(field_dimension: int) -> Callable[[int, int], RootSystem]:
    return lambda p, q: _build_type_bc(
        min(p, q), field_dimension, field_dimension * abs(q - p), field_dimension - 1
    )


def _build_type_e(rank: int, multiplicity: int) -> RootSystem:
    """In the basis that Gram–Schmidt makes of the simple roots, in Bourbaki's order."""
    cartan = 2 * np.eye(rank, dtype=int)
    for i, j in [(0, 2), (1, 3), *((k, k + 1) for k in range(2, rank - 1))]:
        cartan[i, j] = cartan[j, i] = -1
    simple = np.eye(rank, dtype=int)
    levels = [simple]
    while len(levels[-1]):
        # The sum of two roots is a root just where their inner product is −1.
        root, step = np.nonzero(levels[-1] @ cartan == -1)
        levels.append(np.unique(levels[-1][root] + simple[step], axis=0))
    return RootSystem.of((np.concatenate(levels) @ np.linalg.cholesky(cartan), multiplicity, 0))


def _build_type_f(m_long: int, m_short: int) -> RootSystem:
    halves = np.array([(1, *signs) for signs in itertools.product((1, -1), repeat=3)]) / 2
    long = np.concatenate([_build_pair_roots(4, -1), _build_pair_roots(4, 1)])
    return RootSystem.of((long, m_long, 0), (np.concatenate([np.eye(4), halves]), m_short, 0))


def _build_type_g(multiplicity: int) -> RootSystem:
    roots = np.concatenate([_build_pair_roots(3, -1), [[1, -2, 1], [2, -1, -1], [1, 1, -2]]])
    return RootSystem.of((roots, multiplicity, 0), traceless=True)


_COUNT, _TWO_OR_MORE = r"([1-9]\d*)", r"([2-9]|[1-9]\d+)"
_EVEN_FROM_FOUR = r"([468]|[1-9]\d*[02468])"

_SPACES: dict[str, Callable[..., RootSystem]] = {
    rf"SL\({_TWO_OR_MORE},R\)": lambda n: build_type_a(n, 1),
    rf"SL\({_TWO_OR_MORE},C\)": lambda n: build_type_a(n, 2),
    rf"SL\({_TWO_OR_MORE},H\)": lambda n: build_type_a(n, 4),
    rf"SU\*\({_EVEN_FROM_FOUR}\)": lambda n: build_type_a(n // 2, 4),
    rf"SO0?\({_COUNT},{_COUNT}\)": _get_grassmannian_builder(1),
    rf"SU\({_COUNT},{_COUNT}\)": _get_grassmannian_builder(2),
    rf"Sp\({_COUNT},{_COUNT}\)": _get_grassmannian_builder(4),
    rf"Sp\({_COUNT},R\)": lambda n: _build_type_bc(n, 1, 0, 1),
    rf"Sp\({_COUNT},C\)": lambda n: _build_type_bc(n, 2, 0, 2),
    rf"SO\({_TWO_OR_MORE},C\)": lambda n: _build_type_bc(n // 2, 2, 2 * (n % 2), 0),
    rf"SO\*\({_EVEN_FROM_FOUR}\)": lambda n: _build_type_bc(n // 4, 4, n % 4 * 2, 1),
    r"EI|E6\(6\)": lambda: _build_type_e(6, 1),
    r"EII|E6\(2\)": lambda: _build_type_f(1, 2),
    r"EIII|E6\(-14\)": lambda: _build_type_bc(2, 6, 8, 1),
    r"EIV|E6\(-26\)": lambda: build_type_a(3, 8),
    r"EV|E7\(7\)": lambda: _build_type_e(7, 1),
    r"EVI|E7\(-5\)": lambda: _build_type_f(1, 4),
    r"EVII|E7\(-25\)": lambda: _build_type_bc(3, 8, 0, 1),
    r"EVIII|E8\(8\)": lambda: _build_type_e(8, 1),
    r"EIX|E8\(-24\)": lambda: _build_type_f(1, 8),
    r"FI|F4\(4\)": lambda: _build_type_f(1, 1),
    r"FII|F4\(-20\)|OH\^?2": lambda: _build_type_bc(1, 0, 8, 7),
    r"G|G2|G2\(2\)": lambda: _build_type_g(1),
    r"E([678])\(C\)": lambda rank: _build_type_e(rank, 2),
    r"F4\(C\)": lambda: _build_type_f(2, 2),
    r"G2\(C\)": lambda: _build_type_g(2),
    rf"H\^?{_TWO_OR_MORE}": lambda n: _get_grassmannian_builder(1)(1, n),
    rf"CH\^?{_COUNT}": lambda n: _get_grassmannian_builder(2)(1, n),
    rf"HH\^?{_COUNT}": lambda n: _get_grassmannian_builder(4)(1, n),
    rf"R\^?{_COUNT}": build_flat_space,
}


def find_root_system(name: str) -> RootSystem | None:
    """None for an unknown name. `name` has no spaces."""
    for pattern, build in _SPACES.items():
        if match := re.fullmatch(pattern, name):
            return build(*map(int, match.groups()))
    return None
