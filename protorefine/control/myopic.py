"""Continuous actions that change the reward and hardly the future, as in one-step episodes.

The actor climbs Q's slope over a wide step, which sees past the ripples of fitted values but also
past a narrow or distant peak. Where values play no part, the best action can be searched for.
"""

import numpy as np

from protorefine.control.linear import Linear
from protorefine.data.samples import Samples
from protorefine.maths.linear.returns import regress
from protorefine.models.continuous import ContinuousModel

_NEGLIGIBLE = 0.3  # their effect on the future, beside that on the reward; usually 2 to 100
_CHECKED = 8  # states
_TRIED = 16  # actions at random, and as many of the best paid
_STEPS = 0.25 * 0.5 ** np.arange(7)  # in half-ranges


def searched_actor(
    model: ContinuousModel, linear: Linear, samples: Samples, points: np.ndarray
) -> Linear | None:
    """With an actor fitted to the best actions at the points; None if the future matters."""

    def backup(points: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, ahead = model.backup(points, actions, lambda ends: linear.outputs(ends)[:, :1])
        return rewards, ahead[..., 0]

    def best_of(actions: np.ndarray) -> np.ndarray:
        return actions[np.arange(len(points)), np.add(*backup(points, actions)).argmax(axis=1)]

    spaced = np.linspace(0, len(samples) - 1, _TRIED).astype(int)
    tried = samples.actions[np.append(spaced, samples.rewards.argsort()[-_TRIED:])][None]
    some = points[:: 1 + len(points) // _CHECKED]
    now, later = (np.ptp(part, axis=1).mean() for part in backup(some, tried.repeat(len(some), 0)))
    if later >= _NEGLIGIBLE * now:
        return None
    best, axes = best_of(tried.repeat(len(points), axis=0)), np.eye(tried.shape[2])
    for step in _STEPS:
        moves = step * np.vstack([0 * axes[0], axes, -axes])
        best = best_of((best[:, None] + moves).clip(*model.action_limits))
    actor = regress(table := linear.basis(points), best)
    # A few far-off answers can spoil the fit everywhere, so it must prove better than the old one.
    options = np.stack([table @ actor, table @ linear.weights[:, 1:]], axis=1)
    new, old = np.add(*backup(points, options.clip(*model.action_limits))).mean(axis=0)
    searched = linear._replace(weights=np.hstack([linear.weights[:, :1], actor]))
    return searched if new >= old else None
