"""A very wide log is fitted on the values that matter, and a step test by a simpler model."""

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
        n_prototypes=2,
        **{"offline.wide_above": 12},
    ).fit(Transitions(seen, pushes, -(after[:, 123] ** 2), after, np.zeros(300, bool)))
    assert np.count_nonzero(agent.relevance) <= 6 and agent.relevance.argmax() == 123
    new = rng.normal(size=(100, 400))
    assert np.corrcoef(agent.predict(new)[0][:, 0], new[:, 123])[0, 1] < -0.8


def test_a_step_test_finds_a_set_point_that_lies_beside_its_paths(tmp_path):
    # Two temperatures follow their own heaters. The test mostly drives both alike, so each passes
    # its set-point, but never while the other is near its own.
    rng, seen, wanted = np.random.default_rng(0), [np.zeros(2)], np.array([0.3, -0.3])
    powers = (rng.uniform(-0.8, 0.8, (16, 1)) + rng.uniform(-0.2, 0.2, (16, 2))).repeat(20, axis=0)

    def heated(x, power):
        return x + 0.1 * (power - x)

    for power in powers:
        seen.append(heated(seen[-1], power))
    seen = rng.normal(seen, 0.002)
    costs = np.abs(seen[1:] - wanted).sum(axis=1)
    agent = PrototypeLSPI(
        observation_space=Box(-np.inf, np.inf, (2,), np.float64),
        action_space=Box(-1, 1, (2,), np.float64),
        gamma=0.9,
        seed=0,
        max_states=64,
        n_prototypes=2,
    ).fit(Transitions(seen[:-1], powers, -costs, seen[1:], np.zeros(320, bool)))
    x = np.zeros(2)
    for _ in range(40):
        x = heated(x, agent.predict(x)[0])
    assert np.abs(x - wanted).sum() < 0.3 * costs.min()
    agent.save(tmp_path / "agent")
    assert np.array_equal(PrototypeLSPI.load(tmp_path / "agent").q_values(x), agent.q_values(x))
