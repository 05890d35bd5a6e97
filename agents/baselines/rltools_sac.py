"""RLtools' SAC, trained and scored as a `Baseline` is."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from protorefine.agents.baselines.catalogue import RLTOOLS
from protorefine.agents.baselines.rltools_build import build_sac, float_mode
from protorefine.agents.baselines.rltools_settings import MAX_COUNT
from protorefine.agents.baselines.spaces import BaselineSpaces


class Bridge:
    """An environment as RLtools needs it: flat float32 observations, and actions in [-1, 1]."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        self._spaces = BaselineSpaces(RLTOOLS, env)
        self._env = self._spaces.wrap(env)
        self._box: Any = self._env.action_space
        self._seed: int | None = seed
        self._steps, self._return = 0, 0.0
        self.episodes: deque[dict[str, float]] = deque(maxlen=100)
        size = spaces.flatdim(self._env.observation_space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(-1, 1, (spaces.flatdim(self._box),))
        # RLtools reads its episode limit from here, and does not compile without one.
        limit = env.spec.max_episode_steps if env.spec else None
        self.spec = SimpleNamespace(max_episode_steps=int(limit or MAX_COUNT))

    def reset(self) -> tuple[np.ndarray, dict[str, Any]]:
        # RLtools never passes a seed, so the first episode takes the run's.
        observation, info = self._env.reset(seed=self._seed)
        self._seed, self._steps, self._return = None, 0, 0.0
        return self._flat(observation), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(self._scaled(action))
        self._steps += 1
        self._return += float(reward)
        if terminated or truncated:
            self.episodes.append({"r": self._return})
        # RLtools ignores `truncated`. It counts to the time limit itself, and bootstraps there.
        # Only a termination makes it reset sooner.
        early = truncated and self._steps < self.spec.max_episode_steps
        return self._flat(observation), float(reward), bool(terminated or early), truncated, info

    def actions(self, policy: Callable[[np.ndarray], np.ndarray], observations: Any) -> Any:
        """The environment's own actions for a batch of its own observations."""
        rows = self._spaces.observations(observations)
        chosen = [self._scaled(policy(self._flat(row))) for row in rows]
        return self._spaces.actions(np.array(chosen))

    def close(self) -> None:
        self._env.close()

    def _flat(self, observation: Any) -> np.ndarray:
        # RLtools reads the array's memory without regard to its strides.
        flat: Any = spaces.flatten(self._env.observation_space, observation)
        return np.ascontiguousarray(flat, np.float32)

    def _scaled(self, action: np.ndarray) -> np.ndarray:
        low, high = self._box.low, self._box.high
        scaled = low + (action.reshape(low.shape) + 1) / 2 * (high - low)
        return scaled.clip(low, high).astype(self._box.dtype)


class RLtoolsBaseline:
    """One run. The first for a task and its settings compiles them, unless the cache has them."""

    def __init__(self, settings: Mapping[str, Any], make_env: Callable[[], gym.Env], seed: int):
        self._env = env = Bridge(make_env(), seed)
        self._build = build_sac(env, settings)
        # RLtools asks for two environments, but steps only one.
        self._build.module.set_environment_factory(lambda: env)
        self._state = self._build.module.State(seed)
        self._steps = 0

    @property
    def policy(self) -> Self:
        return self

    @property
    def ep_info_buffer(self) -> Sequence[Mapping[str, float]]:
        return self._env.episodes

    def train(self, checkpoints: Sequence[int], reached: Callable[[int], bool]) -> None:
        """Learn, calling `reached(steps)` at each checkpoint until it returns False."""
        for checkpoint in checkpoints:
            with float_mode(self._build.float_mode):
                for _ in range(self._steps, checkpoint):
                    self._state.step()
            self._steps = checkpoint
            if not reached(checkpoint):
                return

    def predict(self, observations: Any, deterministic: bool = True) -> tuple[Any, None]:
        """Greedy actions: RLtools' `action` is tanh of the mean, and draws no random numbers."""
        return self._env.actions(self._state.action, observations), None

    def close(self) -> None:
        self._env.close()
