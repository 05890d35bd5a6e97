"""Playing a file that has just been written, to see how the file itself does."""

import ctypes
import os
import re
import runpy
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from protorefine.agents.export.c_text import identifier
from protorefine.agents.spaces.actions import ActionCodec, FiniteActions
from protorefine.commands import install_command


class Step(NamedTuple):
    """A batch in flat form."""

    rows: np.ndarray
    state: np.ndarray | None  # with zeros where an episode starts
    masks: np.ndarray | None  # of the joint actions
    baseline: np.ndarray | None


Player = Callable[[Step], tuple[Any, np.ndarray | None]]  # gives the actions and the next state


def python_player(path: Path, acting: ActionCodec) -> Player:
    # It runs from its source, so that no stale bytecode can stand in.
    predict = runpy.run_path(str(path))["predict_with_state"]

    def play(step: Step) -> Any:
        masks = None if step.masks is None else _written(acting, step.masks)
        given = {} if step.baseline is None else {"baseline_action": step.baseline}
        return predict(step.rows, step.state, None, masks, **given)

    return play


def onnx_player(path: Path, acting: ActionCodec) -> Player:
    try:
        import onnxruntime
    except ImportError:
        raise ValueError(f"Running ONNX needs onnxruntime: {install_command('onnx')}") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3  # errors only
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    wanted = {given.name: given for given in session.get_inputs()}

    def play(step: Step) -> Any:
        inputs = {"observation": step.rows.astype(np.float32)}
        if step.state is not None:
            inputs["state"] = step.state.astype(np.float32)
        if "action_masks" in wanted:
            every = np.ones((1, acting.count), bool)
            inputs["action_masks"] = _written(acting, every if step.masks is None else step.masks)
        if step.baseline is not None:
            given = wanted["baseline_action"]
            kind = given.type.removeprefix("tensor(").removesuffix(")")
            values = step.baseline.astype("float32" if kind == "float" else kind)
            inputs["baseline_action"] = values.reshape(-1, *given.shape[1:])
        actions, *states = session.run(None, inputs)
        return actions, states[0] if states else None

    return play


def c_player(path: Path, acting: ActionCodec) -> Player:
    function = getattr(_compiled(path), f"{identifier(path.stem)}_step")
    function.argtypes = [ctypes.c_void_p] * 5
    window = re.search(r"^    float window\[(\d+)\];", path.with_suffix(".h").read_text(), re.M)

    def play(step: Step) -> Any:
        count, state = len(step.rows), None
        if window:
            # A row holds the bytes of the struct: its floats, and then an int.
            state = np.zeros((count, int(window[1]) + 1), np.int32)
            state[:] = 0 if step.state is None else step.state
        actions = np.empty((count, acting.parts.size), np.float32)
        given = (step.rows, np.float32), (step.baseline, np.float32), (step.masks, np.uint8)
        arrays = [None if a is None else np.ascontiguousarray(a, kind) for a, kind in given]
        for row in range(count):
            function(*(a if a is None else a[row].ctypes.data for a in (state, *arrays, actions)))
        return actions, state

    return play


def _compiled(source: Path) -> ctypes.CDLL:
    """The file as a library in this process, from the compiler in CC or else a usual one."""
    usual = [name for name in ("cc", "gcc", "clang") if shutil.which(name)]
    compiler = shlex.split(os.environ.get("CC", "")) or usual[:1]
    if not compiler or not shutil.which(compiler[0]):
        raise ValueError("Running C needs a compiler: install gcc or clang, or name one in CC.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = Path(folder, "policy.so")
        command = [*compiler, "-std=c99", "-O1", "-shared", "-fPIC", "-o", str(library), "-x", "c"]
        done = subprocess.run([*command, str(source), "-lm"], capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise ValueError(f"{compiler[0]} could not compile the file: {said:.1000}")
        try:
            return ctypes.CDLL(str(library))
        except OSError as error:
            raise ValueError(f"What {compiler[0]} compiled cannot run here: {error}") from None


def _written(acting: ActionCodec, masks: np.ndarray) -> np.ndarray:
    assert isinstance(acting, FiniteActions)
    return acting.written_masks(masks)
