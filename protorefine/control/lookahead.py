"""Action values from a few steps imagined ahead, which even out the features' errors."""

import numpy as np

from protorefine.control.linear import Linear
from protorefine.models.continuous import ContinuousModel


def lookahead_values(
    model: ContinuousModel, linear: Linear, points: np.ndarray, actions: np.ndarray, depth: int
) -> np.ndarray:
    """(n, m) Q, the mean over k ≤ depth of Σ_{t<k} γᵗ R_t + γᵏ V(x_k).

    Each path starts with one of the (n, m, k) actions, and follows the linear policy and the
    model's mean. Other outcomes than the likeliest, such as a switch's flip, are paid V at once.
    """
    shape, points = actions.shape[:2], points.repeat(actions.shape[1], axis=0)
    actions = actions.reshape(len(points), actions.shape[2])
    total, earned, discounts = np.zeros(len(points)), np.zeros(len(points)), np.ones(len(points))
    for _ in range(depth):
        step = model.forecast(points, actions).charged(model.forfeit)
        ends, paths, chances = model.branches(points, actions, step.next_points)
        outputs, count = linear.outputs(ends), len(points)
        ahead = np.bincount(paths, chances * outputs[:, 0], count)
        earned += discounts * step.rewards
        discounts *= model.gamma * step.going
        total += earned + discounts * ahead
        earned += discounts * (ahead - chances[:count] * outputs[:count, 0])
        discounts *= chances[:count]
        points = ends[:count]
        actions = linear.choose(outputs[:count], model.support.allowed(points))
    return total.reshape(shape) / depth


def improved_actions(
    model: ContinuousModel, linear: Linear, points: np.ndarray, depth: int, most: float
) -> np.ndarray:
    """(n, k) continuous actions: on each axis, the top of a parabola around the actor's choice."""
    low, high = model.action_limits
    reach = np.minimum(most, (high - low) / 2)
    middle = linear.outputs(points)[:, 1:].clip(low + reach, high - reach)
    moves = np.vstack([np.zeros(len(reach)), np.diag(reach), -np.diag(reach)])
    q_values = lookahead_values(model, linear, points, middle[:, None] + moves, depth)
    centre, up, down = np.split(q_values, [1, 1 + len(reach)], axis=1)
    # Where the parabola opens upward, or its top is out of reach, this gives the better end.
    bend = np.maximum(2 * (2 * centre - up - down), np.abs(up - down))
    return middle + reach * (up - down) / np.where(bend > 0, bend, 1)
