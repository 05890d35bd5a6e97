"""Checks of what the agent's constructor and methods are given."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import Space

from protorefine.data.samples import Layout
from protorefine.settings import COUNT_BASES, Settings


def check_basis(settings: Settings, layout: Layout) -> None:
    counted = settings.model == "counts" or (settings.model == "auto" and layout.discrete)
    if settings.basis in COUNT_BASES and not counted:
        raise ValueError(
            f"basis={settings.basis!r} exists only where states are counted. On continuous states, "
            "use 'refined', or 'rbf' for radial basis functions."
        )


def check_memory(settings: Settings, layout: Layout) -> None:
    if isinstance(length := settings.memory, str) or not length:
        return
    from protorefine.learner.memory import MAX_WINDOW, Signals  # This imports Numba.

    if (width := length * len(Signals.of(layout).columns)) > MAX_WINDOW:
        raise ValueError(
            f"memory={length} would add {width:,} values to each observation, and the limit is "
            f"{MAX_WINDOW}. Give fewer steps, or 'auto', which keeps only the values that help."
        )
    if layout.action_dims and (settings.model == "counts" or settings.basis in COUNT_BASES):
        raise ValueError(
            f"memory={length} cannot be counted, since past Box actions do not repeat. Give "
            "memory=0, or leave model and basis at their defaults."
        )


def whole(name: str, value: Any) -> int:
    # Floats pass, as SB3 users write 1e5.
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if not whole or value < 0:
        raise ValueError(f"{name} must be a whole number from 0 up, not {value!r}.")
    return int(value)


def generator(seed: int | None) -> np.random.Generator:
    # A child stream: the environment's generator starts from the same seed.
    return np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])


def mismatch(kind: str, theirs: Space, ours: Space) -> ValueError:
    return ValueError(
        f"The environment's {kind} space is {theirs}, but the agent's is {ours}. "
        "Use the environment and wrappers that the agent was made for; or, if it was fitted to "
        "logged data, fit again with this environment's spaces (protorefine fit --env)."
    )


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def exploration_factor(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(
            f"exploration must be a number from 0 up, where 1 is usual, not {value!r}."
        )
    return float(value)
