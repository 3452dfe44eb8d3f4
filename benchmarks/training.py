"""The aggregation layer of a language model, beside a hand-written mixture.

Both give the mixture's mean loss, its gradients in the logits and the gate, and new log weights.
"""

import jax
import jax.numpy as jnp

import expjax as ej

from .timing import format_milliseconds, print_table, time_warm_calls

SHAPES = [(32, 512, 4, 8000), (7, 300, 3, 1001)]
LOSS = ej.LogLoss(from_logits=True, ignore_index=-100)
FORECASTER = ej.WeightedAverage(LOSS, ej.Hedge(1.0))


def run_layer(logits, gate, labels, state):
    forecasts = FORECASTER.predict_batch(state, logits, gate_logits=gate)
    state = FORECASTER.update_batch(state, forecasts, labels, reduction="mean")
    return LOSS(forecasts.prediction, labels).mean(), state


def run_plain_mixture(logits, gate, labels, log_weights):
    logs = jax.nn.log_softmax(logits.astype(jnp.float32))
    mixture = jax.nn.logsumexp(jax.nn.log_softmax(log_weights + gate)[..., None] + logs, -2)
    expert_logs = jnp.take_along_axis(logs, labels[..., None, None], -1)[..., 0]
    loss = -jnp.take_along_axis(mixture, labels[..., None], -1).mean()
    return loss, log_weights + expert_logs.mean((0, 1))


def compare_layers(shape, dtype):
    keys, n_experts = jax.random.split(jax.random.key(0), 3), shape[2]
    logits = jax.lax.map(
        lambda key: jax.random.normal(key, shape[1:]).astype(dtype),
        jax.random.split(keys[0], shape[0]),
    )
    gate = jax.random.normal(keys[1], shape[:-1])
    labels = jax.random.randint(keys[2], shape[:2], 0, shape[-1])
    calls, sizes, losses = {}, {}, []
    for function, state in (
        (run_plain_mixture, jnp.zeros(n_experts)),
        (run_layer, FORECASTER.init(n_experts)),
    ):
        arguments = logits, gate, labels, state
        lowered = jax.jit(jax.value_and_grad(function, (0, 1), has_aux=True)).lower(*arguments)
        assert "callback" not in lowered.as_text()
        compiled = lowered.compile()
        memory = compiled.memory_analysis()
        sizes[function] = sum(
            getattr(memory, f"{x}_size_in_bytes") for x in ("temp", "argument", "output")
        )
        calls[function] = lambda call=compiled, arguments=arguments: call(*arguments)
        losses.append(float(calls[function]()[0][0]))
    assert abs(losses[0] - losses[1]) < 1e-4 * losses[0]
    plain, layer = time_warm_calls(calls, turn_count=1, repeat_count=2).values()
    plain_size, layer_size = sizes.values()
    return {
        "Batch × tokens × experts × classes": " × ".join(f"{size:,}" for size in shape),
        "Logits": dtype,
        "Hand-written, ms": format_milliseconds(plain),
        "expjax, ms": f"{format_milliseconds(layer)} ({layer / plain:.2f})",
        "Hand-written, MB": f"{plain_size / 1e6:,.0f}",
        "expjax, MB": f"{layer_size / 1e6:,.0f} ({layer_size / plain_size:.2f})",
    }


def print_report():
    with jax.enable_x64(False):
        rows = (
            compare_layers(shape, dtype) for shape in SHAPES for dtype in ("float32", "bfloat16")
        )
        print_table("A gated mixture of logits, forward and backward", rows)
