"""Go from a log's behaviour policy toward the plan only as far as the log gives evidence for.

Two things mislead a plan. Where the behaviour policy never varied its action, every model of the
log may misjudge another action alike, so a change must stay within what was tried. And a plan
exploits the sampling noise of its own samples, so it is made again on each half of the log and
judged on the other half. The aim is that of safe policy improvement (Laroche et al. 2019).
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from protorefine.config import Config, Offline
from protorefine.control.evaluation import simulated_returns
from protorefine.control.finite import TOLERANCE, pessimistic_successors
from protorefine.control.imitation import MAX_ROWS, Behaviour, imitate
from protorefine.control.planning import with_fitted_critic
from protorefine.control.policy import LinearPolicy
from protorefine.data.paths import time_limit, unbroken_until
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model, fit_policy
from protorefine.learner.report import LogReport
from protorefine.maths.linear.least_squares import regress
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import WorldModel

_FEWEST_SAMPLES = 100  # With fewer, nothing can be held out.
_BLOCKS = 40  # A log is halved by this many stretches, since neighbouring steps are alike.
_STEPS = 0.1, 0.2, 0.5, 1.0  # Shares of the way to the plan's continuous actions.
_TRIED = 2.0  # An action counts as tried within this many deviations of the behaviour noise,
_TIMES_TRIED = 5  # or, if it is finite, once it has replaced the usual one this often.
_MOSTLY = 0.8  # This share of a plan's changes to finite actions must have been tried.
_ROLLOUTS, _MAX_LENGTH = 64, 300
_FEW_STARTS = 4  # With no more episodes than this, any logged state serves as a start.
_MAX_SWEEPS = 1000
_MAX_WEIGHT = 20  # In visits, so that one busy state does not stand for the behaviour everywhere.


def mostly_offline(buffer: ReplayBuffer, samples: Samples, config: Config) -> bool:
    """True while most transitions are offline data. The policy is then kept near their policy."""
    enough = config.offline.guard and len(samples) >= _FEWEST_SAMPLES
    return bool(enough and 2 * buffer.offline.sum() > len(buffer))


def keep_near_behaviour(
    fit: Fit, layout: Layout, samples: Samples, rng: np.random.Generator
) -> tuple[Fit, LogReport]:
    model, config, task = fit.model, fit.config, fit.goal and fit.goal.task
    if isinstance(model, CountModel):
        return _on_counts(fit, model, layout, samples, rng)
    assert isinstance(model, WorldModel)
    behaviour, some = imitate(model, samples, config, rng), samples[:: 1 + len(samples) // MAX_ROWS]
    supported, steps = _support(behaviour, fit.policy, some, config.offline)

    # Networks that went on from the fit's own would remember the samples that are held out.
    parts, start = _halves(samples, rng), None if fit.kind == "network" else fit
    models = [fit_model(fit.kind, layout, part, start, task, config, rng) for part in parts]
    fits = [fit] * len(parts)
    if _is_random(behaviour, config.offline):
        steps = [1.0]
    elif steps[-1]:
        pairs = zip(models, parts, strict=True)
        fits = [fit_policy(half, part, fit, task, config, rng)[0] for half, part in pairs]

    # Each half's model judges the other half's plan at each step, and then the behaviour policy.
    episodes, found = _Episodes.of(samples, config.gamma, rng), []
    for index, judge in enumerate(models):
        assert isinstance(judge, WorldModel)
        acts = [_between(behaviour, fits[index ^ 1].policy, some, step).act for step in steps]
        seed, trial = rng.integers(2**63), (episodes.starts, episodes.length)
        found.append(
            [  # All policies get the same random numbers.
                simulated_returns(
                    judge, fit.plan.objective, act, *trial, np.random.default_rng(seed)
                )[0]
                for act in (*acts, behaviour.with_noise(rng))
            ]
        )
    returns, bias = np.mean(found, axis=2), episodes.bias(np.mean(found, axis=0)[-1])
    gains = returns[:, :-1] - returns[:, :1]
    sure = gains.mean(axis=0) - config.offline.standard_errors * gains.std(axis=0, ddof=1)
    step, gains = steps[sure.argmax()], returns[:, sure.argmax()] - returns[:, -1]
    if step < 1:  # It gets no lookahead, which would leave the log again.
        policy = _between(behaviour, fit.policy, some, step)
        policy = with_fitted_critic(model, fit.plan, policy, samples, config, rng)
        fit = replace(fit, plan=fit.plan._replace(policy=policy, lookahead=0))
    return fit, LogReport.of(supported, step, gains, bias)


class _Episodes(NamedTuple):
    """Logged episodes, on whose first states policies are compared."""

    starts: np.ndarray  # (n, d) observations
    length: int
    returns: np.ndarray | None  # (n,) real discounted returns, if the log's steps are in order

    @classmethod
    def of(cls, samples: Samples, gamma: float, rng: np.random.Generator) -> Self:
        rows = np.arange(len(samples))
        last = unbroken_until(samples)
        # A log says nothing of what would come long after its episodes were cut off.
        length = min(time_limit(samples) or _MAX_LENGTH, _MAX_LENGTH)
        first = samples.starts | (samples.starts.sum() <= _FEW_STARTS)
        whole = first & (samples.terminated[last] | (last + 1 - rows >= length))
        ordered = 2 * whole.sum() > first.sum()
        chosen = np.resize(rng.permutation(rows[whole if ordered else first]), _ROLLOUTS)
        rewards = (samples.rewards[row : last[row] + 1][:length] for row in chosen)
        returns = np.array([gamma ** np.arange(len(some)) @ some for some in rewards])
        return cls(samples.observations[chosen], int(length), returns if ordered else None)

    def bias(self, imagined: np.ndarray) -> float:
        """How far these imagined returns of the behaviour policy may lie from its true ones."""
        if self.returns is None:
            return 0.0
        errors = imagined - self.returns
        distinct = len(np.unique(np.column_stack([self.starts, self.returns]), axis=0))
        return float(np.sqrt(errors.mean() ** 2 + errors.var() / distinct))


def _halves(samples: Samples, rng: np.random.Generator) -> list[Samples]:
    """Two random splits into two. The halves at `index` and `index ^ 1` belong together."""
    blocks = np.arange(len(samples)) * _BLOCKS // len(samples)
    sides = [rng.permutation(_BLOCKS)[blocks] % 2 for _ in range(2)]
    return [samples[side == half] for side in sides for half in (0, 1)]


def _support(
    behaviour: Behaviour, policy: LinearPolicy, samples: Samples, config: Offline
) -> tuple[float, list[float]]:
    """The share of states where the policy's action was tried, and the steps the log can judge."""
    masks = samples.masks if samples.masks.size else None
    usual, planned = (each.act(samples.observations, masks) for each in (behaviour.policy, policy))
    if policy.actions.continuous:
        moves, noise = planned - usual, _rms(behaviour.noise) + 1e-6
        steps = [step for step in _STEPS if (step * _rms(moves) <= config.max_move * noise).all()]
        return float((np.abs(moves) <= _TRIED * noise).all(axis=1).mean()), [0.0, *steps]
    count, changed = len(policy.actions), (planned != usual)[:, 0]
    taken, wanted = ((count * usual + a)[:, 0].astype(int) for a in (samples.actions, planned))
    tried = ~changed | (np.bincount(taken, minlength=count**2)[wanted] >= _TIMES_TRIED)
    judged = changed.any() and tried[changed].mean() >= _MOSTLY
    return float(tried.mean()), [0.0, 1.0] if judged else [0.0]


def _is_random(behaviour: Behaviour, config: Offline) -> bool:
    if (actions := behaviour.policy.actions).continuous:
        return bool((_rms(behaviour.noise) >= config.random_above / np.sqrt(3)).all())
    return bool((behaviour.noise != 0).mean() >= config.random_above * (1 - 1 / len(actions)))


def _rms(moves: np.ndarray) -> np.ndarray:
    return np.sqrt((moves**2).mean(axis=0))


def _between(
    behaviour: Behaviour, policy: LinearPolicy, samples: Samples, step: float
) -> LinearPolicy:
    if step in (0, 1):
        return policy if step else behaviour.policy
    usual, seen = behaviour.policy, samples.observations
    moves = np.pad(policy.act(seen, None) - usual.act(seen, None), ((0, 0), (1, 0)))
    return usual._replace(weights=usual.weights + regress(usual.features(seen), step * moves))


def _on_counts(
    fit: Fit, model: CountModel, layout: Layout, samples: Samples, rng: np.random.Generator
) -> tuple[Fit, LogReport]:
    """The plan or, if it loses on held-out samples, a plan among the commonest actions alone.

    A plan never takes an untried action, but one lucky sample can make a rare one look good.
    """
    config, objective = fit.config, fit.plan.objective
    first = samples.observations[samples.starts | ~samples.starts.any()]

    def solved(model: CountModel, common_only: bool) -> Fit:
        common = 2 * model.visits >= model.visits.max(axis=1, keepdims=True)
        model = replace(model, visits=model.visits * common) if common_only else model
        return fit_policy(model, samples, fit, None, config, rng)[0]

    def returns(judge: CountModel, fits: list[Fit]) -> list[float]:
        """Of each fit's policy, and then of the behaviour policy."""
        seen, one_hot = judge.seen.observations, np.eye(len(model.actions))
        policies = [one_hot[model.actions.cells(each.policy.act(seen, None))] for each in fits]
        policies.append((judge.visits + 1e-9) / (judge.visits + 1e-9).sum(axis=1, keepdims=True))
        successors, found = pessimistic_successors(judge, objective, config), []
        for policy in policies:
            values, chain = np.zeros(len(seen)), successors.under(policy)
            allowed, tol = np.ones((len(seen), 1), bool), TOLERANCE * objective.scale
            chain.iterate_values(allowed, objective.gamma, values, tol, _MAX_SWEEPS)
            found.append(values[judge.seen.locate(first)].mean())
        return found

    models = [CountModel.fit(layout, half, config.counts) for half in _halves(samples, rng)]
    made = [[solved(half, False), solved(half, True)] for half in models]
    planned, common, logged = np.transpose([returns(m, made[i ^ 1]) for i, m in enumerate(models)])
    # Half of the samples make a worse plan than all of them, and that is margin enough.
    better = _visits_are_random(model, config.offline) or bool(planned.mean() >= common.mean())
    kept = fit if better else replace(fit, plan=solved(model, True).plan)
    cells = model.actions.cells(fit.policy.act(samples.observations, None))
    tried = model.visits[model.seen.locate(samples.observations), cells] > 1
    # The halves' gain is too low, as they lack samples, and the whole log's is too high, as its
    # plan is judged on the samples that it was made from. The truth is taken to lie between them.
    low, (own, behaviours) = (planned if better else common) - logged, returns(model, [kept])
    bias = (own - behaviours - low.mean()) / 2
    return kept, LogReport.of(float(tried.mean()), float(better), low + bias, bias)


def _visits_are_random(model: CountModel, config: Offline) -> bool:
    """Whether two visits to a state took different actions about as often as random ones would."""
    totals = model.visits.sum(axis=1)
    differing = (totals**2 - (model.visits**2).sum(axis=1)) / np.maximum(totals * (totals - 1), 1)
    weights, at_random = (totals - 1).clip(0, _MAX_WEIGHT), 1 - 1 / model.allowed.sum(axis=1)
    return bool(weights @ differing >= config.random_above * weights @ at_random)
