"""Action masks as environments give them."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from protorefine.agents.spaces.observations import part_values
from protorefine.data.arrays import leaves


class MaskReader:
    """From the latest `info` to the mask now in force, or None if there is none to obey."""

    def __init__(self, env: gym.Env, wanted: bool) -> None:
        self._space, self._wanted, name = env.action_space, wanted, "action_masks"
        self._method = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

    def __call__(self, info: dict[str, Any]) -> np.ndarray | None:
        if not self._wanted:
            return None
        mask = self._method() if callable(self._method) else info.get("action_mask")
        return None if mask is None else flat_mask(self._space, mask)


def flat_mask(space: spaces.Space, mask: Any) -> np.ndarray:
    """One mask in sb3-contrib's form: a flag per value of each part of the action, in a row.

    Gymnasium's forms are also read: a tuple with an array per part of a MultiDiscrete, and for
    MultiBinary an entry per bit that is 0 or 1 to force that value and 2 to leave it free. A
    Dict's or a Tuple's mask may have its structure.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple) and isinstance(mask, Mapping | tuple):
        pairs = zip(leaves(space), part_values(space, mask), strict=True)
        return np.hstack([flat_mask(part, own) for (_, part), own in pairs])
    if isinstance(mask, tuple):
        return np.hstack([flat_mask(space, part) for part in mask]).astype(bool)
    mask = np.asarray(mask)
    if isinstance(space, spaces.MultiBinary) and mask.shape == space.shape and mask.dtype != bool:
        return np.stack([mask != 1, mask != 0], axis=-1).ravel()
    return mask.astype(bool).ravel()
