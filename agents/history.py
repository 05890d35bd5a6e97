"""Which samples still tell the truth, after the environment's rewards or dynamics have changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from protorefine.data.samples import Layout, Samples
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.actions import Actions
from protorefine.models.coordinates import fit_coordinates
from protorefine.models.protocol import Model

FEWEST_LATER = 50  # samples that can show a change, or stand in for what came before it
_LATEST = 200, 2000  # the fewest and the most samples that are checked
_MAX_EARLIER = 3000
_FAMILIAR = 0.25  # the squared distance, in deviations, within which an old sample lies
_SURPRISE = 4.0  # times the error that nine in ten of the old samples stay within
_CLEAR = 0.15  # of a typical reward's or step's size, which a surprise must also pass


@dataclass(frozen=True)
class History:
    """The rows, among the samples kept, from which each holds."""

    dynamics_from: int = 0
    rewards_from: int = 0  # never before the dynamics
    changes: tuple[str, ...] = ()

    def checked(self, layout: Layout, samples: Samples, fresh: int, model: Model) -> Self:
        """Moved on, if the latest samples contradict the model where it knew the earlier ones."""
        split = len(samples) - int(np.clip(fresh, *_LATEST))
        earlier, latest = samples[self.rewards_from : max(split, 0)], samples[max(split, 0) :]
        # A few episodes may differ by chance, in something that the observation hides.
        if len(earlier) < _LATEST[0] or (earlier.starts.sum() < 3 and len(earlier) < 800):
            return self
        earlier = earlier[:: 1 + len(earlier) // _MAX_EARLIER]
        (usual, sizes), (errors, _) = _errors(model, earlier), _errors(model, latest)
        surprising = errors > np.maximum(
            _SURPRISE * np.quantile(usual, 0.9, axis=0), sizes * _CLEAR
        )
        if surprising.sum(axis=0).max() < FEWEST_LATER / 2:
            return self
        rows = np.flatnonzero(_familiar(layout, earlier, latest) & ~latest.terminated)
        for what, column in zip(("dynamics", "rewards"), surprising[rows].T, strict=True):
            # The tail in which surprises outnumber the rest by the most.
            leads = np.cumsum(np.where(column, 1, -1)[::-1])[::-1]
            if leads.max(initial=0) >= FEWEST_LATER / 2:
                return self._changed(what, split + int(rows[leads.argmax()]))
        return self

    def usable(self, samples: Samples, estimate: Callable[[Samples], Model]) -> Samples:
        """Samples whose rewards are out of date get those of a model of the later ones."""
        later = samples[self.rewards_from :]
        if len(later) < FEWEST_LATER:
            return samples[self.dynamics_from :] if len(samples) > self.dynamics_from else samples
        earlier = samples[self.dynamics_from : self.rewards_from]
        if len(later) >= len(earlier):  # they have little left to teach
            return later
        rewards = np.append(estimate(later).predict(earlier).rewards, later.rewards)
        return replace(samples[self.dynamics_from :], rewards=rewards)

    def thinned(self, rows: np.ndarray) -> Self:
        first, second = np.searchsorted(rows, [self.dynamics_from, self.rewards_from]).tolist()
        return replace(self, dynamics_from=first, rewards_from=second)

    def _changed(self, what: str, row: int) -> Self:
        sentence = (
            f"The {what} have changed: from about sample {row:,} on, they contradict those seen "
            f"before in the same states. The agent now follows the new {what}."
        )
        dynamics_from = row if what == "dynamics" else self.dynamics_from
        return type(self)(dynamics_from, row, (*self.changes[-4:], sentence))


def _errors(model: Model, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """(n, 2) of the next state and the reward, and (2,) how much each varies."""
    guess, reached = model.predict(samples), model.embed(samples.next_observations)
    miss, change = (
        np.linalg.norm(model.embed(other) - reached, axis=1)
        for other in (guess.next_observations, samples.observations)
    )
    rewards = samples.rewards
    spread = np.abs(rewards - np.median(rewards)).mean() or np.abs(rewards).mean()
    errors = np.column_stack([miss, np.abs(guess.rewards - rewards)])
    return errors, np.array([change.mean(), spread])


def _familiar(layout: Layout, earlier: Samples, latest: Samples) -> np.ndarray:
    """In all coordinates, as one that the model's metric has dropped may be what is new."""
    coordinates = fit_coordinates(layout, np.vstack([earlier.observations, latest.observations]))
    old, new = (
        np.hstack([coordinates(part.observations), Actions(layout).codes(part.actions)])
        for part in (earlier, latest)
    )
    return nearest(build_index(old), new, 1)[1][:, 0] < _FAMILIAR * max(old.shape[1] / 4, 1)
