"""Code for accelerators, which needs no device."""

import jax
import numpy as np
import pytest

from benchmarks import lowering
from benchmarks.features import FEATURES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", lowering.CASES)
def test_a_round_takes_one_step_and_no_branch(name):
    function, shape, count = lowering.CASES[name]
    steps, branches = lowering.count_steps(lowering.trace_game(function, *shape).jaxpr, "cuda")
    assert count <= steps <= 1.1 * count
    assert branches == 0


def test_step_count_is_higher_for_the_cpu_plan():
    function, shape, count = lowering.CASES["`run_many`, 1,500 series × 50,000 rounds"]
    steps, _ = lowering.count_steps(lowering.trace_game(function, *shape).jaxpr, "cpu")
    assert steps > 5 * count


@pytest.mark.parametrize("name", [name for name, each in FEATURES.items() if each.traceable])
def test_every_feature_lowers(name):
    size, make_data, call, *_ = FEATURES[name]
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        arguments = jax.tree.map(np.asarray, make_data(size // 10))
        traced = jax.jit(call).trace(*arguments)
        for platform in "cuda", "tpu":
            assert "stablehlo" in traced.lower(lowering_platforms=(platform,)).as_text()
