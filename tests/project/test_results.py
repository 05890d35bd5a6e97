"""The arithmetic behind the tables of results."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _scripts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")


def curve(*returns, seconds=1):
    checks = np.arange(1, len(returns) + 1)
    return np.column_stack([100.0 * checks, seconds * checks, returns])


def test_later_checks_follow_the_three_that_hold():
    later = import_module("benchmark_engine").later_checks
    assert later(curve(9, 0, 9, 9, 9, 0, 9, np.nan), 5) == [False, True]
    assert later(curve(9, 9, 0, 9, 9), 5) == []


def test_we_must_hold_a_target_that_a_peer_need_only_meet():
    row, ours = import_module("report_peers").row, [curve(500, 0, 500, 500, 500)]
    peers = {"few": [curve(500, 0, seconds=900)], "fast": [curve(0, 500, 0, seconds=180)]}
    found = row("CartPole-v1", {"protorefine": ours, **peers})
    assert found[1:] == ["2", "300, 3 s", "few 100", "fast 360 s", "120x"]


def test_peers_that_miss_are_given_their_best_check():
    runs = {"protorefine": [curve(500)], "a": [curve(9, 400, 9)], "b": [curve(9, 9, 300)]}
    found = import_module("report_peers").row("CartPole-v1", runs)
    assert found[2:] == ["missed", "none; a scores 400 at 200", "none", ""]
