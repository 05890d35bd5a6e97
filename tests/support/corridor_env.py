"""A user's own environment package, as `--gym-packages corridor_env` imports it."""

import os
import signal
import time

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Each step costs 1 until the right end, so the best return is 1 - length.

    At step `fault_at` of this copy's life it meets the given fault.
    """

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, length=4, fault=None, fault_at=None, render_mode=None):
        self.observation_space = gym.spaces.Discrete(length)
        self.action_space = gym.spaces.Discrete(2)
        self.render_mode = render_mode
        self.length, self.fault, self.fault_at, self.steps = length, fault, fault_at, 0
        if fault_at == 0:
            self.meet_fault()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        reward = self.meet_fault() if self.steps == self.fault_at else -1.0
        self.position = max(0, self.position + (1 if action else -1))
        arrived = self.position == self.length - 1
        return self.position, reward, arrived, False, {"is_success": arrived}

    def meet_fault(self):
        if self.fault == "nan":
            return np.nan
        if self.fault == "bug":
            raise RuntimeError("the simulator broke")
        if self.fault == "value":
            return float("the simulator's reading")
        if self.fault == "file":
            return open("the simulator's table").read()
        if self.fault == "hang":
            print("waiting", flush=True)
            time.sleep(60)
        if self.fault == "exit":
            raise SystemExit("the simulator quit")
        if self.fault == "kill_in_next_save":
            os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
        else:
            signal.raise_signal(signal.Signals[self.fault])
        return -1.0

    def render(self):
        frame = np.zeros((15, 16 * self.length, 3), np.uint8)
        frame[:, 16 * self.position : 16 * (self.position + 1)] = 255
        return frame


gym.register("mine/Corridor-v0", Corridor, max_episode_steps=20)
gym.register("mine/EndlessCorridor-v0", Corridor)
