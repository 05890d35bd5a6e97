"""The baseline's part in the episodes that the agent is learning from."""

from dataclasses import dataclass

import numpy as np

from protorefine.agents.runner.baseline import Episode
from protorefine.agents.spaces.codec import AgentCodec, Seen, row_mask
from protorefine.data.samples import Samples


@dataclass
class _Running:
    """One copy's episode, with the latest observation that the baseline has answered."""

    codec: AgentCodec
    episode: Episode
    latest: Seen | None = None
    acted_on: bool = False

    def answer(self, observation: np.ndarray, mask: np.ndarray | None) -> Seen:
        self.latest = self.codec.seen(observation[None], self.episode(observation, mask)[None])
        self.acted_on = False
        return self.latest

    def recall(self, observation: np.ndarray, mask: np.ndarray | None) -> Seen:
        if self.latest and (self.latest.rows[0, : len(observation)] == observation).all():
            return self.latest
        return self.answer(observation, mask)


class Pilot:
    """Asks the baseline once for each observation, since a second call would move its state.

    A sample needs the baseline's action at the observation that it reached. That answer is kept
    for the step that starts there.
    """

    def __init__(self, codec: AgentCodec) -> None:
        self._codec = codec
        self._running: dict[int, _Running] = {}

    def seen(
        self, observations: np.ndarray, masks: np.ndarray | None, resetting: np.ndarray | None
    ) -> Seen:
        """The flat observations, one for each copy, on which actions are about to be taken.

        A copy that is only `resetting` ignores its action, so the baseline is not asked for one.
        """
        if self._codec.baseline is None:
            return Seen(observations, None)
        found = []
        for copy, observation in enumerate(observations):
            if resetting is not None and resetting[copy]:
                found.append(
                    self._codec.seen(observation[None], self._codec.acting.parts.low[None])
                )
                continue
            running = self._of(copy)
            ask = running.answer if running.acted_on else running.recall
            found.append(ask(observation, row_mask(masks, copy)))
            running.acted_on = True
        return Seen(*map(np.concatenate, zip(*found, strict=True)))

    def learnable(self, own: Samples, stepped: np.ndarray) -> Samples:
        """The flat samples of the copies that `stepped`, as the learner takes them."""
        if self._codec.baseline is None:
            return own
        before, after = [], []
        for row, copy in enumerate(np.flatnonzero(stepped).tolist()):
            running = self._of(copy)
            left = running.recall(own.observations[row], row_mask(own.masks, row))
            before.append(left.rows)
            reached = own.next_observations[row]
            if own.terminated[row]:  # Nothing follows, so the baseline is not asked.
                after.append(self._codec.seen(reached[None], left.baseline).rows)
            else:
                after.append(running.answer(reached, row_mask(own.next_masks, row)).rows)
        return self._codec.banded(own, np.concatenate(before), np.concatenate(after))

    def end(self, copy: int) -> None:
        self._running.pop(copy, None)

    def _of(self, copy: int) -> _Running:
        if copy not in self._running:
            assert self._codec.baseline is not None
            episode = self._codec.baseline.start(own=copy == 0, alone=False)
            self._running[copy] = _Running(self._codec, episode)
        return self._running[copy]
