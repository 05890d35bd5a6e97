"""What a fit tells the logger and the user."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from protorefine.data.samples import Samples
from protorefine.learner.fit import Fit
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import prediction_error

_MAX_CHECKED = 1000


@dataclass(frozen=True)
class LogReport:
    """How a policy that was fitted to a log stands to the behaviour policy that wrote it."""

    supported: float  # the share of logged states at which the log has tried the model's choice
    step: float  # how far the policy goes, from the logged actions at 0 to those choices at 1
    gain: float  # in discounted return from an episode's start, as models of the log estimate it
    gain_error: float  # its standard error

    @classmethod
    def of(cls, supported: float, step: float, gains: np.ndarray, bias: float = 0.0) -> Self:
        """`gains` come from halves of the log, and `bias` is how far they may all err together."""
        # A half errs from the whole about as much as the whole errs from the truth.
        return cls(supported, step, float(gains.mean()), float(np.hypot(gains.std(ddof=1), bias)))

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


@dataclass(frozen=True)
class FitReport:
    """How one fit ended. A field that means nothing for the model or basis in use is None."""

    samples: int
    prototypes: int
    layers: int
    converged: bool
    cover_radius: float | None
    bellman_residual: float
    model_states: int | None  # on counts
    guarded_share: float | None  # on counts, of the layers in which backups replaced the LSTD step
    # The previous model's errors on the samples that came after it, or None at the first fit. For
    # the next state it is the error over the change or, on counts, 1 less its probability.
    model_error: float | None
    reward_error: float | None  # root mean square
    seconds: float
    log: LogReport | None = None  # while most samples come from logs


def held_out_errors(fit: Fit | None, unseen: Samples) -> tuple[float | None, float | None]:
    """`FitReport`'s two errors."""
    if fit is None or not len(unseen):
        return None, None
    model, unseen = fit.model, unseen[-_MAX_CHECKED:]
    residuals = prediction_error(model.predict(unseen), unseen, model)
    of_rewards = float(np.sqrt(np.mean(residuals.rewards**2)))
    if isinstance(model, CountModel):
        return float(1 - model.likelihoods(unseen).mean()), of_rewards
    return residuals.relative(~unseen.terminated), of_rewards
