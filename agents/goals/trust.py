"""Whether a fit may rely on the goal's reward function."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from protorefine.agents.goals.function import UnusableReward
from protorefine.data.samples import Samples
from protorefine.models.goals.task import Goals

_ROUNDING = 1e-4  # of the largest reward: goals are often shown in single precision
_MISFITS = 0.001  # of the samples, which rounding may put on the wrong side of a threshold
_BLURRED = 0.2  # the same, and the mean error, for a saved copy of the function
_MOVING = 0.5  # of the steps


@dataclass
class GoalReward:
    goals: Goals | None = None
    exact: bool = False  # the environment's function, and not a saved policy's copy of it
    since: int = 0  # samples seen before it was given, which may have been paid otherwise
    problem: str | None = None

    def trusted(self, samples: Samples, seen: int) -> Goals | None:
        """Raises `UnusableReward` if the function does not explain the samples that it should."""
        if self.goals is None or not len(samples):
            return None
        samples = samples[self.since - seen :]  # all of them, until it has paid any
        before, after = samples.observations, samples.next_observations
        moved = (before != after)[:, self.goals.desired].any(axis=1)
        if len(samples) > 10 and moved.mean() > _MOVING:
            raise UnusableReward("is of no help, as the desired goal moves at most steps")
        computed, paid = self.goals.paid(after), samples.rewards
        size, share = (_ROUNDING, _MISFITS) if self.exact else (_BLURRED, _BLURRED)
        # A step that draws the next goal may have been paid for the last.
        wrong = np.flatnonzero(~moved & (np.abs(computed - paid) > size * np.abs(paid).max()))
        if len(wrong) > share * len(samples):
            raise UnusableReward(
                f"disagrees with {len(wrong):,} of {len(samples):,} rewards, giving "
                f"{computed[wrong[-1]]:g} where {paid[wrong[-1]]:g} was paid (a wrapper that "
                "changes rewards or goals needs a compute_reward of its own)"
            )
        return self.goals

    def repaid(self, samples: Samples) -> Samples:
        """With the function's rewards, in case older samples were paid otherwise."""
        if self.goals is None or not self.exact:
            return samples
        return replace(samples, rewards=self.goals.paid(samples.next_observations))

    def report(self, error: UnusableReward | None) -> None:
        known, self.problem = self.problem, None
        if error is not None:
            self.problem = (
                f"The environment's compute_reward {error}. So the agent learns the reward from "
                "samples and relabels no goals, which takes far more steps if the reward is sparse."
            )
            if not known:
                warnings.warn(self.problem, stacklevel=3)
