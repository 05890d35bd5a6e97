"""The commands that somebody with only a checkout can run, and those that messages name."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from protorefine import commands
from protorefine.agents.baselines.catalogue import CATALOGUE, CONTRIB, RLTOOLS, SB3, SBX

ROOT = Path(__file__).parents[2]
EXTRAS = {SB3: "sb3", CONTRIB: "sb3", SBX: "sb3 droq", RLTOOLS: "rltools"}


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script")
@pytest.mark.parametrize(
    ("words", "extras"),
    [
        ("", ""),
        ("train --env 'a b' -tb ''", ""),
        ("compare --env A", "sb3"),
        ("compare --algos protorefine PPO:gamma=0.9", "sb3"),
        ("compare --algos=dqn --cluster=here", "sb3 cluster"),
        ("compare --algos protorefine tabular -o ppo", ""),
        *((f"compare --algos random {name}", EXTRAS[e.package]) for name, e in CATALOGUE.items()),
        ("compare --algos zoo", "sb3"),
        ("compare --algos protorefine droq", "sb3 droq"),
        ("compare --algos random my_rules:zoo", ""),
        ("compare --report-only", ""),
        ("compare --help", ""),
        ("enjoy run --video a.mp4", "video"),
        ("enjoy run --no-render", ""),
        ("fit data.csv", ""),
        ("fit data.parquet", "parquet"),
        ("fit .", "minari"),
        ("export run --minari mine/a-v0", "minari"),
        ("export run -o policy.onnx", "onnx"),
        ("export run -o policy.py", ""),
    ],
)
def test_run_installs_what_is_needed_and_passes_its_arguments_on(tmp_path, words, extras):
    checkout = tmp_path / "my checkout"
    for name, body in {
        "scripts/setup": 'echo "$*"',
        ".venv/bin/protorefine": 'pwd -P; for word; do echo "$word"; done; exit 7',
    }.items():
        (checkout / name).parent.mkdir(parents=True)
        (checkout / name).write_text(f"#!/bin/sh\n{body}\n")
        (checkout / name).chmod(0o755)
    run = shutil.copy(ROOT / "scripts/run", checkout / "scripts")
    done = subprocess.run([run, *shlex.split(words)], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [extras, str(tmp_path.resolve()), *shlex.split(words)]
    assert done.returncode == 7


@pytest.mark.skipif(
    not Path(commands.__file__).resolve().is_relative_to(ROOT.resolve()),
    reason="the package under test was installed from a wheel",
)
def test_a_checkouts_own_environment_is_extended_by_its_script(monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(ROOT / ".venv"))
    monkeypatch.chdir(ROOT)
    assert commands.install_command("sb3") == "scripts/setup sb3"
    monkeypatch.chdir(ROOT / "docs")
    assert shlex.split(commands.install_command("sb3")) == [str(ROOT / "scripts/setup"), "sb3"]


def test_a_named_program_runs_without_being_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    printed = subprocess.check_output(shlex.split(commands.command_line("pytest", "--version")))
    assert printed.decode().strip() == f"pytest {pytest.__version__}"


@pytest.mark.parametrize(
    ("word", "written"),
    [
        (r"logs\CartPole-v1_1", r"logs\CartPole-v1_1"),
        ("", '""'),
        ("it's R&D", '"it\'s R&D"'),
        ("my logs\\", r'"my logs\\"'),
        ('desc:["SF"]', '"desc:[""SF""]"'),
        ("%PATH%", '""^%"PATH"^%""'),
    ],
)
def test_on_windows_a_command_is_quoted_for_cmd(monkeypatch, word, written):
    monkeypatch.setattr(sys, "platform", "win32")
    assert commands.quoted(["protorefine", word]) == f"protorefine {written}"


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script")
def test_the_checks_say_why_they_cannot_run_without_symlinks(tmp_path):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    (tmp_path / "protorefine").mkdir()
    (tmp_path / "protorefine/agents").write_text("../agents")  # as git writes a link there
    done = subprocess.run(["bash", tmp_path / ".ci/run"], capture_output=True, text=True)
    assert done.returncode == 2 and "core.symlinks=true" in done.stderr
