"""A logger with the interface of Stable-Baselines3's, which needs no torch."""

import logging
import os
import re
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Exclude = str | tuple[str, ...] | None
# An `HParam` lists these tags only to name columns; their values are placeholders.
_CURVES = ("rollout/", "eval/", "train/", "time/", "model/")


def highest_run(parent: Path, name: str) -> int:
    """The highest n among the folders `<parent>/<name>_<n>`, or 0 if there is none."""
    stem = parent / f"{name}_"  # the name may hold folders of its own
    pattern = re.compile(re.escape(stem.name) + "([0-9]+)")
    matches = (pattern.fullmatch(entry.name) for entry in stem.parent.glob("*"))
    return max((int(match[1]) for match in matches if match), default=0)


def run_folder(parent: str | os.PathLike[str], name: str, new: bool = True) -> Path:
    """Make `<parent>/<name>_<n>`, numbered as SB3 does; `new=False` reuses the highest n."""
    number = max(1, highest_run(Path(parent), name) + new)
    Path(parent, f"{name}_").parent.mkdir(parents=True, exist_ok=True)
    while True:
        folder = Path(parent, f"{name}_{number}")
        try:
            folder.mkdir(exist_ok=not new)
        except FileExistsError:  # a run started at the same moment took this number
            number += 1
        else:
            return folder


def imported_sb3_logger() -> Any:
    """SB3's `logger` module if the user has imported SB3, which would load torch, else None."""
    return sys.modules.get("stable_baselines3.common.logger")


class Guard:
    """Turns a failure into one warning, because logging must never end training."""

    def __init__(self) -> None:
        self._failed: set[str] = set()

    @contextmanager
    def __call__(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if what not in self._failed:
                self._failed.add(what)
                # Not warnings.warn, which a filter can turn back into an error.
                logging.getLogger("protorefine").warning("Could not log %s: %s", what, error)


class Logger:
    """Collects values by tag and writes them to TensorBoard and the console at each dump.

    Args:
        folder: The TensorBoard run folder, or None to write no files.
        verbose: From 1, each dump also prints a table.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, verbose: int = 0) -> None:
        self.dir = None if folder is None else os.fspath(folder)
        self.verbose = verbose
        self.name_to_value: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self._excluded: dict[str, tuple[str, ...]] = {}
        # Absolute, so that the log stays in place if the program changes its directory.
        name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._file = None if folder is None else Path(folder, name).absolute()
        self.guard = Guard()
        self._level = logging.INFO  # SB3's levels are the same numbers
        self._formats: list[Any] | None = None
        self._own_formats: list[Any] = []
        self._settings: Mapping[str, Any] = {}
        self._settings_due = self._has_hparams = False

    @property
    def output_formats(self) -> list[Any]:
        """SB3's writers to this logger's folder and console. Any that is added gets each dump."""
        if self._formats is None:
            sb3 = imported_sb3_logger()
            if sb3 and self.verbose:
                self._own_formats.append(sb3.HumanOutputFormat(sys.stdout))
            if sb3 and self._file:
                from protorefine.logging.sb3_output import SharedFileOutput

                self._own_formats.append(SharedFileOutput(self._file))
            self._formats = list(self._own_formats)
        return self._formats

    def get_dir(self) -> str | None:
        return self.dir

    def record(self, key: str, value: Any, exclude: Exclude = None) -> None:
        """Keep a number, text, array (shown as a histogram) or figure for the next dump.

        `exclude` names the outputs to leave out: "stdout", "tensorboard" or both.
        """
        self.name_to_value[key] = value
        self._excluded[key] = (exclude,) if isinstance(exclude, str) else tuple(exclude or ())

    def record_mean(self, key: str, value: float | None, exclude: Exclude = None) -> None:
        """Like `record`, but keep the mean of the values given since the last dump."""
        if value is not None:
            self._counts[key] += 1
            mean = self.name_to_value.get(key, 0.0)
            self.record(key, mean + (value - mean) / self._counts[key], exclude)

    def dump(self, step: int = 0, *, wall_time: float | None = None) -> None:
        """Write what was recorded, at this step and time (by default now), and forget it."""
        if self.verbose >= 1:
            with self.guard("to the console"):
                print(_table(self._values_for("stdout")), end="", flush=True)
        if self._file:
            self._write_values(self._file, step, wall_time)
        for output in self._formats or ():
            if output not in self._own_formats:
                with self.guard(f"to {type(output).__name__}"):
                    output.write(dict(self.name_to_value), dict(self._excluded), step)
        for kept in (self.name_to_value, self._counts, self._excluded):
            kept.clear()

    def log(self, *words: Any, level: int = logging.INFO) -> None:
        """Print a message if `verbose`. Warnings and errors go to Python's `logging` instead."""
        if level < self._level:
            return
        if level >= logging.WARNING:
            logging.getLogger("protorefine").log(level, " ".join(map(str, words)))
        elif self.verbose >= 1:
            with self.guard("to the console"):
                print(*words, flush=True)

    def debug(self, *words: Any) -> None:
        self.log(*words, level=logging.DEBUG)

    def info(self, *words: Any) -> None:
        self.log(*words)

    def warn(self, *words: Any) -> None:
        self.log(*words, level=logging.WARNING)

    def error(self, *words: Any) -> None:
        self.log(*words, level=logging.ERROR)

    def set_level(self, level: int) -> None:
        """Drop messages below this level."""
        self._level = level

    def close(self) -> None:
        """Finish the files of the further runs that `add_scalars` makes in `output_formats`."""
        for output in self._own_formats:
            if hasattr(output, "writer"):
                with self.guard(f"to {self.dir}"):
                    output.writer.close()

    def hyperparameters(self, values: Mapping[str, Any], at_next_dump: bool = False) -> None:
        """Show the run's settings in TensorBoard's HParams and Text tabs.

        TensorBoard reads only a run's first set, so waiting lets a callback's `HParam` join it.
        """
        self._settings, self._settings_due = values, True
        if self._file and not at_next_dump:
            self._write_hparams(self._file, [], step=0)

    def _write_values(self, file: Path, step: int, wall_time: float | None) -> None:
        summaries, hparams = [], []
        for key, value in self._values_for("tensorboard").items():
            if hasattr(value, "hparam_dict"):
                hparams.append(value)
            else:
                with self.guard(repr(key)):
                    summaries += _events().summarise(key, value)
        if hparams or self._settings_due:
            self._write_hparams(file, hparams, step)
        self._write(file, summaries, step, wall_time)

    def _write_hparams(self, file: Path, added: list[Any], step: int) -> None:
        if late := self._has_hparams:  # TensorBoard reads one set per run, so start another
            file = file.parent / f"hparams_{step}" / file.name
        self._settings_due, self._has_hparams = False, True
        with self.guard("the hyperparameters"):
            values, metrics = dict(self._settings), []
            for hparam in added:
                values.update(hparam.hparam_dict)
                for tag, value in hparam.metric_dict.items():
                    if late or not tag.startswith(_CURVES):
                        metrics += _events().summarise(tag, value)
            self._write(file, _events().hyperparameters(values, run=str(file.parent)), step=0)
            self._write(file, metrics, step)

    def _values_for(self, output: str) -> dict[str, Any]:
        return {
            key: value
            for key, value in self.name_to_value.items()
            if value is not None and output not in self._excluded.get(key, ())
        }

    def _write(
        self, file: Path, summaries: list, step: int, wall_time: float | None = None
    ) -> None:
        if summaries:
            with self.guard(f"to {self.dir}"):
                _events().append(file, summaries, int(step), wall_time)


def _events() -> Any:
    return import_module("protorefine.logging.events")


def _table(values: Mapping[str, Any]) -> str:
    """Numbers and text as a table, grouped by the first part of each tag."""
    rows: dict[tuple[str, str], tuple[str, str]] = {}
    for key, value in values.items():
        if isinstance(value, str | int | float | np.number):
            group, _, name = key.partition("/") if "/" in key else ("", "", key)
            if group:
                rows[group, ""] = f"{group}/", ""
            text = f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
            rows[group, name] = f"   {name}" if group else name, text
    if not rows:
        return ""
    left, right = (max(map(len, column)) for column in zip(*rows.values(), strict=True))
    lines = [f"| {name:<{left}} | {text:<{right}} |" for _, (name, text) in sorted(rows.items())]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule, ""])
