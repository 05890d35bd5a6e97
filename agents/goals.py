"""The environment's `compute_reward`, as a checked function of flat goals."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from protorefine.agents.runner.layers import wrappers
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.learner.goal_check import UnusableReward
from protorefine.models.goals.relabelling import GoalTask

_NAME, _KEYS = "compute_reward", ("achieved_goal", "desired_goal")


def find_goals(env: Any, observing: ObservationCodec) -> GoalTask | None:
    """None unless the observation has both goals, as Boxes alike, and the function exists."""
    space = observing.space
    if not isinstance(space, gym.spaces.Dict):
        return None
    first, second = (space.spaces.get(key) for key in _KEYS)
    if not (isinstance(first, gym.spaces.Box) and isinstance(second, gym.spaces.Box)):
        return None
    if first.shape != second.shape or (function := _function_of(env)) is None:
        return None
    achieved, desired = map(observing.columns_of, _KEYS)
    return GoalTask(achieved, desired, _Checked(function, first, second), exact=True)


class _Checked:
    def __init__(self, function: Callable[..., Any], *spaces: gym.spaces.Box) -> None:
        self._function, self._spaces, self._batched = function, spaces, True

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        count = len(achieved)
        goals = [
            (rows if space.dtype.kind == "f" else rows.round())
            .astype(space.dtype)
            .reshape(count, *space.shape)
            for rows, space in zip((achieved, desired), self._spaces, strict=True)
        ]
        try:
            rewards = self._rewards(*goals)
        except _WorkerDied:
            raise
        except Exception as error:
            raise UnusableReward(
                f"raised {error!r:.120} when asked for one reward with an empty info (imagined "
                "steps have none)"
            ) from error
        if not np.isfinite(rewards).all():
            raise UnusableReward("gave a reward that is not finite")
        return rewards

    def _rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        count = len(achieved)
        # With as many pairs as coordinates, a function of one pair could give a batch's shape.
        if self._batched and count not in (0, 1, *achieved.shape[1:]):
            try:
                infos = np.full(count, {})  # as SB3's HER gives them
                return np.array(self._function(achieved, desired, infos), float).reshape(count)
            except _WorkerDied:
                raise
            except Exception:
                self._batched = False
        pairs = zip(achieved, desired, strict=True)
        return np.array([self._function(*pair, {}) for pair in pairs], float).reshape(count)


class _WorkerDied(RuntimeError):
    pass


def _function_of(env: Any) -> Callable[..., Any] | None:
    """That of the outermost layer which has one. All copies are taken to have the same."""
    for layer in wrappers(env):
        # Not `getattr` alone, which on SB3's wrappers would search the layers within.
        if (hasattr(type(layer), _NAME) or _NAME in vars(layer)) and callable(
            function := getattr(layer, _NAME)
        ):
            return function
    if isinstance(layer, gym.Env):
        return None
    if copies := vars(layer).get("envs"):
        return _function_of(copies[0])
    if isinstance(layer, gym.vector.AsyncVectorEnv):
        if not all(layer.call("has_wrapper_attr", _NAME)):
            return None
        # An exception in a worker would end it, so this uses a spare copy, as Gymnasium does.
        (spare := layer.env_fns[0]()).close()
        return _function_of(spare)
    if hasattr(layer, "env_method") and layer.has_attr(_NAME):
        return lambda *arguments: _in_worker(layer, arguments)
    return None


def _in_worker(env: Any, arguments: tuple[Any, ...]) -> Any:
    if env.closed:
        raise ValueError("the environment is closed")
    try:
        return env.env_method(_NAME, *arguments, indices=[0])[0]
    except (EOFError, ConnectionError) as error:
        raise _WorkerDied(
            "The environment's process ended in compute_reward, which must take a batch of goals "
            "and an empty info for each. Mend it, or use a DummyVecEnv, where the agent can catch "
            "the error and go on."
        ) from error
