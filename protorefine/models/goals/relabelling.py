"""Taking the goal out of samples, and putting others in."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from protorefine.config import Goals
from protorefine.data.samples import Samples

_CANDIDATES = 256  # A sample gets the nearest of up to this many goals.


class GoalTask(NamedTuple):
    achieved: np.ndarray  # (G,) columns of the observation
    desired: np.ndarray
    reward: Callable[[np.ndarray, np.ndarray], np.ndarray]  # both goals, (n, G) each, ↦ (n,)
    exact: bool = False  # `reward` is the environment's own function, and not a fit to it

    def rewards(self, next_observations: np.ndarray) -> np.ndarray:
        return self.reward(next_observations[:, self.achieved], next_observations[:, self.desired])

    def goals_seen(self, samples: Samples) -> np.ndarray:
        """(2n, G) the goals that were achieved, and then those that were desired."""
        reached = samples.next_observations
        return np.vstack([reached[:, self.achieved], reached[:, self.desired]])

    def with_goals(self, samples: Samples, goals: np.ndarray | float) -> Samples:
        before, after = samples.observations.copy(), samples.next_observations.copy()
        before[:, self.desired] = after[:, self.desired] = goals
        return replace(samples, observations=before, next_observations=after)

    def without_goals(self, samples: Samples) -> Samples:
        """What would have happened under any goal: no reward, and no termination on arrival."""
        arrived = arrivals(samples)
        return replace(
            self.with_goals(samples, 0.0),
            rewards=np.zeros(len(samples)),
            terminated=samples.terminated & ~arrived,
            truncated=samples.truncated | arrived,
        )

    def relabelled(self, samples: Samples, config: Goals, rng: np.random.Generator) -> Samples:
        """Hindsight relabelling (Andrychowicz et al. 2017), with goals from very near to far.

        A policy that never arrives learns from the near ones first. First steps keep their goals.
        """
        seen, here = self.goals_seen(samples), samples.observations[:, self.achieved]
        scale, goals = deviations(seen), samples.observations[:, self.desired]
        counts, best = _CANDIDATES ** rng.random(len(samples)), np.full(len(samples), np.inf)
        rows = np.flatnonzero((rng.random(len(samples)) < config.relabelled) & ~samples.starts)
        # In many dimensions no other goal may be near enough to pay.
        own = rows[rng.random(len(rows)) < config.achieved]
        goals[own], best[own] = seen[own], 0
        for turn in range(_CANDIDATES):
            rows = rows[counts[rows] > turn]
            offered = seen[rng.integers(len(seen), size=len(rows))]
            distances = np.linalg.norm((offered - here[rows]) / scale, axis=1)
            nearer = distances < best[rows]
            goals[rows[nearer]], best[rows[nearer]] = offered[nearer], distances[nearer]
        found = self.with_goals(self.without_goals(samples), goals)
        rewards = self.rewards(found.next_observations)
        terminated = found.terminated | (rewards > terminal_reward(samples))
        return replace(found, rewards=rewards, terminated=terminated)


def arrivals(samples: Samples) -> np.ndarray:
    """(n,) the terminations that the goal explains: no step that went on was paid more."""
    rewards, others = samples.rewards, samples.rewards[~samples.terminated]
    if not len(others):
        return np.zeros(len(samples), bool)
    at_horizon = samples.truncated & samples.finite_horizon
    return samples.terminated & ~at_horizon & (rewards >= others.max()) & (rewards > others.min())


def terminal_reward(samples: Samples) -> float:
    """The reward above which an episode terminates; infinite if none is known to."""
    most = samples.rewards[~samples.terminated].max(initial=-np.inf)
    above = samples.rewards[arrivals(samples) & (samples.rewards > most)]
    return float(most + above.min()) / 2 if len(above) else np.inf


def deviations(goals: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(goals, axis=0) > 0, goals.std(axis=0), 1.0)
