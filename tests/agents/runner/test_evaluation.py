import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Counting, CountingWithMethod

from protorefine.agents.runner import evaluation
from protorefine.agents.runner.evaluation import run_episodes


class Rule:
    def __init__(self, rule):
        self.rule = rule

    def predict(self, observations, deterministic):
        return self.rule(observations), None


class FirstAllowed:
    def predict(self, observations, deterministic, action_masks):
        return action_masks.argmax(axis=1), None


@pytest.mark.parametrize("copies", [1, 3, 9])
def test_batched_episodes_are_those_of_a_plain_loop(copies):
    env, expected = gym.make("CartPole-v1"), []
    for seed in range(7):
        observation, steps, over = env.reset(seed=seed)[0], 0, False
        while not over:
            observation, _, over, _, _ = env.step(int(observation[2] > 0))
            steps += 1
        expected.append(steps)
    envs = [gym.make("CartPole-v1") for _ in range(copies)]
    result = run_episodes(Rule(lambda batch: (batch[:, 2] > 0).astype(int)), envs, np.arange(7))
    assert result.returns.tolist() == result.lengths.tolist() == expected
    assert result.cap_message is None and np.isnan(result.successes).all()


def test_an_env_without_a_time_limit_is_capped_and_says_so(monkeypatch):
    monkeypatch.setattr(evaluation, "STEP_CAP", 50)
    result = run_episodes(Rule(np.zeros_like), gym.make("CliffWalking-v1"), [0, 1])
    assert (
        result.mean == -50
        and "2 of 2 episodes had not ended at the cap of 50" in result.cap_message
    )
    assert not run_episodes(Rule(np.zeros_like), gym.make("Taxi-v4"), [0]).capped.any()


@pytest.mark.parametrize("env", [Counting(masked=True), CountingWithMethod()])
def test_masks_reach_a_policy_that_takes_them(env):
    frames = []
    result = run_episodes(FirstAllowed(), env, [0, 1], on_step=lambda env: frames.append(env.time))
    assert result.returns.tolist() == [-6, -6] and frames == [0, 1, 2, 3] * 2


def test_a_policy_that_learned_without_masks_gets_none():
    class Unmasked:
        use_masks = False

        def predict(self, observations, deterministic, action_masks=None):
            assert action_masks is None
            return np.zeros_like(observations), None

    assert run_episodes(Unmasked(), gym.make("Taxi-v4"), [0]).mean == -200


def test_a_policy_with_a_memory_gets_its_state_back():
    class Alternating:
        """Its state counts each row's steps, by which it pushes left and right in turn."""

        def predict(self, observations, state=None, episode_start=None, deterministic=True):
            steps = np.zeros(len(observations), int) if state is None else state * ~episode_start
            return steps % 2, steps + 1

    def length(seed):
        env, steps = gym.make("CartPole-v1"), 0
        env.reset(seed=seed)
        while not env.step(steps % 2)[2]:
            steps += 1
        return steps + 1

    envs = [gym.make("CartPole-v1") for _ in range(3)]
    assert list(run_episodes(Alternating(), envs, range(7)).lengths) == [*map(length, range(7))]
