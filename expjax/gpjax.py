"""expjax's kernels as GPJax kernels, with trainable, constrained hyperparameters."""

import importlib.util

if importlib.util.find_spec("gpjax") is None:
    raise ImportError("`expjax.gpjax` needs GPJax: install `expjax[gpjax]`.")

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import lineax
import paramax
from gpjax.kernels import AbstractKernel as AbstractGPJaxKernel
from gpjax.kernels.computations import AbstractKernelComputation
from gpjax.parameters import PositiveReal, val
from jaxtyping import Array, ArrayLike

from ._core.constraints import check_constraints, positive
from ._core.hyperparameters import list_hyperparameters, replace_leaves
from ._core.violations import validate_type
from ._geometry.kernels.base import AbstractKernel

__all__ = ["WrappedKernel", "wrap_kernel"]


class _GramComputation(AbstractKernelComputation):
    def _gram(self, kernel: Any, x: Any) -> Array:
        return kernel._compute_covariance(x, None)

    def _cross_covariance(self, kernel: Any, x: Any, y: Any) -> Array:
        return kernel._compute_covariance(x, y)

    def _diagonal(self, kernel: Any, inputs: Any) -> lineax.AbstractLinearOperator:
        inner = kernel.build_kernel()
        diagonal = inner.compute_diagonal(kernel._convert_inputs(inner, inputs))
        operator = lineax.DiagonalLinearOperator(kernel._apply_variance(diagonal))
        return lineax.TaggedLinearOperator(operator, lineax.positive_semidefinite_tag)


class WrappedKernel(AbstractGPJaxKernel):
    """The GPJax kernel that `wrap_kernel` returns: `variance` times an expjax kernel.

    Attributes:
        variance: A `PositiveReal`.
        hyperparameters: A `PositiveReal` for each name, such as "t" or "lengthscale". It holds the
            distance from the constraint's bound, so for "nu" it is ν − 0.01.
    """

    variance: Any = eqx.field(kw_only=True)
    hyperparameters: dict[str, Any] = eqx.field(kw_only=True)
    _initial: Any = eqx.field(kw_only=True, repr=False)

    def __init__(
        self, kernel: AbstractKernel, variance: ArrayLike, active_dims: list[int] | slice | None
    ) -> None:
        check_constraints(validate_type("kernel", kernel, AbstractKernel, "HeatKernel(space, 1.0)"))
        self.variance = PositiveReal(positive.leaf("variance", variance))
        # Each constraint's free coordinate is the logarithm of the distance from its bound.
        self.hyperparameters = {
            each.name: PositiveReal(jnp.exp(each.constraint.to_free(each.value)))
            for each in list_hyperparameters(kernel)
        }
        self._initial = paramax.non_trainable(kernel)
        super().__init__(active_dims=active_dims, compute_engine=_GramComputation())

    def __call__(self, x: Any, y: Any) -> Array:
        return self._compute_covariance(x, y)

    def build_kernel(self) -> AbstractKernel:
        """Returns the expjax kernel at the current hyperparameters, without `variance`."""
        kernel, values = paramax.unwrap(self._initial), {}
        for name, path, constraint, initial in list_hyperparameters(kernel):
            values[path] = constraint.from_free(jnp.log(val(self.hyperparameters[name])), initial)
        return replace_leaves(kernel, values)

    def _compute_covariance(self, x: Any, y: Any) -> Array:
        kernel = self.build_kernel()
        columns = None if y is None else self._convert_inputs(kernel, y)
        return self._apply_variance(kernel(self._convert_inputs(kernel, x), columns))

    def _apply_variance(self, values: Array) -> Array:
        return val(self.variance).astype(values.dtype) * values

    def _convert_inputs(self, kernel: AbstractKernel, inputs: Any) -> Array:
        inputs, shape = self.slice_input(inputs), kernel.space.point_shape
        if inputs.shape[-1] != math.prod(shape):
            raise ValueError(
                f"A point of {kernel.space.name} takes {math.prod(shape)} columns, but the inputs "
                f"have {inputs.shape[-1]}. Flatten matrices, or give `active_dims`."
            )
        points = inputs.reshape(*inputs.shape[:-1], *shape)
        if "variable_curvature" not in self.hyperparameters:
            return points
        # The points keep their tangent coordinates at the origin while the curvature changes.
        space: Any = paramax.unwrap(self._initial).space
        points = space._validate_point("inputs", *space._convert_points(inputs=points))
        listed, batch = space._flatten_batch(points)
        coordinates = space._convert_to_coordinates(space.origin.astype(points.dtype), listed)
        return kernel.space.from_tangent(coordinates.reshape(*batch, space.dimension))


def wrap_kernel(
    kernel: AbstractKernel,
    *,
    variance: ArrayLike = 1.0,
    active_dims: list[int] | slice | None = None,
) -> WrappedKernel:
    """Wraps an expjax kernel, so that `gpjax.fit` trains its constrained hyperparameters.

    Choose it for Gaussian process models with predictive variances or other likelihoods. For point
    predictions without a training loop, use `heat_ewa`.

    An input row is one point. A matrix is flattened, as by `X.reshape(len(X), -1)`. A curvature
    that was given as an array is trained too: the inputs remain points of the initial space, and
    keep their tangent coordinates at the origin.

    Args:
        kernel: Such as `MaternKernel(Hyperbolic(3), 1.5, 1.0)`. Its values are the initial ones.
        variance: The initial value of k(x, x).
        active_dims: The columns of the inputs that hold the point. By default, all of them.

    Examples:
        >>> import expjax as ej
        >>> from expjax.gpjax import wrap_kernel
        >>> space = ej.Hyperbolic(3)
        >>> X = space.from_tangent([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0]])
        >>> kernel = wrap_kernel(ej.HeatKernel(space, t=1.0), variance=2.0)
        >>> [round(float(x), 3) for x in kernel.gram(X).as_matrix()[0]]
        [2.0, 1.325]
    """
    return WrappedKernel(kernel, variance, active_dims)
