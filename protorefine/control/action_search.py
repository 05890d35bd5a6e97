"""Continuous actions that change the reward and hardly the future, as in one-step episodes.

The actor climbs Q's gradient over a wide step, which sees past the ripples of fitted values but
also past a narrow or distant peak. Where values play no part, the best action can be searched for.
"""

import numpy as np

from protorefine.config import Planner
from protorefine.control.policy import Features
from protorefine.data.samples import Samples
from protorefine.maths.linear.least_squares import regress
from protorefine.models.pessimism import Simulator

_CHECKED = 8  # States at which the actions' effect on the future is measured.
_TRIED = 16  # The search starts from this many sampled actions, and as many of the best paid.
_STEPS = 0.25 * 0.5 ** np.arange(7)  # Of the pattern search, in half-ranges.


def searched_actor(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    samples: Samples,
    states: np.ndarray,
    config: Planner,
) -> np.ndarray | None:
    """The weights with an actor fitted to the best actions found; None if the future matters."""
    limits = simulator.model.action_limits

    def backup(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, ahead = simulator.backup(states, actions, lambda x: (features(x) @ weights)[:, :1])
        return rewards, ahead[..., 0]

    def best_of(actions: np.ndarray) -> np.ndarray:
        return actions[np.arange(len(states)), np.add(*backup(states, actions)).argmax(axis=1)]

    spaced = np.linspace(0, len(samples) - 1, _TRIED).astype(int)
    tried = samples.actions[np.append(spaced, samples.rewards.argsort()[-_TRIED:])][None]
    some = states[:: 1 + len(states) // _CHECKED]
    now, later = (np.ptp(part, axis=1).mean() for part in backup(some, tried.repeat(len(some), 0)))
    if later >= config.myopic_below * now:
        return None

    best, axes = best_of(tried.repeat(len(states), axis=0)), np.eye(tried.shape[2])
    for step in _STEPS:
        moves = step * np.vstack([0 * axes[0], axes, -axes])
        best = best_of((best[:, None] + moves).clip(*limits))
    actor = regress(phi := features(states), best)
    # A few far-off answers can spoil the fit everywhere, so it must prove better than the old one.
    options = np.stack([phi @ actor, phi @ weights[:, 1:]], axis=1)
    new, old = np.add(*backup(states, options.clip(*limits))).mean(axis=0)
    return np.hstack([weights[:, :1], actor]) if new >= old else None
