"""Decisions of one step, with a narrow peak of reward."""

import numpy as np
from gymnasium.spaces import Box

from protorefine.envs.families.base import Family


class Dosing(Family):
    """Give each case one dose, from 0 to 100. An episode is that one step.

    The observation is up to three measurements of the case. The reward is a bell curve around the
    case's ideal dose, which is a smooth function of them plus Gaussian noise. So the optimum,
    which is the reference, is that function.
    """

    episodes = 200

    def _draw(self, rng: np.random.Generator) -> Box:
        direction = rng.normal(size=rng.integers(1, 4))
        self.sensitivities = direction / np.linalg.norm(direction)
        self.usual_dose, self.width = rng.uniform(35, 65), rng.uniform(4, 10)
        return Box(0, 100, (1,))

    def _start(self, rng: np.random.Generator) -> None:
        self.case = rng.normal(size=len(self.sensitivities))

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        ideal = self.reference_action()[0] + rng.normal(0, 0.25 * self.width)
        dose = min(max(float(action[0]), 0), 100)
        return np.exp(-0.5 * ((dose - ideal) / self.width) ** 2), True

    def _observe(self) -> np.ndarray:
        return self.case.copy()

    def reference_action(self) -> np.ndarray:
        return np.array([self.usual_dose + 30 * np.tanh(0.6 * self.sensitivities @ self.case)])
