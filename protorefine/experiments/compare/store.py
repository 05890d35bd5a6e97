"""A comparison's folder: one JSON file per run, and the same runs for TensorBoard.

Completed runs may be packed into `runs.jsonl`, a line each. A run's own file overrides its line.

A folder gathers the runs of any number of commands. It holds one task per environment, and
one set of settings and one budget per algorithm on it, so that no summary can mix them.
"""

import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from protorefine.experiments.compare.jobs import (
    CONTROLLER,
    Algorithm,
    Job,
    Result,
    Run,
    Study,
    Task,
)
from protorefine.experiments.environments import EnvRecipe
from protorefine.files import write_atomically
from protorefine.logging.logger import Logger

# Format 1 lacks the job's `stop_when_held` and `max_cpu_seconds`, and 2 what a `Study` adds.
FORMAT = 3
REPORTS = ("runs.csv", "curves.csv", "summary.md", "report.html", "overview.png")


class RunStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pack = folder / "runs.jsonl"

    @contextmanager
    def claimed(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Have the folder to ourselves, knowing that the jobs and reports can be written there.

        The lock is the operating system's, so it ends with the process, however that ends.
        """
        lock = FileLock(self.folder / ".lock", timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            self._try_writing(jobs)
        except Timeout:
            raise ValueError(
                f"Another comparison is using {self.folder}. Wait for it to end, or choose "
                "another folder with -o."
            ) from None
        except OSError as error:
            lock.release()
            raise ValueError(
                f"Cannot write {error.filename or self.folder}: {error.strerror or error}. "
                "Choose another folder with -o."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def _try_writing(self, jobs: Sequence[Job]) -> None:
        for file in (self.folder / name for name in REPORTS):
            if file.exists():
                file.open("ab").close()
        needed = {place(job).parent for job in jobs for place in (self._path, self._curves)}
        for folder in sorted({self.folder, *needed}):
            nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
            try:
                tempfile.TemporaryFile(dir=nearest).close()
            except OSError as error:  # it names the temporary file
                raise OSError(error.errno, error.strerror, str(nearest)) from error

    def load(self) -> list[Run]:
        packed = self._packed()
        own = {path: self._read(path) for path in self.folder.glob("runs/*/[!.]*.json")}
        runs = dict(sorted((packed | own).items()))
        firsts = _one_per_pair(run.job for run in runs.values())
        for path, run in runs.items():
            if clash := _clash(run.job, firsts):
                place = path if path in own else f"{run.job} in {self._pack}"
                raise ValueError(
                    f"{place} does not belong with the runs beside it: {clash}. "
                    "Move it to another folder."
                )
        return list(runs.values())

    def pack(self) -> None:
        """Move the completed runs into one file. Their own files go only once it is on disk."""
        completed = [run for run in self.load() if run.completed]
        write_pack(self._pack, completed)
        for run in completed:
            self._path(run.job).unlink(missing_ok=True)
        for folder in [*self.folder.glob("runs/*/"), self.folder / "runs"]:
            with suppress(OSError):  # it still holds something
                folder.rmdir()

    def admit(self, jobs: Sequence[Job], redo: bool = False) -> list[Job]:
        """Enter the jobs in the folder, and return those that have no completed run yet.

        With `redo`, every saved run of the same environment and algorithm is discarded first.
        So are those of a controller whose file has changed.
        Nothing is changed if the jobs cannot join the completed runs that stay.
        """
        asked = _one_per_pair(jobs)
        redone = {_pair(job) for job in asked} if redo else set()
        saved = self.load()
        redone |= _edited_controllers(asked, [run.job for run in saved])
        kept = [run.job for run in saved if run.completed and _pair(run.job) not in redone]
        others = _one_per_pair([*kept, *asked])
        for job in asked:
            if clash := _clash(job, others):
                raise ValueError(
                    f"{self.folder} holds other results for {job.task.env.id}: {clash}. Choose "
                    "another folder with -o, or replace an algorithm's runs with --redo."
                )
        stale = [run.job for run in saved if _pair(run.job) in redone or _clash(run.job, asked)]
        self._discard(stale)
        done = {self._path(job) for job in kept}
        waiting = [job for job in jobs if self._path(job) not in done]
        for job in waiting:
            self.save(Run(job, None))  # so that a report shows what never finished
        return waiting

    def save(self, run: Run) -> None:
        self._discard_curves(run.job)
        with write_atomically(self._path(run.job)) as file:
            file.write(_line(run))
        self.write_curves(run)

    def write_curves(self, run: Run) -> None:
        """Write the run for TensorBoard, under SB3's tags, unless it is there already."""
        job, result = run.job, run.result
        if result is None or self._curves(job).exists():
            return
        logger = Logger(self._curves(job))
        names = {"env": job.task.env.id, "algorithm": job.algorithm.label, "seed": job.seed}
        logger.hyperparameters(job.algorithm.settings | names)
        # Stamped so that TensorBoard's relative time axis is the run's CPU time.
        start = time.time() - max(result.cpu_seconds, default=0)
        for index, step in enumerate(result.steps):
            logger.record("eval/mean_reward", result.returns[index])
            logger.record("rollout/ep_rew_mean", result.training_returns[index])
            logger.record("time/cpu_seconds", result.cpu_seconds[index])
            logger.dump(step, wall_time=start + result.cpu_seconds[index])

    def _path(self, job: Job) -> Path:
        env, algorithm = _pair(job)
        return self.folder / "runs" / env / f"{algorithm}_{job.seed}.json"

    def _curves(self, job: Job) -> Path:
        env, algorithm = _pair(job)
        return self.folder / "tensorboard" / env / f"{algorithm}_{job.seed}"

    def _discard(self, jobs: Sequence[Job]) -> None:
        paths, packed = set(map(self._path, jobs)), self._packed()
        if paths & packed.keys():
            write_pack(self._pack, [run for path, run in packed.items() if path not in paths])
        for job in jobs:
            self._path(job).unlink(missing_ok=True)
            self._discard_curves(job)

    def _discard_curves(self, job: Job) -> None:
        if self._curves(job).exists():
            shutil.rmtree(self._curves(job))

    def _read(self, path: Path) -> Run:
        with _naming_damage(str(path), "file"):
            run = _run_from(json.loads(path.read_bytes()))
            if self._path(run.job) != path:
                raise ValueError(f"it describes {self._path(run.job)}")
        return run

    def _packed(self) -> dict[Path, Run]:
        """The packed runs, by the paths that their own files would have."""
        runs = read_pack(self._pack) if self._pack.exists() else []
        return {self._path(run.job): run for run in runs}


def read_pack(path: Path) -> list[Run]:
    runs: dict[tuple[str, str, int], Run] = {}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip():
            with _naming_damage(f"on line {number} of {path}", "line"):
                run = _run_from(json.loads(line))
                if runs.setdefault((*_pair(run.job), run.job.seed), run) is not run:
                    raise ValueError(f"it repeats {run.job}")
    return list(runs.values())


def write_pack(path: Path, runs: Iterable[Run]) -> None:
    with write_atomically(path) as file:
        file.writelines(map(_line, runs))


@contextmanager
def _naming_damage(place: str, unit: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"Cannot read the run {place}: {reason}. Remove the {unit} to run it again."
        ) from error


def _line(run: Run) -> bytes:
    return json.dumps({"format": FORMAT} | asdict(run)).encode() + b"\n"


def _run_from(record: dict[str, Any]) -> Run:
    if record["format"] not in (1, 2, FORMAT):
        raise ValueError(
            f"its format is {record['format']!r}, and this version reads 1 to {FORMAT}"
        )
    job = record["job"]
    task = Task(**job["task"] | {"env": EnvRecipe(**job["task"]["env"])})
    study = Study(**job["study"]) if job.get("study") else None
    job = Job(**job | {"task": task, "algorithm": Algorithm(**job["algorithm"]), "study": study})
    if not (isinstance(task.target, int | float | None) and isinstance(job.algorithm.origin, str)):
        raise ValueError("its target must be a number or null, and its origin text")
    return Run(job, None if record["result"] is None else _checked(Result(**record["result"])))


def _checked(result: Result) -> Result:
    curves: list[list] = [result.cpu_seconds, result.returns, result.training_returns]
    if any(len(curve) != len(result.steps) for curve in curves):
        raise ValueError("its curves differ in length")
    extras: list[list] = [result.linear_returns, result.model_kinds]
    if any(len(curve) not in (0, len(result.steps)) for curve in extras):
        raise ValueError("its curves differ in length")
    if result.error is None and not (result.steps and result.final_returns):
        raise ValueError("it has neither returns nor an error")
    numbers = [*result.steps, *result.cpu_seconds, *result.returns, *result.final_returns]
    if not all(isinstance(number, int | float) for number in numbers):
        raise ValueError("its curves hold something other than numbers")
    return result


def _pair(job: Job) -> tuple[str, str]:
    return _file_name(job.task.env.name), _file_name(job.algorithm.label)


def _file_name(text: str) -> str:
    """The text if any file system takes it; otherwise its plain part and a checksum."""
    if re.fullmatch(r"\w[\w.-]{0,79}", text, re.ASCII):
        return text
    plain = "-".join(re.findall(r"\w[\w.]*", text, re.ASCII))
    return f"{plain[:70]}-{zlib.crc32(text.encode(errors='replace')):08x}"


def _one_per_pair(jobs: Iterable[Job]) -> list[Job]:
    """The first job of each environment and algorithm; the others differ only in their seeds."""
    firsts: dict[tuple[str, str], Job] = {}
    for job in jobs:
        firsts.setdefault(_pair(job), job)
    return list(firsts.values())


def _edited_controllers(asked: Sequence[Job], saved: Sequence[Job]) -> set[tuple[str, str]]:
    now = {_pair(job): job.algorithm for job in asked if job.algorithm.family == CONTROLLER}
    return {_pair(job) for job in saved if now.get(_pair(job), job.algorithm) != job.algorithm}


def _clash(job: Job, others: Iterable[Job]) -> str | None:
    """How the job differs from any of the others that it must agree with, if it does."""
    env, algorithm = _pair(job)
    for other in others:
        if _pair(other)[0] == env:
            whole = _pair(other)[1] == algorithm
            new, old = _terms(job, whole), _terms(other, whole)
            changes = [
                f"{name} {old.get(name)!r}, not {new.get(name)!r}"
                for name in new | old
                if new.get(name) != old.get(name)
            ]
            if changes:
                return f"{other.algorithm.label} ran with {'; '.join(changes)}"
    return None


def _terms(job: Job, with_algorithm: bool) -> dict[str, Any]:
    terms = asdict(job.task)
    terms |= {f"env {name}": value for name, value in terms.pop("env").items()}
    if with_algorithm:
        terms |= {"steps": job.steps, "stop-at-target": job.stop_at_target}
        terms |= {"stop-when-held": job.stop_when_held, "max-cpu": job.max_cpu_seconds}
        terms |= asdict(job.study) if job.study else {}
        terms |= job.algorithm.settings
    return json.loads(json.dumps(terms))  # as they would be read back: tuples become lists
