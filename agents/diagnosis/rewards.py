"""Rewards that do not ask for what their author wants."""

from collections.abc import Sequence

import numpy as np

from protorefine.data.paths import whole_episodes
from protorefine.data.samples import Samples

_FEWEST_STEPS, _FEWEST_EPISODES = 30, 5
_LATEST_STEPS, _LATEST_EPISODES = 5000, 20
_FIRST_EPISODES, _SHORT = 5, 50  # that many episodes of so few steps pass before much is learned
_MARKED = 0.5  # deviations of the reward


def constant_reward(samples: Samples) -> str | None:
    rewards = samples.rewards
    # Where episodes end, a constant other than 0 rewards lasting or hurrying.
    if len(samples) < _FEWEST_STEPS or np.ptp(rewards) or (rewards[0] and samples.terminated.any()):
        return None
    return (
        f"The reward has never varied: it was {rewards[0]:g} at all {len(samples):,} steps, so "
        "nothing tells good actions from bad. Check the reward; if it comes only at a goal, run "
        "for longer, start nearer the goal or reward progress."
    )


def ending_pays(
    samples: Samples, gamma: float, counted: bool, successes: Sequence[bool | None]
) -> str | None:
    """`successes` is what the latest episodes said of themselves, if anything."""
    latest = samples[-_LATEST_STEPS:]
    episodes = whole_episodes(latest)
    recent = episodes[-_LATEST_EPISODES:]
    ended = [rows for rows in recent if latest.terminated[rows[-1]]]
    if len(ended) < max(_FEWEST_EPISODES, len(recent) / 2):
        return None
    steps, last = (
        samples.rewards[~samples.terminated],
        latest.rewards[[e[-1] for e in ended]].mean(),
    )
    if not len(steps) or steps.mean() >= 0 or np.quantile(steps, 0.95) > 0 or last > 0:
        return None
    fined, lasting = last < 2 * steps.min(), steps.mean() / (1 - gamma)
    first = whole_episodes(samples[:_LATEST_STEPS])
    fixed_horizon = len({len(rows) for rows in first + episodes}) == 1
    if (fined and last < lasting) or fixed_horizon:
        return None
    if told := [success for success in successes[-_LATEST_EPISODES:] if success is not None]:
        failing = 2 * sum(told) < len(told)
    else:
        failing = fined or _look_like_failures(samples, first, latest, ended, counted)
    if not failing:
        return None
    if fined:
        return (
            f"Ending early pays: an ending costs {-last:.3g}, going on at the average step's cost "
            f"comes to {-lasting:.3g} at this gamma, and {len(ended)} of the last {len(recent)} "
            "episodes terminated. Raise the penalty, or lower gamma."
        )
    return (
        f"Ending early pays: a step costs {-steps.mean():.3g} on average, an ending stops those "
        f"costs, and {len(ended)} of the last {len(recent)} episodes terminated. Unless ending is "
        "the goal, penalise it, or add a constant that makes the rewards positive."
    )


def _look_like_failures(
    samples: Samples, first: list[list[int]], latest: Samples, ended: list[list[int]], counted: bool
) -> bool:
    """A task that charges for each step until its goal also pays for ending, and is healthy."""
    steps, endings = samples.rewards[~samples.terminated], samples.rewards[samples.terminated]
    if endings.max() > max(0, steps.max()) + steps.std():
        return bool(np.mean([latest.rewards[rows[-1]] <= 0 for rows in ended]) > 0.8)  # forgone
    changes = [
        latest.rewards[rows[-2]] - latest.rewards[rows[0]] for rows in ended if len(rows) > 2
    ]
    if changes and np.ptp(steps) and abs(np.mean(changes)) > _MARKED * steps.std():
        return bool(np.mean(changes) < 0)  # costs rise toward a failure, and fall toward a goal
    approaches = [latest.rewards[rows[-2]] for rows in ended if len(rows) > 1]
    if approaches and np.ptp(steps) and np.mean(approaches) >= steps.max():
        return False  # reached only by the cheapest steps, as a goal past some hazards is
    # Otherwise a failure is what happens by itself, before anything is learned, and then is
    # hastened. Among a few states, that is just as true of a goal.
    first = first[:_FIRST_EPISODES]
    if counted or not first or not all(samples.terminated[rows[-1]] for rows in first):
        return False
    before, now = (np.median([len(rows) for rows in some]) for some in (first, ended))
    return bool(before <= _SHORT and now < 0.75 * before)
