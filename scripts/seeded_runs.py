"""Short seeded runs that between them take every branch of the learner and of a saved file.

`seeded_weights.py` records their weights, and `keep_saved_files.py` saves their agents.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit

from protorefine import PrototypeLSPI, Transitions

FORMAT_1 = Path(__file__).resolve().parents[1] / "tests" / "saved" / "format_1"
SMALL: dict[str, Any] = {"seed": 0, "n_prototypes": 2, "max_states": 300}


class Integrator(gym.Env):
    """x ← x + gain × action, for a reward of -|x - target|."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), float), Box(-1, 1, (1,), float)

    def __init__(self, target: float = 0.0, gain: float = 0.1) -> None:
        self.target, self.gain = target, gain

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return self.x, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.x = self.x + self.gain * action
        return self.x, -abs(self.x[0] - self.target), False, False, {}


class Late(Integrator):
    """The same motion, with each action arriving two steps late."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self.pending = [0.0, 0.0]
        return super().reset(seed=seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.pending.append(action)
        return super().step(self.pending.pop(0))


class Slider(Integrator):
    """The same motion with a goal. Each step costs 1 until the goal is within 0.1."""

    observation_space = Dict(achieved_goal=Box(-9, 9, (1,)), desired_goal=Box(-9, 9, (1,)))

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        super().step(action)
        seen = self._observe()
        return seen, float(self.compute_reward(**seen, info={})), False, False, {}

    def _observe(self) -> dict[str, Any]:
        return {"achieved_goal": np.float32(self.x), "desired_goal": np.float32(self.goal)}


class Room(gym.Env):
    """A heater with six levels, a window that seldom moves, a label, and a masked action."""

    observation_space = Dict(heat=Box(0, 60, (1,)), window=Discrete(2), day=Discrete(3))
    action_space = Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.heat, self.window = self.np_random.uniform(12, 28), 0
        self.day = int(self.np_random.integers(3))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        loss = (0.1 + 0.1 * self.window) * (self.heat - 10 - self.day)
        self.heat += 0.5 * action - loss + 0.05 * self.np_random.normal()
        self.window ^= int(self.np_random.random() < 0.08)
        return self._observe(), -abs(self.heat - 20), False, False, {}

    def action_masks(self) -> list[bool]:
        return [True] * 5 + [not self.window]

    def _observe(self) -> dict[str, Any]:
        return {"heat": np.float32([self.heat]), "window": self.window, "day": self.day}


class Ring(gym.Env):
    """Forty labelled cells with a continuous action, which counts round to three levels."""

    observation_space, action_space = Discrete(40), Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(40))
        return self.cell, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.cell = (self.cell + round(float(action[0]))) % 40
        return self.cell, -abs(self.cell - 20) / 20, False, False, {}


ENVS: dict[str, Callable[[], gym.Env]] = {
    "integrator": lambda: TimeLimit(Integrator(), 30),
    "moved": lambda: TimeLimit(Integrator(target=0.5), 30),
    "reversed": lambda: TimeLimit(Integrator(gain=-0.1), 30),
    "late": lambda: TimeLimit(Late(), 30),
    "slider": lambda: TimeLimit(Slider(), 20),
    "room": lambda: TimeLimit(Room(), 30),
    "ring": lambda: TimeLimit(Ring(), 30),
}


def make(name: str) -> gym.Env:
    return ENVS[name]() if name in ENVS else gym.make(name)


def learned(env: str, steps: int, **settings: Any) -> PrototypeLSPI:
    return PrototypeLSPI(make(env), **SMALL | settings).learn(steps)


def changed(env: str, first: int, second: int) -> PrototypeLSPI:
    agent = learned("integrator", first)
    agent.set_env(make(env))
    return agent.learn(second, reset_num_timesteps=False)


def from_log(name: str, rule: Callable[[Any, Any], Any], **settings: Any) -> PrototypeLSPI:
    env, rng, rows = make(name), np.random.default_rng(0), []
    observation = env.reset(seed=0)[0]
    for _ in range(400):
        after, reward, *ends, _ = env.step(action := rule(observation, rng))
        rows.append((observation, action, reward, after, *ends))
        observation = env.reset()[0] if any(ends) else after
    return PrototypeLSPI(env, **SMALL | settings).fit(Transitions(*zip(*rows, strict=True)))


def stopped(steps: int) -> PrototypeLSPI:
    """With samples that are newer than its last fit."""
    agent = PrototypeLSPI(make("integrator"), **SMALL)
    return agent.learn(1000, callback=lambda *_: agent.num_timesteps < steps)


def _slow(x: Any, rng: np.random.Generator) -> Any:
    return np.clip(-x + 0.1 * rng.normal(), -1, 1)


def _lean(x: Any, rng: np.random.Generator) -> int:
    return int(x[2] > 0) if rng.random() > 0.2 else int(rng.integers(2))


def _down(state: Any, rng: np.random.Generator) -> int:
    return 1 if rng.random() > 0.4 else int(rng.integers(4))


# Each run's name, the environment that scores it, and how its agent is made.
RUNS: dict[str, tuple[str, Callable[[], PrototypeLSPI]]] = {
    "unfitted": ("integrator", lambda: PrototypeLSPI(make("integrator"), **SMALL)),
    "newer_samples": ("integrator", lambda: stopped(115)),
    "thinned": ("integrator", lambda: learned("integrator", 260, max_samples=150)),
    "counts": ("FrozenLake-v1", lambda: learned("FrozenLake-v1", 600, n_prototypes=16)),
    "counts_krylov": ("CliffWalking-v1", lambda: learned("CliffWalking-v1", 300, basis="krylov")),
    "counts_box_actions": ("ring", lambda: learned("ring", 300)),
    "counts_log": ("FrozenLake-v1", lambda: from_log("FrozenLake-v1", _down)),
    "kernel_terminations": ("CartPole-v1", lambda: learned("CartPole-v1", 250, n_prototypes=16)),
    "kernel_box_actions": ("Pendulum-v1", lambda: learned("Pendulum-v1", 400, n_prototypes=4)),
    "kernel_masks": ("room", lambda: learned("room", 300, gamma=0.9)),
    "kernel_fourier": ("integrator", lambda: learned("integrator", 150, basis="fourier")),
    "kernel_rbf": (
        "integrator",
        lambda: learned("integrator", 150, basis="rbf", learn_metric=False, lookahead=2),
    ),
    # Its later fits keep their prototypes, learn their metric, and are tested before they are used.
    "kernel_persistent": ("integrator", lambda: learned("integrator", 1000)),
    "kernel_memory": ("late", lambda: learned("late", 200)),
    "kernel_goal": ("slider", lambda: learned("slider", 150)),
    "kernel_log": ("integrator", lambda: from_log("integrator", _slow)),
    "kernel_log_finite": ("CartPole-v1", lambda: from_log("CartPole-v1", _lean)),
    "changed_rewards": ("moved", lambda: changed("moved", 300, 250)),
    "changed_dynamics": ("reversed", lambda: changed("reversed", 300, 250)),
    "network_box_actions": ("integrator", lambda: learned("integrator", 1100, model="network")),
    "network_terminations": ("CartPole-v1", lambda: learned("CartPole-v1", 800, model="network")),
    "network_goal": ("slider", lambda: learned("slider", 600, model="network")),
    "from_format_1": ("CartPole-v1", lambda: PrototypeLSPI.load(FORMAT_1 / "CartPole-v1")),
}


def agents(names: list[str]) -> Iterator[tuple[str, PrototypeLSPI]]:
    """The runs named, or all of them."""
    for name in names or RUNS:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            agent = RUNS[name][1]()
        yield name, agent
