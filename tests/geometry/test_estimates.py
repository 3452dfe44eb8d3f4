"""Anker and Ji's statements, against exact values."""

import numpy as np
import pytest

import expjax as ej
from tests.geometry.oracles import compute_error, read_rows

NAMES = ["CH^3", "Sp(2,C)", "H^4 x H^2"]


def sample_directions(space, upper_limit):
    """400 points out to `upper_limit`, in every chamber, of which some lie on walls."""
    random = np.random.default_rng(0)
    r = upper_limit * 10 ** random.uniform(-4, 0, 400)
    if space.rank == 1:
        return r
    angle = np.where(np.arange(400) % 4, random.uniform(0, 8, 400), random.integers(0, 8, 400))
    return r[:, None] * np.stack([np.cos(angle * np.pi / 4), np.sin(angle * np.pi / 4)], -1)


def compute_lengths(H):
    return H if H.ndim == 1 else np.linalg.norm(H, axis=-1)


TIMES = 10 ** np.random.default_rng(1).uniform(-4, 5, 400)


@pytest.mark.parametrize("name", NAMES)
def test_ratios_to_the_envelopes_are_bounded(name):
    """Over nine decades of t, a power that is off by ½ would move a log ratio by more than 5."""
    space = ej.symmetric_space(name)
    estimates, H = space.estimates, sample_directions(space, 1e4)
    exact = space.log_heat_kernel(TIMES, H)
    everywhere = np.ones(400, bool)
    for envelope, region in [
        (estimates.log_heat_envelope, everywhere),
        (estimates.log_cone_envelope, estimates.in_cone(TIMES, H)),
        (estimates.log_interior_envelope, estimates.in_interior(TIMES, H)),
    ]:
        assert 50 < region.sum() <= 400
        assert np.ptp((exact - envelope(TIMES, H))[region]) < 4.5

    late, near = 1 + 1e3 * TIMES, H / 1e4
    exact = space.log_heat_kernel(late, near)
    assert np.ptp(exact - estimates.log_large_time_envelope(late, near)) < 3


@pytest.mark.parametrize("name", ["CH^3", "Sp(2,C)"])
@pytest.mark.parametrize("zeta", [0.0, 3.0])
def test_green_envelope_ratio_is_bounded(name, zeta):
    space = ej.symmetric_space(name)
    H = sample_directions(space, 1e5)
    ratio = space.log_green(zeta, H) - space.estimates.log_green_envelope(zeta, H)
    assert np.ptp(ratio) < 3


def test_phi0_envelope_ratio_is_bounded():
    space, H = ej.symmetric_space("CH^3"), sample_directions(ej.RankOne(4, 1), 1e4)
    assert (
        np.ptp(space.sign_and_log_spherical(0.0, H)[1] - space.estimates.log_phi0_envelope(H)) < 4
    )
    group = ej.symmetric_space("Sp(2,C)")
    H = sample_directions(group, 100) + np.array([1e-9, 3e-9])
    heights = H @ group.roots.positive.T
    ratio = np.log(heights / np.sinh(heights)).sum(1) - group.estimates.log_phi0_envelope(H)
    assert np.ptp(ratio) < 4 * np.log(2) + 1


def test_envelope_bounds_the_reference_values_of_spd3():
    rows = [row for row in read_rows("higher_rank.csv") if row["space"] == "SPD(3)"]
    t, exact = (np.array([float(row[key]) for row in rows]) for key in ("t", "log_heat"))
    H = np.array([row["H"].split() for row in rows], float)
    assert np.ptp(exact - ej.SPD(3).estimates.log_heat_envelope(t, H)) < np.log(100)


@pytest.mark.parametrize("name", [*NAMES, "SU(1,1)"])
def test_ratios_to_the_asymptotics_tend_to_one(name):
    space, t = ej.symmetric_space(name), np.resize([1e2, 1e4, 1e6], 400)
    estimates, ray = space.estimates, np.array([-0.3, 1.1]) if space.rank == 2 else 0.8
    H = np.multiply.outer(t, ray)
    gaps = abs(space.log_heat_kernel(t, H) - estimates.log_interior_asymptotic(t, H))[:3]
    assert (gaps < 20 / t[:3]).all()

    limit = estimates.log_large_time_envelope(t, 0 * H) + estimates.log_large_time_constant
    assert (abs(space.log_heat_kernel(t, 0 * H) - limit)[:3] < 20 / t[:3]).all()


def test_large_time_limit_is_proportional_to_phi0():
    space, r, t = ej.symmetric_space("CH^3"), np.linspace(0, 10, 400), np.full(400, 1e6)
    limit = space.estimates.log_large_time_envelope(t, r) + space.estimates.log_large_time_constant
    assert (
        compute_error(space.log_heat_kernel(t, r) - limit, space.sign_and_log_spherical(0.0, r)[1])
        < 1e-5
    )


@pytest.mark.parametrize("n", [2, 4])
def test_harnack_inequality_holds_at_random_pairs(n):
    space, random = ej.Hyperbolic(n), np.random.default_rng(n)
    x = random.normal(size=(400, n)) * random.uniform(0, 2, (400, 1))
    y = x + random.normal(size=(400, n)) * 10 ** random.uniform(-3, 0, (400, 1))
    t1 = 10 ** random.uniform(-3, 1, 400)
    t2, a = t1 * (1 + 10 ** random.uniform(-2, 1, 400)), 1 + 10 ** random.uniform(-1, 1, 400)
    distance = space.distance(space.from_tangent(x), space.from_tangent(y))
    change = space.log_heat_kernel(t1, compute_lengths(x)) - space.log_heat_kernel(
        t2, compute_lengths(y)
    )
    slack = space.estimates.log_harnack_bound(t1, t2, distance, a) - change
    assert 0 < slack.min() < 0.2


def test_harnack_is_sharp_in_flat_space():
    space = ej.symmetric_space("R^2")
    change = space.log_heat_kernel(1.0, [1.0, 0]) - space.log_heat_kernel(3.0, [3.0, 0])
    assert (
        compute_error(space.estimates.log_harnack_bound(1.0, 3.0, 2.0, a=1 + 1e-12), change) < 1e-11
    )


@pytest.mark.parametrize("name", ["H^2", "Sp(2,C)"])
def test_step_over_walls_bounds_heat_kernel(name):
    space, t = ej.symmetric_space(name), 1.5 + TIMES
    H = sample_directions(space, 100)
    step, exact = space.estimates.step_over_walls(t, H, 0.5), space.log_heat_kernel(t, H)
    assert space.estimates.in_interior(t, step.inside, 0.5 - 1e-9).all()
    assert (space.log_heat_kernel(t - 1, step.inside) + step.log_lower <= exact).all()
    assert (exact <= space.log_heat_kernel(t + 1, step.inside) + step.log_upper).all()
    assert np.ptp(step.log_upper) < space.dimension
