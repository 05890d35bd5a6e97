"""What a log says of the policy that was fitted to it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from protorefine.data.samples import Samples

AIMLESS = 0.9  # of uniformly random actions' noise; past it there is no policy to keep to
_BLOCKS = 40


@dataclass(frozen=True)
class LogReport:
    """How a policy fitted to a log stands to the controller that wrote it."""

    supported: float  # the share of logged states at which the log has tried the model's choice
    step: float  # how far the policy goes, from the logger's actions at 0 to those choices at 1
    gain: float  # in discounted return from an episode's start, as models of the log estimate it
    gain_error: float  # its standard error

    @classmethod
    def of(cls, supported: float, step: float, gains: np.ndarray, miss: float = 0.0) -> Self:
        """`gains` are each half's; `miss` is how far they may all err together."""
        # A half errs from the whole about as much as the whole errs from the truth.
        return cls(supported, step, float(gains.mean()), float(np.hypot(gains.std(ddof=1), miss)))

    def __str__(self) -> str:
        kept = {
            0.0: "cannot show a sure improvement, so the policy keeps to the logged actions",
            1.0: "vouches for those choices, so the policy makes them",
        }.get(
            self.step,
            f"vouches for {self.step:.0%} of the way to them, so the policy goes that far",
        )
        return (
            f"The log has tried the model's choice in {self.supported:.0%} of its states. It "
            f"{kept}. Estimated gain over the logger: {self.gain:+.3g} +/- {self.gain_error:.2g}."
        )


def halves(samples: Samples, rng: np.random.Generator) -> list[Samples]:
    """Two splits into two, by whole stretches, since neighbouring steps are alike."""
    blocks = np.arange(len(samples)) * _BLOCKS // len(samples)
    sides = [rng.permutation(_BLOCKS)[blocks] % 2 for _ in range(2)]
    return [samples[side == half] for side in sides for half in (0, 1)]
