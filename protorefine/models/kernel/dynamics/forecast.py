"""Smooth forecasts of the next state, the reward and the chance that an episode ends."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from protorefine.models.coordinates import Coordinates
from protorefine.models.kernel.dynamics.endings import Ending
from protorefine.models.kernel.dynamics.sharp import Sharp
from protorefine.models.kernel.dynamics.switches import Switches
from protorefine.models.kernel.regression import Smoother

# The mean next point if the episode goes on, the mean reward, and the chance that it goes on.
Means = tuple[np.ndarray, np.ndarray, np.ndarray]


class Regime(NamedTuple):
    """Steps that end an episode are fitted apart: their rewards and states follow other laws."""

    motion: Smoother  # (point, action) ↦ change of the point, and reward
    switching: Smoother  # (point, action) ↦ log-odds that each switch is on next
    limits: np.ndarray  # (2,) the least and the most of that reward
    ending: Ending
    sharp: Sharp | None = None  # (point, action, predicted point) ↦ a better reward, if any

    def __call__(
        self, coordinates: Coordinates, axes: np.ndarray, points: np.ndarray, codes: np.ndarray
    ) -> Means:
        low, high, inputs = coordinates.low, coordinates.high, np.concatenate([points, codes], 1)
        outputs = self.motion(inputs)
        reached = _within(points + outputs[:, :-1], low, high)
        if len(axes):
            reached[:, axes] = low[axes] + expit(self.switching(inputs)) * (high - low)[axes]
        inputs = np.concatenate([inputs, reached], 1)
        rewards = _within(outputs[:, -1], *self.limits)
        if self.sharp:
            rewards = _within(self.sharp(inputs, rewards), *self.limits)
        if self.ending.impossible:
            return reached, rewards, np.ones(len(points))
        ends, (least, most) = expit(self.ending.log_odds(inputs)[:, 0]), self.ending.limits
        last = _within(self.ending.reward(inputs)[:, 0], least, most) if least < most else least
        return reached, rewards + ends * (last - rewards), 1 - ends


class Dynamics(NamedTuple):
    switches: Switches
    usual: Regime
    unusual: Regime  # where the switches are not as usual

    def __call__(self, coordinates: Coordinates, points: np.ndarray, codes: np.ndarray) -> Means:
        """Each point under its own action."""
        axes = self.switches.axes
        means = self.usual(coordinates, axes, points, codes)
        if len(axes) and (rows := self.switches.unusual(coordinates, points)).any():
            others = self.unusual(coordinates, axes, points[rows], codes[rows])
            for mean, other in zip(means, others, strict=True):
                mean[rows] = other
        return means

    def endless(self) -> Self:
        never = Ending.never(len(self.usual.ending.log_odds.projection))
        usual, unusual = (regime._replace(ending=never) for regime in (self.usual, self.unusual))
        return self._replace(usual=usual, unusual=unusual)


def _within(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)  # a third of `clip`'s time on one row
