"""Where the optimistic plan leads."""

import numpy as np
import pytest

from protorefine.config import Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.exploration import explorer_for
from protorefine.learner.update import State, update

PLANE = Layout(-np.ones(2), np.ones(2), np.zeros(2, bool), False, n_actions=4)
MOVES = 0.1 * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


def radii_reached(slope):
    """By explorers that start on the rim of a round hole in the middle of a square of samples."""
    rng = np.random.default_rng(0)
    before = rng.uniform(-1, 1, (1500, 2))
    before = before[np.linalg.norm(before, axis=1) > 0.6][:600]
    actions, never = rng.integers(4, size=600), np.zeros(600, bool)
    after, masks = (before + MOVES[actions]).clip(-1, 1), np.zeros((600, 0), bool)
    rewards = slope * before[:, 0] - 1
    samples = Samples(
        before, 1.0 * actions[:, None], rewards, after, never, never, never, masks, masks
    )
    buffer = ReplayBuffer(PLANE)
    buffer.add(samples)
    state, _ = update(State(), buffer, Config.from_mapping({"model": "kernel"}), rng)
    explorer = explorer_for(state.fit, PLANE, samples, 600)
    states = before[np.linalg.norm(before, axis=1) < 0.7]
    for _ in range(40):
        states = (states + MOVES[explorer.act(states, None, rng)[:, 0].astype(int)]).clip(-1, 1)
    return np.linalg.norm(states, axis=1)


@pytest.mark.parametrize(("slope", "low", "high"), [(0.01, 0, 0.4), (0, 1.2, 1.5)])
def test_it_enters_a_hole_once_rewards_vary_and_seeks_the_edge_before(slope, low, high):
    assert low < np.median(radii_reached(slope)) < high
