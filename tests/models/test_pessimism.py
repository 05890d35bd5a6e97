"""What a plan is paid when it leaves the samples, and charged when an episode ends."""

import numpy as np
import pytest

from protorefine.data.samples import Samples
from protorefine.models.pessimism import Objective, termination_penalty


def episode(rewards, ends=False, starts=True):
    blank, never = np.zeros((len(rewards), 0)), np.zeros(len(rewards), bool)
    times = np.arange(len(rewards))
    last, first = ends & (times == times[-1]), starts & (times == 0)
    return Samples(blank, blank, np.array(rewards, float), blank, last, never, first, blank, blank)


@pytest.mark.parametrize(
    ("samples", "value"),
    [
        (episode([1, 3, 5]), 10),
        (episode([1, 30, 50]), 10),  # a better policy has more to lose
        (episode([5, 3, 1]), 30),
        (episode([1, 3, 5], starts=False), 30),
        (episode([1, 3, -7], ends=True), -7),
        (episode([1, 3, 700], ends=True), 10),
        (episode([4], ends=True), 4),
    ],
)
def test_it_is_the_worst_of_a_termination_the_usual_reward_and_the_first(samples, value):
    assert Objective.of(samples, 0.9).pessimistic == pytest.approx(value)


@pytest.mark.parametrize(
    ("rewards", "penalty"),
    [
        ([1] * 50, 0),  # standing still
        ([1] + [3] * 10, 1.5 * 20),  # a lunge
        ([1] + [3] * 100, 8 * 9),  # a gait
        ([1] + [3] * 3000 + [1] * 2000, 0),  # a gait that has given way to standing
        ([-1] + [3] * 100, 0),  # surviving is not paid
    ],
)
def test_a_termination_costs_no_more_than_moving_has_lately_earned(rewards, penalty):
    assert termination_penalty(episode(rewards, True), 0.9, 8, 1.5) == pytest.approx(penalty)
