"""Heat kernels in higher rank, against reference values, other schemes and identities."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej
from expjax._geometry.heat import determinant, rank_two
from tests.geometry import higher_oracles as oracles
from tests.geometry.oracles import build_gauss_rule, compute_error, read_rows

pytestmark = pytest.mark.slow


def get_tolerance(name, t, value):
    if name.startswith("HPD"):
        plain = 1e-12
    elif name in ("SPD(2)", "SPD(3)"):
        plain = 1e-10
    else:
        plain = np.where(t <= 5, 2e-3, 3e-2) if name.startswith("SPD") else 1e-8
    return plain * np.maximum(1, abs(value) / 1000)


def assert_within_tolerance(space, t, H, expected, uncertainty=0):
    """The value is within the scheme's tolerance, and within its own estimate of its error."""
    expected = np.asarray(expected)
    actual_error = abs(space.log_heat_kernel(t, H) - expected) - uncertainty
    assert (actual_error <= get_tolerance(space.name, t, expected)).all()
    assert (actual_error <= space.log_heat_kernel_error(t, H)).all()


def build_position(space, heights):
    return np.asarray(heights, float) @ np.linalg.pinv(space.roots.simple).T


def sample_arguments(space, count, min_height=0.0, max_height=30.0, max_time=50):
    """Where `min_height` is zero, a third of the simple roots are zero too."""
    random, shape = np.random.default_rng(space.dimension), (count, len(space.roots.simple))
    heights = np.sinh(random.uniform(np.arcsinh(min_height), np.arcsinh(max_height), shape))
    heights *= random.random(shape) > (min_height == 0) / 3
    return np.exp(random.uniform(np.log(0.01), np.log(max_time), count)), build_position(
        space, heights
    )


REFERENCE_NAMES = sorted({row["space"] for row in read_rows("higher_rank.csv")})


@pytest.mark.parametrize("name", REFERENCE_NAMES)
def test_reference_values_in_any_order_and_in_float32(name):
    rows = [row for row in read_rows("higher_rank.csv") if row["space"] == name]
    keys = ("t", "log_heat", "digits")
    t, expected, digits = (np.array([float(row[key]) for row in rows]) for key in keys)
    space, H = ej.symmetric_space(name), np.array([row["H"].split() for row in rows], float)
    H = H[:, ::-1] * (1 if "PD" in name else -1)
    assert_within_tolerance(space, t, H, expected, 10**-digits)

    t, H, exact = np.float32(t), np.float32(H), space.log_heat_kernel(t, H)
    rounded = space.log_heat_kernel(t, H)
    assert rounded.dtype == np.float32 and compute_error(rounded, exact) < 2e-5


def test_spd3_against_flensted_jensen():
    space = ej.SPD(3)
    t, H = sample_arguments(space, 8, max_height=2, max_time=3)
    assert_within_tolerance(
        space, t, H + 0.3, list(map(oracles.integrate_flensted_jensen, t, H + 0.3))
    )


RANK_TWO = ["Sp(2,R)", "Sp(2,2)", "G2", "QPD(3)", "SO(2,7)", "SO(2,20)", "SU(2,6)", "EIII", "EIV"]


@pytest.mark.parametrize("name", ["SPD(3)", "SO(2,3)", *RANK_TWO])
def test_heat_kernel_matches_shifted_contour_integral(name):
    space = ej.symmetric_space(name)
    t, H = sample_arguments(space, 12, min_height=1 + space.dimension / 15, max_height=300)
    assert_within_tolerance(
        space,
        t,
        H,
        [oracles.integrate_shifted_contour(space, *point) for point in zip(t, H, strict=True)],
    )


@pytest.mark.parametrize("name", ["SL(3,R)", "SO(2,3)", "Sp(2,R)", "G2", "QPD(3)"])
def test_heat_kernel_matches_spectral_integral_on_walls(name):
    space = ej.symmetric_space(name)
    for t, heights in (0.03, (0, 0.2)), (2.0, (0.7, 0)), (50.0, (0, 1.5)):
        H, (lam, log_weights) = (
            build_position(space, heights),
            oracles.build_spectral_rule(space, t, 44),
        )
        total = np.exp(log_weights - log_weights.max()) @ np.real(space.spherical(lam, H))
        assert_within_tolerance(space, t, H, np.log(total) + log_weights.max(), uncertainty=1e-10)


@pytest.mark.parametrize("name", ["SU(3,4)", "SU(2,2)", "SU(2,9)", "SU(3,3)", "SU(4,5)"])
def test_su_heat_kernel_matches_mpmath_determinant(name):
    space = ej.symmetric_space(name)
    q, (t, H) = space.dimension // (2 * space.rank), sample_arguments(space, 6, max_height=15)
    H += 1e-9 * np.arange(space.rank, 0, -1)  # the plain formula is 0/0 on a wall
    expected = [oracles.compute_su_determinant(q, *point) for point in zip(t, H, strict=True)]
    assert_within_tolerance(space, t, H, expected)


@pytest.mark.parametrize("name", ["SU(2,2)", "SU(2,5)"])
def test_determinant_and_collocation_schemes_agree(name):
    space = ej.symmetric_space(name)
    ((roots, axes),), (t, H) = space.roots.irreducible_factors, sample_arguments(space, 500)
    one, other = (
        jax.jit(x.solve_interaction(roots, False).build_time_function(H @ axes.T))(t)
        for x in (determinant, rank_two)
    )
    assert abs(one).max() > 0.1 and compute_error(one, other) < 1e-8


@pytest.mark.parametrize("name", ["SPD(4)", "SPD(7)", "SPD(10)", "SO(3,5)"])
def test_fitted_kernels_against_feynman_kac(name):
    space = ej.symmetric_space(name)
    t, H = np.array([0.1, 1, 3, 5]), sample_arguments(space, 4, max_height=12 / space.rank)[1]
    columns = 5 if name == "SO(3,5)" else None
    pairs = [
        oracles.simulate_feynman_kac(space, *point, columns) for point in zip(t, H, strict=True)
    ]
    expected, standard_error = np.array(pairs).T
    actual_error = abs(space.log_heat_kernel(t, H) - expected) - 4 * standard_error
    assert (actual_error < np.minimum(2e-3, space.log_heat_kernel_error(t, H))).all()


@pytest.mark.parametrize("n", [4, 7, 9, 10])
def test_spd_at_the_origin_against_a_pfaffian(n):
    t = np.array([0.05, 2, 5, 20, 50])
    assert_within_tolerance(
        ej.SPD(n), t, np.zeros(n), [oracles.compute_spd_origin_pfaffian(n, time) for time in t]
    )


@pytest.mark.parametrize(
    "name",
    ["SO(3,4)", "SO(3,21)", "Sp(3,R)", "Sp(3,5)", "QPD(4)", "SO*(14)", "SO(4,4)"],
)
def test_error_estimate_bounds_error_at_origin(name):
    space, t = ej.symmetric_space(name), np.array([0.05, 1, 5, 50, 1000])
    exact = np.array([oracles.compute_log_heat_at_origin(space, time, 24) for time in t])
    origin = np.zeros(space.roots.coordinates)
    actual_error = abs(space.log_heat_kernel(t, origin) - exact)
    assert (actual_error < space.log_heat_kernel_error(t, origin)).all()
    assert (actual_error < np.array([2e-3, 2e-3, 5e-3, 3e-2, 0.3])).all()


@pytest.mark.parametrize("name", ["SL(3,R)", "SO(2,3)", "G2", "Sp(2,2)", "SU(2,3)"])
def test_mass_is_one(name):
    space, t = ej.symmetric_space(name), 0.4
    edges = build_position(space, np.eye(2))
    upper_limit = (2 * t * np.sqrt(space.roots.rho_squared) + 8) / np.linalg.norm(edges, axis=1)
    (x, x_weights), (y, y_weights) = (build_gauss_rule(0, each, 70) for each in upper_limit)
    H = x[:, None, None] * edges[0] + y[:, None] * edges[1]
    density = np.exp(space.log_heat_kernel(t, H) + space.log_volume_density(H))
    mass = x_weights @ density @ y_weights * np.sqrt(np.linalg.det(edges @ edges.T))
    assert mass == pytest.approx(1, abs=2e-9)


def compute_relative_laplacian(space, log_function, H):
    """Δf/f for a radial f. On a wall, a root's term is a second derivative."""
    slope, second_derivative = jax.grad(log_function)(H), jax.hessian(log_function)(H)
    second, roots = second_derivative + jnp.outer(slope, slope), space.roots.positive
    heights, across = roots @ H, ((roots @ second) * roots).sum(1) / (roots**2).sum(1)
    terms = jnp.where(abs(heights) < 1e-9, across, roots @ slope / jnp.tanh(heights))
    return jnp.trace(second) + terms @ np.float64(space.roots.multiplicities)


@pytest.mark.parametrize(
    ("name", "bound"),
    [("SPD(3)", 1e-6), ("SO(2,3)", 1e-5), ("SU(3,4)", 1e-7), ("SPD(5)", 2e-3)],
)
def test_heat_equation_holds_on_and_off_walls(name, bound):
    space = ej.symmetric_space(name)

    def compute_both_sides(t, H):
        in_space = compute_relative_laplacian(space, lambda H: space.log_heat_kernel(t, H), H)
        return in_space, jax.grad(space.log_heat_kernel)(t, H)

    t, H = sample_arguments(space, 40, max_height=5)
    assert (
        compute_error(*jax.jit(jax.vmap(compute_both_sides))(t, H * (np.arange(40) > 2)[:, None]))
        < bound
    )


def test_isomorphic_spaces_have_equal_heat_kernels():
    t, H = sample_arguments(ej.symmetric_space("SO(2,2)"), 50)
    rotated = H @ np.array([[1, 1], [1, -1]]) / 2

    def compute_scaled_log_heat(name, lengths, H):
        """In a metric in which lengths are longer by this factor."""
        space = ej.symmetric_space(name)
        return space.log_heat_kernel(t / lengths**2, H) - space.dimension * np.log(lengths)

    for name, isomorphic_name, lengths, own in [
        ("SO(2,2)", "H^2 x H^2", 0.5**0.5, 2 * rotated),
        ("SO(2,4)", "SU(2,2)", 2**0.5, rotated),
    ]:
        assert (
            compute_error(
                ej.symmetric_space(name).log_heat_kernel(t, H),
                compute_scaled_log_heat(isomorphic_name, lengths, own),
            )
            < 1e-10
        )


@pytest.mark.parametrize("name", ["SPD(3)", "SO(2,3)", "SU(3,4)"])
def test_green_function_solves_resolvent_equation_with_newtonian_pole(name):
    space = ej.symmetric_space(name)
    zeta, (_, H) = (
        np.array([0.0, 0.3, 1, 4]),
        sample_arguments(space, 4, min_height=0.3, max_height=4),
    )

    def compute_eigenvalue(zeta, H):
        return compute_relative_laplacian(space, lambda H: space.log_green(zeta, H), H)

    assert (
        compute_error(
            jax.jit(jax.vmap(compute_eigenvalue))(zeta, H), zeta**2 - space.roots.rho_squared
        )
        < 1e-6
    )
    r, n = 1e-6 * np.linalg.norm(H, axis=1), space.dimension
    newton = jax.scipy.special.gammaln(n / 2 - 1) - np.log(4 * np.pi ** (n / 2) * r ** (n - 2))
    assert abs(space.log_green(zeta, 1e-6 * H) - newton).max() < 1e-8


class TestAnkerJiEstimatesOnSL3:
    space = ej.symmetric_space("SL(3,R)")
    heights = np.array(list(itertools.product([0, 0.3, 1, 3, 10, 100, 1e3], repeat=2)))
    H = build_position(space, heights)

    def test_theorem_2_1(self):
        t, estimates = np.geomspace(0.01, 1e4, 13)[:, None], self.space.estimates
        ratio = np.exp(
            self.space.log_heat_kernel(t, self.H) - estimates.log_cone_envelope(t, self.H)
        )
        inside = np.asarray(estimates.in_cone(t, self.H))
        near = inside & (t <= 100) & (self.heights.max(1) <= 10)
        assert 0.0011 < ratio[near].min() < ratio[near].max() < 0.105
        assert np.ptp(np.log(ratio[inside])) < np.ptp(np.log(ratio[near])) + np.log(2)
        assert ratio[~inside].min() < 1e-6  # the envelope fails outside the cone

    def test_corollary_2_2(self):
        heights, H = self.heights[1:], self.H[1:]
        beyond_one = np.linalg.norm(H, axis=1) >= 1
        H, near = H[beyond_one], heights[beyond_one].max(1) <= 10
        ratio = np.exp(
            self.space.log_green(1.0, H) - self.space.estimates.log_green_envelope(1.0, H)
        )
        assert 0.02 < ratio[near].min() < ratio[near].max() < 0.485
        assert np.ptp(np.log(ratio)) < np.ptp(np.log(ratio[near])) + np.log(4)

    def test_corollary_2_3(self):
        t, H = np.array([[1e3], [1e5]]), self.H[None, self.heights.max(1) <= 3]
        estimates = self.space.estimates
        limit = estimates.log_large_time_envelope(t, H) + estimates.log_large_time_constant
        gap = self.space.log_heat_kernel(t, H) - limit - np.log(self.space.spherical(0 * H, H).real)
        assert (abs(gap) < 60 / t).all()

    def test_proposition_3_2(self):
        t = np.geomspace(10, 1e5, 5)
        H = t[:, None] * build_position(self.space, [0.7, 1.3])
        gap = self.space.log_heat_kernel(t, H) - self.space.estimates.log_interior_asymptotic(t, H)
        assert (abs(gap) < 1 / t).all()


@pytest.mark.parametrize("n", [3, 2, 5])
def test_spherical_functions_of_hpd_on_the_walls_of_both_arguments(n):
    space = ej.HPD(n)
    H, lam = (
        sample_arguments(space, 16, max_height=6)[1] + 0.4,
        sample_arguments(space, 32, max_height=3)[1][16:] - 1,
    )
    exact, bound = (
        np.array(list(map(oracles.compute_hpd_spherical, x, H))) for x in (lam, 0 * lam)
    )
    assert abs((space.spherical(lam, H[:, ::-1]) - exact) / bound).max() < 1e-9
    rounded = np.asarray(space.spherical(np.float32(lam), np.float32(H)))
    assert rounded.dtype == np.complex64 and abs((rounded - exact) / bound).max() < 5e-5


@pytest.mark.parametrize("name", ["SO(2,3)", "SPD(4)", "SU(2,3) x H^2"])
def test_spherical_functions_are_eigenfunctions(name):
    space = ej.symmetric_space(name)
    lam, H = 0.4 * sample_arguments(space, 2, min_height=0.2, max_height=1)[1]
    value = space.spherical(lam, H)
    assert np.iscomplexobj(value) == (name == "SPD(4)")
    eigenvalue = compute_relative_laplacian(
        space, lambda H: jnp.log(space.spherical(lam, H).real), H
    )
    assert eigenvalue == pytest.approx(-(lam @ lam) - space.roots.rho_squared, rel=1e-8)


def test_chunking_preserves_values_for_any_batch_shape():
    space, t = ej.SPD(3), np.array([[0.3], [4.0]])
    H = sample_arguments(space, 3001)[1]
    whole = space.log_heat_kernel(t, H)
    assert (
        compute_error(whole[1, ::100], jax.vmap(space.log_heat_kernel, (None, 0))(4.0, H[::100]))
        < 1e-14
    )
    assert compute_error(whole[:, -1], space.log_heat_kernel(t[:, 0], H[-1])) < 1e-14
    assert space.log_heat_kernel(1.0, H[:0]).shape == (0,)


@pytest.mark.parametrize("name", ["SPD(3)", "SPD(4)", "SU(3,4)", "SO(2,3)"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_and_gradients_are_finite_at_every_scale(name, dtype):
    space, sizes = ej.symmetric_space(name), 10.0 ** np.array([-30, -6, 0, 3, 8])
    t, size = (x.ravel() for x in np.meshgrid(10.0 ** np.array([-8, 0, 6, 20]), sizes))
    H = size[:, None] * sample_arguments(space, len(t), max_height=2)[1]
    both = jax.jit(jax.vmap(jax.value_and_grad(space.log_heat_kernel, (0, 1))))(dtype(t), dtype(H))
    assert all(np.isfinite(each).all() for each in jax.tree.leaves(both))
