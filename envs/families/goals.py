"""Tasks with goals, in the form that hindsight relabelling takes."""

import functools
import itertools
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from protorefine.envs.base import AGENT, GOAL, OBSTACLE
from protorefine.envs.families.base import Family, ReferenceEnv

KEYS = ("observation", "achieved_goal", "desired_goal")
SPEED = 0.1  # the longest step along each axis
TOLERANCE = 0.15  # the distance within which a goal is reached


class _PointWithGoal(ReferenceEnv):
    """A point moves within ±1 on each axis. Each step that ends away from the goal costs 1."""

    length = 50
    position: np.ndarray
    goal: np.ndarray

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > TOLERANCE).astype(float)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, {"is_success": reward == 0}

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        self.position = self._moved(action).astype(np.float32)
        return float(self.compute_reward(self.position, self.goal, {})), False

    def _moved(self, actions: np.ndarray) -> np.ndarray:
        """Where one action leads, or each of a batch."""
        return np.clip(self.position + SPEED * actions.clip(-1, 1), -1, 1)

    def _observe(self) -> dict[str, np.ndarray]:
        parts = self.position, self.position, self.goal
        return {key: part.copy() for key, part in zip(KEYS, parts, strict=True)}

    def _straight_to_goal(self) -> np.ndarray:
        return np.clip(10 * (self.goal - self.position), -1, 1)


class Reach(_PointWithGoal):
    """Move a point to a goal in three dimensions. The reference goes straight there."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(Box(-1, 1, (3,)), render_mode)
        self.observation_space = Dict({key: Box(-1, 1, (3,)) for key in KEYS})

    def _start(self, rng: np.random.Generator) -> None:
        self.position, self.goal = rng.uniform(-0.8, 0.8, (2, 3)).astype(np.float32)

    def reference_action(self) -> np.ndarray:
        return self._straight_to_goal()


class Obstacles(_PointWithGoal, Family):
    """Move a point to a goal in the plane, past discs that it cannot see, and slides along.

    The reference follows the shortest path on a fine grid.
    """

    episodes = 30
    SPACING = SPEED / 4  # of the reference's grid
    HEADINGS = np.array([*itertools.product(np.linspace(-1, 1, 5), repeat=2)])

    def _draw(self, rng: np.random.Generator) -> Box:
        count = int(rng.integers(2, 4))
        while True:  # until there is a passage between every two discs
            self.centres = rng.uniform(-0.5, 0.5, (count, 2))
            self.radii = rng.uniform(0.2, 0.35, count)
            gaps = self._clearances(self.centres) - self.radii[:, None]
            if gaps[np.triu_indices(count, 1)].min() > SPEED:
                return Box(-1, 1, (2,))

    def _observation_space(self) -> Dict:
        return Dict({key: Box(-1, 1, (2,)) for key in KEYS})

    def _clearances(self, points: np.ndarray) -> np.ndarray:
        """(..., discs): how far each point is outside each disc."""
        return np.linalg.norm(points[..., None, :] - self.centres, axis=-1) - self.radii

    def _start(self, rng: np.random.Generator) -> None:
        while True:  # until both ends are in the open, and well apart
            ends = rng.uniform(-0.9, 0.9, (2, 2)).astype(np.float32)
            if self._clearances(ends).min() > 0 and np.linalg.norm(ends[0] - ends[1]) > 0.8:
                break
        self.position, self.goal = ends
        self._distances: np.ndarray | None = None

    def _moved(self, actions: np.ndarray) -> np.ndarray:
        points = super()._moved(actions)
        # A point that would enter a disc is pushed back out along the radius.
        depths = np.maximum(-self._clearances(points), 0)
        pushes = (points[..., None, :] - self.centres) * (depths / (self.radii - depths))[..., None]
        return points + pushes.sum(axis=-2)

    @functools.cached_property
    def _grid(self) -> tuple[KDTree, Any]:
        """The grid's points in the open, and the graph that joins each to its eight neighbours."""
        ticks = np.linspace(-1, 1, round(2 / self.SPACING) + 1)
        points = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
        tree = KDTree(points[self._clearances(points).min(axis=1) >= 0])
        # Both axes can move at full speed at once, so time is distance in the maximum norm.
        return tree, tree.sparse_distance_matrix(tree, 1.01 * self.SPACING, p=np.inf).tocsr()

    def reference_action(self) -> np.ndarray:
        straight = self._straight_to_goal()
        if self.compute_reward(self._moved(straight), self.goal, {}) == 0:
            return straight
        tree, graph = self._grid
        if self._distances is None:
            arrived = tree.query_ball_point(self.goal, TOLERANCE)
            self._distances = csgraph.dijkstra(graph, indices=arrived, min_only=True)
        offsets, nearest = tree.query(self._moved(self.HEADINGS), k=4, p=np.inf)
        return self.HEADINGS[(offsets + self._distances[nearest]).min(axis=1).argmin()].copy()

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        points = 2 * pixels - 1
        return [
            (self._clearances(points).min(axis=-1) < 0, OBSTACLE),
            (np.linalg.norm(points - self.goal, axis=-1) < TOLERANCE, GOAL),
            (np.linalg.norm(points - self.position, axis=-1) < 0.04, AGENT),
        ]
