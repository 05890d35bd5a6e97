"""The baseline's part in the episodes that the agent is learning from."""

from dataclasses import dataclass

import numpy as np

from protorefine.agents.runner.baseline import Episode
from protorefine.agents.spaces.codec import AgentCodec, Seen, row_mask
from protorefine.data.samples import Samples


@dataclass
class _Running:
    """One copy's episode, with the latest observation that the baseline has answered."""

    episode: Episode
    observation: np.ndarray | None = None
    action: np.ndarray | None = None
    acted_on: bool = False

    def answer(self, observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        self.action = self.episode(observation, mask)
        self.observation, self.acted_on = observation.copy(), False
        return self.action

    def recall(self, observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self.action is not None and np.array_equal(observation, self.observation):  # type: ignore[arg-type]
            return self.action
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
        actions = []
        for copy, observation in enumerate(observations):
            if resetting is not None and resetting[copy]:
                actions.append(self._codec.acting.parts.low)
                continue
            running = self._of(copy)
            ask = running.answer if running.acted_on else running.recall
            actions.append(ask(observation, row_mask(masks, copy)))
            running.acted_on = True
        return self._codec.seen(observations, np.array(actions))

    def learnable(self, own: Samples, stepped: np.ndarray) -> Samples:
        """The flat samples of the copies that `stepped`, as the learner takes them."""
        if self._codec.baseline is None:
            return own
        before, after = [], []
        for row, copy in enumerate(np.flatnonzero(stepped).tolist()):
            running = self._of(copy)
            before.append(action := running.recall(own.observations[row], row_mask(own.masks, row)))
            if not own.terminated[row]:  # Nothing follows a terminal observation.
                action = running.answer(own.next_observations[row], row_mask(own.next_masks, row))
            after.append(action)
        pairs = (own.observations, np.array(before)), (own.next_observations, np.array(after))
        return self._codec.banded(own, *(self._codec.seen(*pair).rows for pair in pairs))

    def end(self, copy: int) -> None:
        self._running.pop(copy, None)

    def _of(self, copy: int) -> _Running:
        if copy not in self._running:
            assert self._codec.baseline is not None
            self._running[copy] = _Running(self._codec.baseline.start(copy == 0, alone=False))
        return self._running[copy]
