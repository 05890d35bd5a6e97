"""Memory as users meet it, on a point whose actions arrive three steps late."""

import copy
import runpy
import warnings
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit

from protorefine import PrototypeLSPI
from protorefine.agents.export.files import ExportedPolicy
from protorefine.agents.runner.evaluation import run_episodes

QUICK = {"seed": 0, "n_prototypes": 2}
PROBES = np.float32([[-0.5], [0.1], [0.7]])


class Slide(gym.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.pending = self.np_random.uniform(-1, 1), 0, [0.0] * self.delay
        return np.float32([self.x]), {}

    def step(self, action):
        self.pending.append(float(action[0]))
        self.x += 0.2 * self.pending.pop(0)
        self.t += 1
        return np.float32([self.x]), -abs(self.x), False, self.t == 30, {}


class Echo(gym.Env):
    """It shows one of three labels, and pays for naming the one that it showed before."""

    observation_space, action_space = Dict(label=Discrete(3)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last, self.label = 0, int(self.np_random.integers(3))
        return {"label": self.label}, {}

    def step(self, action):
        reward = float(action == self.last)
        self.last, self.label = self.label, int(self.np_random.integers(3))
        return {"label": self.label}, reward, False, False, {}


def echo():
    return TimeLimit(Echo(), 20)


def returns(policy, make=Slide):
    return run_episodes(policy, [make() for _ in range(3)], range(100, 108)).returns


def stateless(act):
    return SimpleNamespace(predict=lambda seen, deterministic: (act(seen), None))


RULE = returns(stateless(lambda seen: np.clip(-seen, -1, 1))).mean()


@pytest.fixture(scope="module")
def agent():
    return PrototypeLSPI(Slide(), seed=0).learn(600)


@pytest.fixture(scope="module")
def counting():
    envs = gym.vector.SyncVectorEnv([echo] * 4)
    return PrototypeLSPI(envs, memory=1, gamma=0.5, seed=0).learn(600)


def test_a_late_action_is_learned(agent):
    assert agent.memory_length == agent.linear_policy().memory_length == 3
    assert min(returns(agent).mean(), returns(agent.linear_policy()).mean()) > RULE
    assert agent.diagnose() == []


def test_a_log_gives_a_memory_too(agent):
    fitted = PrototypeLSPI(Slide(), **QUICK).fit(agent.transitions())
    assert fitted.memory_length == 3 and returns(fitted).mean() > 1.5 * RULE


def test_a_window_in_use_outlasts_a_new_plan():
    # No window would be taken by so high a gain, but one in use is kept.
    fitted = PrototypeLSPI(Slide(), **QUICK).learn(100)
    config = fitted._learner.config
    fitted._learner.config = replace(config, memory=replace(config.memory, gain=1e9, growth=1.0))
    assert fitted.replan(gamma=0.9).memory_length == 3


def test_vector_environments_and_thinning_keep_the_windows():
    envs = gym.vector.SyncVectorEnv([Slide] * 3)
    thinned = PrototypeLSPI(envs, max_samples=250, **QUICK).learn(200)
    thinned.learn(200, reset_num_timesteps=False)
    assert thinned.memory_length == 3 and returns(thinned).mean() > 1.5 * RULE


def test_counted_states_take_a_memory_that_is_asked_for(counting):
    assert counting.model_kind == "counts"
    assert returns(counting, echo).min() >= 19  # Only the first step is a guess.
    assert counting.predict({"label": 2})[1].shape == (1, 12)


def test_a_task_that_hides_nothing_runs_as_it_does_without_memory():
    auto, off = (PrototypeLSPI(Slide(0), memory=m, **QUICK).learn(160) for m in ("auto", 0))
    assert auto.memory_length == 0 and auto.predict(PROBES, np.ones((3, 5)))[1] is None
    assert np.array_equal(auto.transitions().actions, off.transitions().actions)


def test_episode_start_clears_only_its_own_rows(agent):
    first, state = agent.predict(PROBES)
    later = agent.predict(PROBES, state)[0]
    mixed = agent.predict(PROBES, state, episode_start=np.array([False, True, False]))[0]
    assert later[1] != first[1]
    assert np.array_equal(mixed, [later[0], first[1], later[2]])
    np.testing.assert_allclose(agent.predict(PROBES[2], state[2])[0], later[2], atol=1e-6)


def test_sb3_evaluates_it_with_its_state(agent):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    (env := Slide()).reset(seed=0)
    assert evaluation.evaluate_policy(agent, env, 8, warn=False)[0] > RULE


def test_a_state_from_a_fit_with_another_window_starts_afresh(agent):
    other = PrototypeLSPI(Slide(), memory=1, **QUICK).learn(100)
    stale = other.predict(PROBES)[1]
    for found, fresh in zip(agent.predict(PROBES, stale), agent.predict(PROBES), strict=True):
        assert np.array_equal(found, fresh)


@pytest.mark.parametrize(
    "state",
    ["none", np.zeros((2, 5)), np.ones((3, 7)), np.full((3, 5), np.nan), np.zeros((3, 5, 1))],
)
def test_a_bad_state_is_refused(agent, state):
    with pytest.raises(ValueError, match=r"state must be None, or .* shape \(3, 5\)"):
        agent.predict(PROBES, state)


def test_bad_episode_starts_are_refused(agent):
    with pytest.raises(ValueError, match="episode_start must be True or False for each of the 3"):
        agent.predict(PROBES, episode_start=[True, False])


@pytest.mark.parametrize("memory", [-1, 1.5, True, None, "long", 33])
def test_a_bad_length_is_refused(memory):
    with pytest.raises(ValueError, match="memory must be 'auto' or a whole number from 0 to 32"):
        PrototypeLSPI(Slide(), memory=memory)


def test_a_window_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="would add 1,010 values"):
        PrototypeLSPI(observation_space=Box(0, 1, (100,)), action_space=Discrete(2), memory=10)
    with pytest.raises(ValueError, match="cannot be counted"):
        PrototypeLSPI(Slide(), model="counts", memory=1)


def test_only_a_caller_who_drops_the_state_is_warned_and_only_once(agent):
    policy = agent.linear_policy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        states = [policy.predict(PROBES[0])[1] for _ in range(30)]  # of thirty episodes
        for state in states:
            policy.predict(PROBES[0], state)
        assert not caught
        for _ in range(30):
            _, _ = policy.predict(PROBES[0])
    [warning] = caught
    assert "without its state" in str(warning.message) and warning.filename == __file__
    assert np.array_equal(copy.deepcopy(policy).predict(PROBES)[0], policy.predict(PROBES)[0])


def test_it_is_inspected_in_the_observations_of_the_environment(agent):
    policy = agent.linear_policy()
    actions = (policy.features(PROBES) @ policy.action_weights).clip(-1, 1)
    np.testing.assert_allclose(actions, policy.predict(PROBES)[0], atol=1e-6)
    assert np.array_equal(agent.features(PROBES), policy.features(PROBES))
    assert agent.q_values(PROBES).shape == (3, 3) and agent.relevance.tolist() == [1.0]
    shown = policy.prototypes[-1], agent.explain(PROBES[0]).prototypes
    assert {np.shape(each)[1:] for each in (*shown, agent.fitted_model.observations)} == {(1,)}
    assert agent.policy_value(policy).mean() > agent.policy_value(lambda seen: -0.3 * seen).mean()


def test_a_saved_agent_keeps_its_memory(agent, tmp_path):
    agent.save(tmp_path / "agent")
    assert np.array_equal(returns(PrototypeLSPI.load(tmp_path / "agent")), returns(agent))
    assert PrototypeLSPI.load(tmp_path / "agent", memory=0, n_prototypes=2).memory_length == 0


@pytest.mark.parametrize("suffix", [".py", ".onnx"])
@pytest.mark.parametrize(("name", "make"), [("agent", Slide), ("counting", echo)])
def test_an_export_carries_the_state(name, make, suffix, request, tmp_path):
    if suffix == ".onnx":
        pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    policy, env = request.getfixturevalue(name).linear_policy(), make()
    policy.export(path := tmp_path / f"policy{suffix}")
    exported = ExportedPolicy(path, env.observation_space, env.action_space)
    np.testing.assert_allclose(returns(exported, make), returns(policy, make), rtol=1e-4)


def test_an_exported_module_acts_without_a_state_and_refuses_a_bad_one(agent, tmp_path):
    (policy := agent.linear_policy()).export(tmp_path / "policy.py")
    module = runpy.run_path(str(tmp_path / "policy.py"))
    np.testing.assert_allclose(module["predict"](PROBES), policy.predict(PROBES)[0], atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(3, 5\)"):
        module["predict_with_state"](PROBES, np.zeros((2, 5)))
