"""Invalid input raises an error that names its cause, or gives NaN under a trace."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej

H2, BALL, SPD3 = ej.Hyperbolic(2), ej.PoincareBall(2), ej.SPD(3)
ORIGIN, OFF_MANIFOLD, KEY = np.array([1.0, 0, 0]), np.array([1.0, 0.5, 0]), jax.random.key(0)


def build_point_at_radius(r, dtype=np.float32):
    return np.array([np.cosh(r), 0.6 * np.sinh(r), 0.8 * np.sinh(r)], dtype)


INVALID_VALUES = {
    "`t` is 0, but it must be positive": (H2.log_heat_kernel, 0.0, 1.0),
    r"`t\[1\]` is nan": (H2.log_heat_kernel, np.array([1, np.nan]), 1.0),
    "`H` is -1, but a distance must not be negative": (H2.log_heat_kernel, 1.0, -1.0),
    "`H` is inf": (H2.log_green, 1.0, np.inf),
    "`zeta` is -1": (H2.log_green, -1.0, 1.0),
    "other than zero must be at least": (H2.log_green, 1.0, 1e-200),
    "`t` is -2": (H2.log_poisson_kernel, -2.0, 1.0),
    r"at most 1e\+06": (H2.spherical, 1e7, 1.0),
    "must be at most 10000": (SPD3.spherical, np.full(3, 1e4), np.ones(3)),
    "must sum to zero": (ej.symmetric_space("G2(C)").log_heat_kernel, 1.0, np.ones(3)),
    r"only where \|H\| ≥ 1": (SPD3.estimates.log_green_envelope, 1.0, np.zeros(3)),
    "must exceed `t1`": (SPD3.estimates.log_harnack_bound, 2.0, 1.0, 1.0),
    "closed Weyl chamber": (H2.log_c_function, 2j),
    "`y` is .* on the hyperboloid": (H2.distance, ORIGIN, OFF_MANIFOLD),
    "`x` is .* on the hyperboloid": (H2.log_map, -ORIGIN, ORIGIN),
    r"`X\[1\]` is .* on the hyperboloid": (
        ej.HeatKernel(H2, 1).log,
        np.stack([ORIGIN, OFF_MANIFOLD]),
    ),
    "tangent vector": (H2.exp_map, ORIGIN, OFF_MANIFOLD),
    r"\|p\| < 1": (BALL.distance, np.zeros(2), np.array([0.6, 0.9])),
    "`x` .* float32.* too far out": (
        H2.distance,
        build_point_at_radius(12),
        build_point_at_radius(12.5),
    ),
    "`X` .* float32.* too far out": (ej.HeatKernel(H2, 1).log, build_point_at_radius(12)),
    "`y` .* too far out": (BALL.distance, np.zeros(2, "f4"), np.array([0.99999, 0], "f4")),
    "float64.* too far out": (H2.exp_map, build_point_at_radius(40, float), np.zeros(3)),
    "within 42 of the origin": (H2.from_tangent, np.array([50, 0], "f4")),
    "`t` is -1": (lambda t: H2.sample_distance(KEY, t), -1.0),
    "`t` is -3": (H2.score, -3.0, ORIGIN),
    "`nu` must be .* at least 0.01": (lambda nu: ej.MaternKernel(H2, nu, 1)(ORIGIN), 0.0),
}


@pytest.mark.parametrize("message", INVALID_VALUES)
def test_invalid_values_raise_or_give_nan(message):
    function, *arguments = INVALID_VALUES[message]
    with pytest.raises(ValueError, match=message):
        function(*arguments)
    assert jnp.isnan(jax.jit(lambda *x: function(*x))(*arguments)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ej.symmetric_space("SO(2,-3)"), "Unknown space 'SO.2,-3.'. The names are"),
        (lambda: ej.symmetric_space("H^2 x E9"), "Unknown space 'E9'"),
        (lambda: ej.symmetric_space("SL(100000,R)"), "limited to 128"),
        (lambda: ej.Hyperbolic(1), "at least 2"),
        (lambda: ej.Hyperbolic(10**6), "limited to 100000"),
        (lambda: ej.RankOne(3, 1), "No symmetric space"),
        (lambda: ej.RankOne(16, 7), "No symmetric space"),
        (lambda: ej.HeatKernel(H2, 0), "`t` must be a positive"),
        (lambda: ej.HeatKernel(ej.RankOne(2, 1), 1), "a space with points"),
        (lambda: H2.distance(ORIGIN[1:], ORIGIN), r"shape \[..., 3\]"),
        (lambda: ej.HPD(3).log_heat_kernel(1, [1, 2]), r"shape \[..., 3\]"),
        (lambda: H2.log_heat_kernel([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: H2.spherical(1j, 1), "real numbers"),
        (lambda: H2.inverse_spherical_transform(jnp.sum, 1.0), "a real number for each entry"),
        (lambda: jax.jit(lambda r: H2.log_heat_kernel(-1, r))(1.0), "`t` is -1"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", ["EVIII", "SPD(33)", "SU(7,7)", "SO(2,500)", "H^2 x Sp(6,R)"])
def test_unsupported_spaces_raise(name):
    space = ej.symmetric_space(name)
    for method in space.log_heat_kernel, space.log_green, space.log_heat_kernel_error:
        with pytest.raises(NotImplementedError, match=f"on {re.escape(name)}.*log_heat_envelope"):
            method(1.0, np.ones(space.rank))


def test_spherical_raises_for_large_weyl_groups():
    with pytest.raises(NotImplementedError, match=r"on SPD\(7\).*log_phi0_envelope"):
        ej.SPD(7).spherical(np.ones(7), np.ones(7))


def test_distance_to_one_far_point_is_accurate_in_float32():
    assert H2.distance(build_point_at_radius(30), build_point_at_radius(1)) == pytest.approx(
        29, rel=1e-6
    )


def test_invalid_value_affects_only_its_batch_element():
    values, slopes = jax.vmap(jax.value_and_grad(H2.log_heat_kernel), (0, None))(
        np.array([1.0, -1]), 1.0
    )
    assert np.isnan([values, slopes]).tolist() == [[False, True]] * 2
    X = np.tile(ORIGIN, (100, 1))
    X[7] = OFF_MANIFOLD
    gram = jax.jit(lambda X: ej.HeatKernel(H2, 1)(X))(X)
    assert np.isnan(gram).sum() == 199


def test_concrete_arguments_inside_a_trace():
    traced = jax.jit(lambda x: x * H2.log_heat_kernel(1.0, 1.0))(1.0)
    assert float(traced) == pytest.approx(float(H2.log_heat_kernel(1.0, 1.0)), rel=1e-14)
