"""What every kind of model, basis and explorer must do."""

from dataclasses import replace

import numpy as np
import pytest
from small_networks import small_networks

from protorefine import solve, toolkit
from protorefine.agents.exploration.random import EpsilonGreedy, NoisyExplorer
from protorefine.agents.fitting import fit_policy
from protorefine.agents.methods import METHODS
from protorefine.settings import BASES as BASIS_NAMES
from protorefine.settings import Settings
from protorefine.control.finite.bases import BASES
from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.choice import Choice
from protorefine.models.steps import Steps

LAYOUT = Layout(np.zeros(1), np.full(1, 9.0), np.zeros(1, bool), True, n_actions=3)
CELLS = np.arange(9.0)[:, None]
EXACT = -(1 - 0.9 ** (9 - CELLS[:, 0])) / 0.1  # the value of going right


@pytest.fixture(scope="module")
def walk():
    """Left or right on cells 0 to 8, for a cost of 1; cell 9 ends it. Action 2 is never tried."""
    rng = np.random.default_rng(0)
    before, actions = rng.integers(9, size=(400, 1)) * 1.0, rng.integers(2, size=(400, 1)) * 1.0
    after, never, masks = (
        np.maximum(before + 2 * actions - 1, 0),
        np.zeros(400, bool),
        np.zeros((400, 0), bool),
    )
    return Samples(
        before, actions, -np.ones(400), after, after[:, 0] == 9, never, never, masks, masks
    )


@pytest.fixture(scope="module", params=METHODS)
def policy(request, walk):
    settings, rng = (
        Settings(gamma=0.9, model=request.param, n_prototypes=4),
        np.random.default_rng(0),
    )
    policy = None
    with small_networks():
        for _ in range(3):  # as in a run, each fit goes on from the one before
            _, policy, _ = fit_policy(LAYOUT, walk, 0, settings, Choice(), policy, rng)
    assert policy.kind == request.param
    return policy


def test_a_model_forecasts_rewards_moves_and_endings(policy, walk):
    guess, going = policy.model.predict(walk), ~walk.terminated
    assert guess.rewards == pytest.approx(walk.rewards, abs=0.05)
    assert guess.next_observations[going] == pytest.approx(walk.next_observations[going], abs=0.3)
    assert guess.going == pytest.approx(1.0 * going, abs=0.05)
    assert max(policy.model.errors(walk)) < 0.1


def test_a_model_knows_what_it_has_not_seen(policy):
    model = policy.model
    assert (policy.q_values(CELLS, None, None).argmin(axis=1) == 2).all()
    assert model.novelty(CELLS[4]) < 0.01 < 0.9 < model.novelty(np.array([90.0]))
    assert len(np.unique(model.situations(CELLS), axis=0)) == 9


@pytest.mark.parametrize("lookahead", [None, 0, 3])
def test_a_policy_finds_the_way_and_its_value(policy, lookahead):
    assert (policy.act(CELLS, None, lookahead) == 1).all()
    assert (policy.act(CELLS, np.tile([True, False, False], (9, 1)), lookahead) == 0).all()
    q_values = policy.q_values(CELLS, None, lookahead)
    # In steps. A critic values the policy with its slips, and a lookahead evens out only some.
    slack = 0.5 if lookahead is None and policy.kind != "network" else 1
    assert q_values[:, 1] == pytest.approx(EXACT, abs=slack)
    assert np.array_equal(policy.q_values(CELLS, np.ones((9, 1)), lookahead), q_values[:, 1:2])


def test_networks_explore_with_the_actor_and_the_kernel_model_with_the_critic(policy, walk):
    if policy.kind == "counts":
        pytest.skip("counts have an explorer of their own")
    weights = policy.linear.weights.copy()
    weights[0, 1] += 1000  # the newest actor now goes left, and the critic still says right
    spoiled = replace(policy, latest=weights)
    habits = METHODS[policy.kind].explorer(spoiled, walk, 1000)._habits._replace(share=0)
    taken = NoisyExplorer(spoiled, habits).act(CELLS[5:], None, np.random.default_rng(0))
    assert (taken == {"kernel": 1, "network": 0}[policy.kind]).all()


def test_a_policy_is_linear_in_its_features(policy):
    linear, features = policy.linear, policy.features(CELLS)
    assert features @ linear.constant == pytest.approx(np.ones(9))
    assert features @ linear.action_weights == pytest.approx(policy.q_values(CELLS, None, 0))
    values, q_values = features @ linear.value_weights, features @ linear.action_weights
    assert values == pytest.approx(EXACT, abs=1)
    assert values == pytest.approx(q_values.max(axis=1), abs=0.1)


def test_a_policy_values_another(policy):
    assert policy.value_of(np.ones_like, CELLS, 16) == pytest.approx(EXACT, abs=0.5)
    assert policy.value_of(np.zeros_like, CELLS, 16) == pytest.approx(np.full(9, -10), abs=0.5)


def test_the_fitted_model_is_a_solved_mdp_of_the_task(policy):
    fitted = policy.fitted_model
    assert fitted.values == pytest.approx(solve(fitted.mdp).values, abs=0.25)
    states = np.abs(fitted.observations.T - CELLS).argmin(axis=1)
    assert (fitted.policy[states] == 1).all()


def test_every_explorer_obeys_masks_and_tries_all_that_they_allow(policy, walk):
    rng, masks = np.random.default_rng(0), np.tile([True, False, True], (9, 1))
    actions = Actions(LAYOUT)
    own = METHODS[policy.kind].explorer(policy, walk, len(walk))
    for explorer in (own, EpsilonGreedy(actions, None), EpsilonGreedy(actions, policy)):
        taken = set()
        for _ in range(60):
            chosen = explorer.act(CELLS, masks, rng)
            taken |= set(chosen[:, 0])
            never, unmasked = np.zeros(9, bool), np.zeros((9, 0), bool)
            explorer.add(
                Samples(CELLS, chosen, -np.ones(9), CELLS, never, never, never, unmasked, unmasked)
            )
        assert taken == {0, 2}


@pytest.mark.parametrize("name", BASIS_NAMES)
def test_every_basis_solves_a_small_mdp(name):
    chain = toolkit.chain_walk(4)
    states = np.tile(np.arange(4), (8, 1))
    chances = chain.expected(np.eye(4)).reshape(8, 4)
    steps = Steps(chain.rewards.ravel(), np.zeros(8), np.arange(8), states, chances)
    mdp = steps.mdp(np.ones((4, 2), bool), 0.9)
    plan = BASES[name](mdp, CELLS[:4], np.zeros(5), 16, 1e-3, np.random.default_rng(0))
    assert plan.values[:4] == pytest.approx(solve(chain).values, abs=0.05)
