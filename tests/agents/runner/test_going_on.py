"""Episodes across calls of `learn`, and what callbacks see of Gymnasium's vector environments."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, vector

from protorefine import PrototypeLSPI


class Counter(gym.Env):
    """It counts its steps within another object, so that it never assigns to an attribute."""

    observation_space, action_space = Discrete(50), Discrete(2)

    def __init__(self):
        self.simulator, self.level = SimpleNamespace(state=np.zeros(1, int)), 0

    def raise_level(self, by):
        self.level += by
        return self.level

    def reset(self, *, seed=None, options=None):
        self.simulator.state[:] = 0
        return 0, {}

    def step(self, action):
        self.simulator.state += 1
        return int(self.simulator.state[0]), 1.0, False, False, {}


def limited():
    return TimeLimit(Counter(), 4)


def test_short_calls_go_on_with_the_running_episode():
    agent = PrototypeLSPI(limited(), seed=0).learn(3).learn(3)
    assert agent.transitions().observations.tolist() == [0, 1, 2, 3, 0, 1]
    assert agent.num_timesteps == 3 and agent.ep_info_buffer == [{"r": 4, "l": 4}]


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: SyncVectorEnv([lambda: env])])
def test_an_environment_that_was_used_in_between_starts_again(wrap):
    agent = PrototypeLSPI(wrap(env := Counter()), seed=0).learn(2).learn(1)
    env.step(0)
    assert agent.learn(2).transitions().observations.tolist() == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    "make",
    [SyncVectorEnv, lambda makers: AsyncVectorEnv(makers, context="fork")],
    ids=["sync", "async"],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_callback_reaches_the_copies_as_in_sb3(make):
    def callback(variables, _):
        view = variables["self"].get_env()
        if variables["self"].num_timesteps == 2:
            view.set_attr("level", 10)
            view.set_attr("level", 20, indices=1)
            view.set_attr("goal", [1, 2])
            assert view.env_method("raise_level", by=1, indices=[0]) == [11]
            assert view.get_attr("level", -1) == [20] and view.get_attr("goal") == [[1, 2]] * 2
            with pytest.raises(AttributeError, match="missing"):
                view.env_method("missing")
        return True

    envs = make([limited] * 2)
    agent = PrototypeLSPI(vector.ClipReward(envs, 0, 1), seed=0).learn(6, callback)
    assert agent.get_env().unwrapped.get_attr("level") == (11, 20)
    assert agent.transitions().observations.tolist() == [0, 0, 1, 1, 2, 2]
    envs.close()


def test_copies_that_are_one_object_share_their_attributes():
    view = PrototypeLSPI(envs := gym.make_vec("CartPole-v1", 2)).get_env()
    view.set_attr("gravity", 1.6)
    assert view.get_attr("gravity") == [1.6, 1.6] and envs.gravity == 1.6
    with pytest.raises(ValueError, match="share their attributes"):
        view.set_attr("gravity", 3.7, indices=0)


@pytest.mark.skipif(gym.__version__.startswith("1.3"), reason="Its wrapper miscounts in this mode.")
def test_episode_statistics_count_when_copies_reset_in_the_same_step():
    envs = SyncVectorEnv([limited] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    envs = vector.TransformReward(vector.RecordEpisodeStatistics(envs), lambda rewards: rewards / 8)
    assert PrototypeLSPI(envs, seed=0).learn(16).ep_info_buffer == [{"r": 4, "l": 4}] * 4
