"""Values and spaces at the edge: refused at once, or else saved and loaded whole."""

import numpy as np
import pytest
from agent_envs import Sampled, assert_same_samples
from gymnasium.spaces import Box, Discrete

from protorefine import PrototypeLSPI, Transitions


@pytest.mark.parametrize("field", ["observation", "reward", "next observation"])
def test_a_huge_value_in_a_log_is_refused_and_nothing_is_added(field):
    columns = {name: np.ones((5, 1)) for name in ("observation", "reward", "next observation")}
    columns[field][3] = 1e200
    before, rewards, after = columns.values()
    data = Transitions(before, np.zeros(5, int), rewards[:, 0], after, np.zeros(5, bool))
    line = Box(-np.inf, np.inf, (1,), float)
    agent = PrototypeLSPI(observation_space=line, action_space=Discrete(2))
    with pytest.raises(ValueError, match=rf"The {field} at index 3 .*within ±1e\+100"):
        agent.fit(data)
    assert len(agent.fit(data[:3]).transitions()) == 3


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (Discrete(3), Box(0, 256, (1,), np.int64)),
        (Box(0, 1, (1,)), Box(0, 255, (2,), np.uint8)),
        (Discrete(3), Box(-(2**53), 2**53, (1,), np.int64)),
    ],
)
def test_an_integer_box_of_too_many_actions_to_list_is_saved_whole(observations, actions, tmp_path):
    env = Sampled(observations, actions)
    agent = PrototypeLSPI(env, seed=0, gamma=0.5, n_prototypes=2).learn(30)
    agent.save(tmp_path / "agent")
    loaded = PrototypeLSPI.load(tmp_path / "agent", env)
    np.testing.assert_array_equal(loaded.transitions().actions, env.taken)
    assert_same_samples(loaded.transitions(), agent.transitions())
    seen = np.array(env.seen)
    np.testing.assert_array_equal(loaded.predict(seen)[0], agent.predict(seen)[0])


def test_an_unbounded_integer_box_of_actions_is_refused():
    with pytest.raises(ValueError, match="Integer actions must lie within"):
        PrototypeLSPI(Sampled(Discrete(2), Box(-np.inf, np.inf, (1,), np.int64)))
