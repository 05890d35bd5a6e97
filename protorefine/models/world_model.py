"""What the learner may ask of an estimated model, and how its predictions are checked."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.normaliser import Normaliser
from protorefine.models.support import Support


class Prediction(NamedTuple):
    """The mean of what follows n observations and actions, in the environment's own units."""

    next_observations: np.ndarray  # (n, d) if the episode goes on
    rewards: np.ndarray
    continuation: np.ndarray  # the probability that it goes on


class Model(Protocol):
    """Any estimated model: counts, or a `WorldModel`."""

    @property
    def kind(self) -> str: ...

    @property
    def actions(self) -> Actions: ...

    def predict(self, samples: Samples) -> Prediction:
        """From the samples' observations and actions alone."""

    def embed(self, observations: np.ndarray) -> np.ndarray:
        """(n, r) embeddings, whose distances say how differently the observations behave."""

    def cells(self, observations: np.ndarray) -> np.ndarray:
        """Rows that are equal for observations that the model hardly tells apart."""

    def novelty(self, observation: np.ndarray) -> float:
        """0 on a sample, and toward 1 far from all of them."""


class Step(NamedTuple):
    """One imagined step from n normalised states, on NumPy's arrays or JAX's."""

    next_states: Any  # (n, D) if the episode goes on
    rewards: Any  # (n,) whether or not it does
    continuation: Any  # (n,) the probability that it goes on
    uncertainty: Any = 0.0  # (n,) the probability that all this is wrong, for lack of samples


@dataclass(frozen=True)
class WorldModel(ABC):
    """A model that generalises between observations. It works on normalised states."""

    terminations_are_failures: ClassVar[bool] = True  # If so, plans may add a penalty to them.

    layout: Layout
    normaliser: Normaliser
    support: Support
    action_limits: np.ndarray  # (2, k) the box of continuous actions that the samples support

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @abstractmethod
    def step(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator | None = None
    ) -> Step:
        """The mean step or, given a generator, a random one with its uncertainty."""

    @property
    def differentiable(self) -> Any:
        """The same steps in a form that JAX can differentiate, or None. See `Ensemble`."""
        return None

    def outcomes(
        self, states: np.ndarray, actions: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states that n means stand for, the row of each among those, and its probability.

        The first n are the likeliest.
        """
        return means, np.arange(len(means)), np.ones(len(means))

    def noise(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """(n, D) a draw of the noise that `outcomes` leaves out, or None if that is too small."""
        return None

    def predict(self, samples: Samples) -> Prediction:
        """The mean step from each sample.

        `step` clips to the normaliser's limits, so a value far past one, such as a new set-point,
        would jump back to it. Here that value changes only as much as it would at the limit.
        """
        step = self.step(states := self.normaliser(samples.observations), samples.actions)
        reached, within = step.next_states, states.clip(self.normaliser.low, self.normaliser.high)
        if (jumped := (within != states) & (reached == within)).any():
            changes = self.step(within, samples.actions).next_states - within
            reached = np.where(jumped, states + changes, reached)
        return Prediction(self.observations(reached), step.rewards, step.continuation)

    def observations(self, states: np.ndarray) -> np.ndarray:
        return self.normaliser.restore(states, self.layout)

    @cached_property
    def unread(self) -> np.ndarray:
        """(d,) True for the columns that vary, and that `observations` can only estimate."""
        return np.zeros(len(self.layout.low), bool)

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self.normaliser(observations) @ self.metric

    def cells(self, observations: np.ndarray) -> np.ndarray:
        return np.floor(5 * self.embed(observations))  # A cell is a fifth of a deviation wide.

    def novelty(self, observation: np.ndarray) -> float:
        square = self.support.squared_distances(self.normaliser(observation[None]))[0]
        return float(square / (1 + square))

    @property
    def metric(self) -> np.ndarray:
        """(D, r) from states to embeddings."""
        return self.support.metric

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.layout, self.action_limits)


class Residuals(NamedTuple):
    """A model's errors on n samples. States are compared as embeddings, which leave out noise."""

    states: np.ndarray  # (n, r) predicted next state less the real one
    changes: np.ndarray  # (n, r) the same for predicting no change, as a yardstick
    rewards: np.ndarray  # (n,)
    continuation: np.ndarray  # (n,) as predicted

    def relative(self, rows: np.ndarray | slice = slice(None)) -> float:
        """The root mean square error of those next states, over that of predicting no change."""
        error, change = np.linalg.norm(self.states[rows]), np.linalg.norm(self.changes[rows])
        return float(error / change if change else error)


def prediction_error(predicted: Prediction, samples: Samples, judge: Model) -> Residuals:
    """The errors of a prediction for these samples, in the metric of `judge`."""
    reached = judge.embed(samples.next_observations)
    return Residuals(
        judge.embed(predicted.next_observations) - reached,
        judge.embed(samples.observations) - reached,
        predicted.rewards - samples.rewards,
        predicted.continuation,
    )
