"""`max_deviation` in the user's units. `protorefine/learner/band.py` has the flat form, `Band`."""

from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.agents.spaces.actions import ActionCodec
from protorefine.agents.spaces.observations import bounds
from protorefine.learner.band import WHOLE_RANGE, Band

__all__ = ["Band", "band_for", "checked_deviation", "within"]


def checked_deviation(given: Any, acting: ActionCodec) -> np.ndarray | float | None:
    """(k,) for a Box, in its own units; a share of the steps for finite actions; or None."""
    if given is None:
        return None
    if acting.count:
        if isinstance(given, bool) or not isinstance(given, Real) or not 0 < float(given) <= 1:
            raise ValueError(
                "With finitely many actions, max_deviation is the share of exploring steps that "
                f"may differ from the baseline: above 0 and up to 1, not {given!r:.80}."
            )
        return float(given)
    if not isinstance(space := acting.space, spaces.Box):
        raise ValueError(f"max_deviation needs a Box or finitely many actions, not {space}.")
    try:
        values = np.asarray(given)
    except ValueError:
        values = np.zeros(0)
    shaped = values.size == 1 or values.shape in (space.shape, (acting.dimensions,))
    if not (shaped and values.dtype.kind in "iuf" and (values >= 0).all() and values.any()):
        raise ValueError(
            "max_deviation must be a positive number in the action's own units, or one from 0 up "
            f"for each of its {acting.dimensions} axes, not {given!r:.80}."
        )
    low, high = bounds(space)
    values = np.minimum(values.ravel().astype(float), high - low)
    if space.dtype.kind != "f" and not (values := np.floor(values)).any():
        raise ValueError(f"The actions of {space} are whole, so max_deviation must be at least 1.")
    return values


def band_for(observed: int, acting: ActionCodec, most: np.ndarray | float | None) -> Band:
    """`most` is what `checked_deviation` gave."""
    if acting.count:
        return Band(observed, None)
    if most is None:
        return Band(observed, np.full(acting.dimensions, WHOLE_RANGE))
    low, high = bounds(acting.space)
    return Band(observed, 2 * most / np.where(high > low, high - low, 1))


def within(space: spaces.Box, baseline: np.ndarray, moves: np.ndarray, most: Any) -> np.ndarray:
    """A batch of actions: the baseline's (n, k), in the space's units, plus `moves`.

    Rounding to the space's type never carries an action further than `most` from the baseline's,
    whether that is taken as it was given or in that type too.
    """
    wanted = np.clip(baseline + moves, space.low.ravel(), space.high.ravel())
    if space.dtype.kind != "f":
        return np.rint(wanted).astype(space.dtype).reshape(-1, *space.shape)
    actions, cast = wanted.astype(space.dtype), baseline.astype(space.dtype)
    while True:
        gaps = np.maximum(np.abs(actions - baseline), np.abs(actions.astype(float) - cast))
        if not (beyond := (gaps > most) & (actions != cast)).any():
            return actions.reshape(-1, *space.shape)
        # Near 0 the type's steps are far finer than those of the baseline's own rounding.
        step = np.spacing(np.maximum(np.abs(actions), np.abs(cast)))
        actions = np.where(beyond, actions + np.clip(cast - actions, -step, step), actions)
