import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from compare_envs import Drift
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.env_util import make_vec_env

from protorefine.agents.baselines import catalogue
from protorefine.agents.baselines.algorithms import Baseline, make_baseline, warm_up_settings
from protorefine.agents.baselines.spaces import BaselineSpaces
from protorefine.agents.baselines.zoo import parse_setting, tuned_settings, zoo_entries

SMALL = {"policy_kwargs": "dict(net_arch=[4])"}


def drift():
    return gym.make("Drift-v0")


def test_settings_written_as_code_are_parsed():
    text = "dict( activation_fn=nn.ReLU,\n net_arch=dict(pi=[256], vf=[8]), log_std_init=-2, )"
    expected = {"activation_fn": torch.nn.ReLU, "net_arch": {"pi": [256], "vf": [8]}}
    assert parse_setting(text) == expected | {"log_std_init": -2}


@pytest.mark.parametrize("text", ["dict(a=print(1))", "nn.Missing", "os.getcwd", "dict(**a)", "("])
def test_other_code_is_refused(text):
    with pytest.raises(ValueError, match="Cannot read the setting"):
        parse_setting(text)


@pytest.mark.parametrize("algorithm", catalogue.CATALOGUE)
def test_every_zoo_entry_is_readable_without_importing_the_zoo(algorithm, monkeypatch):
    monkeypatch.delitem(sys.modules, "rl_zoo3", raising=False)
    for settings in zoo_entries(algorithm).values():
        assert isinstance(parse_setting(settings.get("policy_kwargs", "dict()")), dict)
    assert "rl_zoo3" not in sys.modules


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(catalogue, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"setup'? sb3$|install 'protorefine\[sb3\]'$"):
        catalogue.require("ppo")
    with pytest.raises(ValueError, match=r"setup'? droq$|install 'protorefine\[droq\]'$"):
        catalogue.require("droq")


def test_another_packages_environment_takes_no_entry_by_a_like_name(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Hopper-v9", gym.envs.registration.EnvSpec("Hopper-v9", Drift)
    )
    assert tuned_settings("sac", ["Hopper-v9"])[0] is None


@pytest.mark.parametrize(
    "algorithm", ["td3", "ddpg", "tqc", "crossq", "qrdqn", "trpo", "ars", "ppo_lstm"]
)
def test_each_algorithm_learns_with_the_zoos_settings(algorithm):
    env = "Acrobot-v1" if algorithm in ("qrdqn", "ppo_lstm") else "Pendulum-v1"
    settings = tuned_settings(algorithm, [env])[1] | SMALL | {"n_envs": 1}
    if algorithm == "ppo_lstm":
        settings["policy_kwargs"] = "dict(net_arch=[4], lstm_hidden_size=4)"
    settings = warm_up_settings(algorithm, settings)
    baseline = make_baseline(algorithm, settings, lambda: gym.make(env, max_episode_steps=2), 0, 16)
    before, reached = baseline.model.policy.parameters_to_vector(), []
    baseline.train([8, 16], lambda steps: reached.append(steps) is None)
    assert (reached, baseline.model.num_timesteps) == ([8, 16], 17)
    assert (baseline.model.policy.parameters_to_vector() != before).any()


def test_the_zoos_action_noise_is_applied():
    settings = tuned_settings("td3", ["MountainCarContinuous-v0"])[1] | SMALL
    baseline = Baseline("td3", settings, lambda: gym.make("MountainCarContinuous-v0"), 0, 9)
    noise = baseline.model.action_noise
    assert type(noise).__name__ == "OrnsteinUhlenbeckActionNoise"
    assert noise._sigma.tolist() == [settings["noise_std"]]


def test_a_recurrent_policy_remembers_within_an_episode_only():
    settings = {"policy_kwargs": "dict(net_arch=[4], lstm_hidden_size=4)"}
    baseline = make_baseline("ppo_lstm", settings, lambda: gym.make("Pendulum-v1"), 0, 9)
    observation, episode = np.float32([[1, 0, 3]]), baseline.for_episode()
    first, state = baseline.model.predict(observation, deterministic=True)
    second, _ = baseline.model.predict(observation, state, deterministic=True)
    assert first != second
    assert [episode.predict(observation)[0] for _ in range(2)] == [first, second]
    assert baseline.for_episode().predict(observation)[0] == first


@pytest.mark.parametrize(("steps", "last_rate"), [(50, 0.55), (150, 0.1)])
def test_exploration_follows_the_tuned_horizon_whatever_the_budget(steps, last_rate):
    # From 1 to 0.1 over the first half of 200 steps.
    settings = {"n_timesteps": 200, "exploration_fraction": 0.5, "exploration_final_eps": 0.1}
    baseline = Baseline("dqn", settings | SMALL | {"learning_starts": 999}, drift, 0, steps)
    baseline.train([steps], lambda _: True)
    assert baseline.model.exploration_rate == pytest.approx(last_rate)


def test_a_budget_past_the_horizon_does_not_stretch_schedules():
    settings = {"n_timesteps": 100, "learning_rate": "lin_0.01", "learning_starts": 999} | SMALL
    baseline = Baseline("dqn", settings, drift, 0, 300)
    rates = []

    def record(_):
        rates.append(baseline.model.lr_schedule(baseline.model._current_progress_remaining))
        return True

    baseline.train([25, 100, 300], record)
    assert rates == pytest.approx([0.0075, 0, 0], abs=1e-12)


def test_a_checkpoint_holds_the_model_that_sb3_itself_makes_from_as_many_steps():
    settings = {"n_envs": 2, "n_steps": 8, "batch_size": 16, "n_epochs": 2}
    baseline = Baseline("ppo", settings | SMALL, drift, 3, 32)
    # Scoring on the way must not disturb the run.
    baseline.train([10, 20, 32], lambda _: baseline.predict(np.float32([[0.5]])) is not None)
    options = {"n_steps": 8, "batch_size": 16, "n_epochs": 2, "policy_kwargs": {"net_arch": [4]}}
    plain = sb3.PPO("MlpPolicy", make_vec_env(drift, 2, 3), seed=3, **options).learn(32)
    np.testing.assert_array_equal(
        baseline.model.policy.parameters_to_vector(), plain.policy.parameters_to_vector()
    )


def test_scoring_normalises_as_training_does_and_leaves_the_statistics_alone():
    settings = tuned_settings("a2c", ["Pendulum-v1"])[1]
    baseline = Baseline("a2c", settings, lambda: gym.make("Pendulum-v1"), 0, 64)
    baseline.train([64], lambda _: True)
    normalizer = baseline.model.get_vec_normalize_env()
    assert (normalizer.num_envs, normalizer.gamma) == (settings["n_envs"], settings["gamma"])
    statistics, raw = normalizer.obs_rms, np.float32([[1, 0, 3], [0, 1, -2]])
    count = statistics.count
    scaled = (raw - statistics.mean) / np.sqrt(statistics.var + normalizer.epsilon)
    expected = baseline.model.predict(scaled, deterministic=True)[0]
    np.testing.assert_allclose(baseline.predict(raw)[0], expected, rtol=1e-4)
    assert statistics.count == count


class Spaces(Drift):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0.0, False, True, {}


BOX, PAIR = spaces.Box(-1, 1, (2,)), spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2, start=4)])


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions"),
    [
        ("dqn", PAIR, spaces.MultiDiscrete([2, 3], start=[1, -1])),
        ("dqn", spaces.Dict(a=PAIR, b=BOX), spaces.MultiBinary(2)),
        ("a2c", spaces.Discrete(3, start=-1), spaces.Discrete(3, start=5)),
        ("a2c", spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.Dict(a=PAIR)),
        ("sac", spaces.Box(0, 1, ()), spaces.Tuple([BOX, BOX])),
    ],
)
def test_spaces_that_sb3_lacks_are_converted_both_ways(algorithm, observations, actions):
    baseline = Baseline(algorithm, SMALL, lambda: Spaces(observations, actions), 0, 6)
    baseline.train([6], lambda _: True)
    chosen = baseline.predict(batch_space(observations, 3).sample())[0]
    assert [action in actions for action in chosen] == [True] * 3


def test_a_mode_is_offered_as_scores_beside_its_amount():
    actions = spaces.Dict(mode=spaces.Discrete(3, start=1), power=spaces.Box(0, 10, (1,)))
    converted = BaselineSpaces("sac", Spaces(BOX, actions))
    [action] = converted.actions(np.array([[0.2, -1.0, 0.4, 0.5]]))
    assert action == {"mode": 3, "power": 7.5} and action in actions


def test_every_joint_action_is_offered_once():
    converted = BaselineSpaces("dqn", Spaces(BOX, PAIR))
    assert converted.actions(np.arange(6)) == [(a, b) for a in range(3) for b in (4, 5)]


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "message"),
    [
        ("dqn", BOX, BOX, "finite actions"),
        ("sac", BOX, PAIR, "Box actions"),
        ("ppo", BOX, spaces.Box(-np.inf, np.inf, (1,)), "bounded"),
        ("dqn", BOX, spaces.Tuple([BOX, PAIR]), "finite actions"),
        ("dqn", BOX, spaces.MultiBinary(60), "joint actions"),
        ("ppo", spaces.Dict(a=spaces.Text(5)), BOX, "observation space"),
    ],
)
def test_impossible_spaces_are_refused(algorithm, observations, actions, message):
    with pytest.raises(ValueError, match=message):
        BaselineSpaces(algorithm, Spaces(observations, actions))


def test_droq_is_sbxs_sac_with_dropout_and_many_updates():
    # Building the networks would take seconds of compiling.
    settings = catalogue.DROQ_SETTINGS | {"_init_setup_model": False}
    model = Baseline("droq", settings, lambda: gym.make("Pendulum-v1"), 0, 9).model
    assert type(model).__module__.startswith("sbx.sac")
    assert (model.gradient_steps, model.policy_kwargs["dropout_rate"]) == (20, 0.01)


def test_minigrids_codes_are_not_taken_for_pixels():
    from minigrid.wrappers import ImgObsWrapper

    def make():
        return ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))

    model = Baseline("ppo", SMALL, make, 0, 1).model
    observations = model.get_env().reset()
    seen = model.policy.extract_features(torch.as_tensor(observations))
    np.testing.assert_array_equal(seen[0], make().reset(seed=0)[0].ravel())


def test_droq_is_pinned_to_the_cpu(monkeypatch):
    import jax

    monkeypatch.setattr(catalogue, "import_module", lambda name: SimpleNamespace(SAC=None))
    jax.config.update("jax_default_device", None)
    catalogue.model_class("droq")
    assert jax.config.jax_default_device.platform == "cpu"
