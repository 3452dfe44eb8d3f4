"""Each inequality against the risk itself, found exactly or by seeded simulation."""

import itertools

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import expjax as ej
from expjax import bounds

N, M = 12, 6
TRUTH = np.cos(np.arange(N))
MEMBERS = TRUTH[:, None] + np.random.default_rng(0).normal(size=(N, M)) * np.linspace(0.2, 1.5, M)
ERRORS = ((MEMBERS - TRUTH[:, None]) ** 2).sum(0)
# For logistic errors of scale s, E exp(|ξ|/2s) = 1 + π/2.
LAWS = {
    "gaussian": (ej.GaussianNoise(0.5), stats.norm(0, 0.5)),
    "laplace": (ej.LaplaceNoise(0.5), stats.laplace(0, 0.5 / 2**0.5)),
    "bounded": (ej.BoundedNoise(0.8), stats.uniform(-0.8, 1.6)),
    "symmetric": (ej.SymmetricNoise(0.4, 1, 1 + np.pi / 2), stats.logistic(0, 0.2)),
}


def compute_squared_errors(members, truth, errors, temperature):
    """Of the aggregate, for each row of `errors`, by the definition."""
    losses = ((members[None] - (truth + errors)[:, :, None]) ** 2).sum(1)
    return ((softmax(-losses / float(temperature), axis=1) @ members.T - truth) ** 2).sum(1)


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("name", LAWS)
@pytest.mark.slow
def test_theorems_1_and_2_in_simulation(name, paper):
    (noise, law), extent = LAWS[name], ej.Extent.of(MEMBERS, TRUTH)
    beta = float(noise.paper_temperature(extent) if paper else noise.least_temperature(extent))
    risk = compute_squared_errors(MEMBERS, TRUTH, law.rvs((5000, N), random_state=1), beta).mean()
    best = bounds.pac_bayes(MEMBERS, TRUTH, noise, paper=paper).risk
    selection = bounds.model_selection(MEMBERS, TRUTH, noise, paper=paper).risk
    assert risk <= best <= selection

    price, tail = beta * (N / (N + 1) if paper else 1), noise.tail_term(extent, paper)
    assert best == pytest.approx(tail - price * logsumexp(-ERRORS / price, b=1 / M))
    assert selection == pytest.approx(tail + ERRORS.min() + price * np.log(M))
    assert bounds.pac_bayes(MEMBERS, TRUTH, noise, 0.99 * beta, paper=paper).risk == np.inf


@hypothesis.given(st.integers(0, 1000))
def test_no_comparator_beats_the_closed_form(seed):
    prior, p = np.random.default_rng(seed).dirichlet(np.ones(M), 2)
    arguments = MEMBERS, TRUTH, ej.GaussianNoise(1), 5.0, prior
    given = bounds.pac_bayes(*arguments, comparator=p).risk
    assert given == pytest.approx(p @ ERRORS + 5 * stats.entropy(p, prior))
    assert bounds.pac_bayes(*arguments).risk <= given


def test_the_papers_temperatures():
    extent = ej.Extent(10, diameter=3.0, height=20.0, distance=2.0)
    assert ej.GaussianNoise(2).paper_temperature(extent) == pytest.approx(4.2 * 4 + 8)
    assert ej.LaplaceNoise(20).paper_temperature(extent) == pytest.approx(8.4 * 400 + 8)
    assert ej.LaplaceNoise(2).paper_temperature(extent) == pytest.approx(4.4 * 2 * 20)
    assert ej.BoundedNoise(2).paper_temperature(extent) == pytest.approx(4.4 * (4 + 2) + 8)


def test_theorem_3_and_corollary_1_are_false_as_printed():
    """Errors of ±1, and two spikes at the first point, so that only the first error matters."""
    n = 1000
    members, truth, errors = np.zeros((n, 2)), np.zeros(n), np.ones((2, n))
    members[0], errors[1] = [20, -21], -1
    printed = 4 * (1 + 1 / n) + 2 * 0.441
    risk = compute_squared_errors(members, truth, errors, printed).mean()
    # With α = 1, the printed remainder of Theorem 3 is zero, so both claim this.
    claimed = 400 + printed * np.log(2) * n / (n + 1)
    assert (risk / n, claimed / n) == pytest.approx((0.42030, 0.40338), abs=1e-5)

    noise = ej.BoundedNoise(1)
    assert bounds.model_selection(members, truth, noise, printed, paper=True).risk == np.inf
    assert bounds.symmetric_noise(members, truth, errors, printed).risk >= risk
    repaired = noise.paper_temperature(ej.Extent.of(members, truth))
    risk = compute_squared_errors(members, truth, errors, repaired).mean()
    assert risk <= bounds.pac_bayes(members, truth, noise, paper=True).risk


@pytest.mark.parametrize(("low", "paper"), [(1.0, True), (1.0, False), (0.2, False)])
def test_bounded_noise_exactly_on_random_spikes(low, paper):
    """Errors are 1 or −low, with mean zero, at three points."""
    random = np.random.default_rng(3)
    dictionaries = random.normal(size=(2000, 3, 2)) * random.lognormal(0, 1.5, (2000, 3, 1))
    errors = np.array(list(itertools.product([1, -low], repeat=3)))
    chances = np.where(errors > 0, low, 1).prod(1) / (1 + low) ** 3
    noise, truth = ej.BoundedNoise(1), np.zeros(3)

    def compute_bound_and_temperature(members):
        minimum = noise.paper_temperature if paper else noise.least_temperature
        risk = bounds.pac_bayes(members, truth, noise, paper=paper).risk
        return risk, minimum(ej.Extent.of(members, truth))

    results = np.array(jax.jit(jax.vmap(compute_bound_and_temperature))(dictionaries))
    for members, (bound, beta) in zip(dictionaries, results.T, strict=True):
        assert chances @ compute_squared_errors(members, truth, errors, beta) <= bound


def test_tail_term_covers_errors_past_the_cutoff():
    """One point, at which a rare error of ±300 picks the far member, and so costs its full size."""
    probability, members, truth = 0.04, np.array([[0.0, 100.0]]), np.zeros(1)
    noise = ej.SymmetricNoise(1.0, 0.25, 1 - probability + probability * np.exp(300**0.25))
    extent = ej.Extent.of(members, truth)
    beta = noise.least_temperature(extent)
    risks = compute_squared_errors(members, truth, np.array([[300.0], [0], [-300]]), beta)
    assert (
        risks @ [probability / 2, 1 - probability, probability / 2]
        <= bounds.pac_bayes(members, truth, noise).risk
    )
    # The cutoff is 4⁴, and this is D · E[|ξ|; |ξ| > cutoff].
    assert noise.tail_term(extent) >= 100 * 300 * probability


def test_theorem_3_repaired_in_simulation():
    errors = LAWS["symmetric"][1].rvs((500, N), random_state=2)
    for beta in (8.0, 20.0):
        bound = bounds.symmetric_noise(MEMBERS, TRUTH, errors, beta)
        assert (
            compute_squared_errors(MEMBERS, TRUTH, errors, beta).mean() <= bound.risk < ERRORS.max()
        )
    assert bounds.symmetric_noise(MEMBERS, TRUTH, errors, 1.0).risk == np.inf


@pytest.mark.parametrize("name", LAWS)
def test_dummy_variables_stretch_the_noise(name):
    noise, law = LAWS[name]
    errors = law.rvs((50_000, 2), random_state=4)
    dummies = np.asarray(noise.sample_dummy(jax.random.key(0), errors))
    assert stats.kstest((errors + dummies).ravel() / 1.5, law.cdf).pvalue > 0.01
    # They are centred given the errors, and so uncorrelated with them.
    assert abs(np.corrcoef(errors.ravel(), dummies.ravel())[0, 1]) < 0.015
    assert dummies.var() == pytest.approx(1.25 * law.var(), rel=0.03)


@pytest.mark.parametrize("radius", [None, 4.0])
def test_theorem_4_in_simulation(radius):
    """In two dimensions, where a fine grid integrates the prior."""
    x, coef, noise = MEMBERS[:, 4:], np.array([1.5, 0]), ej.GaussianNoise(0.5)
    recipe = bounds.sparsity_recipe(x, x @ coef, coef, noise, 4.0)
    beta, prior = (1.0, ej.SparsityPrior(0.1)) if radius is None else recipe[1:]
    bound = bounds.sparsity(x, x @ coef, coef, noise, beta, prior, paper=radius is not None)

    steps = np.linspace(-4, 4, 120)
    grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    nodes = float(prior.scale) * np.sinh(grid)
    logs = np.asarray(prior.log_density(nodes)) + np.log(np.cosh(grid)).sum(1)
    responses, members = x @ coef + LAWS["gaussian"][1].rvs((200, N), random_state=5), nodes @ x.T
    weights = softmax(
        logs + (2 * responses @ members.T - (members**2).sum(1)) / float(beta), axis=1
    )
    assert ((weights @ members - x @ coef) ** 2).sum(1).mean() <= bound
    if radius is None:
        assert bound == pytest.approx(4 * np.log(16) + 0.01 * (x**2).sum())
    else:
        assert bound <= recipe.risk < np.inf
        assert bounds.sparsity(x, x @ coef, 3 * coef, noise, beta, prior) == np.inf
        assert bounds.sparsity_recipe(x, x @ coef, 2 * coef, noise, 4.0).risk == np.inf


def test_invalid_settings_give_nan_under_a_trace():
    def compute_risk(point):
        noise = ej.GaussianNoise(point[0])
        return bounds.sparsity_recipe(MEMBERS, TRUTH, np.zeros(M), noise, point[1]).risk

    risks = jax.vmap(compute_risk)(np.array([[1.0, 4], [-1, 4], [1, -4]]))
    assert np.isfinite(risks[0])
    assert np.isnan(risks[1:]).all()


def test_sparsity_without_a_radius_needs_gaussian_noise():
    arguments = MEMBERS, TRUTH, np.zeros(M), ej.LaplaceNoise(0.5), 100.0
    assert bounds.sparsity(*arguments, ej.SparsityPrior(0.1)) == np.inf
    assert bounds.sparsity(*arguments, ej.SparsityPrior(0.1, 1.0)) < np.inf
