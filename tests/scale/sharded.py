"""Run by `test_devices.py`: alone on four devices, or as one of two processes with two each."""

import functools
import sys

import jax
import numpy as np
import pytest
from jax._src.lib import _jax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import expjax as ej
from tests.games import BRIER, assert_close, get_results, insert_gaps, make_class_game

jax.config.update("jax_enable_x64", True)
if is_single_process := len(sys.argv) == 1:
    jax.config.update("jax_num_cpu_devices", 4)
else:
    jax.config.update("jax_num_cpu_devices", 2)
    # JAX has no setting for the address that Gloo listens on.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    address = f"127.0.0.1:{sys.argv[1]}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(sys.argv[2]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )


def shard_array(array, mesh):
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


forecaster, grid = ej.AggregatingAlgorithm(BRIER), {"eta": np.geomspace(0.1, 3, 7)}
games = [make_class_game(20, seed=seed) for seed in range(8)]
games[2] = insert_gaps(*games[2])
advice, outcomes = map(np.stack, zip(*games, strict=True))
swept = ej.sweep(forecaster, grid, *games[0], save="weights")
many = ej.run_many(forecaster, advice, outcomes)
tuned = ej.tune(forecaster, advice[:5], outcomes[:5], wrt="prior", steps=5)

meshes = [jax.make_mesh((4,), ("lanes",))]
if is_single_process:
    meshes.append(jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2))
for mesh in meshes:
    actual = ej.sweep(forecaster, grid, *games[0], save="weights", mesh=mesh)
    assert_close((get_results(actual), actual.best()), (get_results(swept), swept.best()))
    actual = ej.sweep(forecaster, grid, *games[1], state=actual.state, mesh=mesh)
    assert_close(actual.state.total_loss - actual.total_loss, swept.total_loss)

    actual = ej.run_many(forecaster, advice[:5], outcomes[:5], mesh=mesh)
    assert_close(process_allgather(actual.regret, tiled=True), many.regret[:5])

    actual = ej.run_many(forecaster, shard_array(advice, mesh), shard_array(outcomes, mesh))
    assert actual.weights.addressable_shards[0].data.shape == (2, 20, 4)
    assert_close(process_allgather(actual.weights, tiled=True), many.weights)

    invalid = np.where(np.arange(8)[:, None] == 6, 9.0, outcomes)
    with pytest.raises(ValueError, match=r"In series 6: `outcomes\[0\]` is 9"):
        ej.run_many(forecaster, shard_array(advice, mesh), shard_array(invalid, mesh))

    actual = ej.tune(forecaster, advice[:5], outcomes[:5], wrt="prior", steps=5, mesh=mesh)
    assert_close(actual.values, tuned.values)


def run_case(eta, advice, outcomes):
    return get_results(ej.run(ej.AggregatingAlgorithm(BRIER, ej.Hedge(eta)), advice, outcomes))


def check_user_meshes(forecaster, delay, mesh, advice, outcomes):
    def run_series(advice, outcomes):
        trace = ej.run(forecaster, advice[0], outcomes[0], delay=delay)
        state = forecaster.init(4)
        state = forecaster.update(state, forecaster.predict(state, advice[0, 0]), outcomes[0, 0])
        many = ej.run_many(forecaster, advice[:1, :20], outcomes[:1, :20]).total_loss
        return jax.tree.map(lambda x: x[None], (get_results(trace), state.total_loss, many))

    expected = run_series(advice[None], outcomes[None])
    with jax.set_mesh(mesh):
        for function in (run_series, jax.jit(run_series)):
            assert_close(function(advice[None], outcomes[None]), expected)
    spec = PartitionSpec(mesh.axis_names)
    mapped = jax.jit(jax.shard_map(run_series, mesh=mesh, in_specs=spec, out_specs=spec))
    actual = mapped(*(shard_array(np.stack([x] * 4), mesh) for x in (advice, outcomes)))
    assert_close(jax.tree.map(lambda x: np.asarray(x)[3:], actual), expected)


def check_training_step(mesh):
    """On [batch, tokens] of logits, with the batch sharded."""
    loss = ej.LogLoss(from_logits=True, ignore_index=-100)
    forecaster, random = ej.WeightedAverage(loss, ej.Hedge(1)), np.random.default_rng(0)
    batch = (
        random.normal(size=(4, 3, 2, 20)),
        random.normal(size=(4, 3, 2)),
        random.integers(20, size=(4, 3)),
    )

    def run_step(logits, gate, labels):
        forecasts = forecaster.predict_batch(state := forecaster.init(2), logits, gate_logits=gate)
        state = forecaster.update_batch(state, forecasts, labels, reduction="mean")
        return loss(forecasts.prediction, labels).mean(), forecaster.weights(state)

    compute = jax.jit(jax.value_and_grad(run_step, (0, 1), has_aux=True))
    expected = compute(*batch)
    with jax.set_mesh(mesh):
        assert_close(compute(*(shard_array(each, mesh) for each in batch)), expected)


# Plain `vmap` over a sharded axis, with chunks that are long enough to be transposed.
if is_single_process:
    advice, outcomes = make_class_game(1600)
    batch = np.geomspace(0.1, 3, 4), np.stack([advice] * 4), np.stack([outcomes] * 4)
    expected = jax.vmap(run_case)(*batch)
    batch = [shard_array(each, meshes[0]) for each in batch]
    actual = jax.jit(jax.vmap(run_case))(*batch)
    assert_close(actual, expected)
    assert actual[0]["weights"].addressable_shards[0].data.shape == (1, 1600, 4)
    with jax.set_mesh(meshes[0]):
        actual = ej.sweep(forecaster, {"eta": batch[0]}, advice, outcomes)
    assert_close(actual.total_loss, expected[2][0])

    for mesh in meshes:
        check_user_meshes(forecaster, 0, mesh, advice, outcomes)
        check_training_step(mesh)
    check_user_meshes(ej.WeightedAverage(BRIER), 1, meshes[0], advice[:60], outcomes[:60])
print("agreed")
