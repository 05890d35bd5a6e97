"""The logger's own policy, as a linear policy on prototype features."""

from typing import NamedTuple

import numpy as np

from protorefine.control.features import Features
from protorefine.control.linear import Linear
from protorefine.control.policy import RolloutPolicy
from protorefine.control.refinement import refine
from protorefine.control.tuning import TUNING
from protorefine.data.samples import Samples
from protorefine.maths.linear.censored import censored_regression

_MAX_ROWS = 5000
_RIDGES = 10.0 ** np.array([1, -1, -2, -3, -4, -5, -6])  # on the prototypes' weights alone


class Imitation(NamedTuple):
    linear: Linear  # whose values are still 0
    points: np.ndarray  # (n, D) held out
    actions: np.ndarray  # (n, k) that the logger took there


def imitate(plan: RolloutPolicy, samples: Samples, rng: np.random.Generator) -> Imitation:
    model, tuning = plan.model, TUNING[plan.kind]
    rows = rng.permutation(len(samples))[:_MAX_ROWS]
    points, actions, held = (
        model.coordinates(samples.observations[rows]),
        samples.actions[rows],
        len(rows) // 5,
    )
    targets = actions if model.actions.continuous else 2.0 * (actions == model.actions.grid.T) - 1
    features = Features(model.metric)
    weights = _fitted(features(points), targets, held, 1 + model.metric.shape[1])
    count = tuning.features(len(samples), plan.request.n_prototypes)

    def outputs(points: np.ndarray) -> np.ndarray:
        wishes = (features(points) @ weights).clip(-1, 1)
        return np.hstack([plan.linear.outputs(points)[:, :1], wishes])

    for _ in range(2):  # the features and the policy improve each other
        features = refine(model, points, outputs, plan.request, count, tuning, rng)[0]
        weights = _fitted(features(points), targets, held, 1 + model.metric.shape[1])
    weights = np.hstack([np.zeros((len(weights), 1)), weights])
    linear = Linear(model.coordinates, features, weights, model.actions)
    return Imitation(linear, points[:held], actions[:held])


def _fitted(table: np.ndarray, targets: np.ndarray, held: int, free: int) -> np.ndarray:
    """With the ridge that best predicts the first `held` rows, and none on `free` columns."""
    weights, tried = np.zeros((table.shape[1], targets.shape[1])), []
    for ridge in _RIDGES:
        ridges = np.where(np.arange(table.shape[1]) < free, 1e-9, ridge)
        weights = censored_regression(table[held:], targets[held:], ridges, weights)
        error = (((table[:held] @ weights).clip(-1, 1) - targets[:held]) ** 2).sum()
        tried.append((error, weights))
    return min(tried, key=lambda pair: pair[0])[1]
