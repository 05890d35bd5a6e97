"""Sample-efficient control by prototype refinement and LSPI."""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from protorefine import __version__
from protorefine.cli.blame import needs_traceback

# Each is a module of this package, with `add_arguments(parser)` and `run(args)`.
COMMANDS = ("train", "evaluate", "enjoy", "fit", "export", "analyze", "compare", "benchmark")
MISTAKE = 2
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parser(words).parse_args(words)
    args.words = words
    try:
        if argv is None and args.command == "train":  # the process is ours alone
            _load_libraries()
        import_module(f"protorefine.cli.{args.command}").run(args)
    except (ValueError, OSError) as error:
        if args.debug or needs_traceback(error):
            raise
        message = " ".join([_describe(error), *getattr(error, "__notes__", ())])
        print(f"protorefine {args.command}: error: {message}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        print(f"protorefine {args.command}: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0


def _load_libraries() -> None:
    """Their objects last as long as the process, so the garbage collector need not visit them."""
    gc.disable()
    import_module("protorefine.learner.learner")
    gc.freeze()
    gc.enable()


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    # No abbreviations: a flag added later would change what an abbreviation means.
    parser = _Parser(prog="protorefine", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"protorefine {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in words[:1] if words and words[0] in COMMANDS else COMMANDS:
        module = import_module(f"protorefine.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--debug", action="store_true", help="show an error's traceback")
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)
