"""Diagonals, products, features, batching over pairs, `TangentKernel` and extreme bandwidths."""

import jax
import numpy as np
import pytest
from pyriemann.geometry.distance import pairwise_distance
from scipy import linalg
from scipy.spatial.distance import cdist

import expjax as ej
from tests.geometry.oracles import compute_error

H3, SPD2 = ej.Hyperbolic(3), ej.SPD(2)
HEAT, MATERN = ej.HeatKernel(H3, 0.7), ej.MaternKernel(H3, 1.5, 1.0)
KERNELS = [HEAT, ej.MaternKernel(SPD2, 1.5, 1.0), ej.TangentKernel(SPD2, 0.7)]


def sample_steps(count, seed=0):
    return 0.7 * np.random.default_rng(seed).normal(size=(count, 3))


def map_over_pairs(function, X, Y):
    return jax.vmap(lambda x: jax.vmap(lambda y: function(x, y))(Y))(X)


def test_diagonal_and_matvec_match_the_gram_matrix():
    X, vectors = H3.from_tangent(sample_steps(20)), sample_steps(20, seed=1)
    gram = HEAT(X)
    assert (HEAT.compute_diagonal(X.reshape(4, 5, 4)) == np.diag(gram).reshape(4, 5)).all()
    assert compute_error(HEAT.compute_matvec(X, vectors), gram @ vectors) < 1e-13
    diagonal = jax.jit(HEAT.compute_diagonal)(X.at[3, 0].set(9))
    assert np.isnan(diagonal).nonzero()[0].tolist() == [3]
    with pytest.raises(ValueError, match=r"`vector` must have shape \[20\]"):
        HEAT.compute_matvec(X, vectors[1:])
    with pytest.raises(ValueError, match="`rank` must be an integer"):
        HEAT.compute_features(X, 0)


@pytest.mark.slow
def test_chunked_matvec_and_its_gradient():
    X, vector = H3.from_tangent(sample_steps(2501)), sample_steps(2501, seed=1)[:, 0]
    assert compute_error(HEAT.compute_matvec(X, X), HEAT(X) @ X) < 1e-11
    actual = jax.value_and_grad(lambda kernel: vector @ kernel.compute_matvec(X, vector))(HEAT)
    expected = jax.value_and_grad(lambda kernel: vector @ kernel(X) @ vector)(HEAT)
    assert max(jax.tree.leaves(jax.tree.map(compute_error, actual, expected))) < 1e-11


@pytest.mark.slow
def test_memory_is_linear_in_point_count():
    X, vector = (jax.ShapeDtypeStruct(shape, float) for shape in [(10**5, 4), (10**5,)])
    for function in (
        jax.grad(lambda kernel, X, vector: kernel.compute_matvec(X, vector).sum()),
        lambda kernel, X, _: kernel.compute_features(X, 200),
    ):
        memory = jax.jit(function).lower(HEAT, X, vector).compile().memory_analysis()
        assert memory.temp_size_in_bytes < 2**29  # The Gram matrix has 2**36 bytes.


@pytest.mark.slow
@pytest.mark.parametrize(("count", "rank", "dtype"), [(600, 200, "f8"), (1500, 200, "f4")])
def test_features_approximate_a_matern_gram_matrix(count, rank, dtype):
    X = H3.from_tangent(sample_steps(count))
    features = MATERN.compute_features(X.astype(dtype), rank)
    assert features.shape == (count, rank) and features.dtype == dtype
    gram, features = np.asarray(MATERN(X)), np.float64(features)
    residual = gram - features @ features.T
    assert np.linalg.norm(residual) < 0.02 * np.linalg.norm(gram)
    assert np.linalg.eigvalsh(residual)[0] > -8 * np.finfo(dtype).eps * np.linalg.norm(gram)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS[::2])
@pytest.mark.parametrize("rank", [4, 30])
def test_features_and_their_gradient_with_repeated_points(kernel, rank):
    steps, direction = sample_steps(20), sample_steps(20, seed=1)
    steps[:3] = 0

    @jax.jit
    @jax.value_and_grad
    def compute_total(shift):
        moved = jax.tree.map(lambda leaf: leaf + shift, kernel)
        X = kernel.space.from_tangent(steps * (1 + shift * direction))
        return (moved.compute_features(X, rank).sum(0) ** 2).sum()

    difference = (compute_total(1e-5)[0] - compute_total(-1e-5)[0]) / 2e-5
    value, gradient = compute_total(0.0)
    assert compute_error(gradient, difference) < 1e-6
    if rank > len(steps):
        assert compute_error(value, kernel(kernel.space.from_tangent(steps)).sum()) < 1e-12


@pytest.mark.parametrize(
    "kernel", [HEAT, *(pytest.param(k, marks=pytest.mark.slow) for k in KERNELS[1:])]
)
def test_nested_vmap_gives_the_gram_matrix(kernel):
    X, Y = (kernel.space.from_tangent(sample_steps(count, count)) for count in (5, 4))
    assert compute_error(map_over_pairs(kernel, X, Y), kernel(X, Y)) < 1e-14


@pytest.mark.slow
def test_pairwise_calls_under_other_transformations():
    X, Y = (H3.from_tangent(sample_steps(4, seed)) for seed in (0, 1))
    logs = HEAT.log(X, Y)
    assert compute_error(jax.vmap(HEAT.log)(X, Y), np.diag(logs)) < 1e-14
    assert compute_error(jax.vmap(HEAT.log, (None, 1))(X, Y.T), logs.T) < 1e-14
    actual = jax.grad(lambda k, X: map_over_pairs(k, X, Y).sum(), (0, 1))(HEAT, X)
    expected = jax.grad(lambda k, X: k(X, Y).sum(), (0, 1))(HEAT, X)
    assert max(jax.tree.leaves(jax.tree.map(compute_error, actual, expected))) < 1e-14
    swept = jax.vmap(lambda t: map_over_pairs(ej.HeatKernel(H3, t).log, X, Y))(np.array([0.7, -1]))
    assert compute_error(swept[0], logs) < 1e-14 and np.isnan(swept[1]).all()
    invalid = map_over_pairs(HEAT, X.at[2, 0].set(9), Y)
    assert (np.isnan(invalid) == (np.arange(4) == 2)[:, None]).all()


@pytest.mark.slow
def test_nested_vmap_flop_count_matches_gram_path():
    X = jax.ShapeDtypeStruct((300, 4), np.float32)
    pairwise, gram = (
        jax.jit(function).lower(X, X).compile().cost_analysis()["flops"]
        for function in (lambda X, Y: map_over_pairs(MATERN, X, Y), MATERN)
    )
    assert pairwise < 1.1 * gram


@pytest.mark.parametrize("size", [3, pytest.param(128, marks=pytest.mark.slow)])
def test_tangent_kernel_is_log_euclidean_after_whitening(size):
    signals = np.random.default_rng(0).normal(size=(6, size, 2 * size))
    X = signals @ signals.mT
    whitening = linalg.inv(linalg.sqrtm(X[0]))
    distances = pairwise_distance(whitening @ X @ whitening, metric="logeuclid", squared=True)
    gram = ej.TangentKernel(ej.SPD(size), size, center=X[0])(X)
    assert compute_error(gram, np.exp(-distances / (4 * size))) < 1e-11
    assert (np.diag(gram) == 1).all()


@pytest.mark.slow
def test_tangent_kernel_on_hyperbolic_space():
    steps = sample_steps(6)
    for space in H3, ej.PoincareBall(3, -0.5):
        X = space.from_tangent(steps)
        assert (
            compute_error(ej.TangentKernel(space, 0.25).log(X), -(cdist(steps, steps) ** 2)) < 1e-13
        )
        logs = ej.TangentKernel(space, 0.25, X[0]).log(X)
        tangents = space.log_map(X[0], X)
        assert compute_error(logs[1], -(space.norm(X[0], tangents - tangents[1:2]) ** 2)) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(("space", "count"), [(H3, 30), (SPD2, 5)])
def test_extreme_bandwidths_in_float32_match_float64(space, count):
    X = space.from_tangent(sample_steps(count))
    for bandwidth in 1e-35, 1e-20, 1e20, 1e35:
        for kernel in (
            ej.HeatKernel(space, bandwidth),
            ej.MaternKernel(space, 0.2, bandwidth),
            ej.MaternKernel(space, 2.5, bandwidth),
        ):
            assert compute_error(kernel.log(X.astype("f4")), kernel.log(X)) < 1e-4
    assert (ej.MaternKernel(space, 2.5, 1e-200)(X.astype("f4")) == np.eye(count, dtype="f4")).all()
    with pytest.raises(ValueError, match="not subnormal"):
        ej.HeatKernel(space, 1e-310)


@pytest.mark.slow
def test_tiled_gram_matrix_equals_jit_result():
    space = ej.HPD(4)
    X = space.from_tangent(np.random.default_rng(0).normal(size=(101, 16)) / 3)
    kernel = ej.HeatKernel(space, 0.7)
    logs, expected = np.asarray(kernel.log(X)), jax.jit(kernel.log)(X)
    assert (logs == logs.T).all() and not np.diag(logs).any()
    assert compute_error(logs, expected) < 1e-13
    assert compute_error(kernel.log(X[:97], X), expected[:97]) < 1e-13
