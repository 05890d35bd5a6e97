"""The average of linear policies over fits."""

from dataclasses import replace

import numpy as np
import pytest

from protorefine import PrototypeLSPI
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
