"""`max_deviation` in the user's units. `protorefine/learner/band.py` has the flat form, `Band`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.agents.spaces.actions import ActionCodec, BoxActions
from protorefine.learner.band import WHOLE_RANGE, Band

__all__ = ["Band", "band_for", "checked_deviation", "deviation_codec", "moved"]


def checked_deviation(given: Any, acting: ActionCodec) -> np.ndarray | float | None:
    """A limit on each amount in its own units or, for finite actions, a share of the steps."""
    if given is None:
        return None
    if not isinstance(acting, BoxActions):
        if isinstance(given, bool) or not isinstance(given, Real) or not 0 < float(given) <= 1:
            raise ValueError(
                "With finitely many actions, max_deviation is the share of exploring steps that "
                f"may differ from the baseline: above 0 and up to 1, not {given!r:.80}."
            )
        return float(given)
    count = len(acting.amounts)
    try:
        keyed = isinstance(given, Mapping)
        values = acting.parts.flatten([given])[0, acting.amounts] if keyed else np.ravel(given)
    except (TypeError, ValueError):
        values = np.zeros(0)
    numbers = values.size in (1, count) and values.dtype.kind in "iuf"
    if not (numbers and (values >= 0).all() and values.any()):
        raise ValueError(
            "max_deviation must be a positive number in the action's own units, or one from 0 up "
            f"for each of its {count} axes, not {given!r:.80}."
        )
    values = np.minimum(values.astype(float), 2 * acting.radius)
    whole = acting.parts.whole[acting.amounts]
    if (whole & (values > 0) & (values < 1)).any():
        raise ValueError(
            f"The actions of {acting.space} are whole numbers, so max_deviation must be at least 1."
        )
    return np.where(whole, np.floor(values), values)


def band_for(observed: int, acting: ActionCodec, most: np.ndarray | float | None) -> Band:
    """`most` is what `checked_deviation` gave. Modes that come with amounts stay the baseline's."""
    if not isinstance(acting, BoxActions):
        return Band(observed, None)
    radius = np.where(acting.radius, acting.radius, 1)
    of_amounts = np.full(len(radius), WHOLE_RANGE) if most is None else most / radius
    return Band(observed, np.append(np.zeros(sum(acting.choices)), of_amounts))


def deviation_codec(acting: BoxActions, band: Band) -> BoxActions:
    """From a policy's outputs to differences from the baseline's action, in its own units."""
    assert band.deviation is not None
    reach = band.deviation * np.append(np.ones(sum(acting.choices)), acting.radius)
    reach = reach.reshape(acting.space.shape if acting.parts.plain else -1)
    return BoxActions(spaces.Box(-reach, reach, dtype=np.float64))


def moved(
    acting: BoxActions, baseline: np.ndarray, moves: np.ndarray, most: np.ndarray | None
) -> np.ndarray:
    """(n, size) the numbers of the baseline's actions, with `moves` added to their amounts.

    They are exact in the space's types. Rounding never carries one further than `most` from the
    baseline's, whether that is taken as it was given or in those types too.
    """
    parts, wanted, limits = acting.parts, baseline.copy(), np.zeros(acting.parts.size)
    limits[acting.amounts] = np.inf if most is None else most
    wanted[:, acting.amounts] += moves
    wanted = np.minimum(np.maximum(wanted, parts.low), parts.high)
    for (_, part), own in zip(parts.arrays, parts.columns, strict=True):
        wanted[:, own] = _rounded(wanted[:, own], baseline[:, own], limits[own], part.dtype)
    return wanted


def _rounded(wanted: np.ndarray, baseline: np.ndarray, most: np.ndarray, dtype: Any) -> np.ndarray:
    if dtype.kind != "f":
        return np.rint(wanted)
    actions, cast = wanted.astype(dtype), baseline.astype(dtype)
    while True:
        gaps = np.maximum(np.abs(actions - baseline), np.abs(actions.astype(float) - cast))
        if not (beyond := (gaps > most) & (actions != cast)).any():
            return actions
        # Near 0 the type's steps are far finer than those of the baseline's own rounding.
        step = np.spacing(np.maximum(np.abs(actions), np.abs(cast)))
        actions = np.where(beyond, actions + np.clip(cast - actions, -step, step), actions)
