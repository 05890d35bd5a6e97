"""Learning on sharp rewards, stacked frames, a failed sensor and an environment that changes."""

import warnings
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation
from medians import assert_median
from plants import Coil, Integrator, Peak

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.learner.changes import _near_reference


@pytest.fixture(scope="module")
def saved_for(tmp_path_factory):
    """The file of an agent that has learned the integrator, by its seed."""

    @cache
    def path_of(seed):
        path = tmp_path_factory.mktemp("integrator") / "agent"
        PrototypeLSPI(Integrator(), seed=seed).learn(300).save(path)
        return path

    return path_of


@pytest.fixture(scope="module")
def saved(saved_for):
    return saved_for(0)


def test_an_integrator_is_brought_to_rest(saved):
    agent = PrototypeLSPI.load(saved)
    assert Integrator().regret(agent) < 1.6  # typically 1.2; standing still gives 17.5
    assert agent.diagnose() == []


def test_beyond_the_samples_predict_acts_as_at_their_edge(saved):
    agent = PrototypeLSPI.load(saved)
    edges = np.sort(agent.transitions().observations, axis=0)[[0, -1]]
    np.testing.assert_allclose(
        agent.predict(edges + np.array([[-0.2], [0.2]]))[0], agent.predict(edges)[0]
    )


@pytest.mark.parametrize(("top", "width"), [([1.7], 0.2), ([-3.1, 2.2], 2.0)])
def test_a_narrow_peak_is_found_in_one_step_episodes(top, width):
    agent = PrototypeLSPI(Peak(np.array(top), width), seed=0).learn(250)
    for policy in (agent, agent.linear_policy()):
        np.testing.assert_allclose(policy.predict(np.zeros(1))[0], top, atol=0.1)


def test_stacked_frames_are_learned_from():
    envs = [FrameStackObservation(gym.make("Pendulum-v1"), 3) for _ in range(11)]
    agent = PrototypeLSPI(envs.pop(), seed=0).learn(600)
    assert run_episodes(agent, envs, range(10_000, 10_010)).mean > -200


def test_an_outlier_does_not_spoil_learning():
    with pytest.warns(UserWarning, match=r"At step 130, obs_0 is 1e\+06.*outlier"):
        agent = PrototypeLSPI(Integrator(glitch=130), seed=0).learn(300)
    assert Integrator().regret(agent) < 2


@pytest.mark.parametrize(
    ("what", "edit"), [("rewards", {"target": 0.5}), ("dynamics", {"gain": -0.1})]
)
def test_a_change_is_noticed_and_followed(saved_for, tmp_path, what, edit):
    def share_of_regret_left(seed):
        agent = PrototypeLSPI.load(saved_for(seed), env=(env := Integrator(**edit)))
        before = env.regret(agent)
        with pytest.warns(UserWarning, match=f"The {what} have changed: from about sample [34]"):
            agent.learn(450, reset_num_timesteps=False)
        agent.save(tmp_path / "later")
        return env.regret(agent) / before

    # About one run in eight has not caught up by then.
    assert_median(share_of_regret_left, lambda share: share < 0.25)
    [finding] = PrototypeLSPI.load(tmp_path / "later").diagnose()
    assert finding.startswith(f"The {what} have changed")


@pytest.mark.parametrize(("offset", "count"), [(1e-6, 6), (0, 200)])
def test_resting_beside_an_old_sample_is_little_evidence(saved, offset, count):
    buffer = PrototypeLSPI.load(saved)._learner.buffer
    resting = buffer.samples[np.repeat([7, 20], 100)]
    resting = replace(resting, observations=resting.observations + offset)
    rows, twins = _near_reference(buffer.layout, buffer.samples, resting, 3)
    assert (len(rows), set(twins)) == (count, {7, 20})


def test_a_change_in_a_few_counted_states_is_followed():
    def chain(state):
        return gym.make("protorefine/ChainWalk-v0", n_states=10, rewarded=[state])

    agent = PrototypeLSPI(chain(1), seed=0).learn(1000)
    agent.set_env(chain(8))
    with pytest.warns(UserWarning, match="The rewards have changed"):
        agent.learn(400)
    assert agent.predict(np.arange(8))[0].tolist() == [1] * 8


def test_forgotten_rewards_give_way_at_once_and_without_a_warning(saved):
    agent = PrototypeLSPI.load(saved, env=(env := Integrator(target=0.5))).forget_rewards()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        agent.learn(200, reset_num_timesteps=False)
    assert env.regret(agent) < 4  # staying at the old target gives 9.6
    assert len(agent.transitions()) == 500


def test_one_step_episodes_do_not_repeat_an_action():
    actions = PrototypeLSPI(Peak(np.array([2.0]), 4.0), seed=0).learn(400).transitions().actions
    inside = actions[np.abs(actions) < 5]  # noise past a limit is clipped
    assert len(np.unique(inside)) == len(inside) > 300


@pytest.mark.parametrize("seed", range(3))
def test_a_change_in_the_last_reward_is_followed(seed):
    agent = PrototypeLSPI(env := Peak(np.array([2.0]), 4.0), seed=seed).learn(400)
    env.top = np.array([-2.0])
    with pytest.warns(UserWarning, match="The rewards have changed"):
        agent.learn(400)
    assert agent.predict(np.zeros(1))[0] == pytest.approx(-2, abs=0.2)


def test_the_length_of_a_step_leaves_no_ripple_in_the_policy():
    for seed in range(3):
        agent = PrototypeLSPI(env := Integrator(gain=0.2), seed=seed).learn(300)
        x = np.linspace(0.3, 0.8, 26)[:, None]
        assert env.regret(agent) < 2.5
        assert (agent.predict(x)[0] < 0).all() and (agent.predict(-x)[0] > 0).all()


@pytest.mark.parametrize("seed", range(2))
def test_an_action_that_is_far_too_strong_is_used_gently(seed):
    agent = PrototypeLSPI(Coil(), seed=seed, gamma=0.9).learn(1000)
    assert run_episodes(agent, [Coil() for _ in range(5)], range(5)).mean > -1  # the best is 0
