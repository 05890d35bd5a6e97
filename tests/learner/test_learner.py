"""The learner at work: exploring, and learning in any basis and any units."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit
from medians import assert_median

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.data.samples import Layout, Samples
from protorefine.settings import BASES, COUNT_BASES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Slope(gym.Env):
    """Start near 0 and step 0.1 either way. Each step costs 1, until the end at `length`."""

    action_space = Discrete(2)

    def __init__(self, length=1.0, unit=1.0, origin=0.0, cost=1.0):
        self.length, self.unit, self.origin, self.cost = length, unit, origin, cost
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0, 0.1)
        return self.observe(), {}

    def step(self, action):
        self.place = max(self.place + 0.2 * action - self.np_random.uniform(0.09, 0.11), 0)
        return self.observe(), -self.cost, bool(self.place > self.length), False, {}

    def observe(self):
        return np.array([self.origin + self.unit * self.place])


def score(agent, env):
    return run_episodes(agent, env, range(1000, 1003)).returns.mean()


def samples_of(actions, rewards, terminated=False, masks=None):
    count = len(rewards)
    places, flags = np.zeros((count, 1)), np.zeros(count, bool)
    masks = np.zeros((count, 0), bool) if masks is None else masks
    return Samples(places, actions, rewards, places, flags | terminated, flags, flags, masks, masks)


def test_uninformative_means_that_only_actions_cost_and_nothing_has_ended():
    actions, first = np.random.default_rng(0).uniform(-1, 1, (200, 2)), np.arange(200) == 0
    layout = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, action_dims=2)
    effort = -(actions**2).sum(axis=1)
    for rewards in (np.zeros(200), -np.ones(200), effort, 1e-20 * effort):
        assert samples_of(actions, rewards).uninformative(layout)
        assert not samples_of(actions, rewards, terminated=first).uninformative(layout)
    assert not samples_of(actions, effort + first).uninformative(layout)
    assert not samples_of(actions, 1e-20 * first).uninformative(layout)
    assert not samples_of(actions, 1000 + 0.5 * first).uninformative(layout)


def test_each_discrete_action_may_have_a_cost_of_its_own():
    layout = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, n_actions=4)
    actions = np.arange(200)[:, None] % 4
    fuel = np.array([0, -0.03, -0.3, -0.03])[actions[:, 0]]
    assert samples_of(actions, fuel).uninformative(layout)
    assert not samples_of(actions, fuel + (np.arange(200) == 7)).uninformative(layout)


def test_exploration_reaches_an_end_that_random_steps_would_not():
    # 40 steps away, where a random walk of 80 steps strays about 9.
    def terminations(seed):
        agent = PrototypeLSPI(TimeLimit(Slope(4), 80), seed=seed).learn(700)
        return agent.transitions().terminated.sum()

    assert_median(terminations, lambda count: count >= 1)


@pytest.mark.parametrize("basis", [name for name in BASES if name not in COUNT_BASES])
def test_every_basis_learns_the_way(basis):
    def run(seed):
        env = TimeLimit(Slope(), 60)
        agent = PrototypeLSPI(env, basis=basis, gamma=0.9, max_states=64, seed=seed)
        return score(agent.learn(200), env)

    assert_median(run, lambda found: found > -15)  # The best is -10.


@pytest.mark.parametrize(("unit", "origin", "cost"), [(1e-25, 0, 3e20), (-7e20, 1e25, 1e-25)])
def test_other_units_give_the_same_values(unit, origin, cost):
    env, places = TimeLimit(Slope(1, unit, origin, cost), 60), np.array([[0.25], [0.55], [0.85]])
    agents = (PrototypeLSPI(env, gamma=0.9, seed=seed).learn(250) for seed in range(3))
    values = [agent.q_values(origin + unit * places).max(axis=1) / cost for agent in agents]
    steps_left = np.array([8, 5, 2])
    assert np.median(values, axis=0) == pytest.approx(-(1 - 0.9**steps_left) / 0.1, abs=1)
