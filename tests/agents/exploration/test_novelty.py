"""Where the curious plan leads."""

import numpy as np
import pytest

from protorefine.agents.exploration.novelty import NoveltyExplorer
from protorefine.agents.fitting import fit_policy
from protorefine.settings import Settings
from protorefine.data.samples import Layout, Samples
from protorefine.models.choice import Choice

PLANE = Layout(-np.ones(2), np.ones(2), np.zeros(2, bool), False, n_actions=4)
MOVES = 0.1 * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


def radii_reached(slope):
    """By curious walkers from the rim of a round hole in the middle of a square of samples."""
    rng = np.random.default_rng(0)
    before = rng.uniform(-1, 1, (1500, 2))
    before = before[np.linalg.norm(before, axis=1) > 0.6][:600]
    actions, never = rng.integers(4, size=600), np.zeros(600, bool)
    after, masks = (before + MOVES[actions]).clip(-1, 1), np.zeros((600, 0), bool)
    rewards = slope * before[:, 0] - 1
    samples = Samples(
        before, 1.0 * actions[:, None], rewards, after, never, never, never, masks, masks
    )
    _, policy, _ = fit_policy(PLANE, samples, 0, Settings(model="kernel"), Choice(), None, rng)
    explorer = NoveltyExplorer(policy, samples, 600)
    places = before[np.linalg.norm(before, axis=1) < 0.7]
    for _ in range(40):
        places = (places + MOVES[explorer.act(places, None, rng)[:, 0].astype(int)]).clip(-1, 1)
    return np.linalg.norm(places, axis=1)


@pytest.mark.parametrize(("slope", "low", "high"), [(0.01, 0, 0.4), (0, 1.2, 1.5)])
def test_it_enters_a_hole_once_rewards_vary_and_seeks_the_edge_before(slope, low, high):
    assert low < np.median(radii_reached(slope)) < high
