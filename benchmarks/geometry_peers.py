"""Baseline implementations of kernels on hyperbolic space, and reference values."""

import functools
import importlib.util

import numpy as np

from expjax._geometry.heat import contour

from .timing import time_call

HAVE_GEOMETRIC_KERNELS = importlib.util.find_spec("geometric_kernels") is not None


def compute_gaussian_gram(X):
    """The Euclidean kernel, with one matrix product and no temporary matrix."""
    half_squares = (X * X).sum(1) / 2
    gram = X @ X.T.copy()
    gram -= half_squares[:, None]
    gram -= half_squares
    return np.exp(gram, out=gram)


def time_geometric_kernels(X, nu, lengthscale):
    """Its warm time, and its matrix."""
    call = bind_geometric_kernel(X, nu, lengthscale)
    gram = call()
    return time_call(call), gram


def bind_geometric_kernel(X, nu, lengthscale):
    """With the default number of features.

    This is the NumPy backend. In even dimensions the JAX one cannot be compiled, and is slower.
    """
    from geometric_kernels.kernels import MaternGeometricKernel
    from geometric_kernels.spaces import Hyperbolic, SymmetricPositiveDefiniteMatrices

    size = X.shape[1]
    space = Hyperbolic(size - 1) if X.ndim == 2 else SymmetricPositiveDefiniteMatrices(size)
    kernel = MaternGeometricKernel(space, key=np.random.RandomState(0))
    lengthscale /= X.ndim - 1  # on matrices, its distances are half of ours
    parameters = {"nu": np.array([nu]), "lengthscale": np.array([lengthscale])}
    return functools.partial(kernel.K, parameters, X)


def compute_exact_kernel(X, Y, nu, lengthscale):
    """For rows of X and Y in pairs, by direct quadrature on a fine grid, with no table."""
    n = X.shape[1] - 1
    chord = (X - Y).astype(np.longdouble)
    separation = np.append(0, (chord[:, 1:] ** 2).sum(1) - chord[:, 0] ** 2).astype(float) / 2
    ell, r = np.log1p(separation), 2 * np.arcsinh(np.sqrt(separation / 2))
    # A Matérn kernel is a mixture of heat kernels, with a gamma weight on the time.
    u = np.zeros((1, 1)) if nu == np.inf else np.arange(-40 / nu, 6, 0.08)[:, None]
    t, log_weights = lengthscale**2 / 2 * np.exp(u), 0 if nu == np.inf else nu * (u - np.exp(u))
    excess = contour.compute_superposition((n - 1) / 2, t, ell[None], depth=40).log_excess
    log_heat = excess - (n - 1) / 2 * ell - r * r / (4 * t)
    values = np.exp(log_weights + log_heat).sum(0)
    return values[1:] / values[0]
