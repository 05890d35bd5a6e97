"""The logger's usual action in each state, as a linear policy on prototype features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from protorefine.control.features import Features, PrototypeLayer
from protorefine.control.linear import Linear
from protorefine.control.policy import RolloutPolicy
from protorefine.control.tuning import TUNING
from protorefine.data.samples import Samples
from protorefine.maths.linear.censored import censored_regression
from protorefine.maths.linear.returns import regress
from protorefine.maths.neighbours import spacing, spread_out
from protorefine.models.actions import Actions
from protorefine.models.continuous import ContinuousModel

_MAX_ROWS = 5000
_HELD_OUT = 5  # one row in so many
_LAYERS = 2
_SPACINGS = 6.0  # τ's width; narrow features leave holes between a log's few paths
_RIDGES = 1e-4, 1e-5, 1e-6  # tried in turn on the layers; with less they go wild off the log
_FREE, _UNUSED = 1e-9, 1e3  # the ridges of the linear part, and of a layer that does not help


class Imitation(NamedTuple):
    linear: Linear  # whose values are still 0
    usual: np.ndarray  # (n, k) its actions at rows that it had not yet been fitted to
    taken: np.ndarray  # (n, k) the logger's there

    @property
    def strays(self) -> np.ndarray:
        return self.taken - self.usual


class _Fit(NamedTuple):
    error: float  # on the held-out rows
    weights: np.ndarray
    ridges: np.ndarray


def imitate(plan: RolloutPolicy, samples: Samples, rng: np.random.Generator) -> Imitation:
    model, samples = plan.model, samples[rng.permutation(len(samples))[:_MAX_ROWS]]
    points, held = model.coordinates(samples.observations), len(samples) // _HELD_OUT
    count = TUNING["kernel"].features(len(samples), plan.request.n_prototypes) // _LAYERS
    masks, found = samples.masks[:held] if samples.masks.size else None, []
    for targets, readout in _encodings(model.actions, samples.actions):
        features, fit = _grown(model, points, targets, held, count, rng)
        final = censored_regression(features(points), targets, fit.ridges, fit.weights)
        tested, linear = (_linear(model, features, w, readout) for w in (fit.weights, final))
        usual = tested.act(samples.observations[:held], masks)
        found.append(Imitation(linear, usual, samples.actions[:held]))
    return min(found, key=lambda imitation: np.count_nonzero(imitation.strays))


def _encodings(actions: Actions, taken: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Targets in [-1, 1], and the matrix from 1 and their predictions to the actor's outputs."""
    if actions.continuous:
        yield taken, np.eye(taken.shape[1] + 1, taken.shape[1], -1)
        return
    used = np.unique(taken).astype(int)

    def among_all(scores: np.ndarray) -> np.ndarray:
        """An action that was never taken scores less than the others' mean, so it never wins."""
        readout = np.tile(scores.mean(axis=1, keepdims=True) - np.eye(len(scores), 1), len(actions))
        readout[:, used] = scores
        return readout

    if len(used) > 2:
        # Finite actions are often amounts. The level l nearest to y has the most of ly - l²/2.
        # They come first, so as to win a tie: one column strays less off the log than many.
        levels = np.interp(used, used[[0, -1]], [-1, 1])
        yield levels[used.searchsorted(taken)], among_all(np.array([-(levels**2) / 2, levels]))
    yield 2.0 * (taken == used) - 1, among_all(np.eye(len(used) + 1, len(used), -1))


def _linear(
    model: ContinuousModel, features: Features, weights: np.ndarray, readout: np.ndarray
) -> Linear:
    scores = np.hstack([np.eye(len(weights), 1), weights]) @ readout
    return Linear(model.coordinates, features, np.pad(scores, ((0, 0), (1, 0))), model.actions)


def _grown(
    model: ContinuousModel,
    points: np.ndarray,
    targets: np.ndarray,
    held: int,
    count: int,
    rng: np.random.Generator,
) -> tuple[Features, _Fit]:
    """A clipped linear rule, then layers, as far as they predict the first `held` rows better."""
    # Not the model's metric: a logger may read what the model has no use for.
    features = Features(np.eye(points.shape[1]))
    free = np.full((table := features(points)).shape[1], _FREE)
    best = _fitted(table, targets, held, free, regress(table[held:], targets[held:]))
    for _ in range(_LAYERS):
        layer = _layer(model, table, best.weights, count, rng)
        features, table = features.with_layer(layer), np.hstack([table, layer(table)])
        added, last = len(layer.prototypes), None
        ridges = np.append(best.ridges, np.full(added, _UNUSED))
        best = _Fit(best.error, np.pad(best.weights, ((0, added), (0, 0))), ridges)
        start = regress(table[held:], targets[held:], _RIDGES[0])
        for ridge in _RIDGES:
            ridges = np.append(free, np.full(table.shape[1] - len(free), ridge))
            fit = _fitted(table, targets, held, ridges, last.weights if last else start)
            if last and fit.error >= last.error:
                break
            best, last = fit if fit.error < best.error else best, fit
    return features, best


def _layer(
    model: ContinuousModel,
    table: np.ndarray,
    weights: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> PrototypeLayer:
    """States are near if the model finds them so, and the policy so far acts alike in them."""
    state = np.eye(table.shape[1], len(model.metric), -1)
    parts = state @ model.metric, weights
    projection = np.hstack([p / max(np.sqrt((table @ p).var(axis=0).sum()), 1e-3) for p in parts])
    # Evenly, not where rows are many: a plant spends little time where control is hard.
    rows = spread_out(table @ projection, count, rng)
    centres, prototypes = table[rows] @ projection, model.observations(table[rows] @ state)
    width = _SPACINGS * spacing(centres) or 1.0
    return PrototypeLayer.around(projection / width, centres / width, prototypes)


def _fitted(
    table: np.ndarray, targets: np.ndarray, held: int, ridges: np.ndarray, start: np.ndarray
) -> _Fit:
    weights = censored_regression(table[held:], targets[held:], ridges, start)
    error = np.abs((table[:held] @ weights).clip(-1, 1) - targets[:held]).mean()
    return _Fit(float(error), weights, ridges)
