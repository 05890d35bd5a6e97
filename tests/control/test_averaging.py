"""The average of linear policies over fits."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.exploration.random import Habits, NoisyExplorer
from protorefine.control.planning import plan
from protorefine.control.tuning import TUNING

STEP = 60


@pytest.fixture(autouse=True)
def averaging(monkeypatch):
    """The kernel model stands in for the networks, which take seconds."""
    monkeypatch.setitem(TUNING, "kernel", replace(TUNING["kernel"], warm=100, newest=0.3))


def outputs(policy, observations):
    return policy.features(observations) @ policy.linear.weights


def learned(task):
    """An agent, and its policy one fit earlier."""
    agent = PrototypeLSPI(task, seed=0).learn(500)
    before = agent._learner.policy
    return agent.learn(STEP, reset_num_timesteps=False), before


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_the_policy_moves_by_the_newest_fits_share(task):
    agent, before = learned(task)
    policy, seen = agent._learner.policy, agent._learner.samples.observations
    old, new, mean = (outputs(each, seen) for each in (before, policy.unaveraged, policy))
    wanted = 0.3 * new + 0.7 * old
    # The new features span the old policy only roughly.
    assert (np.abs(mean - wanted).mean(axis=0) < 0.6 * np.abs(new - wanted).mean(axis=0)).all()


def test_continuous_actions_are_explored_with_the_newest_actor():
    learner = learned("Pendulum-v1")[0]._learner
    policy, seen = learner.policy, learner.samples.observations
    taken = NoisyExplorer(policy, Habits(0, 0, 1)).act(seen, None, np.random.default_rng(0))
    assert np.array_equal(taken, policy.unaveraged.linear.act(seen, None))
    assert not np.allclose(taken, policy.linear.act(seen, None), atol=0.01)


def test_the_next_fit_goes_on_from_the_newest_one():
    learner = learned("Pendulum-v1")[0]._learner
    policy = learner.policy
    spoiled = replace(policy, linear=policy.linear._replace(weights=0 * policy.latest))
    first, second = (
        plan(policy.model, learner.samples, policy.request, start, np.random.default_rng(0))[0]
        for start in (policy.unaveraged, spoiled)
    )
    assert np.array_equal(first.linear.weights, second.linear.weights)


def test_a_file_keeps_both_the_average_and_the_newest_fit(tmp_path):
    agent, _ = learned("CartPole-v1")
    agent.save(tmp_path / "agent")
    saved, loaded = agent._learner.policy, PrototypeLSPI.load(tmp_path / "agent")._learner.policy
    assert np.array_equal(loaded.linear.weights, saved.linear.weights)
    assert np.array_equal(loaded.latest, saved.latest) and saved.latest is not None


def test_a_fit_stands_alone_after_a_leap_in_data_or_a_replan():
    agent, _ = learned("Pendulum-v1")
    assert agent._learner.policy.latest is not None
    agent.replan(gamma=0.9)
    assert agent._learner.policy.latest is None
    assert [TUNING["network"].newest_share(20_000, fresh) for fresh in (1000, 10_000)] == [0.3, 1]


def one_step_agent():
    spaces = {"observation_space": Box(-9, 9, (2,)), "action_space": Box(-1, 1, (1,))}
    return PrototypeLSPI(**spaces, seed=0, lookahead=0)


def add(agent, count, best, spread=1.0, logged=False):
    """Fit more one-step episodes that pay most for the action `best`; returns their states."""
    rng, learner = np.random.default_rng(count), agent._learner
    seen, actions = rng.uniform(-1, 1, (count, 2)) * [1, spread], rng.uniform(-1, 1, (count, 1))
    steps = Transitions(seen, actions, -((actions[:, 0] - best) ** 2), seen, np.ones(count, bool))
    learner.add(one_step_agent().fit(steps)._learner.samples, logged)
    learner.fit()
    return seen


def test_the_old_policy_has_no_say_where_a_still_coordinate_starts_to_move():
    agent = one_step_agent()
    add(agent, 600, 0.3, spread=1e-4)
    seen = add(agent, 100, 0.3)
    assert agent._learner.policy.latest is not None
    assert np.abs(agent.predict(seen)[0] - 0.3).mean() < 0.15


def test_a_policy_for_forgotten_rewards_is_not_averaged_in():
    agent = one_step_agent()
    add(agent, 600, 0.6)
    agent.forget_rewards()
    add(agent, 20, -0.6)
    seen = add(agent, 100, -0.6)
    assert np.abs(agent.predict(seen)[0] + 0.6).mean() < 0.15


def test_neither_a_guarded_fit_nor_the_next_one_is_averaged():
    agent, found = one_step_agent(), []
    for count, logged in [(300, True), (100, True), (250, False), (160, False), (50, False)]:
        add(agent, count, 0.3, logged=logged)
        found.append((agent.last_fit.log is not None, agent._learner.policy.latest is not None))
    assert found == [(True, False)] * 3 + [(False, False), (False, True)]
