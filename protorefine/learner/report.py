"""What a fit tells the logger and the user."""

from dataclasses import dataclass

import numpy as np

from protorefine.data.samples import Samples
from protorefine.learner.fit import Fit
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import prediction_error

_MAX_CHECKED = 1000


@dataclass(frozen=True, eq=False)
class LogReport:
    """How a policy that was fitted to a log stands to the behaviour policy that wrote it."""

    supported: float  # the share of logged states at which the log has tried the model's choice
    step: float  # how far the policy goes, from the logged actions at 0 to those choices at 1
    gain: float  # in discounted return over an episode like the log's, or NaN if there is a doubt
    gain_error: float  # its standard error
    doubt: str | None = None  # the sign that the behaviour policy answers something unlogged

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)  # A gain of NaN then equals itself.

    def __hash__(self) -> int:
        return hash(repr(self))

    def __str__(self) -> str:
        kept = {0.0: "keeps to the logged actions", 1.0: "makes those choices"}.get(
            self.step, f"goes {self.step:.0%} of the way to those choices"
        )
        gain = (
            f"Estimated gain over the behaviour policy: {self.gain:+.3g} +/- {self.gain_error:.2g}."
        )
        if self.doubt:
            gain = (
                f"The log cannot tell the gain over the behaviour policy: {self.doubt}. The "
                "actions may answer something that is not logged, and the policy may be worse "
                "without it. Log that input too, or log a test with random actions. If you know "
                "that these were random, the setting offline.guard=False takes the model's choices."
            )
        return (
            f"The log has tried the model's choice in {self.supported:.0%} of its states, and the "
            f"policy {kept}. {gain}"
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
