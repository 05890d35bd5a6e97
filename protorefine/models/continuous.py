"""What the models that generalise between observations share.

They work on points, which are standardised observations, and on flat actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.coordinates import Coordinates
from protorefine.models.protocol import Prediction
from protorefine.models.support import Support

MAX_DOUBT = 0.2


class Forecast(NamedTuple):
    next_points: Any  # (n, D) if the episode goes on
    rewards: Any  # (n,) whether or not it does
    going: Any  # (n,) the chance that it goes on
    doubts: Any = 0.0  # (n,) the chance that all this is wrong, for want of samples

    def charged(self, forfeit: Any) -> "Forecast":
        return self._replace(rewards=self.rewards - forfeit * (1 - self.going))


@dataclass(frozen=True)
class ContinuousModel(ABC):
    kind: ClassVar[str]
    differentiable: ClassVar[bool] = False

    layout: Layout
    coordinates: Coordinates
    support: Support
    action_limits: np.ndarray  # (2, k) the box of continuous actions that the data supports
    gamma: float
    forfeit: float = field(default=0.0, kw_only=True)  # what plans add to the cost of an ending

    @abstractmethod
    def forecast(self, points: np.ndarray, actions: np.ndarray) -> Forecast:
        """The mean step."""

    @abstractmethod
    def draw(self, points: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Forecast:
        """A step with the environment's randomness."""

    def branches(
        self, points: np.ndarray, actions: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points that n mean forecasts stand for, each one's row among those, and its chance.

        The first n are the likeliest.
        """
        return means, np.arange(len(means)), np.ones(len(means))

    def backup(
        self, points: np.ndarray, actions: np.ndarray, tests: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """R_a and γ E_a φ, (n, m) and (n, m, K), for (n, m, k) actions: all that Eq. 6 reads."""
        count, width, axes = actions.shape
        pairs = points.repeat(width, axis=0), actions.reshape(-1, axes)
        step = self.forecast(*pairs).charged(self.forfeit)
        ends, rows, chances = self.branches(*pairs, step.next_points)
        ahead = (self.gamma * step.going[rows] * chances)[:, None] * tests(ends)
        means = ahead[: count * width]
        np.add.at(means, rows[count * width :], ahead[count * width :])
        return step.rewards.reshape(count, width), means.reshape(count, width, -1)

    def observations(self, points: np.ndarray) -> np.ndarray:
        """The nearest that the observation space holds."""
        return self.coordinates.restored(points, self.layout)

    def predict(self, samples: Samples) -> Prediction:
        points = self.coordinates(samples.observations)
        step = self.forecast(points, samples.actions)
        reached = self.observations(step.next_points)
        return Prediction(reached, step.rewards, step.going)

    def errors(self, samples: Samples) -> tuple[float, float]:
        """The next state's error over its change, in the metric, and the reward's error (RMS)."""
        guess, going = self.predict(samples), ~samples.terminated
        reached = self.embed(samples.next_observations)
        miss = np.linalg.norm((reached - self.embed(guess.next_observations))[going])
        change = np.linalg.norm((reached - self.embed(samples.observations))[going])
        reward_error = np.sqrt(np.mean((guess.rewards - samples.rewards) ** 2))
        return float(miss / change if change else miss), float(reward_error)

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self.coordinates(observations) @ self.metric

    def novelty(self, observation: np.ndarray) -> float:
        gap = self.support.gaps(self.coordinates(observation[None]))[0]
        return float(gap / (1 + gap))

    def situations(self, observations: np.ndarray) -> np.ndarray:
        return np.floor(5 * self.embed(observations))  # cells a fifth of a deviation wide

    @property
    def metric(self) -> np.ndarray:
        return self.support.metric

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.layout, self.action_limits)
