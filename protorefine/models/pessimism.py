"""A model as plans see it: discounted, and penalised where it is uncertain or an episode ends."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.data.samples import Samples
from protorefine.models.world_model import Step, WorldModel

_MAX_UNCERTAINTY = 0.2
_RECENT_PARTS, _FEWEST_RECENT = 8, 2000  # Recent samples are the latest eighth, or this many.


def survival_pay(samples: Samples) -> float:
    """The reward for merely going on. First steps show it, as they come before any progress."""
    return float(np.quantile(first, 0.1)) if len(first := _first_rewards(samples)) else 0.0


def can_fall(samples: Samples) -> bool:
    """Whether surviving is paid and a failure can end that pay, as for a walking robot."""
    return samples.can_fail and survival_pay(samples) > 0


def _first_rewards(samples: Samples) -> np.ndarray:
    return samples.rewards[samples.starts & ~samples.terminated]


def termination_penalty(samples: Samples, gamma: float, horizons: float, share: float) -> float:
    """That many horizons of the pay for merely surviving, but no more than moving is worth.

    A penalty above what an episode earns beyond that pay would make standing still the best plan.
    So it is at most `share` times those earnings in recent episodes, and grows as a gait improves.
    """
    survival = survival_pay(samples)
    recent = samples[-max(len(samples) // _RECENT_PARTS, _FEWEST_RECENT) :]
    earned = (recent.rewards - survival).sum() / max(
        (recent.terminated | recent.truncated).sum(), 1
    )
    return float(max(min(horizons * survival * gamma / (1 - gamma), share * earned), 0))


class Objective(NamedTuple):
    """The discount, the penalties, and the range that the rewards seen allow a value to have."""

    gamma: float
    low: float
    high: float
    pessimistic: float  # what leaving the samples is taken to be worth
    scale: float  # of one step's reward; every tolerance is relative to it
    termination_penalty: float = 0.0

    @classmethod
    def of(cls, samples: Samples, gamma: float, penalty: float = 0.0) -> Self:
        continuing, rewards, first = ~samples.terminated, samples.rewards, _first_rewards(samples)
        last, lasting = rewards[~continuing] - penalty, rewards[continuing] / (1 - gamma)
        sums = np.append(lasting, 0 * last)
        low, high = sums.min() + last.min(initial=0), sums.max() + last.max(initial=0)
        # The mean reward rises with the policy and then ceases to deter, so first steps count too.
        means = [part.mean() for part in (lasting, first / (1 - gamma)) if len(part)]
        scale = (1 - gamma) * (high - low) / 2 or 1.0
        return cls(*map(float, (gamma, low, high, min([*last, *means]), scale, penalty)))

    def charged(self, step: Step) -> Step:
        """With the termination penalty in its rewards."""
        penalties = self.termination_penalty * (1 - step.continuation)
        return step._replace(rewards=step.rewards - penalties)

    def penalised(self, step: Step, values: Any) -> tuple[Any, Any, Any]:
        """Next states, rewards and discounts under the uncertainty penalty of MOReL.

        With probability p, the step's uncertainty, the rollout ends and pays the pessimistic value
        v: r ← (1 - p) r + p v, and the discount shrinks by 1 - p (Kidambi et al. 2020). v is capped
        at the state's own value, or leaving the samples would be a way out of a bad state.
        """
        reached, rewards, continuation, uncertainty = self.charged(step)
        xp = values.__array_namespace__()
        p, v = xp.minimum(uncertainty, _MAX_UNCERTAINTY), xp.minimum(values, self.pessimistic)
        return reached, rewards + p * (v - rewards), self.gamma * continuation * (1 - p)


class Simulator(NamedTuple):
    """A world model under an objective. This is all that policy iteration steps through."""

    model: WorldModel
    objective: Objective

    def sample(
        self, states: np.ndarray, actions: np.ndarray, values: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Random next states, rewards and discounts, from states with these values."""
        return self.objective.penalised(self.model.step(states, actions, rng), values)

    def mean(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Mean next states, rewards and discounts."""
        step = self.objective.charged(self.model.step(states, actions))
        return step.next_states, step.rewards, self.objective.gamma * step.continuation

    def backup(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        tests: Callable[[np.ndarray], np.ndarray],
        noise: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """R_a and γ E_a φ, (n, m) and (n, m, K), for (n, m, k) actions: all that Eq. 6 reads.

        The mean is also taken over (n, D) `noise` and its opposite, the same for every action.
        Without it a policy would ignore this step's risk, and keep too little stock for it.
        """
        count, width, axes = actions.shape
        pairs = states.repeat(width, axis=0), actions.reshape(-1, axes)
        means, rewards, discounts = self.mean(*pairs)
        reached, rows, probabilities = self.model.outcomes(*pairs, means)
        if noise is None:
            ahead = tests(reached)
        else:
            limits, noise = (
                (self.model.normaliser.low, self.model.normaliser.high),
                noise[rows // width],
            )
            ahead = np.add(*(tests((reached + sign * noise).clip(*limits)) for sign in (1, -1))) / 2
        ahead = (discounts[rows] * probabilities)[:, None] * ahead
        expected = ahead[: count * width]
        np.add.at(expected, rows[count * width :], ahead[count * width :])
        return rewards.reshape(count, width), expected.reshape(count, width, -1)
