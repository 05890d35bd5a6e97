"""On counts: keep a plan only if it beats the logger's habits on samples that it has not seen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from protorefine.control.finite.policy import FinitePolicy
from protorefine.control.logged.report import LogReport, halves
from protorefine.data.samples import Samples
from protorefine.models.counts.model import CountModel

_MAX_SWEEPS = 1000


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
    models, returns = [estimate(half) for half in halves(samples, rng)], []
    for index, judge in enumerate(models):
        other, seen = models[index ^ 1], judge.observations
        choices = [solve(some).act(seen, None, 0) for some in (other, _habitual(other))]
        chances = [np.eye(len(model.actions))[model.actions.cells(some)] for some in choices]
        chances.append(
            visits[model.locate(seen)]
            / np.maximum(visits[model.locate(seen)].sum(axis=1, keepdims=True), 1)
        )
        returns.append([_values(judge, some, plan)[judge.locate(first)].mean() for some in chances])
    planned, habitual, logged = np.array(returns).T
    # Half the samples make a worse plan than all, and that is margin enough.
    better = bool(planned.mean() >= habitual.mean())
    cells = model.actions.cells(plan.act(samples.observations, None, 0))
    tried = visits[model.locate(samples.observations), cells] > 1
    gains = (planned if better else habitual) - logged
    return plan if better else solve(_habitual(model)), LogReport.of(
        float(tried.mean()), float(better), gains
    )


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
