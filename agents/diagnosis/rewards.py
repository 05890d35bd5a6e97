"""Detect misspecified rewards: constant ones, and ones that favour early termination."""

from collections.abc import Sequence

import numpy as np

from protorefine.agents.diagnosis.forecasts import terminating_share
from protorefine.data.paths import whole_episodes
from protorefine.data.samples import Samples
from protorefine.learner.fit import Fit

_FEWEST_STEPS, _FEWEST_EPISODES = 30, 5
_LATEST_STEPS, _LATEST_EPISODES = 5000, 20
# The first 5 episodes show untrained behaviour, if they last at most 50 steps.
_FIRST_EPISODES, _SHORT = 5, 50
_MIN_TREND = 0.5  # the smallest reward trend that counts, in standard deviations


def constant_reward(samples: Samples) -> str | None:
    rewards = samples.rewards
    # If episodes terminate, a non-zero constant is informative: it rewards survival or speed.
    if len(samples) < _FEWEST_STEPS or np.ptp(rewards) or (rewards[0] and samples.terminated.any()):
        return None
    return (
        f"The reward has never varied: it was {rewards[0]:g} at all {len(samples):,} steps, so "
        "nothing tells good actions from bad. Check the reward; if it comes only at a goal, run "
        "for longer, start nearer the goal or reward progress."
    )


def ending_pays(
    samples: Samples, gamma: float, counted: bool, successes: Sequence[bool | None], fit: Fit | None
) -> str | None:
    """Warn if terminating early earns more than continuing, and the terminations are failures.

    `successes` holds the latest episodes' success flags, with None where there was none.
    """
    latest = samples[-_LATEST_STEPS:]
    episodes = whole_episodes(latest)
    recent = episodes[-_LATEST_EPISODES:]
    ended = [rows for rows in recent if latest.terminated[rows[-1]]]
    if len(ended) < max(_FEWEST_EPISODES, len(recent) / 2):
        return None
    step_rewards = samples.rewards[~samples.terminated]
    terminal_reward = latest.rewards[[e[-1] for e in ended]].mean()
    if (
        not len(step_rewards)
        or step_rewards.mean() >= 0
        or np.quantile(step_rewards, 0.95) > 0
        or terminal_reward > 0
    ):
        return None
    penalised = terminal_reward < 2 * step_rewards.min()
    continuing_value = step_rewards.mean() / (1 - gamma)
    first = whole_episodes(samples[:_LATEST_STEPS])
    fixed_horizon = len({len(rows) for rows in first + episodes}) == 1
    if (penalised and terminal_reward < continuing_value) or fixed_horizon:
        return None
    if reported := [success for success in successes[-_LATEST_EPISODES:] if success is not None]:
        failing = 2 * sum(reported) < len(reported)
    else:
        failing = penalised or _look_like_failures(samples, first, latest, ended, counted)
    if not failing:
        return None
    # The episodes include exploration, which may be all that ends them.
    first_rows, length = [rows[0] for rows in recent], 2 * int(np.median(list(map(len, ended))))
    if fit and terminating_share(fit, latest.observations[first_rows], length) < 0.5:
        return None
    if penalised:
        return (
            f"Ending early pays: an ending costs {-terminal_reward:.3g}, going on at the average "
            f"step's cost comes to {-continuing_value:.3g} at this gamma, and {len(ended)} of the "
            f"last {len(recent)} episodes terminated. Raise the penalty, or lower gamma."
        )
    return (
        f"Ending early pays: a step costs {-step_rewards.mean():.3g} on average, an ending stops "
        f"those costs, and {len(ended)} of the last {len(recent)} episodes terminated. Unless "
        "ending is the goal, penalise it, or add a constant that makes the rewards positive."
    )


def _look_like_failures(
    samples: Samples, first: list[list[int]], latest: Samples, ended: list[list[int]], counted: bool
) -> bool:
    """Whether terminations look like failures rather than arrivals at a goal.

    A shortest-path task also rewards early termination, and must not trigger the warning.
    """
    step_rewards = samples.rewards[~samples.terminated]
    terminal_rewards = samples.rewards[samples.terminated]
    if terminal_rewards.max() > max(0, step_rewards.max()) + step_rewards.std():
        # Some terminations earn a goal bonus, so those without it are failures.
        return bool(np.mean([latest.rewards[rows[-1]] <= 0 for rows in ended]) > 0.8)
    changes = [
        latest.rewards[rows[-2]] - latest.rewards[rows[0]] for rows in ended if len(rows) > 2
    ]
    if changes and np.ptp(step_rewards) and abs(np.mean(changes)) > _MIN_TREND * step_rewards.std():
        return bool(np.mean(changes) < 0)  # costs rise toward a failure, and fall toward a goal
    approaches = [latest.rewards[rows[-2]] for rows in ended if len(rows) > 1]
    if approaches and np.ptp(step_rewards) and np.mean(approaches) >= step_rewards.max():
        return False  # termination follows only the cheapest steps, which suggests a goal
    # Otherwise, assume failure if the untrained policy already terminated and episodes have since
    # become shorter. In a small tabular task a goal looks the same, so those are excluded.
    first = first[:_FIRST_EPISODES]
    if counted or not first or not all(samples.terminated[rows[-1]] for rows in first):
        return False
    before, now = (np.median([len(rows) for rows in some]) for some in (first, ended))
    return bool(before <= _SHORT and now < 0.75 * before)
