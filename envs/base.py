"""What the package's environments share: checking an action, and drawing a frame."""

from typing import Any

import gymnasium as gym
import numpy as np

FRAME_SIZE = 320  # pixels on a side; video encoders want a multiple of 16
BACKGROUND = (245, 245, 240)
OBSTACLE = (90, 110, 140)
GOAL = (60, 160, 90)
AGENT = (215, 70, 50)


class DrawnEnv(gym.Env):
    """An environment that draws itself as an array.

    `gym.make(..., render_mode="human")` shows those arrays in a window.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, actions: int | gym.spaces.Box, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f'render_mode must be None or "rgb_array", not {render_mode!r}.')
        self.render_mode = render_mode
        if isinstance(actions, gym.spaces.Box):
            self.action_space = actions
        else:
            self.action_space, self._n_actions = gym.spaces.Discrete(actions), actions

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        ticks = (np.arange(FRAME_SIZE) + 0.5) / FRAME_SIZE
        frame = np.full((FRAME_SIZE, FRAME_SIZE, 3), BACKGROUND, np.uint8)
        for covered, colour in self._shapes(np.stack(np.meshgrid(ticks, 1 - ticks), axis=-1)):
            frame[covered] = colour
        return frame

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        """Masks over the pixels, whose (x, y) lie in the unit square, with their colours."""
        raise NotImplementedError

    def _index(self, action: Any) -> int:
        if np.ndim(action) or not 0 <= action < self._n_actions or action % 1:
            raise ValueError(
                f"The action must be a whole number from 0 to {self._n_actions - 1}, "
                f"not {action!r}."
            )
        return int(action)


def distance_to_segment(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """How far each of the (..., 2) points is from the line segment."""
    direction = end - start
    along = np.clip((points - start) @ direction / (direction @ direction), 0, 1)
    return np.linalg.norm(points - start - along[..., None] * direction, axis=-1)


def bar(pixels: np.ndarray, place: int, places: int, top: float, bottom: float = 0) -> np.ndarray:
    """The pixel mask of bar number `place` in a chart of `places` vertical bars."""
    across, up = pixels[..., 0] * places - place, pixels[..., 1]
    return (np.abs(across - 0.5) < 0.4) & (bottom <= up) & (up < top)
