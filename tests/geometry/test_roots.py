"""The classification, against dimensions of Lie groups and the axioms of a root system."""

import numpy as np
import pytest

import expjax as ej
from tests.geometry.oracles import compute_error, read_rows

# The name, the rank, dim G − dim K, and the order of the Weyl group.
SPACES = [
    ("SL(5,R)", 4, 24 - 10, 120),
    ("SU*(8)", 3, 63 - 36, 24),
    ("SU(3,5)", 3, 63 - 33, 48),
    ("SU(3,3)", 3, 35 - 17, 48),
    ("SO(7,3)", 3, 45 - 24, 48),
    ("SO(4,4)", 4, 28 - 12, 192),
    ("Sp(3,R)", 3, 21 - 9, 48),
    ("Sp(2,3)", 2, 55 - 31, 8),
    ("SO*(8)", 2, 28 - 16, 8),
    ("SO*(14)", 3, 91 - 49, 48),
    ("EI", 6, 78 - 36, 51840),
    ("EII", 4, 78 - 38, 1152),
    ("E6(-14)", 2, 78 - 46, 8),
    ("E6(-26)", 2, 78 - 52, 6),
    ("EV", 7, 133 - 63, 2903040),
    ("EVI", 4, 133 - 69, 1152),
    ("EVII", 3, 133 - 79, 48),
    ("EVIII", 8, 248 - 120, 696729600),
    ("EIX", 4, 248 - 136, 1152),
    ("F4(4)", 4, 52 - 24, 1152),
    ("F4(-20)", 1, 52 - 36, 2),
    ("G2", 2, 14 - 6, 12),
    ("SL(4,C)", 3, 15, 24),
    ("SO(7,C)", 3, 21, 48),
    ("SO(8,C)", 4, 28, 192),
    ("Sp(3,C)", 3, 21, 48),
    ("E6(C)", 6, 78, 51840),
    ("E7(C)", 7, 133, 2903040),
    ("E8(C)", 8, 248, 696729600),
    ("F4(C)", 4, 52, 1152),
    ("G2(C)", 2, 14, 12),
]


@pytest.mark.parametrize(("name", "rank", "dimension", "weyl_order"), SPACES)
def test_irreducible_spaces_satisfy_root_system_axioms(name, rank, dimension, weyl_order):
    roots = ej.symmetric_space(name).roots
    assert (roots.rank, roots.dimension, roots.weyl_order) == (rank, dimension, weyl_order)
    assert len(roots.simple) == rank
    assert len(roots.irreducible_factors) == 1

    # Each root is a sum of simple ones, and reflections keep the roots and their multiplicities.
    counts = roots.positive @ np.linalg.pinv(roots.simple)
    assert compute_error(counts, abs(counts.round())) < 1e-9
    for root in roots.simple:
        images = roots.positive - 2 * np.outer(roots.positive @ root, root) / (root @ root)
        gaps = np.minimum(*(abs(images[:, None] + s * roots.positive).sum(2) for s in (1, -1)))
        assert gaps.min(1).max() < 1e-9
        assert (roots.multiplicities[gaps.argmin(1)] == roots.multiplicities).all()

    # An irreducible space is Einstein.
    assert roots.ricci_bound == pytest.approx(
        roots.multiplicities @ (roots.positive**2).sum(1) / rank
    )


@pytest.mark.parametrize(
    "names",
    [
        ("SO(2,3)", "Sp(2,R)"),
        ("SO(3,3)", "SL(4,R)"),
        ("SO(2,4)", "SU(2,2)"),
        ("SO(2,6)", "SO*(8)"),
        ("SO*(6)", "CH^3"),
        ("SU*(4)", "H^5"),
        ("Sp(1,1)", "H^4"),
        ("SO(2,2)", "H^2 x H^2"),
        ("SO(6,C)", "SL(4,C)"),
    ],
)
def test_isomorphic_spaces_agree_up_to_scale(names):
    def compute_invariants(space):
        roots, scale = space.roots, space.roots.ricci_bound
        exponent = (space.dimension - roots.dimension_at_infinity) / 2
        constant = space.estimates.log_large_time_constant - exponent * np.log(scale)
        return space.dimension, roots.weyl_order, roots.rho_squared / scale, constant

    assert compute_error(*(compute_invariants(ej.symmetric_space(name)) for name in names)) < 1e-13


def test_reference_names_parse_with_matching_coordinate_count():
    for row in read_rows("higher_rank.csv"):
        assert ej.symmetric_space(row["space"]).roots.coordinates == len(row["H"].split())


def test_names_and_normalizations_match_documented_conventions():
    assert ej.symmetric_space("SO(1,7)") == ej.symmetric_space("H^7") == ej.Hyperbolic(7)
    assert ej.symmetric_space("Sp(3,1)") == ej.RankOne(8, 3)
    assert ej.RankOne(8, 7).rho == 11
    assert ej.QPD(3).roots.rho_squared == pytest.approx(16 * 3 * 8 / 48)
    assert (ej.SPD(4).rank, ej.SPD(4).dimension, ej.SPD(4).roots.ricci_bound) == pytest.approx(
        (4, 10, 1)
    )
    assert ej.symmetric_space("SU(2,3)").rho.tolist() == [4, 2]
    assert ej.symmetric_space("G2").roots.simple.tolist() == [[0, 1, -1], [1, -2, 1]]


def test_to_chamber_returns_weyl_image_in_chamber():
    H = np.random.default_rng(0).normal(size=(20, 6))
    assert compute_error(ej.SPD(6).to_chamber(H), -np.sort(-H)) < 1e-14
    space = ej.symmetric_space("EI")
    moved = space.to_chamber(H)
    assert space.in_chamber(moved).all()
    assert not space.in_chamber(H).any()
    assert compute_error(space.log_volume_density(moved), space.log_volume_density(H)) < 1e-11


@pytest.mark.parametrize("name", ["EIII", "SU(3,4)", "G2"])
def test_c_function_is_one_at_minus_i_rho(name):
    space = ej.symmetric_space(name)
    assert abs(space.log_c_function(-1j * space.rho)) < 1e-12


@pytest.mark.parametrize("name", ["SPD(3)", "SU(2,5)", "G2"])
def test_plancherel_density_gives_the_reference_kernel_at_the_origin(name):
    space = ej.symmetric_space(name)
    row = next(
        row
        for row in read_rows("higher_rank.csv")
        if row["space"] == name and float(row["t"]) == 1 and set(row["H"].split()) == {"0"}
    )
    # The density is analytic, so the trapezoid rule converges fast. A flat factor is Gaussian.
    ((_, axes),), step = space.roots.irreducible_factors, 0.06
    grid = step * (np.mgrid[-130:130, -130:130].T + np.array([0.3, 0.4]))
    density = np.exp(space.log_plancherel_density(grid @ axes) - (grid**2).sum(-1))
    log_heat = np.log(density.sum() * step**2 * np.pi ** (space.rank / 2 - 1))
    assert compute_error(log_heat - space.roots.rho_squared, float(row["log_heat"])) < 1e-10
