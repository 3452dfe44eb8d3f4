"""`wrap_kernel` in GPJax models."""

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import expjax as ej

pytestmark = pytest.mark.slow


@pytest.fixture
def gpx():
    """GPJax relies on JAX's default promotion rules, and is slow to import."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        import gpjax

        import expjax.gpjax  # noqa: F401

        yield gpjax


def fit_regression(gpx, kernel, X, y):
    data = gpx.Dataset(X=jax.numpy.asarray(X), y=jax.numpy.asarray(y[:, None]))
    prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=kernel)
    return gpx.fit(
        model=prior * gpx.likelihoods.Gaussian(),
        objective=lambda model, data: -gpx.objectives.conjugate_mll(model, data),
        train_data=data,
        optim=optax.adam(0.1, b1=0.7),
        num_iters=150,
        verbose=False,
    )


def sample_process(gram):
    noisy = np.asarray(gram) + 0.1**2 * np.eye(len(gram))
    y = np.linalg.cholesky(noisy) @ np.random.default_rng(1).normal(size=len(gram))
    return y, -stats.multivariate_normal(cov=noisy).logpdf(y)


def test_regression_recovers_time_and_curvature(gpx):
    steps = 1.5 * np.random.default_rng(0).normal(size=(200, 2))
    true_space, space = ej.Hyperbolic(2, -1.5), ej.Hyperbolic(2, np.array(-0.2))
    y, true_loss = sample_process(ej.HeatKernel(true_space, 0.5)(true_space.from_tangent(steps)))
    kernel = ej.gpjax.wrap_kernel(ej.HeatKernel(space, 3.0))
    model, losses = fit_regression(gpx, kernel, space.from_tangent(steps), y)
    fitted = model.prior.kernel.build_kernel()
    assert losses[-1] < true_loss + 1 < losses[0]
    assert fitted.t == pytest.approx(0.5, rel=0.25)
    assert fitted.space.curvature == pytest.approx(-1.5, rel=0.25)


def test_matern_on_flattened_matrices_in_a_sum(gpx):
    space = ej.SPD(2)
    X = space.from_tangent(np.random.default_rng(0).normal(size=(25, 3)) / 2)
    kernel, rows = ej.MaternKernel(space, 1.5, 2.0), X.reshape(25, 4)
    wrapped, gram = ej.gpjax.wrap_kernel(kernel, variance=3.0), 3 * kernel(X)
    np.testing.assert_allclose(wrapped.gram(rows).as_matrix(), gram, rtol=1e-12)
    np.testing.assert_allclose(wrapped.diagonal(rows).as_matrix(), 3 * np.eye(25), rtol=1e-12)
    total = wrapped + gpx.kernels.Constant(constant=1.0)
    np.testing.assert_allclose(total.cross_covariance(rows, rows[:3]), gram[:, :3] + 1, rtol=1e-12)

    moved = jax.tree.map(lambda leaf: leaf - 30, wrapped).build_kernel()
    assert moved.nu >= 0.01 and moved.lengthscale > 0
    with pytest.raises(ValueError, match="takes 4 columns, but the inputs have 3"):
        wrapped.gram(rows[:, :3])


def test_center_of_a_tangent_kernel_is_not_trained(gpx):
    space = ej.PoincareBall(2)
    X = space.from_tangent(np.random.default_rng(0).normal(size=(40, 2)))
    y, true_loss = sample_process(ej.TangentKernel(space, 0.5, X[0])(X))
    kernel = ej.gpjax.wrap_kernel(ej.TangentKernel(space, 3.0, X[0]), active_dims=[1, 2])
    model, losses = fit_regression(gpx, kernel, np.column_stack([y, X]), y)
    assert losses[-1] < true_loss + 1 < losses[0]
    assert (model.prior.kernel.build_kernel().center == X[0]).all()
