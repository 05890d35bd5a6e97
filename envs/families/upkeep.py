"""Maintenance, where the costly event is rare."""

from collections.abc import Iterable

import numpy as np

from protorefine.envs.families.base import TunedFamily

SERVICE_COST = 5


class Upkeep(TunedFamily):
    """Run a wearing machine (action 0) or service it (1). A failure is rare and costs far more.

    The observation is the wear and the vibration, which leaps at a failure. The reference
    services the machine past the best threshold of wear.
    """

    episodes = 200

    def _draw(self, rng: np.random.Generator) -> int:
        self.wear_rate, self.failure_cost = rng.uniform(0.02, 0.06), rng.uniform(50, 200)
        self.failure_vibration = 10 ** rng.uniform(1, 3)
        return 2

    def _start(self, rng: np.random.Generator) -> None:
        self.wear, self.vibration = rng.uniform(0, 0.5), 1.0

    def _advance(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        failed = rng.random() < 0.1 * self.wear**4 and not action
        self.vibration = self.failure_vibration if failed else rng.normal(1, 0.05)
        worn = self.wear + rng.exponential(self.wear_rate)
        self.wear = 0.0 if failed or action else worn
        return -SERVICE_COST * action - self.failure_cost * failed, False

    def _observe(self) -> np.ndarray:
        return np.array([self.wear, self.vibration])

    def tunings(self) -> Iterable[float]:
        return np.arange(0.2, 0.9, 0.05).tolist()

    def reference_action(self) -> int:
        return int(self.wear > self.tuning)
