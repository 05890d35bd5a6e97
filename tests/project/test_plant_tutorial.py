"""Follows the second tutorial: saves its files and runs its commands, in an empty folder."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import protorefine

PAGE = (Path(__file__).parents[2] / "docs/tutorial-plant.md").read_text(encoding="utf-8")
PATH = os.pathsep.join([str(Path(protorefine.__file__).parents[1]), *filter(None, sys.path)])


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.mark.skipif(os.name != "posix" or not shutil.which("cc"), reason="needs POSIX and cc")
def test_the_agent_beats_the_pid_within_its_band_and_so_does_the_c_file(tmp_path):
    for source in blocks("python") + blocks("c"):
        (tmp_path / source.split()[1]).write_text(source)
    start, *commands = (
        [sys.executable if word == "python" else word for word in shlex.split(line)]
        for line in "".join(blocks("sh")).splitlines()
    )
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": PATH}, "text": True}
    with subprocess.Popen(start[:-1], **options) as plant:
        try:
            port = tmp_path / "port"
            while plant.poll() is None and not (port.exists() and port.read_text()):
                time.sleep(0.05)
            runs = [subprocess.run(each, capture_output=True, **options) for each in commands]
        finally:
            plant.kill()
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * len(commands)

    printed = "".join(run.stdout for run in runs)
    pid, exported = map(float, re.findall(r"cost ([\d.]+)", printed))
    assert exported < 0.6 * pid
    assert 10 < float(re.search(r"deviation: (\d+\.\d+)", printed)[1]) <= 15
    assert "Still the PID: False" in printed
    logs = [EventAccumulator(str(file)).Reload() for file in tmp_path.glob("runs/*/events.*")]
    tags = {tag for log in logs for tag in log.Tags()["tensors"]}
    assert {"train/follows_baseline", "rollout/ep_rew_mean", "relevance/flow"} <= tags
