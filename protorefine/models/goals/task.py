"""Taking the goal out of samples, and putting others in."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from protorefine.data.samples import Samples

_RELABELLED = 0.7  # of the samples
_REACHED = 0.05  # of those, which get the goal that they achieved
_CANDIDATES = 256  # the most goals of which a sample gets the nearest


class Goals(NamedTuple):
    achieved: np.ndarray  # (G,) columns of the observation
    desired: np.ndarray
    reward: Callable[[np.ndarray, np.ndarray], np.ndarray]  # both, (n, G) ↦ (n,)

    def paid(self, reached: np.ndarray) -> np.ndarray:
        """(n,) the rewards of steps that lead to these observations."""
        return self.reward(reached[:, self.achieved], reached[:, self.desired])

    def seen(self, samples: Samples) -> np.ndarray:
        """(2n, G) the goals that were achieved, then those that were desired."""
        reached = samples.next_observations
        return np.vstack([reached[:, self.achieved], reached[:, self.desired]])

    def hidden(self, samples: Samples) -> Samples:
        """What would have happened under any goal: no reward, and no ending on arrival."""
        arrived = arrivals(samples)
        return replace(
            self.aimed(samples, 0.0),
            rewards=np.zeros(len(samples)),
            terminated=samples.terminated & ~arrived,
            truncated=samples.truncated | arrived,
        )

    def relabelled(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """Most samples with another goal, at any distance from very near to far.

        A policy that never arrives learns from the near ones first. First steps keep theirs.
        """
        seen, here = self.seen(samples), samples.observations[:, self.achieved]
        scale, goals = spreads(seen), samples.observations[:, self.desired]
        counts, best = _CANDIDATES ** rng.random(len(samples)), np.full(len(samples), np.inf)
        rows = np.flatnonzero((rng.random(len(samples)) < _RELABELLED) & ~samples.starts)
        # In many dimensions no other goal may be near enough to pay.
        own = rows[rng.random(len(rows)) < _REACHED]
        goals[own], best[own] = seen[own], 0
        for turn in range(_CANDIDATES):
            rows = rows[counts[rows] > turn]
            offered = seen[rng.integers(len(seen), size=len(rows))]
            gaps = np.linalg.norm((offered - here[rows]) / scale, axis=1)
            nearer = gaps < best[rows]
            goals[rows[nearer]], best[rows[nearer]] = offered[nearer], gaps[nearer]
        aimed = self.aimed(self.hidden(samples), goals)
        rewards = self.paid(aimed.next_observations)
        ended = aimed.terminated | (rewards > ending_level(samples))
        return replace(aimed, rewards=rewards, terminated=ended)

    def aimed(self, samples: Samples, goals: np.ndarray | float) -> Samples:
        before, after = samples.observations.copy(), samples.next_observations.copy()
        before[:, self.desired] = after[:, self.desired] = goals
        return replace(samples, observations=before, next_observations=after)


def arrivals(samples: Samples) -> np.ndarray:
    """(n,) the endings that the goal explains: no step that went on was paid more."""
    rewards, going = samples.rewards, samples.rewards[~samples.terminated]
    if not len(going):
        return np.zeros(len(samples), bool)
    return samples.terminated & (rewards >= going.max()) & (rewards > going.min())


def ending_level(samples: Samples) -> float:
    """The reward above which an episode ends; infinite if none is known to."""
    most = samples.rewards[~samples.terminated].max(initial=-np.inf)
    above = samples.rewards[arrivals(samples) & (samples.rewards > most)]
    return float(most + above.min()) / 2 if len(above) else np.inf


def spreads(goals: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(goals, axis=0) > 0, goals.std(axis=0), 1.0)
