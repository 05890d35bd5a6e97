"""Small plants with their users' controllers, and a user's own loop."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

QUICK = {"seed": 0, "gamma": 0.9, "n_prototypes": 2, "max_states": 200, "memory": 0}


class Valve(gym.Env):
    """x ← x + (a - 50) / 200 for 25 steps, paying -|x|. Its actions are float32 per cents."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), float), Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), 0
        return self.x, {}

    def step(self, action):
        self.x, self.steps = self.x + (float(action[0]) - 50) / 200, self.steps + 1
        return self.x, -abs(self.x[0]), False, self.steps == 25, {}


class Lane(gym.Env):
    """Stay or go on along five cells. Each step costs 1, until the last cell or ten steps."""

    observation_space, action_space = Discrete(5), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.steps = 0
        return 0, {}

    def step(self, action):
        self.cell, self.steps = self.cell + int(action), self.steps + 1
        return self.cell, -1.0, self.cell == 4, self.steps == 10, {}


def timid(observation):
    return 50 - 10 * observation


def dawdling(cell):
    """It never leaves the third cell."""
    return int(cell != 2)


class PI:
    """It keeps what it was asked, by episode."""

    def __init__(self):
        self.episodes = []

    def reset(self):
        self.integral = 0.0
        self.episodes.append([])

    def __call__(self, observation):
        self.episodes[-1].append(float(observation[0]))
        self.integral += observation
        return 50 - 10 * observation - 0.3 * self.integral


def counting(observation):
    """A function whose state, unlike an object's, cannot be copied."""
    counting.calls += 1
    return timid(observation) + counting.calls / 10


counting.reset = lambda: setattr(counting, "calls", 0)
pi = PI()


def run(agent, env, count, seed=0, limiter=lambda action: action):
    """The user's own loop. It gives each step as `observe` got it."""
    observation, taken = env.reset(seed=seed)[0], []
    for _ in range(count):
        reached, reward, *ends, _ = env.step(action := limiter(agent.act(observation)))
        taken.append((observation, action, reward, reached, *ends))
        agent.observe(*taken[-1])
        observation = env.reset()[0] if any(ends) else reached
    return taken


def replayed(controller, data):
    """What a controller does along some `Transitions` of one environment."""
    actions = []
    for observation, start in zip(data.observations, data.starts, strict=True):
        if start:
            controller.reset()
        actions.append(controller(observation))
    return np.array(actions)


gym.register("Valve-v0", Valve)
