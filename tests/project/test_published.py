"""The scripts behind docs/published.md and docs/logged-data.md, on small runs."""

import importlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module


def printed_rows(capsys):
    return [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]


def test_gaussians_solve_the_chain_walk_and_a_polynomial_does_not(script, capsys):
    script("reproduce_published").chain(runs=1)
    kept = {row[2]: float(row[4].rstrip("%")) for row in printed_rows(capsys)}
    assert kept["degree 2"] == 100 and kept["ten Gaussians"] > 95 and kept["degree 4"] < 80


def test_lstd_finds_boyans_weights(script, capsys):
    script("reproduce_published").boyan(runs=1)
    weights = [list(map(float, row[2].split(","))) for row in printed_rows(capsys)[3:]]
    np.testing.assert_allclose(weights, [[-24, -16, -8, 0]] * 3, atol=0.3)


def test_lspi_balances_the_pendulum(script, monkeypatch):
    published = script("reproduce_published")
    monkeypatch.setattr(published, "PENDULUM_STEPS", 300)
    data = published.random_episodes(gym.make(published.PENDULUM), 1000, seed=0)
    (fitted,) = published.published_policies(data, seed=0).values()
    balanced, idle = published.balancing_steps([fitted, lambda seen: np.ones(len(seen), int)])
    assert balanced == 300 and idle < 30


def test_a_logged_policy_is_improved_on_and_valued(script, monkeypatch):
    benchmark, task = script("benchmark_logged_data"), "Taxi-v4"
    monkeypatch.setitem(benchmark.LOG_STEPS, task, 10_000)
    agents = {"noisy": [benchmark.fitted_agent(task, "noisy", seed=0)]}
    ((_, _, logged, fitted, *_),) = benchmark.control_rows(task, agents)
    ((*_, rollouts, estimate),) = benchmark.estimate_rows(task, agents)
    assert float(logged) < 0 < float(fitted)
    assert float(estimate) == pytest.approx(float(rollouts), abs=0.5)
