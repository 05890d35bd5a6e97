"""A smooth fit of the goal's reward function, which can be saved and differentiated."""

from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.data.samples import Samples
from protorefine.models.goals.relabelling import GoalTask, deviations, terminal_reward
from protorefine.models.kernel.regression import Ridge
from protorefine.models.normaliser import is_binary

_PAIRS, _CENTRES = 3000, 160
_NEAREST = 0.01  # The closest pairs lie this share of the way from one goal to another.
_WIDTH = 4  # An RBF reaches to this neighbour of its centre.
_OVERSHOOT = 1.6  # A two-valued target is stretched, so that clipping removes the fit's ripples.
_POSITION_MATTERS = 0.02  # In deviations of the reward.


class SmoothReward(NamedTuple):
    """Cauchy RBFs of the gap between the goals and, if it matters, of where they lie.

    It runs on NumPy's arrays or JAX's.
    """

    projection: Any  # (2G, 2G) from the achieved and the desired goal
    origin: Any  # (2G,)
    centres: Any  # (m, 2G)
    squared_widths: Any  # (m,)
    weights: Any  # (m, 2) of the reward, and of the probability of termination
    offsets: Any  # (2,)
    limits: Any  # (2, 2)

    def __call__(self, achieved: Any, desired: Any) -> Any:
        """(n, 2) the reward, and the probability that the episode terminates there."""
        pairs = achieved.__array_namespace__().concat([achieved, desired], axis=1)
        embeddings = (pairs - self.origin) @ self.projection
        features = 1 / (1 + _squares(embeddings, self.centres) / self.squared_widths)
        return (features @ self.weights + self.offsets).clip(*self.limits)

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self(achieved, desired)[:, 0]


class FittedGoal(NamedTuple):
    """All that is known of a goal task without its environment."""

    achieved: np.ndarray  # (G,) columns of the observation
    desired: np.ndarray
    scale: np.ndarray  # (G,) of the goals seen
    terminal_reward: float  # An episode terminates at any reward above this.
    reward: SmoothReward

    @classmethod
    def fit(cls, task: GoalTask, samples: Samples, rng: np.random.Generator) -> Self:
        seen, level = task.goals_seen(samples), terminal_reward(samples)
        reward = _fit_reward(task, seen, level, rng)
        return cls(task.achieved, task.desired, deviations(seen), level, reward)

    @property
    def task(self) -> GoalTask:
        return GoalTask(self.achieved, self.desired, self.reward.rewards)


def _fit_reward(
    task: GoalTask, seen: np.ndarray, level: float, rng: np.random.Generator
) -> SmoothReward:
    """On pairs of goals that are drawn close together, since rewards change fastest near a goal."""
    others, desired = seen[rng.integers(len(seen), size=(2, _PAIRS))]
    shares = np.minimum(_NEAREST ** rng.uniform(-0.3, 1, (_PAIRS, 1)), 1)
    achieved = desired + shares * (others - desired)
    rewards = task.reward(achieved, desired)
    targets = np.column_stack([rewards, rewards > level])
    limits = np.array([targets.min(axis=0), targets.max(axis=0)])
    middle = limits.mean(axis=0)
    wanted = np.where(
        is_binary(targets, *limits), middle + _OVERSHOOT * (targets - middle), targets
    )

    # Moving both goals alike shows whether only their gap counts.
    shifts = desired[::-1] - desired
    moved = np.abs(task.reward(achieved + shifts, desired + shifts) - rewards).mean()
    position = float(moved > _POSITION_MATTERS * rewards.std())
    projection = np.kron([[1, 0], [-1, position]], np.diag(1 / deviations(seen)))
    origin = np.tile(seen.mean(axis=0), 2)
    embeddings = (np.hstack([achieved, desired]) - origin) @ projection

    centres = embeddings[:_CENTRES]
    squared_widths = np.sort(_squares(centres, centres), axis=1)[:, _WIDTH].clip(1e-4)
    ridge = Ridge(1 / (1 + _squares(embeddings, centres) / squared_widths))
    weights, offsets, _ = ridge.solve(wanted)
    return SmoothReward(projection, origin, centres, squared_widths, weights, offsets, limits)


def _squares(points: Any, centres: Any) -> Any:
    lengths = (points * points).sum(axis=1, keepdims=True) + (centres * centres).sum(axis=1)
    return abs(lengths - 2 * points @ centres.T)
