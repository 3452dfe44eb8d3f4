"""`MarkovShare`, and the priors and transitions that kernels give."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special

import expjax as ej
from tests.games import PRIOR, assert_close, get_results, insert_gaps, make_switching_game

pytestmark = pytest.mark.slow

BALL = ej.PoincareBall(3)
# Three experts close together, and one alone.
POSITIONS = np.array([[0.8, 0, 0], [0.8, 0.01, 0], [0.8, 0, 0.03], [-0.8, 0, 0]])


def test_fixed_share_is_a_special_case():
    advice, outcomes = insert_gaps(*make_switching_game(100))
    rules = ej.FixedShare(1, 0.1, PRIOR), ej.MarkovShare(1, 9 * np.eye(4) + PRIOR, PRIOR)
    traces = (ej.run(ej.AggregatingAlgorithm(ej.BrierLoss(), x), advice, outcomes) for x in rules)
    assert_close(*map(get_results, traces))


@pytest.mark.parametrize("prior", [[0.2, 0.3, 0.5], [0.5, 0, 0.5]])
def test_markov_share_equals_path_mixture_under_log_loss(prior):
    random = np.random.default_rng(0)
    advice, outcomes = random.dirichlet([1, 1], size=(6, 3)), random.integers(2, size=6)
    probabilities = np.array([[0.5, 0.5, 0], [0, 0.1, 0.9], [0.3, 0.2, 0.5]])
    forecaster = ej.AggregatingAlgorithm(ej.LogLoss(), ej.MarkovShare(1, 7 * probabilities, prior))
    if not prior[1]:
        probabilities = np.array([[1, 0, 0], [0, 0, 1], [0.3, 0, 0.7]])
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    weights = np.take(prior, paths[:, 0]) * probabilities[paths[:, :-1], paths[:, 1:]].prod(1)
    likelihood = weights @ advice[np.arange(6), paths, outcomes].prod(1)
    assert ej.run(forecaster, advice, outcomes).total_loss == pytest.approx(-np.log(likelihood))


def test_low_weight_component_preserves_relative_weights_in_float32():
    probabilities = np.kron(np.eye(2), [[0.5, 0.5], [0.1, 0.9]])
    losses = np.repeat([[0, 0, 1, 2], [1, 1, 0, 0]], [300, 560], 0).astype(np.float32)
    log_weights = np.zeros(4)
    for row in losses[:-1]:
        log_weights = special.logsumexp((log_weights - row)[:, None], 0, b=probabilities)
    weights = ej.run(ej.Allocator(ej.MarkovShare(1, probabilities)), losses).weights[-1]
    assert weights[2:].sum() > 0.5
    np.testing.assert_allclose(weights, special.softmax(log_weights), atol=1e-3)


def test_kernel_transitions_and_priors():
    kernel, r = ej.HeatKernel(BALL, 2.0), np.asarray(BALL.distance(POSITIONS[:, None], POSITIONS))
    gram = np.exp(-(r**2) / 8) / np.sinc(1j * r / np.pi).real
    moves = (gram - np.eye(4)) / (gram.sum(1, keepdims=True) - 1)
    assert_close(ej.kernel_transition(kernel, POSITIONS, 0.2), 0.8 * np.eye(4) + 0.2 * moves)
    assert_close(ej.kernel_prior(kernel, POSITIONS, POSITIONS[1]), gram[1] / gram[1].sum())
    assert ej.kernel_prior(kernel, POSITIONS)[3] == pytest.approx(0.5, abs=0.02)
    assert ej.kernel_prior(ej.HeatKernel(BALL, 1e-4), POSITIONS, POSITIONS[0])[3] > 0


def test_gradient_in_diffusion_time_matches_finite_difference():
    losses = np.random.default_rng(0).random((40, 4))

    def compute_total(t):
        transition = ej.kernel_transition(ej.HeatKernel(BALL, t), POSITIONS, 0.3)
        return ej.run(ej.Allocator(ej.MarkovShare(3, transition)), losses).total_loss

    low, high = jax.jit(jax.vmap(compute_total))(np.array([2 - 1e-5, 2 + 1e-5]))
    assert jax.jit(jax.grad(compute_total))(2.0) == pytest.approx(
        float(high - low) / 2e-5, rel=1e-6
    )


def test_tune_learns_a_cycle_and_the_result_can_be_saved(tmp_path):
    advice, outcomes = make_switching_game(400, segment_count=80)
    ring = np.eye(4) + np.roll(np.eye(4), 1, 1) + np.roll(np.eye(4), -1, 1)
    start = ej.AggregatingAlgorithm(ej.BrierLoss(), ej.MarkovShare(1, ring))
    tuned = ej.tune(start, advice, outcomes, wrt=("transition",)).forecaster
    learned = np.asarray(tuned.rule.transition)
    assert (learned[ring == 0] == 0).all()
    assert np.roll(learned, -1, 1).trace() > 2 * np.roll(learned, 1, 1).trace()

    ej.save(tmp_path / "state", tuned, ej.run(tuned, advice, outcomes).state)
    assert (ej.load(tmp_path / "state").forecaster.rule.transition == learned).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ej.MarkovShare(1, np.ones((2, 3))), "`transition` must be a square matrix"),
        (lambda: ej.MarkovShare(1, [[1, 0], [0, 0]]), "in each row at least one positive"),
        (lambda: ej.MarkovShare(1, [[2, -1], [0, 1]]), "none negative"),
        (
            lambda: ej.run(ej.Allocator(ej.MarkovShare(1, np.eye(2))), np.ones((5, 3))),
            r"`transition` has shape \(2, 2\), but there are 3 experts",
        ),
        (lambda: ej.kernel_transition(ej.HeatKernel(BALL, 1), POSITIONS, 2), "`alpha` must be"),
        (lambda: ej.kernel_prior(ej.HeatKernel(BALL, 1), POSITIONS[0]), "`positions` must have"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
