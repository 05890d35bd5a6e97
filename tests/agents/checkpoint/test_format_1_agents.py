"""Agents saved by release 0.1.0, through the public class, against what that release answered."""

import numpy as np
import pytest
from agent_envs import assert_same_samples
from saved_files import AGENTS, agent_path, agents_with, expected_answers, released_trees

from protorefine import PrototypeLSPI


@pytest.fixture(autouse=True)
def trees():
    with released_trees():
        yield


def assert_close(found, expected):
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * scale + 1e-12)


def assert_acts_as_it_did(agent, then):
    seen, decided = then["observations"], then["decided"]  # elsewhere rounding picks the action
    assert_close(agent.predict(seen)[0][decided], then["actions"][decided])
    assert_close(agent.q_values(seen), then["q_values"])
    assert_close(agent.features(seen), then["features"])
    assert_close(agent.action_grid, then["action_grid"])
    assert_close(agent.relevance, then["relevance"])
    if "masks" in then:
        masked = agent.predict(seen, action_masks=then["masks"])[0]
        assert_close(masked[decided], then["masked_actions"][decided])
    assert agent.num_timesteps == then["steps"]


@pytest.mark.parametrize("name", AGENTS)
def test_it_acts_as_it_did_and_saving_keeps_it_so(name, tmp_path):
    agent = PrototypeLSPI.load(agent_path(name))
    assert_acts_as_it_did(agent, expected_answers(name))
    agent.save(tmp_path / "again")
    again = PrototypeLSPI.load(tmp_path / "again")
    assert_acts_as_it_did(again, expected_answers(name))
    assert (again.settings, again.last_fit) == (agent.settings, agent.last_fit)


# In these, the fixed action was never tried in some of the states.
UNTRIED = "Taxi-v4", "counts_box_actions", "counts_masks_ignored", "counts_tuple"


@pytest.mark.parametrize("name", agents_with("policy_value"))
def test_its_model_and_estimates_are_as_they_were(name):
    agent, then = PrototypeLSPI.load(agent_path(name)), expected_answers(name)
    assert_close(agent.fitted_model.mdp.rewards, then["model_rewards"])
    assert_close(agent.fitted_model.values, then["model_values"])
    question = lambda _: then["fixed_action"], then["observations"]
    if name in UNTRIED:
        with pytest.raises(ValueError, match="never show in those states"):
            agent.policy_value(*question)
    else:
        values, expected = agent.policy_value(*question), then["policy_value"]
        assert values == pytest.approx(expected, rel=1e-3, abs=1e-3 * np.abs(values).max())
    assert_acts_as_it_did(agent, then)


@pytest.mark.usefixtures("short_plans")
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
def test_its_next_fit_starts_from_its_samples_counters_and_settings(name):
    agent, then = PrototypeLSPI.load(agent_path(name), name), expected_answers(name)
    settings, samples = agent.settings, agent.transitions()
    assert_close(agent.explain(then["observations"][0]).distances, then["explain_distances"][0])
    agent.learn(5, reset_num_timesteps=False)
    assert agent.num_timesteps == agent.last_fit.samples == then["steps"] + 5
    assert_same_samples(agent.transitions()[:-5], samples)
    assert agent.settings == settings
    assert not np.allclose(agent.q_values(then["observations"]), then["q_values"])
