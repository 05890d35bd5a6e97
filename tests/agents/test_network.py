"""Agents on the network model. They are few and shared, as JAX compiles anew for each shape."""

import itertools
import pickle
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from threading import Barrier, active_count
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Sampled, assert_same_samples
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit
from saved_files import with_another_cache
from small_networks import SMALL_NETWORKS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.config import Config
from protorefine.envs.families.base import reference_returns
from protorefine.learner import fitting, update

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SETTINGS = {"gamma": 0.9, "n_prototypes": 2, "max_states": 200, "seed": 0, **SMALL_NETWORKS}
NOISE = 0.05


class Balance(gym.Env):
    """Five unstable axes, each with its own push. A step pays 1 - |x|² / 2, until an axis passes 1.

    Pushing back by 1.1 x / 0.3 holds all at the noise's level, for nearly 1 a step.
    """

    observation_space = Box(-np.inf, np.inf, (5,), np.float64)
    action_space = Box(1, 3, (5,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.5, 0.5, 5)
        return self.place, {}

    def step(self, action):
        reward = 1 - self.place @ self.place / 2
        self.place = self.np_random.normal(1.1 * self.place + 0.3 * (action - 2), NOISE)
        return self.place, reward, bool(np.abs(self.place).max() > 1), False, {}


def balance():
    return TimeLimit(Balance(), 40)


def steer(place):
    return 2 - np.clip(1.1 * place / 0.3, -1, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("network")


@pytest.fixture(scope="module")
def agent(folder):
    agent = PrototypeLSPI(balance(), tensorboard_log=folder / "runs", **SETTINGS).learn(1300)
    agent.save(folder / "agent")
    return agent


@pytest.fixture
def copy(agent, folder):
    return PrototypeLSPI.load(folder / "agent", balance(), tensorboard_log=None)


def test_five_action_axes_are_learned_with_noise_and_terminations(agent, folder):
    assert agent.model_kind == "network" and agent.transitions().terminated.any()
    # Random actions score about 2, and the best under 40.
    assert run_episodes(agent, balance(), range(10)).returns.mean() > 35
    log = EventAccumulator(str(next((folder / "runs").iterdir()))).Reload()
    assert {event.value for event in log.Scalars("model/kind")} == {2}


def test_the_model_has_the_tasks_dynamics_noise_and_terminations(agent):
    model, rng = agent._learner.state.fit.model, np.random.default_rng(0)
    observations, pushes = rng.uniform(-0.3, 0.3, (2, 900, 5))
    states, means = model.normaliser(observations), 1.1 * observations + 0.3 * pushes
    mean, draw = model.step(states, pushes), model.step(states, pushes, rng)
    assert (model.observations(mean.next_states) - means).std() < NOISE / 2
    assert (model.observations(draw.next_states) - means).std() == pytest.approx(NOISE, rel=0.3)
    samples = agent._learner.buffer.samples
    falling = model.predict(samples[samples.terminated])
    assert mean.continuation.mean() > 0.98 and falling.continuation.mean() < 0.5


def test_it_acts_by_its_linear_policy_and_may_look_ahead(agent, folder):
    policy, seen = agent.linear_policy(), agent.transitions().observations[::20]
    actions = (policy.features(seen) @ policy.action_weights).clip(1, 3)
    assert agent.predict(seen)[0] == pytest.approx(actions)
    looking = PrototypeLSPI.load(folder / "agent", lookahead=2)
    assert not np.allclose(looking.predict(seen)[0], actions)
    assert run_episodes(looking, balance(), range(3)).returns.mean() > 35


def test_it_answers_every_question(agent):
    # All 32 corners are alike, and their mean evens out the critic's errors.
    *_, place = corners = np.array(list(itertools.product([-0.3, 0.3], repeat=5)))
    good, bad = (agent.q_values(corners, actions=a) for a in (steer(corners), 4 - steer(corners)))
    # The bad push leads through 0.63, 0.39 and 0.13, whose discounted costs come to 1.23.
    assert np.mean(good - bad) == pytest.approx(1.23, abs=0.5)
    found = agent.explain(place)
    assert len(found.q_values) == len(agent.action_grid) and (np.diff(found.distances) >= 0).all()
    assert np.linalg.norm(found.prototypes[0] - place) < np.linalg.norm(
        found.prototypes[-1] - place
    )
    assert agent.explain(9 * place).novelty > 0.9 > found.novelty
    fitted = agent.fitted_model
    assert fitted.observations.shape == (len(fitted.values) - 1, 5)
    centre, edge = np.argsort(np.linalg.norm(fitted.observations, axis=1))[[0, -1]]
    assert 10.5 > fitted.values[centre] > fitted.values[edge]
    # From the centre, every later step pays 1 - 5 σ² / 2.
    assert agent.policy_value(steer, np.zeros(5)) == pytest.approx(10 - 22.5 * NOISE**2, abs=0.5)


def test_a_policy_that_falls_has_its_true_value_once_samples_show_it(copy):
    """Half a push on every axis falls after about six steps, in a corner that learning avoids."""
    env, push, steps, returns = Balance(), np.full(5, 2.5), [], np.zeros(2000)
    for episode in range(len(returns)):
        env.reset(seed=episode)
        env.place, discount, ended = np.zeros(5), 1.0, False
        while not ended:
            before, (after, reward, ended, *_) = env.place, env.step(push)
            steps.append((before, push, reward, after, ended))
            returns[episode], discount = returns[episode] + discount * reward, 0.9 * discount
    copy.fit(Transitions(*map(np.array, zip(*steps[:100], strict=True))))
    value = copy.policy_value(lambda _: push, np.zeros(5))
    assert value == pytest.approx(returns.mean(), abs=0.4) and value < 3


def test_a_loaded_agent_answers_exactly_as_the_saved_one(agent, copy):
    seen = agent.transitions().observations[::10]
    actions = agent.predict(seen)[0]
    assert np.array_equal(copy.predict(seen)[0], actions) and copy.model_kind == "network"
    assert np.array_equal(copy.q_values(seen, actions), agent.q_values(seen, actions))
    assert copy.policy_value(steer, seen[0]) == agent.policy_value(steer, seen[0])


def test_resuming_from_one_file_repeats(agent, copy, folder, monkeypatch):
    # The handover may keep the saved policy, which would hide any difference between the plans.
    monkeypatch.setattr(update, "with_better_policy", lambda fit, *_: fit)
    twin = PrototypeLSPI.load(folder / "agent", balance(), tensorboard_log=None)
    for each in (copy, twin):
        assert each.learn(20, reset_num_timesteps=False).last_fit.samples == 1320
    assert_same_samples(copy.transitions(), twin.transitions())
    first, second, before = (each.linear_policy().action_weights for each in (copy, twin, agent))
    assert np.array_equal(first, second) and not np.array_equal(first, before)


def test_with_two_cores_it_plans_while_it_trains_and_still_repeats(folder, agent, monkeypatch):
    both_begun = Barrier(2, timeout=60)

    def meeting(step):
        return lambda *arguments: (both_begun.wait(), step(*arguments))[1]

    monkeypatch.setattr(fitting, "fit_model", meeting(fitting.fit_model))
    monkeypatch.setattr(fitting, "fit_policy", meeting(fitting.fit_policy))
    monkeypatch.setattr(update, "fit_policy", None)
    options = {"cores": 2, "tensorboard_log": None}
    first, second = (
        PrototypeLSPI.load(folder / "agent", balance(), **options).learn(100) for _ in range(2)
    )
    assert np.array_equal(*(each._learner.state.fit.policy.weights for each in (first, second)))
    assert run_episodes(first, balance(), range(10)).returns.mean() > 35
    old, new = (each._learner.state.fit.model.ensemble.dynamics.skip for each in (agent, first))
    assert not np.array_equal(old, new)


def test_with_two_cores_ctrl_c_stops_the_training_too(agent, folder, monkeypatch):
    endless = Config.from_mapping(SMALL_NETWORKS | {"network.dynamics.steps": 10**7}).network
    loaded = PrototypeLSPI.load(folder / "agent", balance(), cores=2, tensorboard_log=None)
    loaded._learner.config = replace(loaded._learner.config, network=endless)
    threads = active_count()
    monkeypatch.setattr(fitting, "fit_policy", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        loaded.learn(1)
    assert active_count() == threads


def test_with_two_cores_a_small_log_is_still_planned_for(agent, folder, monkeypatch):
    monkeypatch.setattr(update, "fit_side_by_side", None)
    loaded = PrototypeLSPI.load(folder / "agent", cores=2, tensorboard_log=None)
    assert loaded.fit(agent.transitions()[:30]).last_fit.samples == 1330


def test_a_gpu_is_used_only_if_asked_for_and_is_not_saved(agent, folder, tmp_path, monkeypatch):
    """A CPU device stands in for the GPU, so this tests the routing alone."""
    import jax

    from protorefine.models.network import device

    asked, stand_in = [], device.one_core("training")
    monkeypatch.setattr(jax, "devices", lambda kind: asked.append(kind) or [stand_in])
    with monkeypatch.context() as on_gpu:
        on_gpu.setattr(device, "one_core", None)
        options = {"device": "cuda", "tensorboard_log": None}
        PrototypeLSPI.load(folder / "agent", balance(), **options).learn(1).save(tmp_path / "gpu")
    assert set(asked) == {"cuda"} and len(asked) > 3
    asked.clear()
    PrototypeLSPI.load(tmp_path / "gpu", balance()).learn(1)
    assert not asked


def test_a_gpu_that_is_missing_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("jax.devices", mock.Mock(side_effect=RuntimeError("Unknown backend")))
    with pytest.raises(ValueError, match="needs a JAX that sees a GPU"):
        PrototypeLSPI(balance(), device="gpu")


def test_with_a_cache_of_another_version_the_networks_are_trained_again(agent, folder, tmp_path):
    path = with_another_cache(shutil.copy(folder / "agent.zip", tmp_path))
    first, second = (PrototypeLSPI.load(path, balance(), tensorboard_log=None) for _ in range(2))
    seen = agent.transitions().observations[::10]
    assert np.array_equal(first.predict(seen)[0], agent.predict(seen)[0])
    assert "model" not in vars(first._learner.state.fit)
    assert first.policy_value(steer, np.zeros(5)) == pytest.approx(10 - 22.5 * NOISE**2, abs=0.5)
    for each in (first, second):
        each.learn(20, reset_num_timesteps=False)
    assert_same_samples(first.transitions(), second.transitions())
    assert np.array_equal(first.predict(seen)[0], second.predict(seen)[0])
    assert run_episodes(first, balance(), range(10)).returns.mean() > 35


def test_one_seed_repeats_and_leaves_the_global_generators_alone():
    def states():
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    def weights(seed):
        agent = PrototypeLSPI(balance(), **{**SETTINGS, "seed": seed}).learn(200)
        return agent.linear_policy().action_weights

    before = states()
    assert np.array_equal(first := weights(1), weights(1)) and not np.array_equal(first, weights(2))
    assert states() == before


def test_a_log_alone_is_enough_and_can_be_planned_for_another_reward(agent):
    spaces = {"observation_space": agent.observation_space, "action_space": agent.action_space}
    pupil = PrototypeLSPI(**spaces, **SETTINGS).fit(agent.transitions())
    assert run_episodes(pupil, balance(), range(5)).returns.mean() > 35
    goal = np.array([0.3, 0, 0, 0, -0.3])
    pupil.replan(reward=lambda data: 1 - ((data.observations - goal) ** 2).sum(axis=1) / 2)
    push = pupil.predict(np.zeros(5))[0] - 2
    assert push[0] > 0.2 and push[4] < -0.2


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_networks_that_diverge_leave_the_last_policy(agent, copy):
    config = copy._learner.config
    diverging = replace(config.network.dynamics, steps=50, rate=np.inf)
    copy._learner.config = replace(config, network=replace(config.network, dynamics=diverging))
    with pytest.warns(RuntimeWarning) as warned:
        copy.learn(5)
    assert "keeps its last good policy" in str(warned[-1].message)
    assert np.array_equal(copy.predict(np.eye(5))[0], agent.predict(np.eye(5))[0])
    copy._learner.config = config
    assert copy.learn(5).last_fit.samples == 1310


class Lanes(gym.Env):
    """Each of three actions pays in its own lane. A fourth would pay more, but is masked."""

    observation_space = Dict(
        lane=Discrete(3, start=5), wind=Box(-1, 1, (1,)), still=Box(0, 0, (1,))
    )
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {"action_mask": np.array([1, 1, 1, 0])}

    def step(self, action):
        assert action < 3, "took a forbidden action"
        reward = float(action == self.lane - 5)
        return self.observe(), reward, False, False, {"action_mask": np.array([1, 1, 1, 0])}

    def observe(self):
        self.lane, wind = 5 + self.np_random.integers(3), self.np_random.uniform(-1, 1, 1)
        return {"lane": self.lane, "wind": np.float32(wind), "still": np.zeros(1, np.float32)}


def test_labels_masks_and_a_vector_env(tmp_path):
    env = gym.vector.SyncVectorEnv([Lanes] * 2)
    agent = PrototypeLSPI(env, model="network", **SETTINGS).learn(600)
    agent.save(tmp_path / "agent")
    seen = {"lane": [5, 6, 7], "wind": np.zeros((3, 1)), "still": np.zeros((3, 1))}
    for player in (agent, agent.linear_policy(), PrototypeLSPI.load(tmp_path / "agent")):
        assert player.predict(seen)[0].tolist() == [0, 1, 2]
        assert player.predict(seen, action_masks=[0, 0, 1, 0])[0].tolist() == [2, 2, 2]
    assert agent.transitions().rewards[-80:].mean() > 0.7
    assert set(agent.linear_policy().prototypes[-1]["lane"].tolist()) == {5, 6, 7}
    found = agent.explain({"lane": 6, "wind": [0], "still": [0]})
    assert found.prototypes[0]["lane"] == 6 and found.prototypes[0] in Lanes.observation_space


@pytest.mark.parametrize("case", ["one sample", "constant", "all terminal", "gamma 0"])
def test_odd_data_gives_the_plain_answer(case, tmp_path):
    rng, count = np.random.default_rng(0), 1 if case == "one sample" else 40
    before, after = rng.uniform(-1, 1, (2, count, 1)) * (case != "constant")
    actions, ended = rng.integers(3, size=count), np.full(count, case == "all terminal")
    settings = {**SETTINGS, "gamma": 0 if case == "gamma 0" else 0.5}
    agent = PrototypeLSPI(Sampled(Box(-1, 1), Discrete(3)), model="network", **settings)
    agent.fit(Transitions(before, actions, np.full(count, 2.0), after, ended)).save(tmp_path / "m")
    values = PrototypeLSPI.load(tmp_path / "m").q_values(before, actions=actions)
    assert values == pytest.approx(4 if case in ("one sample", "constant") else 2, rel=0.1)


def test_many_order_sizes_are_weighed_by_the_critic():
    """A long rollout's gradient says only whether more is better, which is not enough."""
    envs, seeds = [gym.make("protorefine/Stock-v0", task=100) for _ in range(21)], range(20)
    settings = {**SMALL_NETWORKS, "network.planner.gradients.horizon": 32}
    agent = PrototypeLSPI(envs.pop(), model="network", seed=0, n_prototypes=4, **settings)
    achieved = run_episodes(agent.learn(1000), envs, seeds).mean
    assert achieved > 1.7 * np.mean(reference_returns(envs[0], seeds))


def test_a_termination_may_depend_on_the_action_alone():
    rng = np.random.default_rng(0)
    before, actions = rng.uniform(-1, 1, (600, 1)), rng.integers(3, size=600)
    ended = (actions == 0) & (rng.random(600) < 0.5)
    # Only the model is tested, and the guard would train four more for the policy's sake.
    settings = {**SETTINGS, "offline.guard": False}
    agent = PrototypeLSPI(Sampled(Box(-1, 1), Discrete(3)), model="network", **settings)
    agent.fit(Transitions(before, actions, np.zeros(600), before / 2, ended))
    continuation = agent._learner.state.fit.model.predict(
        agent._learner.buffer.samples
    ).continuation
    assert [continuation[actions == a].mean() for a in range(3)] == pytest.approx(
        [0.5, 1, 1], abs=0.1
    )


def test_small_tasks_and_a_loaded_network_need_no_jax(agent, folder):
    program = (
        "import sys; from protorefine import PrototypeLSPI;"
        "names = 'CartPole-v1', 'Pendulum-v1';"
        "[PrototypeLSPI(name, seed=0, n_prototypes=2).learn(750) for name in names];"
        "agent = PrototypeLSPI.load('agent', lookahead=2); agent.predict([0.0] * 5);"
        "agent.linear_policy().predict([0.0] * 5); agent.explain([0.0] * 5);"
        "assert agent.model_kind == 'network' and not {'jax', 'optax'} & set(sys.modules)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
