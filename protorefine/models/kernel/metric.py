"""The learned metric: a matrix L such that |Lx - Ly| says how differently x and y behave.

Two kinds of direction get length. The first are those along which the reward or the next state's
value changes: this is Eq. 6, linearised. The second, more weakly, are those whose future can be
predicted, since they may matter once a reward or a termination is first met. A
direction that is unpredictable and changes nothing is noise, and is dropped.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from protorefine.config import Kernel, Metric
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.kernel.dynamics import fit_smooth_dynamics
from protorefine.models.normaliser import Batch

# From states to the previous model's rewards there, for the samples' own actions.
Rewards = Callable[[np.ndarray], np.ndarray]

_PROBES = 100  # Samples around which gradients are estimated.
_PROBE_CENTRES = 48  # RBFs of the quick fit that shows which directions are predictable.
_MAX_WHITENED = 64
_NUDGE = 0.01  # The step of a finite difference, in deviations.
_SHORTEST = 0.03  # A shorter direction is dropped.


class Effects(NamedTuple):
    """The mean outer product of some targets' gradients, and its size from sampling noise alone."""

    strength: np.ndarray
    noise: np.ndarray


def plain_metric(states: np.ndarray, max_rank: int) -> np.ndarray:
    """The identity or, past `max_rank` dimensions, the leading principal axes."""
    if states.shape[1] <= max_rank:
        return np.eye(states.shape[1])
    return np.ascontiguousarray(np.linalg.eigh(_covariance(states))[1][:, -max_rank:])


def improved_metric(
    data: Batch,
    metric: np.ndarray,
    next_values: np.ndarray | None,
    paid: Rewards | None,
    config: Kernel,
    rng: np.random.Generator,
) -> np.ndarray:
    """The next (D, r) metric, from neighbourhoods in the last one and (n, m) values γ V(x′)."""
    axes, continuing = whitening(data.states), data.take(~data.terminated)
    quick = fit_smooth_dynamics(
        continuing, continuing.targets(), metric, _PROBE_CENTRES, config, rng
    )
    # Outliers get low weights, so that they do not pass for noise.
    weights = (quick.weights / quick.weights.mean() if len(quick.weights) else quick.weights)[
        :, None
    ]
    changes = (weights * (continuing.next_states - continuing.states)) @ axes
    directions, trust = predictable_directions(changes, (weights * quick.residuals[:, :-1]) @ axes)
    trust = trust if trust.any() else np.ones(len(trust))

    states, embeddings, rewards = data.states @ axes, data.embeddings(metric), data.rewards[:, None]
    targets = rewards if next_values is None else np.hstack([rewards, next_values])
    effects = local_effects(states, data.encodings, targets, embeddings, rng)
    untrusted, top = directions[:, trust < 1], np.linalg.eigvalsh(effects.strength)[-1]
    saved = [_with_effect(untrusted, effects, config.metric.min_effect**2 * top, config.metric)]
    if paid and np.ptp(rewards) and untrusted.size:
        least = config.metric.min_reward_effect**2 * rewards.var()
        saved.append(
            _with_effect(untrusted, reward_effects(paid, data, axes), least, config.metric)
        )
    prior = np.hstack([directions * trust, *saved])
    return learned_metric(axes, prior, _covariance(changes), effects.strength, config.metric)


def whitening(states: np.ndarray) -> np.ndarray:
    """(D, w) axes along which the states have unit variance. Flat directions are left out."""
    variances, axes = np.linalg.eigh(_covariance(states - states.mean(axis=0)))
    kept = np.flatnonzero(variances > 1e-8 * variances[-1])[-_MAX_WHITENED:]
    return axes[:, kept] / np.sqrt(variances[kept]) if len(kept) else axes[:, -1:]


def predictable_directions(
    changes: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal directions, the most predictable first, and the trust in each, from 0 to 1.

    Both inputs are (n, w) and whitened. A direction is predictable if a model's residuals along it
    are small beside its changes, or beside its own spread.
    """
    yardstick = 0.25 * _covariance(changes) + 0.04 * np.eye(changes.shape[1])
    ratios, directions = eigh(_covariance(residuals), yardstick)
    return np.linalg.qr(directions)[0], np.clip((1.4 - ratios) / 0.7, 0, 1)


def local_effects(
    states: np.ndarray,
    encodings: np.ndarray,
    targets: np.ndarray,
    embeddings: np.ndarray,
    rng: np.random.Generator,
) -> Effects:
    """The outer product of gradients (Xia et al. 2002), by linear fits around random samples.

    Neighbours are found among the embeddings of the previous metric. The fits see every direction
    of the (n, w) states, so one that was dropped can return.
    """
    width = states.shape[1]
    probes = rng.choice(len(states), min(_PROBES, len(states)), replace=False)
    rows = nearest(build_index(embeddings), embeddings[probes], 6 * width + 10)[0]
    inputs, outputs = np.hstack([states, encodings])[rows], targets[rows]
    inputs -= inputs.mean(axis=1, keepdims=True)
    outputs -= outputs.mean(axis=1, keepdims=True)
    count, columns = inputs.shape[1:]
    inverse = np.linalg.inv(inputs.mT @ inputs + 1e-3 * count * np.eye(columns))
    gradients = inverse @ (inputs.mT @ outputs)
    variance = ((outputs - inputs @ gradients) ** 2).sum(axis=(1, 2)) / max(count - columns, 1)
    strength = (gradients[:, :width] @ gradients[:, :width].mT).mean(axis=0)
    return Effects(strength, (variance[:, None, None] * inverse[:, :width, :width]).mean(axis=0))


def reward_effects(paid: Rewards, data: Batch, axes: np.ndarray) -> Effects:
    """The outer product of a fitted reward's gradients in the whitened states.

    A random price that sets the reward is lost in the noise of the local fits, but not here.
    """
    predicted, moves = paid(data.states), np.linalg.pinv(axes)
    # Where the reward is clipped, a one-sided difference would point in a false direction.
    changes = [paid(data.states + step) - paid(data.states - step) for step in _NUDGE * moves]
    gradients = np.column_stack(changes) / (2 * _NUDGE)
    variance = np.mean((predicted - data.rewards) ** 2) * len(moves) / len(predicted)
    return Effects(_covariance(gradients), variance * np.eye(len(moves)))


def learned_metric(
    axes: np.ndarray, prior: np.ndarray, speed: np.ndarray, strength: np.ndarray, config: Metric
) -> np.ndarray:
    """The (D, r) matrix L, scaled so that the samples' widest spread under it is 1.

    It keeps the directions in the columns of `prior`, and `strength` lengthens them.
    """
    lengths, kept = np.linalg.eigh(prior @ prior.T)
    prior = (kept * np.sqrt(np.clip(lengths, 0, 1))) @ kept.T
    form = config.prior_length**2 * np.diag(1 / (1 + config.min_variance * (axes**2).sum(axis=0)))
    form = np.linalg.inv(np.linalg.inv(form) + config.fast_shortening * speed)
    if strength.any():
        form = form + strength / max(np.linalg.eigvalsh(prior @ strength @ prior)[-1], 1e-300)
    squares, principal = np.linalg.eigh(prior @ form @ prior)
    chosen = np.flatnonzero(squares > _SHORTEST**2 * squares[-1])[-config.max_rank :]
    return axes @ principal[:, chosen] * np.sqrt(squares[chosen] / squares[-1])


def _with_effect(
    untrusted: np.ndarray, effects: Effects, least: float, config: Metric
) -> np.ndarray:
    """Unit directions within the span of `untrusted` whose effect is significant and large."""
    sizes, axes = np.linalg.eigh(untrusted.T @ effects.strength @ untrusted)
    directions = untrusted @ axes
    noise = np.einsum("wi,wv,vi->i", directions, effects.noise, directions)
    return directions[:, sizes > np.maximum(least, config.significance * noise)]


def _covariance(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / max(len(rows), 1)
