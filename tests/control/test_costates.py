"""Gradients without JAX, against finite differences and a linear-quadratic closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov
from scipy.special import expit
from squares import Squares

from protorefine.config import Planner
from protorefine.control.costates import return_gradients
from protorefine.control.policy import Features, FourierLayer, PrototypeLayer
from protorefine.control.rollouts import imagine
from protorefine.data.samples import Layout
from protorefine.models.pessimism import Objective, Simulator
from protorefine.models.world_model import Step, WorldModel

GAMMA = 0.9
A, B = np.array([[0.9, 0.3], [-0.2, 0.8]]), np.array([[0.1], [0.5]])
GAIN = np.array([[0.1, 0.2]])  # The actor u = -Kx is far from the best, so its gradients count.
METRIC = np.array([[2.0, 0.5], [-1.0, 1.0]])
CLOSED = A - B @ GAIN
COST = solve_discrete_lyapunov(GAMMA**0.5 * CLOSED.T, np.eye(2) + GAIN.T @ GAIN)  # V = -xᵀPx
EXACT = Planner(action_noise=0, state_nudge=1e-7, action_nudge=1e-7)


@pytest.mark.parametrize("fourier", [False, True])
def test_the_features_gradients_are_their_finite_differences(fourier):
    rng, features = np.random.default_rng(0), Features(np.eye(3))
    for width in (4, 9):
        projection, centres = rng.normal(size=(width, 5)), rng.normal(size=(5, 5))
        features = features.with_layer(
            FourierLayer(projection, centres[:0])
            if fourier
            else PrototypeLayer.around(projection, centres, 2.0, centres)
        )
    states, upstream = rng.normal(size=(20, 3)), rng.normal(size=(20, 14))
    rises = [features(states + step) - features(states - step) for step in 1e-6 * np.eye(3)]
    expected = (upstream * rises).sum(axis=2).T / 2e-6
    assert features.gradients(features(states), upstream) == pytest.approx(expected, abs=1e-6)


class Regulator(WorldModel):
    """x' = Ax + Bu, for a cost of |x|² + u²."""

    kind = "exact"

    def step(self, states, actions, rng=None):
        rewards = -(states**2).sum(axis=1) - actions[:, 0] ** 2
        return Step(states @ A.T + actions @ B.T, rewards, np.ones(len(states)))


class Fragile(Regulator):
    """The same, but it may end, depending on the state and the action."""

    def step(self, states, actions, rng=None):
        continuation = expit(2 + states[:, 0] - actions[:, 0])
        return super().step(states, actions)._replace(continuation=continuation)


def imagined(kind, critic, limit=9.0, **planner):
    """A model, rollouts of the actor and their gradients. The critic is `critic` times V."""
    layout = Layout(np.full(2, -9.0), np.full(2, 9.0), np.zeros(2, bool), False, action_dims=1)
    model = kind(layout, None, None, np.array([[-limit], [limit]]))
    simulator = Simulator(model, Objective(GAMMA, low=-1e3, high=1e3, pessimistic=-1e3, scale=1))
    projection = np.vstack([[0, 0], np.linalg.solve(METRIC, np.linalg.cholesky(COST))])
    features, weights = Features(METRIC, (Squares(projection),)), np.zeros((5, 2))
    weights[3:, 0], weights[1:3, 1:] = -critic, -np.linalg.solve(METRIC, GAIN.T)
    config, rng = replace(EXACT, **planner), np.random.default_rng(0)
    rollouts = imagine(simulator, features, weights, rng.normal(size=(12, 2)), config, rng)
    return model, rollouts, return_gradients(simulator, features, weights, rollouts, config, rng)


@pytest.mark.parametrize(
    ("critic", "decay", "horizon"), [(1, 0.0, 4), (1, 0.6, 4), (1, 1.0, 4), (0, 1.0, 80)]
)
def test_an_exact_critic_or_a_long_return_gives_the_gradient_of_q(critic, decay, horizon):
    _, rollouts, found = imagined(Regulator, critic, trace_decay=decay, horizon=horizon)
    # Q(x, u) = -|x|² - u² - γ x'ᵀPx'.
    expected = -2 * rollouts.actions - 2 * GAMMA * rollouts.states[1:] @ COST @ B
    assert found[:4] == pytest.approx(expected[:4], abs=1e-4)


def test_terminations_and_saturated_actions_enter_the_gradient_as_they_do_the_return():
    model, rollouts, found = imagined(Fragile, 0.5, limit=0.15, trace_decay=0.7, horizon=5)
    assert 0.2 < (np.abs(rollouts.actions) == 0.15).mean() < 0.8

    def paid(states, actions, steps):
        reached, rewards, continuation, _ = model.step(states, actions)
        future = -0.5 * (reached @ COST * reached).sum(axis=1)
        if steps > 1:
            later = paid(reached, (-reached @ GAIN.T).clip(-0.15, 0.15), steps - 1)
            future = 0.3 * future + 0.7 * later
        return rewards + GAMMA * continuation * future

    for time, actions in enumerate(rollouts.actions):
        up, down = (paid(rollouts.states[time], actions + x, 5 - time) for x in (1e-6, -1e-6))
        assert found[time, :, 0] == pytest.approx((up - down) / 2e-6, abs=1e-4)
