"""Which model to use: the one that best predicts samples it has not seen, allowing for its cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import MAX_GRID_AXES
from protorefine.models.counts.model import suits_counting
from protorefine.models.protocol import Model

# Times each kind's held-out error. Counts are cheap, and networks go on improving after the first
# fit, which is all that a contest shows.
_HANDICAP = {"counts": 0.95, "kernel": 1.0, "network": 0.8}
_GOOD_ENOUGH = 0.1  # an error below this is not worth the networks' seconds
_FEW_DIMENSIONS = 6
_FIRST_CONTEST = 700  # samples; with fewer, held-out errors are mostly luck


@dataclass(frozen=True)
class Choice:
    kind: str | None = None
    tried_at: int = 0  # the number of samples at the last contest; the next waits for twice that
    counted: bool = False  # counts have been given up, and are not taken again

    def revised(
        self,
        layout: Layout,
        samples: Samples,
        max_states: int,
        fitted: tuple[Model, Samples] | None,
        estimate: Callable[[str, Samples], Model],
    ) -> Self:
        """`fitted` is the present model and the samples new to it; `estimate` fits a kind anew."""
        count, make = len(samples), type(self)
        if self.kind == "network":
            return self
        countable = not self.counted and suits_counting(
            layout, samples.observations, max_states, samples.starts
        )
        if countable and self.kind != "kernel" and (layout.discrete or self.kind == "counts"):
            return make("counts", self.tried_at)
        if layout.action_dims > MAX_GRID_AXES:  # the kernel model's cost grows with each axis
            return make("network")
        kept = make("kernel", self.tried_at, self.counted or self.kind == "counts")
        poor = count >= _FIRST_CONTEST and (fitted is None or _outgrown(layout, *fitted))
        if count < max(2 * self.tried_at, 10) or not (countable or poor):
            return kept
        past, held_out = samples[: 4 * count // 5], samples[4 * count // 5 :]
        kernel = estimate("kernel", past)
        errors = {"kernel": relative_error(kernel, held_out, kernel)}
        if countable:
            errors["counts"] = relative_error(estimate("counts", past), held_out, kernel)
        elif fitted or _outgrown(layout, kernel, held_out):
            errors["network"] = relative_error(estimate("network", past), held_out, kernel)
        return make(
            min(errors, key=lambda kind: _HANDICAP[kind] * errors[kind]), count, kept.counted
        )


def _outgrown(layout: Layout, model: Model, seen: Samples) -> bool:
    """Whether a model predicts new samples poorly, in more dimensions than RBFs can fill."""
    dimensions = model.embed(seen.observations[:1]).shape[1] + layout.action_dims
    return dimensions > _FEW_DIMENSIONS and relative_error(model, seen, model) > _GOOD_ENOUGH


def relative_error(model: Model, samples: Samples, judge: Model) -> float:
    """The mean of the next state's and the reward's absolute errors, each over its own variation.

    States are compared in the judge's metric, which leaves out channels of pure noise.
    """
    samples = samples[:: 1 + len(samples) // 1000]
    guess, reached = model.predict(samples), judge.embed(samples.next_observations)
    # An ending's reward follows another law, and one mistimed ending would outweigh all else.
    going = ~samples.terminated & (guess.going > 0.99)
    if not going.any():
        return 1.0
    miss, change = (
        going @ np.abs(judge.embed(other) - reached)
        for other in (guess.next_observations, samples.observations)
    )
    rewards = samples.rewards[going]
    spread = np.abs(rewards - rewards.mean()).sum() if np.ptp(rewards) else np.inf
    paid = np.abs(guess.rewards[going] - rewards).sum() / spread
    moved = np.median(miss[change > 0] / change[change > 0]) if change.any() else 0.0
    return float(min(moved, 1) + min(paid, 1)) / 2
