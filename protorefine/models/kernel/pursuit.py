"""Rewards as a quadratic plus curves along a few directions (Friedman and Stuetzle 1981).

Most rewards are squares, distances or peaks in combinations of the inputs, such as the gap to a
set-point. Wide RBFs blur those just where a good policy lives. Here each curve is √(1 + |z|²) for
a point z in a plane. That is a distance with a rounded tip, and differences of them make peaks.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from protorefine.config import Kernel
from protorefine.maths.linear.least_squares import regress
from protorefine.models.kernel.regression import KernelRidge, Smoother

_FEWEST, _MOST = 60, 1000  # Samples. With fewer, a narrow fit can win by sampling noise.
_THIN = 1e-4  # The inputs' directions with less than this share of the top variance are left out,
_MAX_DIRECTIONS = 20  # as are all but this many.
_EXACT = 1e-7  # A mean squared error below this share of the variance needs no further work.
_STAGE = 5  # Steps between updates of the weight decay.
_PROGRESS = 0.99  # The search ends when a stage leaves more than this share of the error.
_STRETCHES = 16  # The samples are cut into this many stretches, and every fourth is held out.
_TRIED_WIDTH = 10  # A search can stall, so it is run this many times over the inputs' width.
_NEAR_BEST = 5  # The headroom above the best reward is its lead over the one of this rank.
# A rare cost is left if a hundredth of the samples hold these shares of the error and the variance.
_RARE, _MATERIAL = 0.8, 0.03
_START_RIDGE = 1e-4
_CONSTANT = 1e-9  # The inputs are normalised, so a smaller deviation is only rounding.
_GAIN = 0.9  # The fit is taken if it has less than this share of its rival's absolute error.


class Pursuit(NamedTuple):
    """x ↦ uᵀ form u + Σ_j height_j √(1 + |u · plane_j|²), where u = [1, x]."""

    form: np.ndarray  # (1 + i, 1 + i)
    directions: np.ndarray  # (1 + i, 2m) the first direction of each plane, and then the second
    heights: np.ndarray  # (m,)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(n, 1)"""
        lifted = np.concatenate([np.ones((len(inputs), 1)), inputs], axis=1)
        curves = _curves(lifted @ self.directions)
        return (np.einsum("ni,ni->n", lifted @ self.form, lifted) + curves @ self.heights)[:, None]


def _curves(along: np.ndarray) -> np.ndarray:
    squares, count = along**2, along.shape[1] // 2
    return np.sqrt(1 + squares[:, :count] + squares[:, count:])


def fit_pursuit(
    inputs: np.ndarray, rewards: np.ndarray, rival: Smoother, config: Kernel
) -> Pursuit | None:
    """A fit, if its held-out errors are smaller than with the RBFs of `rival`.

    The rival reads the first columns of the inputs. Whole stretches of samples are held out, since
    either fit can follow one trajectory and miss the next.
    """
    if len(rewards) < _FEWEST or not config.reward_curves or not np.ptp(rewards):
        return None
    # The search has a generator of its own, so that one which finds nothing changes no run.
    rng, mean, scale = np.random.default_rng(len(rewards)), rewards.mean(), rewards.std()
    rows, targets = rng.permutation(len(rewards)), (rewards - mean) / scale
    is_held = rows * _STRETCHES // len(rows) % 4 == 1
    held, fitted, own = rows[is_held], rows[~is_held], inputs[:, : len(rival.projection)]
    rival = KernelRidge(rival, own[fitted]).fit(targets[fitted, None], True)[0]
    to_beat = targets[held] - rival(own[held])[:, 0].clip(targets.min(), targets.max())
    if np.mean(to_beat**2) <= _EXACT:
        return None

    centre, fitted = inputs.mean(axis=0), fitted[:_MOST]
    variances, axes = np.linalg.eigh((inputs - centre).T @ (inputs - centre))
    axes = axes[:, variances >= _THIN * variances[-1]][:, -_MAX_DIRECTIONS:]
    reduction = np.block([[1, -centre @ axes], [np.zeros((len(axes), 1)), axes]])
    lifted = reduction[0] + inputs @ reduction[1:]
    data, tries = (lifted[fitted], targets[fitted]), max(_TRIED_WIDTH // lifted.shape[1], 1)
    starts = [_principal_hessian_start(*data, config.reward_curves, rng) for _ in range(tries)]
    fits = [_descend(start, *data, config.reward_steps) for start in starts]
    found = min(fits, key=lambda fit: np.linalg.norm(data[1] - fit(data[0][:, 1:])[:, 0]))
    errors = targets[held] - found(lifted[held, 1:])[:, 0].clip(targets.min(), targets.max())
    # Precision matters where rewards are high, since a good policy lives there. The squared error
    # over all samples shows whether a rare cost has been missed.
    high = (blurred := targets[held] - to_beat) >= np.median(blurred)
    own, theirs = np.abs(errors[high]), np.abs(to_beat[high])
    # It must also be the nearer more often than by chance, which is a sign test at two deviations.
    sharper = own.sum() < _GAIN * theirs.sum() and np.sign(theirs - own).sum() > 2 * len(own) ** 0.5
    if not sharper or errors @ errors > to_beat @ to_beat:
        return None
    if len(fitted) < len(rows := rows[:_MOST]):
        found = _descend(found, lifted[rows], targets[rows], config.reward_steps // 4)
    # The search reads only some of the samples, so it can miss a rare cost, which RBFs count.
    squares = np.sort((targets - found(lifted[:, 1:])[:, 0]) ** 2)
    if squares[-1 - len(squares) // 100 :].sum() > max(
        _RARE * squares.sum(), _MATERIAL * len(squares)
    ):
        return None
    form = scale * reduction @ found.form @ reduction.T
    form[0, 0] += mean
    return Pursuit(form, reduction @ found.directions, scale * found.heights)


def with_headroom(rewards: np.ndarray) -> np.ndarray:
    """(2,) limits for a pursuit. If few rewards come near the best, the top may lie above it."""
    ordered = np.sort(rewards)
    return np.array([ordered[0], 2 * ordered[-1] - ordered[-_NEAR_BEST]])


def _principal_hessian_start(
    lifted: np.ndarray, targets: np.ndarray, count: int, rng: np.random.Generator
) -> Pursuit:
    """Flat curves. Half of them lie where a fitted quadratic bends most (Li 1992).

    The others have their tips at the best sample.
    """
    width, (first, second) = lifted.shape[1], np.triu_indices(lifted.shape[1])
    form = np.zeros((width, width))
    form[first, second] = regress(lifted[:, first] * lifted[:, second], targets, _START_RIDGE)
    bends, axes = np.linalg.eigh((form + form.T)[1:, 1:])
    along = lifted[:, 1:] @ axes
    tips = np.clip(-(form[0, 1:] @ axes) / (bends + 1e-12), along.min(axis=0), along.max(axis=0))
    chosen = np.argsort(-np.abs(bends) * along.var(axis=0))[: count // 2]
    directions = rng.normal(0, 2 / np.sqrt(width), (width, 2 * count))
    directions[0] = -lifted[targets.argmax(), 1:] @ directions[1:]
    directions[:, count : count + len(chosen)] *= 0.1
    # No curve lies along an axis on which these samples agree, as they do on a rare flag.
    spreads = np.where(along.std(axis=0) > _CONSTANT, along.std(axis=0), np.inf)
    directions[:, : len(chosen)] = (3 * np.vstack([-tips, axes]) / spreads)[:, chosen]
    return Pursuit(0 * form, directions, rng.normal(0, 0.01, count))


def _descend(start: Pursuit, lifted: np.ndarray, targets: np.ndarray, steps: int) -> Pursuit:
    """The fit at (n, 1 + i) inputs u, by Levenberg and Marquardt's method.

    The weight decays are those with the most evidence (MacKay 1992).
    """
    width, count, pairs = len(start.form), len(start.heights), np.triu_indices(len(start.form))
    products = lifted[:, pairs[0]] * lifted[:, pairs[1]]

    def unpacked(parameters: np.ndarray) -> Pursuit:
        form, (directions, heights) = (
            np.zeros((width, width)),
            np.split(parameters, [2 * width * count]),
        )
        form[pairs] = heights[count:]
        return Pursuit(form, directions.reshape(width, -1), heights[:count])

    def errors_of(parameters: np.ndarray) -> np.ndarray:
        return targets - unpacked(parameters)(lifted[:, 1:])[:, 0]

    parameters = np.concatenate([start.directions.ravel(), start.heights, start.form[pairs]])
    errors, damping, staged = errors_of(parameters), 1.0, np.inf
    # Each curve has its own decay, as do the affine part and the squares, so that some can vanish.
    groups = np.append(np.tile(np.arange(count), 2 * width + 1), count + (pairs[0] > 0))
    decays = np.full(len(parameters), 0.01 * np.mean(errors**2))
    for step in range(1, steps + 1):
        _, directions, heights = unpacked(parameters)
        curves = _curves(along := lifted @ directions)
        turning = lifted[:, :, None] * (along * np.tile(heights / curves, 2))[:, None]
        jacobian = np.hstack([turning.reshape(len(lifted), -1), curves, products])
        curvature, squares = jacobian.T @ jacobian, errors @ errors
        if step % _STAGE == 0:
            if (squares > _PROGRESS * staged and 3 * step > steps) or squares < _EXACT * len(
                errors
            ):
                break
            used = 1 - decays * np.linalg.inv(curvature + np.diag(decays)).diagonal()
            noise, staged = squares / max(len(errors) - used.sum(), 1), squares
            evident = (
                noise * np.bincount(groups, used) / (np.bincount(groups, parameters**2) + 1e-12)
            )
            decays = evident.clip(1e-8, 1e6)[groups]
        descent, loss = jacobian.T @ errors - decays * parameters, squares + decays @ parameters**2
        while damping < 1e9:
            factor = cho_factor(curvature + np.diag(decays + damping), check_finite=False)
            trial = parameters + cho_solve(factor, descent, check_finite=False)
            if (left := errors_of(trial)) @ left + decays @ trial**2 < loss:
                parameters, errors, damping = trial, left, damping / 3
                break
            damping *= 4
    return unpacked(parameters)
