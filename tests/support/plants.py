"""Small tasks of the kinds that users bring, and a way to score a controller on them."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Integrator(gym.Env):
    """x ← x + gain × a for 50 steps, paying -|x - target|. The sensor fails at step `glitch`."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), float), Box(-1, 1, (1,), float)

    def __init__(self, target=0.0, gain=0.1, glitch=None):
        self.target, self.gain, self.glitch, self.total = target, gain, glitch, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1), 0
        return np.array([self.x]), {}

    def step(self, action):
        self.x += self.gain * action.item()
        self.steps, self.total = self.steps + 1, self.total + 1
        seen = 1e6 if self.total == self.glitch else self.x
        return np.array([seen]), -abs(self.x - self.target), False, self.steps == 50, {}

    def score(self, act):
        """The mean return from evenly spaced starts, for a function of a batch."""
        x, total = np.linspace(-0.95, 0.95, 20)[:, None], 0.0
        for _ in range(50):
            x = x + self.gain * act(x)
            total -= np.abs(x - self.target).mean()
        return total

    def regret(self, agent):
        """Its cost over the least possible."""
        best = self.score(lambda x: np.clip((self.target - x) / self.gain, -1, 1))
        return self.score(lambda x: agent.predict(x)[0]) / best


class Peak(gym.Env):
    """One step, which pays only near the action `top`."""

    observation_space = Box(-1, 1, (1,), float)

    def __init__(self, top, width=0.2):
        self.top, self.width, self.action_space = top, width, Box(-5, 5, (len(top),), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), np.exp(-((action - self.top) ** 2).sum() / self.width), True, False, {}


class Coil(gym.Env):
    """A current that follows a drifting set-point. Full voltage would trip it in one step."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), float), Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-0.5, 0.5, 2), 0
        return self.x, {}

    def step(self, action):
        (current, wanted), self.steps = self.x, self.steps + 1
        current = 0.9 * current + 3 * action.item()
        self.x = np.array([current, 0.95 * wanted + 0.05 * self.np_random.normal()])
        tripped = abs(current) > 1
        return self.x, -20.0 if tripped else -abs(current - wanted), tripped, self.steps == 50, {}
