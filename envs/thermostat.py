"""A set-point plant with a lag, and the rule that a user would write for it."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from protorefine.envs.base import AGENT, GOAL, OBSTACLE, DrawnEnv, bar

# For a step of ten minutes.
BOILER = 12.0  # °C that full power adds to the radiator
COOLING, WARMING = 0.25, 0.04  # shares of their gap that the radiator loses and the room gains
LEAK = 0.04  # the share of its gap to the outdoors that the room loses
LOW, HIGH = np.array([-20.0, -20, -10, 17]), np.array([70.0, 120, 15, 23])


class Thermostat(DrawnEnv):
    """Hold a room at its set-point through a radiator, which is slow to warm and to cool.

    The observation is the room, the radiator, the outdoors and the set-point, in °C. The action
    is the boiler's power, from 0 to 1. A step costs the room's distance from the set-point.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(Box(0.0, 1.0, (1,), np.float32), render_mode)
        self.observation_space = Box(LOW.astype(np.float32), HIGH.astype(np.float32))
        self.state = LOW.copy()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform([15, 20, -5, 17], [24, 50, 12, 23])
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.size(action) != 1 or not np.isfinite(action).all():
            raise ValueError(f"The action must be one number from 0 to 1, not {action!r}.")
        power, (room, radiator, outdoors, _) = np.clip(action, 0, 1).item(), self.state
        draught, weather = self.np_random.normal(0, [0.03, 0.2])
        warming = WARMING * (radiator - room) - LEAK * (room - outdoors) + draught
        heating = BOILER * power - COOLING * (radiator - room)
        self.state = np.clip(self.state + np.array([warming, heating, weather, 0]), LOW, HIGH)
        reward = -float(abs(self.state[0] - self.state[3]))
        return self.state.astype(np.float32), reward, False, False, {}

    def reference_action(self) -> np.ndarray:
        return rule(self.state.astype(np.float32))

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        room, radiator, outdoors, wanted = (self.state + 10) / 90
        return [
            (bar(pixels, 0, 3, radiator) | bar(pixels, 2, 3, outdoors), OBSTACLE),
            (bar(pixels, 1, 3, room), AGENT),
            (bar(pixels, 1, 3, wanted + 0.004, wanted - 0.004), GOAL),
        ]


def rule(observation: np.ndarray, gain: float = 0.15) -> np.ndarray:
    """The power that holds the set-point in this weather, plus a proportional correction."""
    room, _, outdoors, wanted = observation
    steady = COOLING * LEAK / (WARMING * BOILER) * (wanted - outdoors)
    return np.clip([steady + gain * (wanted - room)], 0, 1).astype(np.float32)
