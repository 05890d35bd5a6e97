from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from protorefine.agents.baselines.fixed import Controller, RandomPolicy

BOX, THREE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=1)


def env(actions, observations=BOX):
    return SimpleNamespace(observation_space=observations, action_space=actions)


@pytest.mark.parametrize(
    ("space", "given", "taken"),
    [
        (BOX, [0.5, 7], [0.5, 1]),
        (BOX, (-9, 0), [-1, 0]),
        (spaces.Box(0, 2, (1,)), 1.5, [1.5]),
        (THREE, 2.0, 2),
        (THREE, np.array([3]), 3),
        (spaces.MultiBinary(2), [True, False], [1, 0]),
        (spaces.Dict(a=THREE, b=BOX), {"b": [0, 2], "a": 1}, {"a": 1, "b": [0, 1]}),
    ],
)
def test_a_controllers_action_is_put_in_the_spaces_own_form(space, given, taken):
    action = Controller(lambda _: given, env(space)).act(BOX.sample())
    assert action in space
    np.testing.assert_equal(action, taken)


@pytest.mark.parametrize(
    ("space", "given"),
    [(THREE, 0), (THREE, 1.5), (THREE, None), (THREE, "up"), (BOX, [np.nan, 0]), (BOX, [0, 0, 0])],
)
def test_what_is_no_action_is_refused(space, given):
    with pytest.raises(ValueError, match="not an action in"):
        Controller(lambda _: given, env(space)).act(BOX.sample())


def test_a_controller_gets_single_observations_in_their_own_structure():
    observations = spaces.Dict(level=THREE, flows=BOX)
    batch = batch_space(observations, 4).sample()
    actions, _ = Controller(lambda seen: seen["level"], env(THREE, observations)).predict(batch)
    assert actions == batch["level"].tolist()


def test_chance_is_even_among_the_allowed_actions():
    masks = np.tile([True, False, True], (2000, 1))
    actions, _ = RandomPolicy(env(THREE), 0).predict(np.zeros((2000, 2)), action_masks=masks)
    assert set(actions) == {1, 3}
    assert np.mean(actions == 1) == pytest.approx(0.5, abs=0.04)
