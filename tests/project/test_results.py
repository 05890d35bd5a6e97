"""The arithmetic behind the tables of results."""

from importlib import import_module
from pathlib import Path

import pytest

from protorefine.experiments.compare.holding import checkpoints
from protorefine.experiments.compare.jobs import Algorithm, Job, Result, Run, Task
from protorefine.experiments.compare.statistics import Series
from protorefine.experiments.environments import EnvRecipe

TASK = Task(EnvRecipe("CartPole-v1"), 475, False, 20, 20, 500)


@pytest.fixture(autouse=True)
def _scripts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")


def series(label, *returns, seconds=1):
    steps = checkpoints(1000)[: len(returns)]
    result = Result(steps, [seconds * (check + 1) for check in range(len(steps))], list(returns))
    return Series([Run(Job(TASK, Algorithm(label, label, {}, ""), 0, 1000, False), result)])


def test_we_must_hold_a_target_that_a_peer_need_only_meet():
    ours = series("protorefine", 500, 0, 500, 500, 500)
    peers = series("few", 500, 0, seconds=900), series("fast", 0, 500, 0, seconds=180)
    found = import_module("report_peers").row("CartPole-v1", [ours, *peers])
    assert found[1:] == ["2", "157, 3 s", "few 100", "fast 360 s", "120x"]


def test_peers_that_miss_are_given_their_best_check():
    rivals = [series("protorefine", 500), series("a", 9, 400, 9), series("b", 9, 9, 300)]
    found = import_module("report_peers").row("CartPole-v1", rivals)
    assert found[2:] == ["missed", "none; a scores 400 at 125", "none", ""]
