"""The steps of a fit for each kind of model, with goals wrapped around them."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np

from protorefine.config import Columns, Config
from protorefine.control.finite import plan_on_counts
from protorefine.control.handover import clearly_loses, paired_losses
from protorefine.control.plan import PlanMetrics
from protorefine.control.planning import plan_in_model
from protorefine.control.policy import LinearPolicy
from protorefine.control.rollouts import Starts
from protorefine.data.samples import Layout, Samples
from protorefine.learner.fit import Fit
from protorefine.models.counts.model import CountModel
from protorefine.models.goals.model import GoalModel
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.goals.reward import FittedGoal
from protorefine.models.kernel.fit import fit_kernel_model
from protorefine.models.network.availability import abandoned, asked_device, holding, require_jax
from protorefine.models.network.model import NetworkModel
from protorefine.models.pessimism import Simulator
from protorefine.models.world_model import Model, WorldModel

_METRIC_GOALS = 4  # With goals, the metric must preserve the values for this many of them.
_CHECKED = 100  # A model's predictions must be finite on this many of the latest samples.


def fit_model(
    kind: str,
    layout: Layout,
    samples: Samples,
    previous: Fit | None,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> Model:
    """A model of that kind. It goes on from the `previous` fit, which must be of the same kind."""
    if kind == "counts":
        return CountModel.fit(layout, samples, config.counts)
    before = previous.world if previous else None
    assert before is None or isinstance(before, WorldModel)
    next_values = functools.partial(_next_values, previous) if previous else None
    own = task.without_goals(samples) if task else samples
    model: WorldModel
    if kind == "kernel":
        model = fit_kernel_model(layout, own, before, next_values, config, rng)
    else:
        require_jax()
        from protorefine.models.network.training import fit_network_model  # JAX is slow to import.

        assert before is None or isinstance(before, NetworkModel)
        # A goal's reward reads the achieved goal, even if that follows from other columns.
        network = replace(config.network, columns=Columns(wide_above=0)) if task else config.network
        with holding(asked_device, config.hardware.device):
            model = fit_network_model(layout, own, before, network, rng)
    if task:
        examples = rng.choice(samples.next_observations[:, task.desired], len(model.support.states))
        model = GoalModel.of(model, FittedGoal.fit(task, samples, rng), examples, config)
    _require_finite("the model's predictions", *model.predict(samples[-_CHECKED:]))
    return model


def fit_policy(
    model: Model,
    samples: Samples,
    previous: Fit | None,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> tuple[Fit, PlanMetrics]:
    """Plan in the model, starting from the policy of the `previous` fit."""
    start, goal = previous.policy if previous else None, None
    if isinstance(model, CountModel):
        plan, metrics = plan_on_counts(model, samples, start, config, rng)
    else:
        assert isinstance(model, WorldModel)
        imagined = model
        if isinstance(model, GoalModel) and task:
            imagined, goal = replace(model, planned_for=task), model.goal
            samples = task.relabelled(samples, config.goals, rng)
        with holding(asked_device, config.hardware.device):
            plan, metrics = plan_in_model(imagined, samples, start, config, rng)
    _require_finite("its weights", plan.policy.weights)
    return Fit(model.kind, plan, model, goal, config), metrics


def fit_side_by_side(
    layout: Layout, samples: Samples, previous: Fit, config: Config, rng: np.random.Generator
) -> tuple[Fit, PlanMetrics]:
    """Train the networks in a second thread, while this one plans in the previous networks."""
    own, ended = np.random.default_rng(rng.integers(2**63)), Event()
    earlier = previous.model  # If it must first be estimated, one thread should do that.

    def train() -> Model:
        with holding(abandoned, ended):
            return fit_model(previous.kind, layout, samples, previous, None, config, own)

    with ThreadPoolExecutor(1) as second:
        try:
            trained = second.submit(train)
            fit, metrics = fit_policy(earlier, samples, previous, None, config, rng)
            return replace(fit, source=trained.result()), metrics
        finally:
            ended.set()  # After an error or Ctrl-C, the training stops at its next chunk.


def with_better_policy(fit: Fit, earlier: Fit, samples: Samples, rng: np.random.Generator) -> Fit:
    """The fit, but with the earlier policy if its own does worse in its model or in both models."""
    rule = fit.config.handover
    if not isinstance(fit.model, WorldModel) or len(samples) < rule.test_from:
        return fit

    def losses_in(model: Model) -> np.ndarray:
        assert isinstance(model, WorldModel)
        starts = Starts(model, samples, fit.config.planner(fit.kind), rng)
        new, old = (each.policy.outputs_in(model) for each in (fit, earlier))
        return paired_losses(Simulator(model, fit.plan.objective), new, old, starts, rule, rng)

    worse = clearly_loses(losses := losses_in(fit.model), rule)
    if not worse and fit.kind == earlier.kind == "kernel" and len(samples) >= rule.earlier_from:
        worse = clearly_loses(losses + rule.earlier_weight * losses_in(earlier.model), rule)
    kept = fit.plan._replace(policy=earlier.policy._replace(confined=True))
    return replace(fit, plan=kept) if worse else fit


def _next_values(fit: Fit, samples: Samples) -> np.ndarray:
    """(n, m) γ V(x′), which the next metric must preserve besides the rewards."""

    def values(policy: LinearPolicy, samples: Samples) -> np.ndarray:
        ahead = policy.features(samples.next_observations) @ policy.value_weights
        return fit.config.gamma * ~samples.terminated * ahead

    variants = [samples]
    if isinstance(model := fit.model, GoalModel):
        goals = model.examples[:_METRIC_GOALS]
        variants = [model.goal.task.with_goals(samples, goal) for goal in goals]
    return np.column_stack([values(fit.policy, variant) for variant in variants])


def _require_finite(name: str, *arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise FloatingPointError(f"{name} are not finite")
