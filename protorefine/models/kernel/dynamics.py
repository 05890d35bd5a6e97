"""The mean change of state and the mean reward, by kernel ridge regression."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from protorefine.config import Kernel
from protorefine.maths.refinement.cover import subsampled_cover
from protorefine.models.kernel.regression import CANDIDATES, KernelRidge, Smoother
from protorefine.models.normaliser import Batch

_EXPLAINED = 0.97  # An action embedding must hold this share of the actions' differences.
_EMBEDDING_SPAN = 3.0  # The deviation of the actions along one of its axes is 1 over this.
_AS_WELL = 1.03  # It is taken if its squared error is within this factor of the full encoding's.


class SmoothDynamics(NamedTuple):
    smoother: Smoother  # (state, action) ↦ the change of state, and the reward
    residuals: np.ndarray  # (n, D + 1)
    weights: np.ndarray  # (n,) of the samples


def fit_dynamics(
    data: Batch,
    targets: np.ndarray,
    metric: np.ndarray,
    centres: int,
    config: Kernel,
    rng: np.random.Generator,
) -> Smoother:
    """The smoother, on a low-rank embedding of finite actions if that predicts as well."""
    full = fit_smooth_dynamics(data, targets, metric, centres, config, rng)
    enough = config.action_embedding and len(targets) >= centres
    if not enough or (embedding := action_embedding(data, targets)) is None:
        return full.smoother
    embedded = data._replace(encodings=data.encodings @ embedding)
    reduced = fit_smooth_dynamics(embedded, targets, metric, centres, config, rng)
    deviations = targets.std(axis=0) + 1e-12
    before, after = (((fit.residuals / deviations) ** 2).sum() for fit in (full, reduced))
    if after > _AS_WELL * before:
        return full.smoother
    return reduced.smoother.after(block_diag(np.eye(len(metric)), embedding))


def with_linear_dynamics(smoother: Smoother, data: Batch, targets: np.ndarray) -> Smoother:
    """The same reward, with the change of state fitted by plain least squares."""
    inputs = np.column_stack([np.ones(len(targets)), data.states, data.encodings])
    weights = smoother.weights.copy()
    weights[:, :-1] = 0
    weights[: inputs.shape[1], :-1] = np.linalg.lstsq(inputs, targets[:, :-1], rcond=1e-6)[0]
    return smoother._replace(weights=weights)


def action_embedding(data: Batch, targets: np.ndarray) -> np.ndarray | None:
    """(c, r) from encodings to the leading directions of the actions' effects, if r < c / 2.

    With an encoding of its own, each action would get its own share of the samples' noise.
    """
    if not np.allclose(data.encodings.sum(axis=1), 0):  # These actions are continuous.
        return None
    inputs = np.column_stack([np.ones(len(targets)), data.states, data.encodings])
    weights = np.linalg.lstsq(inputs, targets, rcond=1e-6)[0]
    noise = (targets - inputs @ weights).std(axis=0) + 0.01 * targets.std(axis=0) + 1e-12
    effects = weights[-data.encodings.shape[1] :] / noise
    axes, sizes, _ = np.linalg.svd(effects - effects.mean(axis=0), full_matrices=False)
    rank = 1 + int((np.cumsum(sizes**2) < _EXPLAINED * (sizes**2).sum()).sum())
    if 2 * rank >= len(axes) - 1:
        return None
    return axes[:, :rank] * np.sqrt(len(axes)) / _EMBEDDING_SPAN


def fit_smooth_dynamics(
    data: Batch,
    targets: np.ndarray,
    metric: np.ndarray,
    centres: int,
    config: Kernel,
    rng: np.random.Generator,
) -> SmoothDynamics:
    """The smoother of (n, D + 1) targets.

    A few outliers, such as collisions, would bend the fit everywhere. If they make up most of the
    error, iteratively reweighted least squares gives them low weights. The reward is always
    fitted to all samples alike, since a rare cost counts in full toward its mean.
    """
    inputs, weights = np.hstack([data.states, data.encodings]), np.ones(len(targets))
    if len(inputs) == 0:
        still = Smoother.constant(inputs.shape[1], np.zeros(targets.shape[1]))
        return SmoothDynamics(still, targets, weights)
    of_actions = np.eye(data.encodings.shape[1]) / config.action_width
    projection = block_diag(metric / config.width, of_actions)
    rows = subsampled_cover(inputs @ projection, centres, CANDIDATES, rng)
    regression = KernelRidge(Smoother.around(inputs[rows], projection), inputs)
    smoother, residuals = _fit_on_residual_axes(regression, targets, config.ridge_turns)
    squares, changes = (residuals[:, :-1] ** 2).sum(axis=1), (targets[:, :-1] ** 2).sum(axis=1)
    has_outliers = squares.mean() > max(4 * np.median(squares), 0.01 * changes.mean())
    of_rewards = smoother.weights[:, -1], residuals[:, -1]
    for _ in range(config.robust_turns if has_outliers else 0):
        floor = 1e-3 * max(changes.mean(), squares.mean())
        weights = 1 / np.sqrt(
            1 + squares / (config.outlier_medians**2 * np.median(squares) + floor)
        )
        regression.reweight(weights)
        smoother, residuals = _fit_on_residual_axes(regression, targets, config.ridge_turns)
        squares = (residuals[:, :-1] ** 2).sum(axis=1)
    smoother.weights[:, -1], residuals[:, -1] = of_rewards
    return SmoothDynamics(smoother, residuals, weights)


def _fit_on_residual_axes(
    regression: KernelRidge, targets: np.ndarray, turns: int
) -> tuple[Smoother, np.ndarray]:
    """Each principal axis of the state's residuals gets its own ridge, as does the reward.

    The squared error may raise the reward's, or a rare cost would count only where it was met.
    """
    is_reward = np.arange(targets.shape[1]) == targets.shape[1] - 1
    smoother, residuals = regression.fit(targets, is_reward)
    for _ in range(turns):
        axes = residual_axes(residuals)
        smoother, residuals = regression.fit(targets @ axes, is_reward)
        smoother = smoother._replace(weights=smoother.weights @ axes.T)
        residuals = residuals @ axes.T
    return smoother, residuals


def residual_axes(residuals: np.ndarray) -> np.ndarray:
    """The rotation of (n, D + 1) residuals to the state's principal axes, and the reward."""
    return block_diag(np.linalg.eigh(residuals[:, :-1].T @ residuals[:, :-1])[1], 1)
