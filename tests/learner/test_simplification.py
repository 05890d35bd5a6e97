"""A very wide log is fitted on the observed values that matter."""

import numpy as np
from gymnasium.spaces import Box

from protorefine import PrototypeLSPI, Transitions
from protorefine.maths.linear.screening import screen


def test_screening_finds_each_kind_of_cause_and_skips_copies():
    rng = np.random.default_rng(0)
    states, changes = rng.normal(size=(2, 1000, 300))
    actions = rng.normal(size=(1000, 1))
    states[:, 100:200] = states[:, 7:8]
    # 7 and its copies are paid, 20 has a cost, 30 drives 20, and the action drives 40.
    rewards = 2 * states[:, 7:8] - states[:, 20:21] ** 2
    changes[:, 20] += states[:, 30]
    changes[:, 40] += actions[:, 0]
    chosen = screen(states, changes, actions, rewards, 4)
    assert {20, 30, 40} < set(chosen) and (states[:, chosen] == states[:, 7:8]).all(axis=0).any()


def test_a_wide_log_gives_a_controller_that_reads_few_of_its_values():
    rng = np.random.default_rng(0)
    seen, after = rng.normal(size=(2, 300, 400))
    pushes = rng.uniform(-1, 1, (300, 1))
    after[:, 123] = 0.9 * seen[:, 123] + 0.5 * pushes[:, 0]
    agent = PrototypeLSPI(
        observation_space=Box(-np.inf, np.inf, (400,), np.float64),
        action_space=Box(-1, 1, (1,), np.float64),
        gamma=0.9,
        seed=0,
        max_states=64,
        **{"offline.wide_above": 12},
    ).fit(Transitions(seen, pushes, -(after[:, 123] ** 2), after, np.zeros(300, bool)))
    assert np.count_nonzero(agent.relevance) <= 6 and agent.relevance.argmax() == 123
    new = rng.normal(size=(100, 400))
    assert np.corrcoef(agent.predict(new)[0][:, 0], new[:, 123])[0, 1] < -0.8
