"""A policy fitted to a log keeps to its behaviour policy, except where the log shows better."""

import runpy
from functools import cache, partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete

from protorefine import PrototypeLSPI, Transitions

LINE, PUSH = Box(-2, 2, (1,), np.float64), Box(-1, 1, (1,), np.float64)
GAMMA, LENGTH = 0.9, 15
NEW = np.linspace(-0.8, 0.8, 41)[:, None]


def fitted(data, observation_space=LINE, action_space=PUSH, seed=0, **settings):
    spaces = {"observation_space": observation_space, "action_space": action_space}
    return PrototypeLSPI(**spaces, gamma=GAMMA, seed=seed, max_states=64, **settings).fit(data)


def episodes(controller, count):
    """x ← x + 0.2a from evenly spread starts, at a cost of x². The arrays have time second."""
    x, steps = np.random.default_rng(0).permutation(np.linspace(-1, 1, count))[:, None], []
    for time in range(LENGTH):
        action = controller(x)
        after, last = x + 0.2 * action, np.full(count, time == LENGTH - 1)
        steps.append((x, action, -(after[:, 0] ** 2), after, np.zeros(count, bool), last))
        x = after
    return [np.stack(part, axis=1) for part in zip(*steps, strict=True)]


def true_return(controller):
    return (episodes(controller, 200)[2] @ GAMMA ** np.arange(LENGTH)).mean()


def sluggish(noise):
    rng = np.random.default_rng(1)
    return lambda x: rng.normal(-0.4 * x, noise).clip(-1, 1)


@cache
def of_sluggish(noise, seed):
    return fitted(Transitions(*map(np.concatenate, episodes(sluggish(noise), 30))), seed=seed)


def one_step(seen, actions, rewards, *masks):
    return Transitions(seen, actions, rewards, seen, np.ones(len(seen), bool), None, *masks)


def order_up_to(stock):
    return np.clip(7 - stock.sum(axis=1), 0, 5).astype(int)


@cache
def of_stock_rule(seed):
    rng = np.random.default_rng(seed)
    stock = rng.integers(6, size=(300, 2)).astype(float)
    data = one_step(stock, order_up_to(stock), rng.normal(size=300))
    return fitted(data, Box(0, 9, (2,), np.float64), Discrete(8), model="kernel")


def test_a_deterministic_controller_is_kept_as_it_is():
    agent = of_sluggish(0, 0)
    np.testing.assert_allclose(agent.predict(NEW)[0], -0.4 * NEW, atol=1e-3)
    report = agent.last_fit.log
    assert report.step == 0 and report.supported < 0.2 and abs(report.gain) < 1e-3
    assert "keeps to the logged actions" in str(report)


def test_a_log_of_two_episodes_is_kept_to_as_well():
    agent = fitted(Transitions(*map(np.concatenate, episodes(sluggish(0), 2))))
    np.testing.assert_allclose(agent.predict(NEW)[0], -0.4 * NEW, atol=0.01)


@pytest.mark.parametrize("noise", [0.1, 0.5])
def test_noise_lets_it_improve_by_about_what_is_reported(noise):
    agent = of_sluggish(noise, 0)
    score, report = true_return(lambda x: agent.predict(x)[0]), agent.last_fit.log
    assert score > true_return(sluggish(0)) + 0.1
    gain = score - true_return(sluggish(noise))
    assert report.gain == pytest.approx(gain, abs=2 * report.gain_error + 0.1 * gain)
    assert 0 < report.gain_error < gain / 2


def test_more_noise_vouches_for_more():
    logs = [[of_sluggish(noise, seed).last_fit.log for seed in range(3)] for noise in (0.1, 0.5)]
    little, much = np.median([[(log.step, log.supported) for log in row] for row in logs], axis=1)
    assert (little > 0).all() and (little < much).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_rule_for_amounts_is_followed_exactly_and_no_untried_action_is_taken(seed):
    stock = np.array(np.divmod(np.arange(100), 10), float).T
    assert np.array_equal(of_stock_rule(seed).predict(stock)[0], order_up_to(stock))


def test_a_rule_that_is_not_linear_is_followed():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 1))
    agent = fitted(one_step(x, np.sin(5 * x), x[:, 0]))
    np.testing.assert_allclose(agent.predict(NEW)[0], np.sin(5 * NEW), atol=0.05)


def test_masks_do_not_pass_for_behaviour_noise():
    rng = np.random.default_rng(0)
    x, free = rng.uniform(-1, 1, (200, 1)), rng.random(200) < 0.7
    masks = np.column_stack([np.ones(200, bool), free])
    agent = fitted(one_step(x, 1 * free, 1.0 * free, masks, masks), action_space=Discrete(2))
    assert agent.predict(NEW)[0].all() and agent.last_fit.log.gain == 0


@pytest.mark.parametrize("model", ["kernel", "counts"])
@pytest.mark.parametrize("advantage", [-0.2, 2])
def test_a_rare_action_is_taken_for_its_merit_and_not_for_sampling_noise(model, advantage):
    rng = np.random.default_rng(0)
    x, rare = rng.integers(30, size=(600, 1)) / 30, rng.random(600) < 0.15
    data = one_step(x, 1 * rare, rng.normal(advantage * rare))
    agent = fitted(data, action_space=Discrete(2), model=model)
    assert agent.predict(x)[0].mean() == pytest.approx(float(advantage > 0), abs=0.1)
    gain, report = advantage * (agent.predict(x)[0].mean() - rare.mean()), agent.last_fit.log
    assert abs(report.gain - gain) < 2 * report.gain_error + 0.05 < 2


@pytest.mark.parametrize("space", [PUSH, Discrete(5)], ids=["box", "finite"])
def test_a_log_of_every_action_from_each_state_gives_the_best_at_new_states(space):
    x = np.random.default_rng(0).uniform(-1, 1, (60, 1)).repeat(5, axis=0)
    indices = np.tile(np.arange(5), 60)
    pushes = indices[:, None] / 2 - 1
    data = one_step(x, pushes if space is PUSH else indices, -((pushes - x)[:, 0] ** 2))
    agent = fitted(data, action_space=space, model="kernel")
    chosen = agent.predict(NEW)[0]
    # The nearest of five levels is at most 0.25 from x.
    assert np.abs((chosen if space is PUSH else chosen[:, None] / 2 - 1) - NEW).max() < 0.3
    assert agent.last_fit.log.step == 1 and agent.last_fit.log.supported > 0.9


@pytest.mark.parametrize("make", [partial(of_sluggish, 0.1), of_stock_rule], ids=["box", "finite"])
def test_a_guarded_policy_is_the_same_saved_and_exported(make, tmp_path):
    agent = make(0)
    seen = agent.transitions().observations.astype(np.float32)
    actions = agent.predict(seen)[0]
    agent.save(tmp_path / "agent")
    loaded = PrototypeLSPI.load(tmp_path / "agent")
    assert np.array_equal(loaded.predict(seen)[0], actions)
    assert loaded.last_fit == agent.last_fit and loaded.last_fit.log.step < 1
    assert loaded.explain(seen[0]).prototypes and np.isfinite(loaded.relevance).all()
    for name in ("policy.py", "policy.onnx"):
        loaded.linear_policy().export(tmp_path / name)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for exported in (
        runpy.run_path(str(tmp_path / "policy.py"))["predict"](seen),
        session.run(None, {"observation": seen})[0],
    ):
        np.testing.assert_allclose(np.reshape(exported, actions.shape), actions, atol=1e-4)


class Drift(gym.Env):
    observation_space, action_space = LINE, PUSH

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return self.x, {}

    def step(self, action):
        self.x = (self.x + 0.2 * action).clip(-2, 2)
        return self.x, -(self.x[0] ** 2), False, False, {}


def test_the_agents_own_samples_free_it_from_the_behaviour_policy(tmp_path):
    of_sluggish(0, 0).save(tmp_path / "agent")
    agent = PrototypeLSPI.load(tmp_path / "agent", gym.wrappers.TimeLimit(Drift(), LENGTH))
    agent.exploration = 20  # After a log without noise, exploring would widen only slowly.
    assert agent.learn(30 * LENGTH).last_fit.log is None  # as many as the log has
    best = true_return(lambda x: (-5 * x).clip(-1, 1))
    assert true_return(sluggish(0)) < 3 * best
    assert true_return(lambda x: agent.predict(x)[0]) > 1.2 * best


def test_a_random_behaviour_policys_accidental_preferences_are_not_kept():
    # Each state is seen with each of four actions, one of them thrice. Only the best is paid.
    x, actions = np.arange(40).repeat(6)[:, None] / 40, np.tile([0, 0, 0, 1, 2, 3], 40)
    data = one_step(x, actions, 1.0 * (actions == 3))
    agent = fitted(data, action_space=Discrete(4), model="counts")
    assert (agent.predict(x)[0] == 3).all()


def test_one_busy_state_of_random_actions_does_not_make_the_behaviour_random():
    rng = np.random.default_rng(0)
    states = rng.permutation(np.append(np.zeros(3000, int), rng.integers(1, 21, 2000)))
    at_random = (states == 0) | (rng.random(5000) < 0.1)
    actions = at_random * rng.integers(4, size=5000)
    rewards = (states > 0) * (0.3 * (actions == 0) + rng.normal(size=5000))
    agent = fitted(one_step(states, actions, rewards), Discrete(21), Discrete(4))
    assert not agent.predict(np.arange(1, 21))[0].any()


def test_a_changed_setting_keeps_the_count_of_logged_samples(tmp_path):
    env = gym.wrappers.TimeLimit(Drift(), LENGTH)
    log = PrototypeLSPI(env, seed=0).learn(60).transitions()
    PrototypeLSPI(env, seed=0).fit(log).learn(30).save(tmp_path / "agent")
    assert PrototypeLSPI.load(tmp_path / "agent", env, gamma=0.5).learn(40).last_fit.log is None
