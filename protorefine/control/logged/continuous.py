"""Go from the logger's policy toward the plan only as far as the log vouches for."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from protorefine.control.linear import Linear
from protorefine.control.logged.imitation import Imitation, imitate
from protorefine.control.logged.report import SURE, LogReport, halves
from protorefine.control.planning import from_best
from protorefine.control.policy import RolloutPolicy
from protorefine.control.policy_iteration import iterate_policy
from protorefine.control.rollouts import Simulator
from protorefine.control.starts import Starts
from protorefine.control.tuning import TUNING
from protorefine.data.samples import Samples
from protorefine.maths.linear.returns import regress
from protorefine.models.continuous import ContinuousModel

_STEPS = 1.0, 0.5, 0.2  # of the way to the plan
_USUAL = 0.95  # the quantile of the logger's own departures that counts as tried
_ROLLOUTS, _MAX_LENGTH = 64, 300
_AIMLESS = 0.9  # of the actions' variance, which the state leaves unexplained


def keep_near_logger(
    plan: RolloutPolicy,
    samples: Samples,
    estimate: Callable[[Samples], ContinuousModel],
    rng: np.random.Generator,
) -> tuple[RolloutPolicy, LogReport]:
    """Models of halves of the log judge each step. All would misjudge an untried action alike."""
    logger, actions = imitate(plan, samples, rng), plan.model.actions
    usual, planned = (
        linear.choose(linear.outputs(logger.points), None)
        for linear in (logger.linear, plan.linear)
    )
    strays, moves = (
        actions.codes(some) - actions.codes(usual) for some in (logger.actions, planned)
    )
    if not actions.continuous:
        strays, moves = (1.0 * gaps.any(axis=1, keepdims=True) for gaps in (strays, moves))
    tried, wanted = np.quantile(np.abs(strays), _USUAL, axis=0), np.sqrt((moves**2).mean(axis=0))
    steps = [
        step
        for step in _STEPS[: None if actions.continuous else 1]
        if (step * wanted <= tried).all()
    ]
    options = {0.0: logger.linear}
    options |= {step: _between(logger, plan.linear, samples, step) for step in steps}

    policies = [_greedy(linear) for linear in options.values()] + [_with_strays(logger, rng)]
    models = [estimate(half) for half in halves(samples, rng)]
    returns = np.array([_returns(model, policies, samples, rng) for model in models])
    gains = returns[:, :-1] - returns[:, :1]
    best = int((gains.mean(axis=0) - SURE * gains.std(axis=0, ddof=1)).argmax())
    if _aimless(logger) and 1.0 in options:
        best = 1  # there is no policy to keep to
    step, gains = list(options)[best], returns[:, best] - returns[:, -1]
    report = LogReport.of(float((np.abs(moves) <= tried).all(axis=1).mean()), step, gains)
    return plan if step == 1 else _evaluated(plan, options[step], samples, rng), report


def _aimless(logger: Imitation) -> bool:
    linear, actions = logger.linear, logger.linear.actions
    taken, wishes = logger.actions, linear.outputs(logger.points)[:, 1:].clip(-1, 1)
    if not actions.continuous:
        taken = 2.0 * (taken == actions.grid.T) - 1
    return bool(((taken - wishes) ** 2).mean() > _AIMLESS * taken.var(axis=0).mean())


def _between(logger: Imitation, plan: Linear, samples: Samples, step: float) -> Linear:
    if step == 1:
        return plan
    linear = logger.linear
    points = linear.coordinates(samples.observations[:: 1 + len(samples) // 5000])
    moves = plan.choose(plan.outputs(points), None) - linear.choose(linear.outputs(points), None)
    change = regress(linear.basis(points), np.hstack([0 * moves[:, :1], step * moves]))
    return linear._replace(weights=linear.weights + change)


def _greedy(linear: Linear) -> Callable[[np.ndarray], np.ndarray]:
    return lambda observations: linear.act(observations, None)


def _with_strays(logger: Imitation, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """The logger as it was, with its noise."""
    linear = logger.linear
    usual = linear.choose(linear.outputs(logger.points), None)

    def act(observations: np.ndarray) -> np.ndarray:
        rows, chosen = (
            rng.integers(len(usual), size=len(observations)),
            linear.act(observations, None),
        )
        if linear.actions.continuous:
            return (chosen + logger.actions[rows] - usual[rows]).clip(-1, 1)
        others = (chosen + rng.integers(1, max(len(linear.actions), 2), chosen.shape)) % len(
            linear.actions
        )
        return np.where(logger.actions[rows] == usual[rows], chosen, others)

    return act


def _returns(
    model: ContinuousModel,
    policies: list[Callable[[np.ndarray], np.ndarray]],
    samples: Samples,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each policy's mean discounted return, from the same starts."""
    first = (
        samples.observations[samples.starts] if samples.starts.sum() > 4 else samples.observations
    )
    points = np.tile(model.coordinates(rng.choice(first, _ROLLOUTS)), (len(policies), 1))
    returns, weights = np.zeros(len(points)), np.ones(len(points))
    # A log says nothing of what would come long after its episodes were cut off.
    cut = np.diff(np.flatnonzero(samples.truncated), prepend=-1).max(initial=0)
    for _ in range(min(cut or _MAX_LENGTH, _MAX_LENGTH)):
        parts = np.split(model.observations(points), len(policies))
        actions = np.vstack([act(part) for act, part in zip(policies, parts, strict=True)])
        step = model.draw(points, actions, rng)
        returns += weights * step.rewards
        points, weights = step.next_points, weights * model.gamma * step.going
        if weights.max() < 0.01:
            break
    return returns.reshape(len(policies), -1).mean(axis=1)


def _evaluated(
    plan: RolloutPolicy, linear: Linear, samples: Samples, rng: np.random.Generator
) -> RolloutPolicy:
    """With its own critic, and no lookahead, which would leave the log again."""
    model, tuning = plan.model, TUNING[plan.kind].at(len(samples))
    tuning = replace(tuning, greedy_step=0.0, actor_step=0.0, overshoot=np.inf)
    simulator, starts = Simulator(model, plan.bounds, tuning), Starts(model, samples, tuning, rng)
    points, weights = starts(10 * len(linear.weights), rng), linear.weights.copy()
    weights[:, :1] = regress(table := linear.basis(points), plan.linear.outputs(points)[:, :1])
    effort = tuning.effort(len(samples))
    weights = iterate_policy(simulator, linear.basis, weights, starts, *effort, rng).weights
    if not model.actions.continuous:
        weights[:, 1:] *= plan.bounds.scales(model.gamma).scale
        weights = from_best(weights, table, None)
    return replace(plan, linear=linear._replace(weights=weights), depth=0)
