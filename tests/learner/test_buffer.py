"""The replay buffer, and the thinning that bounds it."""

import numpy as np
import pytest

from protorefine.config import Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer, least_crowded
from protorefine.learner.learner import Learner

LINE = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, 2)


def paying(rewards, masks=None):
    """Samples that their rewards tell apart."""
    rewards = np.array(rewards, float)
    states, never = rewards[:, None] % 7 / 7, np.zeros(len(rewards), bool)
    masks = np.zeros((len(rewards), 0), bool) if masks is None else masks
    return Samples(states, rewards[:, None] % 2, rewards, states, never, never, never, masks, masks)


def test_thinning_keeps_rare_situations_and_takes_evenly_from_crowds():
    rng = np.random.default_rng(0)
    situations = rng.permutation(np.repeat([0, 1, 2, 3], [1000, 300, 7, 1]))
    rows = least_crowded(np.column_stack(divmod(situations, 2)), 208, rng)
    assert np.bincount(situations[rows]).tolist() == [100, 100, 7, 1] and (np.diff(rows) > 0).all()
    assert rows[situations[rows] == 0].mean() == pytest.approx(1308 / 2, rel=0.2)


def test_it_fills_in_missing_masks_and_never_rewrites_what_it_gave():
    buffer = ReplayBuffer(LINE)
    for reward, masks in enumerate([None, np.array([[True, False]]), None]):
        buffer.add(paying([reward], masks))
    given, buffer = buffer.samples, buffer.taken(slice(1))
    buffer.add(given[2:])
    assert buffer.samples.rewards.tolist() == [0, 2] and given.rewards.tolist() == [0, 1, 2]
    assert given.masks[:, 1].tolist() == [True, False, True]


def test_a_sample_keeps_its_step_number_and_origin_when_others_go():
    whole = ReplayBuffer(LINE)
    whole.add(paying(range(4)), offline=True)
    whole.add(paying(range(4, 10)))
    thinned = whole.taken(np.array([1, 3, 4, 8]))
    assert (len(thinned), thinned.added) == (4, 10)
    thinned.add(paying([10]))
    assert thinned.steps.tolist() == thinned.samples.rewards.tolist() == [1, 3, 4, 8, 10]
    assert thinned.offline.tolist() == [True, True, False, False, False]
    assert [thinned.since(step).rewards.tolist() for step in (4, 5, 11)] == [
        [4, 8, 10],
        [8, 10],
        [],
    ]
    assert whole.steps.tolist() == list(range(10)) and whole.added == 10


def test_thinning_changes_none_of_the_learners_counters():
    config = Config.from_mapping({"max_samples": 100, "model": "counts"})
    learner = Learner(ReplayBuffer(LINE), config, np.random.default_rng(0))
    learner.add(paying(range(40)), offline=True)
    learner.forget_rewards()
    learner.add(paying(range(40, 95)))
    learner.update()
    learner.add(paying(range(95, 150)))
    buffer, state = learner.buffer, learner.state
    assert len(buffer) == 90 and learner.stale
    assert (buffer.added, state.fitted_at, state.regimes.followed_from) == (150, 95, 40)
    assert np.array_equal(buffer.steps, buffer.samples.rewards)
    assert np.array_equal(buffer.offline, buffer.steps < 40)
