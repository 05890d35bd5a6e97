"""`act` and `observe`: the user's values, checked, as steps of the training loop."""

import atexit
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from protorefine.agents.runner.collector import Episode, applied_flat, paired_masks, permitting
from protorefine.agents.runner.loop import TrainingLoop
from protorefine.agents.spaces.actions import given_masks
from protorefine.agents.spaces.codec import AgentCodec, Decision
from protorefine.agents.spaces.observations import LARGEST, LEARNABLE
from protorefine.data.arrays import take
from protorefine.data.samples import Samples

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

_ONE = np.ones(1, bool)


class _Acted(NamedTuple):
    observation: np.ndarray
    masks: np.ndarray | None
    decision: Decision
    given: Any  # the user's own object, which the plant may write into


class OwnLoop:
    """The running episode of one plant. A call that is refused changes nothing."""

    def __init__(self, codec: AgentCodec, learner: "Learner") -> None:
        self._codec, self._learner = codec, learner
        self._acted: _Acted | None = None  # the latest `act`, until it is observed
        self._skipped: np.ndarray | None = None  # the observation of an `act` before that one
        self._unmasked: np.ndarray | None = None  # the one last reached, if it came with no masks
        self._reward, self._length = 0.0, 0

    def act(self, loop: TrainingLoop, observation: Any, action_masks: Any) -> Any:
        row, masks = self._row(observation, "observation"), self._masks(action_masks)
        if masks is not None and self._unmasked is not None and (row == self._unmasked).all():
            self._learner.buffer.mask_latest(masks)
        # After a step that was never observed, the memory has nothing to go on from.
        fresh = np.array([not self._length or self._acted is not None])
        decision = loop.act(row, masks, fresh)
        self._skipped = self._acted.observation if self._acted else None
        self._acted, self._unmasked = _Acted(row, masks, decision, observation), None
        self._reserve(True)
        return take(self._copied(decision), 0)

    def observe(
        self,
        loop: TrainingLoop,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        ends: tuple[Any, Any],
        next_action_masks: Any,
    ) -> None:
        """`ends` are `terminated` and `truncated`."""
        before = self._row(observation, "observation")
        after = self._row(next_observation, "next observation")
        if self._acted and observation is self._acted.given and (before == after).all():
            before = self._acted.observation  # The plant writes each reading into the same array.
        paid, (terminated, truncated) = _reward(reward), _flags(ends)
        acted = self._acted if self._acted and (self._acted.observation == before).all() else None
        if not acted and self._skipped is not None and (self._skipped == before).all():
            raise ValueError("Call observe for each step before act for the next one.")
        try:
            flat = applied_flat(self._codec.acting, action, acted.decision if acted else None, 0)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The applied action must be one action in {self._codec.acting.space}, not "
                f"{action!r:.80}."
            ) from error
        masks = permitting(acted.masks if acted else None, flat)
        next_masks = None if terminated[0] else self._masks(next_action_masks)
        flags = terminated, truncated, np.array([not self._length])
        own = Samples(
            before, flat, np.array([paid]), after, *flags, *paired_masks(masks, next_masks, 1)
        )
        total, length, ended = self._reward + paid, self._length + 1, terminated[0] or truncated[0]
        logged = self._acted is None and self._codec.baseline is None
        with loop.gate.installed():
            added = self._learner.buffer.added
            try:
                loop.observe(own, _ONE, {0: Episode(total, length, None)} if ended else {}, logged)
            finally:
                if self._learner.buffer.added > added:  # Ctrl-C may have come since.
                    self._reward, self._length = (0.0, 0) if ended else (total, length)
                    self._acted = self._skipped = None
                    self._unmasked = after if next_masks is None and not ended else None
                    self._reserve(not ended)
            loop.keep_up(self._learner.due)

    def end(self) -> None:
        self._reserve(False)

    def note_other_samples(self) -> None:
        """The buffer's latest sample is no longer this loop's."""
        self._unmasked = None

    def _copied(self, decision: Decision) -> Any:
        """A limiter may write into the action that it is given."""
        parts = self._codec.acting.parts
        return parts.assemble(parts.flatten(decision.actions))

    def _reserve(self, reserved: bool) -> None:
        if self._codec.baseline:
            self._codec.baseline.reserved = reserved

    def _row(self, observation: Any, name: str) -> np.ndarray:
        rows, batched = self._codec.observing.flatten(observation)
        if batched:
            raise ValueError(
                f"act and observe take one {name}, not a batch of {len(rows)}. For several plants "
                "at once, give learn a vector environment."
            )
        if fault := self._codec.observing.fault(rows, learning=True):
            raise ValueError(f"The {name} has {fault[1]}.")
        return rows

    def _masks(self, given: Any) -> np.ndarray | None:
        return None if given is None else given_masks(self._codec.acting, given, 1)


@contextmanager
def closed_at_exit(agent: Any) -> Iterator[None]:
    """A program may end without `close`, and the log must be finished while imports still work."""
    reference, owner = weakref.ref(agent), os.getpid()
    del agent

    def close() -> None:
        if os.getpid() == owner and (alive := reference()) is not None:
            alive.close()

    atexit.register(close)
    try:
        yield
    finally:
        atexit.unregister(close)


def _reward(given: Any) -> float:
    try:
        if abs(reward := np.array(given, float).item()) <= LARGEST:
            return reward
    except (TypeError, ValueError):
        pass
    raise ValueError(f"The reward must be {LEARNABLE}, not {given!r:.80}.")


def _flags(ends: tuple[Any, Any]) -> list[np.ndarray]:
    for name, given in zip(("terminated", "truncated"), ends, strict=True):
        if np.size(given) != 1 or np.ravel(given)[0] not in (0, 1):
            raise ValueError(f"{name} must be True or False, not {given!r:.80}.")
    return [np.array(given, bool).reshape(1) for given in ends]
