"""From the replay buffer to the samples that a model is fitted to."""

from dataclasses import replace

import numpy as np

from protorefine.config import Config
from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.changes import Regimes, current_samples
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.outliers import rewards_without_glitch, saturation_limits


def training_samples(
    buffer: ReplayBuffer,
    regimes: Regimes,
    kind: str,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> Samples:
    samples = current_samples(buffer, regimes, kind, config, rng)
    limits = saturation_limits(buffer.layout, samples.next_observations)
    samples = replace(samples, rewards=rewards_without_glitch(samples, limits))
    if task:  # Goals are read before they are normalised, so their outliers are saturated here.
        before, after = samples.observations.clip(*limits), samples.next_observations.clip(*limits)
        # Older samples may have been paid by another function than the environment's present one.
        rewards = task.rewards(after) if task.exact else samples.rewards
        samples = replace(samples, observations=before, next_observations=after, rewards=rewards)
    if (ended := at_horizon(buffer.layout, samples)).any():
        terminated, truncated = samples.terminated | ended, samples.truncated & ~ended
        samples = replace(samples, terminated=terminated, truncated=truncated)
    return samples


def at_horizon(layout: Layout, samples: Samples) -> np.ndarray:
    """(n,) the truncations that end a finite horizon, which the observation shows.

    A time limit is normally bootstrapped from. But if most episodes are cut in states from which
    none has ever gone on, those states have no future to estimate (Pardo et al. 2018).
    """
    cut, found = samples.truncated & ~samples.terminated, np.zeros(len(samples), bool)
    last, left = samples.next_observations[cut], samples.observations
    if len(last) < 2:
        return found
    # A clock or a countdown shows as a value beyond all those from which a step was taken.
    tests = np.hstack([last > left.max(axis=0), last < left.min(axis=0)])
    # Where states are only numbered, the same few must recur as last states and as no others.
    if layout.discrete and 2 * len(set(keys := observation_keys(last))) <= len(last):
        seen = set(observation_keys(left))
        tests = np.column_stack([tests, [key not in seen for key in keys]])
    best = tests[:, tests.sum(axis=0).argmax()]
    found[cut] = best & (2 * best.sum() > len(best))
    return found
