"""Set-point control of process plants."""

import itertools
import math
from collections import deque
from collections.abc import Iterable

import numpy as np
from gymnasium.spaces import Box

from protorefine.envs.base import AGENT, GOAL, OBSTACLE, bar
from protorefine.envs.families.base import ReferenceEnv, TunedFamily


class Process(TunedFamily):
    """A valve acts through a dead time and two lags, of which only the noisy output is measured.

    The observation is that measurement and the set-point, and a step costs their distance.
    The reference is the best PI controller on a grid of gains and reset times.
    """

    length = 120
    AMBIENT = 20  # the output when the valve is shut

    def _draw(self, rng: np.random.Generator) -> Box:
        self.slow_lag, self.fast_lag = rng.uniform(8, 25), rng.uniform(1, 5)
        self.dead_time = int(rng.integers(0, 5))
        self.gain = rng.uniform(0.5, 2)
        return Box(0, 100, (1,))

    def _start(self, rng: np.random.Generator) -> None:
        self.set_point = self.AMBIENT + self.gain * rng.uniform(30, 70)
        valve = rng.uniform(20, 80)
        self.inner = self.output = self.measured = self.AMBIENT + self.gain * valve
        self.delayed = deque([valve] * self.dead_time)
        self._integral = 50.0

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        self.delayed.append(min(max(float(action[0]), 0), 100))
        steady = self.AMBIENT + self.gain * self.delayed.popleft()
        self.inner += (steady - self.inner) / self.slow_lag
        self.output += (self.inner - self.output) / self.fast_lag
        self.measured = self.output + 0.1 * self.gain * rng.normal()
        return -abs(self.measured - self.set_point), False

    def _observe(self) -> np.ndarray:
        return np.array([self.measured, self.set_point])

    def tunings(self) -> Iterable[tuple[float, float]]:
        return itertools.product((0.5, 1, 1.5, 2, 3, 5, 8), (5, 8, 12, 18, 28, 45))

    def reference_action(self) -> np.ndarray:
        gain, reset_time = self.tuning
        proportional = gain * ((self.set_point - self.measured) / self.gain)
        # The integral stands still while the valve is saturated, so that it does not wind up.
        if 0 < self._integral + proportional < 100:
            self._integral += proportional / reset_time
        return np.array([min(max(self._integral + proportional, 0), 100)])

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        levels = np.array([self.inner, self.measured, self.set_point])
        inner, measured, wanted = (levels - self.AMBIENT) / (100 * self.gain)
        return [
            (bar(pixels, 0, 2, inner), OBSTACLE),
            (bar(pixels, 1, 2, measured), AGENT),
            (bar(pixels, 1, 2, wanted + 0.004, wanted - 0.004), GOAL),
        ]


class Reactor(TunedFamily):
    """Hold a stirred tank at a temperature from which its exothermic reaction would run away.

    The observation is the conversion, the temperature and the set-point, and the action is the
    coolant's temperature. All are dimensionless. A step costs the distance from the set-point.
    The reference knows the equations: it cancels the heat of reaction (feedback linearisation)
    and closes the best share of the error in each step.
    """

    length = 60
    STEP, SUBSTEPS = 0.2, 4  # a step's length is in residence times
    COOLANT_LIMIT = 8.0

    def _draw(self, rng: np.random.Generator) -> Box:
        self.damkohler, self.heat, self.cooling = rng.uniform([0.06, 7, 0.3], [0.085, 8.5, 0.5])
        return Box(-self.COOLANT_LIMIT, self.COOLANT_LIMIT, (1,))

    def _start(self, rng: np.random.Generator) -> None:
        drawn = rng.uniform([0.15, 1, 1.5], [0.6, 3.5, 4])
        self.conversion, self.temperature, self.set_point = drawn.tolist()

    def rates(self, conversion: float, temperature: float, coolant: float) -> tuple[float, float]:
        """How fast the conversion and the temperature change."""
        arrhenius = math.exp(temperature / (1 + temperature / 20))
        reaction = self.damkohler * (1 - conversion) * arrhenius
        exchange = self.cooling * (coolant - temperature)
        return reaction - conversion, self.heat * reaction - temperature + exchange

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        coolant = min(max(float(action[0]), -self.COOLANT_LIMIT), self.COOLANT_LIMIT)
        interval = self.STEP / self.SUBSTEPS
        for _ in range(self.SUBSTEPS):
            converting, warming = self.rates(self.conversion, self.temperature, coolant)
            # The reaction cannot use more than there is.
            self.conversion = min(self.conversion + interval * converting, 1.0)
            self.temperature += interval * warming
        self.temperature += rng.normal(0, 0.03)
        return -abs(self.temperature - self.set_point), False

    def _observe(self) -> np.ndarray:
        return np.array([self.conversion, self.temperature, self.set_point])

    def tunings(self) -> Iterable[float]:
        return 0.4, 0.6, 0.8, 0.9, 1.0, 1.1, 1.2

    def reference_action(self) -> np.ndarray:
        wanted = self.tuning * (self.set_point - self.temperature) / self.STEP
        _, unforced = self.rates(self.conversion, self.temperature, 0.0)
        coolant = (wanted - unforced) / self.cooling
        return np.clip([coolant], -self.COOLANT_LIMIT, self.COOLANT_LIMIT)


class Tanks(ReferenceEnv):
    """Three leaking tanks in a row, each with a pump. A step costs the sum of their errors.

    The observation is the three levels and their set-points. The reference is proportional.
    """

    length = 60

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(Box(0, 1, (3,)), render_mode)
        self.observation_space = Box(0, 1, (6,))

    def _start(self, rng: np.random.Generator) -> None:
        self.levels, self.set_points = rng.uniform(0.1, 0.9, 3), rng.uniform(0.3, 0.7, 3)

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        first, second = 0.03 * (self.levels[:-1] - self.levels[1:])
        exchanged = np.array([-first, first - second, second])
        levels = self.levels + 0.1 * action.clip(0, 1) - 0.06 * np.sqrt(self.levels) + exchanged
        self.levels = np.clip(levels + 0.002 * rng.normal(size=3), 0, 1)
        return -np.abs(self.levels - self.set_points).sum(), False

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.levels, self.set_points], dtype=np.float32)

    def reference_action(self) -> np.ndarray:
        levels, set_points = self._observe().reshape(2, 3)
        return np.clip(0.42 + 8 * (set_points - levels), 0, 1)
