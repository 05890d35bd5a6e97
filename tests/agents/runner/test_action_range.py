"""Action bounds that are far too wide are refused, and wide bounds that are useful are not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from protorefine import PrototypeLSPI


class Cart(gym.Env):
    """Each unit of the action moves it by `gain`. `pay(x, action)` is the reward."""

    observation_space = Box(-np.inf, np.inf, (1,), float)

    def __init__(self, low, high, gain=0.3, pay=lambda x, a: -(x**2), start=(-2, 2), **limits):
        self.action_space, self.gain, self.pay, self.start = Box(low, high), gain, pay, start
        self.wall, self.edge = limits.get("wall", np.inf), limits.get("edge", np.inf)
        self.motor = limits.get("motor", np.inf)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(*self.start), 0
        return np.array([self.x]), {}

    def step(self, action):
        push = np.clip(float(action[0]), -self.motor, self.motor)
        self.x, self.t = np.clip(self.x + self.gain * push, -self.wall, self.wall), self.t + 1
        reward = self.pay(self.x, float(action[0]))
        return np.array([self.x]), reward, abs(self.x) > self.edge, self.t == 40, {}


def explored(env, calls=1):
    agent = PrototypeLSPI(env, seed=0, n_prototypes=2)
    for _ in range(calls):
        agent.learn(90 // calls * agent.n_envs)
    return agent


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(Cart(-150, 150), id="150"),
        pytest.param(Cart(-300, 300), id="300"),
        pytest.param(Cart(-1e4, 1e4), id="1e4"),
        pytest.param(Cart(-1e10, 1e10), id="1e10"),
        pytest.param(Cart(0, 1e6), id="one-sided"),
        pytest.param(Cart(-1e4, 1e4, wall=5), id="walls"),
        pytest.param(Cart(-1e4, 1e4, pay=lambda x, a: 1.0, edge=3), id="falls off"),
        pytest.param(Cart(-1e4, 1e4, pay=lambda x, a: -((x - 1) ** 2), start=(0, 0)), id="from 0"),
        pytest.param(Cart(-1e4, 1e4, pay=lambda x, a: -(x**2) - a**2, motor=1), id="costs"),
        pytest.param(gym.vector.SyncVectorEnv([lambda: Cart(-1e4, 1e4)] * 2), id="vector"),
    ],
)
def test_bounds_that_dwarf_the_useful_actions_are_refused(env):
    with pytest.raises(ValueError, match=r"action space, Box\(.*too wide.*Give the useful range"):
        explored(env)


def test_the_trial_goes_on_across_calls():
    with pytest.raises(ValueError, match="too wide"):
        explored(Cart(-1e4, 1e4), calls=3)


@pytest.mark.parametrize(
    "pay", [lambda x, a: -abs(x - 5), lambda x, a: (x > 3) - 1e-9 * a**2], ids=["far", "sparse"]
)
def test_thrusters_that_start_at_rest_pass_their_trial(pay):
    agent = explored(Cart(-1e4, 1e4, 1e-4, pay, start=(0, 0)))
    actions = agent.transitions().actions
    assert agent.num_timesteps == len(actions) == 90
    assert (actions == 0).sum() == 10 and np.abs(actions[-20:]).max() > 5000


def test_a_heater_runs_as_it_would_with_its_power_in_kilowatts():
    watts, kilowatts = (
        explored(Cart(0, most, 1 / most, lambda x, a: -abs(x - 21), (15, 18))).transitions()
        for most in (5000, 5)
    )
    np.testing.assert_allclose(watts.actions, 1000 * kilowatts.actions, rtol=1e-6)


def test_a_capacity_of_which_little_is_needed_is_not_refused():
    actions = explored(Cart(0, 400, gain=0.05)).transitions().actions
    assert len(actions) == 90 and (actions == 0).sum() >= 10
