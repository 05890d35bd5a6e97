"""The C file as firmware meets it: its names, its header, its state and its float32."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_programs import BAD_MASK, BAD_OBSERVATION, BAD_STATE, STRICT, hostile, output_of, stepped
from gymnasium.spaces import Box, Discrete

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.export.files import ExportedPolicy
from protorefine.agents.export.onnx_file import precision_of

SAVED = Path(__file__).parents[2] / "saved"
pytestmark = [pytest.mark.usefixtures("short_plans"), pytest.mark.filterwarnings("error:.*float32")]


def saved(name):
    return PrototypeLSPI.load(SAVED / name).linear_policy()


def fitted(offset=0.0, scale=1.0, dtype=np.float32, actions=None, **settings):
    """A policy for a point that is pushed towards the offset, its spaces, and its observations."""
    rng, actions = np.random.default_rng(0), actions or Box(-1, 1, (1,))
    pushes = rng.uniform(-1, 1, 80)
    places = np.sin(np.cumsum(np.append(0, pushes)))[:, None]
    seen = (offset + scale * places).astype(dtype)
    if isinstance(actions, Box):
        taken = (actions.low + (pushes[:, None] + 1) / 2 * (actions.high - actions.low)).astype(
            actions.dtype
        )
    else:
        taken = actions.start + (pushes > 0)
    data = Transitions(seen[:-1], taken, -(places[1:, 0] ** 2), seen[1:], np.zeros(80, bool))
    spaces = Box(-np.inf, np.inf, (1,), dtype), actions
    settings = {"seed": 0, "n_prototypes": 8, "memory": 0} | settings
    agent = PrototypeLSPI(observation_space=spaces[0], action_space=actions, **settings)
    return agent.fit(data).linear_policy(), spaces, seen


@pytest.fixture(scope="module")
def pendulum():
    return saved("format_2/Pendulum-v1")


def test_two_policies_link_into_one_program(pendulum, tmp_path):
    taxi = saved("format_2/Taxi-v4")
    pendulum.export(first := tmp_path / "policy.c")
    taxi.export(second := tmp_path / "2nd taxi-é.c")
    program = """
    #include <stdio.h>
    #include "policy.h"
    #include "2nd taxi-é.h"
    int main(void) {
        const float upright[POLICY_OBSERVATION_SIZE] = {1, 0, 0}, cell = 77;
        unsigned char mask[POLICY_2ND_TAXI_U00E9_ACTION_COUNT] = {0};
        float torque, move, forced;
        policy_predict(upright, &torque);
        int flags = policy_2nd_taxi_u00e9_step(NULL, &cell, NULL, mask, &move);
        mask[4] = 200;
        int none = policy_2nd_taxi_u00e9_step(NULL, &cell, NULL, mask, &forced);
        printf("%f %f %d %f %d", (double)torque, (double)move, flags, (double)forced, none);
        return 0;
    }"""
    torque, *rest = map(float, output_of(program, [first, second]).split())
    assert torque == pytest.approx(pendulum.predict([1, 0, 0])[0].item(), abs=4e-4)
    assert rest == [taxi.predict(77)[0], BAD_MASK, 4, 0]


def test_it_needs_only_math_h_and_keeps_nothing_in_ram(tmp_path):
    saved("format_3/kernel_memory").export(source := tmp_path / "policy.c")
    text = source.read_text() + source.with_suffix(".h").read_text()
    assert re.findall("#include (.*)", text) == ["<math.h>", '"policy.h"']
    subprocess.run([*STRICT, "-c", source], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", tmp_path / "policy.o"], text=True).splitlines()
    symbols = {line.split()[-1]: line.split()[-2] for line in listed}
    exported = {name for name, kind in symbols.items() if kind == "T"}
    assert exported == {"policy_predict", "policy_reset", "policy_step"}
    assert set(symbols.values()) <= set("TtrU")  # There is no writable data.
    needed = {name for name, kind in symbols.items() if kind == "U" and name[0] != "_"}
    assert needed <= {"rintf", "fabsf"}


@pytest.mark.parametrize("stem", ['a"\n#error b\\', "c??-'{{ 7 }}", "...", "-o"])
def test_a_files_name_stays_text(stem, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", " ".join(STRICT))
    monkeypatch.chdir(tmp_path)
    agent = PrototypeLSPI.load(SAVED / "format_2" / "Taxi-v4")
    agent.linear_policy().export(f"{stem}.c")
    assert sorted(os.listdir()) == [f"{stem}.c", f"{stem}.h"]
    exported = ExportedPolicy(f"{stem}.c", agent.observation_space, agent.action_space)
    assert np.array_equal(exported.predict([7, 77])[0], agent.linear_policy().predict([7, 77])[0])


def test_another_policys_header_does_not_compile(pendulum, tmp_path):
    pendulum.export(tmp_path / "old" / "policy.c")
    saved("format_3/kernel_memory").export(tmp_path / "policy.c")
    os.replace(tmp_path / "policy.h", tmp_path / "old" / "policy.h")
    built = subprocess.run([*STRICT, "-E", tmp_path / "old" / "policy.c"], capture_output=True)
    assert built.returncode and b"belongs to another policy" in built.stderr


def test_a_failure_replaces_neither_file(pendulum, tmp_path, monkeypatch):
    (tmp_path / "pid.h").write_text("float pid(float);")
    with pytest.raises(FileExistsError, match=r"pid\.h.*not an exported policy"):
        pendulum.export(tmp_path / "pid.c")
    with pytest.raises(ValueError, match=r"would hide <math\.h>"):
        pendulum.export(tmp_path / "math.c")
    with pytest.raises(ValueError, match="must be 'auto' or 'float32', not 'float64'"):
        pendulum.export(tmp_path / "policy.c", precision="float64")
    (tmp_path / "folder.h").mkdir()
    with pytest.raises(IsADirectoryError, match=r"folder\.h"):
        pendulum.export(tmp_path / "folder.c")
    saved("format_2/Taxi-v4").export(tmp_path / "policy.c")
    before, synced = {p.name: p.is_dir() or p.read_bytes() for p in tmp_path.iterdir()}, []

    def full_after_one_file(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        if synced[-1] != synced[0]:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_after_one_file)
    with pytest.raises(OSError, match="No space"):
        pendulum.export(tmp_path / "policy.c")
    assert {p.name: p.is_dir() or p.read_bytes() for p in tmp_path.iterdir()} == before
    assert sorted(before) == ["folder.h", "pid.h", "policy.c", "policy.h"]


def test_a_bad_reading_or_state_does_not_stay_in_the_memory(tmp_path):
    policy, _, seen = fitted(memory=2)
    policy.export(source := tmp_path / "policy.c")
    rows, swing = seen[:6], [[3e38], [-3e38]]  # The swing's change overflows.
    broken = np.vstack([rows[:2], np.nan * rows[:1], rows, swing, hostile(np.tile(rows, (50, 1)))])
    actions, faults = stepped(source, broken, fast_math=True)
    assert faults[:11].tolist() == [0, 0, BAD_OBSERVATION] + [0] * 7 + [BAD_STATE]
    assert (np.abs(actions) <= 1).all()
    state = None
    for row, found in zip(rows, actions[3:], strict=False):
        expected, state = policy.predict(row, state)
        np.testing.assert_allclose(found, expected, atol=2e-4)
    program = """
    #include <stdio.h>
    #include <string.h>
    #include "policy.h"
    int main(void) {
        float seen[POLICY_OBSERVATION_SIZE] = {0.25f}, first, spoilt, later, again;
        policy_state state;
        policy_predict(seen, &first);
        memset(&state, 255, sizeof state);
        int flags = policy_step(&state, seen, NULL, NULL, &spoilt);
        policy_step(&state, seen, NULL, NULL, &later);
        policy_reset(&state);
        policy_step(&state, seen, NULL, NULL, &again);
        printf("%d ", flags);
        printf("%a %a %a %a", (double)first, (double)spoilt, (double)later, (double)again);
        return 0;
    }"""
    flags, first, spoilt, later, again = output_of(program, [source]).split()
    assert int(flags) == BAD_STATE and first == spoilt == again != later


@pytest.mark.parametrize("suffix", [".c", ".onnx"])
def test_a_large_offset_costs_no_digits(suffix, tmp_path):
    """A float32 has steps of 1/16 here, so a mean that was rounded would be far off."""
    policy, spaces, seen = fitted(offset=1e6, memory=2)
    policy.export(path := tmp_path / f"policy{suffix}")
    assert suffix == ".c" or precision_of(path) == "float32"
    exported, ours, theirs = ExportedPolicy(path, *spaces), None, None
    for rows in (seen[:-1], seen[1:]):
        found, ours = exported.predict(rows, ours)
        expected, theirs = policy.predict(rows, theirs)
        np.testing.assert_allclose(found, expected, atol=2e-4)
    assert len(np.unique(expected)) > 10


def test_limits_that_are_not_float32s_are_kept(tmp_path):
    policy, _, _ = fitted(actions=Box(-0.1, 0.1, (1,), float))
    policy.export(tmp_path / "policy.c")
    actions, _ = stepped(tmp_path / "policy.c", [[-1e4], [1e4]])
    assert float(np.float32(0.1)) > 0.1 >= np.abs(actions).max() > 0.1 - 1e-8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"offset": 1.7e9, "dtype": float}, "'obs_0' varies by 0.* around 1.7e.*steps of 1.3e"),
        ({"scale": 1e-50, "dtype": float}, "not of a size from 1e-30"),
        ({"actions": Discrete(2, start=2**24)}, "'action' has whole values beyond"),
    ],
)
def test_what_float32_cannot_hold_is_refused_or_left_in_float64(settings, message, tmp_path):
    policy, _, _ = fitted(**settings)
    for name in ("policy.c", "policy.onnx"):
        with pytest.raises(ValueError, match=message):
            policy.export(tmp_path / name, precision="float32")
    assert not os.listdir(tmp_path)
    policy.export(tmp_path / "policy.onnx")
    assert precision_of(tmp_path / "policy.onnx") == "float64"


def test_a_reading_that_loses_some_digits_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'obs_0' varies by .* steps of 0.0078") as caught:
        fitted(offset=1e5, dtype=float)[0].export(tmp_path / "policy.c")
    assert caught[-1].filename == __file__


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_weights_that_cancel_too_much_are_noticed(name, tmp_path):
    """Two features are made almost equal, and given huge weights of opposite signs."""
    policy = saved(f"format_2/{name}")
    lifted, weights = policy._linear.basis.layers[-1].lifted, policy._linear.weights
    lifted[:, -1] = lifted[:, -2]
    weights[-2:, 1] += [1e7, -1e7]
    policy.export(tmp_path / "policy.onnx")
    assert precision_of(tmp_path / "policy.onnx") == "float64"
    with pytest.warns(UserWarning, match="float32, so it differs from the policy.*change"):
        policy.export(tmp_path / "policy.c")
