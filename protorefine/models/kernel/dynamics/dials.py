"""Finite actions that are settings of a few dials, such as order sizes or a valve's positions.

With a code of its own for each, every action would get its own share of the samples' noise.
"""

import numpy as np

from protorefine.models.standardised import Standardised

_EXPLAINED = 0.97  # of the differences between the actions' mean effects
_SPAN = 3.0  # of a dial: its settings' deviation is a third of it


def find_dials(data: Standardised, targets: np.ndarray) -> np.ndarray | None:
    """(c, r) from codes to the leading directions of the actions' effects, if r is under c / 2."""
    if not np.allclose(data.codes.sum(axis=1), 0):  # continuous actions are dials already
        return None
    inputs = np.column_stack([np.ones(len(targets)), data.points, data.codes])
    weights = np.linalg.lstsq(inputs, targets, rcond=1e-6)[0]
    noise = (targets - inputs @ weights).std(axis=0) + 0.01 * targets.std(axis=0) + 1e-12
    effects = weights[-data.codes.shape[1] :] / noise
    axes, sizes, _ = np.linalg.svd(effects - effects.mean(axis=0), full_matrices=False)
    rank = 1 + int((np.cumsum(sizes**2) < _EXPLAINED * (sizes**2).sum()).sum())
    return axes[:, :rank] * np.sqrt(len(axes)) / _SPAN if 2 * rank < len(axes) - 1 else None
