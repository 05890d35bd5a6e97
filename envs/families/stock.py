"""Ordering, pricing and storing goods."""

import functools
from collections.abc import Iterable

import numpy as np
from gymnasium.spaces import Box

from protorefine.envs.families.base import Family, ReferenceEnv, TunedFamily


class Stock(TunedFamily):
    """Order whole units, which arrive after a lead time. Poisson demand that is not met waits.

    The observation is the stock less the backorders, and the orders on their way. A unit held
    costs 1 a step, and a unit owed costs more. The reference is the best base-stock level.
    """

    length, episodes = 80, 40

    def _draw(self, rng: np.random.Generator) -> int:
        self.lead_time = int(rng.integers(1, 4))
        self.demand, self.penalty = rng.uniform(2, 6), rng.uniform(3, 10)
        return int(2 * self.demand) + 3

    def _start(self, rng: np.random.Generator) -> None:
        self.net_stock = int(rng.integers(0, 8))
        self.on_order = [round(self.demand)] * self.lead_time

    def _advance(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        arrived, *self.on_order = *self.on_order, action
        self.net_stock = min(max(self.net_stock + arrived - rng.poisson(self.demand), -40), 60)
        return -max(self.net_stock, -self.penalty * self.net_stock), False

    def _observe(self) -> np.ndarray:
        return np.array([self.net_stock, *self.on_order], float)

    def tunings(self) -> Iterable[int]:
        expected = int((self.lead_time + 1) * self.demand)
        return range(expected, expected + 9)

    def reference_action(self) -> int:
        shortfall = self.tuning - self.net_stock - sum(self.on_order)
        return min(max(shortfall, 0), self._n_actions - 1)


class Inventory(ReferenceEnv):
    """Order up to 10 units, which arrive in two steps. Poisson demand that is not met is lost.

    The observation is the stock and the two orders on their way. A unit held costs 1 a step, and
    a lost sale 9. The reference orders up to a base stock of 19.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(11, render_mode)
        self.observation_space = Box(0, np.array([60, 10, 10], np.float32))

    def _start(self, rng: np.random.Generator) -> None:
        self.state = int(rng.integers(0, 15)), 5, 5

    def _advance(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        held, arriving, following = self.state
        surplus = min(held + arriving, 60) - rng.poisson(5)
        self.state = max(surplus, 0), following, action
        return -max(surplus, -9 * surplus), False

    def _observe(self) -> np.ndarray:
        return np.array(self.state, np.float32)

    def reference_action(self) -> int:
        return min(max(19 - sum(self.state), 0), 10)


class Deadline(Family):
    """Choose each day's price for a stock that is worthless after the last day.

    The observation is the units left and the day. The last day comes as a truncation. The
    reference is optimal, by backward induction.
    """

    episodes = 200
    PRICES = np.linspace(1, 4, 6)

    def _draw(self, rng: np.random.Generator) -> int:
        self.length, self.units = int(rng.integers(8, 21)), int(rng.integers(15, 40))
        self.demands = rng.uniform(2, 5) * self.units / self.length * np.exp(1 - self.PRICES)
        return len(self.PRICES)

    def _start(self, rng: np.random.Generator) -> None:
        self.left = int(rng.integers(self.units // 2, self.units + 1))

    def _advance(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        sold = min(self.left, rng.poisson(self.demands[action]))
        self.left -= sold
        return sold * self.PRICES[action], False

    def _observe(self) -> np.ndarray:
        return np.array([self.left, self.time], float)

    @functools.cached_property
    def q_values(self) -> np.ndarray:
        """(days, units left, prices): the expected revenue from there on, at best."""
        from scipy.stats import poisson  # it is slow to import, and only the reference needs it

        stocks, asked = np.arange(self.units + 1)[:, None], np.arange(100)
        sold = np.minimum(stocks, asked)
        probabilities = poisson.pmf(asked[:, None], self.demands)
        revenues = sold @ probabilities * self.PRICES
        q_values = np.zeros((self.length + 1, *revenues.shape))
        for day in reversed(range(self.length)):
            q_values[day] = revenues + q_values[day + 1].max(axis=1)[stocks - sold] @ probabilities
        return q_values[:-1]

    def reference_action(self) -> int:
        return int(self.q_values[self.time, self.left].argmax())


class Storage(Family):
    """Trade with a battery, at a price that follows the time of day and wanders around it.

    The observation is the charge, the price, and the hour's sine and cosine. The actions sell a
    unit, wait, or buy one, and a sale loses a share of its unit. The reference is optimal in the
    long run, by relative value iteration on a fine grid of prices.
    """

    length, episodes = 96, 30
    HOURS, MEAN_PRICE = 24, 50.0
    TRADES = np.array([-1, 0, 1])

    def _draw(self, rng: np.random.Generator) -> int:
        self.capacity, self.efficiency = int(rng.integers(3, 9)), rng.uniform(0.8, 0.95)
        swing, phase = rng.uniform(10, 20), rng.uniform(0, 2 * np.pi)
        self.persistence, self.spread = rng.uniform(0.6, 0.9), rng.uniform(5, 12)
        self.shock = self.spread * np.sqrt(1 - self.persistence**2)
        angles = 2 * np.pi * np.arange(self.HOURS) / self.HOURS
        self.daily_prices = self.MEAN_PRICE + swing * np.sin(angles + phase)
        self._clock = np.column_stack([np.sin(angles), np.cos(angles)])
        return len(self.TRADES)

    def _start(self, rng: np.random.Generator) -> None:
        self.charge, self.hour = 0, int(rng.integers(self.HOURS))
        self.deviation = rng.normal(0, self.spread)

    @property
    def price(self) -> float:
        return self.daily_prices[self.hour] + self.deviation

    def _advance(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        bought = min(max(action - 1, -self.charge), self.capacity - self.charge)
        reward = -bought * self.price * (self.efficiency if bought < 0 else 1)
        self.charge, self.hour = self.charge + bought, (self.hour + 1) % self.HOURS
        self.deviation = self.persistence * self.deviation + rng.normal(0, self.shock)
        return reward, False

    def _observe(self) -> np.ndarray:
        return np.array([self.charge, self.price, *self._clock[self.hour]])

    @functools.cached_property
    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of the price's deviations, and the best action by hour, charge and deviation."""
        grid = np.linspace(-4, 4, 161) * self.spread
        moves = np.exp(-0.5 * ((grid - self.persistence * grid[:, None]) / self.shock) ** 2)
        moves /= moves.sum(axis=1, keepdims=True)
        charges = np.arange(self.capacity + 1)
        after = np.clip(charges + self.TRADES[:, None], 0, self.capacity)
        paid_for = (after - charges) * np.where(after < charges, self.efficiency, 1)
        values = np.zeros((len(charges), len(grid)))
        best = np.zeros((self.HOURS, *values.shape), int)
        for hour in reversed([*range(self.HOURS)] * 10):  # ten days are enough to converge
            prices = self.daily_prices[hour] + grid
            q_values = (values @ moves.T)[after] - paid_for[..., None] * prices
            best[hour], values = q_values.argmax(axis=0), q_values.max(axis=0) - q_values.mean()
        return grid, best

    def reference_action(self) -> int:
        grid, best = self._plan
        return int(best[self.hour, self.charge, np.abs(grid - self.deviation).argmin()])
