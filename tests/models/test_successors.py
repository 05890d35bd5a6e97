"""Sparse one-step models, by hand and against the exact solver."""

import numpy as np
import pytest

from protorefine import solve
from protorefine.models.successors import Successors


def test_they_add_up_to_their_mdp_and_end_as_told():
    # Two states by two actions. The first pair has two outcomes, and the last always ends.
    outcomes = np.array([0, 0, 1, 2]), np.array([[0, 1], [1, 0], [1, 0], [0, 1]])
    probabilities = np.array([[0.1, 0.2], [0.3, 0], [1, 0], [0.5, 0.5]])
    successors = Successors(np.array([1.0, 2, 3, 4]), np.zeros(4), *outcomes, probabilities)
    kernel, values = np.array([[0.1, 0.5, 0.4], [0, 1, 0], [0.5, 0.5, 0], [0, 0, 1]]), np.eye(3)[1]
    assert np.allclose(successors.kernel(3).toarray(), kernel)
    assert np.allclose(successors.backup(values, 0.5), [1.25, 2.5, 3.25, 4])
    ended = successors.ending_at(-7, np.array([0, 1, 0.2, 0])).backup(values, 0.5)
    assert np.allclose(ended, [1.25, -7, 0.8 * 3.25 - 0.2 * 7, 4])
    # With state 1 made to end for 4, state 0 is worth 2 + 4 / 2.
    allowed, swept = np.array([[True, True], [False, True]]), np.zeros(2)
    q_values = successors.iterate_values(allowed, 0.5, swept, 1e-12)
    assert np.allclose(q_values, [[1 + 0.6 * 4 / 2, 4], [-np.inf, 4]])
    assert np.allclose(successors.mdp(allowed, 0.5).q_values(np.append(swept, 0))[:2], q_values)


@pytest.mark.parametrize("seed", range(3))
def test_removing_self_loops_keeps_the_optimal_values(seed):
    # Six states by three actions. Each pair has two outcomes, and half of those may stay put.
    rng, origins, pairs = np.random.default_rng(seed), np.arange(18) // 3, np.arange(36) // 2
    states = rng.integers(6, size=(36, 2))
    states[::2, 0] = origins
    probabilities = rng.dirichlet([4, 1, 1, 1, 0.2], 18)[:, :4].reshape(36, 2)
    looping = Successors(rng.normal(size=18), np.zeros(18), pairs, states, probabilities)
    leaving, allowed = looping.without_self_loops(origins, 0.95), np.ones((6, 3), bool)
    assert not leaving.kernel(7).toarray()[np.arange(18), origins].any()
    leaving.iterate_values(allowed, 0.95, values := np.zeros(6), 1e-12, 10_000)
    assert values == pytest.approx(solve(looping.mdp(allowed, 0.95)).values[:6], abs=1e-6)
