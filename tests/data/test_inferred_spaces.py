"""Numbers are quantities unless they are declared labels."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from protorefine import Transitions


def quantities(count):
    return Box(-np.inf, np.inf, (count,), np.float64)


def observed(values):
    return Transitions(values, [0, 1, 0], [0, 0, 0], values, [0, 0, 0])


def acted(values, **masks):
    zeros = np.zeros(len(values))
    return Transitions(zeros, values, zeros, zeros, zeros, **masks)


@pytest.mark.parametrize(
    ("values", "labels", "space"),
    [
        ([0, 7, 3], (), quantities(1)),
        ([[0, -1], [1, 1], [2, 0]], (), quantities(2)),
        ([0, 0.5, 1], (), quantities(1)),
        ({"a": [0, 1, 1]}, (), Dict(a=quantities(1))),
        ([0.0, 7.0, 3.0], "obs", Discrete(8)),
        ([[0, -1], [1, 1], [2, 0]], "obs", MultiDiscrete([3, 3], start=[0, -1])),
        ([[0, 900], [1, 1], [2, 0]], ["obs_0"], Tuple([Discrete(3), quantities(1)])),
        ({"a": [0, 1, 1], "b": [5, 6, 7]}, "a", Dict(a=Discrete(2), b=quantities(1))),
    ],
)
def test_observation_spaces(values, labels, space):
    assert observed(values).with_spaces(labels=labels).observation_space == space


@pytest.mark.parametrize(
    ("values", "space"),
    [
        ([-1.0, 1.0, 1.0], Discrete(3, start=-1)),
        (range(6), Discrete(6)),
        ([[0, 1], [1, 2], [0, 0]], MultiDiscrete([2, 3])),
        ([-0.5, 0.25, 2], Box(-0.5, 2, (1,), np.float64)),
        ([-100, 0, 100], Box(-100, 100, (1,), np.float64)),
        (range(101), Box(0, 100, (1,), np.float64)),
        ([0, 5, 5], Box(0, 5, (1,), np.float64)),
        ([19, 20, 21], Box(19, 21, (1,), np.float64)),
        ([*range(50), 12.5], Box(0, 49, (1,), np.float64)),
    ],
)
def test_action_spaces(values, space):
    assert acted(list(values)).with_spaces().action_space == space


def test_many_actions_are_finite_if_declared_or_masked():
    masks = dict.fromkeys(["action_masks", "next_action_masks"], np.ones((2, 18)))
    assert acted([3, 17]).with_spaces(labels="action").action_space == Discrete(18)
    assert acted([3, 17], **masks).with_spaces().action_space == Discrete(18)


def test_a_column_is_declared_by_its_own_name():
    frame = pd.DataFrame({"T": [18, 19, 20], "Gear": [1, 2, 1], "action": 0, "reward": 0})
    data = Transitions.read(frame, columns={"obs": ["T", "Gear"]})[:].with_spaces(labels="gear")
    assert data.observation_space == Tuple([quantities(1), Discrete(3)])
    assert [part.tolist() for part in data.observations] == [[[18], [19]], [1, 2]]


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (acted([0, 2.5, 1]), (), r"Row 1 .*2\.5.*give the action space"),
        (observed([0, 2.5, 1]), "obs", r"Row 1 .*2\.5"),
        (observed([0, 1e12, 1]), "obs", "the limit is 10,000,000"),
        (observed([0, 2, 1]), "mode", "'mode' is given as labels, but is none of"),
        (observed([0, 2, 1]).with_spaces(), "obs", "the observations have one"),
        (acted([[0, 50], [1.5, 70]]), "action_0", r"Row 1 .*1\.5"),
    ],
)
def test_what_cannot_be_labels_is_refused(data, labels, message):
    with pytest.raises(ValueError, match=message):
        data.with_spaces(labels=labels)
