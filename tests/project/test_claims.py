"""The agent meets the targets of README.md and docs/results.md, with its default settings.

Runs are chaotic, and so differ between processors. Each therefore gets about twice the published
steps, and is judged by the median of the first three seeds.
"""

import gymnasium as gym
import numpy as np
import pytest
from medians import assert_median

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.envs.families.base import reference_returns
from protorefine.experiments.benchmark.scores import cost_ratio
from protorefine.experiments.compare.scoring import expected_return

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EPISODES = range(10_000, 10_020)


def score(agent, env_id, **options):
    return run_episodes(agent, [gym.make(env_id, **options) for _ in EPISODES], EPISODES).mean


@pytest.mark.parametrize(
    ("env_id", "steps", "target"),
    [
        ("CartPole-v1", 250, 475),
        ("Pendulum-v1", 400, -200),
        ("MountainCarContinuous-v0", 600, 90),
        pytest.param("protorefine/NoisyCartPole-v0", 350, 475, marks=pytest.mark.slow),
        ("protorefine/NoisyPendulum-v0", 500, -200),
        ("protorefine/RotatedNoisyPendulum-v0", 600, -200),
    ],
)
def test_the_kernel_model_meets_the_target(env_id, steps, target):
    def run(seed):
        agent = PrototypeLSPI(env_id, seed=seed).learn(steps)
        assert agent.model_kind == "kernel"
        return score(agent, env_id)

    assert_median(run, lambda found: found >= target)


@pytest.mark.parametrize(
    ("env_id", "steps", "length", "target"),
    [
        ("CliffWalking-v1", 200, 200, -13),
        ("FrozenLake-v1", 1500, 100, 0.7),
        ("Taxi-v4", 2900, 200, 7.5),
    ],
)
def test_counts_meet_the_target(env_id, steps, length, target):
    def run(seed):
        agent = PrototypeLSPI(env_id, seed=seed).learn(steps)
        assert agent.model_kind == "counts"
        return expected_return(agent, gym.make(env_id), length)

    assert_median(run, lambda found: found >= target)


@pytest.mark.slow
def test_the_stock_family_costs_about_what_its_best_base_stock_does():
    env_id = "protorefine/Stock-v0"

    def run(seed):
        env = gym.make(env_id, task=seed)  # Each seed has a task of its own.
        achieved = score(PrototypeLSPI(env, seed=seed).learn(600), env_id, task=seed)
        return cost_ratio(achieved, np.mean(reference_returns(env, EPISODES)))

    assert_median(run, lambda ratio: ratio <= 1.25)


@pytest.mark.slow
def test_the_shipped_networks_meet_the_target_on_a_robot():
    def run(seed):
        agent = PrototypeLSPI("Reacher-v5", seed=seed).learn(2000)
        assert agent.model_kind == "network"
        return score(agent, "Reacher-v5")

    assert_median(run, lambda found: found >= -6)
