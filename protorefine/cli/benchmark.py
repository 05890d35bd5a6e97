"""Judge a change to learning on families of tasks, small tasks and robots."""

import argparse
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from protorefine.cli import batch, options
from protorefine.experiments.benchmark import report
from protorefine.experiments.benchmark.plan import Request, plan
from protorefine.experiments.benchmark.scores import Trial, pair_up, protocol_of, trials_of
from protorefine.experiments.benchmark.tasks import GROUPS, Entry, select
from protorefine.experiments.compare.jobs import Job, Run
from protorefine.experiments.compare.store import RunStore, read_pack, write_pack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listed = (f"{group} ({', '.join(task.name for task in select([group]))})" for group in GROUPS)
    add, path = parser.add_argument, options.user_path
    add("tasks", nargs="*", metavar="GROUP_OR_TASK", help=f"default: all of {'; '.join(listed)}")
    add("--quick", action="store_true", help="short runs on few seeds")
    add("--tuning", action="store_true", help="seeds and task numbers from 100, not from 0")
    add("--repeats", type=options.at_least(1), metavar="N", help="seeds or task numbers for each")
    meaning = "settings of the agent, with values in YAML"
    add("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=meaning)
    add("--against", type=path, metavar="RESULTS", help="an earlier run's folder or packed file")
    add("-o", "--output", type=path, default="results/benchmark", help="default: %(default)s")
    batch.add_arguments(parser)
    add("--redo", action="store_true", help="first discard the saved runs of these tasks")
    add("--report-only", action="store_true", help="run nothing; -o may then be a packed file")
    add("--pack", type=path, metavar="FILE", help="afterwards copy the runs into this one file")


def run(args: argparse.Namespace) -> None:
    batch.check_arguments(args)
    entries = select(args.tasks, args.quick and not args.report_only)
    earlier = None if args.against is None else _read(args.against)
    crashes = 0 if args.report_only else _run_missing(entries, earlier, args)
    trials = [trial for trial in _read(args.output) if trial.entry in entries]
    if not trials:
        raise ValueError(f"{args.output} holds no runs of {' '.join(args.tasks)}.")
    if args.pack:
        write_pack(args.pack, [Run(trial.job, trial.result) for trial in trials])
    _report(trials, earlier, args)
    batch.exit_if_crashed(crashes)


def parse_setting(word: str) -> tuple[str, Any]:
    """`NAME=VALUE`, where the value is a YAML scalar or list."""
    name, equals, text = word.partition("=")
    if not (name and equals and text.strip()):
        raise ValueError(f"--set takes NAME=VALUE, not {word!r}. Name the tasks before --set.")
    try:
        # The round trip refuses what a run's record could not hold, such as a date.
        return name, _with_numbers(json.loads(json.dumps(yaml.safe_load(text), allow_nan=False)))
    except (yaml.YAMLError, TypeError, ValueError):
        raise ValueError(
            f"Cannot read the value in --set {word}. Write a number, true, false, null, a word, "
            "or a list such as [64, 64]."
        ) from None


def _with_numbers(value: Any) -> Any:
    """YAML takes 1e-3 for text, as it has no decimal point."""
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    if isinstance(value, str) and value[-1:].isdigit():
        with suppress(ValueError):
            return float(value)
    return value


def _run_missing(
    entries: Sequence[Entry], earlier: Sequence[Trial] | None, args: argparse.Namespace
) -> int:
    request = Request(dict(map(parse_setting, args.set)), args.quick, args.tuning, args.repeats)
    jobs, skipped = plan(entries, request)
    if not jobs:
        raise ValueError(" ".join(["None of these tasks is installed.", *skipped]))
    for sentence in skipped:
        print(sentence)
    if earlier is not None:
        _require_shared_runs(jobs, earlier, args.against)
    store = RunStore(args.output)
    with store.claimed(jobs):
        _refuse_to_mix(store, jobs, args.redo)
        return batch.work(jobs, store, args, lambda x: report.describe(*trials_of([x])), args.redo)


def _require_shared_runs(jobs: Sequence[Job], earlier: Sequence[Trial], path: Path) -> None:
    if not {protocol_of(job) for job in jobs} & {protocol_of(trial.job) for trial in earlier}:
        raise ValueError(
            f"{path} ({earlier[0].job.algorithm.origin}) has none of these runs to pair with. "
            "Give the same tasks, and --quick and --tuning as they were given there."
        )


def _refuse_to_mix(store: RunStore, jobs: Sequence[Job], redo: bool) -> None:
    asked = jobs[0].algorithm.origin
    replaced = {job.task.env.id for job in jobs} if redo else set()
    for saved in store.load():
        origin = saved.job.algorithm.origin
        if origin != asked and saved.job.task.env.id not in replaced:
            raise ValueError(
                f"{store.folder} holds other runs ({origin}) than these ({asked}). "
                "Choose another folder with -o."
            )


def _read(path: Path) -> list[Trial]:
    trials = trials_of(read_pack(path) if path.is_file() else RunStore(path).load())
    if not trials:
        raise ValueError(f"{path} holds no finished runs of the benchmark.")
    return trials


def _report(
    trials: Sequence[Trial], earlier: Sequence[Trial] | None, args: argparse.Namespace
) -> None:
    sections = report.sections(trials)
    if earlier is not None:
        _require_shared_runs([trial.job for trial in trials], earlier, args.against)
        title = f"Against {args.against} ({earlier[0].job.algorithm.origin}), with 95% intervals"
        sections[title] = report.difference_table(pair_up(trials, earlier))
    heading = f"Benchmark: {trials[0].job.algorithm.origin}"
    print(f"\n{heading}")
    lines = [f"# {heading}"]
    for title, table in sections.items():
        print(f"\n{title}\n{table.text()}")
        lines += ["", f"## {title}", "", *table.markdown_lines()]
    if args.output.is_dir():
        (args.output / "summary.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
        report.curve_table(trials).write_csv(args.output / "curves.csv")
