"""The samples as a fit reads them. The replay buffer itself keeps them as they were observed."""

from dataclasses import replace

import numpy as np

from protorefine.config import Config
from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.outliers import rewards_without_glitch, saturation_limits, without_spikes

_STEADY = 0.9  # A clock moves by the same amount at this share of the steps or more,
_ROUNDING = 0.01  # to within this share of that amount.


def prepared(buffer: ReplayBuffer, task: GoalTask | None) -> ReplayBuffer:
    """With glitches winsorised, and with the end of a finite horizon marked as terminal."""
    samples = buffer.samples
    limits = saturation_limits(buffer.layout, samples.next_observations)
    rewards = rewards_without_glitch(samples, limits)
    samples = replace(without_spikes(samples, limits), rewards=rewards)
    if task:  # Goals are read before they are normalised, so their outliers are saturated here.
        before, after = samples.observations.clip(*limits), samples.next_observations.clip(*limits)
        # Older samples may have been paid by another function than the environment's present one.
        rewards = task.rewards(after) if task.exact else samples.rewards
        samples = replace(samples, observations=before, next_observations=after, rewards=rewards)
    terminated = samples.terminated | at_horizon(buffer.layout, samples)
    return buffer.with_samples(replace(samples, terminated=terminated))


def config_for(buffer: ReplayBuffer, config: Config) -> Config:
    """A log's plans always pay for uncertainty, since no later samples will show them wrong."""
    if not buffer.mostly_logged:
        return config
    return replace(config, network=replace(config.network, falls_suffice=False))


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
    low, high = left.min(axis=0), left.max(axis=0)
    tests = (last > high) | (last < low)
    for column in np.flatnonzero(2 * tests.sum(axis=0) > len(last)):
        # So does a plant that settles alike in every episode, but its steps shrink.
        moves = samples.next_observations[:, column] - left[:, column]
        steady = np.isclose(moves, np.median(moves), rtol=_ROUNDING, atol=0).mean() >= _STEADY
        tests[:, column] &= steady or low[column] == high[column]
    # Where states are only numbered, the same few must recur as last states and as no others.
    if layout.discrete and 2 * len(set(keys := list(observation_keys(last)))) <= len(last):
        seen = set(observation_keys(left))
        tests = np.column_stack([tests, [key not in seen for key in keys]])
    best = tests[:, tests.sum(axis=0).argmax()]
    found[cut] = best & (2 * best.sum() > len(best))
    return found
