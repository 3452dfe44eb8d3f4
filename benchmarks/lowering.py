"""Sequential steps for each round, counted in the code that is lowered for a GPU. It needs none."""

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

import expjax as ej

from .timing import print_table

SHARING = ej.WeightedAverage(ej.SquareLoss(), ej.FixedShare(0.5, 0.01))
DEFAULT = ej.WeightedAverage(ej.SquareLoss())


def count_steps(jaxpr, platform):
    """The iterations of innermost loops on the longest branch, and those that hold a branch."""
    steps = branches = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name == "fused_scan":
            name, params = "scan", params["loop"]._asdict()
        inner = list(jaxprs_in_params(params))
        if platforms := params.get("branches_platforms"):
            index = next(i for i, each in enumerate(platforms) if each is None or platform in each)
            name, inner = "call", [inner[index]]
        if name == "while":
            raise ValueError("The length of a `while` loop cannot be counted.")
        counts = [count_steps(each, platform) for each in inner]
        own_steps, own_branches = (max(each) for each in zip((0, 0), *counts, strict=True))
        length = params["length"] if name == "scan" else 1
        steps += length * max(own_steps, name == "scan")
        branches += length * (own_branches + (name == "cond"))
    return steps, branches


def trace_game(function, *shape):
    advice, outcomes = (jax.ShapeDtypeStruct(each, jnp.float32) for each in (shape, shape[:-1]))
    return jax.jit(function).trace(advice, outcomes)


def run_sweep(advice, outcomes):
    grid = {"eta": jnp.geomspace(0.01, 1, 30), "alpha": jnp.geomspace(1e-3, 0.3, 30)}
    return ej.sweep(SHARING, grid, advice, outcomes).total_loss


def run_panel(advice, outcomes):
    return ej.run_many(DEFAULT, advice, outcomes, save="predictions").predictions


def run_batches(advice, outcomes):
    return ej.run(DEFAULT, advice, outcomes, blocks=1500, reduction="mean").predictions


# The function, the advice's shape, and the number of rounds or batches.
CASES = {
    "`sweep` of `FixedShare`, 900 settings × 700,000 rounds": (run_sweep, (700_000, 12), 700_000),
    "`run_many`, 1,500 series × 50,000 rounds": (run_panel, (1500, 50_000, 10), 50_000),
    "`run`, 2,000 batches of 1,500 rows": (run_batches, (3_000_000, 10), 2000),
}


def print_report():
    def build_row(name):
        function, shape, count = CASES[name]
        traced = trace_game(function, *shape)
        traced.lower(lowering_platforms=("cuda",))
        (steps, branches), (cpu_steps, _) = (count_steps(traced.jaxpr, x) for x in ("cuda", "cpu"))
        return {
            "Job": name,
            "Steps for CUDA": f"{steps / count:.3f}",
            "Branches for CUDA": f"{branches / count:.2g}",
            "Steps for the CPU": f"{cpu_steps / count:,.1f}",
        }

    print_table("For each round or batch", map(build_row, CASES))
