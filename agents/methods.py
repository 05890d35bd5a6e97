"""For each kind of model, how it is estimated, planned in and explored with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from protorefine.agents.exploration.counts import CountExplorer
from protorefine.agents.exploration.novelty import NoveltyExplorer
from protorefine.agents.exploration.protocol import Explorer
from protorefine.agents.exploration.random import EpsilonGreedy, Habits, NoisyExplorer
from protorefine.agents.goals.method import goals_of, with_goals
from protorefine.control.finite.policy import FinitePolicy, plan_on_counts
from protorefine.control.logged.continuous import keep_near_logger
from protorefine.control.logged.counts import keep_to_habits
from protorefine.control.logged.report import LogReport
from protorefine.control.planning import plan
from protorefine.control.policy import RolloutPolicy
from protorefine.control.protocols import Outcome, Request
from protorefine.data.samples import Layout, Samples
from protorefine.models.counts.tally import Tally
from protorefine.models.kernel.fit import PreviousFit, fit_kernel_model
from protorefine.models.protocol import Model

Fitted = FinitePolicy | RolloutPolicy


class Method(NamedTuple):
    """The previous policy that these get is of their own kind, or None."""

    estimate: Callable[[Layout, Samples, Request, Any, np.random.Generator], Model]
    plan: Callable[[Any, Samples, Request, Any, np.random.Generator], tuple[Fitted, Outcome]]
    explorer: Callable[[Any, Samples, int], Explorer]
    guard: Callable[[Any, Samples, Request, np.random.Generator], tuple[Fitted, LogReport]]
    first: int  # samples before a fit may steer the run
    gap: Callable[[int], float]  # samples until the next fit, given those so far
    catch_up: int  # fits in a row after a leap in data, as model and features improve each other


def _counts(layout: Layout, samples: Samples, *_: object) -> Model:
    return Tally(layout, samples).model()


def _kernel(
    layout: Layout,
    samples: Samples,
    request: Request,
    previous: RolloutPolicy | None,
    rng: np.random.Generator,
) -> Model:
    before = PreviousFit(previous.embed, previous.behaviour) if previous else None
    return fit_kernel_model(
        layout, samples, before, request.learn_metric, request.max_states, request.gamma, rng
    )


def _network(
    layout: Layout, samples: Samples, request: Request, previous: Any, rng: np.random.Generator
) -> Model:
    from protorefine.models.network.training import fit_network_model  # JAX is slow to import

    return fit_network_model(layout, samples, previous and previous.model, request.gamma, rng)


def _count_guard(
    plan: FinitePolicy, samples: Samples, request: Request, rng: np.random.Generator
) -> tuple[Fitted, LogReport]:
    return keep_to_habits(
        plan,
        samples,
        lambda part: Tally(plan.model.layout, part).model(),
        lambda model: plan_on_counts(model, samples, request, plan, rng)[0],
        rng,
    )


def _guard(
    plan: RolloutPolicy, samples: Samples, request: Request, rng: np.random.Generator
) -> tuple[Fitted, LogReport]:
    method, layout = with_goals(METHODS[plan.kind], goals_of(plan)), plan.model.layout
    # Networks that went on from the plan's would remember the samples left out.
    before = None if plan.kind == "network" else plan

    def estimate(part: Samples) -> Any:
        return method.estimate(layout, part, request, before, rng)

    def solve(model: Model, part: Samples) -> Any:
        return method.plan(model, part, request, plan, rng)[0]

    return keep_near_logger(plan, samples, estimate, solve, rng)


def _count_explorer(policy: FinitePolicy, samples: Samples, _: int) -> Explorer:
    return CountExplorer(policy.model.layout, samples, policy.scales.gamma, policy.values)


def _network_explorer(policy: RolloutPolicy, samples: Samples, seen: int) -> Explorer:
    if seen < METHODS[policy.kind].first:
        return EpsilonGreedy(policy.model.actions, None)
    if samples.uninformative(policy.model.layout):
        return NoveltyExplorer(policy, samples, seen)
    # A gait moves that far in a step or two, while a slow system is led somewhere new.
    # There is no lookahead: the networks' critic is too rough to choose finite actions by.
    return NoisyExplorer(policy, Habits(noise=0.25, share=0.02, reach=1.0))


METHODS = {
    "counts": Method(
        _counts, plan_on_counts, _count_explorer, _count_guard, 100, lambda count: count / 4, 1
    ),
    "kernel": Method(_kernel, plan, NoveltyExplorer, _guard, 100, lambda count: count / 4, 3),
    # Networks go on from their old weights, so they gain from every fit.
    "network": Method(
        _network,
        plan,
        _network_explorer,
        _guard,
        500,
        lambda count: max(min(max(0.15 * count, 250), 1000), count / 40),
        4,
    ),
}
