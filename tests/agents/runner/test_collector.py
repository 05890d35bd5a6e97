import signal
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Counting, CountingWithMethod, Scripted, assert_same_samples
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    TimeLimit,
    TransformReward,
)

from protorefine import PrototypeLSPI
from protorefine.learner.learner import Learner

pytestmark = pytest.mark.usefixtures("short_plans")
LENGTHS = (1, 2, 5)


def sb3_vec_env(makers):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    return VecMonitor(DummyVecEnv(makers))


VECTORS = {
    **{mode.name: partial(SyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode},
    "shared buffer": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.DISABLED, copy=False),
    "wrapped": lambda makers: gym.wrappers.vector.RecordEpisodeStatistics(SyncVectorEnv(makers)),
    "wrapped, DISABLED": lambda makers: gym.wrappers.vector.RecordEpisodeStatistics(
        SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)
    ),
    "listed infos": lambda makers: gym.wrappers.vector.DictInfoToList(SyncVectorEnv(makers)),
    "SB3": sb3_vec_env,
}


def rows(data, length):
    table = np.column_stack(
        [data.observations, data.next_observations, data.rewards, data.terminated, data.truncated]
    )
    return table[data.observations[:, 2] == length]


def test_a_single_env_gives_its_true_last_observations():
    data = PrototypeLSPI(Counting(length=2), seed=0).learn(5).transitions()
    assert rows(data, 2).tolist() == [
        [0, 0, 2, 0, 1, 2, -1, 0, 0],
        [0, 1, 2, 0, 2, 2, -2, 1, 0],
        [1, 0, 2, 1, 1, 2, -1, 0, 0],
        [1, 1, 2, 1, 2, 2, -2, 0, 1],
        [2, 0, 2, 2, 1, 2, -1, 0, 0],
    ]


@pytest.mark.parametrize("kind", VECTORS)
@pytest.mark.parametrize("make", [Counting, partial(Counting, masked=True), CountingWithMethod])
def test_vector_envs_give_the_transitions_of_single_envs(kind, make):
    copies = [make(length) for length in LENGTHS]
    agent = PrototypeLSPI(VECTORS[kind]([lambda env=env: env for env in copies]), seed=0).learn(40)
    data = agent.transitions()
    assert agent.num_timesteps == 42 and len(data) == sum(env.steps for env in copies)
    for env in copies:
        alone = PrototypeLSPI(make(env.length), seed=0).learn(env.steps).transitions()
        assert np.array_equal(rows(data, env.length), rows(alone, env.length))
        whole = {"r": -sum(range(env.length + 1)), "l": env.length}
        assert agent.ep_info_buffer.count(whole) == env.steps // env.length
        if env.masked:
            own = data[data.observations[:, 2] == env.length]
            assert np.array_equal(own.action_masks, alone.action_masks)
            # After a reset within the step, a method can no longer be asked about the last state.
            unknown = own.truncated & (make is CountingWithMethod and kind in ("SAME_STEP", "SB3"))
            assert np.array_equal(own.next_action_masks, alone.next_action_masks | unknown[:, None])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_masks_reach_the_agent_from_other_processes():
    env = AsyncVectorEnv([CountingWithMethod] * 2)
    try:
        data = PrototypeLSPI(env, seed=0).learn(20).transitions()
    finally:
        env.close()
    assert (data.action_masks.sum(axis=1) == 2).all()


def test_a_native_vector_env_never_links_a_last_state_to_a_first():
    data = PrototypeLSPI(gym.make_vec("CartPole-v1", 3), seed=0).learn(99).transitions()
    position, velocity = data.observations[:, :2].T
    assert data.terminated.any()
    assert np.allclose(data.next_observations[:, 0], position + 0.02 * velocity, atol=1e-6)


@pytest.mark.parametrize("kind", VECTORS)
def test_vector_envs_of_tuples_repeat_with_a_seed(kind):
    def run():
        env = VECTORS[kind]([partial(gym.make, "Blackjack-v1")] * 3)
        return PrototypeLSPI(env, seed=np.int64(3)).learn(30).transitions()

    assert_same_samples(run(), run())


def test_an_env_may_reuse_its_array():
    class Reusing(Counting):
        buffer = np.zeros(3, np.float32)

        def observe(self):
            self.buffer[:] = super().observe()
            return self.buffer

    runs = [PrototypeLSPI(env, seed=0).learn(8).transitions() for env in (Reusing(), Counting())]
    assert_same_samples(*runs)


def test_masks_can_be_ignored():
    with pytest.raises(AssertionError, match="forbidden"):
        PrototypeLSPI(CountingWithMethod(), seed=0, use_masks=False).learn(60)


def test_learning_goes_on_in_the_running_episode_even_if_the_counter_restarts():
    agent = PrototypeLSPI(Counting(length=9), seed=0).learn(2).learn(2, reset_num_timesteps=False)
    assert agent.num_timesteps == 4
    assert agent.learn(1).num_timesteps == 1
    times = agent.transitions().observations[:, :2]
    assert times.tolist() == [[0, 0], [0, 1], [0, 2], [0, 3], [0, 4]]


def test_using_the_training_env_between_calls_makes_no_false_transition():
    env = gym.make("CartPole-v1")
    agent = PrototypeLSPI(env, seed=0).learn(5)
    env.reset()
    data = agent.learn(5, reset_num_timesteps=False).transitions()
    position, velocity = data.observations[:, :2].T
    assert np.allclose(data.next_observations[:, 0], position + 0.02 * velocity, atol=1e-6)


def in_processes(makers):
    return AsyncVectorEnv(makers, context="fork")


def in_sb3s_processes(makers):
    from stable_baselines3.common.vec_env import SubprocVecEnv

    return SubprocVecEnv(makers, start_method="fork")


def assert_each_step_follows_from_its_observation(data):
    assert (data.next_observations - data.observations == [0, 1, 0]).all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "vector", [SyncVectorEnv, sb3_vec_env, in_processes, in_sb3s_processes, None]
)
def test_episodes_go_on_unless_somebody_else_has_used_the_env(vector):
    def use_at_the_last_but_one_step(local, _):
        if local["self"].num_timesteps == local["total_timesteps"] - agent.n_envs:
            env.reset()
        return True

    make = partial(Counting, 50)
    with closing(vector([make] * 2) if vector else TimeLimit(make(), 50)) as env:
        agent = PrototypeLSPI(env, seed=0)
        go_on = partial(agent.learn, 3 * agent.n_envs, reset_num_timesteps=False)
        go_on()
        go_on(callback=lambda *_: True)
        env.reset()
        go_on()
        env.step(np.zeros(2, int) if vector else 0)
        go_on(callback=use_at_the_last_but_one_step)
    assert_each_step_follows_from_its_observation(data := agent.transitions())
    assert data.observations[:: agent.n_envs, 1].tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2, 0, 1, 0]


def test_using_an_env_that_has_no_randomness_or_time_limit_is_noticed():
    agent = PrototypeLSPI(Counting(9), seed=0).learn(2)
    agent.env.reset()
    data = agent.learn(2, reset_num_timesteps=False).transitions()
    assert_each_step_follows_from_its_observation(data)


def test_a_callback_may_change_the_envs_settings_without_ending_its_episode():
    def lengthen(*_):
        env.length += 0.5
        return True

    env = Counting(9)
    assert PrototypeLSPI(env, seed=0).learn(5, lengthen).transitions().starts.sum() == 1


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_vector_env_is_read_in_its_own_mode(mode):
    env = SyncVectorEnv([Counting] * 2, autoreset_mode=mode)
    other = AutoresetMode.SAME_STEP if mode == AutoresetMode.NEXT_STEP else AutoresetMode.NEXT_STEP
    # What making a second vector env does to the first in Gymnasium 1.3.
    env.metadata = {**env.metadata, "autoreset_mode": other}
    data = PrototypeLSPI(env, seed=0).learn(20).transitions()
    assert_each_step_follows_from_its_observation(data)
    assert len(data) == sum(copy.steps for copy in env.envs)


def test_an_outlier_draws_one_warning_that_names_its_step():
    def script(step):
        return [1 + 0.1 * np.sin(step), 1e6 if step in (57, 58) else np.cos(step)], 0.0

    with pytest.warns(UserWarning, match=r"At step 57, obs_1 is 1e\+06") as caught:
        PrototypeLSPI(Scripted(script), seed=0).learn(99)
    assert [warning.filename for warning in caught] == [__file__]


def test_episode_figures_are_the_monitors_where_there_is_one():
    env = TransformReward(RecordEpisodeStatistics(Counting()), lambda reward: 100 * reward)
    assert PrototypeLSPI(env, seed=0).learn(4).ep_info_buffer == [{"r": -6, "l": 3}]


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (([0, np.nan], 1), r"obs\[1\] = nan"),
        (([-np.inf, 0], 1), r"obs\[0\] = -inf"),
        (([0, 0], np.nan), "reward nan"),
        (([0, -1e200], 1), r"obs\[1\] = -1e\+200.*within ±1e\+100"),
        (([0, 0], 1e200), r"reward 1e\+200.*within ±1e\+100"),
        (([0, 0], None), "reward None"),
        (([0, 0], [1, 2]), r"reward \[1, 2\]"),
    ],
)
def test_a_bad_value_names_its_step_and_field_and_loses_nothing(bad, field, tmp_path):
    agent = PrototypeLSPI(Scripted(lambda t: bad if t == 7 else ([t, -t], 1)), seed=0)
    with pytest.raises(ValueError, match=f"At step 7 .*{field}"):
        agent.learn(20)
    agent.save(tmp_path / "kept")
    assert agent.num_timesteps == len(PrototypeLSPI.load(tmp_path / "kept").transitions()) == 6
    data = agent.learn(2, reset_num_timesteps=False).transitions()
    assert data.observations[5:, 0].tolist() == [5, 0, 8]


def test_a_bad_reset_keeps_the_step_before_it():
    class BadStart(Counting):
        def observe(self):
            return super().observe() * (np.nan if self.episode == 1 else 1)

    agent = PrototypeLSPI(BadStart(), seed=0)
    with pytest.raises(ValueError, match="reset before step 4"):
        agent.learn(10)
    assert agent.transitions().terminated.tolist() == [False, False, True]


def test_a_mask_that_allows_nothing_is_an_error_only_while_the_episode_runs():
    class Blocked(CountingWithMethod):
        def mask(self):
            return np.full(3, self.time < 3)

    assert len(PrototypeLSPI(Blocked(length=3), seed=0).learn(8).transitions()) == 8
    with pytest.raises(ValueError, match=r"At step 3 .*allows no action"):
        PrototypeLSPI(Blocked(length=4), seed=0).learn(8)


@pytest.mark.parametrize(
    ("owner", "method", "kept"),
    [(Counting, "step", 4), (Learner, "add", 5), (Learner, "update", 9)],
)
def test_ctrl_c_leaves_the_agent_whole(owner, method, kept, monkeypatch, tmp_path):
    agent, original = PrototypeLSPI(Counting(), seed=0).learn(4), getattr(owner, method)

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        return original(*arguments, **options)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, method, interrupted)
            agent.learn(5, reset_num_timesteps=False)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    agent.save(tmp_path / "stopped")
    for survivor in (agent, PrototypeLSPI.load(tmp_path / "stopped", Counting())):
        assert survivor.num_timesteps == len(survivor.transitions()) == kept
        assert survivor.learn(0, reset_num_timesteps=False).last_fit.samples == kept
        assert survivor.learn(2, reset_num_timesteps=False).last_fit.samples == kept + 2


def test_running_normalisation_draws_a_warning():
    from stable_baselines3.common.vec_env import VecNormalize

    normalised = VecNormalize(sb3_vec_env([Counting]))
    for env in (NormalizeObservation(Counting()), normalised):
        with pytest.warns(UserWarning, match="changes its scale"):
            agent = PrototypeLSPI(env)
    assert agent.get_vec_normalize_env() is normalised


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("vector", [SyncVectorEnv, sb3_vec_env, in_processes])
@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward])
def test_so_does_normalising_each_copy(vector, wrapper):
    with (
        closing(vector([lambda: TimeLimit(wrapper(Counting()), 9)] * 2)) as env,
        pytest.warns(UserWarning, match=f"{wrapper.__name__} changes its scale"),
    ):
        PrototypeLSPI(env)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("Taxi-v3", "Taxi-v4"),
        ("CartPole-v9", "v1"),
        ("no_such_package:Thing-v0", "no_such_package"),
        ("not an id", "not an id"),
        (Counting, "env must be"),
    ],
)
def test_a_wrong_env_is_a_value_error(env, message):
    with pytest.raises(ValueError, match=message):
        PrototypeLSPI(env)
