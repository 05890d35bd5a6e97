"""Choosing a few of many observed values, in time that is linear in their number."""

import numpy as np

from protorefine.maths.linear.validation import standardised

_INDIRECT = 0.5  # What predicts a chosen value counts this much of what that value counted.
_FLOOR = 1e-3  # Of a column's variance. A residual this small has nothing left to explain.


def screen(
    states: np.ndarray, changes: np.ndarray, actions: np.ndarray, targets: np.ndarray, count: int
) -> np.ndarray:
    """`count` columns of the (n, d) states, by forward selection on partial correlations.

    A column is chosen if the actions change it, or if it predicts a target or the change of a
    column already chosen. Its distance from its mean may predict too, as it does for a cost.
    """
    width, states, changes = states.shape[1], _unit(states), _unit(changes)
    features, targets = np.hstack([states, _unit(np.abs(states))]), _unit(targets)
    moved = ((changes.T @ _unit(actions)) ** 2).max(axis=1)
    basis, weights, chosen = states[:, :0], np.ones(targets.shape[1]), np.zeros(0, int)
    products, sizes = features.T @ targets, (features**2).sum(axis=0)
    for _ in range(count):
        squares = products**2 / np.outer(sizes + _FLOOR, (targets**2).sum(axis=0) + _FLOOR)
        scores = (weights * squares).reshape(2, width, -1).max(axis=0)
        scores = np.column_stack([scores, moved * sizes[:width]])
        scores[chosen] = -1
        column, reason = np.unravel_index(scores.argmax(), scores.shape)
        chosen = np.append(chosen, column)
        weights = np.append(weights, _INDIRECT * np.append(weights, 1)[reason])

        # Its change becomes a target, and the column is regressed out (Gram-Schmidt).
        change = changes[:, column] - basis @ (changes[:, column] @ basis)
        targets, products = np.c_[targets, change], np.c_[products, change @ features]
        for feature in features[:, [column, width + column]].T:
            if (size := np.linalg.norm(new := feature - basis @ (feature @ basis))) > _FLOOR:
                basis = np.c_[basis, new := new / size]
                of_features, of_targets = new @ features, new @ targets
                targets = targets - np.outer(new, of_targets)
                products -= np.outer(of_features, of_targets)
                sizes -= of_features**2
    return np.sort(chosen)


def _unit(columns: np.ndarray) -> np.ndarray:
    """Each column with a mean of 0 and a length of 1, or all 0 if it is constant."""
    return standardised(columns) / len(columns) ** 0.5
