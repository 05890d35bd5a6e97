"""Refuse action bounds that are so wide that exploring would never try a useful action.

Width alone says nothing: a heater may need all of its 5,000 W. So the first random steps only
raise a suspicion, and a trial settles it. From the same starts, the agent does nothing, and then
takes random actions within a small part of the range. If even those do great harm, the
useful actions are smaller still. The trial's steps are counted and learned from like any others.
"""

from collections.abc import Generator

import numpy as np

from protorefine.agents.runner.collector import Collector, Step
from protorefine.agents.spaces.actions import ActionCodec
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer

_WIDE = 100  # A narrower range is never a stand-in for having no bounds.
_WATCHED = 20  # steps
_LEAP = 3  # times the largest value in a first observation
_SHARE = 0.1  # of the range. A policy is precise to no more than a few thousandths of it.
_ONE_SIDED_SHARE = 0.01  # A range that starts at 0 is a capacity, of which little is often used.
_PAIRS, _LENGTH = 3, 10  # A trial has up to this many pairs of episodes of this many steps.
_SOME_HARM, _GREAT_HARM = 0.1, 0.5  # A loss of return, as a share of the larger return's size.

# It yields flat actions, or None to leave the choice to the learner, and is sent their step.
_Script = Generator[np.ndarray | None, Step, None]


class RangeCheck:
    """Watches the first steps of an agent that has no samples yet, and may take over a few."""

    def __init__(self, collector: Collector, acting: ActionCodec, rng: np.random.Generator) -> None:
        self._collector, self._acting, self._rng = collector, acting, rng
        self._script: _Script | None = None
        self._step: Step | None = None

    def actions(self, buffer: ReplayBuffer) -> np.ndarray | None:
        """The next flat actions, if a trial is running."""
        if not buffer.added and self._acting.dimensions:
            self._script = self._watch(buffer.layout)
            return next(self._script, None)
        if self._script is None or self._step is None:
            return None
        step, self._step = self._step, None
        try:
            return self._script.send(step)
        except StopIteration:
            self._script = None
            return None

    def add(self, step: Step) -> None:
        self._step = step

    def _watch(self, layout: Layout) -> _Script:
        low, high = self._acting.parts.low, self._acting.parts.high
        if not (wide := high - low > _WIDE).any() or self._acting.choices:
            return
        seen = ReplayBuffer(layout)
        for count in range(1, _WATCHED + 1):
            seen.add((yield None).samples)
            last = count == _WATCHED
            if _leaps(seen.samples) or (last and _shows_no_dynamics(seen.samples, layout)):
                shares = np.where((low < 0) & (high > 0), _SHARE, _ONE_SIDED_SHARE) * wide
                yield from self._trial(self._acting.encode(np.clip(0, low, high)[None]), shares)
                return

    def _trial(self, idle: np.ndarray, reach: np.ndarray) -> _Script:
        resting = moving = 0.0
        for _ in range(_PAIRS):
            seed = int(self._rng.integers(2**31))
            resting += yield from self._episode(seed, idle, 0 * reach)
            moving += yield from self._episode(seed, idle, reach)
            # Where doing nothing earns exactly 0, any cost of acting would look great beside it.
            harm = resting and (resting - moving) / max(abs(resting), abs(moving))
            if harm < _SOME_HARM:
                return
        if harm >= _GREAT_HARM:
            raise ValueError(
                f"The bounds of the action space, {self._acting.space}, are far too wide to learn "
                f"in: random actions within {reach.max():.0%} of that range earn "
                f"{moving / _PAIRS:.3g} in an episode's first steps, where doing nothing earns "
                f"{resting / _PAIRS:.3g}. "
                "Give the useful range as the action space, for example with "
                "gymnasium.wrappers.TransformAction(env, lambda action: action, Box(low, high))."
            )

    def _episode(
        self, seed: int, idle: np.ndarray, reach: np.ndarray
    ) -> Generator[np.ndarray, Step, float]:
        """The copies' mean return, with random actions within `reach` of `idle`."""
        self._collector.reset(seed)
        count = self._collector.source.num_envs
        total, running = 0.0, np.ones(count, bool)
        low, high = np.maximum(idle - reach, -1), np.minimum(idle + reach, 1)
        for _ in range(_LENGTH):
            rows = (yield self._rng.uniform(low, high, (count, len(reach)))).rows
            total += rows.rewards[running].sum() / count
            running &= ~(rows.terminated | rows.truncated)
            if not running.any():
                break
        return total


def _leaps(samples: Samples) -> bool:
    """Whether one step has moved the observation far beyond where episodes start."""
    moves = np.abs(samples.next_observations - samples.observations).max(axis=0)
    first = np.abs(samples.observations[samples.starts][:, moves > 0])
    return bool(moves.max() > _LEAP * first.max(initial=0))


def _shows_no_dynamics(samples: Samples, layout: Layout) -> bool:
    """Whether episodes end almost at once, or the cost of the actions drowns all other rewards."""
    return bool(samples.terminated.mean() > 0.25 or samples.uninformative(layout))
