"""Gram matrices. Their sizes are chosen to take each path: direct, small table and large table."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import optax
import pytest

import expjax as ej
from tests.geometry import oracles
from tests.geometry.oracles import compute_error, map_to_floats

H3 = ej.Hyperbolic(3)
RADII = np.append(0, np.geomspace(1e-9, 60, 23))


def sample_points(space, count, scale=0.7):
    return space.from_tangent(
        scale * np.random.default_rng(0).normal(size=(count, space.dimension))
    )


def build_points_on_ray(space, radii):
    return space.from_tangent(radii[:, None] * np.eye(space.dimension)[:1])


@pytest.mark.parametrize(("n", "count"), [(11, 10), (47, 100), (11, 400)])
def test_heat_gram_matches_mpmath_and_is_positive_semidefinite(n, count):
    space = ej.Hyperbolic(n)
    X = np.array(sample_points(space, count, 2 / n))
    X[1] = space.origin
    for t in (1e-3, 0.4, 300):
        kernel = ej.HeatKernel(space, t)
        gram, r = kernel(X), [oracles.compute_hyperboloid_distance(X[0], x) for x in X[1:10]]
        log_h = partial(oracles.compute_log_heat_odd, n, t)
        assert (
            compute_error(
                gram[0, 1:10],
                map_to_floats(lambda r: mp.exp(log_h(r) - log_h(1e-12)), r),  # noqa: B023
            )
            < 1e-12
        )
        assert (np.diag(gram) == 1).all()
        assert compute_error(gram, gram.T) < 1e-15
        assert np.linalg.eigvalsh(gram).min() > -1e-11


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 3e-6)])
def test_matern_on_h3_matches_closed_form(copies, dtype, tolerance):
    radii = np.minimum(RADII, 40)
    X = build_points_on_ray(H3, np.tile(radii, copies)).astype(dtype)
    for nu, lengthscale in [(0.02, 1), (0.5, 0.01), (1, 3), (2.5, 1), (40, 200)]:
        values = ej.MaternKernel(H3, nu, lengthscale)(X, X[0])
        assert values.dtype == dtype
        assert (
            compute_error(
                values[:24],
                map_to_floats(partial(oracles.compute_matern_h3, nu, lengthscale), radii),
            )
            < tolerance
        )


def test_matern_with_small_nu_is_one_at_distances_near_underflow():
    X = build_points_on_ray(H3, np.geomspace(1e-25, 1e-15, 720)).astype(np.float32)
    assert compute_error(ej.MaternKernel(H3, 0.5, 1)(X, H3.origin.astype(np.float32)), 1) < 1e-6


def test_matern_is_a_derivative_of_the_green_function():
    """On H⁶ with ν = 1, it is the fourth power of the resolvent."""
    space, radii = ej.Hyperbolic(6), np.array([0.7, 1.0, 2.0, 5.0])

    @mp.workdps(30)
    def compute_resolvent_power(r):
        return mp.diff(lambda square: oracles.compute_green(5, 0, mp.sqrt(square), r), 2, 3)

    values = ej.MaternKernel(space, 1, 1)(build_points_on_ray(space, radii), space.origin)
    assert (
        compute_error(
            values / values[0],
            map_to_floats(
                lambda r: compute_resolvent_power(r) / compute_resolvent_power(0.7), radii
            ),
        )
        < 1e-13
    )


def test_matern_converges_to_heat_kernel_for_large_nu():
    X = build_points_on_ray(H3, RADII)
    assert (
        compute_error(ej.MaternKernel(H3, 1e9, 1.2)(X, X[0]), ej.HeatKernel(H3, 0.72)(X, X[0]))
        < 1e-9
    )


def test_ball_and_hyperboloid_give_equal_gram_and_gradient():
    def compute_total(space, v):
        return (ej.HeatKernel(space, 0.5)(space.from_tangent(v)) ** 2).sum()

    v = np.random.default_rng(0).normal(size=(6, 3))
    hyperboloid, ball = (
        jax.jit(jax.value_and_grad(compute_total, 1))(x, v) for x in (H3, ej.PoincareBall(3))
    )
    assert compute_error(hyperboloid[0], ball[0]) < 1e-13
    assert compute_error(hyperboloid[1], ball[1]) < 1e-13


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda space, p: ej.HeatKernel(space, p[0] * p[1]), 400),
        (lambda space, p: ej.MaternKernel(space, p[0], p[1]), 30),
    ],
    ids=["heat", "matern"],
)
@pytest.mark.slow
def test_gradients_with_repeated_points(make, count):
    space, random = ej.Hyperbolic(4), np.random.default_rng(1)
    v, weights = random.normal(size=(count, 4)), random.normal(size=(count, count)) / count
    v[0], v[1], v[3] = 0, v[2], v[4] + 1e-12
    moves = random.normal(size=2), random.normal(size=v.shape)

    @jax.jit
    @partial(jax.value_and_grad, argnums=(0, 1))
    def compute_loss(parameters, v):
        return (weights * make(space, parameters)(space.from_tangent(v))).sum()

    at = np.array([2.5, 1.2]), v
    _, gradients = compute_loss(*at)
    for index, (gradient, move) in enumerate(zip(gradients, moves, strict=True)):
        up, down = ([*at[:index], at[index] + h * move, *at[index + 1 :]] for h in (1e-6, -1e-6))
        assert (
            compute_error(
                (gradient * move).sum(), (compute_loss(*up)[0] - compute_loss(*down)[0]) / 2e-6
            )
            < 1e-8
        )


def test_second_derivative_at_coincident_points():
    """On H³ the kernel is r/sinh r times the Euclidean one."""

    def evaluate_near_origin(nu, r):
        X = H3.from_tangent(jnp.zeros((600, 3)).at[:, 0].set(r))
        return ej.MaternKernel(H3, nu, 1.0)(X, H3.origin).mean()

    derivatives = jax.jit(jax.value_and_grad(jax.grad(evaluate_near_origin, 1), 1))
    for nu in (1.5, 2.5):
        assert compute_error(derivatives(nu, 0.0), (0, -1 / 3 - nu / (nu - 1))) < 1e-12
    assert derivatives(0.5, 0.0)[0] == 0


def test_vmap_over_time_matches_and_training_step_compiles_once():
    X, traces = sample_points(H3, 100), []
    target = ej.HeatKernel(H3, 0.8)(X)
    swept = jax.vmap(lambda t: ej.HeatKernel(H3, t)(X))(np.array([0.8, -1.0]))
    assert compute_error(swept[0], target) < 1e-14
    assert np.isnan(swept[1]).all()

    optimizer = optax.sgd(10.0)

    @jax.jit
    def take_step(kernel):
        traces.append(None)
        gradient = jax.grad(lambda kernel: ((kernel(X) - target) ** 2).mean())(kernel)
        return eqx.apply_updates(kernel, optimizer.update(gradient, optimizer.init(kernel))[0])

    kernel = ej.HeatKernel(H3, 0.5)
    for _ in range(40):
        kernel = take_step(kernel)
    assert kernel.t == pytest.approx(0.8, abs=1e-3)
    assert len(traces) == 1


def test_output_shapes_follow_batch_shapes():
    kernel, X = ej.HeatKernel(H3, 1), sample_points(H3, 6)
    assert jax.jit(kernel).eval_shape(X).shape == jax.jit(kernel.log).eval_shape(X).shape == (6, 6)
    assert "space=Hyperbolic(name='H^3')" in repr(kernel)
    assert kernel(X.reshape(2, 3, 4), X[:5]).shape == (2, 3, 5)
    assert kernel(X[:0], X).shape == (0, 6)
    assert kernel.log(H3.origin, build_points_on_ray(H3, np.array([100.0]))[0]) == pytest.approx(
        np.log(100 / np.sinh(100)) - 2500, rel=1e-14
    )
