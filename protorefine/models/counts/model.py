"""The maximum-likelihood model over the states seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from protorefine.config import Counts
from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.maths.neighbours import Index, build_index, first_nearest
from protorefine.models.actions import Actions
from protorefine.models.counts.tally import Tally
from protorefine.models.normaliser import Normaliser
from protorefine.models.successors import Successors
from protorefine.models.world_model import Prediction


@dataclass(frozen=True)
class SeenStates:
    """Numbers the observations seen. Any other is read as the nearest of them."""

    normaliser: Normaliser
    observations: np.ndarray  # (S, d)

    def locate(self, observations: np.ndarray) -> np.ndarray:
        states = self.find(observations)
        if (unseen := states < 0).any():
            states[unseen] = first_nearest(*self._index, self.normaliser(observations[unseen]))
        return states

    def find(self, observations: np.ndarray) -> np.ndarray:
        """The number of each observation, or -1 if it was never seen."""
        keys = observation_keys(observations)
        return np.array([self._numbers.get(key, -1) for key in keys], np.int64)

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        return {key: state for state, key in enumerate(observation_keys(self.observations))}

    @cached_property
    def _index(self) -> tuple[Index, np.ndarray]:
        states = self.normaliser(self.observations)
        return build_index(states), states


@dataclass(frozen=True)
class CountModel:
    kind: ClassVar[str] = "counts"

    seen: SeenStates
    tally: Tally
    visits: np.ndarray  # (S, A); a pair with none counts as untried, whatever the tally holds

    @classmethod
    def fit(cls, layout: Layout, samples: Samples, config: Counts) -> Self:
        tally = Tally(layout, samples, config)
        observations = np.frombuffer(b"".join(tally.states)).reshape(len(tally.states), -1).copy()
        seen = SeenStates(Normaliser.fit(layout, observations), observations)
        return cls(seen, tally, tally.pairs["visits"].copy())

    @property
    def actions(self) -> Actions:
        return self.tally.actions

    @property
    def allowed(self) -> np.ndarray:
        """(S, A) the actions that no mask has forbidden."""
        return ~self.tally.pairs["forbidden"]

    @cached_property
    def all_successors(self) -> Successors:
        """Of every state under every action."""
        return self._successors(np.arange(self.visits.size))

    def successors(self, observations: np.ndarray, actions: np.ndarray) -> Successors:
        """Of each observation under its own action."""
        first = self.seen.locate(observations) * len(self.actions)
        return self._successors(first + self.actions.cells(actions))

    def predict(self, samples: Samples) -> Prediction:
        """An action that was never tried is taken to change nothing."""
        found = self.successors(samples.observations, samples.actions)
        continuation = np.bincount(found.pairs, found.probabilities[:, 0], len(samples))
        reached, ahead = 0 * samples.observations, self.seen.observations[found.states[:, 0]]
        np.add.at(reached, found.pairs, found.probabilities * ahead)
        reached[continuation == 0] = samples.observations[continuation == 0]
        reached /= np.where(continuation, continuation, 1)[:, None]
        return Prediction(reached, found.rewards, continuation + found.novelty)

    def likelihoods(self, samples: Samples) -> np.ndarray:
        """(n,) the probability that the model gives to each sample's next state or termination."""
        found = self.successors(samples.observations, samples.actions)
        reached, probabilities = self.seen.find(samples.next_observations), found.probabilities.T[0]
        right = probabilities * (found.states[:, 0] == reached[found.pairs])
        hits, listed = (np.bincount(found.pairs, x, len(samples)) for x in (right, probabilities))
        return np.where(samples.terminated, 1 - listed - found.novelty, hits)

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self.seen.normaliser(observations)

    def cells(self, observations: np.ndarray) -> np.ndarray:
        return observations

    def novelty(self, observation: np.ndarray) -> float:
        return float(self.seen.find(observation[None])[0] < 0)

    def _successors(self, pairs: np.ndarray) -> Successors:
        untried = 1.0 * (self.visits.ravel()[pairs] == 0)
        return self.tally.successors(pairs)._replace(novelty=untried)
