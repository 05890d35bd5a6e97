"""Discrete events in the kernel model: terminations, and binary variables that flip.

A smooth regression would move a contact sensor a little at every step. Here each event has a
probability, from kernel logistic regression.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np

from protorefine.config import Kernel
from protorefine.maths.refinement.cover import euclidean_cover
from protorefine.models.kernel.pursuit import Pursuit, fit_pursuit, with_headroom
from protorefine.models.kernel.regression import KernelRidge, Smoother, fit_log_odds
from protorefine.models.normaliser import Batch, Normaliser, is_binary

_CENTRES = 32  # RBFs of a classifier near its boundary, and as many elsewhere.
_MIN_GRADIENT = 0.05  # An input with less than this share of the steepest gradient is dropped.
_MAX_INPUTS = 32
_CERTAIN = 100.0  # log-odds
_MIN_FLIPS = 2
_MAX_FLIPPING = 0.2  # A variable that flips at more of the steps is a passing cue, not a mode.
_MIN_PROBABILITY = 0.005  # Backups ignore a setting of the binary variables that is less likely.


class Termination(NamedTuple):
    """Functions of (state, action, predicted next state)."""

    log_odds: Smoother
    reward: Smoother | Pursuit
    limits: np.ndarray  # (2,) the least and the most that a termination has paid

    @classmethod
    def never(cls, width: int) -> Self:
        log_odds = Smoother.constant(width, np.array([-_CERTAIN]))
        return cls(log_odds, Smoother.constant(width, np.zeros(1)), np.zeros(2))

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        data: Batch,
        projection: np.ndarray,
        config: Kernel,
        rng: np.random.Generator,
    ) -> Self:
        width, terminated = inputs.shape[1], data.terminated
        last, rewards = inputs[terminated], data.rewards[terminated]
        if not len(last):
            return cls.never(width)
        limits = np.array([rewards.min(), rewards.max()])
        reward: Smoother | Pursuit = Smoother.constant(width, limits[:1])
        if limits[0] < limits[1]:
            centres = last[euclidean_cover(last @ projection, 2 * _CENTRES, rng)]
            basis = Smoother.around(centres, projection / config.width)
            reward = KernelRidge(basis, last).fit(rewards[:, None])[0]
            if pursuit := fit_pursuit(last, rewards, basis, config):
                reward, limits = pursuit, with_headroom(rewards)
        if terminated.all():
            return cls(Smoother.constant(width, np.array([_CERTAIN])), reward, limits)
        log_odds = fit_classifier(inputs, terminated[:, None], terminated, projection, config, rng)
        return cls(log_odds, reward, limits)

    @property
    def impossible(self) -> bool:
        return not self.log_odds.centres.size and self.log_odds.weights[0, 0] <= -_CERTAIN


class BinaryVariables(NamedTuple):
    """Two-valued coordinates that flip now and then, such as a contact sensor or a latch."""

    axes: np.ndarray  # (F,) of the state
    usual: np.ndarray  # (F,) whether each is on, in the setting that most samples start in

    @classmethod
    def find(cls, normaliser: Normaliser, continuing: Batch, most: int) -> Self:
        states = continuing.states
        flips = (states != continuing.next_states).sum(axis=0)
        lasting = (flips >= _MIN_FLIPS) & (flips <= _MAX_FLIPPING * len(states))
        binary = is_binary(states, normaliser.low, normaliser.high)
        axes = np.flatnonzero(binary & lasting & np.isnan(normaliser.labels))
        if not 0 < len(axes) <= most:
            return cls(np.zeros(0, np.int64), np.zeros(0, bool))
        on = states[:, axes] == normaliser.high[axes]
        settings, counts = np.unique(on, axis=0, return_counts=True)
        return cls(axes, settings[counts.argmax()])

    def on(self, normaliser: Normaliser, states: np.ndarray) -> np.ndarray:
        """(n, F) whether each is on."""
        return 2 * states[:, self.axes] > (normaliser.low + normaliser.high)[self.axes]

    def unusual(self, normaliser: Normaliser, states: np.ndarray) -> np.ndarray:
        return (self.on(normaliser, states) != self.usual).any(axis=1)

    def fit_log_odds(
        self,
        normaliser: Normaliser,
        continuing: Batch,
        projection: np.ndarray,
        config: Kernel,
        rng: np.random.Generator,
    ) -> Smoother:
        """(state, action) ↦ the log-odds that each is on next."""
        after = self.on(normaliser, continuing.next_states)
        flipped = (self.on(normaliser, continuing.states) != after).any(axis=1)
        if flipped.all() or not flipped.any():
            odds = (after.sum(axis=0) + 0.01) / ((~after).sum(axis=0) + 0.01)
            return Smoother.constant(len(projection), np.log(odds))
        inputs = np.hstack([continuing.states, continuing.encodings])
        return fit_classifier(inputs, after, flipped, projection, config, rng)

    def outcomes(
        self, normaliser: Normaliser, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `WorldModel.outcomes`. A value read at the mean would miss the risk of a flip."""
        low, high = normaliser.low[self.axes], normaliser.high[self.axes]
        shares = (means[:, self.axes] - low) / (high - low)
        flips = np.array(list(product((False, True), repeat=len(self.axes))))
        on = (shares > 0.5) ^ flips[:, None]
        probabilities = np.where(on, shares, 1 - shares).prod(axis=2)
        probabilities[probabilities < _MIN_PROBABILITY] = 0
        settings, rows = probabilities.nonzero()
        states = means[rows]
        states[:, self.axes] = np.where(on[settings, rows], high, low)
        return states, rows, (probabilities / probabilities.sum(axis=0))[settings, rows]


def fit_classifier(
    inputs: np.ndarray,
    events: np.ndarray,
    near: np.ndarray,
    projection: np.ndarray,
    config: Kernel,
    rng: np.random.Generator,
) -> Smoother:
    """The log-odds of (n, e) events. Some of the samples, but not all, are `near` a boundary."""
    log_odds = _classify(inputs, events, near, projection / config.width, rng)
    # A boundary usually depends on few inputs, so each is scaled by the gradient along it.
    for _ in range(config.classifier_turns):
        gradients = np.linalg.norm(log_odds.gradients(inputs[near][: 2 * _CENTRES]), axis=(0, 2))
        steep = np.argsort(gradients)[-_MAX_INPUTS:]
        steep = steep[gradients[steep] > _MIN_GRADIENT * gradients.max()]
        if len(steep):
            axes = np.diag(gradients / gradients.max() / config.width)[:, steep]
            log_odds = _classify(inputs, events, near, axes, rng)
    return log_odds


def _classify(
    inputs: np.ndarray,
    events: np.ndarray,
    near: np.ndarray,
    projection: np.ndarray,
    rng: np.random.Generator,
) -> Smoother:
    embeddings, sides = inputs @ projection, (np.flatnonzero(near), np.flatnonzero(~near))
    covers = [rows[euclidean_cover(embeddings[rows], _CENTRES, rng)] for rows in sides]
    # The linear part sees only what the projection keeps, or it would separate classes by noise.
    basis = Smoother.around(embeddings[np.concatenate(covers)], np.eye(embeddings.shape[1]))
    fitted = np.hstack([fit_log_odds(basis, embeddings, event).weights for event in events.T])
    bias, trend, radial = np.split(fitted, [1, 1 + embeddings.shape[1]])
    weights = np.vstack([bias, projection @ trend, radial])
    return Smoother(np.ascontiguousarray(projection), basis.centres, weights)
