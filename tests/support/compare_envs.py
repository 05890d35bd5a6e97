"""Small environments for the comparison's tests, registered on import."""

import os
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """Push a noisy point towards zero. `trouble` strikes at the environment's 110th step."""

    observation_space = spaces.Box(-10, 10, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, trouble=None):
        self.trouble, self.steps = trouble, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1)
        return np.float32([self.position]), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 110:
            self._make_trouble()
        self.position += 0.4 * (action - 0.5) + self.np_random.normal(0, 0.05)
        return np.float32([self.position]), -abs(self.position), False, False, {}

    def _make_trouble(self):
        if "DRIFT_HANGS" in os.environ:
            Path(os.environ["DRIFT_HANGS"]).touch()
            threading.Event().wait()
        if self.trouble == "raise":
            raise RuntimeError("<b>wheel</b> fell off")
        if self.trouble == "exit":
            os._exit(7)
        if self.trouble == "quit":
            os._exit(0)
        if self.trouble == "hang":
            threading.Event().wait()


def towards_zero(observation):
    return observation[0] < 0


def too_far(observation):
    return 2


def mistaken(observation):
    return observation[3]


for name, trouble in {"Drift": None, "RaisingDrift": "raise"}.items():
    if f"{name}-v0" not in gym.registry:
        options = {"max_episode_steps": 5, "reward_threshold": -1.5, "kwargs": {"trouble": trouble}}
        gym.register(f"{name}-v0", "compare_envs:Drift", **options)
