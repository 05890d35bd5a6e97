"""Each finding on a task that has the fault, and on its healthy twin."""

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import assert_same_samples
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI, Transitions

QUICK = {"seed": 0, "n_prototypes": 2, "gamma": 0.9}


class Line(gym.Env):
    """A point that moves left or right. `pay(x)` is the reward, and an end past ±1 terminates."""

    observation_space, action_space = Box(-2, 2, (1,), float), Discrete(2)

    def __init__(self, pay, ends=False, delayed=False, success=None):
        self.pay, self.ends, self.delayed, self.info = pay, ends, delayed, {"is_success": success}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.last = self.np_random.uniform(-0.3, 0.3), 0
        return np.array([self.x]), {}

    def step(self, action):
        push, self.last = self.last if self.delayed else action, action
        self.x = np.clip(self.x + 0.8 * push - 0.4, -2, 2)
        ended = self.ends and abs(self.x) > 1
        return np.array([self.x]), self.pay(self.x), ended, False, self.info


class Ring(gym.Env):
    """Goes round five cells. Action 1 reverses its direction, which may be hidden."""

    action_space = Discrete(2)

    def __init__(self, hidden):
        self.hidden, self.observation_space = hidden, Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.back = 0, 0
        return 0, {}

    def step(self, action):
        self.back ^= int(action)
        self.cell = (self.cell + 1 - 2 * self.back) % 5
        return self.cell + 5 * self.back * (not self.hidden), 1.0 * self.cell, False, False, {}


def random_log(env, steps):
    env, rows = TimeLimit(env, 40), []
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = env.action_space.sample()
        reached, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, reached, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else reached
    return [np.array(column) for column in zip(*rows, strict=True)]


def fitted(env, steps=300, log=None, **settings):
    agent = PrototypeLSPI(env, **QUICK | settings)
    return agent.fit(Transitions(*(log or random_log(env, steps))))


def topics(agent):
    return [sentence.partition(":")[0] for sentence in agent.diagnose()]


def test_a_hidden_velocity_is_found_in_a_log_and_after_loading(tmp_path):
    whole = gym.make("Pendulum-v1")
    assert fitted(whole, memory=0).diagnose() == []
    agent = fitted(TransformObservation(whole, lambda seen: seen[:2], Box(-1, 1, (2,))), memory=0)
    [finding] = agent.diagnose()
    assert "hides state" in finding and "memory='auto'" in finding
    agent.save(tmp_path / "agent")
    assert PrototypeLSPI.load(tmp_path / "agent").diagnose() == [finding]


def test_a_delayed_action_is_reported_only_while_memory_is_off():
    [finding] = fitted(Line(abs, delayed=True), memory=0).diagnose()
    assert "hides state: a memory of" in finding
    assert fitted(Line(abs, delayed=True)).diagnose() == []


@pytest.mark.parametrize("hidden", [True, False])
def test_hidden_state_among_counted_states(hidden):
    assert topics(fitted(Ring(hidden))) == ["The observation hides state"] * hidden


@pytest.mark.parametrize(
    ("pay", "fires"),
    [
        pytest.param(lambda x: -abs(x) * (abs(x) <= 1), True, id="failing is free"),
        pytest.param(lambda x: -abs(x) if abs(x) <= 1 else -50, False, id="it is penalised"),
        pytest.param(lambda x: -abs(x) if abs(x) <= 1 else -3, False, id="lightly but enough"),
        pytest.param(lambda x: -1 if abs(x) <= 1 else -3, True, id="too lightly"),
        pytest.param(lambda x: 2 - abs(x), False, id="steps pay"),
        pytest.param(lambda x: abs(x) - 2, False, id="costs fall toward a goal"),
        pytest.param(lambda x: -1, False, id="only time costs"),
    ],
)
def test_ending_early_pays(pay, fires):
    assert topics(fitted(Line(pay, ends=True), 150)) == ["Ending early pays"] * fires


def test_a_goal_past_hazards_is_no_failure():
    # Episodes end by themselves, and sooner later on, but always by way of the cheapest steps.
    lengths = [30] * 5 + [12] * 20
    clock = np.concatenate([np.arange(length)[::-1] for length in lengths])[:, None] + 1.0
    rewards, ended = np.where(clock[:, 0] == 6, -9.0, -1.0), clock[:, 0] == 1
    log = [clock / 20, np.arange(len(clock)) % 2, rewards, (clock - 1) / 20, ended, ended & False]
    assert "Ending early pays" not in topics(fitted(Line(abs), log=log))


@pytest.mark.parametrize("success", [True, False])
def test_an_environment_may_say_whether_its_endings_are_failures(success):
    agent = PrototypeLSPI(Line(lambda x: -1, ends=True, success=success), **QUICK).learn(99)
    assert topics(agent) == ["Ending early pays"] * (not success)


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_pole_that_is_charged_for_standing_learns_to_fall(sign):
    env = TransformReward(gym.make("CartPole-v1"), lambda reward: sign * reward)
    assert topics(PrototypeLSPI(env, **QUICK).learn(240)) == ["Ending early pays"] * (sign < 0)


def test_jumping_into_a_hole_passes_up_the_goal():
    env = TransformReward(gym.make("FrozenLake-v1"), lambda reward: 4 * reward - 1)
    assert topics(PrototypeLSPI(env, seed=0).learn(2000)) == ["Ending early pays"]


@pytest.mark.parametrize(
    ("reward", "ends", "fires"), [(-1, False, True), (0, True, True), (1, True, False)]
)
def test_a_reward_that_never_varies(reward, ends, fires):
    agent = fitted(Line(lambda x: reward, ends), 50)
    assert topics(agent) == ["The reward has never varied"] * fires


def test_an_outlier_is_named():
    log = random_log(env := Line(abs), 100)
    log[3][41] = log[0][42] = 1e6
    with pytest.warns(UserWarning, match="At index 41"):
        [finding] = fitted(env, log=log).diagnose()
    assert finding.startswith("At index 41 of the transitions, obs_0 is 1e+06")


@pytest.mark.parametrize(("later", "fires"), [(0.1, True), (1, False), (3, False)])
def test_a_promise_that_is_not_paid(later, fires):
    env = TimeLimit(Ring(hidden=False), 20)
    agent = PrototypeLSPI(env, **QUICK).learn(1000)
    agent.set_env(TransformReward(env, lambda reward: later * reward))
    agent.learn(999, lambda *_: agent.num_timesteps < 240)  # stops before the next fit
    assert topics(agent) == ["The model promises what the environment does not pay"] * fires


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1", "Blackjack-v1"])
def test_healthy_runs_draw_no_finding(name):
    assert PrototypeLSPI(name, seed=0).learn(1500).diagnose() == []


def test_an_agent_without_samples_has_no_finding():
    assert PrototypeLSPI("CartPole-v1").diagnose() == []


@pytest.mark.usefixtures("short_plans")
def test_the_panels_show_the_findings_and_change_no_run(tmp_path, caplog):
    def run(**options):
        env = TimeLimit(Line(lambda x: -abs(x), ends=True), 9)
        return PrototypeLSPI(env, **QUICK, **options).learn(140)

    agent = run(tensorboard_log=tmp_path)
    assert_same_samples(data := agent.transitions(), run().transitions())
    log = EventAccumulator(str(tmp_path / "PrototypeLSPI_1")).Reload()
    [text] = log.Tensors("diagnosis")[-1].tensor_proto.string_val
    [finding] = agent.diagnose()
    assert text.decode().split() == f"Model in use: kernel. {finding}".split()
    for name in ("multi_step_error", "predicted_return", "realised_return"):
        assert [event.step for event in log.Scalars(f"model/{name}")] == [126, 140]
    share = data.terminated.sum() / (data.terminated | data.truncated).sum()
    assert 0 < share < 1
    assert log.Scalars("rollout/terminated_rate")[-1].value == pytest.approx(share)
    assert not caplog.records
