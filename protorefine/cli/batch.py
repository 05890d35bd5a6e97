"""Running the jobs that a folder lacks, for `compare` and `benchmark`."""

import argparse
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import loky

from protorefine.cli import options
from protorefine.experiments.compare import workers
from protorefine.experiments.compare.jobs import Job, Run
from protorefine.experiments.compare.store import RunStore

SOME_RUNS_CRASHED = 1
MAX_RUNS = 10_000


def add_arguments(group: Any) -> None:
    where, count = group.add_mutually_exclusive_group(), options.at_least(1)
    where.add_argument("-j", "--jobs", type=count, help="runs at a time (default: one per core)")
    where.add_argument("--cluster", metavar="ADDRESS", help="run on this Dask scheduler's workers")


def check_arguments(args: argparse.Namespace) -> None:
    if args.cluster == "":  # an unset shell variable must not move the work to this machine
        raise ValueError("--cluster needs an address, as printed by `dask scheduler`.")


def work(
    jobs: Sequence[Job],
    store: RunStore,
    args: argparse.Namespace,
    describe: Callable[[Run], str],
    redo: bool,
) -> int:
    """Run the jobs that the folder lacks, and return how many crashed."""
    with ExitStack() as stack:
        client = stack.enter_context(workers.connect(args.cluster)) if args.cluster else None
        waiting = store.admit(jobs, redo)
        if client is None:
            processes = args.jobs or loky.cpu_count()  # which respects a container's quota
            runs, where = workers.run_locally(waiting, processes), f"up to {processes} at a time"
        else:
            runs = workers.run_on_cluster(waiting, client)
            where = f"on the cluster, which has {len(client.nthreads())} workers now"
        saved = f"{len(jobs) - len(waiting)} of {len(jobs)} runs are saved"
        print(f"{saved}; {len(waiting)} to run, {where}." if waiting else f"{saved}.", flush=True)
        return _follow(runs, len(waiting), store, describe)


def exit_if_crashed(crashes: int) -> None:
    if crashes:
        print(f"{crashes} of the runs crashed: see the report. The same command tries them again.")
        raise SystemExit(SOME_RUNS_CRASHED)


def _follow(
    runs: Generator[Run, None, None], count: int, store: RunStore, describe: Callable[[Run], str]
) -> int:
    from rich import progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress(*columns, transient=True, disable=not sys.stdout.isatty())
    crashes = 0
    with closing(runs), bar:
        row = bar.add_task("", total=count)
        for number, ended in enumerate(runs, 1):
            store.save(ended)
            crashes += not ended.completed
            print(f"[{number}/{count}] {describe(ended)}", flush=True)
            bar.advance(row)
    return crashes
