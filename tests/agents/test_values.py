"""Every value that a user sees is a discounted return, or else says that it is unknown."""

import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.diagnosis.forecasts import held_out_scores
from protorefine.control.values import RolloutValues, in_order_of
from protorefine.models.pessimism import Objective

LINE, PUSH = Box(-np.inf, np.inf, (1,), float), Box(-1, 1, (1,), float)
GAMMA = 0.9


def fitted(spaces, before, actions, rewards, after, ended=False, **settings):
    ended = np.broadcast_to(ended, len(rewards))
    options = {"seed": 0, "gamma": GAMMA, "offline.guard": False} | settings
    agent = PrototypeLSPI(observation_space=spaces[0], action_space=spaces[1], **options)
    return agent.fit(Transitions(before, actions, rewards, after, ended))


def annuity(steps, gamma=GAMMA):
    return (1 - gamma**steps) / (1 - gamma)


def lag(places, actions):
    """A log of x ← 0.8 x + a, which pays -x²."""
    after = 0.8 * places + actions
    return fitted((LINE, PUSH), places, actions, -(after[:, 0] ** 2), after, model="kernel")


def lag_value(place, gain):
    """Of the action -gain × x."""
    square = (0.8 - gain) ** 2
    return -(place**2) * square / (1 - GAMMA * square)


@pytest.fixture(scope="module")
def narrow():
    rng = np.random.default_rng(0)
    return lag(rng.uniform(-1, 1, (400, 1)), rng.uniform(-0.2, 0.2, (400, 1)))


@pytest.fixture(scope="module")
def conveyor():
    """A belt moves by 0.1 until it ends at 1. Action 0 pays 1, action 1 pays 0.5, and action 2 is
    never tried. Plans charge 72 for the end."""
    rng = np.random.default_rng(0)
    places, actions = rng.uniform(0, 1, (500, 1)), rng.integers(2, size=500)
    log = places, actions, 1 - actions / 2, places + 0.1, places[:, 0] > 0.9
    penalty = {"kernel.planner.termination_penalty": 16.0, "model": "kernel"}
    penalty["kernel.planner.penalty_share"] = 100.0
    agent = fitted((LINE, Discrete(3)), *log, **penalty)
    assert agent._learner.state.fit.plan.objective.termination_penalty > 50
    return agent


BELT, LEFT = np.arange(0.05, 1, 0.1)[:, None], annuity(np.arange(10, 0, -1))


def test_the_termination_penalty_is_in_no_value(conveyor):
    q_values, policy = conveyor.q_values(BELT), conveyor.linear_policy()
    assert q_values[:, 0] == pytest.approx(LEFT, abs=0.2)
    assert q_values[:, 1] == pytest.approx(LEFT - 0.5, abs=0.2)
    assert conveyor.explain(BELT[-1]).q_values[:2] == pytest.approx([1, 0.5], abs=0.2)
    assert policy.features(BELT) @ policy.value_weights == pytest.approx(LEFT, abs=0.4)
    linear = policy.features(BELT) @ policy.action_weights
    assert linear[:, :2] == pytest.approx(q_values[:, :2], abs=0.5)
    assert np.array_equal(linear.argmax(axis=1), policy.predict(BELT)[0])
    model = conveyor.fitted_model
    steps = np.ceil(10 * (1 - model.observations[:, 0])).clip(1)
    assert np.abs(model.values[:-1] - annuity(steps)).mean() < 0.25
    assert model.mdp.rewards.min() > -0.1


def test_the_logged_curves_are_returns(conveyor):
    samples = conveyor._learner.buffer.samples
    truth = annuity(np.ceil(10 * (1 - samples.observations))) - samples.actions / 2
    scores = held_out_scores(conveyor._learner.controller, samples, GAMMA)
    assert scores["predicted_return"] == pytest.approx(truth.mean(), rel=0.03)
    assert scores["realised_return"] == pytest.approx(truth.mean(), rel=0.03)


def test_an_untried_finite_action_has_no_value(conveyor):
    policy = conveyor.linear_policy()
    assert (conveyor.q_values(BELT)[:, 2] == -np.inf).all()
    assert (policy.features(BELT) @ policy.action_weights[:, 2] < -1e38).all()
    with pytest.raises(ValueError, match="Never tried in any state: action 2"):
        conveyor.policy_value(lambda x: 2 if x[0] > 0.5 else 0, BELT[0])
    assert conveyor.policy_value(lambda _: 1, BELT) == pytest.approx(LEFT / 2, abs=0.15)


def test_a_far_goal_costs_the_steps_to_it():
    class Slider(gym.Env):
        observation_space = Dict(achieved_goal=PUSH, desired_goal=PUSH)
        action_space = PUSH

        def compute_reward(self, achieved_goal, desired_goal, info):
            return -1.0 * (np.abs(achieved_goal - desired_goal)[..., 0] > 0.1)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place, self.goal = self.np_random.uniform(-1, 1, (2, 1))
            return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

        def step(self, action):
            self.place = np.clip(self.place + 0.1 * action, -1, 1)
            seen = {"achieved_goal": self.place, "desired_goal": self.goal}
            return seen, self.compute_reward(**seen, info={}), False, False, {}

    agent = PrototypeLSPI(gym.wrappers.TimeLimit(Slider(), 20), seed=0).learn(300)
    far, policy = {"achieved_goal": [-0.75], "desired_goal": [0.8]}, agent.linear_policy()
    truth = -annuity(14, 0.99)  # The fifteenth step arrives.
    assert agent.q_values(far).max() == pytest.approx(truth, rel=0.15)
    assert policy.features(far) @ policy.value_weights == pytest.approx(truth, rel=0.15)


def test_values_hold_what_the_environments_noise_costs_and_no_other_noise():
    # The action sets the next place but for noise, so each step costs the noise's variance.
    rng = np.random.default_rng(0)
    places, actions = rng.uniform(-1, 1, (2, 800, 1))
    after = 0.5 * actions + rng.normal(0, 0.2, (800, 1))
    agent = fitted((LINE, PUSH), places, actions, -(places[:, 0] ** 2), after, model="kernel")
    pushes = np.array([[-0.8], [0.0], [0.8]])
    truth = -GAMMA * ((pushes[:, 0] / 2) ** 2 + 0.04 / (1 - GAMMA))
    assert agent.q_values(0 * pushes, actions=pushes) == pytest.approx(truth, abs=0.08)


def test_a_policy_within_the_logged_actions_gets_its_value(narrow):
    found = narrow.policy_value(lambda x: -0.2 * x, [[0.9], [-0.5]])
    assert found == pytest.approx(lag_value(np.array([0.9, -0.5]), 0.2), abs=0.03)


def test_actions_outside_the_logged_range_are_refused_by_that_range(narrow):
    with pytest.raises(ValueError, match=r"actions range from -0\.(2|19\d) to 0\.(2|19\d)\."):
        narrow.policy_value(lambda _: [1.0], [0.0])
    inside, outside = narrow.q_values([[0.0], [0.0]], actions=[[0.1], [1.0]])
    assert -0.1 < inside < 0.01 and outside == -np.inf


def test_unseen_states_are_refused():
    rng = np.random.default_rng(0)
    agent = lag(rng.uniform(-1, 1, (300, 1)), rng.uniform(-1, 1, (300, 1)))
    with pytest.raises(ValueError, match="states unlike"):
        agent.policy_value(lambda _: [0.8], [0.0])  # It settles at 4.
    with pytest.raises(ValueError, match="states unlike"):
        agent.policy_value(lambda _: [0.4], [0.0])  # It leaves the samples only after some steps.
    with pytest.raises(ValueError, match=r"index 1 .* states unlike"):
        agent.policy_value(lambda _: [0.0], [[0.5], [3.0]])


def test_a_change_in_what_never_varied_is_refused():
    rng = np.random.default_rng(0)
    places, actions = rng.uniform(-1, 1, (2, 150, 1))
    before, after = (np.hstack([x, np.ones((150, 1))]) for x in (places, actions))
    agent = fitted((Box(-9, 9, (2,), float), PUSH), before, actions, actions[:, 0], after)
    assert agent.policy_value(lambda _: [0.5], [0.0, 1.0]) == pytest.approx(5, rel=0.05)
    with pytest.raises(ValueError, match="states unlike"):
        agent.policy_value(lambda _: [0.5], [0.0, 2.0])


def test_a_deterministic_log_values_only_its_own_policy():
    places = np.random.default_rng(0).uniform(-1, 1, (300, 1))
    agent = lag(places, -0.5 * places)
    assert agent.policy_value(lambda x: -0.5 * x, [0.9]) == pytest.approx(
        lag_value(0.9, 0.5), abs=0.02
    )
    with pytest.raises(ValueError, match="never show in those states"):
        agent.policy_value(lambda x: 0.1 * x, [0.9])


@pytest.fixture(scope="module")
def counted():
    """In state 0, action 0 pays 1 and stays, and action 1 pays 0 and moves to state 1. There only
    action 0 is tried, which pays 3 and ends. From state 2, action 0 pays 1 and ends, and action 1
    leads to state 3, where the log stops. State 4 is never seen."""
    rows = [(0, 0, 1, 0, False), (0, 1, 0, 1, False), (1, 0, 3, 1, True)]
    rows += [(2, 0, 1, 2, True), (2, 1, -1, 3, False)]
    return fitted((Discrete(5), Discrete(2)), *map(np.array, zip(*rows, strict=True)))


def test_on_counts_what_the_samples_do_not_show_has_no_value(counted):
    truth = np.array([[10, 2.7], [3, -np.inf], [1, -np.inf], [-np.inf, -np.inf]])
    assert counted.q_values(range(4)) == pytest.approx(truth, abs=0.01)
    policy = counted.linear_policy()
    linear = policy.features(range(4)) @ policy.action_weights
    assert np.where(linear < -1e38, -np.inf, linear) == pytest.approx(truth, abs=0.01)
    assert counted.policy_value(lambda _: 0, [0, 1, 2]) == pytest.approx([10, 3, 1], abs=0.01)
    for action, state, cause in (1, 0, "never show"), (1, 2, "never show"), (0, 4, "states unlike"):
        with pytest.raises(ValueError, match=cause):
            counted.policy_value(lambda _, action=action: action, state)


def test_on_counts_a_rare_dead_end_of_the_log_costs_nothing():
    # A step from state 0 pays 1. One in 500 leads to state 2, where the log stops, and plans take
    # that to be as bad as the crash from state 1.
    before, after = np.r_[np.zeros(500, int), 1], np.r_[np.zeros(499, int), 2, 1]
    rewards = np.where(before, -1000.0, 1.0)
    agent = fitted((Discrete(3), Discrete(1)), before, 0 * before, rewards, after, before == 1)
    assert agent.q_values(0)[0] == pytest.approx(10, abs=0.2)
    assert agent.policy_value(agent, 0) == pytest.approx(10, abs=0.2)


def test_on_counts_a_continuous_action_must_lie_in_the_logged_range():
    states, actions = np.zeros(50, int), np.linspace(-0.2, 0.2, 50)[:, None]
    agent = fitted((Discrete(2), PUSH), states, actions, 1 + actions[:, 0], states, model="counts")
    assert agent.policy_value(lambda _: [0.0], 0) == pytest.approx(10, abs=0.1)
    with pytest.raises(ValueError, match=r"range from -0\.2 to 0\.2"):
        agent.policy_value(lambda _: [0.45], 0)


def test_values_are_put_in_the_policys_order_by_the_least_change():
    scores = np.array([[1.0, 4, 3, 2]] * 3)
    q_values = np.array([[0.0, 9, 5, 2], [4, 9, 12, 2], [1, 9, 5, -np.inf]])
    found = in_order_of(scores, q_values, Objective(GAMMA, 0, 20, 0, 1))
    expected = np.array([[0, 9, 5, 2], [3, 9, 9, 3], [1, 9, 5, -np.inf]])
    assert found == pytest.approx(expected, abs=1e-4)
    assert (np.diff(found[1, [1, 2, 3, 0]]) < 0).all()


def test_only_reading_a_value_evaluates_the_policy_and_that_changes_no_run(monkeypatch):
    def begun():
        return PrototypeLSPI("CartPole-v1", seed=0, n_prototypes=2).learn(60)

    asked = begun()
    values = asked.linear_policy().value_weights
    asked.q_values(np.zeros(4))
    asked.learn(60, reset_num_timesteps=False)
    with monkeypatch.context() as patch:
        patch.delattr(RolloutValues, "_roll_out")
        policy = (silent := begun()).linear_policy()
        policy.predict(np.zeros(4))
        silent.learn(60, reset_num_timesteps=False)
    assert np.array_equal(asked.transitions().actions, silent.transitions().actions)
    assert np.array_equal(copy.deepcopy(policy).value_weights, values)
    assert np.array_equal(policy.value_weights, values)


@pytest.mark.parametrize(("name", "seen"), [("conveyor", BELT), ("counted", range(5))])
def test_a_loaded_agent_gives_the_same_values(name, seen, request, tmp_path):
    (agent := request.getfixturevalue(name)).save(tmp_path / "agent")
    loaded = PrototypeLSPI.load(tmp_path / "agent")
    assert np.array_equal(loaded.q_values(seen), agent.q_values(seen))
    for weights in ("value_weights", "action_weights"):
        assert np.array_equal(*(getattr(x.linear_policy(), weights) for x in (loaded, agent)))


@pytest.mark.parametrize("name", ["counts", "kernel_terminations"])
def test_a_file_of_format_2_keeps_its_weights_through_another_save(name, tmp_path):
    folder = Path(__file__).parents[1] / "saved" / "format_2"
    PrototypeLSPI.load(folder / name).save(tmp_path / "again")
    policy, then = (
        PrototypeLSPI.load(tmp_path / "again").linear_policy(),
        np.load(folder / f"{name}.npz"),
    )
    assert policy.value_weights == pytest.approx(then["value_weights"], rel=1e-12)
    assert policy.action_weights == pytest.approx(then["action_weights"], rel=1e-12)
