"""The agent's planner: covers, guarded LSPI, sweeps and traces."""

import numpy as np
import pytest
from scipy import sparse

from protorefine import FiniteMDP
from protorefine.maths.linear.least_squares import eligibility_traces
from protorefine.maths.mdp.sweeps import sweep_values
from protorefine.maths.refinement import layers
from protorefine.maths.refinement.cover import behaviour_distances, farthest_first, profiles


def random_mdp(seed, gamma, unit=1.0, states=40, actions=3):
    """Two successors a pair, some forbidden actions, and a sink as the last state."""
    rng = np.random.default_rng(seed)
    probabilities = np.zeros((actions, states, states))
    for row in probabilities.reshape(-1, states):
        row[rng.choice(states, 2, replace=False)] = rng.dirichlet([1, 1])
    rewards, allowed = (
        unit * rng.normal(size=(states, actions)),
        rng.random((states, actions)) < 0.8,
    )
    probabilities[:, -1], rewards[-1], allowed[:, 0] = np.eye(states)[-1], 0, True
    return FiniteMDP(probabilities, rewards, gamma, allowed)


def dense(mdp):
    return mdp.kernel.toarray().reshape(mdp.n_states, mdp.n_actions, -1)


def backup(mdp, values):
    return np.where(mdp.allowed, mdp.rewards + mdp.gamma * dense(mdp) @ values, -np.inf)


def residual(mdp, values):
    return np.abs(backup(mdp, values).max(axis=1) - values).max()


def policy_iteration(mdp):
    states, values = np.arange(mdp.n_states), np.zeros(mdp.n_states)
    for _ in range(30):
        pairs = states, backup(mdp, values).argmax(axis=1)
        system = np.eye(mdp.n_states) - mdp.gamma * dense(mdp)[pairs]
        values = np.linalg.solve(system, mdp.rewards[pairs])
    return values


def equation_6(rewards, expected, gamma):
    reward_gaps = np.abs(rewards[:, None] - rewards)
    feature_gaps = np.abs(expected[:, None] - expected).max(axis=-1, initial=0)
    return ((1 - gamma) * reward_gaps + gamma * feature_gaps).max(axis=-1)


def random_profiles(features=5):
    rng = np.random.default_rng(0)
    rewards, expected = rng.normal(size=(37, 3)), rng.normal(size=(37, 3, features))
    return profiles(rewards, expected, 0.8), equation_6(rewards, expected, 0.8)


@pytest.mark.parametrize("features", [0, 1, 5])
def test_distances_are_equation_6(features):
    candidates, distances = random_profiles(features)
    assert np.allclose(behaviour_distances(candidates, candidates[:9]), distances[:, :9])


@pytest.mark.parametrize(("epsilon", "budget"), [(2.7, 99), (2.7, 4), (0, 99)])
def test_a_cover_takes_the_farthest_until_epsilon_or_its_budget(epsilon, budget):
    candidates, distances = random_profiles()
    chosen = [7]
    while (gaps := distances[chosen].min(axis=0)).max() > epsilon and len(chosen) < budget:
        chosen.append(gaps.argmax())
    cover = farthest_first(candidates, np.full(37, np.inf), epsilon, budget, first=7)
    assert cover.chosen.tolist() == chosen and cover.radius == pytest.approx(gaps.max())
    assert np.allclose(cover.distances, distances[:, chosen])


def test_a_cover_adds_only_what_is_not_yet_covered():
    gaps = np.where(np.arange(37) < 3, np.inf, 0)
    assert sorted(farthest_first(random_profiles()[0], gaps, 0, 99).chosen) == [0, 1, 2]
    assert np.isinf(gaps[:3]).all()


@pytest.mark.parametrize("budget", [0, 8])
@pytest.mark.parametrize("gamma", [0, 0.5, 0.99])
@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1), (2, 1e-12), (3, 1e12)])
def test_guarded_lspi_agrees_with_policy_iteration(seed, unit, gamma, budget):
    mdp, tol = random_mdp(seed, gamma, unit), 1e-7 * unit
    plan = layers.guarded_lspi(mdp, np.zeros(40), budget, tol)
    assert plan.converged and plan.residual <= tol and 0 <= plan.guarded <= plan.layers
    assert np.abs(plan.values - policy_iteration(mdp)).max() <= 1.01 * tol / (1 - gamma)


def test_a_plans_prototypes_are_a_cover_under_its_own_tests():
    mdp = random_mdp(0, 0.9)
    found = layers.guarded_lspi(mdp, np.zeros(40), 8, 1e-6).prototypes
    expected = dense(mdp) @ found.tests
    distances = equation_6(mdp.rewards, expected, 0.9)[:, found.states]
    assert found.states[0] == 39 and len(set(found.states)) == 8
    assert np.allclose(found.distances, distances)
    assert found.radius == pytest.approx(distances.min(axis=1).max())


@pytest.mark.parametrize("error", [0, 3, np.nan])
@pytest.mark.parametrize("most_layers", [6, 12])
def test_the_envelope_holds_and_is_reported_whatever_lstd_returns(error, most_layers, monkeypatch):
    rng, mdp, lstd = np.random.default_rng(0), random_mdp(1, 0.9), layers.damped_lstd
    start = np.append(50 * rng.normal(size=39), 0)
    monkeypatch.setattr(layers, "MAX_LAYERS", most_layers)
    monkeypatch.setattr(layers, "damped_lstd", lambda *given: lstd(*given) + error * rng.random(40))
    plan = layers.guarded_lspi(mdp, start, 8, 0.0)
    assert plan.layers == most_layers and not plan.converged
    assert plan.residual == pytest.approx(residual(mdp, plan.values), abs=1e-12)
    shrinking = 0.9 ** (layers.KRYLOV_DEPTH * plan.layers)
    assert plan.residual <= 10 * shrinking * residual(mdp, start)
    assert plan.guarded > 0 or error == 0


def test_the_envelope_stops_steps_that_each_do_only_a_little_harm(monkeypatch):
    def backward(features, transitions, gamma, misfit):
        return -0.9 * np.linalg.solve(np.eye(40) - gamma * transitions.toarray(), misfit)

    mdp = random_mdp(1, 0.99)
    monkeypatch.setattr(layers, "damped_lstd", backward)
    plan = layers.guarded_lspi(mdp, np.zeros(40), 0, 1e-3)
    shrinking = 0.99 ** (layers.KRYLOV_DEPTH * (plan.layers - 1))
    assert plan.converged and plan.guarded > 0
    assert 10 * shrinking * residual(mdp, np.zeros(40)) > 1e-3  # it needed no more layers than that


def test_lstd_saves_layers_over_plain_backups():
    mdp = random_mdp(0, 0.99)
    plain = layers.tabular_iteration(mdp, np.zeros(40), 1e-6)
    assert plain.converged and np.allclose(plain.values, policy_iteration(mdp), atol=1e-4)
    assert layers.guarded_lspi(mdp, np.zeros(40), 8, 1e-6).layers < plain.layers


def test_projected_lspi_is_exact_on_a_full_basis_and_admits_a_poor_one():
    mdp = random_mdp(0, 0.9)
    full = layers.projected_lspi(mdp, lambda _: np.eye(40), 0, 1e-6)
    assert full.converged and np.allclose(full.values, policy_iteration(mdp), atol=1e-4)
    poor = layers.projected_lspi(mdp, lambda _: np.ones((40, 1)), 0, 1e-6)
    assert not poor.converged and poor.residual == pytest.approx(residual(mdp, poor.values))


@pytest.mark.parametrize("seed", range(3))
def test_sweeps_agree_with_policy_iteration(seed):
    mdp, values = random_mdp(seed, 0.9), np.zeros(40)
    rows = mdp.kernel.indptr.astype(np.int64), mdp.kernel.indices.astype(np.int64)
    rewards = np.where(mdp.allowed, mdp.rewards, -np.inf)
    q_values = sweep_values(*rows, 0.9 * mdp.kernel.data, rewards, values, 1e-10, 1000)
    assert np.allclose(values, policy_iteration(mdp))
    assert np.allclose(q_values, backup(mdp, values))


@pytest.mark.parametrize("direction", [1, -1])
def test_news_crosses_a_chain_in_two_sweeps(direction):
    chain, values = sparse.csr_array(0.5 * np.eye(9, k=direction)), np.zeros(9)
    rewards = np.eye(9)[-1][::direction, None].copy()
    rows = chain.indptr.astype(np.int64), chain.indices.astype(np.int64)
    sweep_values(*rows, chain.data, rewards, values, 0.0, 2)
    assert np.allclose(values[::-direction], 0.5 ** np.arange(9))


def test_traces_by_hand():
    features = np.array([[1.0, 0], [0, 1], [1, 1], [2, 0]])
    traces = eligibility_traces(features, np.array([0.5, 0.2, 0, 0.9]))
    assert np.allclose(traces, [[1, 0], [0.5, 1], [1.1, 1.2], [2, 0]])
    assert features[1].tolist() == [0, 1]
