"""Detect partial observability where the agent cannot answer it with a memory of its own choice."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from protorefine.data.paths import observation_keys
from protorefine.data.samples import Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.memory import Signals
from protorefine.learner.memory_choice import helpful_depths
from protorefine.learner.training_data import prepared

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

_FEWEST, _MOST = 200, 10_000  # pairs of steps
_MIN_EXPLAINED = 0.5  # The step before must explain this share of the outcomes' disagreement.
_LISTED = 5  # names
_MOST_REWARDS = 20  # with more values than this, no two rewards are expected to be equal


def hidden_state(learner: "Learner", labels: Sequence[str]) -> str | None:
    fit, config = learner.state.fit, learner.config
    if fit is None or fit.memory.length:
        return None
    buffer = learner.buffer.taken(learner.state.regimes.is_current(learner.buffer.steps))
    if fit.kind == "counts":
        return _among_counts(buffer.taken(slice(-_MOST, None)))
    if not len(buffer) or (config.settings.memory == "auto" and not fit.goal):
        return None
    depths = helpful_depths(prepared(buffer, None), fit.memory.depths, config.memory)
    if not (length := depths.max(initial=0)):
        return None
    columns = np.unique(Signals.of(buffer.layout).columns[depths > 0])
    helpful = list(dict.fromkeys(labels[c] if c < len(labels) else "the action" for c in columns))
    listed = ", ".join(helpful[:_LISTED]) + ", ..." * (len(helpful) > _LISTED)
    remedy = f"memory={length}, which gives up learning from other goals"
    return (
        f"The observation hides state: a memory of {length} step{'s' * int(length > 1)} would "
        f"predict it far better. Give {remedy if fit.goal else 'memory=' + repr('auto')}. "
        f"It would hold the past of {listed}."
    )


def _among_counts(buffer: ReplayBuffer) -> str | None:
    samples, previous = buffer.samples, buffer.previous_rows()
    if len(later := np.flatnonzero(previous >= 0)) < _FEWEST:
        return None
    if (share := _explained_by_counts(samples[previous[later]], samples[later])) < _MIN_EXPLAINED:
        return None
    return (
        f"The observation hides state: knowing the step before removes {share:.0%} of the error "
        "in predicting what happens next. Add what is missing, or give memory=1: where states are "
        "counted, the agent takes no memory by itself."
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
