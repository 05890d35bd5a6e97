"""Episodes imagined in the local model, which stay at their own points between model states.

Their rewards and values are unshaped: a value here is the true one plus the potential.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from protorefine.estimation.local_model import LocalModel
from protorefine.estimation.regression import Smoother

_CAUTION = 0.003  # scales the leak, which grows as gap² + gap⁴
_MOST_LEAK = 0.2
_BEYOND = 0.3  # of the squared distance outside the samples' box, where an ending may wait unseen
_RANDOM_SHARE = 0.08  # of actions, so that values are also learned beside the policy's path


class Outlook(NamedTuple):
    """The mean step from each of n points under each of A actions."""

    next_points: np.ndarray  # (n·A, D)
    next_places: np.ndarray  # (n·A, r)
    rewards: np.ndarray  # (n, A)
    discounts: np.ndarray  # (n, A) γ times the chance of going on

    def backup(self, values: Smoother) -> np.ndarray:
        """(n, A) R + γ V(x'), for a smooth function of the place."""
        return self.rewards + self.discounts * values(self.next_places).reshape(self.rewards.shape)


class Imagined(NamedTuple):
    """One step of n episodes; stacked, T steps of them."""

    points: np.ndarray
    next_points: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray


# (points, their outlook) ↦ (n, A) unshaped action values
Actor = Callable[[np.ndarray, Outlook], np.ndarray]


def look_ahead(model: LocalModel, points: np.ndarray) -> Outlook:
    forecast = model.dynamics.each(model.coordinates, points, model.actions.grid_codes)
    return Outlook(
        forecast.next_points,
        forecast.next_points @ model.metric,
        forecast.rewards.reshape(-1, len(model.actions)),
        model.gamma * forecast.going.reshape(-1, len(model.actions)),
    )


class Stage(NamedTuple):
    """The model, and where its episodes start."""

    model: LocalModel
    points: np.ndarray  # of the samples
    starts: np.ndarray  # those at which real episodes started
    floor: float  # the true value that leaving the data is feared to have
    box: np.ndarray  # (2, D) the least and the most of the samples' points

    def draw_starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Half at points where real episodes started, and half at those of any sample."""
        true, others = rng.choice(self.starts, count), rng.choice(self.points, count)
        return np.where(rng.random((count, 1)) < 0.5, true, others)

    def step(
        self, actor: Actor, points: np.ndarray, random_share: float, rng: np.random.Generator
    ) -> Imagined:
        """The mean step of the actor's choice, plus the error of a nearby sample.

        Where samples are far, a little probability leaks to the floor. It never leaks from a
        value below that, which would make leaving the data a way out.
        """
        model, outlook = self.model, look_ahead(self.model, points)
        q_values, draws = actor(points, outlook), rng.random((len(points), 2 + len(model.actions)))
        preferences = np.where(draws[:, :1] < random_share, draws[:, 2:], q_values)
        cells = model.among_allowed(points, preferences).argmax(axis=1)
        pairs = np.arange(0, q_values.size, q_values.shape[1]) + cells
        means, axes = outlook.next_points[pairs], model.dynamics.switches.axes
        off, on = model.coordinates.low[axes], model.coordinates.high[axes]
        switched = means[:, axes] > off + (on - off) * rng.random((len(points), len(axes)))
        errors, gaps = model.nearby_errors(points, cells, switched, draws[:, 1])
        next_points = model.coordinates.within_limits(means + errors[:, :-1])
        next_points[:, axes] = np.where(switched, on, off)
        rewards = outlook.rewards.take(pairs) + errors[:, -1]
        floors = self.floor + model.dynamics.potential(points)[:, 0]
        beyond = (next_points - next_points.clip(*self.box)) @ model.metric
        leaks = _CAUTION * gaps * (1 + gaps) + _BEYOND * (beyond**2).sum(axis=1)
        leaks = np.minimum(leaks, _MOST_LEAK) * (q_values.take(pairs) > floors)
        discounts = outlook.discounts.take(pairs) * (1 - leaks)
        return Imagined(points, next_points, rewards + leaks * (floors - rewards), discounts)

    def episodes(
        self, actor: Actor, points: np.ndarray, length: int, rng: np.random.Generator
    ) -> tuple[Imagined, np.ndarray, np.ndarray]:
        """`length` steps from each point, whether its episode went on after each, and the ends.

        An episode restarts when it ends, and otherwise after two horizons on average.
        """
        gamma, steps, going = self.model.gamma, [], []
        restarts = self.draw_starts(length * len(points), rng).reshape(length, *points.shape)
        for fresh, draws in zip(restarts, rng.random((length, len(points))), strict=True):
            steps.append(step := self.step(actor, points, _RANDOM_SHARE, rng))
            going.append(gamma * draws < (1 + gamma) / 2 * step.discounts)
            points = np.where(going[-1][:, None], step.next_points, fresh)
        return Imagined(*map(np.array, zip(*steps, strict=True))), np.array(going), points

    def trial(
        self,
        actor: Actor,
        points: np.ndarray,
        length: int,
        tail: Smoother,
        rng: np.random.Generator,
    ) -> float:
        """The mean discounted return of `length` steps, with `tail` as the value of the rest."""
        total, weights = 0.0, np.full(len(points), 1 / len(points))
        for _ in range(length):
            step = self.step(actor, points, 0.0, rng)
            total += weights @ step.rewards
            points, weights = step.next_points, weights * step.discounts
            if weights.sum() < 0.01:
                break
        return total + weights @ tail(points @ self.model.metric)[:, 0]
