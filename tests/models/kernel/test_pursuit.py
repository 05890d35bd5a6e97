"""Projection pursuit, on rewards whose formulas are known."""

import numpy as np
import pytest

from protorefine.config import Kernel
from protorefine.models.kernel.pursuit import fit_pursuit
from protorefine.models.kernel.regression import KernelRidge, Smoother


def gap(inputs):
    return inputs[:, 0] - inputs[:, 3]


def rbfs(inputs):
    return Smoother.around(inputs[:60], np.eye(6) / 3)


def test_a_kink_along_one_of_many_directions_is_resolved():
    inputs, fresh = np.random.default_rng(0).normal(size=(2, 400, 6))
    rewards = -np.abs(gap(inputs))
    pursuit = fit_pursuit(inputs, rewards, rbfs(inputs), Kernel())
    assert pursuit(fresh)[:, 0] == pytest.approx(-np.abs(gap(fresh)), abs=0.05)
    fresh[:, 3] = fresh[:, 0]
    blurred = KernelRidge(rbfs(inputs), inputs).fit(rewards[:, None])[0]
    assert np.abs(pursuit(fresh)).mean() < 0.05 < 0.3 < np.abs(blurred(fresh)).mean()


def test_a_quadratic_is_exact_even_beyond_the_samples():
    rng = np.random.default_rng(0)
    (inputs, fresh), form = 1 + rng.normal(size=(2, 200, 6)), rng.normal(size=(6, 6))

    def reward(inputs):
        return 7 + 3 * gap(inputs) - ((inputs @ form) ** 2).sum(axis=1)

    pursuit = fit_pursuit(inputs, reward(inputs), rbfs(inputs), Kernel())
    errors = pursuit(3 * fresh)[:, 0] - reward(3 * fresh)
    assert np.abs(errors).max() < 0.01 * reward(inputs).std()


@pytest.mark.parametrize("slope", [0, 1])
def test_noise_is_not_taken_for_detail(slope):
    rng = np.random.default_rng(0)
    for inputs in rng.normal(size=(5, 100, 6)):
        noisy = slope * gap(inputs) + rng.normal(0, 0.3, 100)
        assert fit_pursuit(inputs, noisy, rbfs(inputs), Kernel()) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", [0, 1], ids=["never", "only in a held-out row"])
def test_inputs_that_hardly_ever_vary_give_no_fit(odd):
    inputs, rewards = np.zeros((200, 2)), np.random.default_rng(0).normal(size=200)
    inputs[15, 0] = odd
    assert fit_pursuit(inputs, rewards, Smoother.around(inputs[:1], np.eye(2)), Kernel()) is None


@pytest.mark.parametrize("row", range(100, 3000, 700))
def test_one_large_cost_among_many_samples_is_never_lost(row):
    inputs = np.random.default_rng(0).normal(size=(3000, 6))
    rewards = -np.abs(gap(inputs))
    rewards[row] -= 200
    pursuit = fit_pursuit(inputs, rewards, rbfs(inputs), Kernel(reward_steps=20))
    assert pursuit is None or pursuit(inputs).sum() == pytest.approx(rewards.sum(), abs=100)
