"""Flat actions: their encodings for regression, and the grid that stands for them in tables."""

import math
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from protorefine.data.samples import Layout

MAX_GRID_AXES = 4  # Three levels on more axes would make hundreds of columns.
_MAX_INTERACTIONS = 32  # With more, the models must find them in the modes and amounts alone.
_MARGIN = 0.1  # Of the range sampled, so that random actions count as reaching the bounds.


class Actions:
    """Indices, or points of a box within [-1, 1]^k, whose first axes may be modes' scores.

    Attributes:
        grid: (A, k) every index; or each mode's values and three levels of each amount, in every
            combination while those are few and otherwise one at a time. Policies on continuous
            states never choose from it.
        limits: (2, k) the box's least and most.
        scores: How many axes are scores. The others are amounts.
    """

    def __init__(self, layout: Layout, limits: np.ndarray | None = None) -> None:
        axes = layout.action_dims
        self.continuous, self.choices, self.scores = axes > 0, layout.choices, sum(layout.choices)
        self.limits = np.repeat([[-1.0], [1.0]], max(axes, 1), axis=1) if limits is None else limits
        if not self.continuous:
            self.grid = np.arange(layout.n_actions, dtype=float)[:, None]
            self.grid_encodings = np.sqrt(2) * (np.eye(layout.n_actions) - 1 / layout.n_actions)
            return
        sides, (low, high) = _grid_sides(layout), self.limits
        self.grid = (high + low) / 2 + (high - low) / 2 * sides
        self.grid[:, : self.scores] = sides[:, : self.scores]
        self.grid_encodings = self.encode(self.grid)

    def __len__(self) -> int:
        return len(self.grid)

    def cells(self, actions: np.ndarray) -> np.ndarray:
        """(n,) the nearest row of the grid."""
        if not self.continuous:
            return actions[:, 0].astype(np.int64)
        return (actions @ self.grid.T - (self.grid**2).sum(axis=1) / 2).argmax(axis=1)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Inputs for regression, in which different actions lie about 2 apart."""
        if not self.continuous:
            return self.grid_encodings[self.cells(actions)]
        return with_interactions(actions, self.scores)

    def applied(self, outputs: np.ndarray) -> np.ndarray:
        """(n, k) the continuous actions that an actor's outputs stand for."""
        return snapped(outputs.clip(*self.limits), self.choices)

    def untried(self, actions: np.ndarray) -> np.ndarray:
        """For (..., k) actions, True where a mode has a value that was never sampled."""
        return (actions[..., : self.scores] > self.limits[1, : self.scores]).any(axis=-1)

    def switched(self, outputs: np.ndarray) -> np.ndarray:
        """(n, scores, k) the action applied, with each value of each mode put in by turns."""
        actions = self.applied(outputs)[:, None].repeat(self.scores, axis=1)
        for columns, count in zip(score_columns(self.choices), self.choices, strict=True):
            actions[:, columns, columns] = 2 * np.eye(count) - 1
        return actions

    def around(self, centres: np.ndarray, step: float) -> np.ndarray:
        """(n, m, k) actions to compare: all finite ones, or each amount stepped up, then down."""
        if not self.continuous:
            return self.grid[None].repeat(len(centres), axis=0)
        steps = step * np.eye(centres.shape[1])[self.scores :]
        return (self.applied(centres)[:, None] + np.vstack([steps, -steps])).clip(*self.limits)

    def with_each(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state A times, and the action of the grid that goes with each copy."""
        return states.repeat(len(self), axis=0), np.tile(self.grid, (len(states), 1))


def has_full_grid(layout: Layout) -> bool:
    """Whether the grid holds every combination of the modes' values and the amounts' levels."""
    amounts = layout.action_dims - sum(layout.choices)
    return math.prod(layout.choices) * 3**amounts <= 3**MAX_GRID_AXES


def _grid_sides(layout: Layout) -> np.ndarray:
    """(A, k) the grid of continuous actions in the box from -1 to 1."""
    modes = [2 * np.eye(count) - 1 for count in layout.choices]
    axes = layout.action_dims - sum(layout.choices)
    if has_full_grid(layout):
        return np.array([np.hstack(row) for row in product(*modes, *[(-1, 0, 1)] * axes)])
    first = np.hstack([*(mode[0] for mode in modes), np.zeros(axes)])
    steps = np.eye(layout.action_dims)[sum(layout.choices) :]
    switched = [
        np.concatenate([first[: columns.start], value, first[columns.stop :]])
        for columns, mode in zip(score_columns(layout.choices), modes, strict=True)
        for value in mode[1:]
    ]
    return np.vstack([first - steps, first, first + steps, *switched])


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


def with_interactions(actions: Any, scores: int) -> Any:
    """Regression inputs in which an amount has an effect of its own under each value of a mode."""
    if not scores or scores * (actions.shape[1] - scores) > _MAX_INTERACTIONS:
        return actions
    taken, amounts = (1 + actions[:, :scores]) / 2, actions[:, scores:]
    products = (taken[:, :, None] * amounts[:, None]).reshape(
        len(actions), scores * amounts.shape[1]
    )
    return actions.__array_namespace__().concat([2**0.5 * taken, products], axis=1)


def sampled_limits(actions: np.ndarray) -> np.ndarray:
    """(2, k) a box a little larger than the continuous actions sampled."""
    low, high = actions.min(axis=0), actions.max(axis=0)
    margin = _MARGIN * (high - low)
    return np.clip([low - margin, high + margin], -1.0, 1.0)


def best_allowed(q_values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """(n,) the column of the highest value among those that the masks allow."""
    return (q_values if masks is None else np.where(masks, q_values, -np.inf)).argmax(axis=1)
