import json

import equinox as eqx
import jax
import numpy as np
import pytest

import expjax as ej
from expjax.tables import FileError
from expjax.tables.storage.registry import CLASSES_BY_NAME
from tests.games import BRIER, FORECASTERS, PRIOR, assert_close, make_class_game

OTHERS = {
    "ridge": ej.OnlineRidge(1, forget=0.1),
    "levels": ej.WeightedAverage(ej.PinballLoss([0.1, 0.9]), smoothing=2),
    "crps": ej.AggregatingAlgorithm(ej.CRPSLoss([0, 1, 3])),
    "allocator": ej.Allocator(ej.Hedge(1), greatest=2),
}


@pytest.mark.parametrize("name", [*FORECASTERS, *OTHERS])
def test_any_forecaster_and_state_round_trip(name, tmp_path):
    forecaster, random = OTHERS.get(name) or FORECASTERS[name](0.8, PRIOR), np.random.default_rng(0)
    blank = jax.eval_shape(lambda: forecaster.init(4))
    state = jax.tree.map(
        lambda x: (9 * random.random(x.shape) + np.zeros(())).astype(x.dtype), blank
    )
    ej.save(tmp_path / "state", forecaster, state, {"experts": ["a"]}, {"mine": np.arange(3)})
    with jax.enable_x64(False):
        saved = ej.load(tmp_path / "state")
    assert jax.tree.structure(saved[:2]) == jax.tree.structure((forecaster, state))
    assert_close(saved[:2], (forecaster, state), 0)
    assert saved.info == {"experts": ["a"]} and saved.arrays["mine"].tolist() == [0, 1, 2]
    with np.load(tmp_path / "state") as plain:
        assert json.loads(plain["meta.json"])["expjax"] == 2


def test_run_resumes_from_a_file(tmp_path):
    forecaster, (advice, outcomes) = ej.WeightedAverage(BRIER), make_class_game(30)
    ej.save(
        tmp_path / "s", forecaster, ej.run(forecaster, advice[:20], outcomes[:20], delay=1).state
    )
    loaded, state, *_ = ej.load(tmp_path / "s")
    rest = ej.run(loaded, advice[20:], outcomes[20:], state=state, delay=1)
    assert_close(rest.predictions, ej.run(forecaster, advice, outcomes, delay=1).predictions[20:])
    with pytest.raises(ValueError, match="not one of this forecaster's"):
        ej.save(tmp_path / "s", ej.AggregatingAlgorithm(BRIER), state)


def test_user_function_requires_the_like_argument(tmp_path):
    class Scaled(eqx.Module):
        scale: jax.Array

        def __call__(self, prediction, outcome):
            return self.scale * (prediction - outcome) ** 2

    def build_forecaster(value):
        return ej.WeightedAverage(ej.FunctionLoss(Scaled(np.array(value))), ej.Hedge(value))

    ej.save(tmp_path / "s", build_forecaster(2.0), build_forecaster(2.0).init(3))
    with pytest.raises(FileError, match="`like=`"):
        ej.load(tmp_path / "s")
    with pytest.raises(FileError, match="that of `like` is a AggregatingAlgorithm"):
        ej.load(tmp_path / "s", ej.AggregatingAlgorithm(BRIER))
    loaded = ej.load(tmp_path / "s", build_forecaster(5.0)).forecaster
    assert (loaded.loss(0.0, 1.0), loaded.rule.eta) == (2, 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_narrow_dtypes_load_as_saved(dtype, tmp_path):
    array = jax.numpy.array([[1.5, -3], [0, 2]], dtype)
    forecaster = ej.WeightedAverage(BRIER)
    ej.save(tmp_path / "s", forecaster, forecaster.init(2), arrays={"a": array.T, "b": array[0, 0]})
    arrays = ej.load(tmp_path / "s").arrays
    assert arrays["a"].dtype == arrays["b"].dtype == dtype
    assert_close(arrays, {"a": array.T, "b": array[0, 0]}, 0)


def test_registry_holds_every_builtin_forecaster_rule_and_loss():
    bases = ej.AbstractForecaster, ej.AbstractRule, ej.AbstractLoss
    exported = [getattr(ej, name) for name in ej.__all__ if not name.startswith("Abstract")]
    classes = {each for each in exported if isinstance(each, type) and issubclass(each, bases)}
    assert len(classes) > 30 and classes <= set(CLASSES_BY_NAME.values())
