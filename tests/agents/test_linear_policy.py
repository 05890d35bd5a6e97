"""The linear policy is what acts, and the lookahead is an option on top."""

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Corridor, Counting, Sampled
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy.spatial.distance import cdist

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.logging.training_log import TrainingLog

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LOPSIDED = Box(np.float32([-1, 10]), np.float32([4, 11]))


class Weighted:
    """A Pendulum controller made of nothing but features and weights."""

    def __init__(self, features, weights):
        self.features, self.weights = features, weights

    def predict(self, observation, *_, **__):
        return (self.features(observation) @ self.weights).clip(-2, 2), None


@pytest.fixture(scope="module")
def pendulum():
    return PrototypeLSPI("Pendulum-v1", seed=0).learn(600)


def reloaded(agent, folder, **changes):
    agent.save(folder / "agent")
    return PrototypeLSPI.load(folder / "agent", **changes)


def test_the_prototypes_weights_swing_the_pendulum_up(pendulum):
    policy = pendulum.linear_policy()
    without = policy.action_weights
    without[-sum(map(len, policy.prototypes)) :] = 0
    whole, ruined = (
        run_episodes(Weighted(policy.features, weights), gym.make("Pendulum-v1"), range(10))
        for weights in (policy.action_weights, without)
    )
    # The best policy scores about -150 and a random one about -1200.
    assert whole.returns.mean() > -300 and ruined.returns.mean() < -800


def test_each_prototypes_feature_peaks_at_it(pendulum):
    policy = pendulum.linear_policy()
    prototypes = np.vstack(policy.prototypes)
    features = policy.features(prototypes)
    assert len(policy.prototypes) == pendulum.last_fit.layers
    assert np.array_equal(features, pendulum.features(prototypes))
    assert features[:, -len(prototypes) :].diagonal() == pytest.approx(1, abs=1e-4)
    assert features[:, -len(prototypes) :].max() < 1 + 1e-6


@pytest.mark.parametrize(
    ("space", "kind"), [(Box(-1, 1, (2,)), "kernel"), (Discrete(40), "counts")]
)
def test_the_weights_give_box_actions_in_their_own_units(space, kind):
    agent = PrototypeLSPI(Sampled(space, LOPSIDED), seed=0, lookahead=0).learn(90)
    policy, seen = agent.linear_policy(), agent.transitions().observations
    actions = (policy.features(seen) @ policy.action_weights).clip(LOPSIDED.low, LOPSIDED.high)
    assert agent.model_kind == kind and (np.ptp(actions, axis=0) > 0.1).all()
    assert policy.predict(seen)[0] == pytest.approx(actions, abs=1e-5)
    assert np.array_equal(agent.predict(seen)[0], policy.predict(seen)[0])
    assert policy.predict(seen[0])[0] in LOPSIDED


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        (Counting(masked=True), "kernel"),
        (Corridor(), "counts"),
        (Sampled(Discrete(6), MultiDiscrete([2, 2])), "counts"),
    ],
)
def test_the_weights_give_the_values_of_finite_actions(env, kind):
    agent = PrototypeLSPI(env, seed=0, lookahead=0).learn(90)
    policy, seen, grid = agent.linear_policy(), agent.transitions().observations, agent.action_grid
    q_values = policy.features(seen) @ policy.action_weights
    assert agent.model_kind == kind
    # Beyond counts, `q_values` first takes steps in the model, which the weights cannot.
    known, tolerance = np.where(q_values < -1e38, -np.inf, q_values), 0.1 * (kind == "kernel")
    assert known == pytest.approx(agent.q_values(seen), rel=tolerance)
    assert np.array_equal(
        q_values.argsort(kind="stable"), agent.q_values(seen).argsort(kind="stable")
    )
    assert np.array_equal(policy.predict(seen)[0], grid[q_values.argmax(axis=1)])
    if grid.ndim == 1:
        masks = np.arange(len(grid)) != q_values.argmax(axis=1)[:, None]
        second = grid[np.where(masks, q_values, -np.inf).argmax(axis=1)]
        for player in (policy, agent):
            assert np.array_equal(player.predict(seen, action_masks=masks)[0], second)


def test_the_value_weights_on_counts_worked_by_hand():
    policy = PrototypeLSPI(Corridor(), gamma=0.5, seed=0).learn(99).linear_policy()
    values = policy.features(range(4)) @ policy.value_weights
    assert values == pytest.approx([-1.875, -1.75, -1.5, -1], abs=0.02)


def test_a_linear_policy_needs_a_fit_and_then_stays_as_it_was():
    agent = PrototypeLSPI("Pendulum-v1", seed=0)
    with pytest.raises(ValueError, match="no policy yet"):
        agent.linear_policy()
    policy, seen = agent.learn(50).linear_policy(), agent.transitions().observations
    actions = policy.predict(seen)[0]
    for handed in (policy.action_weights, policy.value_weights, policy.prototypes[0]):
        handed[:] = 0
    assert np.array_equal(agent.linear_policy().predict(seen)[0], actions)
    assert not np.array_equal(agent.learn(30).linear_policy().predict(seen)[0], actions)
    assert np.array_equal(policy.predict(seen)[0], actions) and policy.value_weights.any()


def test_the_lookahead_changes_what_predict_does_and_not_what_was_learned(pendulum, tmp_path):
    seen = pendulum.transitions().observations[::20]
    agents = [reloaded(pendulum, tmp_path, lookahead=depth) for depth in (0, 1, 8)]
    alone, near, far = (agent.predict(seen)[0] for agent in agents)
    assert np.array_equal(alone, pendulum.linear_policy().predict(seen)[0])
    assert not np.allclose(alone, near) and not np.allclose(near, far)
    assert all(agent.last_fit == pendulum.last_fit for agent in agents)
    assert reloaded(agents[2], tmp_path).settings.lookahead == 8


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("steps", [0, 60])
def test_given_actions_have_the_values_of_their_columns(env_id, steps):
    agent, env = PrototypeLSPI(env_id, seed=0).learn(steps), gym.make(env_id)
    seen = np.array([env.reset(seed=seed)[0] for seed in range(6)])
    columns = np.arange(6) % len(agent.action_grid)
    actions, expected = agent.action_grid[columns], agent.q_values(seen)[np.arange(6), columns]
    assert agent.q_values(seen, actions=actions) == pytest.approx(expected, rel=1e-5)
    one = agent.q_values(seen[1], actions=actions[1])
    assert np.shape(one) == () and one == pytest.approx(expected[1], rel=1e-5)
    assert agent.q_values(seen[:0], actions=actions[:0]).shape == (0,)
    assert len(agent.predict(seen[:0])[0]) == 0


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0.0]], "1 actions for 2 observations"),
        ([[0.0], [2.5]], "index 1 is 2.5"),
        ([[0.0], [np.nan]], "index 1 is nan"),
        ([[0.0, 0], [0, 0]], "shape"),
    ],
)
def test_wrong_actions_are_named(pendulum, actions, message):
    with pytest.raises(ValueError, match=message):
        pendulum.q_values(np.zeros((2, 3)), actions=actions)


def test_an_action_may_have_32_axes_and_no_more():
    env = Sampled(Box(-1, 1, (2,)), Box(0, 1, (32,)))
    agent = PrototypeLSPI(env, model="kernel", seed=0).learn(40)
    action = agent.predict(np.zeros(2))[0]
    assert action in env.action_space and np.isfinite(agent.q_values(np.zeros(2), actions=action))
    with pytest.raises(ValueError, match="actions=actions"):
        agent.q_values(np.zeros(2))
    with pytest.raises(ValueError, match="33 parts"):
        PrototypeLSPI(Sampled(Box(-1, 1, (2,)), Box(0, 1, (33,))))


def test_the_pictures_show_the_features_and_values_that_act(tmp_path, monkeypatch):
    views = []
    monkeypatch.setattr(TrainingLog, "fit", lambda _, numbers, view, *rest: views.append(view))
    agent = PrototypeLSPI("Pendulum-v1", seed=0, tensorboard_log=tmp_path).learn(100)
    policy, view = agent.linear_policy(), views[-1]
    features = policy.features(view.observations)
    assert np.allclose(view.values, features @ policy.value_weights, rtol=1e-3)
    assert cdist(view.features.T, features.T).min(axis=1).max() < 1e-3
