import csv

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Corridor, Counting, Sampled
from gymnasium.spaces import Dict, Discrete
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common import logger as sb3_logger
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams_metadata

from protorefine import PrototypeLSPI


class Recorder(sb3.BaseCallback):
    def __init__(self):
        super().__init__()
        self.calls = []

    def _on_training_start(self):
        self.calls.append("<")

    def _on_rollout_start(self):
        self.calls.append("(")

    def _on_step(self):
        self.calls.append(".")
        self.logger.record("custom/steps", self.num_timesteps)
        return True

    def _on_rollout_end(self):
        self.calls.append(")")

    def _on_training_end(self):
        self.calls.append(">")


def corridor():
    return Monitor(TimeLimit(Corridor(), 20))


def scalars(folder, tag):
    return [
        (event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(tag)
    ]


def test_hooks_come_in_sb3s_order_once_per_vector_step():
    recorder = Recorder()
    PrototypeLSPI(make_vec_env(Corridor, 4), seed=0).learn(202, callback=recorder)
    calls = "".join(recorder.calls)
    assert ")(" in calls and calls.replace(")(", "") == "<(" + "." * 51 + ")>"
    assert recorder.num_timesteps == 204


def test_functions_see_each_step_as_a_vec_env_gives_it():
    steps = []

    def watch(local, _):
        steps.append(dict(local))
        return local["self"].num_timesteps < 4

    agent = PrototypeLSPI(Counting(length=2), seed=0).learn(50, callback=watch)
    assert agent.num_timesteps == agent.last_fit.samples == 4
    assert [step["dones"].tolist() for step in steps] == [[False], [True], [False], [True]]
    assert steps[1]["new_obs"].tolist() == [[1, 0, 2]] and steps[1]["rewards"].tolist() == [-2]
    ended, cut = steps[1]["infos"][0], steps[3]["infos"][0]
    assert ended["terminal_observation"].tolist() == [0, 2, 2] and ended["episode"]["r"] == -3
    assert (ended["TimeLimit.truncated"], cut["TimeLimit.truncated"]) == (False, True)


def test_none_stops_and_the_rest_of_a_list_is_still_called():
    recorder = Recorder()
    agent = PrototypeLSPI(Corridor()).learn(50, callback=[lambda *_: None, recorder])
    assert agent.num_timesteps == recorder.n_calls == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_evaluation_and_checkpoints(tmp_path):
    evaluation = sb3.EvalCallback(
        corridor(), eval_freq=60, log_path=tmp_path, best_model_save_path=tmp_path, verbose=0
    )
    checkpoints = sb3.CheckpointCallback(
        60, tmp_path, save_replay_buffer=True, save_vecnormalize=True
    )
    agent = PrototypeLSPI(Corridor(), seed=0, tensorboard_log=tmp_path)
    agent.learn(
        120, sb3.CallbackList([evaluation, checkpoints, Recorder(), sb3.LogEveryNTimesteps(7)])
    )
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [60, 120]
    assert scalars(tmp_path / "PrototypeLSPI_1", "eval/mean_reward")[-1] == (120, -4)
    assert (14, 14) in scalars(tmp_path / "PrototypeLSPI_1", "custom/steps")
    assert PrototypeLSPI.load(tmp_path / "rl_model_60_steps.zip").num_timesteps == 60
    assert PrototypeLSPI.load(tmp_path / "rl_model_120_steps.zip").last_fit.samples == 120
    assert evaluate_policy(PrototypeLSPI.load(tmp_path / "best_model"), corridor()) == (-4, 0)


def test_stopping_at_a_threshold_keeps_the_policy_that_met_it(tmp_path):
    stop = sb3.StopTrainingOnRewardThreshold(-4)
    evaluation = sb3.EvalCallback(corridor(), stop, eval_freq=103, best_model_save_path=tmp_path)
    agent = PrototypeLSPI(Corridor(), seed=0).learn(5000, evaluation)
    assert agent.num_timesteps == 103
    assert agent.last_fit.samples == PrototypeLSPI.load(tmp_path / "best_model").last_fit.samples


@pytest.mark.parametrize(
    "make",
    [
        Counting,
        lambda: gym.vector.SyncVectorEnv([Counting] * 2),
        lambda: Sampled(Dict(outer=Dict(inner=Discrete(2))), Discrete(2)),
    ],
)
def test_stopping_after_some_episodes(make):
    agent = PrototypeLSPI(make(), seed=0).learn(500, sb3.StopTrainingOnMaxEpisodes(3))
    assert len(agent.ep_info_buffer) == 3 * agent.get_env().num_envs


@pytest.mark.filterwarnings("ignore:rich is experimental")
def test_sb3s_progress_bar_counts_only_the_new_steps():
    bar = sb3.ProgressBarCallback()
    PrototypeLSPI(Corridor()).learn(10).learn(20, bar, reset_num_timesteps=False)
    assert bar.pbar.n == bar.pbar.total == 20


@pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")
@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "Pendulum-v1"])
def test_evaluate_policy_takes_the_agent_and_its_env(name):
    agent = PrototypeLSPI(gym.make(name, max_episode_steps=10), seed=0).learn(30)
    returns, lengths = evaluate_policy(agent, agent.get_env(), 3, return_episode_rewards=True)
    assert np.isfinite(returns).all() and len(lengths) == 3


def test_the_maskable_evaluation_passes_masks():
    maskable = pytest.importorskip("sb3_contrib.common.maskable.evaluation")
    assert maskable.evaluate_policy(PrototypeLSPI(Corridor(), seed=0).learn(99), corridor()) == (
        -4,
        0,
    )


def test_the_value_of_an_sb3_model_is_that_of_its_actions():
    # It is never trained, and making a real optimiser imports seconds' worth of torch.
    model = PPO("MlpPolicy", Corridor(), policy_kwargs={"optimizer_class": lambda *_, **__: None})
    model.policy.action_net.bias.data[1] = 100
    agent = PrototypeLSPI(Corridor(), gamma=0.5, seed=0).learn(99)
    assert agent.policy_value(model, 0) == pytest.approx(-1.875, abs=0.02)


def test_the_maskable_evaluation_needs_a_method_that_taxi_lacks():
    maskable = pytest.importorskip("sb3_contrib.common.maskable.evaluation")
    wrappers = pytest.importorskip("sb3_contrib.common.wrappers")
    agent, env = PrototypeLSPI("Taxi-v4"), Monitor(gym.make("Taxi-v4", max_episode_steps=5))
    with pytest.raises(ValueError, match="does not support action masking"):
        maskable.evaluate_policy(agent, env)
    masked = wrappers.ActionMasker(env, lambda env: env.unwrapped.action_mask(env.unwrapped.s))
    assert maskable.evaluate_policy(agent, masked) == (-5, 0)  # an illegal pickup would cost 10


def test_a_given_logger_gets_everything_in_each_of_its_formats(tmp_path, caplog):
    logger = sb3_logger.configure(str(tmp_path), ["log", "csv", "json", "tensorboard"])
    agent = PrototypeLSPI(Corridor(), seed=0, tensorboard_log=tmp_path / "unused")
    agent.set_logger(logger)
    assert agent.learn(50, Recorder()).logger is logger
    logger.close()
    with open(tmp_path / "progress.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["model/samples"] for row in rows if row["model/samples"]] == ["50"]
    assert scalars(tmp_path, "custom/steps")[-1] == (50, 50)
    assert "pictures/value_function" in EventAccumulator(str(tmp_path)).Reload().Tags()["images"]
    assert not (tmp_path / "unused").exists() and not caplog.records
    with pytest.raises(ValueError, match="takes a Logger"):
        agent.set_logger("logs")


def test_a_callback_finds_the_rest_of_sb3s_logger(tmp_path, capsys, caplog):
    class Keeper(sb3_logger.KVWriter):
        def write(self, values, excluded, step=0):
            assert values.keys() == excluded.keys()
            kept.update(values)

    class Writing(Recorder):
        def _on_training_start(self):
            formats = self.logger.output_formats
            [board] = [f for f in formats if isinstance(f, sb3_logger.TensorBoardOutputFormat)]
            board.writer.add_scalar("direct", self.model.n_envs, 7)
            formats.append(Keeper())
            self.logger.debug("unseen")
            self.logger.info("copies:", self.model.n_envs)
            self.logger.warn("100%", "hot")

    kept = {}
    agent = PrototypeLSPI(make_vec_env(Corridor, 2), tensorboard_log=tmp_path, verbose=1)
    agent.learn(10, Writing())
    assert scalars(tmp_path / "PrototypeLSPI_1", "direct") == [(7, 2)]
    assert scalars(tmp_path / "PrototypeLSPI_1", "model/samples") == [(10, 10)]
    assert kept["model/samples"] == 10
    assert capsys.readouterr().out.startswith("copies: 2\n")
    assert caplog.messages == ["100% hot"]


def test_a_callbacks_hparams_are_the_ones_that_tensorboard_reads(tmp_path):
    class Describing(Recorder):
        def _on_training_start(self):
            self.logger.record("hparams", sb3_logger.HParam({"a": 1}, {"rollout/ep_len_mean": 0}))

        def _on_training_end(self):
            self.logger.record("hparams", sb3_logger.HParam({"b": 2}, {"score": 5}))

    def columns(run):
        [first] = EventAccumulator(str(run)).Reload().PluginTagToContent("hparams").values()
        return set(hparams_metadata.parse_session_start_info_plugin_data(first).hparams)

    PrototypeLSPI(Corridor(), seed=0, tensorboard_log=tmp_path).learn(30, Describing())
    run = tmp_path / "PrototypeLSPI_1"
    assert columns(run) >= {"a", "gamma"} and columns(run / "hparams_30") >= {"b", "gamma"}
    assert min(length for _, length in scalars(run, "rollout/ep_len_mean")) >= 4
    assert scalars(run / "hparams_30", "score") == [(30, 5)]


def test_each_curve_has_one_point_at_a_step(tmp_path):
    env = make_vec_env(lambda: TimeLimit(Corridor(), 2), 2)
    agent = PrototypeLSPI(env, seed=0, tensorboard_log=tmp_path).learn(12, Recorder())
    agent.learn(0, reset_num_timesteps=False)
    log = EventAccumulator(str(tmp_path / "PrototypeLSPI_1")).Reload()
    for tag in log.Tags()["scalars"]:
        steps = [event.step for event in log.Scalars(tag)]
        assert steps == sorted(set(steps)) and steps[-1] == 12, tag
    mean = np.mean([episode["r"] for episode in agent.ep_info_buffer])
    assert log.Scalars("rollout/ep_rew_mean")[-1].value == pytest.approx(mean)
