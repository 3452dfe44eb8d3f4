import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import expjax as ej

from ..games import assert_close


@jax.jit(static_argnames="run_count")
def run_bandit(bandit, means, run_count, is_random=True):
    """The pseudo-regret of each run against each arm, and the final states."""

    def run_round(state, row):
        (action_key, loss_key), means = jax.random.split(row[0]), row[1]
        action, probabilities = bandit.sample_action(state, action_key)
        sample = jax.random.bernoulli(loss_key, means[action]).astype(float)
        state = bandit.update(state, action, jnp.where(is_random, sample, means[action]))
        return state, probabilities @ means - means

    def run_once(key):
        rows = jax.random.split(key, len(means)), means
        state, regrets = jax.lax.scan(run_round, bandit.init(means.shape[1]), rows)
        return regrets.sum(0), state

    return jax.vmap(run_once)(jax.random.split(jax.random.key(0), run_count))


@pytest.mark.slow
def test_pseudo_regret_is_bounded_on_bernoulli_arms():
    means = np.tile(np.where(np.arange(8) == 5, 0.3, 0.5), (20_000, 1))
    regrets, _ = run_bandit(ej.Bandit(), means, 16)
    assert regrets[:, 5].mean() < 300


@pytest.mark.slow
@pytest.mark.parametrize("rule", [ej.TsallisINF(), ej.Exp3IX()])
def test_bound_holds_on_adversarial_losses(rule):
    """Each arm in turn is the only good one, for ever longer. Following the leader fails here."""
    phases = np.log2(np.arange(1, 20_001)).astype(int) % 3
    losses = 1.0 * (phases[:, None] != np.arange(3))
    for exploration in 0, 0.05:
        bandit = ej.Bandit(rule, exploration=exploration)
        regrets, states = run_bandit(bandit, losses, 8, False)
        bound = jax.vmap(bandit.guarantee)(states).regret[0]
        assert regrets.mean(0).max() <= bound < (losses.mean(1) - losses.T).sum(1).max()


@pytest.mark.parametrize("n_arms", [3, pytest.param(5000, marks=pytest.mark.slow)])
def test_probabilities_follow_the_formulas(n_arms):
    random = np.random.default_rng(0)
    for rule in ej.TsallisINF(), ej.Exp3IX():
        bandit = ej.Bandit(rule, low=-1, high=3, exploration=0.1)
        state, totals = bandit.init(n_arms), np.zeros(n_arms)
        for t in range(1, 20):
            rate = np.sqrt(np.log(n_arms) / (n_arms * t))
            if isinstance(rule, ej.TsallisINF):
                bracket = totals.min() - np.sqrt(t) * np.array([2 * n_arms, 0.5])
                x = brentq(lambda x, t, L: (t / (L - x) ** 2).sum() - 1, *bracket, (t, totals))
                weights, offset = t / (totals - x) ** 2, 0
            else:
                weights, offset = np.exp(-rate * totals), rate / 2
            expected = 0.9 * weights / weights.sum() + 0.1 / n_arms
            actions, probabilities = bandit.sample_action(state, jax.random.key(t), (n_arms,))
            np.testing.assert_allclose(probabilities, expected, 1e-9)
            actions, losses = np.asarray(actions), random.uniform(-1, 3, n_arms)
            state = bandit.update(state, actions, losses)
            np.add.at(totals, actions, (losses + 1) / 4 / (expected[actions] + offset) / n_arms)


@pytest.mark.slow
def test_invalid_loss_is_rejected_and_missing_loss_is_skipped():
    bandit = ej.Bandit()
    state = bandit.update(bandit.init(3), 1, 0.5)
    for action, loss, message in (3, 0.5, "index of an arm"), (0, 1.5, "`loss` is 1.5.*clip"):
        with pytest.raises(ValueError, match=message):
            bandit.update(state, action, loss)
        invalid = jax.jit(bandit.update)(state, action, loss)
        assert np.isnan(bandit.weights(invalid)).all()
    skipped = bandit.update(state, 1, np.nan)
    assert_close(bandit.weights(skipped), bandit.weights(state), 0)
    assert bandit.guarantee(state).holds
    assert not bandit.guarantee(skipped).holds
    assert not ej.Bandit(high=2).guarantee(state).holds
