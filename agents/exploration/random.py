"""Exploring at random: noise on continuous actions, and actions held for a while."""

from typing import NamedTuple

import numpy as np

from protorefine.control.policy import RolloutPolicy
from protorefine.control.protocols import Policy
from protorefine.data.samples import Samples
from protorefine.models.actions import Actions, best_allowed

_SHARE = 0.05  # of steps that are random, for a policy without a model of its own
_LONGEST = 80  # steps


class Habits(NamedTuple):
    noise: float  # on continuous actions, in half-ranges
    share: float  # of steps, at which a held random action starts
    reach: float  # how far the state must then move, in the metric
    lookahead: int = 0  # steps of the model by which a finite action is chosen


def random_actions(
    actions: Actions, count: int, masks: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    if actions.continuous:
        return rng.uniform(-1, 1, (count, actions.grid.shape[1]))
    return actions.grid[best_allowed(rng.random((count, len(actions))), masks)]


class EpsilonGreedy:
    """Random actions: all of them without a policy, and a few with one."""

    def __init__(self, actions: Actions, policy: Policy | None) -> None:
        self._actions, self._policy = actions, policy

    def add(self, samples: Samples) -> None:
        pass

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        drawn = random_actions(self._actions, len(observations), masks, rng)
        if self._policy is None:
            return drawn
        at_random = rng.random((len(drawn), 1)) < _SHARE
        return np.where(at_random, drawn, self._policy.act(observations, masks, None))


class NoisyExplorer:
    """The policy with correlated noise on continuous actions, and now and then a held action."""

    def __init__(self, policy: RolloutPolicy, habits: Habits) -> None:
        self._policy, self._habits = policy, habits
        self._held, self._drift = HeldActions(policy.model.actions, habits, 0, 0), np.zeros((0, 0))

    def add(self, samples: Samples) -> None:
        ended = samples.terminated | samples.truncated
        # An environment that only resets gives no sample, and the rows then name none for sure.
        self._held.release(ended if len(ended) == len(self._held) else ended.any())

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        model = self._policy.model
        embeddings = model.embed(observations)
        if len(self._held) != len(embeddings):
            self._held = HeldActions(model.actions, self._habits, *embeddings.shape)
            self._drift = np.zeros((len(embeddings), model.layout.action_dims))
        at_random, held = self._held.step(embeddings, masks, rng)
        if at_random.all():
            return held.copy()
        planned = self._planned(observations, masks, rng)
        if self._drift.size:
            # Independent noise would mostly cancel before a slow system had moved.
            self._drift = 0.5 * self._drift + np.sqrt(0.75) * rng.normal(size=self._drift.shape)
            planned = (planned + self._habits.noise * self._drift).clip(-1, 1)
        return np.where(at_random[:, None], held, planned)

    def _planned(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        depth = 0 if self._policy.model.actions.continuous else self._habits.lookahead
        # The next plan goes on from the newest actor, whose faults need data.
        return self._policy.unaveraged.act(observations, masks, depth)


class HeldActions:
    """One for each of `count` environments.

    Single random steps never find what takes patience, such as coming to rest, and long holds
    wreck a fast system. So a hold ends once the state has moved a little.
    """

    def __init__(self, actions: Actions, habits: Habits, count: int, rank: int) -> None:
        self._actions, self._share, self._reach = actions, habits.share, habits.reach
        self._held, self._origins = (
            np.zeros((count, actions.grid.shape[1])),
            np.zeros((count, rank)),
        )
        self._steps_left = np.zeros(count, int)

    def __len__(self) -> int:
        return len(self._held)

    def release(self, ended: np.ndarray | np.bool) -> None:
        """The next episode may start where the hold did, and would only repeat it."""
        self._steps_left *= ~ended

    def step(
        self, embeddings: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which environments hold a random action now, and the actions of those that do."""
        holding = self._steps_left > 0
        if holding.any():
            holding &= ((embeddings - self._origins) ** 2).sum(axis=1) < self._reach**2
            if masks is not None:
                holding &= masks[np.arange(len(self)), self._actions.cells(self._held)]
            self._steps_left = holding * (self._steps_left - 1)
        if (fresh := ~holding & (rng.random(len(self)) < self._share)).any():
            self._held[fresh] = random_actions(self._actions, len(self), masks, rng)[fresh]
            self._origins[fresh], self._steps_left[fresh] = embeddings[fresh], _LONGEST
        return holding | fresh, self._held
