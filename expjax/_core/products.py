"""Matrix products in full precision, which an accelerator would otherwise round."""

import jax.numpy as jnp
from jaxtyping import Array

from .arrays import AnyArray


def dot(left: AnyArray, right: AnyArray) -> Array:
    return jnp.matmul(left, right, precision="highest")
