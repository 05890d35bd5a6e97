"""When a run is checked, and from which check it meets or holds its target."""

import itertools
import math
from dataclasses import replace
from typing import Literal

from protorefine.experiments.compare.jobs import Job, Result, Study

FIRST_CHECKPOINT = 100
CHECKPOINT_RATIO = 1.25
CHECKS_TO_HOLD = 3

Goal = Literal["meet", "hold"]
Hold = Literal["held", "missed", "unconfirmed", "not measured"]


def checkpoints(steps: int) -> list[int]:
    """Step 100, then points 25% apart, then the budget itself."""
    points = (math.ceil(FIRST_CHECKPOINT * CHECKPOINT_RATIO**k) for k in itertools.count())
    return [*itertools.takewhile(lambda point: point < steps, points), steps]


def first_check(result: Result, target: float | None, goal: Goal) -> int | None:
    """The index of the first check that meets the target, or that begins three in a row."""
    met = _met(result, target)
    if goal == "meet":
        return met.index(True) if any(met) else None
    # A budget may end just after a check, when the policy has had no time to change.
    # The 1 allows for the rounding of checkpoints.
    if len(met) > 1 and result.steps[-1] < CHECKPOINT_RATIO * (result.steps[-2] - 1):
        met.pop()
    starts = range(len(met) - CHECKS_TO_HOLD + 1)
    return next((start for start in starts if all(met[start : start + CHECKS_TO_HOLD])), None)


def earliest_check(result: Result, target: float | None, goal: Goal) -> int:
    """As `first_check`, but for a miss: a check that it could not have beaten by going on."""
    if (first := first_check(result, target, goal)) is not None:
        return first
    streak = len(list(itertools.takewhile(bool, reversed(_met(result, target)))))
    return len(result.steps) - max(streak, 1)


def hold_status(job: Job, result: Result) -> Hold:
    """Only "held" counts as a hold. "unconfirmed" ended while it was meeting the target."""
    if first_check(result, job.task.target, "hold") is not None:
        return "held"
    if result.error is not None or not any(_met(result, job.task.target)[-1:]):
        return "missed"
    return "not measured" if job.stop_at_target else "unconfirmed"


def of_linear_policy(result: Result) -> Result:
    """The run with the linear policy's returns in place of `predict`'s, as far as they go."""
    returns = [score for score in result.linear_returns if score is not None]
    return replace(result, steps=result.steps[: len(returns)], returns=returns)


def later_checks(result: Result, target: float | None) -> list[bool]:
    """Whether each check after a hold's own three met the target."""
    first = first_check(result, target, "hold")
    return [] if first is None else _met(result, target)[first + CHECKS_TO_HOLD :]


def is_settled(result: Result, target: float | None, study: Study) -> bool:
    """Whether both policies have held the target or run out of steps, so that a run may end."""
    if study.hold_by is None:
        return False
    too_late = CHECKPOINT_RATIO * result.steps[-1] > study.hold_by

    def settled(curve: Result, later: int) -> bool:
        if first_check(curve, target, "hold") is None:
            return too_late and not _met(curve, target)[-1]
        return len(later_checks(curve, target)) >= later

    return settled(result, study.later_checks) and settled(of_linear_policy(result), 0)


def _met(result: Result, target: float | None) -> list[bool]:
    return [target is not None and score >= target for score in result.returns]
