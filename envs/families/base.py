"""Tasks that carry their own reference controller, and families that draw one from a number."""

import functools
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np

from protorefine.envs.base import AGENT, DrawnEnv, bar

TUNING_SEEDS = 50_000  # the first reset seed of the episodes on which a reference is tuned


class ReferenceEnv(DrawnEnv):
    """A subclass gives `_start`, `_advance`, `_observe` and `reference_action`."""

    length = 100  # steps after which an episode is truncated
    time = 0  # steps taken in this episode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self._start(self.np_random)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._advance(self._checked(action), self.np_random)
        self.time += 1
        return self._observe(), float(reward), bool(terminated), self.time >= self.length, {}

    def reference_action(self) -> Any:
        """What the reference controller does now. Call it once a step, as it may have a memory."""
        raise NotImplementedError

    def _start(self, rng: np.random.Generator) -> None:
        """Draw the state in which an episode begins."""
        raise NotImplementedError

    def _advance(self, action: Any, rng: np.random.Generator) -> tuple[float, bool]:
        """Move the state by one step, and return the reward and whether the episode terminates."""
        raise NotImplementedError

    def _observe(self) -> Any:
        raise NotImplementedError

    def _checked(self, action: Any) -> Any:
        if not isinstance(self.action_space, gym.spaces.Box):
            return self._index(action)
        array = np.asarray(action)
        if array.shape != self.action_space.shape or not np.isfinite(array).all():
            raise ValueError(
                f"The action must be finite numbers of shape {self.action_space.shape}, "
                f"not {action!r}."
            )
        return array

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        """A bar for each observed value, up or down from the middle, on a logarithmic scale."""
        values = np.asarray(gym.spaces.flatten(self.observation_space, self._observe()))
        ends = [sorted((0.5, 0.5 + height)) for height in np.arcsinh(10 * values) / 20]
        return [(bar(pixels, i, len(ends), top, foot), AGENT) for i, (foot, top) in enumerate(ends)]


class Family(ReferenceEnv):
    """The task number and the class's name decide the task's constants, which `_draw` sets."""

    episodes = 20  # enough of them to tell two controllers apart

    def __init__(self, task: int = 0, render_mode: str | None = None) -> None:
        if isinstance(task, bool) or not isinstance(task, Integral) or task < 0:
            raise ValueError(f"task must be a whole number from 0 up, not {task!r}.")
        self.task: int = int(task)
        rng = np.random.default_rng([self.task, sum(type(self).__name__.encode())])
        super().__init__(self._draw(rng), render_mode)
        self._start(rng)
        self.observation_space = self._observation_space()

    def _draw(self, rng: np.random.Generator) -> int | gym.spaces.Box:
        """Set the task's constants, and return its actions: how many, or their Box."""
        raise NotImplementedError

    def _observation_space(self) -> gym.Space:
        return gym.spaces.Box(-np.inf, np.inf, self._observe().shape, np.float64)


class TunedFamily(Family):
    """Its reference is a rule, with the best of `tunings` on episodes that are never scored."""

    def tunings(self) -> Iterable[Any]:
        raise NotImplementedError

    @functools.cached_property
    def tuning(self) -> Any:
        """The rule's parameters. They are found at first use, unless they have been assigned."""
        family: Callable[[int], TunedFamily] = type(self)
        return _best_tuning(family, self.task)


def reference_returns(env: gym.Env, seeds: Iterable[int]) -> list[float]:
    """The return of the environment's reference controller from each reset seed."""
    act, returns = env.get_wrapper_attr("reference_action"), []
    for seed in seeds:
        env.reset(seed=seed)
        total, ended = 0.0, False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(act())
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    return returns


@functools.cache
def _best_tuning(family: Callable[[int], TunedFamily], task: int) -> Any:
    env = family(task)

    def total(tuning: Any) -> float:
        env.tuning = tuning
        return sum(reference_returns(env, range(TUNING_SEEDS, TUNING_SEEDS + env.episodes)))

    return max(env.tunings(), key=total)
