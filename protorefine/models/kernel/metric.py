"""The learned metric: a matrix L such that |Lx - Ly| says how differently x and y behave.

Two kinds of direction count. Those along which the reward or the next state's prototype
features change: this is Eq. 6, linearised. And, more weakly, those whose future can be
predicted or steered, since they may matter later, when a reward or a wall is first met. A
direction that is unpredictable and changes nothing is noise, and is dropped.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from protorefine.maths.neighbours import build_index, nearest

_MAX_RANK = 16
_PRIOR = 0.7  # the length of a direction that is only predictable, beside the strongest effect's 1
_SHRINK = 0.3  # a direction with less variance than about this is not stretched to the full
_SIGNIFICANCE = 6.0  # times what chance would give, for an unpredictable direction to be kept
_SECOND_LOOK = 8.0  # times as much again, for an effect on the reward alone
_MIN_EFFECT = 0.2  # its least size, beside the strongest
_STEERING = 3.0  # times what chance would give, for the actions' push to count
_DELAYED = 30.0  # the same for a state's: some of it leaks into what is taken for noise
_PROBES = 100
_MAX_WHITENED = 64


class Effects(NamedTuple):
    """Mean outer product of the gradients of what matters, and its size were they pure noise."""

    strength: np.ndarray
    chance: np.ndarray


def plain_metric(points: np.ndarray) -> np.ndarray:
    """The identity; or the principal axes, past the most dimensions that spreading can afford."""
    if points.shape[1] <= _MAX_RANK:
        return np.eye(points.shape[1])
    return np.ascontiguousarray(np.linalg.eigh(_covariance(points))[1][:, -_MAX_RANK:])


def whitening(points: np.ndarray) -> np.ndarray:
    """(D, w) axes along which the points have unit variance; flat directions are left out."""
    variances, axes = np.linalg.eigh(_covariance(points - points.mean(axis=0)))
    kept = np.flatnonzero(variances > 1e-8 * variances[-1])[-_MAX_WHITENED:]
    return axes[:, kept] / np.sqrt(variances[kept]) if len(kept) else axes[:, -1:]


def predictable_directions(
    changes: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal directions, most predictable first, and how far each is trusted, 0 to 1.

    Both inputs are (n, w) and whitened. A direction is predictable if a model's errors along it
    are small beside its changes, or beside its own spread.
    """
    identity = np.eye(changes.shape[1])
    ratios, directions = eigh(_covariance(errors), 0.25 * _covariance(changes) + 0.04 * identity)
    return np.linalg.qr(directions)[0], np.clip((1.4 - ratios) / 0.7, 0, 1)


def with_steered(
    directions: np.ndarray,
    trust: np.ndarray,
    points: np.ndarray,
    codes: np.ndarray,
    changes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The same, but fully trusting the doubtful directions that are clearly pushed.

    A state blown about by gusts is no more predictable than noise, but noise ignores the actions,
    and the trusted directions, through which they may act with a delay. If no direction has earned
    any trust, all get it.
    """
    doubtful, trusted = directions[:, trust < 1], directions[:, trust == 1]
    moves = changes @ doubtful
    pushed = np.hstack(
        [
            _pushed(moves, codes, points, _STEERING),  # a policy's actions also tell of the state
            _pushed(moves, points @ trusted, points @ doubtful, _DELAYED),
        ]
    )
    if pushed.size:
        prior = np.hstack([directions * trust, doubtful @ pushed])
        squares, directions = np.linalg.eigh(prior @ prior.T)
        trust = np.sqrt(np.clip(squares.round(9), 0, 1))
    return directions, trust if trust.any() else np.ones(len(trust))


def _pushed(moves: np.ndarray, causes: np.ndarray, known: np.ndarray, times: float) -> np.ndarray:
    """Unit directions of the moves that the causes explain, past what is known and chance."""
    known, both = np.column_stack([np.ones(len(known)), known]), np.hstack([causes, moves])
    both -= known @ np.linalg.lstsq(known, both)[0]
    causes, moves = np.split(both, [causes.shape[1]], axis=1)
    slopes, _, rank, _ = np.linalg.lstsq(causes, moves, rcond=1e-6)
    pushes, width = causes @ slopes, moves.shape[1]
    freedom = len(known) - known.shape[1] - rank
    if not 0 < 4 * width < freedom:
        return np.zeros((width, 0))
    noise = (moves - pushes).T @ (moves - pushes) / freedom + 1e-12 * np.eye(width)
    ratios, steered = eigh(pushes.T @ pushes, noise)
    # Chance alone would give a largest ratio of about (√width + √rank)².
    return np.linalg.qr(steered[:, ratios > times * (np.sqrt(width) + np.sqrt(rank)) ** 2])[0]


def local_effects(
    points: np.ndarray,
    codes: np.ndarray,
    targets: np.ndarray,
    embeddings: np.ndarray,
    rng: np.random.Generator,
) -> Effects:
    """Gradients of (n, t) targets in (n, w) points, by linear fits around random samples.

    Neighbours are found among the (n, r) `embeddings`, in the previous metric, but the fits see
    every direction, so one that was dropped can return. The action's `codes` are fitted too.
    """
    width = points.shape[1]
    probes = rng.choice(len(points), min(_PROBES, len(points)), replace=False)
    rows = nearest(build_index(embeddings), embeddings[probes], 6 * width + 10)[0]
    inputs, outputs = np.hstack([points, codes])[rows], targets[rows]
    inputs -= inputs.mean(axis=1, keepdims=True)
    outputs -= outputs.mean(axis=1, keepdims=True)
    count, columns = inputs.shape[1:]
    inverse = np.linalg.inv(inputs.mT @ inputs + 1e-3 * count * np.eye(columns))
    slopes = inverse @ (inputs.mT @ outputs)
    variance = ((outputs - inputs @ slopes) ** 2).sum(axis=(1, 2)) / max(count - columns, 1)
    strength = (slopes[:, :width] @ slopes[:, :width].mT).mean(axis=0)
    return Effects(strength, (variance[:, None, None] * inverse[:, :width, :width]).mean(axis=0))


def learned_metric(
    axes: np.ndarray, directions: np.ndarray, trust: np.ndarray, effects: Effects, paid: Effects
) -> np.ndarray:
    """The (D, r) matrix L, scaled so that the data's widest spread under it is one.

    `paid` are the effects on the reward alone. They would drown among all the `effects` where a
    fresh random cue sets the reward, since the next cue makes the next features pure noise.
    """
    prior = directions * trust
    # A reward is smooth along a path, so slow noise explains it by chance more often.
    for some in (effects, paid._replace(chance=_SECOND_LOOK * paid.chance)):
        if some.strength.any():
            prior = np.hstack([prior, _noise_that_matters(directions[:, trust < 1], some)])
    lengths, kept = np.linalg.eigh(prior @ prior.T)
    prior = (kept * np.sqrt(np.clip(lengths, 0, 1))) @ kept.T
    # Whitening alone would blow thin directions up to the size of the rest.
    form = _PRIOR**2 * np.diag(1 / (1 + _SHRINK * (axes**2).sum(axis=0)))
    if effects.strength.any():
        strength = prior @ effects.strength @ prior
        form = form + effects.strength / max(np.linalg.eigvalsh(strength)[-1], 1e-300)
    squares, principal = np.linalg.eigh(prior @ form @ prior)
    chosen = np.flatnonzero(squares > 0.03**2 * squares[-1])[-_MAX_RANK:]
    return axes @ principal[:, chosen] * np.sqrt(squares[chosen] / squares[-1])


def _noise_that_matters(doubtful: np.ndarray, effects: Effects) -> np.ndarray:
    """Unit directions, within the span of `doubtful`, whose effect is both real and large."""
    sizes, axes = np.linalg.eigh(doubtful.T @ effects.strength @ doubtful)
    directions = doubtful @ axes
    chance = np.einsum("wi,wv,vi->i", directions, effects.chance, directions)
    large = sizes > _MIN_EFFECT**2 * np.linalg.eigvalsh(effects.strength)[-1]
    return directions[:, large & (sizes > _SIGNIFICANCE * chance)]


def _covariance(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / max(len(rows), 1)
