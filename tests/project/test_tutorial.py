"""Follows the tutorial: saves its files and runs its commands, in an empty folder."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from protorefine.cli.main import main

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
SHORTER = {
    "train": ["-n", "400"],
    "compare": ["-n", "100", "--seeds", "1", "-j", "1", "--final-episodes", "20"],
    "export": ["--episodes", "3"],
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_the_tutorial_leads_to_a_controller_that_buys_cheaply(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for source in blocks("python"):
        Path(source.partition("\n")[0].removeprefix("# ")).write_text(source)
    train, board, compare, export, control = map(shlex.split, blocks("sh"))
    try:
        for _, command, *words in (train, compare, export):
            assert main([command, *words, *SHORTER[command]]) == 0
    finally:
        sys.modules.pop("tower", None)
        gym.registry.pop("Tower-v0", None)
    printed = capsys.readouterr().out
    assert "Exported file" in printed and "Warning:" not in printed

    [events] = Path(board[-1]).rglob("events.*")
    log = EventAccumulator(str(events)).Reload()
    rows = re.findall(r"^\| (`.*?`) \|", PAGE.partition("## 4.")[0], re.MULTILINE)
    tags = re.findall(r"`(.*?)`", " ".join(rows))
    assert tags and set(tags) <= set(log.Tags()["tensors"])

    with open("results/runs.csv", newline="") as file:
        scores = {row["algorithm"]: float(row["final_return"]) for row in csv.DictReader(file)}
    assert scores.keys() == {"protorefine", "tower:rule", "random"}
    assert scores["tower:rule"] > scores["random"]

    output = subprocess.check_output([sys.executable, *control[1:]], text=True)
    cheap, dear = map(int, re.findall(r"(\d+)%", output))
    assert cheap > 70 and dear < 30
