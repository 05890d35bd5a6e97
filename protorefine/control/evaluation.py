"""The value of any policy in an estimated model."""

import warnings
from collections.abc import Callable

import numpy as np

from protorefine.control.finite import TOLERANCE
from protorefine.maths.refinement.layers import guarded_lspi
from protorefine.models.pessimism import Objective
from protorefine.models.successors import Successors
from protorefine.models.world_model import WorldModel

Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # observations and masks ↦ actions

NEGLIGIBLE = 1e-3  # A rollout stops once its discount has fallen below this.

_ROLLOUTS = 64  # In all, and at least one from each observation.
_MAX_STEPS = 5000
_TOLERATED_GAP = 0.05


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
    model: WorldModel,
    objective: Objective,
    act: Callable[[np.ndarray], np.ndarray],
    observations: np.ndarray,
) -> np.ndarray:
    """(n,) Monte Carlo estimates of the discounted return of `act`."""
    if not len(observations):
        return np.zeros(0)
    copies, rng = -(-_ROLLOUTS // len(observations)), np.random.default_rng(0)
    first = observations.repeat(copies, axis=0)
    returns, gap = simulated_returns(model, objective, lambda x, _: act(x), first, _MAX_STEPS, rng)
    _warn_of_gap(gap)
    return returns.reshape(-1, copies).mean(axis=1)


def finite_value(
    everywhere: Successors, first: Successors, objective: Objective, n_prototypes: int
) -> np.ndarray:
    """(n,) discounted returns, from the policy's steps at all S states and at n first ones.

    With one action in each state, the layers of `guarded_lspi` are LSTD alone, on features that
    are refined for this policy. An untried action is worth the pessimistic value.
    """

    def evaluate(paid: float, untried: float, tol: float) -> np.ndarray:
        chain, start = (
            part._replace(rewards=paid * part.rewards).ending_at(untried, part.novelty // 1)
            for part in (everywhere, first)
        )
        mdp = chain.mdp(np.ones((len(chain.rewards), 1), bool), objective.gamma)
        values = guarded_lspi(mdp, np.zeros(mdp.n_states), n_prototypes, tol).values
        return start.backup(values, objective.gamma)

    _warn_of_gap(evaluate(0.0, 1.0, TOLERANCE).mean())
    return evaluate(1.0, objective.pessimistic, TOLERANCE * objective.scale)


def _warn_of_gap(gap: float) -> None:
    if gap > _TOLERATED_GAP:
        warnings.warn(
            f"About {gap:.0%} of this policy's episodes reach an action that the data never shows "
            "there, so the estimate is pessimistic. Log more varied data.",
            stacklevel=6,
        )
