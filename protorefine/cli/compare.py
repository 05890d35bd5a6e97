"""Compare the agent with tuned Stable-Baselines3, your own controller, and its controls."""

import argparse
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from protorefine.cli import batch, options
from protorefine.cli.summary import print_rows
from protorefine.commands import command_line
from protorefine.experiments.compare.jobs import BASELINES, Algorithm, Job, Run, Task
from protorefine.experiments.compare.plan import NAMES, VARIANTS, Choice, make_task, pair_up
from protorefine.experiments.compare.store import RunStore

MAX_SEED = 2**32 - 1  # NumPy's global generator, which SB3 seeds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env_arguments(parser, required=False)
    parser.add_argument(
        "-o",
        "--output",
        type=options.user_path,
        default="results",
        help="the folder (default: results)",
    )
    count = options.at_least(1)
    _add_runs(parser.add_argument_group("what to run", conflict_handler="resolve"), count)
    _add_scoring(parser.add_argument_group("scoring"), count)
    _add_work(parser.add_argument_group("how to run"))


def _add_runs(group: Any, count: Any) -> None:
    # In place of the other commands' --env, which takes one id.
    group.add_argument("--env", nargs="+", action="extend", metavar="ID", help="Gymnasium ids")
    group.add_argument(
        "--algos",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"protorefine; {', '.join(BASELINES)}; zoo, for all that the RL Zoo tunes for the "
        "task; random; your own controller as module:function; or a control: tabular, prototypes, "
        "krylov, fourier, rbf, no-metric, no-masks. Change settings as in "
        "dqn:gamma=0.9,batch_size=64 (default: protorefine ppo)",
    )
    options.add_key_values(
        group, "-params", "--hyperparams", help="settings for protorefine and all its controls"
    )
    group.add_argument(
        "-n",
        "--n-timesteps",
        nargs="+",
        type=count,
        default=[20_000],
        metavar="STEPS",
        help="per run: one for all environments, or one each (default: 20000)",
    )
    group.add_argument("--seeds", type=count, default=5, help="how many (default: 5)")
    group.add_argument("--seed", type=options.at_least(0), default=0, help="the first (default: 0)")
    stop = group.add_mutually_exclusive_group()
    stop.add_argument(
        "--stop-at-target", action="store_true", help="end each run once it meets the target"
    )
    stop.add_argument(
        "--stop-when-held",
        action="store_true",
        help="end each run once it has met the target at three checkpoints in a row",
    )
    group.add_argument(
        "--max-cpu",
        type=count,
        metavar="SECONDS",
        help="end each run at the first checkpoint by which it has used this much CPU",
    )


def _add_scoring(group: Any, count: Any) -> None:
    group.add_argument(
        "--target",
        nargs="+",
        type=float,
        metavar="RETURN",
        help="one for all environments, or one each (default: the task's usual threshold)",
    )
    group.add_argument(
        "--eval-episodes", type=count, default=20, help="at each checkpoint (default: 20)"
    )
    group.add_argument(
        "--final-episodes", type=count, default=100, help="for the final policy (default: 100)"
    )
    options.add_step_cap(group)


def _add_work(group: Any) -> None:
    batch.add_arguments(group)
    for flag, meaning in {
        "--skip-impossible": "leave out pairs that cannot run, instead of refusing to start",
        "--redo": "first discard the saved runs of these algorithms on these environments",
        "--report-only": "run nothing; write the reports from the saved runs",
        "--pack": "afterwards move the completed runs into one file, runs.jsonl",
    }.items():
        group.add_argument(flag, action="store_true", help=meaning)


def run(args: argparse.Namespace) -> None:
    batch.check_arguments(args)
    store = RunStore(args.output)
    if args.report_only:
        _saved_runs(store)  # a folder that holds no comparison is left as it is
    jobs = [] if args.report_only else _plan(args)
    with store.claimed(jobs):
        crashes = batch.work(jobs, store, args, _describe, args.redo) if jobs else 0
        _report(store)
        if args.pack:
            store.pack()
    batch.exit_if_crashed(crashes)


def _plan(args: argparse.Namespace) -> list[Job]:
    if not args.env:
        raise ValueError("Name at least one environment with --env, or give --report-only.")
    budgets = _per_env(args.env, args.n_timesteps, "-n")
    labels = args.algos or ["protorefine", "ppo"]
    choices = {choice.label: choice for choice in (_choice(x, args.hyperparams) for x in labels)}
    pairs, impossible = pair_up(_tasks(args), list(choices.values()))
    if impossible and not (args.skip_impossible and pairs):
        remedy = ["To run the other pairs, add --skip-impossible."] if pairs else []
        raise ValueError(" ".join([*impossible, *remedy]))
    seeds = range(args.seed, args.seed + args.seeds)
    if len(pairs) * args.seeds > batch.MAX_RUNS or seeds[-1] > MAX_SEED:
        raise ValueError(
            f"Seeds {seeds[0]} to {seeds[-1]} are too many or too high: one command takes up to "
            f"{batch.MAX_RUNS:,} runs, with seeds up to {MAX_SEED}."
        )
    for sentence in impossible:
        print(f"Skipped: {sentence}")

    def job(task: Task, algorithm: Algorithm, seed: int) -> Job:
        if not algorithm.learns:  # its score serves any budget
            return Job(task, algorithm, seed, 0, False)
        stops = args.stop_at_target, args.stop_when_held, args.max_cpu
        return Job(task, algorithm, seed, budgets[task.env.id], *stops)

    # Seed by seed, so that an interrupted comparison has some runs of every pair.
    return [job(task, algorithm, seed) for seed in seeds for task, algorithm in pairs]


def _tasks(args: argparse.Namespace) -> list[Task]:
    if not all(map(math.isfinite, args.target or ())):
        raise ValueError(f"--target needs finite numbers, not {args.target}.")
    return [
        make_task(
            replace(options.env_recipe(args), id=env),
            target=target,
            episodes=args.eval_episodes,
            final_episodes=args.final_episodes,
            max_episode_steps=args.max_episode_steps,
        )
        for env, target in _per_env(args.env, args.target or [None], "--target").items()
    ]


def _per_env(envs: Sequence[str], values: Sequence[Any], flag: str) -> dict[str, Any]:
    if len(set(envs)) < len(envs):
        raise ValueError(f"--env names an environment twice: {' '.join(envs)}.")
    if len(values) not in (1, len(envs)):
        raise ValueError(f"{flag} needs one value, or one per environment, not {len(values)}.")
    return dict(zip(envs, itertools.cycle(values)))


def _choice(label: str, our_settings: dict[str, Any]) -> Choice:
    """Read `name`, `name:setting=value,setting=value` or `module:function`."""
    name, colon, text = label.partition(":")
    if name.lower() not in NAMES and all(part.isidentifier() for part in text.split(".")):
        return Choice(label, label, {})
    overrides = {}
    for item in _split_outside_brackets(text) if colon else ():
        setting, equals, value = item.partition("=")
        if not (equals and setting.strip().isidentifier()):
            raise ValueError(f"Cannot read the algorithm {label!r}; write name:setting=value,...")
        overrides[setting.strip()] = options.parse_value(value)
    name = name.lower()
    # A control keeps the setting that defines it.
    shared = our_settings | VARIANTS[name] if name in VARIANTS else {}
    return Choice(name + colon + text, name, shared | overrides)


def _split_outside_brackets(text: str) -> list[str]:
    items: list[str] = []
    for piece in text.split(","):
        if items and len(re.findall(r"[(\[{]", items[-1])) > len(re.findall(r"[)\]}]", items[-1])):
            items[-1] += f",{piece}"
        else:
            items.append(piece)
    return items


def _describe(ended: Run) -> str:
    from protorefine.experiments.compare.tables import describe_run  # imports SciPy

    return describe_run(ended)


def _saved_runs(store: RunStore) -> list[Run]:
    runs = store.load()
    if not runs:
        raise ValueError(f"{store.folder} holds no runs. Give the folder of a comparison with -o.")
    return runs


def _report(store: RunStore) -> None:
    from protorefine.experiments.compare.report import console_summary, write_reports
    from protorefine.experiments.compare.statistics import by_task

    runs = _saved_runs(store)
    for saved in runs:
        store.write_curves(saved)
    tasks = by_task(runs)
    write_reports(tasks, store.folder)
    print(console_summary(tasks))
    curves = command_line("tensorboard", "--logdir", store.folder / "tensorboard")
    print_rows({"Report": store.folder / "report.html", "TensorBoard": curves})
