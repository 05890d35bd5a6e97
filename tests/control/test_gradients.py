"""The gradients of finite actions under JAX, against action values in closed form."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest

from protorefine.config import Planner
from protorefine.control.gradients import imagine_with_gradients
from protorefine.data.samples import Layout
from protorefine.models.actions import Actions
from protorefine.models.pessimism import Objective, Simulator
from protorefine.models.world_model import Step

GAMMA, SLOPE = 0.9, 2.0


class Table(NamedTuple):
    """Each action has its own move, reward and chance to go on, and all have the same noise."""

    effects: Any  # (A, 3)

    def draw_noise(self, count, rng):
        return (rng.normal(size=(count, 1)),)

    def sample(self, states, encodings, noise):
        taken = encodings / 2**0.5 + 1 / len(self.effects)
        effects = (3 * taken**2 - 2 * taken**3) @ self.effects  # It is flat at every action.
        return Step(states + effects[:, :1] + noise[0], effects[:, 1], effects[:, 2], 0.0)


class Identity(NamedTuple):
    def __call__(self, states):
        return states


def imagined(effects, horizon, trace_decay=1.0, temperature=1.0):
    """Rollouts and gradients under the critic V(x) = 2 x, with an actor that depends on x."""
    count, rng = len(effects), np.random.default_rng(0)
    layout = Layout(np.full(1, -9.0), np.full(1, 9.0), np.zeros(1, bool), False, n_actions=count)
    model = SimpleNamespace(actions=Actions(layout), differentiable=Table(effects))
    simulator = Simulator(model, Objective(GAMMA, low=-99, high=99, pessimistic=-99, scale=1))
    weights, states = np.append(SLOPE, rng.normal(size=count))[None], rng.normal(size=(20, 1))
    config = Planner(horizon=horizon, trace_decay=trace_decay, temperature=temperature)
    return imagine_with_gradients(simulator, Identity(), weights, states, config, rng)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("varied", [[0, 1], [1, 2]])
def test_actions_get_their_advantages_where_the_models_slope_is_zero(count, varied):
    """They are of first order, so exact if either the move or the chance to go on is shared."""
    effects = np.tile([0.3, 1.0, 0.8], (count, 1))
    effects[:, varied] = np.random.default_rng(1).random((count, 2))
    rollouts, found = imagined(effects, horizon=1)
    drawn, (moves, rewards, continuation) = rollouts.actions[0].argmax(axis=1), effects.T
    reached = rollouts.states[1] + moves - moves[drawn, None]
    values = rewards + GAMMA * continuation * SLOPE * reached
    own = np.take_along_axis(values, drawn[:, None], axis=1)
    assert found[0] == pytest.approx(values - own, abs=1e-4)


def test_a_move_is_valued_along_the_rollout_with_the_later_actions_held():
    effects = np.column_stack([np.random.default_rng(1).random((3, 2)), np.ones(3)])
    rollouts, found = imagined(effects, horizon=4, trace_decay=0.5)
    drawn, (moves, rewards, _) = rollouts.actions.argmax(axis=2), effects.T
    assert len(np.unique(drawn)) == 3
    for step in range(4):
        ends = np.arange(1, 5 - step)  # The λ-return averages the returns that end at each step.
        weights = 0.5 ** np.minimum(ends, ends[-1] - 1)
        values = rewards + weights @ GAMMA**ends * SLOPE * moves
        assert found[step] == pytest.approx(values - values[drawn[step], None], abs=1e-4)


def test_at_a_low_temperature_rollouts_take_the_actors_best_action():
    rollouts, _ = imagined(np.full((4, 3), 0.5), horizon=3, temperature=1e-6)
    best = rollouts.outputs[:-1, :, 1:].argmax(axis=2)
    assert len(np.unique(best)) > 1
    assert (rollouts.actions.argmax(axis=2) == best).all()
