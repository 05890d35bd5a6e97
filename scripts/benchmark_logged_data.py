"""Fit policies to logs of different quality, go on online, and check the estimates.

python scripts/benchmark_logged_data.py [--seeds N] [--tasks ID ...] [--control-only]

Each task has a fixed controller, which is logged as it is and with noise of three sizes.
docs/logged-data.md has the tables.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from threadpoolctl import threadpool_limits

from protorefine import FiniteMDP, PrototypeLSPI, Transitions, solve
from protorefine.envs import perishables, thermostat
from protorefine.experiments.table import Table

Policy = Callable[[Any], Any]

GAMMA = 0.99
THERMOSTAT, PERISHABLES = "protorefine/Thermostat-v0", "protorefine/Perishables-v0"
LOG_STEPS = {
    THERMOSTAT: 3000,
    PERISHABLES: 3000,
    "Pendulum-v1": 5000,
    "MountainCar-v0": 3000,
    "CartPole-v1": 3000,
    "Taxi-v4": 20_000,
    "FrozenLake-v1": 3000,
}
# The share of actions that are random. On continuous ones, the expert has Gaussian noise instead.
LOGGERS = {"random": 1.0, "noisy": 0.3, "expert": 0.05, "deterministic": 0.0}
EXPERT_NOISE = 0.05  # of the range
ONLINE_STEPS = 1000
TEST_SEEDS = range(10_000, 10_040)
VALUED_TASKS = ("CartPole-v1", "MountainCar-v0", "Pendulum-v1", "Taxi-v4")
HORIZON = 700  # the estimates know no time limit, and γ^700 is under 0.001
PPO_TASKS = ("CartPole-v1", "Pendulum-v1")
PPO_STEPS = 4096  # half-trained, so that it acts unlike any of the logs


def swing_up(observation: np.ndarray) -> np.ndarray:
    """Pump energy towards that of standing upright, and balance near the top."""
    cos, sin, speed = observation
    if cos > 0.85:
        torque = -10 * np.arctan2(sin, cos) - 2 * speed
    else:
        torque = np.copysign(1, speed) * (15 * (1 - cos) - speed**2 / 2)
    return np.clip([torque], -2, 2).astype(np.float32)


def controller(task: str) -> Policy:
    if task in ("Taxi-v4", "FrozenLake-v1"):
        return solve(FiniteMDP.from_env(gym.make(task), GAMMA)).policy.item
    controllers: dict[str, Policy] = {
        THERMOSTAT: thermostat.rule,
        PERISHABLES: perishables.rule,
        "CartPole-v1": lambda observation: int(observation @ (0.1, 0.5, 10, 2) > 0),
        "MountainCar-v0": lambda observation: 2 * int(observation[1] > 0),
        "Pendulum-v1": swing_up,
    }
    return controllers[task]


def logger(task: str, kind: str, seed: int) -> Policy:
    policy, space, rng = controller(task), gym.make(task).action_space, np.random.default_rng(seed)
    space.seed(seed + 1)
    if kind == "expert" and isinstance(space, gym.spaces.Box):
        low, high = space.low, space.high
        return lambda seen: rng.normal(policy(seen), EXPERT_NOISE * (high - low)).clip(low, high)
    return lambda seen: space.sample() if rng.random() < LOGGERS[kind] else policy(seen)


def episode(env: gym.Env, policy: Policy, seed: int) -> Iterator[tuple]:
    observation, _ = env.reset(seed=seed)
    ended = False
    while not ended:
        action = policy(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        yield observation, action, reward, following, terminated, truncated
        observation, ended = following, terminated or truncated


def recorded(env: gym.Env, policy: Policy, length: int, seed: int) -> Transitions:
    # Reset seeds that no other log and no test episode uses.
    steps = (step for reset in count(10**6 * (seed + 1)) for step in episode(env, policy, reset))
    return Transitions(*map(np.array, zip(*islice(steps, length), strict=True)))


class Score(NamedTuple):
    plain: float
    discounted: float

    @classmethod
    def of(cls, rewards: list[list[float]]) -> "Score":
        discounted = [GAMMA ** np.arange(len(paid)) @ paid for paid in rewards]
        return cls(float(np.mean(list(map(sum, rewards)))), float(np.mean(discounted)))


def score(env: gym.Env, policy: Policy) -> Score:
    return Score.of([[step[2] for step in episode(env, policy, seed)] for seed in TEST_SEEDS])


def agent_score(task: str, agent: PrototypeLSPI) -> Score:
    """On the same episodes, side by side, since `predict` is far quicker on a batch."""
    envs = [gym.make(task) for _ in TEST_SEEDS]
    live = {index: envs[index].reset(seed=seed)[0] for index, seed in enumerate(TEST_SEEDS)}
    rewards: list[list[float]] = [[] for _ in envs]
    while live:
        actions = agent.predict(np.array(list(live.values())), deterministic=True)[0]
        for index, action in zip(list(live), actions, strict=True):
            live[index], reward, terminated, truncated, _ = envs[index].step(action)
            rewards[index].append(float(reward))
            if terminated or truncated:
                del live[index]
    return Score.of(rewards)


def fitted_agent(task: str, kind: str, seed: int) -> PrototypeLSPI:
    env = gym.make(task)
    data = recorded(env, logger(task, kind, seed), LOG_STEPS[task], seed)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return PrototypeLSPI(**spaces, gamma=GAMMA, seed=seed).fit(data)


def number(value: float) -> str:
    return f"{value:z.{2 if abs(value) < 1 else 1 if abs(value) < 100 else 0}f}"


def spread(values: list[float]) -> str:
    least, middle, most = (number(some) for some in np.quantile(values, [0, 0.5, 1]))
    return middle if least == most else f"{middle} ({least} to {most})"


def control_rows(task: str, agents: dict[str, list[PrototypeLSPI]]) -> Iterator[tuple]:
    for kind, group in agents.items():
        logged = score(gym.make(task), logger(task, kind, 0))
        fitted, reports = [agent_score(task, a) for a in group], [a.last_fit.log for a in group]
        gains = [one.discounted - logged.discounted for one in fitted]
        told = np.array([(report.gain, report.gain_error) for report in reports])
        yield (
            task.removeprefix("protorefine/"),
            kind,
            number(logged.plain),
            spread([one.plain for one in fitted]),
            f"{np.median([report.supported for report in reports]):.0%}",
            ", ".join(f"{report.step:g}" for report in reports),
            " ± ".join(map(number, np.median(told, axis=0))),
            number(np.median(gains)),
        )


def estimate(agent: PrototypeLSPI, policy: Any, starts: np.ndarray) -> str:
    try:
        return number(agent.policy_value(policy, starts).mean())
    except ValueError:
        return "refused"


def estimate_rows(task: str, agents: dict[str, list[PrototypeLSPI]]) -> Iterator[tuple]:
    env = gym.make(task, max_episode_steps=HORIZON)
    starts = np.array([env.reset(seed=seed)[0] for seed in TEST_SEEDS])
    policies: dict[str, tuple[Any, Policy]] = {"controller": (controller(task),) * 2}
    if task in PPO_TASKS:
        model = PPO("MlpPolicy", task, seed=0, device="cpu").learn(PPO_STEPS)
        policies["SB3 PPO"] = model, lambda seen: model.predict(seen, deterministic=True)[0]
    for name, (policy, act) in policies.items():
        estimates = [estimate(group[0], policy, starts) for group in agents.values()]
        yield task, name, number(score(env, act).discounted), *estimates


def online_row(task: str, agents: list[PrototypeLSPI]) -> tuple:
    """The agents go on learning, beside as many that start from nothing."""
    for agent in agents:
        agent.set_env(gym.make(task))
    fresh = [PrototypeLSPI(task, gamma=GAMMA, seed=agent.seed) for agent in agents]
    scores = (
        spread([agent_score(task, agent.learn(ONLINE_STEPS)).plain for agent in group])
        for group in (fresh, agents)
    )
    return task.removeprefix("protorefine/"), *scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="logs of each quality")
    parser.add_argument("--tasks", nargs="+", choices=list(LOG_STEPS), default=list(LOG_STEPS))
    parser.add_argument("--control-only", action="store_true", help="print only the first table")
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    started = time.process_time()
    control, online, estimates = [], [], []
    with threadpool_limits(1):
        for task in args.tasks:
            print(task, file=sys.stderr)
            agents = {
                kind: [fitted_agent(task, kind, seed) for seed in range(args.seeds)]
                for kind in LOGGERS
            }
            control += control_rows(task, agents)
            if args.control_only:
                continue
            estimates += estimate_rows(task, agents) if task in VALUED_TASKS else []
            online.append(online_row(task, agents["deterministic"]))
    gains = "Supported", "Steps", "Reported gain", "True gain"
    for heads, rows in (
        (("Task", "Behaviour policy", "Its return", "Fitted policy's", *gains), control),
        (("Task", "From nothing", "From the log"), online),
        (("Task", "Policy", "Rollouts", *LOGGERS), estimates),
    ):
        if rows:
            Table(heads, rows).print_markdown()
            print()
    print(f"{time.process_time() - started:.0f} CPU seconds")


if __name__ == "__main__":
    main()
