"""Logs that were thinned, and logs that run backwards under an unknown name."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.spaces.transitions import to_samples
from protorefine.learner.gain import Episodes

SPACES = {"observation_space": Box(0, 99, (1,), float), "action_space": Discrete(2)}


def clocks(episodes, length):
    """Episodes in which the observation's whole part counts the steps."""
    rng = np.random.default_rng(0)
    times = (np.arange(length + 1) + rng.random((episodes, 1)))[..., None]
    before, after = times[:, :-1].reshape(-1, 1), times[:, 1:].reshape(-1, 1)
    actions, last = rng.integers(2, size=len(before)), after[:, 0] >= length
    return Transitions(before, actions, 1.0 * actions, after, last & False, last)


def assert_true_starts(data):
    assert data.starts.any() and np.array_equal(data.starts, data.observations.ravel() < 1)


@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_thinning_invents_no_episode(tmp_path, name):
    options = {**SPACES, "seed": 0, "n_prototypes": 2, "max_samples": 100}
    kept = PrototypeLSPI(**options).fit(clocks(30, 10)).transitions()
    assert len(kept) == 90
    kept.write(tmp_path / name)
    read = Transitions.read(tmp_path / name)
    for data in (kept, read, PrototypeLSPI(**options).fit(read).transitions()):
        assert_true_starts(data)


def test_a_selection_keeps_its_starts_and_a_whole_log_needs_no_flags(tmp_path):
    assert_true_starts(clocks(5, 10)[::3])
    clocks(5, 10)[:30].write(tmp_path / "log.csv")
    assert "is_first" not in (tmp_path / "log.csv").read_text()


def test_flags_of_first_steps_part_the_rows_of_a_sequence():
    rows = {"obs": [1, 2, 7, 8], "action": 0, "reward": 0, "is_first": [1, 0, 1, 0]}
    assert Transitions.read(pd.DataFrame(rows)).next_observations.tolist() == [2, 8]


@pytest.mark.parametrize("share", [1, 0.9, 0.3])
def test_policies_are_compared_over_the_logged_episodes_length(share):
    agent, rng = PrototypeLSPI(**SPACES), np.random.default_rng(0)
    samples = to_samples(clocks(400, 25), agent._observing, agent._acting)
    episodes = Episodes.of(samples[rng.random(len(samples)) < share], 0.9, rng)
    assert len(episodes.rows) == pytest.approx(25, abs=2) and (episodes.starts < 1).all()


@pytest.mark.parametrize("times", [1.7e9 + np.arange(5) / 2, 1.7e12 + np.arange(5) * 1000])
@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_falling_unix_times_are_refused_until_they_have_a_role(tmp_path, name, times):
    columns = {"ts": times[::-1], "obs": np.arange(5)[::-1], "action": [0] * 5, "reward": [0] * 5}
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
    np.savez(tmp_path / "log.npz", **columns)
    with pytest.raises(ValueError, match="'ts' has no role, and looks like a time that falls"):
        Transitions.read(tmp_path / name)
    for role, observations in [("time", [0, 1, 2, 3]), ("ignore", [4, 3, 2, 1])]:
        data = Transitions.read(tmp_path / name, columns={role: "ts"})
        assert data.observations.tolist() == observations


@pytest.mark.parametrize("other", [[3, 2, 1], 1.7e9 + np.arange(3)], ids=["countdown", "rising"])
def test_other_columns_without_a_role_are_only_left_out(other):
    with pytest.warns(UserWarning, match="left out 'x'"):
        data = Transitions.read(
            pd.DataFrame({"x": other, "obs": [0, 1, 2], "action": 0, "reward": 0})
        )
    assert data.observations.tolist() == [0, 1]
