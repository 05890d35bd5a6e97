"""Exported files give the linear policy's actions, with nothing of this package."""

import json
import os
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from agent_envs import Corridor, Sampled
from c_programs import BAD_OBSERVATION, STRICT, hostile, output_of, stepped
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, iterate

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.export.files import ExportedPolicy
from protorefine.agents.spaces.parts import ActionParts
from protorefine.data.arrays import side_by_side

SAVED = Path(__file__).parents[2] / "saved" / "format_2"
PLANE, LOPSIDED = Box(-1, 1, (2,)), Box(np.float32([-1, 10, 3]), np.float32([4, 11, 3]))
ODD_KEY = '"""\n\\ {{ 7 * 7 }} \'é\x00'
NESTED = Dict(
    {ODD_KEY: Tuple([Discrete(4, start=-1), Box(0, 9, (2, 2))]), np.str_("on"): MultiBinary(2)}
)
# Observations, actions and settings; or the name of a saved agent.
CASES = {
    "CartPole": "CartPole-v1",
    "Pendulum": "Pendulum-v1",
    "Taxi": "Taxi-v4",
    "network": "network",
    "nested": (NESTED, MultiDiscrete([2, 3], start=[5, -1]), {}),
    "prototypes": (Box(-1, 1, (2, 2)), Box(0, 1, (2, 2), np.float64), {"basis": "prototypes"}),
    "fourier": (PLANE, LOPSIDED, {"basis": "fourier"}),
    "rbf": (MultiDiscrete([5, 90]), MultiBinary(3), {"basis": "rbf", "model": "kernel"}),
    "scalars": (Box(-1, 1, ()), Box(-300, 300, (), np.int16), {"basis": "rbf"}),
    "plain metric": (PLANE, Box(-1, 1, (1,), np.int8), {"basis": "rbf", "learn_metric": False}),
    "table": (Tuple([Discrete(9), Discrete(40, start=-3)]), MultiDiscrete([2, 2]), {}),
    "table of Box actions": (Discrete(300), LOPSIDED, {"basis": "krylov"}),
    "table of a Box": (Box(-4, 4, (3,), np.int8), Discrete(3, start=-1), {"model": "counts"}),
    "nearest": (NESTED, Discrete(3), {"model": "counts"}),
    "nearest with Box actions": (PLANE, Box(-2, 2, (5,), np.float16), {"model": "counts"}),
}
ALONE = """
import pathlib, runpy, sys
sys.modules["protorefine"] = None
before = set(sys.modules)
import numpy as np
for file in pathlib.Path().glob("*.py"):
    rows = np.load(file.with_suffix(".rows.npy"))
    np.save(file.with_suffix(".actions.npy"), runpy.run_path(str(file))["predict"](rows))
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""


class Case:
    """A policy, its two float64 files, and observations of which few were seen in training."""

    def __init__(self, agent, stem):
        self.agent, self.policy = agent, agent.linear_policy()
        self.finite = not isinstance(agent.action_space, Box) or agent.action_space.dtype == np.int8
        self.python, self.onnx = stem.with_suffix(".py"), stem.with_suffix(".onnx")
        for path in (self.python, self.onnx):
            self.policy.export(path, action_masks=self.finite, precision="float64")
        self.predict, self.session = runpy.run_path(self.python)["predict"], session(self.onnx)
        space = batch_space(agent.observation_space, 200)
        space.seed(0)
        self.batch = space.sample()
        self.singles = list(iterate(space, self.batch))
        seen = agent.transitions().observations
        self.rows = np.vstack([side_by_side(self.batch), side_by_side(seen)]).astype(np.float32)
        self.shaped = (
            self.rows.reshape(-1, *seen.shape[1:]) if hasattr(seen, "shape") else self.rows
        )

    @cache  # noqa: B019
    def single(self, suffix):
        """A float32 file, ready to play."""
        path = self.onnx.with_name(f"single {self.onnx.stem}{suffix}")
        self.policy.export(path, action_masks=self.finite, precision="float32")
        return ExportedPolicy(path, self.agent.observation_space, self.agent.action_space)

    def run(self, rows, **inputs):
        if self.finite:
            inputs.setdefault("action_masks", np.ones((1, len(self.agent.action_grid)), bool))
        (action,) = self.session.run(None, {"observation": rows, **inputs})
        return action


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


def assert_close(found, expected, space):
    """Within a ten-thousandth of the range, or one step of an amount's own type."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    allowed = 0
    if isinstance(space, Box) and space.dtype != np.int8:
        step = np.spacing(np.abs(expected)) if space.dtype.kind == "f" else 1
        allowed = np.maximum(1e-4 * (space.high - space.low), step)
    assert (np.abs(found.astype(float) - expected) <= allowed).all()


def doubles(path):
    """The values of an ONNX model that are float64, stored or computed."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    values = (*graph.input, *graph.output, *graph.value_info)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {stored.name: stored.data_type for stored in graph.initializer}
    return [name for name, kind in types.items() if kind == onnx.TensorProto.DOUBLE]


@pytest.fixture(autouse=True)
def warnings_are_errors_in_c(monkeypatch):
    monkeypatch.setenv("CC", " ".join(STRICT))


@pytest.mark.usefixtures("short_plans")
@pytest.mark.parametrize("suffix", [".py", ".onnx", ".c"])
def test_a_file_keeps_within_the_actions_of_a_narrow_log(tmp_path, suffix):
    rng = np.random.default_rng(0)
    places, pushes = rng.uniform(-1, 1, (80, 1)), rng.uniform(0.2, 0.5, (80, 1))
    data = Transitions(places, pushes, (places * pushes)[:, 0], 0.9 * places, np.zeros(80, bool))
    spaces = {"observation_space": Box(-9, 9, (1,), float), "action_space": Box(-1, 1, (1,), float)}
    agent = PrototypeLSPI(**spaces, seed=0, n_prototypes=2, memory=0).fit(data)
    (policy := agent.linear_policy()).export(path := tmp_path / f"policy{suffix}")
    found = ExportedPolicy(path, *spaces.values()).predict(np.array([[-9.0], [9.0]]))[0]
    assert found.min() >= 0.17 and found.max() <= 0.53  # the range, and a tenth on each side
    assert np.abs(policy.features([[-9.0], [9.0]]) @ policy.action_weights - 0.35).max() > 0.2


def counted(observation_space, observations, best):
    """An agent on counts that was paid only for the action `best` in each observation."""
    observations, actions = np.repeat(observations, 2, axis=0), np.tile([0, 1], len(best))
    paid, ended = 1.0 * (actions == np.repeat(best, 2)), np.ones(len(actions), bool)
    spaces = {"observation_space": observation_space, "action_space": Discrete(2)}
    data = Transitions(observations, actions, paid, observations, ended)
    return PrototypeLSPI(**spaces, model="counts", seed=0).fit(data)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")

    @cache
    def case(name):
        if isinstance(recipe := CASES[name], str):
            return Case(PrototypeLSPI.load(SAVED / recipe), folder / name)
        agent = PrototypeLSPI(Sampled(*recipe[:2]), seed=0, **recipe[2])
        return Case(agent.learn(40), folder / name)

    return case


@pytest.mark.parametrize("name", CASES)
def test_onnx_gives_the_policys_actions(cases, name):
    case = cases(name)
    onnx.checker.check_model(case.onnx, full_check=True)
    expected = case.policy.predict(case.shaped)[0]
    assert len(np.unique(expected)) > 1
    for count in (len(expected), 1, 0):
        assert_same(case.run(case.rows[:count]), expected[:count])
    (given, *masks), (taken,) = case.session.get_inputs(), case.session.get_outputs()
    # OpenVINO would drop an input that is also an initializer, and those are not listed here.
    assert [each.name for each in masks] == ["action_masks"] * case.finite
    assert (given.name, given.type, taken.name) == ("observation", "tensor(float)", "action")
    assert given.shape == ["batch", case.rows.shape[1]]


@pytest.mark.parametrize("suffix", [".c", ".onnx"])
@pytest.mark.parametrize("name", CASES)
def test_float32_files_give_the_policys_actions(cases, name, suffix):
    case = cases(name)
    found, space = case.single(suffix).predict(case.shaped)[0], case.agent.action_space
    assert_close(found, case.policy.predict(case.shaped)[0], space)
    if suffix == ".onnx":
        assert not doubles(case.onnx.with_name(f"single {name}.onnx"))


@pytest.mark.parametrize(
    ("name", "single"),
    [
        ("Pendulum", True),
        ("network", True),
        ("Taxi", True),
        ("prototypes", False),
        ("nearest", False),
    ],
)
def test_onnx_is_float32_unless_its_output_or_its_ties_need_more(cases, name, single, tmp_path):
    cases(name).policy.export(tmp_path / "p.onnx")
    assert bool(doubles(tmp_path / "p.onnx")) != single


@pytest.mark.parametrize("name", ["Pendulum", "nested", "fourier", "table", "nearest"])
def test_c_keeps_to_its_arrays_and_its_limits_on_any_input(cases, name, tmp_path):
    case = cases(name)
    case.policy.export(tmp_path / "policy.c")
    rows, parts = hostile(case.rows), ActionParts(case.agent.action_space)
    actions, faults = stepped(tmp_path / "policy.c", rows, fast_math=name != "nested")
    assert ((actions >= parts.low) & (actions <= parts.high)).all()
    assert (actions == actions.round())[:, parts.whole].all()

    def refused(row):
        try:
            return case.predict(row[None]) is None
        except ValueError:
            return True

    assert faults.tolist() == [BAD_OBSERVATION * refused(row) for row in rows]
    assert 0.1 < faults.mean() < 0.9


def test_python_gives_them_with_numpy_alone(cases):
    for case in map(cases, CASES):
        np.save(case.python.with_suffix(".rows.npy"), case.rows)
    done = subprocess.run(
        [sys.executable, "-I", "-W", "error", "-c", ALONE],
        cwd=case.python.parent,
        capture_output=True,
        text=True,
    )
    assert (done.stdout.split(), done.stderr) == (["numpy"], "")
    for case in map(cases, CASES):
        found = np.load(case.python.with_suffix(".actions.npy"))
        assert_same(found, case.policy.predict(case.shaped)[0])


@pytest.mark.parametrize("name", CASES)
def test_python_takes_observations_as_environments_give_them(cases, name):
    case = cases(name)
    for given in (case.batch, case.singles[:2], case.singles[:3], *case.singles[:3]):
        assert_same(case.predict(given), case.policy.predict(given)[0])
    assert np.asarray(case.predict(case.singles[0])) in case.agent.action_space
    assert case.predict(case.rows[:0]).shape == (0, *case.agent.action_space.shape)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("CartPole", [2]),
        ("Taxi", [6]),
        ("nearest", [3]),
        ("nested", [6]),
        ("nested", [2, 3]),
        ("table", [2, 2]),
        ("rbf", [8]),
        ("rbf", [2, 2, 2]),
    ],
)
def test_all_obey_masks_for_joint_actions_and_for_parts(cases, name, parts):
    case, rng = cases(name), np.random.default_rng(0)
    flags = [rng.random((len(case.rows), size)) for size in parts]
    masks = np.hstack([(part > 0.6) | (part == part.max(axis=1)[:, None]) for part in flags])
    for given in (masks, masks[:1]):
        every = np.broadcast_to(given, masks.shape)
        expected = case.policy.predict(case.shaped, action_masks=every)[0]
        assert_same(case.predict(case.rows, given.astype(np.int8)), expected)
        assert_same(case.run(case.rows, action_masks=given), expected)
        for suffix in (".c", ".onnx"):
            assert_same(case.single(suffix).predict(case.shaped, action_masks=every)[0], expected)
    assert not np.array_equal(case.predict(case.rows, masks), case.predict(case.rows))
    with pytest.raises(Exception, match=r"action_masks|reshaped"):
        case.run(case.rows, action_masks=np.ones((len(masks), 11), bool))


def test_python_reads_gymnasiums_masks(cases):
    parts, bits = cases("nested"), cases("rbf")
    forced = parts.predict(parts.batch, (np.int8([0, 1]), np.int8([1, 0, 0])))
    assert (forced == [6, -1]).all()
    forced = bits.predict(bits.batch, np.int8([1, 0, 2]))
    assert (forced[:, :2] == [1, 0]).all()
    assert_same(forced, bits.policy.predict(bits.batch, action_masks=np.int8([1, 0, 2]))[0])


@pytest.mark.parametrize("name", ["CartPole", "Pendulum"])
def test_outliers_get_the_policys_actions(cases, name):
    case = cases(name)
    rows = np.vstack([case.rows[-20:] * np.float32(size) for size in (1e3, 1e8, 1e30)])
    expected = case.policy.predict(rows)[0]
    assert_same(case.predict(rows), expected)
    assert_same(case.run(rows), expected)
    for suffix in (".c", ".onnx"):
        assert_close(case.single(suffix).predict(rows)[0], expected, case.agent.action_space)


def test_an_unseen_state_is_the_nearest_seen_and_the_first_of_equals(tmp_path):
    agent = counted(Box(-9, 9, (1,)), [[3.0], [1.0], [7.0]], best=[0, 1, 1])
    case, rows = Case(agent, tmp_path / "p"), np.float32([[-8], [1], [1.9], [2], [3], [5], [5.1]])
    assert case.predict(rows).tolist() == case.run(rows).tolist() == [1, 1, 1, 0, 0, 0, 1]
    assert case.single(".c").predict(rows)[0].tolist() == [1, 1, 1, 0, 0, 0, 1]


def test_c_finds_the_nearest_state_from_far_away(tmp_path):
    """Beside a square of 10¹⁰, a float32 cannot hold the second value's part of the distance."""
    seen = [[1.0, 0.0], [1.0, 9.0], [0.0, 4.0]]
    case = Case(counted(Box(-9, 9, (2,)), seen, best=[0, 1, 0]), tmp_path / "p")
    rows = np.float32([[5e4, -20], [5e4, 30]])
    assert case.single(".c").predict(rows)[0].tolist() == case.predict(rows).tolist() == [0, 1]


def test_a_table_holds_the_states_seen_outside_their_box(tmp_path):
    agent = counted(Box(0, 2, (1,), int), [[0], [2], [4]], best=[1, 0, 1])
    case, rows = Case(agent, tmp_path / "p"), np.float32([[-5], [0], [2], [4], [99]])
    assert case.predict(rows).tolist() == case.run(rows).tolist() == [1, 1, 0, 1, 1]
    assert case.single(".c").predict(rows)[0].tolist() == [1, 1, 0, 1, 1]


def test_a_policy_that_saw_one_state(tmp_path):
    case = Case(counted(PLANE, [[0.5, 0.5]], best=[1]), tmp_path / "p")
    assert case.predict(case.rows).all() and case.run(case.rows).all()
    assert case.single(".c").predict(case.rows)[0].all()


@pytest.mark.parametrize("name", ["CartPole", "Pendulum", "Taxi"])
def test_the_files_are_small(cases, name):
    assert all(path.stat().st_size < 200_000 for path in (cases(name).python, cases(name).onnx))


def test_users_names_stay_text_in_each_file(tmp_path):
    names = ['*/ "°C" ??/ %s \\', "'{{ 7 * 7 }}\\x41 /* \U0001f321", '"""\u00e97']
    agent = PrototypeLSPI.load(SAVED / "Pendulum-v1", observation_names=names)
    for suffix in (".c", ".onnx", ".py"):
        agent.linear_policy().export(tmp_path / f"policy{suffix}")
    assert runpy.run_path(tmp_path / "policy.py")["NAMES"] == names
    assert json.loads(onnx.load(tmp_path / "policy.onnx").metadata_props[0].value) == names
    program = """
    #include <stdio.h>
    #include "policy.h"
    int main(void) {
        const char *const names[] = POLICY_OBSERVATION_NAMES;
        for (int i = 0; i < POLICY_OBSERVATION_SIZE; i++) puts(names[i]);
        return 0;
    }"""
    assert output_of(program, [tmp_path / "policy.c"]).decode().splitlines() == names


def test_onnx_names_its_columns_and_has_no_mask_unless_asked(cases, tmp_path):
    cases("nested").policy.export(tmp_path / "new folder" / "P.ONNX")
    model = onnx.load(tmp_path / "new folder" / "P.ONNX", "protobuf")
    assert [given.name for given in model.graph.input] == ["observation"]
    labels = json.loads(model.metadata_props[0].value)
    assert (len(labels), labels[0], labels[-1]) == (7, f"{ODD_KEY}_0", "on_1")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Pendulum", [[0, 1]], r"shape \[2\]; expected \[3\]"),
        ("Pendulum", [[0, 1, np.nan]], "finite, not nan"),
        ("Pendulum", [(np.zeros(3), {})], "must be numbers"),
        ("Pendulum", [np.zeros(3), [True]], "finitely many"),
        ("Taxi", [500], "from 0 to 499, not 500"),
        ("Taxi", [1.5], "whole number"),
        ("Taxi", [1, [1, 1]], "6 entries"),
        ("Taxi", [[1, 2, 3], np.ones((2, 6))], "for 3 observations"),
        ("Taxi", [1, np.zeros(6)], "allows no action"),
        ("nested", [{"on": [0, 1]}], "must have the parts"),
        ("table", [(1, 2, 3)], "must have the parts"),
        ("table", [(1, [2, 3])], "differ in batch size"),
        ("table", [[(1, 2), (3,)]], "A list must hold observations"),
    ],
)
def test_python_names_bad_input(cases, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        cases(name).predict(*arguments)


def test_a_failed_export_leaves_the_old_file(cases, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    policy, names = cases("Pendulum").policy, ["old.onnx", "old.py", "old.txt"]
    for name in names:
        (tmp_path / name).write_text(old := "# exported by protorefine")
    with pytest.raises(ValueError, match=r"old\.txt.*\.c, \.onnx or \.py"):
        policy.export(tmp_path / "old.txt")
    with pytest.raises(ValueError, match="finitely many actions"):
        policy.export(tmp_path / "old.onnx", action_masks=True)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ValueError, match=r"needs onnx: .*(setup |protorefine\[)onnx"):
        policy.export(tmp_path / "old.onnx")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*old\.py"):
        policy.export(tmp_path / "old.py")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(names, old)


def test_the_corridor_worked_by_hand(tmp_path):
    case = Case(PrototypeLSPI(Corridor(), seed=0).learn(99), tmp_path / "p")
    assert case.predict(range(4)).tolist() == [1] * 4
    assert case.predict(0, [True, False, True]) == 0  # the action never tried comes last


def test_ties_among_labels_are_settled_alike_despite_rounding(tmp_path):
    rng = np.random.default_rng(0)
    seen, best = rng.integers(5, size=(60, 8)), rng.integers(2, size=60)
    case = Case(counted(MultiDiscrete([5] * 8), seen, best), tmp_path / "p")
    # Between labels, the distance counts the parts that differ.
    expected = best[(case.rows[:, None] != seen).sum(axis=2).argmin(axis=1)]
    assert_same(case.policy.predict(case.rows)[0], expected)
    assert_same(case.predict(case.rows), expected)
    assert_same(case.run(case.rows), expected)
    for suffix in (".c", ".onnx"):
        assert_same(case.single(suffix).predict(case.rows)[0], expected)
