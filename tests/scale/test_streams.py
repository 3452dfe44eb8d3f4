import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import BRIER, assert_close, make_class_game


@pytest.mark.parametrize("grid", [None, {"eta": [0.5, 1]}])
def test_memory_map_chunks_of_similar_length_share_a_compilation(grid, tmp_path, caplog):
    def run_case(*game, state=None):
        forecaster = ej.AggregatingAlgorithm(BRIER)
        if grid:
            return ej.sweep(forecaster, grid, *game, state=state, save="regret")
        return ej.run(forecaster, *game, state=state)

    advice, outcomes = make_class_game(2617)
    np.save(tmp_path / "advice.npy", advice)
    memory_map, state = np.load(tmp_path / "advice.npy", mmap_mode="r"), None
    for start in (0, 1000, 2000):
        caplog.clear()
        with jax.log_compiles():
            trace = run_case(memory_map[start:][:1000], outcomes[start:][:1000], state=state)
        state = trace.state
        assert ("Compiling jit(run_" in caplog.text) == (start == 0)
    assert_close(trace.regret, np.asarray(run_case(advice, outcomes).regret)[..., 2000:])
