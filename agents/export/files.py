"""Writing a policy in the format that a file's name asks for, and playing what was written."""

import errno
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from protorefine.agents.export import c_file, onnx_file, python_file
from protorefine.agents.export.blueprint import Blueprint
from protorefine.agents.export.players import Step, c_player, onnx_player, python_player
from protorefine.agents.runner.baseline import Baseline
from protorefine.agents.spaces.actions import ActionCodec, action_codec, given_masks
from protorefine.agents.spaces.codec import row_mask
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.agents.spaces.policies import BaselineState
from protorefine.control.policy import LinearPolicy
from protorefine.files import PathLike, write_atomically
from protorefine.learner.band import Band
from protorefine.learner.memory import Memory

_PRECISIONS = {".c": ("float32",), ".onnx": ("float32", "float64"), ".py": ("float64",)}
_PLAYERS = {".c": c_player, ".onnx": onnx_player, ".py": python_player}


def write_policy(
    path: PathLike,
    linear: LinearPolicy,
    memory: Memory,
    observing: ObservationCodec,
    acting: ActionCodec,
    masked: bool,
    band: Band | None = None,
    precision: str = "auto",
) -> None:
    if masked and not acting.count:
        raise ValueError(f"Action masks need finitely many actions, not {acting.space}; omit them.")
    suffix, path = _suffix(path), Path(path)
    if precision not in (allowed := ("auto", *_PRECISIONS[suffix])):
        names = " or ".join(map(repr, allowed))
        raise ValueError(
            f"The precision of a {suffix} file must be {names}, not {precision!r:.80}."
        )
    plan = Blueprint.of(linear, memory, observing, acting, band)
    if suffix == ".onnx":
        contents = {path: onnx_file.render(plan, masked, precision)}
    else:
        contents = c_file.render(plan, path) if suffix == ".c" else {path: python_file.render(plan)}
        for each in filter(_holds_other_code, contents):
            raise FileExistsError(
                f"'{each}' holds code that is not an exported policy. Choose another name."
            )
    _write_together(contents)


class ExportedPolicy:
    """A file that `write_policy` has written, behind SB3's `predict` for batches.

    `baseline` is the user's controller, for a file that needs its action.
    """

    def __init__(
        self, path: PathLike, observation_space: Space, action_space: Space, baseline: Any = None
    ) -> None:
        codecs = ObservationCodec(observation_space), action_codec(action_space)
        self._observing, self._acting = codecs
        self._baseline = None if baseline is None else Baseline(baseline, *codecs)
        self._play = _PLAYERS[_suffix(path)](Path(path).absolute(), self._acting)

    def predict(
        self,
        observations: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        rows, parts = self._observing.encode(observations)[0], self._acting.parts
        count, given = len(rows), None
        starts = np.broadcast_to(state is None or np.asarray(episode_start, bool), count)
        masks = None if action_masks is None else given_masks(self._acting, action_masks, count)
        if self._baseline:
            episodes = [
                self._baseline.start(alone=count == 1) if start else state.episodes[row]
                for row, start in enumerate(starts)
            ]
            answers = [each(rows[row], row_mask(masks, row)) for row, each in enumerate(episodes)]
            given, state = np.reshape(answers, (count, parts.size)), state and state.memory
        state = None if state is None else state * ~starts[:, None]
        actions, state = self._play(Step(rows, state, masks, given))
        actions = parts.assemble(parts.flatten(actions))
        return actions, BaselineState(state, episodes) if self._baseline else state


def _suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _PRECISIONS:
        raise ValueError(f"Cannot export to '{os.fspath(path)}': end its name in .c, .onnx or .py.")
    return suffix


def _holds_other_code(path: Path) -> bool:
    """An environment's source often lies beside its policy, under a similar name."""
    code = path.read_bytes() if path.is_file() else b""
    return bool(code) and b"exported by protorefine" not in code


def _write_together(contents: dict[Path, bytes]) -> None:
    """No old file is replaced until all the new ones are on disk."""
    for path in filter(Path.is_dir, contents):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    with ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(write_atomically(path))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
