"""The value that a plan fears when it leaves the data."""

import numpy as np
import pytest

from protorefine.control.rollouts import Bounds
from protorefine.data.samples import Samples


def episode(rewards, ends=False, starts=True):
    blank, never = np.zeros((len(rewards), 0)), np.zeros(len(rewards), bool)
    times = np.arange(len(rewards))
    last, first = ends & (times == times[-1]), starts & (times == 0)
    return Samples(blank, blank, np.array(rewards, float), blank, last, never, first, blank, blank)


@pytest.mark.parametrize(
    ("samples", "floor"),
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
def test_the_floor_is_the_worst_of_an_ending_the_usual_pay_and_the_first(samples, floor):
    assert Bounds.of(samples, 0.9).floor == pytest.approx(floor)
