"""The model for observations that repeat: counts over the states seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.maths.neighbours import Index, build_index, first_nearest
from protorefine.models.actions import Actions
from protorefine.models.coordinates import MAX_LABELS, Coordinates, fit_coordinates
from protorefine.models.protocol import Prediction
from protorefine.models.steps import Steps


@dataclass(frozen=True)
class CountModel:
    """Chances of the outcomes seen. A new observation is read as the nearest one that was seen."""

    kind: ClassVar[str] = "counts"

    layout: Layout
    observations: np.ndarray  # (S, d)
    allowed: np.ndarray  # (S, A)
    visits: np.ndarray  # (S·A,)
    rewards: np.ndarray  # (S·A,) means
    edges: np.ndarray  # (E, 2) pair and next state, in order of pair; endings are left out
    chances: np.ndarray  # (E,)
    risks: np.ndarray  # (S·A,) as in Steps

    @cached_property
    def own_steps(self) -> Steps:
        """The steps of every model state under every action."""
        return self._steps_of(np.arange(len(self.visits)))

    def steps(self, observations: np.ndarray, actions: np.ndarray | None = None) -> Steps:
        """The steps of each observation under its own action, or under all A."""
        width = self.allowed.shape[1]
        first = self.locate(observations) * width
        if actions is None:
            return self._steps_of((first[:, None] + np.arange(width)).ravel())
        return self._steps_of(first + self.actions.cells(actions))

    @property
    def untried(self) -> np.ndarray:
        """(S, A)"""
        return self.visits.reshape(self.allowed.shape) == 0

    def predict(self, samples: Samples) -> Prediction:
        """An action that was never tried is taken to change nothing."""
        steps, count = self.steps(samples.observations, samples.actions), len(samples)
        going, reached = (
            np.bincount(steps.pairs, steps.chances[:, 0], count),
            0 * samples.observations,
        )
        np.add.at(reached, steps.pairs, steps.chances * self.observations[steps.states[:, 0]])
        reached[going == 0] = samples.observations[going == 0]
        return Prediction(
            reached / np.where(going, going, 1)[:, None], steps.rewards, going + steps.novelty
        )

    def situations(self, observations: np.ndarray) -> np.ndarray:
        return observations

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.layout)

    def locate(self, observations: np.ndarray) -> np.ndarray:
        """The model state of each observation."""
        states = self._seen_states(observations)
        if (unseen := states < 0).any():
            states[unseen] = first_nearest(*self._index, self.embed(observations[unseen]))
        return states

    def embed(self, observations: np.ndarray) -> np.ndarray:
        return self._coordinates(observations)

    def novelty(self, observation: np.ndarray) -> float:
        """0 for a state that was seen, else 1."""
        return float(self._seen_states(observation[None])[0] < 0)

    def errors(self, samples: Samples) -> tuple[float, float]:
        """The mean chance not given to what happened, and the reward's root mean square error."""
        steps = self.steps(samples.observations, samples.actions)
        reached = self._seen_states(samples.next_observations)
        chances, count = steps.chances[:, 0], len(samples)
        hits = np.bincount(
            steps.pairs, chances * (steps.states[:, 0] == reached[steps.pairs]), count
        )
        ends = 1 - np.bincount(steps.pairs, chances, count) - steps.novelty
        reward_error = np.sqrt(np.mean((steps.rewards - samples.rewards) ** 2))
        return float(1 - np.where(samples.terminated, ends, hits).mean()), float(reward_error)

    @property
    def relevance(self) -> np.ndarray:
        """Counts tell all states apart, so every coordinate that varies matters in full."""
        return np.isin(np.arange(len(self.layout.low)), self._coordinates.sources).astype(float)

    def _seen_states(self, observations: np.ndarray) -> np.ndarray:
        """The model state of each observation, or -1 if it was never seen."""
        keys = observation_keys(observations)
        return np.array([self._numbers.get(key, -1) for key in keys], np.int64)

    def _steps_of(self, pairs: np.ndarray) -> Steps:
        lengths = self._starts[pairs + 1] - self._starts[pairs]
        owners = np.repeat(np.arange(len(pairs)), lengths)
        offsets = (self._starts[pairs] - (np.cumsum(lengths) - lengths))[owners]
        rows, untried = offsets + np.arange(len(owners)), 1.0 * (self.visits[pairs] == 0)
        reached, chances = self.edges[rows, 1:], self.chances[rows, None]
        return Steps(self.rewards[pairs], untried, owners, reached, chances, self.risks[pairs])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.edges[:, 0], np.arange(len(self.visits) + 1))

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        return {key: state for state, key in enumerate(observation_keys(self.observations))}

    @cached_property
    def _coordinates(self) -> Coordinates:
        return fit_coordinates(self.layout, self.observations)

    @cached_property
    def _index(self) -> tuple[Index, np.ndarray]:
        points = self.embed(self.observations)
        return build_index(points), points


def suits_counting(
    layout: Layout, observations: np.ndarray, max_states: int, starts: np.ndarray | None = None
) -> bool:
    """Whether to count: if labels leave no choice, or if few enough observations keep recurring."""
    if layout.action_dims:
        # Counts round actions to the grid, so they serve only labels too many for flags.
        return bool(layout.categorical.all() and (layout.high - layout.low >= MAX_LABELS).any())
    if len(layout.low) == 1 and layout.categorical[0]:
        return True
    distinct = len(set(keys := observation_keys(observations)))
    if not layout.discrete and starts is not None and starts.sum() > 1:
        # A policy that sits still repeats real numbers too, but only within an episode.
        sightings = len(set(zip(np.cumsum(starts).tolist(), keys, strict=True)))
        if 2 * distinct > sightings:
            return False
    recurring = 1.0 if layout.categorical.all() else 0.7 if layout.discrete else 0.2
    return distinct <= min(max_states, recurring * len(observations))
