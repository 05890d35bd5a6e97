"""Goal-conditioned environments, as users meet them."""

import runpy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import Point, limited, success_rate
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.goals import find_goals
from protorefine.agents.spaces.observations import ObservationCodec

SHORT = partial(limited, steps=25)


class OnePair(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > self.radius)


class NeedsInfo(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["is_success"] - 1.0


class NotFinite(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.nan * achieved_goal[..., 0]


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class DoubledAlike(Doubled):
    def compute_reward(self, *arguments):
        return 2 * self.unwrapped.compute_reward(*arguments)


def observations(count=20):
    here, there = np.random.default_rng(0).uniform(-0.7, 0.7, (2, count, 2)).astype(np.float32)
    return {"observation": here, "achieved_goal": here, "desired_goal": there}


def goals_in(env):
    return find_goals(env, ObservationCodec(Point().observation_space))


@pytest.fixture(scope="module")
def agent():
    return PrototypeLSPI(SHORT(), seed=0).learn(400)


def test_it_reaches_goals_that_only_pay_on_arrival(agent):
    assert success_rate(agent, SHORT(), 10) >= 0.8
    assert success_rate(agent.linear_policy(), SHORT(), 10) >= 0.8
    assert agent.diagnose() == []


def test_with_finite_actions_and_a_termination_on_arrival():
    make = partial(SHORT, finite=True, ends=True)
    agent = PrototypeLSPI(make(), seed=0).learn(400)
    assert success_rate(agent, make(), 10) >= 0.8
    assert agent.diagnose() == []  # arriving is no way of ending early


def test_the_samples_keep_their_own_goals_and_rewards(agent):
    data = agent.transitions()
    reached = data.next_observations
    assert len(np.unique(reached["desired_goal"], axis=0)) == 400 / 25
    paid = Point().compute_reward(reached["achieved_goal"], reached["desired_goal"], {})
    np.testing.assert_array_equal(data.rewards, paid)


def test_a_loaded_or_exported_agent_acts_alike_without_the_environment(agent, tmp_path):
    agent.save(tmp_path / "agent")
    loaded, batch = PrototypeLSPI.load(tmp_path / "agent"), observations()
    np.testing.assert_array_equal(loaded.predict(batch)[0], agent.predict(batch)[0])
    loaded.linear_policy().export(tmp_path / "policy.py")
    exported = runpy.run_path(tmp_path / "policy.py")["predict"](batch)
    np.testing.assert_allclose(exported, agent.linear_policy().predict(batch)[0], atol=1e-5)


def test_a_loaded_agent_goes_on_with_the_environment_or_its_own_copy(agent, tmp_path):
    agent.save(tmp_path / "agent")
    resumed = PrototypeLSPI.load(tmp_path / "agent", env=SHORT()).learn(25)
    replanned = PrototypeLSPI.load(tmp_path / "agent", gamma=0.95)
    assert success_rate(resumed.linear_policy(), SHORT(), 10) >= 0.8
    assert success_rate(replanned.linear_policy(), SHORT(), 10) >= 0.8


def test_a_log_of_random_actions_is_enough():
    env, rows = limited(steps=5), []
    env.action_space.seed(0)
    for episode in range(80):
        observation = env.reset(seed=episode)[0]
        for _ in range(5):
            reached, reward, *ends, _ = env.step(action := env.action_space.sample())
            rows.append((observation, action, reward, observation := reached, *ends))
    before, actions, rewards, after, *ends = zip(*rows, strict=True)
    before, after = ({key: [o[key] for o in part] for key in part[0]} for part in (before, after))
    agent = PrototypeLSPI(env, seed=0).fit(Transitions(before, actions, rewards, after, *ends))
    # So short a log may vouch for only half of the way from random actions, which seldom arrive.
    assert success_rate(agent, SHORT(), 10) >= 0.5


def test_the_success_rate_is_the_share_of_episodes_that_end_in_success():
    told, logged = [], []

    def watch(local, _):
        if local["dones"][0]:
            told.append(local["infos"][0]["is_success"])
        return True

    from stable_baselines3.common.logger import KVWriter, Logger

    class Writer(KVWriter):
        def write(self, values, *_):
            logged.append(values.get("rollout/success_rate"))

    agent = PrototypeLSPI(limited(steps=2, radius=0.8), seed=0)
    agent.set_logger(Logger(None, [Writer()]))
    agent.learn(40, callback=watch)
    assert 0 < np.mean(told) < 1
    assert [rate for rate in logged if rate is not None][-1] == pytest.approx(np.mean(told))


def dummy_vec_env():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    return VecMonitor(DummyVecEnv([SHORT] * 2))


@pytest.mark.parametrize(
    ("make", "cost"),
    [
        (lambda: SHORT(OnePair), 1),
        (lambda: DoubledAlike(SHORT()), 2),
        (lambda: SyncVectorEnv([SHORT] * 2), 1),
        (lambda: AsyncVectorEnv([SHORT]), 1),
        (dummy_vec_env, 1),
    ],
    ids=["not batched", "wrapper", "sync", "async", "VecEnv"],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_reward_function_is_found(make, cost):
    env, achieved = make(), np.array([[0.0, 0.1], [0.0, 0.2], [0.1, 0.1]])
    rewards = goals_in(env).reward(achieved, np.zeros((3, 2)))
    env.close()
    np.testing.assert_array_equal(rewards, [0, -cost, -cost])


def test_the_keys_alone_make_no_goal():
    env = SHORT()
    env.unwrapped.compute_reward = None
    assert goals_in(env) is None


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (SHORT(NeedsInfo), "KeyError.*is_success.*empty info"),
        (SHORT(NotFinite), "not finite"),
        (Doubled(SHORT()), "disagrees .* giving -1 where -2 was paid"),
    ],
    ids=["needs info", "not finite", "disagrees"],
)
def test_an_unusable_reward_function_is_named_and_done_without(env, cause):
    with pytest.warns(UserWarning, match=f"compute_reward.*{cause}") as caught:
        agent = PrototypeLSPI(env, seed=0).learn(30)
    assert str(caught[0].message) in agent.diagnose()
    assert agent.last_fit.samples == 30


@pytest.mark.usefixtures("short_plans")
def test_thinning_does_not_blame_a_new_function_for_old_rewards():
    agent = PrototypeLSPI(SHORT(radius=0.1), seed=0, max_samples=150).learn(150)
    agent.set_env(SHORT(radius=1.0))
    assert agent.learn(60)._learner.state.fit.goal is not None


class Tiles(Point):
    def __init__(self):
        super().__init__(dims=1)
        self.observation_space = Dict(
            {key: Box(-10, 10, (1,), int) for key in self.observation_space}
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(axis=-1)

    def observe(self):
        return {key: np.rint(10 * part).astype(int) for key, part in super().observe().items()}

    def step(self, action):
        seen = super().step(action)[0]
        return seen, self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}), 0, 0, {}


def test_whole_number_goals_are_used_with_continuous_actions():
    agent = PrototypeLSPI(gym.wrappers.TimeLimit(Tiles(), 20), seed=0).learn(60)
    assert agent._learner.state.fit.goal is not None
