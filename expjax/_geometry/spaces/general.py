"""Spaces of any rank, and all spaces by name."""

import math
import re

import equinox as eqx

from .. import classification
from ..roots import RootSystem
from .base import AbstractSpace
from .hyperbolic import Hyperbolic
from .matrices import HPD, QPD, SPD
from .rank_one import RankOne, check_dimension


class SymmetricSpace(AbstractSpace):
    """A space that is defined by its root system. `symmetric_space` constructs it."""

    name: str = eqx.field(static=True)
    roots: RootSystem = eqx.field(static=True, repr=False)


def symmetric_space(*factors: str | AbstractSpace) -> AbstractSpace:
    """Returns a space by its name, such as "SO(2,3)", "E6(-26)" or "CH^4", or a product of spaces.

    Choose it for radial functions and estimates on spaces that have no class of their own. Kernels
    on points need `Hyperbolic`, `PoincareBall`, `SPD` or `HPD`.

    A product is written "H^2 x SL(3,R) x R^2", or its factors are given one by one, as names or
    as spaces. Its H is theirs side by side, with one coordinate for each factor of rank one.
    """
    if not factors:
        raise ValueError("`symmetric_space` needs a name, such as 'SO(2,3)'.")
    spaces = [space for factor in factors for space in _parse_factors(factor)]
    if len(spaces) == 1:
        return spaces[0]
    name = " x ".join(space.name for space in spaces)
    return SymmetricSpace(name, RootSystem.product([space.roots for space in spaces]))


def _parse_factors(factor: str | AbstractSpace) -> list[AbstractSpace]:
    if isinstance(factor, AbstractSpace):
        return [factor]
    if not isinstance(factor, str):
        raise ValueError(f"A space must be given by its name, but is {factor!r}.")
    return [
        _parse_space(name) for name in re.split("[x×]", "".join(factor.split()).replace("−", "-"))
    ]


def _parse_space(name: str) -> AbstractSpace:
    if match := re.fullmatch(r"([SHQ])PD\((\d+)\)", name):
        return {"S": SPD, "H": HPD, "Q": QPD}[match[1]](int(match[2]))
    if (roots := classification.find_root_system(name)) is None:
        raise ValueError(f"Unknown space {name!r}. The names are {classification.FAMILIES}.")
    check_dimension(roots.dimension)
    if roots.rank > 1 or not len(roots.indivisible):
        return SymmetricSpace(name, roots)
    (m_alpha,), (m_2alpha,) = roots.m_alpha.tolist(), roots.m_2alpha.tolist()
    length = math.sqrt(roots.squared_lengths[0])
    if m_2alpha == 0 and length == 1:
        return Hyperbolic(m_alpha + 1)
    return RankOne(m_alpha, m_2alpha, root_length=length)
