import gc
import os
import subprocess
import sys
from dataclasses import replace

import pytest

# Small matrices gain nothing from threads, and test processes already share the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

# With these, XLA compiles in less than half the time, and small networks run as fast.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
)
# These start first, so that no process is left working alone at the end.
LONGEST_FILES = (
    "tests/agents/test_network.py",
    "tests/project/",
    "tests/agents/test_plants.py",
    "tests/models/kernel/",
    "tests/saved/",
    "tests/cli/",
    "tests/learner/",
)


def pytest_configure(config):
    """The `slow` tests keep XLA's defaults. Other processes inherit what the first one sets."""
    leaves_out_slow = "not slow" in config.option.markexpr
    if leaves_out_slow and "XLA_FLAGS" not in os.environ and xla_takes(QUICK_COMPILATION):
        os.environ["XLA_FLAGS"] = QUICK_COMPILATION


def xla_takes(flags):
    """XLA's flags vary with its release, and an unknown one ends the process."""
    program = "from jaxlib import xla_client; xla_client.CompileOptions()"
    variables = os.environ | {"XLA_FLAGS": flags}
    tried = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    return tried.returncode == 0


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of lasting objects, which each full collection would visit again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST_FILES))


@pytest.fixture(scope="module", autouse=True)
def lasting_objects_frozen():
    """The same for later imports and compiled code. A comparison's runs also unfreeze them all."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def short_plans(monkeypatch):
    """Each step of planning runs, but briefly. This is for tests that do not judge the policy."""
    from protorefine.config import Config

    def shortened(config, kind):
        usual = planner(config, kind)
        gradients = replace(usual.gradients, horizon=3)
        return replace(usual, rounds=(2, 2), horizon=3, gradients=gradients)

    planner = Config.planner
    monkeypatch.setattr(Config, "planner", shortened)
