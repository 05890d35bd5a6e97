"""Writing a policy in the format that a file's name asks for, and playing what was written."""

import os
from pathlib import Path
from typing import Any

from gymnasium import Space

from protorefine.agents.export import onnx_file, python_file
from protorefine.agents.export.scorers import scorer_of
from protorefine.agents.spaces.actions import ActionCodec, action_codec, flat_layout
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.control.policy import LinearPolicy
from protorefine.files import PathLike, write_atomically
from protorefine.learner.memory import Memory

FORMATS = {".onnx": onnx_file, ".py": python_file}


def write_policy(
    path: PathLike,
    linear: LinearPolicy,
    memory: Memory,
    observing: ObservationCodec,
    acting: ActionCodec,
    masked: bool,
) -> None:
    if masked and not acting.count:
        raise ValueError(f"Action masks need finitely many actions, not {acting.space}; omit them.")
    if _format(path) is python_file and _holds_other_code(Path(path)):
        raise FileExistsError(
            f"'{os.fspath(path)}' holds code that is not an exported policy. Choose another name."
        )
    layout = memory.wide_layout if memory.length else flat_layout(observing, acting)
    content = _format(path).render(scorer_of(linear, layout), memory, observing, acting, masked)
    with write_atomically(path) as file:
        file.write(content)


class ExportedPolicy:
    """A file that `write_policy` has just written, behind SB3's `predict` for batches."""

    def __init__(self, path: PathLike, observation_space: Space, action_space: Space) -> None:
        codecs = ObservationCodec(observation_space), action_codec(action_space)
        self._predict = _format(path).load(path, *codecs)

    def predict(
        self,
        observations: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        return self._predict(observations, state, episode_start, action_masks)


def _holds_other_code(path: Path) -> bool:
    """An environment's source often lies beside its policy, under a similar name."""
    code = path.read_bytes() if path.is_file() else b""
    return bool(code) and b"exported by protorefine" not in code


def _format(path: PathLike) -> Any:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise ValueError(f"Cannot export to '{os.fspath(path)}': end its name in .onnx or .py.")
    return FORMATS[suffix]
