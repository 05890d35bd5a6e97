"""λ-returns and the matrices of LSTD(λ), against closed forms and the toolkit's `lstd`."""

import numpy as np
import pytest

from protorefine.maths.linear.least_squares import (
    lambda_returns,
    regress,
    rollout_matrices,
    solve_ridge,
)
from protorefine.toolkit import lstd


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("trace_decay", [0, 0.6, 1])
def test_a_lambda_return_is_the_weighted_mean_of_the_n_step_returns(trace_decay, rng):
    rewards, discounts, values = rng.random((3, 5, 4))
    discounts[2, 0] = 0
    for start, found in enumerate(lambda_returns(rewards, discounts, values, trace_decay)):
        reach = np.cumprod(np.vstack([np.ones(4), discounts[start:]]), axis=0)
        n_step = np.cumsum(reach[:-1] * rewards[start:], axis=0) + reach[1:] * values[start:]
        shares = trace_decay ** np.arange(5.0 - start)
        shares[:-1] *= 1 - trace_decay
        assert found == pytest.approx(shares @ n_step)
    assert start == 4


def test_without_a_trace_or_damping_one_step_reaches_the_toolkits_solution(rng):
    features, (rewards, discounts) = rng.normal(size=(2, 50, 3)), rng.random((2, 1, 50))
    _, system = rollout_matrices(features, discounts, np.ones((1, 50)), 0, 0)
    found = solve_ridge(system, features[0].T @ rewards[0] / 50, 0)
    assert found == pytest.approx(lstd(features[0], rewards[0], discounts[0], features[1]))


@pytest.mark.parametrize("damping", [0, 0.25, 1])
def test_the_matrices_are_those_of_the_backward_view(damping, rng):
    features, (discounts, weights) = rng.normal(size=(7, 20, 3)), rng.random((2, 6, 20))
    shares = weights / weights.sum()
    trace, gram, boyan = np.zeros((20, 3)), np.zeros((3, 3)), np.zeros((3, 3))
    for here, ahead, discount, share in zip(
        features, features[1:], discounts, shares, strict=False
    ):
        trace += share[:, None] * here
        gram += here.T * share @ here
        boyan += trace.T @ (here - discount[:, None] * ahead)
        trace *= 0.7 * discount[:, None]
    found = rollout_matrices(features, discounts, weights, 0.7, damping)
    np.testing.assert_allclose(found, [gram, damping * gram + (1 - damping) * boyan])


def test_regression_agrees_with_numpy(rng):
    features, targets = rng.normal(size=(2, 40, 3))
    expected = np.linalg.lstsq(features, targets)[0]
    assert regress(features, targets) == pytest.approx(expected, abs=1e-5)
