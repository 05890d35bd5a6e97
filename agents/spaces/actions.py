"""Actions as the learner's flat numbers, and back.

A space of any nesting has one of three codecs. In each, `values` turns flat rows into the action's
numbers, side by side, and `decode` puts those into the space's arrays, tuples and dicts.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.agents.runner.masks import flat_mask
from protorefine.agents.spaces.observations import ARRAY_SPACES, ObservationCodec, part_values
from protorefine.agents.spaces.parts import ActionParts
from protorefine.data.arrays import label, leaves, take
from protorefine.data.samples import Layout
from protorefine.models.actions import score_columns, snapped

MAX_ACTIONS = 256
MAX_DIMENSIONS = 32
MAX_WHOLE = 2**53  # past it, a float64 skips whole numbers
_REMEDY = "Offer fewer with a gymnasium.ActionWrapper, or use SB3's PPO or SAC."


class FiniteActions:
    """Numbers the joint actions from 0, with the last part changing fastest."""

    dimensions = 0
    choices: tuple[int, ...] = ()

    def __init__(self, space: Any) -> None:
        self.space, self.parts = space, ActionParts(space)
        self._low, self._high = self.parts.low, self.parts.high
        self._counts = tuple(int(count) for count in self._high - self._low + 1)
        self.count = math.prod(self._counts)
        digits = np.indices(self._counts).reshape(-1, self.count).T
        self._table = digits + self._low
        # For each joint action, where its parts stand in a mask that lists the parts in turn.
        self._mask_columns = digits + np.cumsum([0, *self._counts[:-1]])

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(b, 1) indices as the (b, size) numbers of those actions."""
        return self._table.take(rows.astype(np.intp).ravel(), axis=0)

    def decode(self, rows: np.ndarray) -> Any:
        """(b, 1) indices as a batch of the environment's actions."""
        return self.parts.assemble(self.values(rows))

    def encode(self, actions: Any) -> np.ndarray:
        """A batch of the environment's actions as (b, 1) indices."""
        rows = self.parts.flatten(actions)
        good = (rows >= self._low) & (rows <= self._high) & (rows == np.floor(rows))
        self.parts.require(good, rows)
        digits = tuple((rows - self._low).astype(np.intp).T)
        return np.ravel_multi_index(digits, self._counts)[:, None].astype(float)

    def joint_masks(self, masks: Any) -> np.ndarray:
        """A batch of masks, each per part or per joint action, as (b, count) booleans."""
        if isinstance(self.space, spaces.MultiBinary) or isinstance(masks[0], tuple | Mapping):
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
        return self.parts.fit_within(space, exactly=self.parts.whole)


class BoxActions:
    """Scales each number of bounded Boxes to [-1, 1].

    Attributes:
        amounts: (k,) where those numbers stand among the action's.
        centre, radius: (k,) a flat x stands for centre + radius × x.
    """

    count = 0
    choices: tuple[int, ...] = ()

    def __init__(self, space: Any) -> None:
        self.space, self.parts = space, ActionParts(space)
        self.amounts = np.flatnonzero(self._is_amount())
        self._low, self._high = self.parts.low[self.amounts], self.parts.high[self.amounts]
        self._whole = np.flatnonzero(self.parts.whole[self.amounts])
        self.dimensions = len(self.amounts)
        self.centre, self.radius = (self._high + self._low) / 2, (self._high - self._low) / 2

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(b, dimensions) in [-1, 1] as the (b, size) numbers of those actions."""
        values = np.minimum(np.maximum(self.centre + self.radius * rows, self._low), self._high)
        if len(self._whole):
            values[:, self._whole] = np.rint(values[:, self._whole])
        return values

    def decode(self, rows: np.ndarray) -> Any:
        """(b, dimensions) in [-1, 1] as a batch of the environment's actions."""
        return self.parts.assemble(self.values(rows))

    def encode(self, actions: Any) -> np.ndarray:
        """A batch of the environment's actions as (b, dimensions) in [-1, 1]."""
        return self._scaled(self.parts.flatten(actions))

    def joint_masks(self, masks: Any) -> np.ndarray:
        raise ValueError(f"Action masks need finitely many actions, not {self.space}; omit them.")

    def own_units(self, weights: np.ndarray, constant: np.ndarray) -> np.ndarray:
        """(K, dimensions) weights of the environment's action, given those of the constant 1."""
        return weights * self.radius + np.outer(constant, self.centre)

    def suits(self, space: spaces.Space) -> bool:
        """Whether an environment with that action space takes all of these actions."""
        return self.parts.fit_within(space, exactly=~self._is_amount())

    def _is_amount(self) -> np.ndarray:
        return np.ones(self.parts.size, bool)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        offsets, good = values[:, self.amounts] - self.centre, np.ones(values.shape, bool)
        rounding = 1e-6 * (np.abs(self.centre) + self.radius)
        good[:, self.amounts] = np.abs(offsets) <= self.radius + rounding
        self.parts.require(good, values)
        return np.clip(offsets / np.where(self.radius, self.radius, 1), -1, 1)


class MixedActions(BoxActions):
    """Modes with amounts. A flat row has a score for each value of each mode, then the amounts.

    A mode takes the value with its highest score, or the first of several. An action that was
    applied has the score 1 there and -1 elsewhere.

    Attributes:
        modes: (m,) where the modes stand among the action's numbers.
        choices: How many values each has. The first is its `parts.low`.
    """

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.modes = np.flatnonzero(~self.parts.boxed)
        self._first, self._last = self.parts.low[self.modes], self.parts.high[self.modes]
        self.choices = tuple(int(count) for count in self._last - self._first + 1)
        self._scores = sum(self.choices)
        self.dimensions += self._scores

    def values(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), self.parts.size))
        winners = [rows[:, columns].argmax(axis=1) for columns in score_columns(self.choices)]
        values[:, self.modes] = self._first + np.transpose(winners)
        values[:, self.amounts] = super().values(rows[:, self._scores :])
        return values

    def encode(self, actions: Any) -> np.ndarray:
        values = self.parts.flatten(actions)
        modes, good = values[:, self.modes], np.ones(values.shape, bool)
        good[:, self.modes] = (modes >= self._first) & (modes <= self._last) & (modes % 1 == 0)
        self.parts.require(good, values)
        taken = zip((modes - self._first).T, self.choices, strict=True)
        scores = [mode[:, None] == np.arange(count) for mode, count in taken]
        return snapped(np.hstack([*scores, self._scaled(values)]), self.choices)

    def own_units(self, weights: np.ndarray, constant: np.ndarray) -> np.ndarray:
        scores, amounts = np.split(weights, [self._scores], axis=1)
        return np.hstack([scores, super().own_units(amounts, constant)])

    def _is_amount(self) -> np.ndarray:
        return self.parts.boxed


ActionCodec = FiniteActions | BoxActions


def action_codec(space: Any) -> ActionCodec:
    """The codec for a space; integer Boxes count as finite while there are few enough actions."""
    arrays = list(leaves(space))
    for path, part in arrays:
        if odd := [key for key in path if not isinstance(key, str | int)]:
            raise ValueError(f"The keys of a Dict space must be text or integers, not {odd[0]!r}.")
        if not isinstance(part, ARRAY_SPACES):
            what = f"space of {label('action', path)}" if path else "action space"
            raise ValueError(
                f"The {what} is a {type(part).__name__}; the agent takes Discrete, MultiDiscrete, "
                "MultiBinary, a bounded Box, and Tuples and Dicts of them. Convert it with a "
                "gymnasium.ActionWrapper."
            )
    size = sum(math.prod(part.shape) for _, part in arrays)
    if not 0 < size <= MAX_DIMENSIONS:
        raise ValueError(f"An action has {size:,} parts; the limit is {MAX_DIMENSIONS}. {_REMEDY}")
    parts = ActionParts(space)
    limits, counts = np.array([parts.low, parts.high]), parts.high - parts.low + 1
    count = math.prod(counts.tolist())
    if parts.whole.all() and count <= MAX_ACTIONS:
        return FiniteActions(space)
    if not any(isinstance(part, spaces.Box) for _, part in arrays):
        raise ValueError(
            f"{space} has {count:,.0f} joint actions; the limit is {MAX_ACTIONS}. {_REMEDY}"
        )
    if not np.isfinite(limits).all():
        raise ValueError(
            f"Box actions need finite bounds, and {space} lacks them. Give the useful range as "
            "the action space, for example with gymnasium.wrappers.TransformAction."
        )
    if np.abs(limits[:, parts.whole]).max(initial=0) > MAX_WHOLE:
        raise ValueError(
            f"Integer actions must lie within ±{MAX_WHOLE:,}, and those of {space} do not. Give "
            "the useful range as the action space."
        )
    if all(isinstance(part, spaces.Box) for _, part in arrays):
        return BoxActions(space)
    if (width := np.where(parts.boxed, 1, counts).sum()) > MAX_DIMENSIONS:
        raise ValueError(
            f"The modes' values and the amounts of {space} number {width:,.0f}; the limit is "
            f"{MAX_DIMENSIONS}. If a Discrete part is a quantity, make it an integer Box."
        )
    return MixedActions(space)


def flat_layout(observing: ObservationCodec, acting: ActionCodec) -> Layout:
    """All that the learner is told of the two spaces."""
    return Layout(
        observing.low,
        observing.high,
        observing.categorical,
        discrete=bool(observing.whole.all()),
        n_actions=acting.count,
        action_dims=acting.dimensions,
        choices=acting.choices,
    )


def given_masks(codec: ActionCodec, masks: Any, count: int) -> np.ndarray:
    """A user's masks for `count` observations, one each or one for all, as (count, actions)."""
    if isinstance(masks, Mapping if isinstance(codec.space, spaces.Dict) else tuple):
        masks = masks if codec.parts.plain else _by_observation(codec, masks)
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


def _by_observation(codec: ActionCodec, masks: Any) -> np.ndarray | list[Any]:
    """A Dict's or a Tuple's masks, which have its structure, as one flat mask or a row for each."""
    try:
        parts = list(part_values(codec.space, masks))
    except ValueError:
        if isinstance(masks, Mapping):
            raise
        return list(masks)  # A vector environment's `call` gives a tuple of masks.
    if not all(isinstance(part, np.ndarray) and part.ndim == 2 for part in parts):
        return flat_mask(codec.space, masks)
    return [flat_mask(codec.space, take(masks, row)) for row in range(len(parts[0]))]
