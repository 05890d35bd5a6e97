"""What the agent tells its logger and its user about a fit."""

from dataclasses import dataclass

import numpy as np

from protorefine.control.logged.report import LogReport


@dataclass(frozen=True)
class FitReport:
    """How one fit ended."""

    samples: int
    model_states: int
    prototypes: int
    layers: int
    converged: bool
    cover_radius: float
    bellman_residual: float  # the largest, on the estimated model
    guarded_share: float  # of the layers, those in which the guard replaced the LSTD step
    # On the samples that came after the previous fit; None at the first. For continuous states
    # the error of the predicted next state over its change, for counts 1 - its probability.
    model_error: float | None
    reward_error: float | None  # root mean square, on the same samples
    seconds: float
    log: LogReport | None = None  # while most samples come from logs


@dataclass(frozen=True)
class Explanation:
    """Why the agent acts as it does at one observation."""

    q_values: np.ndarray  # (actions,)
    prototypes: list  # the nearest first, as observations of the environment
    distances: np.ndarray  # Eq. 6, to each of those prototypes
    novelty: float  # 0 on the data, toward 1 far from it
