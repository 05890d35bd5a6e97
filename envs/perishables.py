"""A stock problem with goods that spoil, and the rule that a user would write for it."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from protorefine.envs.base import AGENT, GOAL, OBSTACLE, DrawnEnv, bar

MAX_ORDER = 12
PRICE, COST = 2.0, 1.0
LEAST_DEMAND, MEAN_DEMAND, MOST_DEMAND = 1.0, 5.0, 9.0


class Perishables(DrawnEnv):
    """Order goods that arrive tomorrow and can be sold for two days, the oldest first.

    The observation is the units on their last day, the fresh units, and today's expected demand,
    which drifts. The action is the order. Demand is Poisson, and what is not met is lost. The
    reward is the day's takings less the order's cost.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(MAX_ORDER + 1, render_mode)
        high = np.array([MAX_ORDER, MAX_ORDER, MOST_DEMAND], np.float32)
        self.observation_space = Box(np.array([0, 0, LEAST_DEMAND], np.float32), high)
        self.state = np.array([0, 0, MEAN_DEMAND])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.append(self.np_random.integers(0, [4, 8]), self.np_random.uniform(2, 8))
        return self.state.astype(np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        order, (old, fresh, expected) = self._index(action), self.state
        sold = min(self.np_random.poisson(expected), old + fresh)
        expected += 0.1 * (MEAN_DEMAND - expected) + self.np_random.normal(0, 0.8)
        left = min(fresh, old + fresh - sold)
        self.state = np.array([left, order, np.clip(expected, LEAST_DEMAND, MOST_DEMAND)])
        return self.state.astype(np.float32), float(PRICE * sold - COST * order), False, False, {}

    def reference_action(self) -> int:
        return rule(self.state.astype(np.float32))

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        heights, colours = self.state / MAX_ORDER, (AGENT, GOAL, OBSTACLE)
        return [(bar(pixels, place, 3, heights[place]), colours[place]) for place in range(3)]


def rule(observation: np.ndarray, days: float = 2.4) -> int:
    """Order up to so many days of the expected demand."""
    old, fresh, expected = observation
    return int(np.clip(np.round(days * expected - old - fresh), 0, MAX_ORDER))
