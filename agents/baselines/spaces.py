"""Spaces that Stable-Baselines3 cannot take, turned into ones that it can."""

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from protorefine.agents.baselines.catalogue import CATALOGUE
from protorefine.agents.spaces.actions import ActionCodec, action_codec
from protorefine.agents.spaces.observations import ObservationCodec, bounds
from protorefine.agents.spaces.parts import one_by_one
from protorefine.data.arrays import leaves, take
from protorefine.data.spaces import ARRAY_SPACES

MAX_JOINT_ACTIONS = 4096


class BaselineSpaces:
    """The spaces that one SB3 algorithm sees; a ValueError if it cannot be given any."""

    def __init__(self, algorithm: str, env: gym.Env, policy: object = None) -> None:
        self._observations, self._actions = env.observation_space, env.action_space
        self._flatten = _must_flatten(env, str(policy))
        if not all(isinstance(leaf, ARRAY_SPACES) for _, leaf in leaves(self._observations)):
            raise ValueError(f"SB3 cannot take the observation space {self._observations}.")
        self._joint: list[Any] | None = None
        self._mixed: ActionCodec | None = None
        self._action_space = self._choose_action_space(algorithm)

    def wrap(self, env: gym.Env) -> gym.Env:
        if self._flatten:
            env = gym.wrappers.FlattenObservation(env)
        if self._action_space is not self._actions:
            env = gym.wrappers.TransformAction(env, self._real_action, self._action_space)
        return env

    def observations(self, batch: Any) -> np.ndarray:
        """A batch of the environment's observations, as the algorithm sees them."""
        if not self._flatten:
            return batch
        rows = iterate(batch_space(self._observations), batch)
        return np.array([spaces.flatten(self._observations, row) for row in rows])

    def actions(self, batch: np.ndarray) -> Any:
        """A batch of the algorithm's actions, one of the environment's each."""
        if self._action_space is self._actions:
            return batch
        return [self._real_action(action) for action in batch]

    def _real_action(self, action: Any) -> Any:
        if self._mixed is not None:
            return take(self._mixed.decode(np.clip(action, -1, 1)[None]), 0)
        if self._joint is None:
            return spaces.unflatten(self._actions, action)
        return self._joint[int(action)]

    def _choose_action_space(self, algorithm: str) -> spaces.Space:
        space, entry = self._actions, CATALOGUE[algorithm]
        boxes = [isinstance(leaf, spaces.Box) for _, leaf in leaves(space)]
        if any(boxes) and not all(boxes) and (codec := action_codec(space)).count:
            if entry.actions != "box":
                self._joint = one_by_one(space, codec.decode(np.arange(codec.count)))
                return spaces.Discrete(codec.count)
        elif any(boxes):
            if entry.actions == "discrete":
                raise ValueError(
                    f"{algorithm.upper()} needs finite actions, not {space}; use sac or ppo."
                )
            if not all(boxes):  # A mode is the highest of some scores, as it is for our agent.
                self._mixed = codec
                return spaces.Box(-1, 1, (codec.dimensions,))
            box = space if isinstance(space, spaces.Box) else spaces.flatten_space(space)
            if not (isinstance(box, spaces.Box) and box.is_bounded()):
                raise ValueError(f"SB3 needs bounded actions, not {space}.")
            return box
        if entry.actions == "box":
            raise ValueError(f"{algorithm.upper()} needs Box actions, not {space}; use dqn or ppo.")
        if _is_native(space) and (entry.actions == "any" or isinstance(space, spaces.Discrete)):
            return space
        self._joint = _members(space)
        return spaces.Discrete(len(self._joint))


def _must_flatten(env: gym.Env, policy: str) -> bool:
    space = env.observation_space
    if policy.startswith("MultiInput") and isinstance(space, spaces.Dict):
        return not all(map(_is_native, space.values()))
    # SB3 would take MiniGrid's codes for pixels, and divide them by 255. The Zoo flattens them.
    is_grid = type(env.unwrapped).__module__.startswith("minigrid.")
    return not _is_native(space) or (is_grid and not policy.startswith("Cnn"))


def has_goals(env: gym.Env) -> bool:
    """Whether hindsight experience replay (HER) can relabel the environment's goals."""
    space = env.observation_space
    return (
        isinstance(space, spaces.Dict)
        and {"observation", "achieved_goal", "desired_goal"} <= space.keys()
        and all(map(_is_native, space.values()))
        and env.has_wrapper_attr("compute_reward")
    )


def _is_native(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return len(space.shape or ()) <= 1 and not np.any(space.start)
    if isinstance(space, spaces.MultiBinary):
        return isinstance(space.n, int)
    return isinstance(space, spaces.Box) and space.shape != ()


def _members(space: spaces.Space) -> list[Any]:
    """Every element of a finite space, with the last coordinate changing fastest."""
    for _, part in leaves(space):
        if not isinstance(part, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(f"SB3 cannot take actions with the part {part}.")
    low, high = np.hstack([bounds(part) for _, part in leaves(space)]).astype(int)
    if math.prod((high - low + 1).tolist()) > MAX_JOINT_ACTIONS:
        raise ValueError(f"There are more than {MAX_JOINT_ACTIONS} joint actions to list for SB3.")
    decode = ObservationCodec(space).decode
    return [decode(np.array(row)) for row in itertools.product(*map(range, low, high + 1))]
