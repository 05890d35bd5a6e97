import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Corridor, Counting, Sampled, Scripted, assert_same_samples
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward

from protorefine import PrototypeLSPI, Transitions

LARGEST = np.finfo(np.float32).max


@pytest.fixture(scope="module")
def cartpole():
    return PrototypeLSPI("CartPole-v1", seed=0).learn(150)


def corridor():
    return PrototypeLSPI(Corridor(), gamma=0.5, seed=0).learn(99)


@pytest.mark.parametrize("space", [Discrete(1), Box(0, 0, (1,))])
def test_a_time_limit_is_not_an_end(space):
    env = Scripted(lambda t: (0, 1))
    env.observation_space, env.reset = space, lambda **_: (0, {})
    agent = PrototypeLSPI(TimeLimit(env, 5), gamma=0.9, seed=0).learn(99)
    assert agent.q_values(0) == pytest.approx([10, 10], rel=0.02)


def test_one_step_episodes_are_each_a_transition():
    env = TransformReward(Sampled(Box(-1, 1, (2,)), Discrete(2), ending=1), lambda _: 3.0)
    agent = PrototypeLSPI(env, seed=0).learn(60)
    assert len(agent.transitions()) == len(agent.ep_info_buffer) == 60
    assert agent.q_values([0, 0]) == pytest.approx([3, 3], rel=0.1)


def test_masks_hold_in_exploring_planning_and_predict():
    agent = corridor()
    # Going on from cell 0 pays -1 four times. The masked action would have made that -1 + 0.
    assert agent.q_values(0)[1] == pytest.approx(-(1 + 0.5 + 0.25 + 0.125), abs=0.02)
    masks = [[True, True, False], [True, False, False]]
    assert agent.predict([0, 0], action_masks=masks)[0].tolist() == [1, 0]


def test_masks_hold_with_continuous_observations():
    env = Counting(masked=True)
    agent = PrototypeLSPI(env, seed=0).learn(150)
    for only in range(3):
        assert agent.predict(env.observe(), action_masks=np.arange(3) == only)[0] == only


def test_a_single_action_steps_a_toy_text_env_before_and_after_learning():
    env, agent = gym.make("FrozenLake-v1"), PrototypeLSPI("FrozenLake-v1", seed=0)
    for steps in (0, 50):
        observation = env.reset(seed=0)[0]
        action, state = agent.learn(steps).predict(observation)
        assert state is None and {action} <= {0, 1, 2, 3} and env.step(action)[0] in range(16)
        assert agent.predict([observation])[0].shape == (1,)


def test_batches_answer_as_single_observations_do(cartpole):
    batch = cartpole.transitions().observations[::30]
    for method in (cartpole.q_values, cartpole.features, lambda obs: cartpole.predict(obs)[0]):
        assert np.allclose(method(batch), [method(observation) for observation in batch])
        assert len(method(batch[:0])) == 0
    assert np.array_equal(cartpole.predict(batch)[0], cartpole.q_values(batch).argmax(axis=1))


@pytest.mark.usefixtures("short_plans")
def test_agents_with_one_seed_agree_and_leave_the_global_generator_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, second, other = (PrototypeLSPI("CartPole-v1", seed=s) for s in (1, np.int64(1), 2))
    for _ in range(2):
        for agent in (first, second, other):
            agent.learn(60, reset_num_timesteps=False)
        first.predict(np.zeros(4), deterministic=False)
        first.explain(np.zeros(4))
    assert_same_samples(first.transitions(), second.transitions())
    assert np.array_equal(first.q_values(np.zeros(4)), second.q_values(np.zeros(4)))
    assert not np.array_equal(first.transitions().actions, other.transitions().actions)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize(
    ("units", "reward_unit"), [(2.0**-30, 2.0**20), ([2**20, 1, 2**-20, 4], 2**-30)]
)
def test_units_do_not_matter(cartpole, units, reward_unit):
    # Powers of two scale exactly, so any difference comes from an absolute threshold.
    env, units = gym.make("CartPole-v1"), np.float32(units)
    space = Box(env.observation_space.low * units, env.observation_space.high * units)
    env = TransformReward(
        TransformObservation(env, lambda x: x * units, space), lambda r: r * reward_unit
    )
    scaled, seen = PrototypeLSPI(env, seed=0).learn(150), cartpole.transitions().observations
    assert np.array_equal(scaled.transitions().actions, cartpole.transitions().actions)
    assert np.allclose(
        scaled.q_values(seen * units) / reward_unit, cartpole.q_values(seen), rtol=1e-3
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-LARGEST, LARGEST), (-10, np.inf)])
def test_wide_bounds_and_a_constant_channel_change_no_decision(bounds):
    rng = np.random.default_rng(0)
    position, actions = rng.uniform(-1, 1, 200), rng.integers(2, size=200)
    moved = 0.8 * position + 0.4 * actions - 0.2
    before, after = (np.column_stack([x, np.full(200, 7)]) for x in (position, moved))
    data = Transitions(before, actions, -np.abs(moved), after, np.zeros(200, bool))
    spaces = {"observation_space": Box(*bounds, (2,)), "action_space": Discrete(2)}
    agent = PrototypeLSPI(**spaces, seed=0, gamma=0.9)
    assert agent.fit(data).predict([[-0.7, 7], [0.7, 7]])[0].tolist() == [1, 0]


def test_a_feature_map_stays_as_it_was(cartpole):
    agent, seen = pickle.loads(pickle.dumps(cartpole)), cartpole.transitions().observations[:5]  # noqa: S301
    frozen, features = agent.feature_map(), agent.features(seen)
    agent.learn(50)
    assert features.shape[1] > 0 and np.array_equal(frozen(seen), features)
    assert not np.array_equal(agent.features(seen), features)


def test_explanations_speak_in_the_envs_own_observations():
    space = Dict(gear=Discrete(3, start=1), speed=Box(0, 9, (2,)))
    env = Sampled(space, Discrete(2))
    agent = PrototypeLSPI(env, seed=0).learn(80)
    found = agent.explain(env.seen[0])
    assert found.prototypes and all(prototype in space for prototype in found.prototypes)
    assert len(found.distances) == len(found.prototypes) and (np.diff(found.distances) >= 0).all()
    assert np.allclose(found.q_values, agent.q_values(env.seen[0]))
    assert agent.explain({"gear": 1, "speed": [90, 90]}).novelty > found.novelty
    axes = agent.plot_relevance().axes[0]
    labels = {label.get_text() for label in axes.get_xticklabels() + axes.get_yticklabels()}
    assert labels >= {"gear", "speed_0", "speed_1"}
    with pytest.raises(ValueError, match="one observation"):
        agent.explain(env.seen[:2])


def test_replanning_takes_no_new_samples():
    agent = corridor().replan(gamma=0.9)
    assert agent.gamma == 0.9 and agent.num_timesteps == 99
    assert agent.q_values(0)[1] == pytest.approx(-(1 + 0.9 + 0.81 + 0.729), abs=0.05)
    agent.replan(reward=lambda data: data.actions == 0)
    assert agent.predict(0, action_masks=[1, 1, 0])[0] == 0
    assert agent.q_values(0)[0] == pytest.approx(10, abs=0.2)


def test_a_refused_replan_changes_nothing():
    agent = corridor()
    before = agent.q_values(range(4))
    for change in (
        {"gamma": 1},
        {"reward": lambda data: 1},
        {"reward": lambda d: d.rewards * np.nan},
    ):
        with pytest.raises(ValueError, match=next(iter(change))):
            agent.replan(**change)
    assert agent.gamma == 0.5 and np.array_equal(agent.q_values(range(4)), before)


def test_the_value_of_a_function_and_of_a_model():
    agent, going_on = corridor(), {cell: 1 for cell in range(5)}
    assert agent.policy_value(going_on.get, [2, 3]) == pytest.approx([-1.5, -1], abs=0.02)
    assert agent.policy_value(lambda cell: 0, 0) == pytest.approx(-2 / (1 - 0.5), abs=0.05)
    assert agent.policy_value(agent).mean() == pytest.approx(-1.875, abs=0.02)
    with pytest.raises(ValueError, match="valid action"):
        agent.policy_value(lambda cell: 7)


def test_exported_samples_fit_a_new_agent_that_goes_on_online(tmp_path):
    teacher = corridor()
    teacher.transitions().write(tmp_path / "steps.npz")
    pupil = PrototypeLSPI(observation_space=Discrete(5), action_space=Discrete(3), gamma=0.5)
    pupil.fit(Transitions.read(tmp_path / "steps.npz"))
    assert np.allclose(
        pupil.q_values(range(4))[:, :2], teacher.q_values(range(4))[:, :2], atol=0.05
    )
    with pytest.raises(ValueError, match="set_env"):
        pupil.learn(10)
    pupil.set_env(Corridor())
    assert pupil.learn(10).num_timesteps == 10 and pupil.last_fit.samples == 109


def test_logged_actions_are_checked_and_one_row_is_enough():
    agent = PrototypeLSPI(observation_space=Box(-1, 1, (3,)), action_space=Discrete(3))
    row = [[0, 0.5, 1]]
    with pytest.raises(ValueError, match=r"2\.5"):
        agent.fit(Transitions(row, [2.5], [1], row, [True]))
    with pytest.raises(ValueError, match="its own mask"):
        agent.fit(Transitions(row, [2], [1], row, [True], None, [[1, 1, 0]], [[1, 1, 0]]))
    agent.fit(Transitions(row, [2.0], [1], row, [True]))
    assert agent.transitions().actions.tolist() == [2]
    assert agent.q_values(row)[0] == pytest.approx([-np.inf, -np.inf, 1], abs=0.01)


@pytest.mark.parametrize("space", [Discrete(9), Box(0, 9, (1,))])
def test_a_fitted_policy_keeps_to_the_logged_action_though_it_only_loses(space):
    space.seed(0)
    seen = np.array([space.sample() for _ in range(101)])
    data = Transitions(seen[:-1], np.ones(100), -np.ones(100), seen[1:], np.zeros(100, bool))
    agent = PrototypeLSPI(observation_space=space, action_space=Discrete(3), seed=0).fit(data)
    assert (agent.predict(seen)[0] == 1).all()


@pytest.mark.usefixtures("short_plans")
def test_past_its_caps_the_agent_thins_and_goes_on(tmp_path):
    agent = PrototypeLSPI("Pendulum-v1", seed=0, max_samples=100, max_states=32).learn(300)
    agent.save(tmp_path / "agent")
    agent = PrototypeLSPI.load(tmp_path / "agent", "Pendulum-v1")
    assert agent.learn(50, reset_num_timesteps=False).num_timesteps == 350
    assert 50 < len(agent.transitions()) <= 100 and len(agent.fitted_model.observations) <= 32


def test_an_env_must_fit_the_agents_spaces():
    agent = PrototypeLSPI(observation_space=Box(-np.inf, np.inf, (3,)), action_space=Box(-1, 1))
    agent.set_env("Pendulum-v1")
    with pytest.raises(ValueError, match="observation space"):
        agent.set_env("MountainCarContinuous-v0")
    with pytest.raises(ValueError, match="action space"):
        agent.set_env(Counting())
    with pytest.raises(ValueError, match="observation space"):
        PrototypeLSPI("FrozenLake-v1").set_env("FrozenLake8x8-v1")
    assert agent.env.spec.id == "Pendulum-v1"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PrototypeLSPI(), "Give an env"),
        (lambda: PrototypeLSPI(Corridor(), gamma=1), "gamma"),
        (lambda: PrototypeLSPI(Corridor(), gama=0.9), "Did you mean 'gamma'"),
        (lambda: PrototypeLSPI(Corridor(), tensorboard="runs"), "Did you mean 'tensorboard_log'"),
        (lambda: PrototypeLSPI("MlpPolicy", Corridor()), "environment comes first"),
        (lambda: PrototypeLSPI(Corridor(), batch_size=64), "leave it out"),
        (lambda: PrototypeLSPI(Corridor(), device="tpu"), "device must be 'cpu', 'gpu' or 'cuda'"),
        (lambda: PrototypeLSPI(Corridor(), cores=8), "cores must be 1 or 2"),
        (lambda: PrototypeLSPI(Corridor(), max_samples=100.5), "whole number"),
        (lambda: PrototypeLSPI(Corridor(), seed=-1), "seed"),
        (lambda: PrototypeLSPI(Corridor(), use_masks="no"), "use_masks"),
        (lambda: PrototypeLSPI(Corridor(), tensorboard_log=True), "tensorboard_log"),
        (lambda: PrototypeLSPI(Corridor()).learn(2.5), "total_timesteps"),
        (lambda: PrototypeLSPI(Corridor()).learn(np.inf), "total_timesteps"),
        (lambda: PrototypeLSPI(Corridor()).learn(5, callback="eval"), "callback"),
        (lambda: PrototypeLSPI(Corridor()).fit("steps.csv"), "Transitions.read"),
        (lambda: PrototypeLSPI(Corridor()).transitions(), "learn or fit first"),
        (lambda: PrototypeLSPI(Corridor()).replan(gamma=0.5), "learn or fit first"),
    ],
)
def test_mistakes_name_their_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_whole_numbers_may_be_written_with_an_exponent():
    assert repr(PrototypeLSPI(Corridor(), max_samples=1e4).settings.max_samples) == "10000"


def test_large_libraries_are_imported_late_or_never(tmp_path):
    program = (
        "import sys; from protorefine import PrototypeLSPI;"
        "assert not {'numba', 'scipy', 'tensorboard'} & set(sys.modules);"
        "agent = PrototypeLSPI('FrozenLake-v1').learn(1e1, callback=lambda *_: True);"
        "assert agent.get_env().num_envs == 1; agent.save('agent'); PrototypeLSPI.load('agent');"
        "assert not {'torch', 'stable_baselines3', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
