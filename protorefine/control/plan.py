"""What planning returns, on counts or on continuous states."""

from typing import NamedTuple

from protorefine.control.policy import LinearPolicy
from protorefine.models.pessimism import Objective


class Plan(NamedTuple):
    policy: LinearPolicy
    objective: Objective
    lookahead: int = 0  # The steps that `predict` imagines ahead, unless the user sets a number.
    reach: float = 0.0  # The most that lookahead may move a continuous action.


class PlanMetrics(NamedTuple):
    """The fields of `FitReport` that planning fills in."""

    prototypes: int
    layers: int
    converged: bool
    cover_radius: float | None
    bellman_residual: float
    model_states: int | None = None
    guarded_share: float | None = None
