"""From a continuous model to a linear policy: refine the features, then iterate on them."""

import functools

import numpy as np

from protorefine.control.linear import Linear
from protorefine.control.myopic import searched_actor
from protorefine.control.policy import RolloutPolicy
from protorefine.control.policy_iteration import advantages, iterate_policy
from protorefine.control.protocols import Outcome, Request
from protorefine.control.refinement import Outputs, refine
from protorefine.control.rollouts import Bounds, Simulator
from protorefine.control.starts import Starts
from protorefine.control.tuning import TUNING, Tuning
from protorefine.data.samples import Samples
from protorefine.maths.linear.returns import regress
from protorefine.models.actions import best_allowed
from protorefine.models.continuous import ContinuousModel
from protorefine.models.discretised import Discretised, state_count

_POOL_PER_FEATURE = 10
_MAX_DISCRETISED = 3  # dimensions; in more, spreading a step hides the gaps between actions
_DRAWN_ACTIONS = 2  # for each of its states
_MAX_IMAGINED = 200  # steps for one observation, unless the user sets `lookahead`


def plan(
    model: ContinuousModel,
    samples: Samples,
    request: Request,
    previous: RolloutPolicy | None,
    rng: np.random.Generator,
) -> tuple[RolloutPolicy, Outcome]:
    tuning, informed = tuned(model, samples), not samples.uninformative(model.layout)
    simulator = Simulator(model, Bounds.of(samples, model.gamma, model.forfeit), tuning)
    starts = Starts(model, samples, tuning, rng)

    known = _carried(simulator, samples, previous)
    if informed and model.metric.shape[1] <= _MAX_DISCRETISED:
        known = _swept(simulator, known, request.max_states, rng)

    count = tuning.features(len(samples), request.n_prototypes)
    pool = simulator.visited(known, starts, max(_POOL_PER_FEATURE * count, 600), rng)
    features, radius = refine(model, pool, known, request, count, tuning, rng)
    weights = regress(table := features(pool), known(pool))

    rounds, rollouts = tuning.effort(len(samples))
    rounds = rounds if informed else 2  # there is nothing to learn yet but what actions cost
    solved = iterate_policy(simulator, features, weights, starts, rounds, rollouts, rng)

    weights = solved.weights
    if not model.actions.continuous:
        weights = from_best(weights, table, model.support.allowed(pool))
    linear = Linear(model.coordinates, features, weights, model.actions)
    # Only the model knows exactly where an action lacks data, so it is then always asked.
    depth = max(
        min(tuning.lookahead, _MAX_IMAGINED // len(model.actions)), model.support.restricted
    )
    searchable = informed and model.actions.continuous and not model.differentiable
    if searchable and (searched := searched_actor(model, linear, samples, pool)):
        linear, depth = searched, 0
    policy = RolloutPolicy(model, linear, simulator.bounds, request, int(depth), tuning.reach)
    sizes = policy.n_states, sum(map(len, linear.prototypes)), len(linear.prototypes)
    return policy, Outcome(*sizes, solved.converged, radius, solved.residual, 0.0)


def tuned(model: ContinuousModel, samples: Samples) -> Tuning:
    """For this kind of model, so many samples, and the strength of continuous actions."""
    tuning = TUNING[model.kind].at(len(samples))
    if not model.actions.continuous or np.isinf(tuning.authority):
        return tuning
    some = samples[:: 1 + len(samples) // 200]
    actions = model.actions.around(some.actions, tuning.probe)
    points = model.coordinates(some.observations).repeat(actions.shape[1], axis=0)
    reached = model.forecast(points, np.concatenate(actions)).next_points @ model.metric
    moves, pushes = (
        np.linalg.norm(np.subtract(*np.split(part, 2, axis=1)), axis=2)
        for part in (reached.reshape(*actions.shape[:2], -1), actions)
    )
    return tuning.gentler(float(np.median(moves / np.maximum(pushes, 1e-9))))


def from_best(weights: np.ndarray, table: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Advantages over the best action, not over the mean one, so that V plus each is its Q."""
    gaps = table @ weights[:, 1:]
    best = np.take_along_axis(gaps, best_allowed(gaps, allowed)[:, None], axis=1)
    return np.hstack([weights[:, :1], weights[:, 1:] - regress(table, best)])


def _carried(simulator: Simulator, samples: Samples, previous: RolloutPolicy | None) -> Outputs:
    """The previous critic and actor, as a function of the new model's points."""
    model, (least, most, _), tuning = simulator
    if previous is None:
        first = np.zeros(1 + (model.layout.action_dims or model.layout.n_actions))
        first[0] = 0 if samples.terminated.any() else samples.rewards.mean() / (1 - model.gamma)
        return lambda points: np.tile(first, (len(points), 1))
    reach = 1 + 3 * tuning.overshoot if model.actions.continuous else np.inf
    weights = previous.unaveraged.linear.weights

    def outputs(points: np.ndarray) -> np.ndarray:
        found = previous.features(model.observations(points)) @ weights
        if not model.actions.continuous:
            found[:, 1:] -= found[:, 1:].mean(axis=1, keepdims=True)
        return np.hstack([found[:, :1].clip(least, most), found[:, 1:].clip(-reach, reach)])

    return outputs


def _swept(simulator: Simulator, known: Outputs, most: int, rng: np.random.Generator) -> Outputs:
    """The same after value iteration on the discretised model.

    Rollouts improve a policy only locally, and would keep to a route that a better one avoids.
    """
    model, scales = simulator.model, simulator.bounds.scales(simulator.model.gamma)
    finite = Discretised.of(model, state_count(model, most), rng)
    outputs, allowed = known(finite.points), finite.allowed
    options = np.tile(model.actions.grid, (len(outputs), 1, 1))
    if model.actions.continuous:  # with three levels alone, values would ripple at a step's length
        own = outputs[:, None, 1:].clip(*model.action_limits)
        low, high = model.action_limits
        drawn = rng.uniform(low, high, (len(own), _DRAWN_ACTIONS, len(low)))
        options = np.hstack([options, own, drawn])
        allowed = np.ones(options.shape[:2], bool)
    steps = finite.steps_of(finite.points.repeat(options.shape[1], axis=0), np.concatenate(options))
    values, steps = outputs[:, 0].copy(), scales.pessimistic(steps)
    steps.sweep(allowed, model.gamma, values, 0.01 * scales.scale)
    q_values = steps.backup(values, model.gamma).reshape(allowed.shape)
    if model.actions.continuous:
        wishes = options[np.arange(len(options)), q_values.argmax(axis=1)]
    else:
        wishes = advantages(q_values, model.support.unsupported(finite.points))
    return functools.partial(finite.interpolate, np.column_stack([values, wishes]))
