"""The critic and the actor in an exact linear-quadratic model, against the Riccati equation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from squares import Squares

from protorefine.config import Planner
from protorefine.control.policy import Features, PrototypeLayer
from protorefine.control.policy_iteration import iterate_policy
from protorefine.data.samples import Layout
from protorefine.models.pessimism import Objective, Simulator
from protorefine.models.world_model import Step, WorldModel

GAMMA, NOISE = 0.9, 0.15
COST = solve_discrete_are(GAMMA**0.5, GAMMA**0.5 / 2, 1, 1).item()
GAIN = GAMMA * COST / 2 / (1 + GAMMA * COST / 4)


class Regulator(WorldModel):
    """x' = x + u / 2, for a cost of x² + u²."""

    kind = "exact"

    def step(self, states, actions, rng=None):
        rewards = -(states**2 + actions**2)[:, 0]
        return Step(states + actions / 2, rewards, np.ones(len(states)))


def solved(features, seed):
    """The value and the action at 17 states, starting from weights of 0."""
    layout = Layout(np.full(1, -2.0), np.full(1, 2.0), np.zeros(1, bool), False, action_dims=1)
    model = Regulator(layout, None, None, np.array([[-1.0], [1.0]]))
    # Short steps, and no pull toward 0, leave the fixed point unbiased.
    config = Planner(
        horizon=8, action_noise=NOISE, continued_starts=0, actor_step=0.05, action_decay=0
    )
    config = replace(config, metric_steps=0)  # The features stay as they are given.
    simulator = Simulator(model, Objective(GAMMA, low=-50, high=0, pessimistic=-50, scale=2.5))
    states = np.linspace(-0.8, 0.8, 17)
    phi = features(states[:, None])

    def starts(count, rng):
        return rng.uniform(-1, 1, (count, 1))

    zeros, rng = np.zeros((phi.shape[1], 2)), np.random.default_rng(seed)
    weights = iterate_policy(simulator, features, zeros, starts, 60, 200, config, rng).weights
    return states, *(phi @ weights).T


CENTRES = np.linspace(-1.2, 1.2, 7)[:, None]
LAYERS = {
    "square": Squares(np.array([[0.0], [1.0]])),
    "prototypes": PrototypeLayer.around(np.array([[0.0], [1.0]]), CENTRES, 1.0, CENTRES),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layer", LAYERS)
def test_the_critic_finds_the_riccati_value_and_the_actor_its_gain(layer, seed):
    states, values, actions = solved(Features(np.eye(1), (LAYERS[layer],)), seed)
    # Noise on u costs σ² itself at every step, and γ P σ² / 4 through the next state.
    constant = NOISE**2 * (1 + GAMMA * COST / 4) / (1 - GAMMA)
    assert values == pytest.approx(-COST * states**2 - constant, abs=0.05)
    assert actions == pytest.approx(-GAIN * states, abs=0.05)
