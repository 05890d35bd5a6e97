"""Distracting observation channels, for testing whether an agent can ignore them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

PERSISTENCE = 0.9
INNOVATION = 0.436  # keeps each channel's variance at one


class NoiseChannels(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Append channels that start standard normal and move as z ← 0.9 z + 0.436 N(0, 1).

    With `rotated`, the whole observation is multiplied by a fixed random orthogonal matrix,
    so that no coordinate is pure signal or pure noise.
    """

    def __init__(self, env: gym.Env, channels: int = 8, rotated: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, channels=channels, rotated=rotated)
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, Box) or len(space.shape) != 1:
            raise ValueError(f"Noise channels need a flat Box observation, not {space}.")
        if not isinstance(channels, int | np.integer) or channels < 0:
            raise ValueError(f"channels must be a whole number from 0 up, not {channels!r}.")
        size = space.shape[0] + channels
        low, high = np.full(size, -np.inf, np.float32), np.full(size, np.inf, np.float32)
        self._rotation = None
        if rotated:
            self._rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
        else:
            low[: space.shape[0]], high[: space.shape[0]] = space.low, space.high
        self.observation_space = Box(low, high, dtype=np.float32)
        self._noise = np.zeros(channels)
        self._rng = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            # A separate random stream leaves the base task's episodes unchanged for this seed.
            self._rng = np.random.default_rng([seed, 1])
        self._noise = self._rng.standard_normal(len(self._noise))
        return self._joined(observation), info

    def observation(self, observation: np.ndarray) -> np.ndarray:
        innovation = INNOVATION * self._rng.standard_normal(len(self._noise))
        self._noise = PERSISTENCE * self._noise + innovation
        return self._joined(observation)

    def _joined(self, observation: np.ndarray) -> np.ndarray:
        joined = np.concatenate([observation, self._noise])
        return (joined if self._rotation is None else self._rotation @ joined).astype(np.float32)


def make_noisy(base: str, channels: int = 8, rotated: bool = False, **kwargs: Any) -> gym.Env:
    """The task `base` with noise channels; the registry adds the time limit."""
    return NoiseChannels(gym.make(base, **kwargs).unwrapped, channels, rotated)
