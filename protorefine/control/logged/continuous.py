"""Go from the logger's policy toward the plan only as far as the log vouches for.

Two things mislead a plan. Where the logger never varied its action, every model of the log may
misjudge another action alike: so a step must stay within what was tried. And a plan exploits the
luck of its own samples: so it is made again on each half of the log, and judged on the other.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from protorefine.control.linear import Linear
from protorefine.control.logged.imitation import Imitation, imitate
from protorefine.control.logged.report import AIMLESS, LogReport, halves
from protorefine.control.logged.trial import Trial, with_strays
from protorefine.control.planning import from_best, tuned
from protorefine.control.policy import RolloutPolicy
from protorefine.control.policy_iteration import iterate_policy
from protorefine.control.rollouts import Simulator
from protorefine.control.starts import Starts
from protorefine.data.samples import Samples
from protorefine.maths.linear.returns import regress
from protorefine.models.continuous import ContinuousModel

_STEPS = 0.1, 0.2, 0.5, 1.0  # of the way to the plan's continuous actions
_REACH = 1.5  # the most that a step may move them, in units of the logger's own noise (both RMS)
_TRIED = 2.0  # how far one action may lie from the usual and count as tried, in the same units
_FEWEST = 5  # times that a finite action must have replaced the usual one, to count as tried
_MOSTLY = 0.8  # the share of a plan's changes to finite actions that must have been tried
_SURE = 2.5  # standard errors by which a change must win; four halves tell them only roughly
_MAX_ROWS = 5000


def keep_near_logger(
    plan: RolloutPolicy,
    samples: Samples,
    estimate: Callable[[Samples], ContinuousModel],
    solve: Callable[[ContinuousModel, Samples], RolloutPolicy],
    rng: np.random.Generator,
) -> tuple[RolloutPolicy, LogReport]:
    logger, some = imitate(plan, samples, rng), samples[:: 1 + len(samples) // _MAX_ROWS]
    supported, steps = _support(logger, plan.linear, some)
    parts = halves(samples, rng)
    models, plans = [estimate(part) for part in parts], [plan] * len(parts)
    if _aimless(logger):
        steps = [1.0]
    elif steps[-1]:
        plans = list(map(solve, models, parts))
    trial = Trial.of(samples, plan.model.gamma, rng)
    rollouts = []
    for index, judge in enumerate(models):
        options = [_between(logger, plans[index ^ 1].linear, some, step).act for step in steps]
        rollouts.append(trial.returns(judge, [*options, with_strays(logger, rng)], rng))
    returns, miss = np.mean(rollouts, axis=2), trial.miss(np.mean(rollouts, axis=0)[-1])
    gains = returns[:, :-1] - returns[:, :1]
    best = int((gains.mean(axis=0) - _SURE * gains.std(axis=0, ddof=1)).argmax())
    step, gains = steps[best], returns[:, best] - returns[:, -1]
    if step < 1:
        plan = _evaluated(plan, _between(logger, plan.linear, some, step), samples, rng)
    return plan, LogReport.of(supported, step, gains, miss)


def _support(logger: Imitation, plan: Linear, samples: Samples) -> tuple[float, list[float]]:
    """The share of states where the plan's action was tried, and the steps the log can judge."""
    masks = samples.masks if samples.masks.size else None
    usual, planned = (linear.act(samples.observations, masks) for linear in (logger.linear, plan))
    if plan.actions.continuous:
        moves, noise = planned - usual, _size(logger.strays) + 1e-6
        steps = [step for step in _STEPS if (step * _size(moves) <= _REACH * noise).all()]
        return float((np.abs(moves) <= _TRIED * noise).all(axis=1).mean()), [0.0, *steps]
    count, changed = len(plan.actions), (planned != usual)[:, 0]
    taken, wanted = ((count * usual + a)[:, 0].astype(int) for a in (samples.actions, planned))
    tried = ~changed | (np.bincount(taken, minlength=count**2)[wanted] >= _FEWEST)
    judged = changed.any() and tried[changed].mean() >= _MOSTLY
    return float(tried.mean()), [0.0, 1.0] if judged else [0.0]


def _aimless(logger: Imitation) -> bool:
    if (actions := logger.linear.actions).continuous:
        return bool((_size(logger.strays) >= AIMLESS / np.sqrt(3)).all())
    return bool((logger.strays != 0).mean() >= AIMLESS * (1 - 1 / len(actions)))


def _size(moves: np.ndarray) -> np.ndarray:
    return np.sqrt((moves**2).mean(axis=0))


def _between(logger: Imitation, plan: Linear, samples: Samples, step: float) -> Linear:
    if step in (0, 1):
        return plan if step else logger.linear
    linear, seen = logger.linear, samples.observations
    moves = np.pad(plan.act(seen, None) - linear.act(seen, None), ((0, 0), (1, 0)))
    return linear._replace(weights=linear.weights + regress(linear.features(seen), step * moves))


def _evaluated(
    plan: RolloutPolicy, linear: Linear, samples: Samples, rng: np.random.Generator
) -> RolloutPolicy:
    """With its own critic, and no lookahead, which would leave the log again."""
    model, tuning = plan.model, tuned(plan.model, samples)
    tuning = replace(tuning, greedy_step=0.0, actor_step=0.0, overshoot=np.inf)
    simulator, starts = Simulator(model, plan.bounds, tuning), Starts(model, samples, tuning, rng)
    points, weights = starts(10 * len(linear.weights), rng), linear.weights.copy()
    weights[:, :1] = regress(table := linear.basis(points), plan.linear.outputs(points)[:, :1])
    effort = tuning.effort(len(samples))
    weights = iterate_policy(simulator, linear.basis, weights, starts, *effort, rng).weights
    if not model.actions.continuous:
        weights[:, 1:] *= plan.bounds.scales(model.gamma).scale
        weights = from_best(weights, table, None)
    return replace(plan, linear=linear._replace(weights=weights), depth=0, latest=None)
