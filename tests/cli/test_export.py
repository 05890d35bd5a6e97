"""Exporting a policy from the command line."""

import os
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from protorefine import PrototypeLSPI
from protorefine.agents.linear_policy import LinearPolicy
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.cli.main import main

SAVED = Path(__file__).parents[1] / "saved"
PENDULUM, TAXI = (SAVED / "format_2" / f"{name}.zip" for name in ("Pendulum-v1", "Taxi-v4"))
SHORT = "--episodes 3 --max-episode-steps 20"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def export(capsys):
    def run(agent, flags, status=0):
        assert main(["export", str(agent), *shlex.split(flags)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A corridor of five cells, so the best return is -4, seen with a step counter."""
    logs = tmp_path_factory.mktemp("logs")
    words = (
        "train --env mine/Corridor-v0 --gym-packages corridor_env --env-kwargs length:5 -n 400 "
        "--env-wrapper gymnasium.wrappers.FlattenObservation --seed 0 --eval-freq 400"
    )
    assert main([*words.split(), "-tb", "", "-f", str(logs)]) == 0
    return logs / "protorefine" / "mine-Corridor-v0_1"


def rows(text):
    pairs = (line.partition(":") for line in text.splitlines())
    return {name: value.strip() for name, _, value in pairs}


def returns(policy, env_id):
    return run_episodes(policy, gym.make(env_id), range(3), max_steps=20).returns


@pytest.mark.parametrize("output", ["policy.py", "policy.onnx", "policy.c"])
def test_a_run_is_scored_in_its_own_environment_and_its_wrappers_are_named(export, run, output):
    said = rows(export(run, f"-o {output} --load-best"))
    assert said["Exported file"] == said["Agent's predict"] == "-4.00 +/- 0.00 over 20 episodes"
    assert said["Difference"] == "none in any episode"
    assert "FlattenObservation" in said["Wrappers"] and set(os.listdir()) - {"policy.h"} == {output}
    assert ("policy.h" in said["Wrote"]) == Path("policy.h").exists() == (output == "policy.c")


@pytest.mark.parametrize("output", ["policy.py", "policy.onnx"])
@pytest.mark.parametrize("file", [PENDULUM, TAXI], ids=lambda file: file.stem)
def test_the_scores_are_the_linear_policys_and_the_agents(export, file, output):
    said, agent = (
        rows(export(file, f"-o {output} --env {file.stem} {SHORT}")),
        PrototypeLSPI.load(file),
    )
    linear, full = returns(agent.linear_policy(), file.stem), returns(agent, file.stem)
    assert said["Exported file"].startswith(f"{linear.mean():.2f} ")
    assert said["Agent's predict"].startswith(f"{full.mean():.2f} ")
    assert ("Masks" in said) == (file == TAXI)
    if file == PENDULUM:
        assert float(said["Difference"].split()[0]) == pytest.approx((linear - full).mean(), 0.01)


def test_it_is_the_file_that_is_scored(export, run, monkeypatch):
    source = "def predict_with_state(observations, *_):\n    return [0] * len(observations), None"
    monkeypatch.setattr(LinearPolicy, "export", lambda _, path, **__: path.write_text(source))
    said = rows(export(run, "-o policy.py --episodes 1"))
    assert said["Exported file"].startswith("-20.00") and said["Difference"].startswith("-16 ")


def test_without_an_environment_or_a_runtime_the_file_is_still_written(export, run, monkeypatch):
    assert "Not scored. Name an environment with --env" in export(PENDULUM, "-o a.py")
    assert "Not scored" in export(run, "-o b.py --episodes 0")
    (config,) = Path(shutil.copytree(run, "moved")).glob("*/config.yml")
    config.write_text(config.read_text().replace("corridor_env", "left_behind"))
    assert "not at hand: Cannot import 'left_behind'" in export("moved", "-o c.py")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "Not scored. Running ONNX needs onnxruntime" in export(run, "-o d.onnx")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "Not scored. Running C needs a compiler" in export(run, "-o e.c")
    assert sorted(os.listdir()) == ["a.py", "b.py", "c.py", "d.onnx", "e.c", "e.h", "moved"]


def test_the_precision_of_onnx_can_be_chosen_and_is_said(export):
    assert rows(export(PENDULUM, "-o a.onnx"))["Precision"] == "float32"
    assert rows(export(PENDULUM, "-o a.onnx --precision float64"))["Precision"] == "float64"


@pytest.mark.usefixtures("short_plans")
def test_a_policy_beside_a_baseline_is_scored_with_it_and_written_without_it(export):
    Path("export_rules.py").write_text("def damp(seen):\n    return -seen[2:]\n")
    rule = runpy.run_path("export_rules.py")["damp"]
    agent = PrototypeLSPI("Pendulum-v1", baseline=rule, max_deviation=0.5, seed=0, n_prototypes=2)
    agent.learn(30).save("agent.zip")
    flags = f"-o policy.c --env Pendulum-v1 {SHORT}"
    said = rows(export("agent.zip", f"{flags} --baseline export_rules:damp"))
    assert said["Exported file"].startswith(f"{returns(agent, 'Pendulum-v1').mean():.2f} ")
    assert "to policy_step" in said["Baseline"] and "no gain" in said["Baseline"]
    assert "Not scored. The baseline is not at hand" in export("agent.zip", flags)
    assert "no function named" in export("agent.zip", f"{flags} --baseline export_rules:no", 2)


def test_an_agent_of_format_1_is_replanned_and_its_file_left_alone(export):
    file = Path(shutil.copy(SAVED / "format_1" / "local_box_actions.zip", "old.zip"))
    before = file.read_bytes()
    assert "fitting one to its samples" in export(file, "-o policy.py")
    agent = PrototypeLSPI.load(file).replan()
    seen = agent.transitions().observations
    found = runpy.run_path("policy.py")["predict"](seen)
    np.testing.assert_allclose(found, agent.linear_policy().predict(seen)[0], atol=1e-6)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("file", "flags", "message"),
    [
        (PENDULUM, "-o policy.pt", ".onnx or .py for the policy, or in .csv or .npz"),
        (PENDULUM, "-o policy.py --env CartPole-v1", "observation space"),
        (PENDULUM, "-o policy.py --env Pendulu-v1", "Pendulum"),
        (SAVED / "format_1" / "unfitted.zip", "-o policy.py", "no policy yet"),
    ],
)
def test_a_mistake_writes_nothing(export, file, flags, message):
    assert message in export(file, flags, status=2) and not os.listdir()


def test_only_an_exported_policy_is_replaced(export):
    Path("plant.py").write_text("print('mine')\n")
    assert "not an exported policy" in export(PENDULUM, "-o plant.py", 2)
    assert Path("plant.py").read_text() == "print('mine')\n"
    export(PENDULUM, "-o policy.py")
    export(PENDULUM, "-o policy.py")
