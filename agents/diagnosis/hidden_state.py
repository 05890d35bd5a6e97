"""Whether the step before helps to predict the next, which it cannot if the state is in view."""

from collections.abc import Sequence

import numpy as np

from protorefine.data.paths import following, observation_keys
from protorefine.data.samples import Samples
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import Model

_FEWEST, _MOST, _MOST_COUNTED = 200, 1500, 10_000  # pairs of steps
_UNFORESEEN = 0.1  # the share of a change's variance that the present must leave unexplained
_RECALLED = 0.5  # the share of that which the step before must explain
_ROWS_PER_TERM = 5
_FOLDS = 5
_ELSEWHEN = 30  # steps between a sample and a neighbour that is no part of its own path
_MOST_REWARDS = 20  # with more values than this, no two rewards are expected to be equal


def hidden_state(model: Model, samples: Samples, labels: Sequence[str]) -> str | None:
    latest = samples[-(_MOST_COUNTED if isinstance(model, CountModel) else _MOST) :]
    ahead = following(latest)
    earlier = np.flatnonzero(ahead >= 0)
    if len(earlier) < _FEWEST:
        return None
    remedy = (
        "Add what is missing, such as a velocity, or stack frames with "
        "gymnasium.wrappers.FrameStackObservation."
    )
    if isinstance(model, CountModel):
        what, share = (
            "what happens next",
            _recalled_by_counts(latest[earlier], latest[ahead[earlier]]),
        )
    else:
        by_action, shares = _recalled_by_regression(model, latest, earlier, ahead[earlier])
        worst = shares.argmax()
        what, share = labels[worst], shares[worst]
        if by_action[worst] > 0.9 * share:
            remedy = (
                "Actions work with a delay: add the last one to the observation, besides any "
                "frames that you stack."
            )
    if share < _RECALLED:
        return None
    return (
        f"The observation hides state: knowing the step before removes {share:.0%} of the error "
        f"in predicting {what}. {remedy}"
    )


def _recalled_by_counts(past: Samples, now: Samples) -> float:
    """How much less often two steps differ in outcome if the steps before them agree too."""
    few = len(np.unique(now.rewards)) <= _MOST_REWARDS
    outcomes = _numbered(now.next_observations, now.terminated, few * now.rewards)
    present = _numbered(now.observations, now.actions)
    (short, _), (long, repeated) = (
        _disagreement(contexts, outcomes)
        for contexts in (present, _numbered(present, past.observations, past.actions))
    )
    errors = short[repeated].sum()
    return float(1 - long[repeated].sum() / errors) if errors > max(50, len(now) / 50) else 0.0


def _numbered(*columns: np.ndarray) -> np.ndarray:
    numbers: dict[bytes, int] = {}
    keys = observation_keys(np.column_stack(columns))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _disagreement(contexts: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of other rows with a row's context but another outcome, and if there are any."""
    both = _numbered(contexts, outcomes)
    others, agreeing = np.bincount(contexts)[contexts] - 1, np.bincount(both)[both] - 1
    return 1 - agreeing / np.maximum(others, 1), others > 0


def _recalled_by_regression(
    model: Model, samples: Samples, earlier: np.ndarray, later: np.ndarray
) -> np.ndarray:
    """For each coordinate, the share of a large error that the past explains.

    The first row is for the last action alone, and the second for the whole step before.
    """
    changes = samples.next_observations - samples.observations
    errors = samples.next_observations - model.predict(samples).next_observations
    actions = model.actions.encode(samples.actions)
    continuing = ~samples.terminated[later]  # A terminal step follows another law.
    earlier, later = earlier[continuing], later[continuing]
    # A model that is merely coarse also errs alike at successive steps. But then it errs alike
    # whenever it comes to the same place, so that much is credited to the present.
    nearby = _errors_nearby(np.hstack([model.embed(samples.observations), actions]), errors)
    present = np.hstack([samples.observations, actions, nearby])[later]
    past = np.hstack([changes, actions])[earlier]
    if len(later) < max(_FEWEST, _ROWS_PER_TERM * (present.shape[1] + past.shape[1])):
        return np.zeros((2, errors.shape[1]))
    without, *with_past = (
        _held_out_variance(np.hstack([present, *more]), errors[later])
        for more in ([], [actions[earlier]], [past])
    )
    spread = changes[later].var(axis=0)
    without = np.min(
        [without, errors[later].var(axis=0), _held_out_variance(present, changes[later])], axis=0
    )
    # A clock's change varies by rounding alone.
    varies = spread > 1e-12 * np.square(samples.observations).mean(axis=0)
    large = varies & (without > _UNFORESEEN * spread)
    return large * (1 - np.array(with_past) / np.where(large, without, 1))


def _errors_nearby(points: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The mean error of each sample's close neighbours from other times."""
    rows = nearest(build_index(points), points, 12)[0]
    weights = (np.abs(rows - np.arange(len(rows))[:, None]) > _ELSEWHEN) / np.arange(1, 13)
    return np.einsum("nk,nkd->nd", weights, errors[rows]) / (weights.sum(axis=1)[:, None] + 1e-9)


def _held_out_variance(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's mean square error under a linear fit to the other stretches of time."""
    terms = (terms - terms.mean(axis=0)) / np.where(np.ptp(terms, axis=0), terms.std(axis=0), 1)
    terms = np.column_stack([terms, np.ones(len(terms))])
    gram, moments = terms.T @ terms + 0.01 * np.eye(terms.shape[1]), terms.T @ targets
    errors = []
    for x, y in zip(np.array_split(terms, _FOLDS), np.array_split(targets, _FOLDS), strict=True):
        errors.append(y - x @ np.linalg.solve(gram - x.T @ x, moments - x.T @ y))
    # The median, so that a single event does not pass for a lasting fault.
    return np.median([np.square(error).mean(axis=0) for error in errors], axis=0)
