"""A smooth copy of the goal's reward, which can be saved and differentiated.

Its formula runs on NumPy's arrays, or on JAX's for their gradients.
"""

from typing import Any, NamedTuple

import numpy as np

from protorefine.models.goals.task import Goals, spreads
from protorefine.models.kernel.regression import Ridge

_PAIRS, _CENTRES = 3000, 160
_NEAREST = 0.01  # of the way to another goal
_WIDTH = 4  # an RBF reaches to its centre's so-manieth neighbour
_OVERSHOOT = 1.6  # of a two-valued target, so that clipping removes the fit's ripples


class Payoff(NamedTuple):
    """Cauchy RBFs of the gap between the goals and, if it matters, of where they lie."""

    projection: Any  # (2G, 2G) from the achieved and the desired goal
    origin: Any  # (2G,)
    centres: Any  # (m, 2G)
    squared_widths: Any  # (m,)
    weights: Any  # (m, 2) of the reward, and of the chance that the episode ends
    offsets: Any  # (2,)
    limits: Any  # (2, 2)

    def __call__(self, achieved: Any, desired: Any) -> Any:
        """(n, 2) the reward, and the chance that the episode ends there."""
        pairs = achieved.__array_namespace__().concat([achieved, desired], axis=1)
        places = (pairs - self.origin) @ self.projection
        table = 1 / (1 + _squares(places, self.centres) / self.squared_widths)
        return (table @ self.weights + self.offsets).clip(*self.limits)

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self(achieved, desired)[:, 0]


def fit_payoff(goals: Goals, seen: np.ndarray, level: float, rng: np.random.Generator) -> Payoff:
    """From pairs of (n, G) goals seen, drawn together: most rewards change fastest near a goal."""
    others, desired = seen[rng.integers(len(seen), size=(2, _PAIRS))]
    shares = np.minimum(_NEAREST ** rng.uniform(-0.3, 1, (_PAIRS, 1)), 1)
    achieved = desired + shares * (others - desired)
    rewards = goals.reward(achieved, desired)
    targets = np.column_stack([rewards, rewards > level])
    limits = np.array([targets.min(axis=0), targets.max(axis=0)])
    two_valued, middle = (targets[:, None] == limits).any(axis=1).all(axis=0), limits.mean(axis=0)
    wanted = np.where(two_valued, middle + _OVERSHOOT * (targets - middle), targets)

    # Moving both goals alike shows whether only their gap counts.
    shifts = desired[::-1] - desired
    moved = np.abs(goals.reward(achieved + shifts, desired + shifts) - rewards).mean()
    placed = float(moved > 0.02 * rewards.std())
    projection = np.kron([[1, 0], [-1, placed]], np.diag(1 / spreads(seen)))
    origin = np.tile(seen.mean(axis=0), 2)
    places = (np.hstack([achieved, desired]) - origin) @ projection
    centres = places[:_CENTRES]
    squared_widths = np.sort(_squares(centres, centres), axis=1)[:, _WIDTH].clip(1e-4)
    ridge = Ridge(1 / (1 + _squares(places, centres) / squared_widths))
    weights, offsets, _ = ridge.solve(wanted)
    return Payoff(projection, origin, centres, squared_widths, weights, offsets, limits)


def _squares(places: Any, centres: Any) -> Any:
    lengths = (places * places).sum(axis=1, keepdims=True) + (centres * centres).sum(axis=1)
    return abs(lengths - 2 * places @ centres.T)
