"""Actions as the learner's flat numbers, and back."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.agents.runner.masks import flat_mask
from protorefine.agents.spaces.observations import ARRAY_SPACES, ObservationCodec, bounds, contains
from protorefine.data.samples import Layout

MAX_ACTIONS = 256
MAX_DIMENSIONS = 32
MAX_WHOLE = 2**53  # past it, a float64 skips whole numbers
_REMEDY = "Offer fewer with a gymnasium.ActionWrapper, or use SB3's PPO or SAC."


class FiniteActions:
    """Numbers the joint actions from 0, with the last part changing fastest."""

    dimensions = 0

    def __init__(self, space: Any) -> None:
        self.space = space
        self._low, self._high = bounds(space)
        self._counts = tuple(int(count) for count in self._high - self._low + 1)
        self.count = math.prod(self._counts)
        digits = np.indices(self._counts).reshape(-1, self.count).T
        self._table = (digits + self._low).astype(space.dtype).reshape(self.count, *space.shape)
        # For each joint action, where its parts stand in a mask that lists the parts in turn.
        self._mask_columns = digits + np.cumsum([0, *self._counts[:-1]])

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """(b, 1) indices as a batch of the environment's actions."""
        return self._table.take(rows.astype(np.intp).ravel(), axis=0)

    def encode(self, actions: Any) -> np.ndarray:
        """A batch of the environment's actions as (b, 1) indices."""
        rows = _action_rows(self.space, actions)
        good = (rows >= self._low) & (rows <= self._high) & (rows == np.floor(rows))
        _require(good, rows, self.space)
        digits = tuple((rows - self._low).astype(np.intp).T)
        return np.ravel_multi_index(digits, self._counts)[:, None].astype(float)

    def joint_masks(self, masks: Any) -> np.ndarray:
        """A batch of masks, each per part or per joint action, as (b, count) booleans."""
        if isinstance(self.space, spaces.MultiBinary) or isinstance(masks[0], tuple):
            masks = [flat_mask(self.space, mask) for mask in masks]
        rows = np.array(masks, bool).reshape(len(masks), -1)
        if len(self._counts) > 1 and rows.shape[1] == sum(self._counts):
            return np.logical_and.reduce(rows[:, self._mask_columns], axis=2)
        if rows.shape[1] != self.count:
            widths = " or ".join(map(str, sorted({sum(self._counts), self.count})))
            raise ValueError(
                f"An action mask for {self.space} needs {widths} entries, not {rows.shape[1]}."
            )
        return rows

    def written_masks(self, joint: np.ndarray) -> np.ndarray:
        """Joint masks in a form that `joint_masks` reads back as they are."""
        if len(self._counts) == 1 or self.count != sum(self._counts):
            return joint
        # Both forms have this width, and the one per part wins.
        return joint @ np.eye(self.count, dtype=bool)[self._mask_columns].any(axis=1)

    def own_units(self, weights: np.ndarray, constant: np.ndarray) -> np.ndarray:
        return weights

    def suits(self, space: spaces.Space) -> bool:
        """Whether an environment with that action space has the same actions."""
        arrays = isinstance(space, ARRAY_SPACES)
        return arrays and contains(space, self.space) and contains(self.space, space)


class BoxActions:
    """Scales each dimension of a bounded Box to [-1, 1]."""

    count = 0

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self._low, self._high = bounds(space)
        self.dimensions = len(self._low)
        self._centre, self._radius = (self._high + self._low) / 2, (self._high - self._low) / 2

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """(b, dimensions) in [-1, 1] as a batch of the environment's actions."""
        values = np.minimum(np.maximum(self._centre + self._radius * rows, self._low), self._high)
        if self.space.dtype.kind != "f":
            values = np.rint(values)
        return values.astype(self.space.dtype).reshape(len(rows), *self.space.shape)

    def encode(self, actions: Any) -> np.ndarray:
        """A batch of the environment's actions as (b, dimensions) in [-1, 1]."""
        rows = _action_rows(self.space, actions)
        rounding = 1e-6 * (np.abs(self._centre) + self._radius)
        _require(np.abs(rows - self._centre) <= self._radius + rounding, rows, self.space)
        return np.clip((rows - self._centre) / np.where(self._radius, self._radius, 1), -1, 1)

    def joint_masks(self, masks: Any) -> np.ndarray:
        raise ValueError(f"Action masks need finitely many actions, not {self.space}; omit them.")

    def own_units(self, weights: np.ndarray, constant: np.ndarray) -> np.ndarray:
        """(K, dimensions) weights of the environment's action, given those of the constant 1."""
        return weights * self._radius + np.outer(constant, self._centre)

    def suits(self, space: spaces.Space) -> bool:
        """Whether an environment with that action space takes all of these actions."""
        return isinstance(space, spaces.Box) and contains(space, self.space)


ActionCodec = FiniteActions | BoxActions


def action_codec(space: Any) -> ActionCodec:
    """The codec for a space; an integer Box counts as finite while it has few enough actions."""
    if not isinstance(space, ARRAY_SPACES):
        raise ValueError(
            f"The action space is a {type(space).__name__}; the agent takes Discrete, "
            "MultiDiscrete, MultiBinary or a bounded Box. Convert it with a "
            "gymnasium.ActionWrapper."
        )
    size = math.prod(space.shape or ())
    if not 0 < size <= MAX_DIMENSIONS:
        raise ValueError(f"An action has {size:,} parts; the limit is {MAX_DIMENSIONS}. {_REMEDY}")
    low, high = bounds(space)
    count = math.prod((high - low + 1).tolist())
    if np.dtype(space.dtype).kind != "f" and count <= MAX_ACTIONS:
        return FiniteActions(space)
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"{space} has {count:,.0f} joint actions; the limit is {MAX_ACTIONS}. {_REMEDY}"
        )
    if not np.isfinite([low, high]).all():
        raise ValueError(
            f"Box actions need finite bounds, and {space} lacks them. Give the useful range as "
            "the action space, for example with gymnasium.wrappers.TransformAction."
        )
    if space.dtype.kind != "f" and np.abs([low, high]).max() > MAX_WHOLE:
        raise ValueError(
            f"Integer actions must lie within ±{MAX_WHOLE:,}, and those of {space} do not. Give "
            "the useful range as the action space."
        )
    return BoxActions(space)


def flat_layout(observing: ObservationCodec, acting: ActionCodec) -> Layout:
    """All that the learner is told of the two spaces."""
    return Layout(
        observing.low,
        observing.high,
        observing.categorical,
        discrete=bool(observing.whole.all()),
        n_actions=acting.count,
        action_dims=acting.dimensions,
    )


def given_masks(codec: ActionCodec, masks: Any, count: int) -> np.ndarray:
    """A user's masks for `count` observations, one each or one for all, as (count, actions)."""
    if not isinstance(masks, tuple | list):
        masks = np.atleast_1d(masks)
    shared = not len(masks) or np.isscalar(masks[0]) or count == 1 < len(masks)
    if isinstance(masks, tuple) and not shared:
        # A tuple is Gymnasium's mask of a MultiDiscrete, or else what a vector `call` returns.
        shared = [len(part) for part in masks] == np.ravel(getattr(codec.space, "nvec", 0)).tolist()
    joint = codec.joint_masks([masks] if shared else masks)
    if not shared and len(joint) != count:
        raise ValueError(f"Got {len(joint)} action masks for {count} observations; give one each.")
    if not joint.any(axis=1).all():
        row = int(np.argmin(joint.any(axis=1)))
        raise ValueError(f"The action mask at index {row} allows no action; allow at least one.")
    return joint if len(joint) == count else np.repeat(joint, count, axis=0)


def _action_rows(space: Any, actions: Any) -> np.ndarray:
    array, size = np.asarray(actions, float), math.prod(space.shape)
    if not array.ndim or math.prod(array.shape[1:]) != size:
        raise ValueError(f"Actions of shape {array.shape} are not a batch from {space}.")
    return array.reshape(len(array), size)


def _require(good: np.ndarray, rows: np.ndarray, space: Any) -> None:
    if not good.all():
        row = int(np.argmin(good.all(axis=1)))
        raise ValueError(
            f"The action at index {row} is {rows[row].squeeze()}, which is not in {space}. "
            "Correct it, or give the action space that it came from."
        )
