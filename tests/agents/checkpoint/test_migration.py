"""A damaged file of format 2 is refused, although its arrays are rewritten before the checks."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from saved_files import SAVED, change_record, put_array

from protorefine import PrototypeLSPI
from protorefine.agents.checkpoint.agent import SavedAgent
from protorefine.agents.checkpoint.archive import refusing_damage

# Format 2 also saved these copies of settings and results, which nothing reads any longer.
# Its kernel model is estimated again, so only the parts that the policy shares are read.
UNREAD = re.compile(
    r".*/request/|policy/counts/(prototypes/|model/allowed|scales/pessimism)|policy/\w+/latest"
    r"|policy/kernel\w*/model/(world/)?(support/|dynamics/|misses|switched|aim/examples)"
)
WRONG = "wrong type, shape or values"


@pytest.fixture
def path(tmp_path):
    return shutil.copy(SAVED / "format_2" / "Pendulum-v1.zip", tmp_path)


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=f"Cannot load '{re.escape(path)}': .*{cause}.*undamaged"):
        PrototypeLSPI.load(path)


def damaged(name, array):
    """Each way to spoil an array. None stands for leaving it out."""
    found = {"missing": None, "type": np.zeros(array.shape, np.int8), "axes": array[None]}
    if array.size and array.ndim:
        found["short"] = array[:-1]
    if array.size and array.dtype.kind == "f" and "labels" not in name:
        found["nan"] = array + np.nan
    return found


@pytest.mark.parametrize("run", ["counts", "kernel_masks", "kernel_goal", "network_averaged"])
def test_every_array_that_is_read_is_checked(run):
    path, accepted = SAVED / "format_2" / f"{run}.zip", []
    saved, layout = SavedAgent.read(path), PrototypeLSPI.load(path)._layout
    for name, array in saved.arrays.items():
        if name == "progress" or UNREAD.match(name):
            continue
        for how, wrong in damaged(name, array).items():
            arrays = {key: x for key, x in {**saved.arrays, name: wrong}.items() if x is not None}
            try:
                with refusing_damage(path):
                    replace(saved, arrays=arrays).learner(layout)
            except ValueError as error:
                if re.search("lacks" if wrong is None else f"{WRONG}|unknown", str(error)):
                    continue
                how += f": {error}"
            accepted.append((name, how))
    assert not accepted, "\n".join(map(str, accepted))


@pytest.mark.parametrize(
    "folder",
    ["", "learner/", "learner/samples/", "learner/policy/", "learner/policy/kernel/"]
    + [f"learner/policy/kernel/{part}/" for part in ("linear", "linear/basis")],
)
def test_an_unknown_array_is_refused(path, folder):
    put_array(path, f"{folder}extra", np.zeros(3))
    assert_refused(path, "unknown .*extra'")


def test_an_unknown_array_among_the_networks_is_refused(tmp_path):
    path = shutil.copy(SAVED / "format_2" / "network_averaged.zip", tmp_path)
    put_array(path, "learner/policy/network/model/extra", np.zeros(3))
    assert_refused(path, "unknown .*extra'")


def test_a_missing_array_is_named(path):
    change_record(path, lambda record: record["arrays"].pop("learner/samples/rewards"))
    assert_refused(path, "lacks .*samples/rewards'")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("policy/kernel/model/coordinates/sources", 3, f"(sources|column)' has the {WRONG}"),
        ("policy/kernel/model/coordinates/scale", 0, f"scale' has the {WRONG}"),
        ("policy/kernel/model/action_limits", -2, f"(limits|range)' has the {WRONG}"),
        ("policy/kernel/model/gamma", 1, f"gamma' has the {WRONG}"),
        ("policy/kernel/depth", -1, f"(depth|lookahead_steps)' has the {WRONG}"),
        ("policy/kernel/linear/basis/layers", 10**6, f"layers' has the {WRONG}"),
        ("progress", 0, "progress is unreadable"),
    ],
)
def test_impossible_values_are_refused(path, name, value, cause):
    put_array(path, f"learner/{name}", np.full_like(SavedAgent.read(path).arrays[name], value))
    assert_refused(path, cause)


@pytest.mark.parametrize(
    "field", ["seen", "fitted", "rng", "report", "choice", "history", "logged"]
)
def test_every_field_of_the_progress_is_required(path, field):
    progress = json.loads(SavedAgent.read(path).arrays["progress"].tobytes())
    del progress[field]
    put_array(path, "learner/progress", np.frombuffer(json.dumps(progress).encode(), np.uint8))
    assert_refused(path, f"lacks '{field}'")
