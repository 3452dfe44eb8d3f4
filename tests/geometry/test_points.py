"""Distances, maps, Brownian motion and the score, in both models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expjax as ej
from expjax._geometry.brownian import compute_log_concave_factor
from expjax._geometry.heat.rank_one import RankOneHeat
from tests.geometry.oracles import compute_error, compute_hyperboloid_distance

HYPERBOLOID, BALL = ej.Hyperbolic(3), ej.PoincareBall(3)
KEY = jax.random.key(0)


def lift_to_hyperboloid(space_part):
    return np.concatenate([np.sqrt(1 + (space_part**2).sum(-1, keepdims=True)), space_part], -1)


def sample_pairs(radius, gap, dtype=np.float64):
    random = np.random.default_rng(0)
    a = random.normal(size=(30, 3))
    a *= np.sinh(radius) / np.linalg.norm(a, axis=1, keepdims=True)
    b = a + gap * random.normal(size=(30, 3))
    return lift_to_hyperboloid(a).astype(dtype), lift_to_hyperboloid(b).astype(dtype)


@pytest.mark.parametrize(
    ("radius", "gap", "dtype", "tolerance"),
    [
        (0, 1e-30, np.float64, 1e-14),
        (1, 1e-13, np.float64, 1e-14),
        (3, 50, np.float64, 1e-14),
        (20, 1e-5, np.float64, 1e-14),
        (200, 1e80, np.float64, 1e-14),
        (1, 1e-6, np.float32, 2e-6),
        (9, 1e-2, np.float32, 2e-6),
    ],
)
def test_distance_has_small_relative_error(radius, gap, dtype, tolerance):
    x, y = sample_pairs(radius, gap, dtype)
    expected = [compute_hyperboloid_distance(*pair) for pair in zip(x, y, strict=True)]
    assert compute_error(np.asarray(HYPERBOLOID.distance(x, y)) / expected, 1) < tolerance


def test_distance_along_a_ray_at_large_radius():
    r = np.linspace(0, 300, 30)
    x, y = (lift_to_hyperboloid(np.sinh(s)[:, None] * np.eye(3)[1]) for s in (r, r + 0.25))
    assert compute_error(HYPERBOLOID.distance(x, y), 0.25) < 1e-13
    assert (
        compute_error(
            np.diag(ej.HeatKernel(HYPERBOLOID, 1).log(x, y)), np.log(0.25 / np.sinh(0.25)) - 1 / 64
        )
        < 1e-13
    )


def test_hyperboloid_and_ball_models_agree():
    x, y = sample_pairs(2, 3)
    p, q = HYPERBOLOID.to_poincare(x), HYPERBOLOID.to_poincare(y)
    assert compute_error(HYPERBOLOID.from_poincare(p), x) < 1e-13
    assert compute_error(BALL.distance(p, q), HYPERBOLOID.distance(x, y)) < 1e-13
    _, pushed = jax.jvp(HYPERBOLOID.to_poincare, (x,), (HYPERBOLOID.log_map(x, y),))
    assert compute_error(BALL.log_map(p, q), pushed) < 1e-13


@pytest.mark.parametrize("space", [HYPERBOLOID, BALL], ids=["hyperboloid", "ball"])
@pytest.mark.parametrize(("radius", "gap"), [(0, 0), (0, 2), (1.5, 1e-9), (1.5, 3), (12, 0.5)])
def test_exp_map_inverts_log_map(space, radius, gap):
    x, y = sample_pairs(radius, gap)
    if space is BALL:
        x, y = HYPERBOLOID.to_poincare(x), HYPERBOLOID.to_poincare(y)
    v, d, tolerance = space.log_map(x, y), space.distance(x, y), 1e-13 * np.cosh(radius)
    assert (abs(space.norm(x, v) - d) <= tolerance * d).all()
    assert space.distance(space.exp_map(x, v), y).max() < tolerance
    assert compute_error(space.distance(space.exp_map(x, v / 4), y), 0.75 * d) < tolerance


@pytest.mark.parametrize("space", [HYPERBOLOID, BALL], ids=["hyperboloid", "ball"])
def test_derivatives_at_the_origin_and_at_coincident_points(space):
    def compute_squared_distance(v, w):
        return space.squared_distance(space.from_tangent(v), space.from_tangent(w))

    hessian, v = jax.jit(jax.hessian(compute_squared_distance)), np.array([0.9, 0, 0])
    assert compute_error(hessian(0 * v, 0 * v), 2 * np.eye(3)) < 1e-14
    assert compute_error(hessian(v, v), 2 * np.diag([1, *[(np.sinh(0.9) / 0.9) ** 2] * 2])) < 1e-13
    assert compute_error(hessian(0 * v, v), 2 * np.diag([1, *[0.9 / np.tanh(0.9)] * 2])) < 1e-13
    assert not jax.grad(space.distance)(space.origin, space.origin).any()


@pytest.mark.parametrize(
    ("name", "dtype"), [("H^2", np.float64), ("H^128", np.float32), ("OH^2", np.float64)]
)
@pytest.mark.slow
def test_sampled_distance_distribution(name, dtype):
    """Kolmogorov and Smirnov's test, with the times mixed in one batch."""
    space, count = ej.symmetric_space(name), 40_000
    times = np.array([1e-4, 0.03, 1, 100], dtype)
    samples = np.sort(space.sample_distance(KEY, times, (count, 1)), 0).T
    for t, r in zip(times.astype(float), samples, strict=True):
        grid = np.linspace(max(r[0] - 4 * t**0.5, 0), r[-1] + 4 * t**0.5, 8000, dtype=float)
        density = np.exp(space.log_heat_kernel(t, grid) + space.log_volume_density(grid))
        cdf = (density.cumsum() - density / 2) * (grid[1] - grid[0])
        assert abs(np.interp(r, grid, cdf) - np.arange(count) / count).max() < 1.8 / count**0.5


@pytest.mark.parametrize(("a", "b"), [(1, 0), (127, 0), (2, 1), (8, 7)])
def test_rejection_sampler_factor_is_log_concave(a, b):
    t, r = np.meshgrid(np.geomspace(1e-5, 1e5, 60), np.geomspace(1e-3, 300, 200))
    value = jax.jit(compute_log_concave_factor, static_argnums=0)(RankOneHeat(a, b), t, r)
    slopes = np.diff(value, axis=0) / np.diff(r, axis=0)
    assert np.diff(slopes, axis=0).max() < 1e-10


@pytest.mark.parametrize("space", [HYPERBOLOID, BALL], ids=["hyperboloid", "ball"])
@pytest.mark.slow
def test_brownian_mean_and_derivative(space):
    """Each coordinate of the hyperboloid has Δx = nx, so its mean grows like exp(nt)."""
    start = space.from_tangent(np.array([0.5, -1.0, 0.2]))
    lift = HYPERBOLOID.from_poincare if space is BALL else jnp.asarray

    def sample_data(t):
        return lift(space.sample_brownian(KEY, t, start, (40_000,)))

    points, velocities = jax.jit(lambda t: jax.jvp(sample_data, (t,), (1.0,)))(0.2)
    for draws, factor in ((points, 1), (velocities, 3)):
        bias = draws.mean(0) - factor * np.exp(0.6) * lift(start)
        assert (abs(bias) < 4 * draws.std(0) / 200).all()


@pytest.mark.parametrize("space", [HYPERBOLOID, BALL], ids=["hyperboloid", "ball"])
def test_score_on_h3_matches_closed_form(space):
    x, y = sample_pairs(1, 2)
    x[0] = y[0]
    if space is BALL:
        x, y = HYPERBOLOID.to_poincare(x), HYPERBOLOID.to_poincare(y)
    t, r = np.geomspace(1e-3, 10, 30), np.maximum(space.distance(x, y), 1e-3)
    coefficient = (1 / (2 * t) + (1 / np.tanh(r) - 1 / r) / r)[:, None]
    assert compute_error(space.score(t, x, y), coefficient * space.log_map(x, y)) < 1e-12


def test_score_satisfies_steins_identity_in_float32():
    """E|∇ log h|² = −E Δ log h = d/dt of the entropy, which for small t is n/2t + n(n − 1)/2."""
    space, t = ej.Hyperbolic(8), np.full(40_000, 0.01, np.float32)
    x = space.sample_brownian(KEY, t)
    score = space.score(t, x)
    assert x.dtype == score.dtype == np.float32
    assert (space.norm(x, score) ** 2).mean() == pytest.approx(400 + 28, rel=0.01)
