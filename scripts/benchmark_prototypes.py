"""What prototypes add: `basis="refined"` against `"tabular"`, fitted to the same random steps.

The tasks are those where one value function should say too little to learn a metric from. Each has
eight noise channels.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from benchmark_logged_data import TEST_SEEDS, recorded
from scipy.stats import t as student
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.cli.options import at_least
from protorefine.envs.noise import NoiseChannels
from protorefine.experiments.table import Table

Reward = Callable[[np.ndarray], np.ndarray]  # of the observation that a step leads to

BASES = ("refined", "tabular")
FIELD_STEPS = 40
SOURCES = np.array([(0.2, 0.2), (0.8, 0.3), (0.3, 0.8)])


def one_patch(observations: np.ndarray) -> np.ndarray:
    return 1.0 * (np.linalg.norm(observations[..., :2] - SOURCES[1], axis=-1) < 0.15)


def three_sources(observations: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(observations[..., None, :2] - SOURCES, axis=-1)
    return np.exp(-((gaps / 0.12) ** 2)) @ (1.0, 0.7, 0.4)


def westward(observations: np.ndarray) -> np.ndarray:
    return -observations[..., 0]


class Repaid(gym.Wrapper):
    """Another reward, and no ending."""

    def __init__(self, env: gym.Env, reward: Reward) -> None:
        super().__init__(env)
        self._reward = reward

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, _, _, truncated, info = self.env.step(action)
        return observation, float(self._reward(observation)), False, truncated, info


def field(reward: Reward, noise: float = 0.01) -> Callable[[], gym.Env]:
    """Puddle world's square and moves, with another reward."""
    settings: dict[str, Any] = {"noise": noise, "max_episode_steps": FIELD_STEPS}
    return lambda: Repaid(NoiseChannels(gym.make("protorefine/PuddleWorld-v0", **settings)), reward)


class Case(NamedTuple):
    name: str
    make: Callable[[], gym.Env]
    steps: int
    later_reward: Reward | None = None


CASES = [
    Case("Sparse reward", field(one_patch), 1000),
    Case("Three sources", field(three_sources), 1000),
    Case("Sparse reward, gusts", field(one_patch, 0.1), 1000),
    Case("Three sources, gusts", field(three_sources, 0.1), 1000),
    Case("Reward changed", field(westward), 1000, three_sources),
    Case("Little data: CartPole", lambda: gym.make("protorefine/NoisyCartPole-v0"), 150),
    Case("Little data: Pendulum", lambda: gym.make("protorefine/NoisyPendulum-v0"), 400),
]


def paired_returns(case: Case, seed: int) -> list[float]:
    """The mean test return of each basis, from one log."""
    env, later = case.make(), case.later_reward
    env.action_space.seed(seed)
    data = recorded(env, lambda _: env.action_space.sample(), case.steps, seed)
    envs = [(field(later) if later else case.make)() for _ in TEST_SEEDS]
    returns = []
    for basis in BASES:
        agent = PrototypeLSPI(env, basis=basis, seed=seed).fit(data)
        if later:
            agent.replan(reward=lambda held: later(held.next_observations))
        returns.append(run_episodes(agent, envs, TEST_SEEDS).mean)
    return returns


def row(case: Case, seeds: range) -> tuple[str, ...]:
    returns = np.array([paired_returns(case, seed) for seed in seeds])
    gains = returns[:, 0] - returns[:, 1]
    margin = student.ppf(0.975, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
    means = (f"{mean:.1f}" for mean in returns.mean(axis=0))
    return case.name, f"{case.steps:,}", *means, f"{gains.mean():+.1f} ± {margin:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=at_least(2), default=12, help="logs of each task")
    parser.add_argument("--seed", type=at_least(0), default=0, help="the first")
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.seeds)
    with threadpool_limits(1):
        rows = [row(case, seeds) for case in CASES]
    Table(("Task", "Steps", *BASES, "Gain, with 95% margin"), rows).print_markdown()


if __name__ == "__main__":
    main()
