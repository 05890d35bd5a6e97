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
_VOTES = 15_000  # new samples that the old ones may judge between them, in equal shares
_SURPRISE = 4.0  # times the error that nine in ten of the old samples stay within
_CLEAR = 0.15  # of a typical reward's or step's size, which a surprise must also pass
_ALLOWED = 0.2  # the share of surprises; a change may show in only some states or actions

Estimate = Callable[[Samples], Model]


@dataclass(frozen=True)
class History:
    """The rows, among the samples kept, from which each holds."""

    dynamics_from: int = 0
    rewards_from: int = 0  # never before the dynamics
    changes: tuple[str, ...] = ()

    def checked(
        self, layout: Layout, samples: Samples, fresh: int, model: Model, estimate: Estimate
    ) -> Self:
        """Moved on, if the latest samples contradict the model where it knew the earlier ones."""
        split = len(samples) - int(np.clip(fresh, *_LATEST))
        # Early in a run, a full window would wait until the model had absorbed the change.
        split = max(split, min(self.rewards_from + _LATEST[0], len(samples) - fresh))
        earlier, latest = samples[self.rewards_from : max(split, 0)], samples[max(split, 0) :]
        # A few episodes may differ by chance, in something that the observation hides.
        if len(earlier) < _LATEST[0] or (earlier.starts.sum() < 3 and len(earlier) < 800):
            return self
        # The more samples a change would make void, the more surprises it takes.
        needed = float(min(len(earlier) / 40 + 5, _LATEST[0]))
        repeats = max(_VOTES // len(earlier), 1)
        earlier = earlier[:: 1 + len(earlier) // _MAX_EARLIER]
        (usual, sizes), (errors, _) = (_errors(model, part, model) for part in (earlier, latest))
        limits = np.maximum(_SURPRISE * np.quantile(usual, 0.9, axis=0), sizes * _CLEAR)
        if (errors > limits).sum(axis=0).max() < needed:
            return self
        rows, twins = _familiar(layout, earlier, latest, repeats)
        # Where the earlier samples were as noisy, there is no surprise.
        surprising = errors[rows] > np.maximum(limits, _SURPRISE * usual[twins])
        if not any(_onset(column, needed) is not None for column in surprising.T):
            return self
        # The model may only have been wrong beside its samples. Then one fit can serve old and new.
        both = estimate(samples[self.rewards_from :])
        new, old = (_errors(both, part, model)[0] for part in (latest[rows], earlier[twins]))
        surprising &= new + old > np.maximum(limits, errors[rows] / 2)
        for what, column in zip(("dynamics", "rewards"), surprising.T, strict=True):
            if (onset := _onset(column, needed)) is not None:
                return self._changed(what, split + int(rows[onset]))
        return self

    def usable(self, samples: Samples, estimate: Estimate) -> Samples:
        """Samples whose rewards are out of date get those of a model of the later ones."""
        later = samples[self.rewards_from :]
        if len(later) < FEWEST_LATER:
            return samples[self.dynamics_from :] if len(samples) > self.dynamics_from else samples
        earlier = samples[self.dynamics_from : self.rewards_from]
        if len(later) >= 3 * len(earlier):  # they have little left to teach
            return later
        model = estimate(later)
        guesses = model.predict(earlier).rewards
        known = build_index(model.embed(later.observations))
        gaps = nearest(known, model.embed(earlier.observations), 1)[1][:, 0]
        # Far from the later samples a guess is wild, and a plan would seek out the high ones.
        guesses = guesses + gaps / (1 + gaps) * (later.rewards.min() - guesses)
        rewards = np.append(guesses, later.rewards)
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


def _onset(surprising: np.ndarray, needed: float) -> int | None:
    """The start of the tail with the most surprises beyond their allowed share, if many."""
    leads = np.cumsum(surprising[::-1] - _ALLOWED)[::-1] / (1 - _ALLOWED)
    return int(leads.argmax()) if leads.max(initial=0) >= needed else None


def _errors(model: Model, samples: Samples, judge: Model) -> tuple[np.ndarray, np.ndarray]:
    """(n, 2) of the next state and the reward, and (2,) how much each varies."""
    guess, reached = model.predict(samples), judge.embed(samples.next_observations)
    miss, change = (
        np.linalg.norm(judge.embed(other) - reached, axis=1)
        for other in (guess.next_observations, samples.observations)
    )
    rewards = samples.rewards
    spread = np.abs(rewards - np.median(rewards)).mean() or np.abs(rewards).mean()
    errors = np.column_stack([miss * ~samples.terminated, np.abs(guess.rewards - rewards)])
    return errors, np.array([change.mean(), spread])


def _familiar(
    layout: Layout, earlier: Samples, latest: Samples, repeats: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the latest samples that have an earlier one close by, and the rows of those.

    Close in all coordinates, as one that the model's metric has dropped may be what is new.
    """
    coordinates = fit_coordinates(layout, np.vstack([earlier.observations, latest.observations]))
    old, new = (
        np.hstack([coordinates(part.observations), Actions(layout).codes(part.actions)])
        for part in (earlier, latest)
    )
    twins, squares = (found[:, 0] for found in nearest(build_index(old), new, 1))
    alike = earlier.terminated[twins] | ~latest.terminated  # an ending's reward is another law
    rows = np.flatnonzero((squares < _FAMILIAR * max(old.shape[1] / 4, 1)) & alike)
    # Resting somewhere repeats a step, and one flaw of the model would seem to be many surprises.
    # A step exactly like an old one leaves no room for a flaw.
    order = rows[np.argsort(twins[rows], kind="stable")]
    later = np.searchsorted(twins[order], twins[order], side="right") - np.arange(len(order))
    rows = np.sort(order[(later <= repeats) | (new[order] == old[twins[order]]).all(axis=1)])
    return rows, twins[rows]
