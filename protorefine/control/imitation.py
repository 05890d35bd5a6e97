"""Behaviour cloning: a log's usual action in each state, as a linear policy on prototype layers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from protorefine.config import Config
from protorefine.control.evaluation import Act
from protorefine.control.planning import feature_count
from protorefine.control.policy import Features, LinearPolicy, PrototypeLayer
from protorefine.data.samples import Samples
from protorefine.maths.linear.censored import censored_regression
from protorefine.maths.linear.least_squares import regress
from protorefine.maths.neighbours import spacing
from protorefine.maths.refinement.cover import euclidean_cover
from protorefine.models.actions import Actions, snapped
from protorefine.models.world_model import WorldModel

MAX_ROWS = 5000

_HELD_OUT = 5  # One row in this many.
_WIDTH = 6.0  # Of τ, in gaps between prototypes. Narrow features leave holes between a log's paths.
_RIDGES = 1e-4, 1e-5, 1e-6  # These are tried in turn. With less, the layers swing off the log.
_FREE, _UNUSED = 1e-9, 1e3  # The ridges of the linear part, and of a layer that does not help.
_CANDIDATES = 16  # Of this many logged rows, the one with the most similar action lends its noise.
_NEAR = 0.25  # Usual actions that differ by less, in half-ranges, have the same kind of noise.


class Behaviour(NamedTuple):
    """An estimate of the policy that wrote a log."""

    policy: LinearPolicy  # Its critic is still 0.
    predicted: np.ndarray  # (n, k) its actions at rows that it had not yet been fitted to
    taken: np.ndarray  # (n, k) the logged actions there

    @property
    def noise(self) -> np.ndarray:
        return self.taken - self.predicted

    def usual(self, samples: Samples) -> np.ndarray:
        """(n, k) its usual action at each sample."""
        parts = (samples[row : row + MAX_ROWS] for row in range(0, len(samples), MAX_ROWS))
        act = self.policy.act
        return np.vstack([act(p.observations, p.masks if p.masks.size else None) for p in parts])

    def replay(
        self,
        usual: np.ndarray,
        logged: np.ndarray,
        rows: np.ndarray,
        memory: bool,
        rng: np.random.Generator,
    ) -> Act:
        """Its usual action, plus the noise that the log had at the same step of the same episode.

        A schedule or an integral is thus replayed too. `usual` and `logged` are the samples'
        actions, and `rows` has for each call the sample that each rollout follows, or -1. Without
        `memory`, a rollout that has strayed from its sample borrows the noise of a similar action.
        """
        steps, continuous = iter(rows), self.policy.actions.continuous

        def act(observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
            now, own = self.policy.act(observations, masks), next(steps)
            drawn = rng.integers(len(self.taken), size=(len(now), _CANDIDATES))
            closest = np.abs(self.predicted[drawn] - now[:, None]).sum(axis=2).argmin(axis=1)
            drawn = drawn[np.arange(len(now)), closest]
            near = (np.abs(usual[own] - now) < _NEAR).all(axis=1)
            follows = ((own >= 0) & (near | memory))[:, None]
            then = np.where(follows, usual[own], self.predicted[drawn])
            taken = np.where(follows, logged[own], self.taken[drawn])
            if continuous:
                return snapped((now + taken - then).clip(-1, 1), self.policy.actions.choices)
            allowed = masks is None or np.take_along_axis(masks, taken.astype(int), axis=1)
            return np.where((taken != then) & allowed, taken, now)

        return act


class _Regression(NamedTuple):
    error: float  # on the held-out rows
    weights: np.ndarray
    ridges: np.ndarray


def imitate(
    model: WorldModel, samples: Samples, config: Config, rng: np.random.Generator
) -> Behaviour:
    samples, planner = samples[rng.permutation(len(samples))[:MAX_ROWS]], config.kernel.planner
    states, held = model.normaliser(samples.observations), len(samples) // _HELD_OUT
    count = feature_count(len(samples), config.settings.n_prototypes, planner) // planner.layers
    masks, found = samples.masks[:held] if samples.masks.size else None, []
    for targets, readout in _encodings(model.actions, samples.actions):
        features, fit = _grown(model, states, targets, held, [count] * planner.layers, rng)
        final = censored_regression(features(states), targets, fit.ridges, fit.weights)
        tested, policy = (_policy(model, features, w, readout) for w in (fit.weights, final))
        predicted = tested.act(samples.observations[:held], masks)
        found.append(Behaviour(policy, predicted, samples.actions[:held]))
    # If both encodings miss most actions, the first is taken, as it gives the middle amount.
    return min(found, key=lambda behaviour: min((behaviour.noise != 0).mean(), 0.5))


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
        # Finite actions are often amounts, and the level l nearest to y maximises ly - l²/2. This
        # encoding comes first, so as to win a tie: off the log, one column errs less than many.
        levels = np.interp(used, used[[0, -1]], [-1, 1])
        yield levels[used.searchsorted(taken)], among_all(np.array([-(levels**2) / 2, levels]))
    yield 2.0 * (taken == used) - 1, among_all(np.eye(len(used) + 1, len(used), -1))


def _policy(
    model: WorldModel, features: Features, weights: np.ndarray, readout: np.ndarray
) -> LinearPolicy:
    actor = np.hstack([np.eye(len(weights), 1), weights]) @ readout
    return LinearPolicy(model.normaliser, features, np.pad(actor, ((0, 0), (1, 0))), model.actions)


def _grown(
    model: WorldModel,
    states: np.ndarray,
    targets: np.ndarray,
    held: int,
    sizes: list[int],
    rng: np.random.Generator,
) -> tuple[Features, _Regression]:
    """A clipped linear rule, and then layers, as far as they predict the first `held` rows."""
    # The metric is the identity, since a behaviour policy may read what the model has no use for.
    features = Features(np.eye(states.shape[1]))
    free = np.full((phi := features(states)).shape[1], _FREE)
    best = _regression(phi, targets, held, free, regress(phi[held:], targets[held:]))
    for size in sizes:
        layer = _layer(model, phi, best.weights, size, rng)
        features, phi = features.with_layer(layer), np.hstack([phi, layer(phi)])
        added, last = len(layer.prototypes), None
        ridges = np.append(best.ridges, np.full(added, _UNUSED))
        best = _Regression(best.error, np.pad(best.weights, ((0, added), (0, 0))), ridges)
        start = regress(phi[held:], targets[held:], _RIDGES[0])
        for ridge in _RIDGES:
            ridges = np.append(free, np.full(phi.shape[1] - len(free), ridge))
            fit = _regression(phi, targets, held, ridges, last.weights if last else start)
            if last and fit.error >= last.error:
                break
            best, last = fit if fit.error < best.error else best, fit
    return features, best


def _layer(
    model: WorldModel, phi: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> PrototypeLayer:
    """States are near if the model finds them so, and the policy so far acts alike in them."""
    to_state = np.eye(phi.shape[1], len(model.metric), -1)
    parts = to_state @ model.metric, weights
    projection = np.hstack([p / max(np.sqrt((phi @ p).var(axis=0).sum()), 1e-3) for p in parts])
    # The cover is even, because a plant spends little time where control is hard.
    rows = euclidean_cover(phi @ projection, count, rng)
    centres, prototypes = phi[rows] @ projection, model.observations(phi[rows] @ to_state)
    return PrototypeLayer.around(projection, centres, _WIDTH * spacing(centres) or 1.0, prototypes)


def _regression(
    phi: np.ndarray, targets: np.ndarray, held: int, ridges: np.ndarray, start: np.ndarray
) -> _Regression:
    weights = censored_regression(phi[held:], targets[held:], ridges, start)
    error = np.abs((phi[:held] @ weights).clip(-1, 1) - targets[:held]).mean()
    return _Regression(float(error), weights, ridges)
