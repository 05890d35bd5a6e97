"""Whether an error is a mistake in a command, or a fault in the user's own code."""

import sys
from collections.abc import Iterator
from pathlib import Path
from traceback import walk_tb
from types import FrameType

import gymnasium as gym

_CHECK_THEIR_ARGUMENTS = ("protorefine", "gymnasium")


def needs_traceback(error: BaseException) -> bool:
    """True if it came out of an environment or a file of the user's, who needs the line."""
    if any(map(_in_users_file, _frames(error))):
        return True
    cause: BaseException | None = error
    while cause is not None:
        if any(map(_in_environment, _frames(cause))):
            return True
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return False


def _frames(error: BaseException) -> Iterator[FrameType]:
    return (frame for frame, _ in walk_tb(error.__traceback__))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _in_users_file(frame: FrameType) -> bool:
    path = Path(frame.f_code.co_filename)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    known = _package(frame) in {"protorefine", *sys.stdlib_module_names}
    return path.suffix == ".py" and not (installed or known)


def _in_environment(frame: FrameType) -> bool:
    running = frame.f_code.co_name in ("reset", "step")
    return isinstance(frame.f_locals.get("self"), gym.Env) and (
        running or _package(frame) not in _CHECK_THEIR_ARGUMENTS
    )
