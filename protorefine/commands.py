"""Commands for messages to name. They work whether or not this installation is on PATH."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[1]


def command_line(program: str, *arguments: str | Path) -> str:
    """A command of one of this installation's programs, to paste into a shell."""
    installed = shutil.which(program, path=sysconfig.get_path("scripts"))
    if installed and installed != shutil.which(program):
        program = _shortened(installed)
    return quoted([program, *map(_word, arguments)])


def install_command(extra: str) -> str:
    """The command that adds one of the package's extras to this installation."""
    if Path(sys.prefix).resolve() == _CHECKOUT / ".venv" and sys.platform != "win32":
        return quoted([_shortened(_CHECKOUT / "scripts" / "setup"), extra])
    return command_line("pip", "install", f"protorefine[{extra}]")


def quoted(words: Iterable[str]) -> str:
    """The words as one command for a POSIX shell, or on Windows for cmd.exe."""
    return " ".join(map(_for_cmd if sys.platform == "win32" else shlex.quote, words))


def _for_cmd(word: str) -> str:
    # subprocess.list2cmdline quotes for the program alone, and leaves & | < > ^ % to the shell.
    if re.fullmatch(r"[\w+:./\\-]+", word):
        return word
    # Backslashes are doubled before a quote. A % is expanded even within quotes.
    pieces = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", piece) for piece in word.split("%"))
    return "^%".join('"' + piece.replace('"', '""') + '"' for piece in pieces)


def _shortened(program: str | Path) -> str:
    try:
        relative = Path(program).relative_to(Path.cwd())
    except ValueError:
        return str(program)
    return str(relative if len(relative.parts) > 1 else program)  # a bare name is sought on PATH


def _word(argument: str | Path) -> str:
    looks_like_a_flag = isinstance(argument, Path) and str(argument).startswith("-")
    return f".{os.sep}{argument}" if looks_like_a_flag else str(argument)
