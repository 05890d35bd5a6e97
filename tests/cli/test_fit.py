"""The fit command on a log with its own column names and no rewards."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from protorefine import PrototypeLSPI
from protorefine.cli.main import main

COLUMNS = "--columns 'obs:Level, tank:1' action:Pump --columns episode:Run"
REWARD = "--reward tank_goal:full"


def fit(words):
    try:
        return main(["fit", "tank.csv", *shlex.split(words)])
    except SystemExit as stop:
        return stop.code


@pytest.fixture(autouse=True)
def tank(tmp_path, monkeypatch):
    """The pump raises the level by one, up to 2. Without it the level falls by one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    steps = [(0, 0), (0, 1), (1, 0), (0, 1), (1, 1), (2, 1), (2, 0), (1, 0)]
    rows = [f"{run};{level};{pump};55" for run in "ab" for level, pump in steps]
    Path("tank.csv").write_text("\n".join(["Run;Level, tank:1;Pump;Humidity", *rows]))
    Path("tank_goal.py").write_text("def full(data):\n    return data.next_observations == 2\n")
    yield
    sys.modules.pop("tank_goal", None)


def test_a_plants_log_gives_the_best_policy(capsys):
    assert fit(f"{COLUMNS} {REWARD} --labels obs -params gamma:0.5") == 0
    printed = capsys.readouterr()
    assert "fit: warning: 'tank.csv': left out 'Humidity'." in printed.err
    assert "2, of which 0 terminated" in printed.out
    assert "too short to judge this policy" in printed.out
    agent = PrototypeLSPI.load("agent.zip")
    assert len(agent.transitions()) == 14
    assert [agent.predict(level, deterministic=True)[0] for level in range(3)] == [1, 1, 1]
    assert agent.q_values(2).max() == pytest.approx(1 / (1 - 0.5), abs=0.05)


def test_whole_numbers_are_quantities_and_the_summary_says_so(capsys, monkeypatch):
    monkeypatch.setattr(PrototypeLSPI, "fit", lambda agent, data: agent)
    assert fit(f"{COLUMNS} {REWARD}") == 0
    assert "add --labels obs" in capsys.readouterr().out
    assert PrototypeLSPI.load("agent.zip").observation_space.contains(np.array([7.5]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "It has 'Run', 'Level, tank:1'"),
        (COLUMNS, "--reward MODULE:FUNCTION"),
        ("--columns obs:Level tank", "in quotes"),
        ("--columns level:Level", "no role"),
        (
            f"{COLUMNS} {REWARD} --columns ignore:H* --labels Level",
            "none of ['obs', 'Level, tank:1', 'action', 'Pump']",
        ),
        (f"{COLUMNS} --minari", "no columns"),
        (f"{COLUMNS} --reward Humidity", "--columns reward:NAME"),
        (f"{COLUMNS} --reward tank_goal:empty", "'empty'"),
        (f"{COLUMNS} --reward absent:full", "Cannot import 'absent'"),
    ],
)
def test_a_mistake_is_one_message(words, message, capsys):
    assert fit(words) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("agent.zip").exists()


def test_the_policy_is_set_against_the_logger(capsys):
    rows = [f"{row // 4 % 2},{row % 2},{row % 2},0,1" for row in range(160)]
    Path("tank.csv").write_text("\n".join(["obs,action,reward,next_obs,terminated", *rows]))
    assert fit("--labels obs") == 0
    # The behaviour policy took the action that pays 1 half of the time.
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Policy")]
    assert "100% of its states" in line and "gain over the behaviour policy: +0.5 +/- " in line


def test_the_diagnosis_is_printed(capsys):
    rows = (f"{step % 3},{step % 2},0" for step in range(1200))
    Path("tank.csv").write_text("\n".join(["obs,action,reward", *rows]))
    assert fit("--labels obs") == 0
    assert "Warning: The reward has never varied" in capsys.readouterr().out
