"""Policies tried against each other, and against the logger, in a model."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from protorefine.control.logged.imitation import Imitation
from protorefine.data.samples import Samples
from protorefine.models.continuous import ContinuousModel

Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # observations and masks ↦ actions

_ROLLOUTS, _MAX_LENGTH = 64, 300
_NEGLIGIBLE = 1e-3  # a discount
_FEW_STARTS = 4  # then any logged state serves as one
_CANDIDATES = 16  # logged rows, of which the most alike lends its noise


class Trial(NamedTuple):
    starts: np.ndarray  # (n, d) observations
    length: int
    earned: np.ndarray | None  # (n,) by the logger from there, if its steps are in order

    @classmethod
    def of(cls, samples: Samples, gamma: float, rng: np.random.Generator) -> Self:
        rows = np.arange(len(samples))
        ages = rows - np.maximum.accumulate(rows * samples.starts)
        # A log says nothing of what would come long after its episodes were cut off.
        length = min((ages + 1)[samples.truncated].max(initial=0) or _MAX_LENGTH, _MAX_LENGTH)
        joined = (samples.next_observations[:-1] == samples.observations[1:]).all(axis=1)
        ends = np.flatnonzero(np.append(~joined, True) | samples.terminated | samples.truncated)
        last = ends[ends.searchsorted(rows)]
        first = samples.starts | (samples.starts.sum() <= _FEW_STARTS)
        whole = first & (samples.terminated[last] | (last + 1 - rows >= length))
        ordered = 2 * whole.sum() > first.sum()
        chosen = np.resize(rng.permutation(rows[whole if ordered else first]), _ROLLOUTS)
        paid = (samples.rewards[row : last[row] + 1][:length] for row in chosen)
        earned = np.array([gamma ** np.arange(len(some)) @ some for some in paid])
        return cls(samples.observations[chosen], int(length), earned if ordered else None)

    def returns(
        self, model: ContinuousModel, policies: list[Act], rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Each policy's discounted return from each start, with the same luck."""
        seed = rng.integers(2**63)
        return [self._return(model, act, np.random.default_rng(seed)) for act in policies]

    def miss(self, imagined: np.ndarray) -> float:
        """How far these returns of the logger may lie from its true ones, given what it earned."""
        if self.earned is None:
            return 0.0
        misses = imagined - self.earned
        episodes = len(np.unique(np.column_stack([self.starts, self.earned]), axis=0))
        return float(np.sqrt(misses.mean() ** 2 + misses.var() / episodes))

    def _return(self, model: ContinuousModel, act: Act, rng: np.random.Generator) -> np.ndarray:
        points = model.coordinates(self.starts)
        total, weights = np.zeros(len(points)), np.ones(len(points))
        for _ in range(self.length):
            masks = model.support.allowed(points) if model.support.masks.size else None
            step = model.draw(points, act(model.observations(points), masks), rng)
            total += weights * step.rewards
            points, weights = step.next_points, weights * model.gamma * step.going
            if weights.max() < _NEGLIGIBLE:
                break
        return total


def with_strays(logger: Imitation, rng: np.random.Generator) -> Act:
    """The logger as it was: its usual action, and the noise that it had about such actions."""
    strays = logger.strays

    def act(observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        usual, each = logger.linear.act(observations, masks), np.arange(len(observations))
        rows = rng.integers(len(strays), size=(len(usual), _CANDIDATES))
        rows = rows[each, np.abs(logger.usual[rows] - usual[:, None]).sum(axis=2).argmin(axis=1)]
        if logger.linear.actions.continuous:
            return (usual + strays[rows]).clip(-1, 1)
        other = logger.taken[rows]
        allowed = masks is None or np.take_along_axis(masks, other.astype(int), axis=1)
        return np.where((strays[rows] != 0) & allowed, other, usual)

    return act
