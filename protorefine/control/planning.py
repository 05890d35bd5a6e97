"""From a world model to a linear policy: refine the features, then iterate the policy on them."""

import functools
from dataclasses import replace

import numpy as np

from protorefine.config import Config, Planner
from protorefine.control.action_search import searched_actor
from protorefine.control.advantages import advantages
from protorefine.control.handover import clearly_loses, paired_losses
from protorefine.control.plan import Plan, PlanMetrics
from protorefine.control.policy import Features, LinearPolicy, Outputs
from protorefine.control.policy_iteration import gives_gradients, iterate_policy
from protorefine.control.refinement import extend, refine
from protorefine.control.rollouts import Starts, visited_states
from protorefine.data.samples import Samples
from protorefine.maths.linear.least_squares import regress
from protorefine.models.actions import best_allowed
from protorefine.models.discretised import Discretised
from protorefine.models.goals.model import GoalModel
from protorefine.models.pessimism import Objective, Simulator, can_fall, termination_penalty
from protorefine.models.world_model import WorldModel
from protorefine.settings import Settings

_FEATURES_PER_PROTOTYPE, _MAX_FEATURES = 24, 2048  # The setting `n_prototypes` is sized for counts.
# Denser features give an actor steep ripples, and the return's gradient explodes through those.
_FEATURES_PER_AXIS = 64
_MIN_STATES, _STATES_PER_FEATURE = 600, 10  # The states on which features are built and fitted.
_DRAWN_ACTIONS = 2  # Value iteration tries this many random continuous actions in each state.
_MAX_IMAGINED = 200  # Steps of lookahead for one observation, unless the user sets `lookahead`.


def plan_in_model(
    model: WorldModel,
    samples: Samples,
    previous: LinearPolicy | None,
    config: Config,
    rng: np.random.Generator,
) -> tuple[Plan, PlanMetrics]:
    planner, informed = adapted(model, samples, config), not samples.uninformative(model.layout)
    penalty, horizons = 0.0, planner.termination_penalty
    if horizons and model.terminations_are_failures and can_fall(samples):
        penalty = termination_penalty(samples, config.gamma, horizons, planner.penalty_share)
    simulator = Simulator(model, Objective.of(samples, config.gamma, penalty))
    starts = Starts(model, samples, planner, rng)

    # Start from the previous critic and actor, or from value iteration's if those are better.
    outputs = _initial_outputs(simulator, samples, previous, planner)
    kept = previous if _persists(previous, model, len(samples), config.settings, planner) else None
    # Under a mode that ignores its amount, value iteration leaves noise that no gradient removes.
    iterable = model.metric.shape[1] <= planner.value_iteration_dims and not model.actions.scores
    if informed and iterable:
        iterated = _after_value_iteration(simulator, outputs, config, rng)
        early = previous is None or len(samples) < config.handover.test_from
        compared = simulator, outputs, iterated, starts, config.handover, rng
        if early or clearly_loses(paired_losses(*compared), config.handover):
            outputs, kept = iterated, None

    # Build or extend the features where that policy goes, and express it in them.
    count = feature_count(len(samples), config.settings.n_prototypes, planner)
    if model.actions.continuous:
        count = min(count, _FEATURES_PER_AXIS ** max(model.metric.shape[1], 1))
    wanted = max(_STATES_PER_FEATURE * count, _MIN_STATES)
    states = visited_states(model, outputs, starts, wanted, planner, rng)
    if kept:
        features, radius = extend(model, kept, states, count, planner, rng)
    else:
        features, radius = refine(simulator, states, outputs, count, config.settings, planner, rng)
        planner = replace(planner, metric_steps=0)
    weights = regress(features(states), outputs(states))

    # Until a reward has depended on the state, there is nothing to learn but what actions cost.
    rounds, rollouts = _effort(len(samples), planner)
    rounds = rounds if informed else 2
    solved = iterate_policy(simulator, features, weights, starts, rounds, rollouts, planner, rng)
    features, weights = solved[:2]
    if not model.actions.continuous:
        weights = _relative_to_best(weights, features(states), model.support.allowed(states))

    # Only the model knows exactly where an action is unsupported, so it is then always asked.
    affordable = min(planner.lookahead, _MAX_IMAGINED // len(model.actions))
    lookahead = max(affordable, int(model.support.restricted))
    if informed and model.actions.continuous and planner.myopic_below and not model.actions.scores:
        searched = searched_actor(simulator, features, weights, samples, states, planner)
        weights, lookahead = (weights, lookahead) if searched is None else (searched, 0)

    policy = LinearPolicy(model.normaliser, features, weights, model.actions)
    sizes = sum(map(len, policy.prototypes)), len(policy.prototypes)
    metrics = PlanMetrics(*sizes, solved.converged, radius, solved.residual)
    return Plan(policy, simulator.objective, lookahead, planner.lookahead_reach), metrics


def with_fitted_critic(
    model: WorldModel,
    plan: Plan,
    policy: LinearPolicy,
    samples: Samples,
    config: Config,
    rng: np.random.Generator,
) -> LinearPolicy:
    """Policy evaluation alone: `policy` with its own critic, which starts from the plan's."""
    features, objective = policy.basis, plan.objective
    assert isinstance(features, Features)
    frozen = replace(
        adapted(model, samples, config),
        greedy_step=0,
        actor_step=0,
        overshoot_pull=0,
        metric_steps=0,
    )
    starts, weights = Starts(model, samples, frozen, rng), policy.weights.copy()
    states = starts(_STATES_PER_FEATURE * len(weights), rng)
    weights[:, :1] = regress(phi := features(states), plan.policy.outputs_in(model)(states)[:, :1])
    simulator, effort = Simulator(model, objective), _effort(len(samples), frozen)
    weights = iterate_policy(simulator, features, weights, starts, *effort, frozen, rng).weights
    if not model.actions.continuous:
        weights[:, 1:] *= objective.scale
        weights = _relative_to_best(weights, phi, None)
    return policy._replace(weights=weights)


def _persists(
    previous: LinearPolicy | None,
    model: WorldModel,
    count: int,
    settings: Settings,
    config: Planner,
) -> bool:
    """Whether the previous prototypes are kept. With few samples, or once the model has found a
    new direction that matters, they are drawn afresh."""
    if previous is None or not isinstance(previous.basis, Features) or not previous.prototypes:
        return False
    # A policy that imitates a log has layers of prototypes, whichever basis was asked for.
    basis = settings.basis
    if basis == "fourier" or (basis == "rbf" and len(previous.basis.layers) > 1):
        return False
    enough = 0 < config.persist_from * len(previous.weights) <= count
    return enough and previous.basis.metric.shape[1] >= model.metric.shape[1]


def adapted(model: WorldModel, samples: Samples, config: Config) -> Planner:
    """The planner's numbers for this model, this many samples, and actions of this strength."""
    planner, share = config.planner(model.kind), 1.0
    variance, goals = planner.variance(len(samples)), config.goals
    if model.actions.scores and model.kind == "kernel":
        planner = replace(planner, **vars(config.modes))
    decay = planner.trace_decay * variance**planner.trace_annealing
    if isinstance(model, GoalModel):  # Each goal has few samples, however many there are in all.
        planner, variance = replace(planner, state_nudge=goals.nudge, action_nudge=goals.nudge), 1.0
        if model.kind == "kernel":
            planner = replace(planner, gradients=goals.gradients, persist_from=goals.persist_from)
    own = vars(planner.gradients) if gives_gradients(model) else {"trace_decay": decay}
    planner = replace(planner, **own)
    if model.actions.continuous and (most := planner.max_action_effect):
        effect = _action_effect(model, samples[:: 1 + len(samples) // 200], planner)
        share = most / effect if effect > most else 1.0
    return replace(
        planner,
        action_noise=share * (planner.action_noise * variance**0.5),
        actor_step=share * (planner.actor_step * variance**planner.step_annealing),
        finite_difference=share * planner.finite_difference,
        start_jitter=planner.start_jitter * variance,
        covering_starts=planner.covering_starts * variance**0.5,
        lookahead=planner.lookahead * (len(samples) < planner.lookahead_until),
        action_nudge=share * planner.action_nudge,
        metric_steps=planner.metric_steps * config.settings.learn_metric,
        lookahead_reach=share * planner.lookahead_reach,
    )


def feature_count(n_samples: int, n_prototypes: int, config: Planner) -> int:
    most = min(_FEATURES_PER_PROTOTYPE * n_prototypes, _MAX_FEATURES)
    return min(int(config.features_per_root * n_samples**0.5), most)


def _effort(n_samples: int, config: Planner) -> tuple[int, int]:
    """Rounds of policy iteration, and rollouts in each."""
    rounds = min(config.rounds[0] + n_samples // config.samples_per_round, config.rounds[1])
    return rounds, int(np.clip(n_samples // config.samples_per_rollout, *config.rollouts))


def _action_effect(model: WorldModel, samples: Samples, config: Planner) -> float:
    """The median distance by which a half-range of action moves the next state."""
    actions = model.actions.around(samples.actions, config.finite_difference)
    states = model.normaliser(samples.observations).repeat(actions.shape[1], axis=0)
    reached = model.step(states, np.concatenate(actions)).next_states @ model.metric
    moves, pushes = (
        np.linalg.norm(np.subtract(*np.split(part, 2, axis=1)), axis=2)
        for part in (reached.reshape(*actions.shape[:2], -1), actions)
    )
    return float(np.median(moves / np.maximum(pushes, 1e-9)))


def _relative_to_best(weights: np.ndarray, phi: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Advantages over the best action and not over the mean one, so that V plus each is its Q."""
    found = phi @ weights[:, 1:]
    best = np.take_along_axis(found, best_allowed(found, masks)[:, None], axis=1)
    return np.hstack([weights[:, :1], weights[:, 1:] - regress(phi, best)])


def _initial_outputs(
    simulator: Simulator, samples: Samples, previous: LinearPolicy | None, config: Planner
) -> Outputs:
    """The previous critic and actor, as a function of the new model's states."""
    model, objective = simulator
    if previous is None:
        first = np.zeros(1 + (model.layout.action_dims or model.layout.n_actions))
        first[0] = 0 if samples.terminated.any() else samples.rewards.mean() / (1 - objective.gamma)
        return lambda states: np.tile(first, (len(states), 1))
    limit = 1 + 3 * config.overshoot if model.actions.continuous else np.inf

    def outputs(states: np.ndarray) -> np.ndarray:
        values, actor = np.split(previous.outputs(model.observations(states)), [1], axis=1)
        if not model.actions.continuous:
            actor -= actor.mean(axis=1, keepdims=True)
        return np.hstack([values.clip(objective.low, objective.high), actor.clip(-limit, limit)])

    return outputs


def _after_value_iteration(
    simulator: Simulator, outputs: Outputs, config: Config, rng: np.random.Generator
) -> Outputs:
    """The critic and the actor that value iteration reaches on the discretised model."""
    model, objective = simulator
    finite = Discretised.of(model, config.settings.max_states, rng)
    start, allowed = outputs(finite.states), finite.allowed
    options = np.tile(model.actions.grid, (len(start), 1, 1))
    if model.actions.continuous:  # With the grid's three levels alone, values would ripple.
        low, high = model.action_limits
        drawn = rng.uniform(low, high, (len(start), _DRAWN_ACTIONS, len(low)))
        options = np.hstack([options, start[:, None, 1:].clip(low, high), drawn])
        allowed = np.ones(options.shape[:2], bool)
    pairs = finite.states.repeat(options.shape[1], axis=0), np.concatenate(options)
    successors = finite.successors(*pairs).pessimistic(
        objective.pessimistic, config.novelty_penalty
    )
    values = start[:, 0].copy()
    successors.iterate_values(allowed, objective.gamma, values, 0.01 * objective.scale)
    q_values = successors.backup(values, objective.gamma).reshape(allowed.shape)
    if model.actions.continuous:
        actor = options[np.arange(len(options)), q_values.argmax(axis=1)]
    else:
        unsupported = model.support.unsupported(finite.states)
        actor = advantages(q_values, unsupported, config.planner(model.kind).soft_clip)
    return functools.partial(finite.interpolate, np.column_stack([values, actor]))
