"""`sparse_ewa`: its settings, its checks, and the sequence of its stages."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.alignment import copy_aligned
from ..._core.arrays import AnyArray, get_working_dtype, is_traced
from ..._core.constraints import check_constraints, positive
from ..._core.progress import show_progress
from ..._core.violations import describe_entry, raise_first_violation
from ..aggregate import AbstractAggregate
from ..convergence import warn_unless
from ..host_loops import ProgressCallback
from ..inputs import (
    build_optional_leaf,
    densify_matrix,
    validate_array,
    validate_responses,
    validate_sample_weight,
)
from ..noise import GaussianNoise, validate_noise
from .experts import (
    EXPERT_NAMES,
    Candidates,
    ExpertFit,
    Inference,
    aggregate_experts,
    build_candidates,
    fit_expert,
)
from .gibbs import sample_posterior
from .pilot import fit_pilot
from .prior import build_radius_leaf
from .refinement import refine_fit
from .result import SparseFit
from .sample import AbstractSettings, RowValues, Sample, build_sample
from .solvers import EP, Gibbs
from .summary import build_fit

_LIKELIHOODS = "gaussian", "logistic"
# Columns are screened if both dimensions exceed this, to a working set of at least half as many.
_MAX_UNSCREENED_RANK = 200
_MIN_PROGRESS_OPERATIONS = 1e9
_MAX_LISTED_COLUMNS = 10


class SparseEWA(AbstractAggregate, AbstractSettings):
    """The settings of `sparse_ewa`. Its `x`, `y`, `sample_weight` and `progress` go to `fit`.

    Choose it to pass the settings to `sweep` or `tune`.
    """

    noise: GaussianNoise | None
    temperature: Float[Array, ""] | None = positive.field()
    scale: Float[Array, ""] | None = positive.field()
    radius: Float[Array, ""] | None = positive.field()
    solver: EP | Gibbs | None = None
    guaranteed: bool = eqx.field(default=False, static=True)
    intercept: bool = eqx.field(default=True, static=True)
    standardize: bool = eqx.field(default=True, static=True)
    likelihood: str = eqx.field(default="gaussian", static=True)
    unshrunk: tuple[int, ...] = eqx.field(default=(), static=True)

    def __init__(
        self,
        noise: GaussianNoise | None = None,
        temperature: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        *,
        likelihood: str = "gaussian",
        unshrunk: Iterable[int] = (),
        guaranteed: bool = False,
        intercept: bool = True,
        standardize: bool = True,
        solver: EP | Gibbs | None = None,
    ) -> None:
        self.noise = validate_noise(noise, GaussianNoise)
        self.temperature = build_optional_leaf(positive, "temperature", temperature)
        self.scale = build_optional_leaf(positive, "scale", scale)
        self.radius = build_radius_leaf(radius)
        self.guaranteed, self.intercept = bool(guaranteed), bool(intercept)
        self.standardize, self.solver = bool(standardize), solver
        self.likelihood, self.unshrunk = likelihood, _validate_indices(unshrunk)
        if not isinstance(solver, EP | Gibbs | None):
            raise TypeError(f"`solver` must be `expjax.EP()` or `expjax.Gibbs()`, not {solver!r}.")
        if likelihood not in _LIKELIHOODS:
            raise ValueError(f"`likelihood` must be one of {_LIKELIHOODS}, but is {likelihood!r}.")
        if likelihood == "logistic" and (noise is not None or guaranteed):
            raise ValueError('`likelihood="logistic"` takes neither `noise` nor `guaranteed`.')
        if guaranteed and noise is None:
            raise ValueError(
                "`guaranteed=True` needs `noise=expjax.GaussianNoise(sigma)`. With an estimated "
                "level there is no guarantee, and at that temperature the fit collapses to zero."
            )

    def fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        /,
        sample_weight: ArrayLike | None = None,
        progress: bool = True,
    ) -> SparseFit:
        x = validate_array("x", densify_matrix("x", x), "samples", "columns")
        y = validate_responses(y, "x", len(x))
        weights = validate_sample_weight(sample_weight, len(y))
        # Integer weights count as repeated rows, so that both take the same code path.
        row_count = len(y)
        if not is_traced(weights):
            host_weights = np.asarray(weights)
            row_count = max(round(float(host_weights.sum())), np.count_nonzero(host_weights))
        self._validate_fit(x.shape[1], y, weights, int(row_count))
        x, y, origin = _subtract_origin(x, y, self.intercept, self.likelihood == "gaussian")
        # Without the solver, whose settings would recompile the other stages.
        settings = self if self.solver is None else eqx.tree_at(lambda s: s.solver, self, None)
        sample, units = build_sample(settings, x, y, weights, self._is_adaptive)

        max_steps = self._ep.most_steps + len(EXPERT_NAMES)
        max_steps += self._gibbs.most_sweeps if self._is_sampled else 0
        # A small fit waits only for compilation, which a bar cannot measure.
        is_long = self._is_sampled or x.size * min(x.shape) > _MIN_PROGRESS_OPERATIONS
        with show_progress(
            "sparse_ewa", max_steps, "steps", progress and is_long
        ) as report_progress:
            results = self._solve_sample(sample, int(row_count), report_progress)
            flags = {"is_sampled": self._is_sampled, "is_weighted": sample_weight is not None}
            fit = build_fit(settings, sample, units, *results, x, origin, **flags)
        if not is_traced(fit) and not fit.converged:
            warn_unless(False, self._describe_failure(fit))
        return fit

    def defaults(self, fit: SparseFit) -> dict[str, Array]:
        return super().defaults(fit) | {"scale": fit.scale}

    @property
    def _is_sampled(self) -> bool:
        return isinstance(self.solver, Gibbs) or self.radius is not None

    @property
    def _is_adaptive(self) -> bool:
        """Whether no setting names one posterior."""
        is_unset = self.temperature is None and self.scale is None
        return is_unset and not self.guaranteed and not self._is_sampled

    @property
    def _ep(self) -> EP:
        return self.solver if isinstance(self.solver, EP) else EP()

    @property
    def _gibbs(self) -> Gibbs:
        return self.solver if isinstance(self.solver, Gibbs) else Gibbs()

    def _validate_fit(
        self, column_count: int, y: AnyArray, weights: AnyArray, row_count: int
    ) -> None:
        check_constraints(self)
        if self.radius is not None and isinstance(self.solver, EP):
            raise ValueError("`EP` cannot keep to a `radius`. Leave `solver` out, or use `Gibbs`.")
        if self._is_sampled and (self.unshrunk or self.likelihood == "logistic"):
            raise ValueError(
                '`Gibbs` and `radius` support neither `unshrunk` nor `likelihood="logistic"`.'
            )
        if any(not -column_count <= index < column_count for index in self.unshrunk):
            raise ValueError(f"`unshrunk` is {self.unshrunk}, but `x` has {column_count} columns.")
        if self.likelihood == "logistic":
            violations = {'it must be 0 or 1 for `likelihood="logistic"`': (y != 0) & (y != 1)}
            raise_first_violation(violations, lambda index: describe_entry("y", y, index))
            if not is_traced((y, weights)) and not np.ptp(np.asarray(y)[np.asarray(weights) > 0]):
                raise ValueError("`y` has only 1 class with a positive weight, but needs 0 and 1.")
        elif self.noise is None and row_count <= self.intercept:
            raise ValueError("With 1 sample the noise level cannot be estimated: give `noise`.")
        if self.unshrunk and row_count <= len(self.unshrunk) + self.intercept:
            raise ValueError(
                f"`unshrunk` has {len(self.unshrunk)} columns, too many for {row_count} rows."
            )

    def _solve_sample(
        self, sample: Sample, row_count: int, report_progress: ProgressCallback
    ) -> tuple[Candidates, Inference, RowValues]:
        column_count = sample.x.shape[1]
        rank = min(row_count, column_count)
        leader_count = max(_MAX_UNSCREENED_RANK // 2, 2 ** int(math.log2(rank)) // 4)
        # Screening relies on the narrow default prior.
        is_screened = self._is_adaptive and rank > _MAX_UNSCREENED_RANK
        size = leader_count + 2 * len(self.unshrunk) if is_screened else column_count
        is_robust = self._is_adaptive and self.noise is None and not sample.is_logistic
        is_precise = sample.x.dtype == np.float64 and not sample.is_logistic
        tolerance = self._ep.tolerance or (1e-5 if is_precise else 1e-3)
        pilot = fit_pilot(
            *(sample, min(size, column_count), is_robust),
            *(tolerance, self._ep.most_steps, report_progress),
        )
        candidates, fits = build_candidates(sample, pilot, leader_count), []
        if self._is_sampled:
            gibbs, system = self._gibbs, candidates.system
            posterior = sample_posterior(
                *(system.problem, candidates.posterior, gibbs.key, gibbs.most_sweeps),
                *((gibbs.chains, gibbs.draws), report_progress),
            )
            candidates = candidates._replace(posterior=posterior)
            fits.append(ExpertFit.from_posterior(system, posterior))
        else:
            for expert in candidates.experts[: None if self._is_adaptive else 1]:
                fit = fit_expert(sample, pilot.responses, candidates, expert)
                fits.append(jax.block_until_ready(fit))
                report_progress(1)
            if not self._is_adaptive and not sample.is_logistic:
                fits = [refine_fit(candidates, pilot.sites, fits[0], tolerance)]
        inference = aggregate_experts(sample, pilot.responses, candidates, fits)
        return candidates, inference, pilot.responses.precisions

    def _describe_failure(self, fit: SparseFit) -> str:
        if not self._is_sampled and fit.steps < self._ep.most_steps:
            return (
                f"`sparse_ewa` did not converge: its fit was still changing after {fit.steps} "
                "steps, and the last one is returned. Try another `scale`."
            )
        indices = np.flatnonzero(fit.unconverged_columns)
        listed = ", ".join(map(str, indices[:_MAX_LISTED_COLUMNS]))
        columns = f" {len(indices)} coefficients are affected, first columns {listed}."
        solver = "Gibbs(most_sweeps" if self._is_sampled else "EP(most_steps"
        return (
            f"`sparse_ewa` did not converge in {fit.steps} steps.{columns if listed else ''} "
            f"Raise the limit with `solver=expjax.{solver}=...)`, or raise `temperature`."
        )


def _validate_indices(unshrunk: Any) -> tuple[int, ...]:
    indices = np.atleast_1d(unshrunk if np.ndim(unshrunk) == 0 else list(unshrunk)).tolist()
    if any(isinstance(each, bool) or not isinstance(each, numbers.Integral) for each in indices):
        raise ValueError(f"`unshrunk` must hold integer column indices, but is {unshrunk!r}.")
    return tuple(sorted(set(indices)))


def _subtract_origin(
    x: AnyArray, y: AnyArray, intercept: bool, is_y_shifted: bool
) -> tuple[Array, AnyArray, tuple[np.ndarray, np.ndarray]]:
    """In 32-bit mode, subtract the first row from float64 data, so that an offset is harmless."""
    dtype = get_working_dtype(x, y)
    origin = np.zeros(x.shape[1], dtype), np.zeros((), dtype)
    if intercept and not is_traced((x, y)) and dtype.itemsize < max(x.itemsize, y.itemsize):
        origin = np.asarray(x[0], dtype), np.asarray(y[0] if is_y_shifted else 0, dtype)
        x, y = np.asarray(x) - origin[0], np.asarray(y) - origin[1]
    return jnp.asarray(copy_aligned(x), dtype), y, origin


def sparse_ewa(
    x: ArrayLike,
    y: ArrayLike,
    noise: GaussianNoise | None = None,
    temperature: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    radius: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    likelihood: str = "gaussian",
    unshrunk: Iterable[int] = (),
    guaranteed: bool = False,
    intercept: bool = True,
    standardize: bool = True,
    solver: EP | Gibbs | None = None,
    progress: bool = True,
) -> SparseFit:
    """Sparse linear or logistic regression by exponential weighting.

    By default it aggregates a sparse prior with denser ones, and downweights outliers. With a
    `temperature`, `scale`, `radius`, `guaranteed` or `Gibbs`, it is the mean of the one posterior
    exp(−|y − Xλ|²/temperature) · Π (1 + |λ_j|/scale)⁻⁴.

    Choose it when few of many columns matter, and you want intervals without cross-validation.

    Args:
        x: `[samples, columns]`. A SciPy sparse matrix is converted to a dense one.
        y: `[samples]`.
        noise: `GaussianNoise(sigma)`. By default the level is estimated along with the fit.
        temperature: β, in units of y².
        scale: τ. With `standardize`, it and `radius` are in units of y, for columns of size one.
        radius: L₀, a limit on the coefficients' Euclidean length. It needs the Gibbs solver.
        sample_weight: `[samples]`: frequencies, so that an integer weight equals repeated rows.
            Positive weights with a mean below 1 are rescaled to a mean of 1.
        likelihood: "gaussian", or "logistic" for `y` of 0 and 1.
        unshrunk: The indices of columns that get a flat prior, such as a treatment or controls.
        guaranteed: Take the defaults that have a sparsity oracle inequality, β = 4σ² and
            τ = 4σ/√tr XᵀX. It needs `noise`.
        intercept: Whether to fit one. It is not shrunk.
        standardize: Whether to scale each column to a common size, so that its unit does not
            matter. `coef` is in the original units either way.
        solver: `EP()`, the default, or `Gibbs(key)`.
        progress: Whether a long fit shows a progress bar.

    Examples:
        >>> import numpy as np
        >>> import expjax as ej
        >>> random = np.random.default_rng(0)
        >>> x = random.normal(size=(100, 200))
        >>> y = 2 * x[:, 3] - x[:, 7] + 0.3 * random.normal(size=100)
        >>> np.flatnonzero(ej.sparse_ewa(x, y).select_columns(0.05)).tolist()
        [3, 7]
    """
    return SparseEWA(
        *(noise, temperature, scale, radius),
        likelihood=likelihood,
        unshrunk=unshrunk,
        guaranteed=guaranteed,
        intercept=intercept,
        standardize=standardize,
        solver=solver,
    ).fit(x, y, sample_weight, progress)
