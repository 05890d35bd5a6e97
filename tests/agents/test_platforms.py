"""The agent among other libraries, and where a library or a writable folder is missing."""

import functools
import io
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from packaging.requirements import Requirement

from protorefine import PrototypeLSPI
from protorefine.cli.main import main
from protorefine.maths.compiled import compiled

ROOT = Path(__file__).parents[2]

WITH_JAX = """
import os, jax, numpy as np
from protorefine import PrototypeLSPI
from protorefine.models.network.device import one_core

def in_a_fork():
    if not os.fork():
        try:
            PrototypeLSPI("Pendulum-v1", model="network").learn(0)
            print("trains", flush=True)
        except RuntimeError as error:
            print("spawn" if "spawn" in str(error) else error, flush=True)
        finally:
            os._exit(0)
    os.wait()

add = jax.jit(lambda x: x + 1)
in_a_fork()
with jax.default_device(one_core()):
    (ours,) = add(np.ones(2)).devices()
in_a_fork()
jax.config.update("jax_platforms", "cpu")  # This has no effect once JAX's backends have started.
(theirs,) = add(np.ones(2)).devices()
print(ours.client is one_core().client is not theirs.client, "PJRT_NPROC" in os.environ)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork.")
def test_the_networks_leave_the_users_jax_alone_and_refuse_a_fork_that_would_hang():
    variables = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    done = subprocess.run(
        [sys.executable, "-c", WITH_JAX],
        env=variables | {"JAX_PLATFORMS": "cuda"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["trains", "spawn", "True", "False"], done.stderr


COMPILING = """
import sys, jax, numpy as np
from protorefine.experiments.compare.stopwatch import compiling_afresh
from protorefine.models.network.device import computing

hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

def compile_and_count():
    hits.clear()
    jax.clear_caches()
    with computing("training"):
        jax.jit(lambda x: x + 1)(np.ones(2))
    print(sum(hits))

compile_and_count()
compile_and_count()
with compiling_afresh():
    compile_and_count()
compile_and_count()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the folder.")
def test_compiled_code_is_kept_on_disk_but_never_spares_a_comparison(tmp_path):
    variables = {name: value for name, value in os.environ.items() if "COMPILATION" not in name}
    variables["XDG_CACHE_HOME"] = str(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", COMPILING], env=variables, capture_output=True, text=True
    )
    assert done.stdout.split() == ["0", "1", "0", "1"], done.stderr
    assert (tmp_path / "protorefine").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("asked", "limit"), [(-1, 2**28), (10**6, 10**6)])
def test_the_cache_is_bounded_by_the_users_own_limit_if_there_is_one(asked, limit, tmp_path):
    from protorefine.models.network import device

    config = mock.Mock(jax_compilation_cache_dir=None, jax_compilation_cache_max_size=asked)
    config.update = functools.partial(setattr, config)
    with (
        mock.patch.object(device.jax, "config", config),
        mock.patch.object(device, "user_cache_path", tmp_path.joinpath),
    ):
        device._keep_compiled_code()
    assert config.jax_compilation_cache_max_size == limit


def test_without_jax_the_kernel_model_stays(monkeypatch):
    monkeypatch.setitem(sys.modules, "optax", None)  # SciPy would trip over a "jax" of None.
    env = gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda a: a[:1], Box(-1, 1, (6,)))
    assert PrototypeLSPI(env, seed=0, n_prototypes=2).learn(20).model_kind == "kernel"
    agent = PrototypeLSPI(env, model="network")
    with pytest.raises(ValueError, match=r"needs jax.*model='kernel'"):
        agent.learn(20)
    assert agent.num_timesteps == 0


@pytest.mark.parametrize(
    ("system", "machine", "left_out"),
    [
        ("darwin", "x86_64", {"jax", "jaxlib", "optax"}),
        ("win32", "ARM64", {"jax", "jaxlib", "optax", "tensorboard"}),
        ("darwin", "arm64", set()),
        ("win32", "AMD64", set()),
        ("linux", "x86_64", set()),
        ("linux", "aarch64", set()),
    ],
)
def test_a_platform_is_asked_only_for_what_it_has_wheels_of(system, machine, left_out):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    platform = {"sys_platform": system, "platform_machine": machine}
    marked = [each for each in map(Requirement, project["dependencies"]) if each.marker]
    assert {each.name for each in marked if not each.marker.evaluate(platform)} == left_out


def test_loops_compile_with_no_folder_to_cache_them_in(monkeypatch):
    def refuse(**_):
        raise PermissionError

    def double(x):
        return 2 * x

    assert compiled()(double).stats.cache_path
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # Numba tries each folder with one.
    assert compiled()(double)(4) == 8
    sources = [path for name in ("protorefine", "agents") for path in (ROOT / name).rglob("*.py")]
    assert {p.name for p in sources if "cache=True" in p.read_text("utf-8")} == {"compiled.py"}


def test_open_files_are_saved_to_and_loaded_from(tmp_path):
    agent, states = PrototypeLSPI("FrozenLake-v1", seed=0).learn(60), np.arange(16)
    with open(tmp_path / "agent", "w+b") as on_disk:
        for file in (io.BytesIO(), on_disk):
            agent.save(file)
            assert np.array_equal(PrototypeLSPI.load(file).q_values(states), agent.q_values(states))
            assert not file.closed
    with pytest.raises(ValueError, match="Cannot load the file object"):
        PrototypeLSPI.load(io.BytesIO(b"no zip"))
    with pytest.raises(ValueError, match="binary mode"):
        agent.save(io.StringIO())


def test_a_callbacks_writer_shares_the_event_file(tmp_path):
    from stable_baselines3.common.logger import TensorBoardOutputFormat
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from protorefine.logging.logger import Logger

    logger, live = Logger(tmp_path), EventAccumulator(str(tmp_path))
    for step in range(3):
        logger.record("ours", step)
        logger.dump(step)
        (output,) = logger.output_formats
        output.writer.add_scalar("theirs", step, step)
        live.Reload()
        logger.close()
    assert isinstance(output, TensorBoardOutputFormat) and len(os.listdir(tmp_path)) == 1
    assert [[event.step for event in live.Scalars(t)] for t in ("ours", "theirs")] == [
        [0, 1, 2]
    ] * 2


@pytest.mark.parametrize(
    "command", [["evaluate"], ["enjoy", "--no-render"], ["export", "-o", "policy.py"]]
)
def test_commands_say_that_an_unfitted_agent_has_no_policy(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PrototypeLSPI("CartPole-v1").save("new")
    assert main([*command, "new.zip", "--env", "CartPole-v1"]) != 0
    assert "has no policy yet" in capsys.readouterr().err
