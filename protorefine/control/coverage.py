"""Whether a policy stays where the samples can say what it earns."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from protorefine.config import Values
from protorefine.maths.linear.least_squares import regress
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.world_model import WorldModel

# The ways to leave the samples. A gap is the share of a return's weight that lies past one of them.
CAUSES = UNTRIED, UNSEEN, UNTRIED_THERE = range(3)

_ROUNDING = 1e-5
_MAX_ROWS, _PROBES, _NEIGHBOUR = 4000, 200, 16
_PILED = 0.01  # An extreme that this share of the samples have is a wall, which nothing passes.


class NotCovered(ValueError):
    """The samples cannot say what a policy earns from some of the observations."""

    def __init__(self, gaps: np.ndarray) -> None:
        super().__init__("The policy leaves the states and actions that the samples cover.")
        self.gaps = gaps  # (n, causes)


def require_covered(gaps: np.ndarray, config: Values) -> None:
    total = gaps.sum(axis=1)
    if len(total) and (total.mean() > config.max_gap or total.max() > config.max_single_gap):
        raise NotCovered(gaps)


def outside_range(actions: np.ndarray, limits: np.ndarray, config: Values) -> np.ndarray:
    """True for each axis of (..., k) actions that lies clearly outside the (2, k) limits."""
    low, high = limits
    margin = config.action_margin * (high - low) + _ROUNDING
    return (actions < low - margin) | (actions > high + margin)


class Coverage(NamedTuple):
    """The states and actions for which a world model has evidence."""

    model: WorldModel
    config: Values
    features: Callable[[np.ndarray], np.ndarray]  # of observations
    box: np.ndarray  # (2, D) of states
    reach: float  # the squared distance from the samples up to which a state counts as seen
    behaviour: np.ndarray  # (K, k) from the features to the mean continuous action of the samples
    band: np.ndarray  # (2, k) how far actions were tried below and above that mean

    @classmethod
    def of(
        cls, model: WorldModel, features: Callable[[np.ndarray], np.ndarray], config: Values
    ) -> Self:
        support, normaliser = model.support, model.normaliser
        extremes = np.array([support.states.min(axis=0), support.states.max(axis=0)])
        walls = np.isclose(support.states[:, None], extremes).sum(axis=0)
        # A goal has no limits in the normaliser, since the samples hold for every goal.
        free = (walls > max(_PILED * len(support.states), 2)) | np.isinf(normaliser.low)
        box = extremes + [[-1], [1]] * np.where(free, np.inf, config.state_margin)

        # In many dimensions even a sample lies far from the others.
        embeddings, count = support.embeddings, len(support.states)
        probes = np.ascontiguousarray(embeddings[:: 1 + count // _PROBES])
        squares = nearest(build_index(embeddings), probes, min(_NEIGHBOUR, count))[1].max(axis=1)
        reach = max(np.quantile(squares, 0.99), config.min_reach**2)

        rows = slice(None, None, 1 + count // _MAX_ROWS)
        phi, actions = features(model.observations(support.states[rows])), support.actions[rows]
        behaviour = regress(phi, actions, config.behaviour_ridge)
        residuals = actions - (phi @ behaviour).clip(*model.action_limits)
        margin = config.action_margin * np.ptp(actions, axis=0) + _ROUNDING
        band = np.array([residuals.min(axis=0) - margin, residuals.max(axis=0) + margin])
        return cls(model, config, features, box, float(reach), behaviour, band)

    def untried(self, actions: np.ndarray) -> np.ndarray:
        """(n,) True for an action that was tried in no state."""
        if self.model.actions.continuous:
            return outside_range(actions, self.model.action_limits, self.config).sum(axis=1) > 0
        return self.model.support.untried[self.model.actions.cells(actions)]

    def unseen(self, states: np.ndarray) -> np.ndarray:
        """(n,) True outside the samples' range, or in a hole among them."""
        outside = ((states < self.box[0]) | (states > self.box[1])).any(axis=1)
        return outside | (self.model.support.squared_distances(states) > self.reach)

    def unseen_starts(self, observations: np.ndarray) -> np.ndarray:
        """Also True for what a state cannot hold: a new label, or a change in a constant."""
        states = self.model.normaliser(observations)
        size = np.abs(self.model.normaliser.example) + np.abs(observations)
        size[:, self.model.normaliser.columns] += self.model.normaliser.scale
        lost = np.abs(self.model.observations(states) - observations) > _ROUNDING * size
        return self.unseen(states) | (lost & ~self.model.unread).any(axis=1)

    def untried_there(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(n,) True where the behaviour policy always did something else.

        Such samples cannot tell an action's effect from that of the states in which it is taken.
        """
        model = self.model
        if not model.actions.continuous:
            cells = model.actions.cells(actions)
            return model.support.unsupported(states)[np.arange(len(cells)), cells]
        usual = self.features(model.observations(states)) @ self.behaviour
        moves = actions - usual.clip(*model.action_limits)
        return ((moves < self.band[0]) | (moves > self.band[1])).any(axis=1)
