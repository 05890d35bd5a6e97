"""The value of any policy in an estimated model."""

from collections.abc import Callable

import numpy as np

from protorefine.config import Values
from protorefine.control.coverage import (
    CAUSES,
    UNSEEN,
    UNTRIED,
    UNTRIED_THERE,
    Coverage,
    require_covered,
)
from protorefine.control.finite import TOLERANCE
from protorefine.maths.refinement.layers import guarded_lspi
from protorefine.models.pessimism import Objective
from protorefine.models.successors import Successors
from protorefine.models.world_model import WorldModel

Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # observations and masks ↦ actions

NEGLIGIBLE = 1e-3  # A rollout stops once its discount has fallen below this.

_ROLLOUTS = 64  # In all, and at least one from each observation.
_MAX_STEPS = 5000
_CHECKS = 32  # Coverage is checked at each of this many first steps, and then ever more seldom.


def simulated_returns(
    model: WorldModel,
    objective: Objective,
    act: Act,
    observations: np.ndarray,
    length: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """(n,) discounted returns of one rollout each, and the share that reach an untried action.

    Such an action ends its rollout at the pessimistic value. There is no other penalty.
    """
    states, untried = model.normaliser(observations), model.support.untried
    returns, weights, gap = np.zeros(len(states)), np.ones(len(states)), 0.0
    for _ in range(length):
        masks = model.support.allowed(states) if model.support.masks.size else None
        actions = act(model.observations(states), masks)
        if untried.any():
            lost = weights * untried[model.actions.cells(actions)]
            returns += lost * objective.pessimistic
            gap, weights = gap + lost.mean(), weights - lost
        step = model.step(states, actions, rng)
        returns += weights * step.rewards
        states, weights = step.next_states, weights * objective.gamma * step.continuation
        if weights.max() < NEGLIGIBLE:
            break
    return returns, gap


def simulated_value(
    coverage: Coverage,
    gamma: float,
    act: Callable[[np.ndarray], np.ndarray],
    observations: np.ndarray,
) -> np.ndarray:
    """(n,) Monte Carlo estimates of the discounted return of `act`, or else `NotCovered`.

    After an untried action or an unseen start, nothing that follows is known. The model's noise
    carries a state past the samples now and then, so otherwise only the time spent there counts.
    """
    if not len(observations):
        return np.zeros(0)
    model, rng = coverage.model, np.random.default_rng(0)
    if model.unread.any():
        seen = model.observations(model.support.states[:_ROLLOUTS])
        if not np.allclose(act(seen), act(np.where(model.unread, seen[::-1], seen))):
            raise ValueError(
                "This policy is random, or reads values of a wide observation that the model "
                "leaves out. To value it, give the setting 'network.columns.wide_above': 0."
            )
    copies = -(-_ROLLOUTS // len(observations))
    states = model.normaliser(observations).repeat(copies, axis=0)
    lost = np.zeros((len(states), len(CAUSES)), bool)
    lost[:, UNSEEN] = coverage.unseen_starts(observations).repeat(copies)
    (returns, total), weights = np.zeros((2, len(states))), np.ones(len(states))
    gaps, astray = np.zeros(lost.shape), np.zeros_like(lost)
    for time in range(_MAX_STEPS):
        actions = act(model.observations(states))
        lost[:, UNTRIED] |= coverage.untried(actions) & ~lost[:, UNSEEN]
        if (
            time % (1 << (time // _CHECKS).bit_length()) == 0
        ):  # Searching the samples costs more than a step.
            astray[:, UNSEEN] = unseen = coverage.unseen(states)
            astray[:, UNTRIED_THERE] = coverage.untried_there(states, actions) & ~unseen
        gaps += weights[:, None] * np.where(lost.any(axis=1, keepdims=True), lost, astray)
        step = model.step(states, actions, rng)
        returns, total = returns + weights * step.rewards, total + weights
        states, weights = step.next_states, weights * gamma * step.continuation
        if weights.max() < NEGLIGIBLE:
            break
    returns, total, gaps = (
        part.reshape(len(observations), copies, -1).mean(axis=1) for part in (returns, total, gaps)
    )
    require_covered(gaps / total, coverage.config)
    return returns[:, 0]


def chain_values(chain: Successors, objective: Objective) -> tuple[np.ndarray, np.ndarray]:
    """(S,) discounted returns of a policy from its step in each state, and (S,) gaps.

    A gap is the discounted probability of reaching an untried action. What follows one is taken
    to be worth the mean value of the states that lead there. With one action in each state, the
    layers of `guarded_lspi` are LSTD alone, on Krylov features.
    """

    def evaluate(paid: float, unknown: float, tol: float) -> np.ndarray:
        ended = chain._replace(rewards=paid * chain.rewards).ending_at(unknown, untried)
        mdp = ended.mdp(np.ones((len(untried), 1), bool), objective.gamma)
        return guarded_lspi(mdp, np.zeros(mdp.n_states), 0, tol).values[:-1]

    untried = chain.novelty // 1
    known = evaluate(1.0, 0.0, TOLERANCE * objective.scale)
    gaps = evaluate(0.0, 1.0, TOLERANCE * (1 - objective.gamma)) if untried.any() else untried
    return known + gaps * (gaps @ known) / max(gaps @ (1 - gaps), TOLERANCE), gaps


def finite_value(
    everywhere: Successors,
    first: Successors,
    objective: Objective,
    config: Values,
    unseen: np.ndarray | bool = False,
) -> np.ndarray:
    """(n,) discounted returns, from the policy's steps at all S states and at n first ones.

    It raises `NotCovered` if too many of those are `unseen`, or lead to an untried action.
    """
    values, gaps = chain_values(everywhere, objective)
    untried = first.novelty // 1
    reaching = first._replace(rewards=0 * first.rewards).ending_at(1.0, untried)
    found = np.zeros((len(untried), len(CAUSES)))
    found[:, UNSEEN] = unseen
    found[:, UNTRIED_THERE] = reaching.backup(gaps, objective.gamma) * (1 - found[:, UNSEEN])
    require_covered(found, config)
    return first.backup(values, objective.gamma)
