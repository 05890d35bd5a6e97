"""The user's observations and actions as the learner's rows and outputs, baseline included."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from protorefine.agents.runner.baseline import Baseline
from protorefine.agents.spaces.actions import ActionCodec, BoxActions, action_codec, flat_layout
from protorefine.agents.spaces.band import band_for, checked_deviation, deviation_codec, moved
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.agents.spaces.transitions import to_samples, to_transitions
from protorefine.data.paths import following
from protorefine.data.samples import Samples
from protorefine.data.transitions import Transitions


class Seen(NamedTuple):
    """Some observations, with what the baseline would do there."""

    rows: np.ndarray  # as the learner reads them, without their windows
    baseline: np.ndarray | None  # (n, size) the numbers of its actions, in their own units


class Decision(NamedTuple):
    actions: Any  # a batch for the environment
    flat: np.ndarray  # the same on the flat scale


class AgentCodec:
    """Without a baseline, rows are flat observations and outputs are flat actions.

    Attributes:
        band: What they are with one. Whether the policy still follows it is the learner's to say.
        most: `max_deviation`, checked.
        outputs: The codec that shows outputs to the user: as actions, or as deviations.
    """

    def __init__(
        self, observing: ObservationCodec, space: Space, baseline: Any, max_deviation: Any
    ) -> None:
        if baseline is None and max_deviation is not None:
            raise ValueError("max_deviation is measured from a baseline: give baseline= too.")
        acting = action_codec(space)
        if max_deviation is not None and acting.parts.boxed.all():
            acting = BoxActions(space)  # A few whole amounts would otherwise be finite actions.
        self.observing, self.acting = observing, acting
        self.baseline = None if baseline is None else Baseline(baseline, observing, acting)
        self.most = checked_deviation(max_deviation, acting)
        self.band = band_for(observing.size, acting, self.most) if self.baseline else None
        own = flat_layout(observing, acting)
        self.layout = self.band.layout(own) if self.band else own
        self.outputs: ActionCodec = acting
        if self.band and isinstance(acting, BoxActions):
            self.outputs = deviation_codec(acting, self.band)

    @property
    def labels(self) -> list[str]:
        """What each value of a row is called."""
        width = self.band.width if self.band else 0
        added = ["baseline"] if width == 1 else [f"baseline_{axis}" for axis in range(width)]
        own = self.observing.labels
        while not set(added).isdisjoint(own):  # Curves of the same name would overwrite each other.
            added = [f"{name}_action" for name in added]
        return [*own, *added]

    @property
    def share(self) -> float | None:
        """Of finite actions, the most that may differ from the baseline's."""
        return self.most if isinstance(self.most, float) else None

    def seen(self, observations: np.ndarray, baseline: np.ndarray | None) -> Seen:
        """From flat observations, and the numbers of the baseline's actions if there is one."""
        if self.band is None or baseline is None:
            return Seen(observations, None)
        flat = self.acting.encode(self.acting.parts.assemble(baseline))
        return Seen(self.band.rows(observations, flat), baseline)

    def decision(self, seen: Seen, outputs: np.ndarray) -> Decision:
        acting, band = self.acting, self.band
        if band is None or seen.baseline is None or not isinstance(acting, BoxActions):
            return Decision(acting.decode(outputs), outputs)
        assert band.deviation is not None and not isinstance(self.most, float)
        moves = (band.deviation * outputs)[:, sum(acting.choices) :] * acting.radius
        values = moved(acting, seen.baseline, moves, self.most)
        return Decision(acting.parts.assemble(values), acting.encode(values))

    def encode(self, observations: Any) -> tuple[np.ndarray, bool]:
        """As the observations' own codec, but each row is as at an episode's first step."""
        rows, batched = self.observing.encode(observations)
        if self.baseline is None:
            return rows, batched
        first = [self.baseline.start()(row) for row in rows]
        return self.seen(rows, np.reshape(first, (-1, self.acting.parts.size))).rows, batched

    def decode(self, rows: np.ndarray) -> Any:
        """The observations in rows."""
        return self.observing.decode(rows[..., : self.observing.size])

    def as_outputs(self, rows: np.ndarray, flat_actions: np.ndarray) -> np.ndarray:
        return self.band.outputs(rows, flat_actions) if self.band else flat_actions

    def banded(self, own: Samples, before: np.ndarray, after: np.ndarray) -> Samples:
        """Flat samples as the learner takes them, given their rows."""
        outputs = self.as_outputs(before, own.actions)
        return replace(own, observations=before, actions=outputs, next_observations=after)

    def samples(self, data: Transitions) -> Samples:
        """A baseline is led through each logged episode, to find what it would have done."""
        own = to_samples(data, self.observing, self.acting)
        if self.baseline is None:
            return own
        before, after = np.zeros((2, len(own), self.acting.parts.size))
        ahead = following(own)
        for first in np.setdiff1d(np.arange(len(own)), ahead).tolist():
            episode, row = self.baseline.start(), first
            action = episode(own.observations[row], row_mask(own.masks, row))
            while row >= 0:
                before[row] = action
                if not own.terminated[row]:
                    action = episode(own.next_observations[row], row_mask(own.next_masks, row))
                after[row], row = action, ahead[row]
        pairs = (own.observations, before), (own.next_observations, after)
        return self.banded(own, *(self.seen(*pair).rows for pair in pairs))

    def transitions(self, samples: Samples) -> Transitions:
        if band := self.band:
            samples = replace(
                samples,
                observations=samples.observations[:, : band.observed],
                actions=band.actions(samples.observations, samples.actions),
                next_observations=samples.next_observations[:, : band.observed],
            )
        return to_transitions(samples, self.observing, self.acting)


def row_mask(masks: np.ndarray | None, row: int) -> np.ndarray | None:
    return masks[row] if masks is not None and masks.size else None
