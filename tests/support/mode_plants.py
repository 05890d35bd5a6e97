"""Plants whose action is a mode with an amount, and their best policies by dynamic programming.

Each has `move`, which takes batches of states, modes, amounts and uniform draws, and gives the next
states and the costs.
"""

from itertools import product

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from scipy import sparse

GAMMA, LENGTH = 0.95, 50


class ModePlant(gym.Env):
    low: tuple[float, ...]
    high: tuple[float, ...]
    starts: tuple[tuple[float, ...], tuple[float, ...]]
    modes: int
    most: float = 1.0

    def __init__(self):
        self.observation_space = Box(np.array(self.low), np.array(self.high), dtype=np.float64)
        self.action_space = Dict(mode=Discrete(self.modes), amount=Box(0, self.most, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform(*self.starts), 0
        return self.state.copy(), {}

    def step(self, action):
        assert action in self.action_space, action
        draw = self.np_random.random(1)
        states, costs = self.move(
            self.state[None], np.array([action["mode"]]), action["amount"], draw
        )
        self.state, self.time = states[0].clip(self.low, self.high), self.time + 1
        return self.state.copy(), -float(costs[0]), False, self.time >= LENGTH, {}

    def cost(self, policy, episodes=500):
        """The mean discounted cost of a function from states to a batch of actions."""
        rng, total = np.random.default_rng(0), 0.0
        states = rng.uniform(*self.starts, (episodes, len(self.low)))
        for time in range(LENGTH):
            action, draws = policy(states), rng.random(episodes)
            states, costs = self.move(states, action["mode"], action["amount"][:, 0], draws)
            states, total = states.clip(self.low, self.high), total + GAMMA**time * costs.mean()
        return total

    def best_policy(self, levels=41, amounts=21, draws=5, among=None):
        """Greedy in the values that value iteration finds on a grid, `among` those modes."""
        axes = np.linspace(self.low, self.high, levels).T
        modes = range(self.modes) if among is None else among
        options = np.array(list(product(modes, np.linspace(0, self.most, amounts))))

        def backups(states):
            rows = states.repeat(len(options), axis=0)
            mode, amount = np.tile(options, (len(states), 1)).T
            quantiles = (np.arange(draws) + 0.5) / draws
            steps = [self.move(rows, mode.astype(int), amount, q) for q in quantiles]
            ahead = sum(_interpolation(axes, reached) for reached, _ in steps) / draws
            return np.mean([costs for _, costs in steps], axis=0), ahead

        (costs, ahead), values = (
            backups(np.array(list(product(*axes)))),
            np.zeros(levels ** len(axes)),
        )
        for _ in range(150):
            values = (costs + GAMMA * ahead @ values).reshape(len(values), -1).min(axis=1)

        def policy(states):
            costs, ahead = backups(states)
            best = options[(costs + GAMMA * ahead @ values).reshape(len(states), -1).argmin(axis=1)]
            return {"mode": best[:, 0].astype(int), "amount": best[:, 1:]}

        return policy


class Climate(ModePlant):
    """A room that is off, heated or cooled. The state is its error and that of the weather."""

    low, high, starts, modes = (-8.0, -4.0), (8.0, 4.0), ((-5.0, -4.0), (5.0, 4.0)), 3

    def move(self, states, mode, power, draw):
        (error, weather), push = states.T, np.array([0.0, 1.5, -1.0])[mode] * power
        error = error + 0.1 * (weather - error) + push + 0.4 * (draw - 0.5)
        costs = 0.3 * error**2 + np.array([0.0, 0.2, 0.3])[mode] * (1 + power)
        return np.column_stack([error, weather]), costs


class Gearbox(ModePlant):
    """Three gears, each strongest at its own speed. The state is the speed and the one wanted."""

    low, high, starts, modes = (0.0, 0.5), (4.0, 3.0), ((0.0, 0.5), (2.0, 3.0)), 3

    def move(self, states, gear, throttle, draw):
        speed, wanted = states.T
        strength = np.array([0.8, 0.6, 0.5])[gear] * np.exp(-((speed - 0.3 - 1.2 * gear) ** 2) / 2)
        fuel = 0.1 * throttle * (1 + speed / (1 + gear))
        speed = 0.87 * speed + strength * throttle + 0.1 * (draw - 0.5)
        return np.column_stack([speed, wanted]), (speed - wanted) ** 2 + fuel


class Ordering(ModePlant):
    """Stock with a fixed cost for each order, for which an (s, S) rule is best (Scarf 1960)."""

    low, high, starts, modes, most = (-10.0,), (30.0,), ((0.0,), (15.0,)), 2, 20.0

    def move(self, states, orders, quantity, draw):
        stock = states[:, 0] + orders * quantity - (1 + 4 * draw)
        costs = orders * (8 + 0.2 * quantity) + np.maximum(0.3 * stock, -3 * stock)
        return stock[:, None], costs


def _interpolation(axes, states):
    """The sparse matrix from values on the grid to multilinear ones at the states."""
    levels, first, last = axes.shape[1], axes[:, 0], axes[:, -1]
    places = ((states - first) / (last - first) * (levels - 1)).clip(0, levels - 1 - 1e-9)
    corners = np.array(list(product((0, 1), repeat=len(axes))))[:, None]
    weights = np.where(corners, places % 1, 1 - places % 1).prod(axis=2)
    columns = (places.astype(int) + corners) @ levels ** np.arange(len(axes))[::-1]
    ends = len(corners) * np.arange(len(states) + 1)
    shape = len(states), levels ** len(axes)
    return sparse.csr_array((weights.T.ravel(), columns.T.ravel(), ends), shape)
