"""Detect partial observability: in a Markov task, the previous step cannot improve prediction."""

from collections.abc import Sequence

import numpy as np

from protorefine.data.paths import following, observation_keys
from protorefine.data.samples import Samples
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import Model

_FEWEST, _MOST, _MOST_COUNTED = 200, 1500, 10_000  # pairs of steps
_MIN_UNEXPLAINED = 0.1  # fraction of a change's variance that must be unpredicted
_MIN_EXPLAINED = 0.5  # fraction of that remainder that the previous step must explain
_ROWS_PER_REGRESSOR = 5
_FOLDS = 5
_MIN_TIME_GAP = 30  # neighbours within this many steps count as the same trajectory
_MOST_REWARDS = 20  # with more values than this, no two rewards are expected to be equal


def hidden_state(model: Model, samples: Samples, labels: Sequence[str]) -> str | None:
    latest = samples[-(_MOST_COUNTED if isinstance(model, CountModel) else _MOST) :]
    successors = following(latest)
    earlier = np.flatnonzero(successors >= 0)
    if len(earlier) < _FEWEST:
        return None
    remedy = (
        "Add what is missing, such as a velocity, or stack frames with "
        "gymnasium.wrappers.FrameStackObservation."
    )
    if isinstance(model, CountModel):
        what, share = (
            "what happens next",
            _explained_by_counts(latest[earlier], latest[successors[earlier]]),
        )
    else:
        by_action, shares = _explained_by_regression(model, latest, earlier, successors[earlier])
        worst = shares.argmax()
        what, share = labels[worst], shares[worst]
        if by_action[worst] > 0.9 * share:
            remedy = (
                "Actions work with a delay: add the last one to the observation, besides any "
                "frames that you stack."
            )
    if share < _MIN_EXPLAINED:
        return None
    return (
        f"The observation hides state: knowing the step before removes {share:.0%} of the error "
        f"in predicting {what}. {remedy}"
    )


def _explained_by_counts(past: Samples, now: Samples) -> float:
    """The relative drop in outcome disagreement from also conditioning on the previous step."""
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
    """For each row, the fraction of other rows with its context that have a different outcome.

    Also returns whether each row's context occurs more than once.
    """
    both = _numbered(contexts, outcomes)
    others, agreeing = np.bincount(contexts)[contexts] - 1, np.bincount(both)[both] - 1
    return 1 - agreeing / np.maximum(others, 1), others > 0


def _explained_by_regression(
    model: Model, samples: Samples, earlier: np.ndarray, later: np.ndarray
) -> np.ndarray:
    """For each coordinate, the share of a large error that the past explains.

    The first row is for the last action alone, and the second for the whole step before.
    """
    changes = samples.next_observations - samples.observations
    errors = samples.next_observations - model.predict(samples).next_observations
    actions = model.actions.encode(samples.actions)
    continuing = ~samples.terminated[later]  # Terminal steps may have other dynamics.
    earlier, later = earlier[continuing], later[continuing]
    # An underfitted model also has correlated errors at successive steps. But those errors recur
    # at the same state, so the errors of nearby samples serve as a control variable.
    nearby = _errors_nearby(np.hstack([model.embed(samples.observations), actions]), errors)
    present = np.hstack([samples.observations, actions, nearby])[later]
    past = np.hstack([changes, actions])[earlier]
    if len(later) < max(_FEWEST, _ROWS_PER_REGRESSOR * (present.shape[1] + past.shape[1])):
        return np.zeros((2, errors.shape[1]))
    without, *with_past = (
        _held_out_variance(np.hstack([present, *more]), errors[later])
        for more in ([], [actions[earlier]], [past])
    )
    variance = changes[later].var(axis=0)
    without = np.min(
        [without, errors[later].var(axis=0), _held_out_variance(present, changes[later])], axis=0
    )
    # A clock's change varies by rounding alone.
    varies = variance > 1e-12 * np.square(samples.observations).mean(axis=0)
    large = varies & (without > _MIN_UNEXPLAINED * variance)
    return large * (1 - np.array(with_past) / np.where(large, without, 1))


def _errors_nearby(embeddings: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The mean error of each sample's close neighbours from other times."""
    rows = nearest(build_index(embeddings), embeddings, 12)[0]
    weights = (np.abs(rows - np.arange(len(rows))[:, None]) > _MIN_TIME_GAP) / np.arange(1, 13)
    return np.einsum("nk,nkd->nd", weights, errors[rows]) / (weights.sum(axis=1)[:, None] + 1e-9)


def _held_out_variance(regressors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's mean square error of linear regression, cross-validated over time blocks."""
    regressors = (regressors - regressors.mean(axis=0)) / np.where(
        np.ptp(regressors, axis=0), regressors.std(axis=0), 1
    )
    regressors = np.column_stack([regressors, np.ones(len(regressors))])
    gram = regressors.T @ regressors + 0.01 * np.eye(regressors.shape[1])
    moments = regressors.T @ targets
    errors = []
    for x, y in zip(
        np.array_split(regressors, _FOLDS), np.array_split(targets, _FOLDS), strict=True
    ):
        errors.append(y - x @ np.linalg.solve(gram - x.T @ x, moments - x.T @ y))
    # The median over folds keeps a single outlier from looking like a persistent error.
    return np.median([np.square(error).mean(axis=0) for error in errors], axis=0)
