import jax.numpy as jnp
import numpy as np

from expjax._online.numerics.roots import find_decreasing_root
from tests.games import assert_close


def test_bisection_converges_where_newton_diverges():
    roots, ends = jnp.array([-40.0, 0.3, 25.0]), jnp.full(3, 100.0)
    assert_close(
        find_decreasing_root(lambda x: jnp.arctan(roots - x), 0, -ends, ends, 1e-12), roots
    )


def test_no_root_gives_nan():
    assert np.isnan(
        find_decreasing_root(lambda x: 5 - x, 0, jnp.zeros(1), jnp.ones(1), 1e-12)
    ).all()
