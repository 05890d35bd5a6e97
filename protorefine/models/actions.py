"""Flat actions: their encodings for regression, and the grid that stands for them in tables."""

from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from protorefine.data.samples import Layout

MAX_GRID_AXES = 4  # Three levels on more axes would make hundreds of columns.
_MARGIN = 0.1  # Of the range sampled, so that random actions count as reaching the bounds.


class Actions:
    """Indices, or points of a box within [-1, 1]^k.

    Attributes:
        grid: (A, k) every index; or three levels an axis, in every combination while axes are few
            and otherwise one axis at a time. Policies on continuous states never choose from it.
        limits: (2, k) the box's least and most.
    """

    def __init__(self, layout: Layout, limits: np.ndarray | None = None) -> None:
        axes = layout.action_dims
        self.continuous = axes > 0
        self.limits = np.repeat([[-1.0], [1.0]], max(axes, 1), axis=1) if limits is None else limits
        if not self.continuous:
            self.grid = np.arange(layout.n_actions, dtype=float)[:, None]
            self.grid_encodings = np.sqrt(2) * (np.eye(layout.n_actions) - 1 / layout.n_actions)
            return
        if axes <= MAX_GRID_AXES:
            sides = np.array(list(product((-1, 0, 1), repeat=axes)))
        else:
            sides = np.vstack([-np.eye(axes), np.zeros(axes), np.eye(axes)])
        low, high = self.limits
        self.grid = self.grid_encodings = (high + low) / 2 + (high - low) / 2 * sides

    def __len__(self) -> int:
        return len(self.grid)

    def cells(self, actions: np.ndarray) -> np.ndarray:
        """(n,) the nearest row of the grid."""
        if not self.continuous:
            return actions[:, 0].astype(np.int64)
        return (actions @ self.grid.T - (self.grid**2).sum(axis=1) / 2).argmax(axis=1)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Inputs for regression, in which different actions lie about 2 apart."""
        return actions if self.continuous else self.grid_encodings[self.cells(actions)]

    def around(self, centres: np.ndarray, step: float) -> np.ndarray:
        """(n, m, k) actions to compare: all finite ones, or a step up each axis and then down."""
        if not self.continuous:
            return self.grid[None].repeat(len(centres), axis=0)
        steps = step * np.eye(centres.shape[1])
        return (centres.clip(*self.limits)[:, None] + np.vstack([steps, -steps])).clip(*self.limits)

    def with_each(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state A times, and the action of the grid that goes with each copy."""
        return states.repeat(len(self), axis=0), np.tile(self.grid, (len(states), 1))


def score_columns(choices: tuple[int, ...]) -> list[slice]:
    """Where each mode's scores stand in a flat action."""
    return [slice(*ends) for ends in pairwise(accumulate(choices, initial=0))]


def snapped(actions: Any, choices: tuple[int, ...]) -> Any:
    """(n, k) with 1 for each mode's highest score and -1 for its others, in NumPy or JAX."""
    if not choices:
        return actions
    xp = actions.__array_namespace__()
    modes = [actions[:, columns] for columns in score_columns(choices)]
    won = [scores.argmax(axis=1)[:, None] == xp.arange(scores.shape[1]) for scores in modes]
    return xp.concat([*(2.0 * flags - 1 for flags in won), actions[:, sum(choices) :]], axis=1)


def sampled_limits(actions: np.ndarray) -> np.ndarray:
    """(2, k) a box a little larger than the continuous actions sampled."""
    low, high = actions.min(axis=0), actions.max(axis=0)
    margin = _MARGIN * (high - low)
    return np.clip([low - margin, high + margin], -1.0, 1.0)


def best_allowed(q_values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """(n,) the column of the highest value among those that the masks allow."""
    return (q_values if masks is None else np.where(masks, q_values, -np.inf)).argmax(axis=1)
