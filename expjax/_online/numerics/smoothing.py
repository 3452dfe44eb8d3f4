import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def smooth_rows(rows: Float[Array, "n m"], penalty: Float[Array, ""]) -> Float[Array, "n m"]:
    """The s that minimises ‖s − rows‖² + penalty · Σ ‖s[i + 1] − s[i]‖² (Whittaker's smoother).

    Each row of s is a convex combination of `rows`. Cosines diagonalise the problem.
    """
    count = len(rows)
    angles = np.pi * np.arange(count) / count
    cosines = np.cos(np.outer(angles, np.arange(count) + 0.5))
    cosines = (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(rows.dtype)
    damping = 1 + penalty * (2 - 2 * np.cos(angles[:, None])).astype(rows.dtype)
    spectrum = jnp.matmul(cosines, rows, precision="highest") / damping
    return jnp.matmul(cosines.T, spectrum, precision="highest")
