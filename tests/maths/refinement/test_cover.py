"""The cover of continuous states, against a plain farthest-first traversal."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from protorefine.maths.refinement.cover import euclidean_cover, extended_cover


def test_it_takes_the_farthest_and_no_repeats():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20, 3)).repeat(3, axis=0)
    chosen = points[euclidean_cover(points, 50, rng)]
    assert len(chosen) == 20
    for turn in range(1, 20):
        gaps = cdist(points, chosen[:turn]).min(axis=1)
        assert np.allclose(chosen[turn], points[gaps.argmax()])


@pytest.mark.parametrize(("size", "rank", "count"), [(1, 2, 5), (33, 1, 33), (500, 17, 40)])
def test_it_picks_the_rows_that_numpy_does_from_a_random_first_one(size, rank, count):
    points, firsts = np.random.default_rng(0).normal(size=(size, rank)), set()
    for seed in range(4):
        rows = euclidean_cover(points, count, np.random.default_rng(seed)).tolist()
        expected = rows[:1]
        while len(expected) < min(count, size):
            gaps = np.linalg.norm(points[:, None] - points[expected], axis=2).min(axis=1)
            expected.append(gaps.argmax())
        assert rows == expected
        firsts.add(rows[0])
    assert (len(firsts) > 1) == (size > 1)


@pytest.mark.parametrize("count", [0, 1, 12, 99])
def test_an_extended_cover_goes_on_from_the_points_held_and_repeats_none(count):
    points = np.random.default_rng(0).normal(size=(40, 3))
    expected = list(range(10, 15))
    while len(expected) < min(5 + count, 40):
        expected.append(cdist(points, points[expected]).min(axis=1).argmax())
    assert extended_cover(points, points[10:15], count).tolist() == expected[5:]
