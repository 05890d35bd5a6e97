"""On counts: keep a plan only if it beats the logger's habits on samples that it has not seen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from protorefine.control.finite.policy import FinitePolicy
from protorefine.control.logged.report import AIMLESS, LogReport, halves
from protorefine.data.samples import Samples
from protorefine.models.counts.model import CountModel

_MAX_SWEEPS = 1000
_MOST_SAY = 20  # visits, so that one busy state does not speak for the logger everywhere


def keep_to_habits(
    plan: FinitePolicy,
    samples: Samples,
    estimate: Callable[[Samples], CountModel],
    solve: Callable[[CountModel], FinitePolicy],
    rng: np.random.Generator,
) -> tuple[FinitePolicy, LogReport]:
    """A plan never takes an untried action, but a lucky sample can make a rare one look good."""
    model, visits = plan.model, plan.model.visits.reshape(plan.model.allowed.shape)
    first = samples.observations[samples.starts | ~samples.starts.any()]

    def returns(judge: CountModel, policies: list[FinitePolicy]) -> list[float]:
        """Each policy's, and then the logger's."""
        seen, each = judge.observations, np.eye(len(model.actions))
        chances = [each[model.actions.cells(policy.act(seen, None, 0))] for policy in policies]
        habits = judge.visits.reshape(judge.allowed.shape) + 1e-9
        chances.append(habits / habits.sum(axis=1, keepdims=True))
        return [_values(judge, some, plan)[judge.locate(first)].mean() for some in chances]

    models = [estimate(half) for half in halves(samples, rng)]
    made = [[solve(half), solve(_habitual(half))] for half in models]
    planned, habitual, logged = np.transpose(
        [returns(judge, made[index ^ 1]) for index, judge in enumerate(models)]
    )
    # Half the samples make a worse plan than all, and that is margin enough.
    better = _aimless(model) or bool(planned.mean() >= habitual.mean())
    policy = plan if better else solve(_habitual(model))
    cells = model.actions.cells(plan.act(samples.observations, None, 0))
    tried = visits[model.locate(samples.observations), cells] > 1
    # The halves' gaps make their gain too low, and the whole log's luck makes its own too high.
    low, (own, loggers) = (planned if better else habitual) - logged, returns(model, [policy])
    doubt = (own - loggers - low.mean()) / 2
    return policy, LogReport.of(float(tried.mean()), float(better), low + doubt, doubt)


def _aimless(model: CountModel) -> bool:
    """Whether two visits to a state took different actions about as often as by chance."""
    visits = model.visits.reshape(model.allowed.shape)
    totals = visits.sum(axis=1)
    differing = (totals**2 - (visits**2).sum(axis=1)) / np.maximum(totals * (totals - 1), 1)
    say = (totals - 1).clip(0, _MOST_SAY)
    return bool(say @ differing >= AIMLESS * say @ (1 - 1 / model.allowed.sum(axis=1)))


def _habitual(model: CountModel) -> CountModel:
    """As if only the commonest actions of each state had been tried."""
    visits = model.visits.reshape(model.allowed.shape)
    kept = (2 * visits >= visits.max(axis=1, keepdims=True)).ravel()
    edges = kept[model.edges[:, 0]]
    return replace(
        model, visits=model.visits * kept, edges=model.edges[edges], chances=model.chances[edges]
    )


def _values(model: CountModel, chances: np.ndarray, plan: FinitePolicy) -> np.ndarray:
    """V = Σ_a π(a | x) (R_a + γ P_a V), by sweeps."""
    (gamma, scale, *_), steps = plan.scales, plan.scales.pessimistic(model.own_steps)
    values = np.zeros(len(chances))
    for _ in range(_MAX_SWEEPS):
        before, values = (
            values,
            (chances * steps.backup(values, gamma).reshape(chances.shape)).sum(axis=1),
        )
        if np.abs(values - before).max() < 1e-4 * scale:
            break
    return values
