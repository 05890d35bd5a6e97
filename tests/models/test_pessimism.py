"""The pessimistic value, which a plan is paid when it leaves the samples."""

import numpy as np
import pytest

from protorefine.data.samples import Samples
from protorefine.models.pessimism import Objective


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
