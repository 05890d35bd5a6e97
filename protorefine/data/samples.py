"""Transitions in the flat numeric form that estimators read."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Layout:
    """What the estimators know of the observation and action spaces.

    An observation is d numbers. An action is either one number, an index below `n_actions`,
    or `action_dims` numbers in [-1, 1]. Those may begin with the scores of some modes: 1 for the
    value that a mode takes, and -1 for its others.
    """

    low: np.ndarray  # (d,) bounds, infinite where there is none
    high: np.ndarray
    categorical: np.ndarray  # (d,) True for a label from low to high, whose order means nothing
    discrete: bool  # every coordinate is a whole number, so observations can be counted
    n_actions: int = 0  # 0 for continuous actions
    action_dims: int = 0  # 0 for finitely many actions
    choices: tuple[int, ...] = ()  # for each such mode, the number of its values
    needed: tuple[int, ...] = ()  # columns that a model must read, however little they tell it


@dataclass(frozen=True)
class Samples:
    """n transitions. Masks have no columns while no action has ever been masked."""

    observations: np.ndarray  # (n, d) float64
    actions: np.ndarray  # (n, 1) indices or (n, action_dims), float64
    rewards: np.ndarray  # (n,) float64
    next_observations: np.ndarray  # (n, d), the true last observation where an episode ends
    terminated: np.ndarray  # (n,) bool
    truncated: np.ndarray  # (n,) bool
    starts: np.ndarray  # (n,) bool, True for the first step of an episode
    masks: np.ndarray  # (n, n_actions) or (n, 0) bool, True where allowed
    next_masks: np.ndarray

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def finite_horizon(self) -> bool:
        """Whether the time limit terminates episodes, so that a termination need be no failure."""
        both = (self.terminated & self.truncated).sum()
        return bool(both > 1 and 2 * both > self.truncated.sum())

    @property
    def can_fail(self) -> bool:
        """Whether episodes have terminated, in a task that has no finite horizon."""
        return bool(self.terminated.any()) and not self.finite_horizon

    def uninformative(self, layout: Layout) -> bool:
        """True while no episode has terminated and rewards have depended on actions alone."""
        if self.terminated.any():
            return False
        actions, rewards = self.actions, self.rewards
        if layout.action_dims:
            terms = np.column_stack([np.ones(len(actions)), actions, np.abs(actions), actions**2])
            costs = terms @ np.linalg.lstsq(terms, rewards)[0]
        else:
            _, groups, counts = np.unique(actions[:, 0], return_inverse=True, return_counts=True)
            costs = (np.bincount(groups, rewards) / counts)[groups]
        rounding = 1e-7 * np.abs(rewards).mean()
        return bool((rewards - costs).std() <= 1e-3 * rewards.std() + rounding)
