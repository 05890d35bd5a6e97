"""Running jobs on this machine's cores or on a Dask cluster. Both yield runs as they end."""

import logging
import multiprocessing
import os
import re
import signal
import threading
import warnings
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from protorefine.agents.baselines.catalogue import RLTOOLS
from protorefine.commands import command_line, install_command
from protorefine.experiments.compare.jobs import CONTROLLER, Job, Result, Run
from protorefine.experiments.compare.protocol import run_job

CONNECT_SECONDS = 10


def run_locally(jobs: Sequence[Job], processes: int) -> Generator[Run, None, None]:
    """A process that dies costs only its own run, and closing the generator ends them all."""
    waiting = list(jobs)[::-1]
    # A death breaks a whole executor, so each has one process. It lasts, to import only once.
    pools = [_new_pool() for _ in range(min(processes, len(jobs)))]
    running: dict[Future, tuple[int, Job]] = {}

    def begin(slot: int, previous: Job | None = None) -> None:
        if previous is not None and not _may_share_a_process(previous, waiting[-1]):
            pools[slot].shutdown(kill_workers=True)
            pools[slot] = _new_pool()
        try:
            future = pools[slot].submit(run_job, waiting[-1])
        except BrokenProcessPool:
            pools[slot] = _new_pool()
            future = pools[slot].submit(run_job, waiting[-1])
        running[future] = slot, waiting.pop()

    try:
        for slot in range(len(pools)):
            begin(slot)
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            slot, job = running.pop(future)
            yield Run(job, _local_outcome(future))
            if waiting:
                begin(slot, job)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _may_share_a_process(first: Job, second: Job) -> bool:
    """RLtools refuses to load its MKL beside torch's, so its runs are kept from all others."""
    return (first.algorithm.family == RLTOOLS) == (second.algorithm.family == RLTOOLS)


def _new_pool() -> ProcessPoolExecutor:
    # loky renews a process between jobs if it has grown, as it does by importing torch.
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", module="loky")
    # Not forked: a child of a process that has used threads or torch can hang.
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context=context, initializer=_obey_parent)


def _local_outcome(future: Future) -> Result:
    try:
        return future.result()
    except BrokenProcessPool as error:
        code = re.search(r"\((-?\d+)\)}", str(error))  # loky gives it only so: {SIGKILL(-9)}
        return Result(error=f"Its process died, with code {code[1] if code else 'unknown'}.")


def _obey_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def connect(address: str) -> Any:
    """A client of the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(f"--cluster needs Dask: {install_command('cluster')}") from error
    # It logs pages of tracebacks on losing the scheduler, which `_cluster_outcome` sums up.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        scheduler = command_line("dask", "scheduler", "--host", "127.0.0.1")
        raise ValueError(
            f"No Dask scheduler answers at {address!r}: {error}. Start one with `{scheduler}` "
            "and give the address that it prints."
        ) from error


def run_on_cluster(jobs: Sequence[Job], client: Any) -> Generator[Run, None, None]:
    """Jobs and results travel as messages. The scheduler gives a lost worker's jobs to another."""
    from distributed import KilledWorker, as_completed

    for module in _local_modules(jobs):
        try:
            client.upload_file(str(module))
        except ImportError as error:
            raise ValueError(f"The cluster cannot import {module}: {error}. Install it.") from error
    futures = {client.submit(_run_apart, job, pure=False): job for job in jobs}
    suspects = []
    for future in as_completed(futures, loop=client.loop):
        job = futures.pop(future)
        if future.status == "error" and isinstance(future.exception(), KilledWorker):
            suspects.append(job)
        else:
            yield Run(job, _cluster_outcome(future))
    # Dask blames every job that a dying worker held. Alone, only the one that kills it fails.
    for job in suspects:
        yield Run(job, _cluster_outcome(client.submit(_run_apart, job, pure=False)))


def _run_apart(job: Job) -> Result | None:
    """Run in a child of the worker, whose own clock also counts Dask's threads and other tasks."""
    # Dask's workers are daemons, which may have no children lest they leave orphans.
    # Ours end with their parent.
    multiprocessing.current_process().daemon = False
    with closing(run_locally([job], 1)) as runs:
        return next(runs).result


def _cluster_outcome(future: Any) -> Result:
    try:
        return future.result()
    except Exception as error:
        if future.status == "error":
            return Result(error=f"{type(error).__name__}: {error}")
        raise ConnectionError("The cluster was lost. Give the same command to continue.") from error
    finally:
        future.release()  # or Dask would compute it again on losing the worker that holds it


def _local_modules(jobs: Iterable[Job]) -> list[Path]:
    """The one-file modules in the current folder that hold environments or controllers."""
    names = set()
    for job in jobs:
        recipe = job.task.env
        names |= {*recipe.packages, recipe.id.rpartition(":")[0]}
        names |= {str(wrapper).rpartition(".")[0] for wrapper in recipe.wrappers}
        if job.algorithm.family == CONTROLLER:
            names.add(job.algorithm.settings["function"].partition(":")[0])
    files = (Path(f"{name}.py") for name in sorted(names) if name.isidentifier())
    return [file for file in files if file.is_file()]
