"""Whether a fit may rely on a goal task's reward function."""

import numpy as np

from protorefine.data.samples import Samples
from protorefine.models.goals.relabelling import GoalTask

_ROUNDING = 1e-4  # Of the largest reward, since goals are often shown in single precision.
_MISFITS = 0.001  # Rounding may put this share of the samples on the wrong side of a threshold.
_SMOOTHED = 0.2  # Both allowances, for a smooth fit of the function.
_MOVING = 0.5  # A desired goal that moves at more of the steps is no goal.


class UnusableReward(Exception):
    """Its text completes the sentence "compute_reward ..."."""

    def advice(self) -> str:
        return (
            f"The environment's compute_reward {self}. So the agent learns the reward from "
            "samples and relabels no goals, which takes far more steps if the reward is sparse."
        )


def check_rewards(task: GoalTask, samples: Samples) -> None:
    """Raise `UnusableReward` unless the function explains the rewards of these samples."""
    before, after = samples.observations, samples.next_observations
    moved = (before != after)[:, task.desired].any(axis=1)
    if len(samples) > 10 and moved.mean() > _MOVING:
        raise UnusableReward("is of no help, as the desired goal moves at most steps")
    computed, paid = task.rewards(after), samples.rewards
    size, share = (_ROUNDING, _MISFITS) if task.exact else (_SMOOTHED, _SMOOTHED)
    # A step that draws the next goal may have been paid for the last one.
    wrong = np.flatnonzero(~moved & (np.abs(computed - paid) > size * np.abs(paid).max()))
    if len(wrong) > share * len(samples):
        raise UnusableReward(
            f"disagrees with {len(wrong):,} of {len(samples):,} rewards, giving "
            f"{computed[wrong[-1]]:g} where {paid[wrong[-1]]:g} was paid (a wrapper that "
            "changes rewards or goals needs a compute_reward of its own)"
        )
