"""A baseline on the command line."""

import shlex

import numpy as np
import pytest
from beside import Valve, counting, replayed

from protorefine import PrototypeLSPI
from protorefine.agents.baselines.fixed import Controller
from protorefine.cli.main import main

TRAIN = "train --env Valve-v0 --gym-packages beside -tb '' --seed 0 --eval-episodes 2 --verbose 0"
RUN = "logs/protorefine/Valve-v0_1"


def protorefine(words):
    try:
        return main(shlex.split(words))
    except SystemExit as stop:
        return stop.code


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_remembers_its_baseline_and_a_bare_file_asks_for_it(capsys, tmp_path, short_plans):
    flags = "--baseline beside:counting --max-deviation 2 --exploration 0.5"
    assert protorefine(f"{TRAIN} -n 30 {flags}") == 0
    assert "still the baseline" in capsys.readouterr().out
    assert protorefine(f"{TRAIN} -n 25 -i {RUN}") == 0
    agent = PrototypeLSPI.load("logs/protorefine/Valve-v0_2/Valve-v0.zip")
    data = agent.transitions()
    assert len(data) == 55 and agent.exploration == 0.5
    assert 0.5 < np.abs(data.actions - replayed(counting, data)).max() <= 1 + 1e-5
    assert protorefine(f"evaluate {RUN} --episodes 2") == 0
    assert protorefine(f"enjoy {RUN} --no-render --episodes 1") == 0

    agent.save("bare")
    bare = "evaluate bare.zip --env Valve-v0 --episodes 1"
    capsys.readouterr()
    assert protorefine(bare) == 2 and "--baseline" in capsys.readouterr().err
    assert protorefine(f"{bare} --baseline beside:pi") == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-deviation 1", "give baseline"),
        ("--baseline beside", "MODULE:NAME"),
        ("--baseline beside:PI", "not its class"),
        ("--baseline beside:timid --max-deviation 1 2", "each of its 1 axes"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(flags, message, capsys, tmp_path):
    assert protorefine(f"{TRAIN} {flags}") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "logs").exists()


def test_compare_resets_a_controller_before_each_episode():
    controller = Controller(counting, Valve())
    firsts = [controller.for_episode().act(np.zeros(1))[0] for _ in range(3)]
    assert firsts == pytest.approx([50.1] * 3)
