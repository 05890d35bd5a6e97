"""Whether one policy does worse than another, by paired rollouts in a model."""

import numpy as np

from protorefine.config import Handover
from protorefine.control.policy import Outputs
from protorefine.control.rollouts import Starts
from protorefine.models.actions import best_allowed
from protorefine.models.pessimism import Simulator


def paired_losses(
    simulator: Simulator,
    first: Outputs,
    second: Outputs,
    starts: Starts,
    config: Handover,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n,) what the first loses, from the same states and with the same random numbers."""
    states, seed = starts(config.rollouts, rng), int(rng.integers(2**63))
    steps = min(round(config.horizons / (1 - simulator.objective.gamma)), config.max_steps)
    own, other = (_returns(simulator, each, states, steps, seed) for each in (first, second))
    return other - own


def clearly_loses(losses: np.ndarray, config: Handover) -> bool:
    return bool(losses.mean() > config.standard_errors * losses.std() / np.sqrt(len(losses)))


def _returns(
    simulator: Simulator, outputs: Outputs, states: np.ndarray, steps: int, seed: int
) -> np.ndarray:
    """(n,) discounted, with the planner's penalties. No critic enters, as each flatters its own."""
    model, rng, unknown = simulator.model, np.random.default_rng(seed), np.full(len(states), np.inf)
    returns, weights = np.zeros(len(states)), np.ones(len(states))
    for _ in range(steps):
        actions = outputs(states)[:, 1:]
        if model.actions.continuous:
            actions = model.actions.applied(actions)
        else:
            actions = model.actions.grid[best_allowed(actions, model.support.allowed(states))]
        states, rewards, discounts = simulator.sample(states, actions, unknown, rng)
        returns, weights = returns + weights * rewards, weights * discounts
        if weights.max() < 1e-3:
            break
    return returns
