"""One whole fit, from samples to a policy."""

from dataclasses import replace

import numpy as np

from protorefine.agents.goals.method import with_goals, world_of
from protorefine.agents.methods import METHODS, Fitted
from protorefine.agents.settings import Settings
from protorefine.control.averaging import averaged
from protorefine.control.policy import RolloutPolicy
from protorefine.control.protocols import Outcome
from protorefine.control.tuning import TUNING
from protorefine.data.samples import Layout, Samples
from protorefine.models.choice import Choice
from protorefine.models.goals.task import Goals
from protorefine.models.protocol import Model


def fit_policy(
    layout: Layout,
    samples: Samples,
    fresh: int,
    settings: Settings,
    choice: Choice,
    previous: Fitted | None,
    rng: np.random.Generator,
    goals: Goals | None = None,
    alike: int = 0,
) -> tuple[Choice, Fitted, Outcome]:
    """A whole fit: choose a model, estimate it, refine the features, evaluate and improve.

    The last `fresh` samples are new since the previous fit. Fits are averaged only if `alike`
    counts the samples over which they have had the same task.
    """
    request, known = settings.request, len(samples) - fresh

    def estimate(kind: str, samples: Samples) -> Model:
        return METHODS[kind].estimate(layout, samples, request, None, rng)

    if settings.model == "auto":
        world = goals.hidden(samples) if goals else samples
        fitted = (world_of(previous.model), world[known:]) if previous and fresh else None
        choice = replace(choice, counted=True) if goals else choice
        choice = choice.revised(layout, world, settings.max_states, fitted, estimate)
    kind = choice.kind or settings.model
    if settings.model == "counts" and not layout.discrete:
        _require_countable(samples, settings.max_states)
    method = with_goals(METHODS[kind], goals)
    # Networks that a short `learn` has forced on few samples would leave their habits behind.
    premature = kind == "network" and fresh > 0 and known < method.first
    policy = before = previous if previous and previous.kind == kind and not premature else None
    leap = len(samples) > 2 * max(known if policy else 0, method.first)
    for _ in range(method.catch_up if leap else 1):
        model = method.estimate(layout, samples, request, policy, rng)
        _require_finite("the model's predictions", *model.predict(samples[-100:]))
        policy, outcome = method.plan(model, samples, request, policy, rng)
        _require_finite("its weights", policy.linear.action_weights, policy.linear.value_weights)
    assert policy is not None
    if alike and isinstance(before, RolloutPolicy) and isinstance(policy, RolloutPolicy):
        share = TUNING[kind].newest_share(alike, fresh)
        policy = averaged(policy, before, samples, share, rng) if share < 1 else policy
        _require_finite("its averaged weights", policy.linear.weights)
    return choice, policy, outcome


def _require_countable(samples: Samples, max_states: int) -> None:
    if (distinct := len(np.unique(samples.observations, axis=0))) > max_states:
        raise ValueError(
            f"model='counts' needs observations that repeat, but {distinct:,} different ones have "
            f"been seen and max_states is {max_states:,}. Use model='auto', or round them."
        )


def _require_finite(name: str, *arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise FloatingPointError(f"{name} are not finite")
