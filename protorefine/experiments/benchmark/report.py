"""The benchmark's tables."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from protorefine.experiments.benchmark.scores import Pair, Trial, margin, mean_over_tasks
from protorefine.experiments.benchmark.tasks import GROUPS, Entry
from protorefine.experiments.compare.holding import first_check
from protorefine.experiments.table import Table

Item = TypeVar("Item")
Sections = dict[str, Table]
# The steps at which cost ratios are shown, where the runs were checked there.
SHOWN_BUDGETS = (1000, 3000, 30_000)


def describe(trial: Trial) -> str:
    """One line on a run that has ended."""
    name, result = f"{trial.entry.name} {trial.job.seed}", trial.result
    if result.error is not None:
        return f"{name}: crashed: {result.error.strip().splitlines()[-1]}"
    if trial.job.task.target is None:
        outcome = f"cost ratio {trial.ratios[-1]:.2f} (linear {trial.linear.ratios[-1]:.2f})"
    else:
        outcome = f"return {_number(result.returns[-1])}"
    cost = f"{result.model_kinds[-1]}, {trial.cpu_seconds:.1f} CPU s"
    return f"{name}: score {trial.score:.3f}, {outcome} at step {result.steps[-1]:,}, {cost}"


def sections(trials: Sequence[Trial]) -> Sections:
    tasks = _grouped(trials, lambda trial: trial.entry)
    crashed = [[describe(trial)] for trial in trials if trial.result.error is not None]
    tables = {
        "Cost over the reference's": _ratio_table([x for x in tasks if x[0].entry.target is None]),
        "Steps to hold a target": _hold_table([x for x in tasks if x[0].entry.target is not None]),
        "Crashes": Table(["Run"], crashed),
        "Scores": _score_table(tasks),
    }
    return {title: table for title, table in tables.items() if table.rows}


def difference_table(pairs: Sequence[Pair]) -> Table:
    """New less old, by task, by group and overall."""
    tasks = _grouped(pairs, lambda pair: pair.new.entry)
    parts: dict[str, list[Sequence[Pair]]] = {task[0].new.entry.name: [task] for task in tasks}
    parts |= _by_group(tasks, lambda pair: pair.new.entry)
    header = [
        "Task",
        "Pairs",
        "Identical",
        "Old score",
        "Change",
        "Linear: change",
        "CPU, new / old",
    ]
    return Table(header, [[name, *_differences(part)] for name, part in parts.items()])


def curve_table(trials: Iterable[Trial]) -> Table:
    """Every check of every run."""
    header = ["task", "seed", "steps", "cpu_seconds", "return", "linear_return", "model"]
    rows = []
    for trial in trials:
        result = trial.result
        curves = result.cpu_seconds, result.returns, result.linear_returns, result.model_kinds
        checks = zip(result.steps, *curves, strict=True)
        rows += [[trial.entry.name, trial.job.seed, *check, result.yardstick] for check in checks]
    return Table([*header, "reference_or_random_return"], rows)


def _ratio_table(tasks: Sequence[Sequence[Trial]]) -> Table:
    budgets = [x for x in SHOWN_BUDGETS if any(x in task[0].study.checks for task in tasks)]

    def ratios(runs: Sequence[Trial], budget: int) -> str | None:
        if budget not in (checks := runs[0].study.checks):
            return None
        found = [run.ratios[checks.index(budget)] for run in runs]
        return f"{np.median(found):.2f} ({max(found):.2f})"

    rows = [
        [
            runs[0].entry.name,
            len(runs),
            *(ratios(runs, budget) for budget in budgets),
            ratios([run.linear for run in runs], runs[0].study.checks[-1]),
            *_ending(runs),
        ]
        for runs in tasks
    ]
    shown = (f"At {budget:,}: median (worst)" for budget in budgets)
    return Table(["Task", "Runs", *shown, "Linear, at the end", *_ENDING], rows)


def _hold_table(tasks: Sequence[Sequence[Trial]]) -> Table:
    def costs(run: Trial) -> tuple[float, float]:
        result = run.result
        check = first_check(result, run.job.task.target, "hold")
        return (
            (math.inf,) * 2 if check is None else (result.steps[check], result.cpu_seconds[check])
        )

    def row(runs: Sequence[Trial]) -> list[object]:
        ours = np.array([costs(run) for run in runs])
        steps, seconds = np.median(ours, axis=0)
        linear = np.median([costs(run.linear)[0] for run in runs])
        last = [run.returns[-1] for run in runs]
        return [
            runs[0].entry.name,
            _number(runs[0].job.task.target or 0),
            f"{np.isfinite(ours[:, 0]).sum()} of {len(runs)}",
            *map(_number, (steps, seconds, linear)),
            f"{_number(np.median(last))} ({_number(min(last))})",
            *_ending(runs),
        ]

    header = ["Task", "Target", "Held", "Steps", "CPU s", "Linear: steps", "Last return (worst)"]
    return Table([*header, *_ENDING], [row(runs) for runs in tasks])


_ENDING = "Lapses", "Model", "Whole run: CPU s", "Score"


def _ending(runs: Sequence[Trial]) -> list[object]:
    lapses = [lapse for run in runs for lapse in run.lapses]
    kinds = sorted({kind for run in runs for kind in run.result.model_kinds[-1:] if kind})
    return [
        f"{sum(lapses)} of {len(lapses)}" if lapses else None,
        ", ".join(kinds) or None,
        _number(np.median([run.cpu_seconds for run in runs])),
        f"{np.mean([run.score for run in runs]):.3f}",
    ]


def _score_table(tasks: Sequence[Sequence[Trial]]) -> Table:
    rows = [
        [
            name,
            len(part),
            sum(map(len, part)),
            f"{mean_over_tasks([[run.score for run in runs] for runs in part]):.3f}",
            f"{mean_over_tasks([[run.linear.score for run in runs] for runs in part]):.3f}",
            _number(sum(run.cpu_seconds for runs in part for run in runs)),
        ]
        for name, part in _by_group(tasks, lambda trial: trial.entry).items()
    ]
    return Table(["Group", "Tasks", "Runs", "Score", "Linear: score", "CPU s"], rows)


def _differences(tasks: Sequence[Sequence[Pair]]) -> list[object]:
    def change(score: Callable[[Trial], float]) -> str:
        changes = [[score(pair.new) - score(pair.old) for pair in task] for task in tasks]
        mean, half = mean_over_tasks(changes), margin(changes)
        return f"{mean:+.3f}" + ("" if math.isnan(half) else f" ± {half:.3f}")

    pairs = [pair for task in tasks for pair in task]
    new, old = np.sum([[trial.cpu_seconds for trial in pair] for pair in pairs], axis=0)
    return [
        len(pairs),
        sum(pair.identical for pair in pairs),
        f"{mean_over_tasks([[pair.old.score for pair in task] for task in tasks]):.3f}",
        change(lambda trial: trial.score),
        change(lambda trial: trial.linear.score),
        f"{new / old:.2f}" if old else None,
    ]


def _grouped(items: Iterable[Item], entry: Callable[[Item], Entry]) -> list[list[Item]]:
    tasks: dict[str, list[Item]] = {}
    for item in items:
        tasks.setdefault(entry(item).name, []).append(item)
    return list(tasks.values())


def _by_group(
    tasks: Sequence[Sequence[Item]], entry: Callable[[Item], Entry]
) -> dict[str, list[Sequence[Item]]]:
    groups = {name: [task for task in tasks if entry(task[0]).group == name] for name in GROUPS}
    return {name: part for name, part in (groups | {"overall": list(tasks)}).items() if part}


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "missed"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
