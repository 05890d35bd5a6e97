"""What every kind of model, basis and explorer must do."""

from dataclasses import replace

import numpy as np
import pytest
from small_networks import SMALL_NETWORKS

from protorefine import solve, toolkit
from protorefine.config import Config
from protorefine.control.finite import solve_finite
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.exploration import EpsilonGreedy, NoisyExplorer, explorer_for
from protorefine.learner.report import held_out_errors
from protorefine.learner.update import State, update
from protorefine.models.actions import Actions
from protorefine.models.successors import Successors
from protorefine.settings import BASES, Settings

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


@pytest.fixture(scope="module", params=["counts", "kernel", "network"])
def fit(request, walk):
    settings = {"gamma": 0.9, "model": request.param, "n_prototypes": 4, **SMALL_NETWORKS}
    state, buffer, rng = State(), ReplayBuffer(LAYOUT), np.random.default_rng(0)
    buffer.add(walk)
    for _ in range(3):  # As in a run, each fit goes on from the one before.
        state, _ = update(state, buffer, Config.from_mapping(settings), rng)
    assert state.fit.kind == request.param
    return state.fit


def test_a_model_predicts_rewards_moves_and_terminations(fit, walk):
    guess, continuing = fit.model.predict(walk), ~walk.terminated
    assert guess.rewards == pytest.approx(walk.rewards, abs=0.05)
    assert guess.next_observations[continuing] == pytest.approx(
        walk.next_observations[continuing], abs=0.3
    )
    assert guess.continuation == pytest.approx(1.0 * continuing, abs=0.05)
    assert max(held_out_errors(fit, walk)) < 0.1


def test_a_model_knows_what_it_has_not_seen(fit):
    model = fit.model
    assert (fit.q_values(CELLS, None, None).argmin(axis=1) == 2).all()
    assert model.novelty(CELLS[4]) < 0.01 < 0.9 < model.novelty(np.array([90.0]))
    assert len(np.unique(model.cells(CELLS), axis=0)) == 9


@pytest.mark.parametrize("lookahead", [None, 0, 3])
def test_a_policy_finds_the_way_and_its_value(fit, lookahead):
    assert (fit.act(CELLS, None, lookahead) == 1).all()
    assert (fit.act(CELLS, np.tile([True, False, False], (9, 1)), lookahead) == 0).all()
    q_values = fit.q_values(CELLS, None, lookahead)
    # In steps. A critic values the policy with its slips, and a lookahead evens out only some.
    slack = 0.5 if lookahead is None and fit.kind != "network" else 1
    assert q_values[:, 1] == pytest.approx(EXACT, abs=slack)
    assert np.array_equal(fit.q_values(CELLS, np.ones((9, 1)), lookahead), q_values[:, 1:2])


def test_networks_explore_with_the_actor_and_the_kernel_model_with_the_critic(fit, walk):
    if fit.kind == "counts":
        pytest.skip("counts have an explorer of their own")
    weights = fit.policy.weights.copy()
    weights[0, 1] += 1000  # the actor now goes left, and the critic still says right
    spoiled = replace(fit, plan=fit.plan._replace(policy=fit.policy._replace(weights=weights)))
    config = replace(explorer_for(spoiled, LAYOUT, walk, 1000)._config, random_share=0)
    taken = NoisyExplorer(spoiled, config).act(CELLS[5:], None, np.random.default_rng(0))
    assert (taken == {"kernel": 1, "network": 0}[fit.kind]).all()


def test_a_policy_is_linear_in_its_features(fit):
    linear, features = fit.policy, fit.features(CELLS)
    assert features @ linear.constant == pytest.approx(np.ones(9))
    values, q_values = features @ fit.value_weights, features @ fit.action_weights
    assert np.array_equal(q_values.argsort(), fit.q_values(CELLS, None, 0).argsort())
    going_left = -1 + 0.9 * EXACT[np.maximum(np.arange(9) - 1, 0)]
    assert q_values[:, 0] == pytest.approx(going_left, abs=1)
    assert values == pytest.approx(EXACT, abs=1)
    assert values == pytest.approx(q_values.max(axis=1), abs=0.1)


def test_a_policy_values_another(fit):
    assert fit.value_of(np.ones_like, CELLS) == pytest.approx(EXACT, abs=0.5)
    assert fit.value_of(np.zeros_like, CELLS) == pytest.approx(np.full(9, -10), abs=0.5)


def test_the_fitted_model_is_a_solved_mdp_of_the_task(fit):
    fitted = fit.fitted_model
    assert fitted.values == pytest.approx(solve(fitted.mdp).values, abs=0.25)
    states = np.abs(fitted.observations.T - CELLS).argmin(axis=1)
    assert (fitted.policy[states] == 1).all()


def test_every_explorer_obeys_masks_and_tries_all_that_they_allow(fit, walk):
    rng, masks = np.random.default_rng(0), np.tile([True, False, True], (9, 1))
    actions = Actions(LAYOUT)
    own = explorer_for(fit, LAYOUT, walk, len(walk))
    for explorer in (own, EpsilonGreedy(actions, None), EpsilonGreedy(actions, fit)):
        taken = set()
        for _ in range(60):
            chosen = explorer.act(CELLS, masks, rng)
            taken |= set(chosen[:, 0])
            never, unmasked = np.zeros(9, bool), np.zeros((9, 0), bool)
            explorer.add(
                Samples(CELLS, chosen, -np.ones(9), CELLS, never, never, never, unmasked, unmasked)
            )
        assert taken == {0, 2}


@pytest.mark.parametrize("name", BASES)
def test_every_basis_solves_a_small_mdp(name):
    chain = toolkit.chain_walk(4)
    states = np.tile(np.arange(4), (8, 1))
    probabilities = chain.expected(np.eye(4)).reshape(8, 4)
    successors = Successors(chain.rewards.ravel(), np.zeros(8), np.arange(8), states, probabilities)
    mdp = successors.mdp(np.ones((4, 2), bool), 0.9)
    settings, rng = Settings(basis=name, n_prototypes=16), np.random.default_rng(0)
    plan = solve_finite(mdp, CELLS[:4], np.zeros(5), settings, 1e-3, rng)
    assert plan.values[:4] == pytest.approx(solve(chain).values, abs=0.05)
