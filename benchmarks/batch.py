"""The time of `ewa`, beside the same weights and risk estimate in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

import expjax as ej

from .timing import format_speedups, print_table, time_warm_calls

NOISE = ej.GaussianNoise(1.0)


def compute_sure_in_numpy(members, responses, temperatures):
    """By matrix products, which are fastest but cancel in float32. One argument has many rows."""
    squares = np.einsum("ij,ij->j", members, members)
    weights = softmax((2 * responses @ members - squares) / temperatures[:, None], axis=1)
    fitted = weights @ members.T
    spread = weights @ squares - (fitted**2).sum(1)
    return ((responses - fitted) ** 2).sum(1) - len(members) + 4 * spread / temperatures


def time_shape(samples, count, n_responses, n_temperatures):
    random = np.random.default_rng(0)
    members = 0.1 * random.normal(size=(samples, count))
    responses = random.normal(size=(n_responses, samples))
    temperatures = np.geomspace(4, 64, n_temperatures)

    def compute_sure(members, y, temperature):
        return ej.ewa(members, y, NOISE, temperature).sure

    if n_responses > 1:
        arguments, call = (responses, 4.0), jax.jit(jax.vmap(compute_sure, (None, 0, None)))
    elif n_temperatures > 1:
        arguments, call = (
            (responses[0], temperatures),
            jax.jit(jax.vmap(compute_sure, (None, None, 0))),
        )
    else:
        arguments, call = (responses[0], 4.0), compute_sure
    on_device = jnp.asarray(members)
    calls = {
        "NumPy": lambda: compute_sure_in_numpy(members, responses, temperatures),
        "`ewa`, JAX arrays": lambda: call(on_device, *arguments),
        "`ewa`, NumPy arrays": lambda: call(members, *arguments),
    }
    np.testing.assert_allclose(np.ravel(call(members, *arguments)), calls["NumPy"](), atol=1e-6)
    return {
        "n × M": f"{samples:,} × {count:,}",
        "responses × temperatures": f"{n_responses} × {n_temperatures}",
        **format_speedups(time_warm_calls(calls, 3, 3), "NumPy"),
    }


def print_report():
    shapes = [(100, 50, 1, 1), (2000, 5000, 1, 1), (2000, 5000, 1, 64), (500, 1000, 256, 1)]
    print_table("Milliseconds for `ewa`", [time_shape(*shape) for shape in shapes])
