"""What the agent may ask of any estimated model: counts, the kernel model or the networks."""

from typing import NamedTuple, Protocol

import numpy as np

from protorefine.data.samples import Samples
from protorefine.models.actions import Actions


class Prediction(NamedTuple):
    """The mean of what follows n observations and actions, in the environment's own terms."""

    next_observations: np.ndarray  # (n, d) if the episode goes on
    rewards: np.ndarray
    going: np.ndarray  # the chance that it goes on


class Model(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def actions(self) -> Actions: ...

    def predict(self, samples: Samples) -> Prediction:
        """From the samples' observations and actions alone."""

    def errors(self, samples: Samples) -> tuple[float, float]:
        """Of the next state, from 0 to about 1, and of the reward."""

    def embed(self, observations: np.ndarray) -> np.ndarray:
        """(n, r) points whose distances say how differently the observations behave."""

    def situations(self, observations: np.ndarray) -> np.ndarray:
        """Rows that are equal for observations that the model hardly tells apart."""

    def novelty(self, observation: np.ndarray) -> float:
        """From 0 on a sample toward 1, far from all."""
