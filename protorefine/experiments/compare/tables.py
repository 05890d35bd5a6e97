"""A comparison's tables and sentences, which all its reports share."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from protorefine.experiments.compare.holding import Goal, hold_status
from protorefine.experiments.compare.jobs import Job, Run
from protorefine.experiments.compare.statistics import (
    SEEDS_TO_RANK,
    Cost,
    Estimate,
    Series,
    best_baseline,
    cost_to_target,
    interquartile_mean,
    probability_of_improvement,
)
from protorefine.experiments.table import NOTHING, Table

RUN_NAMES = ("env", "algorithm", "seed")
MEETING = ("Met target", "Steps to target (range)", "CPU s to target")
HOLDING = ("Held", "Steps to hold (range)", "CPU s to hold")
ENDING = ("Final return [95%]", "Stays solved", "Total CPU s per run", "Notes")
NOT_MEASURED = "not measured"


def describe_task(rivals: Sequence[Series]) -> str:
    task = rivals[0].job.task
    parts = ["No target." if task.target is None else f"Target {task.target:g}."]
    if task.exact:
        parts.append(f"Scored by the exact expected return over {task.max_episode_steps} steps.")
    else:
        parts.append(
            f"Scored on {task.episodes} fixed episodes, and the final policy on "
            f"{task.final_episodes} fresh ones."
        )
    if task.env.kwargs:
        parts.append(f"Arguments: {dict(task.env.kwargs)}.")
    if task.env.wrappers:
        parts.append(f"Wrappers: {', '.join(map(str, task.env.wrappers))}.")
    if spent := sum(series.spent("cpu_seconds").sum() for series in rivals):
        parts.append(f"Training took {_three_digits(spent)} CPU s in all.")
    few = [f"{one.label} has {len(one.results)}" for one in rivals if one.has_few_seeds]
    if few and len(rivals) > 1:
        parts.append(f"Too few seeds to rank: {', '.join(few)}; use {SEEDS_TO_RANK} or more.")
    return " ".join(parts)


def describe_run(run: Run) -> str:
    """One line on a run that has ended."""
    result, target = run.result, run.job.task.target
    assert result is not None
    if result.error is not None:
        return f"{run.job}: crashed: {result.error.strip().splitlines()[-1]}"
    final = f"final return {np.mean(result.final_returns):.5g}"
    if not run.job.algorithm.learns:
        return f"{run.job}: {final}"
    met = cost_to_target(result, target, "steps", "meet")
    held = cost_to_target(result, target, "steps", "hold")
    outcome = f"target at step {met:,}, " if math.isfinite(met) else "target missed, "
    if math.isfinite(held):
        outcome += f"held from step {held:,}, "
    elif math.isfinite(met):
        outcome += f"hold {hold_status(run.job, result)}, "
    cpu = f"{_three_digits(result.cpu_seconds[-1])} CPU s in all"
    return f"{run.job}: {'' if target is None else outcome}{final}, {cpu}"


def summary_table(rivals: Sequence[Series]) -> Table:
    header = ["Algorithm", "Settings", "Budget", *MEETING, *HOLDING, *ENDING]
    table = Table(header, [_summary_row(series) for series in rivals])
    if rivals[0].job.task.target is None:
        table = table.without(*MEETING, *HOLDING, "Stays solved")
    return table if any(map(_notes, rivals)) else table.without("Notes")


def _summary_row(series: Series) -> list[str]:
    job = series.job
    completed = series.finals[np.isfinite(series.finals)]
    final = _interval(interquartile_mean(completed) if len(completed) else None, "{:.4g}")
    spent = series.spent("cpu_seconds")
    cpu = _three_digits(float(np.median(spent))) if spent.any() else NOTHING
    row = [series.label, job.algorithm.origin, _budget(job)]
    row += [*_reaching(series, "meet"), *_reaching(series, "hold")]
    return [*row, final, _stays_solved(series), cpu, _notes(series)]


def _budget(job: Job) -> str:
    if not job.algorithm.learns:
        return NOTHING
    ends = [f"{job.steps:,}"]
    if job.task.target is not None and (job.stop_at_target or job.stop_when_held):
        ends.insert(0, "target" if job.stop_at_target else "hold")
    if job.max_cpu_seconds is not None:
        ends.append(f"{job.max_cpu_seconds:g} CPU s")
    return " or ".join(ends)


def _reaching(series: Series, goal: Goal) -> list[str]:
    """The cells under MEETING or HOLDING."""
    if not series.results or (goal == "hold" and not series.learns):
        return [NOTHING] * 3
    if not series.measured(goal):
        return [NOT_MEASURED, NOTHING, NOTHING]
    count = f"{np.isfinite(series.costs('steps', goal)).sum()} of {len(series.results)}"
    if not series.learns:
        return [count, NOTHING, NOTHING]
    return [count, _steps_with_range(series, goal), _cost(series, "cpu_seconds", goal)]


def _stays_solved(series: Series) -> str:
    target = series.job.task.target
    if target is None or not series.results:
        return NOTHING
    return f"{(series.finals >= target).sum()} of {len(series.results)}"


def _notes(series: Series) -> str:
    crashed = sum(result.error is not None for result in series.results)
    notes = [f"{crashed} crashed"] if crashed else []
    if unfinished := len(series.runs) - len(series.results):
        notes.append(f"{unfinished} unfinished")
    if series.learns and (unconfirmed := series.holds.count("unconfirmed")):
        notes.append(f"{unconfirmed} ended too soon to confirm a hold")
    if any(result.capped for result in series.results):
        notes.append(f"episodes cut at {series.job.task.max_episode_steps:,} steps")
    machines = [result.machine for result in series.results if result.machine]
    if any(machine != machines[0] for machine in machines):
        notes.append("mixed processors or versions")
    return ", ".join(notes)


def headline_table(tasks: Mapping[str, Sequence[Series]], goal: Goal) -> Table:
    """Our agent, or the control that stands first, against the best baseline of each task."""
    steps = "Steps to target" if goal == "meet" else "Steps to hold"
    header = ["Task", "Algorithm", steps, "CPU s", "Stays solved"]
    header += ["Best SB3: steps", "Best SB3: CPU s", "Steps, SB3 / ours", "CPU, SB3 / ours"]
    costs: list[Cost] = ["steps", "cpu_seconds"]
    rows = []
    for env, rivals in tasks.items():
        ours = rivals[0]
        if ours.is_ours and ours.job.task.target is not None and ours.results:
            row = [env, ours.label, *(_cost(ours, cost, goal) for cost in costs)]
            bests = {cost: best_baseline(rivals, cost, goal) for cost in costs}
            row += [_stays_solved(ours), *(_best(bests[cost], cost, goal) for cost in costs)]
            row += [_ratio(ours, bests[cost], cost, goal) for cost in costs]
            ranked = [best for best in bests.values() if best is not None]
            rows.append([*row, _seed_note([ours, *ranked] if ranked else [])])
    return _with_notes(header, rows)


def improvement_table(tasks: Mapping[str, Sequence[Series]]) -> Table:
    """The chance that a run of each task's first algorithm beats a run of another."""
    pairs: dict[tuple[str, str], list[tuple[Series, Series]]] = {}
    for first, *others in tasks.values():
        for other in others:
            if first.results and other.results:
                pairs.setdefault((first.label, other.label), []).append((first, other))
    rows = []
    for labels, matches in pairs.items():
        rows += [[*labels, match[0].job.task.env.id, *_chances([match])] for match in matches]
        if len(matches) > 1:
            rows.append([*labels, f"mean of these {len(matches)}", *_chances(matches)])
    header = ["Algorithm", "Against", "Task", "Fewer steps to target", "Fewer steps to hold"]
    return _with_notes([*header, "Higher final return"], rows)


def _chances(matches: Sequence[tuple[Series, Series]]) -> list[str]:
    """A row's three probabilities and its note."""
    races = [(x, y) for x, y in matches if x.job.task.target is not None and x.learns and y.learns]

    def by_steps(goal: Goal) -> str:
        if not all(series.measured(goal) for race in races for series in race):
            return NOT_MEASURED
        return _chance([(-x.costs("steps", goal), -y.costs("steps", goal)) for x, y in races])

    finals = _chance([(x.finals, y.finals) for x, y in matches])
    note = _seed_note([series for match in matches for series in match])
    return [by_steps("meet"), by_steps("hold"), finals, note]


def _chance(scores: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    return _interval(probability_of_improvement(scores) if scores else None, "{:.2f}")


def _seed_note(ranked: Sequence[Series]) -> str:
    return "too few seeds to rank" if any(series.has_few_seeds for series in ranked) else ""


def _with_notes(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Each row ends in a note, whose column is left out if all are empty."""
    table = Table([*header, "Notes"], rows)
    return table if any(row[-1] for row in rows) else table.without("Notes")


def machine_table(tasks: Mapping[str, Sequence[Series]]) -> Table:
    counts: Counter[tuple[str, str]] = Counter()
    for result in (r for rivals in tasks.values() for series in rivals for r in series.results):
        if result.machine:
            versions = (f"{name} {text}" for name, text in result.machine.items() if name != "cpu")
            counts[result.machine.get("cpu", NOTHING), ", ".join(versions)] += 1
    rows = [[*machine, str(count)] for machine, count in counts.items()]
    return Table(["Processor", "Software", "Runs"], rows)


def run_table(runs: Sequence[Run]) -> Table:
    header = [*RUN_NAMES, "status", "steps_to_target", "cpu_seconds_to_target", "final_return"]
    header += ["hold", "steps_to_hold", "cpu_seconds_to_hold", "total_steps", "total_cpu_seconds"]
    return Table(header, [[*_names(run), *_outcome(run)] for run in runs])


def curve_table(runs: Sequence[Run]) -> Table:
    rows = []
    for run in runs:
        if (result := run.result) is not None:
            curves = result.steps, result.cpu_seconds, result.returns, result.training_returns
            rows += [[*_names(run), *point] for point in zip(*curves, strict=True)]
    return Table([*RUN_NAMES, "steps", "cpu_seconds", "return", "training_return"], rows)


def _names(run: Run) -> tuple[str, str, int]:
    return run.job.task.env.id, run.job.algorithm.label, run.job.seed


def _outcome(run: Run) -> list[str | float | None]:
    result, target, learns = run.result, run.job.task.target, run.job.algorithm.learns
    if result is None:
        return ["unfinished", *[None] * 8]

    def costs(goal: Goal) -> list[float | None]:
        both = (cost_to_target(result, target, cost, goal) for cost in get_args(Cost))
        return [cost if learns and math.isfinite(cost) else None for cost in both]

    final = float(np.mean(result.final_returns)) if run.completed else None
    status = "completed" if run.completed else "crashed"
    hold = hold_status(run.job, result) if learns and target is not None else None
    totals = max(result.steps, default=None), max(result.cpu_seconds, default=None)
    return [status, *costs("meet"), final, hold, *costs("hold"), *totals]


def _best(best: Series | None, cost: Cost, goal: Goal) -> str:
    return NOTHING if best is None else f"{best.label} {_cost(best, cost, goal)}"


def _ratio(ours: Series, best: Series | None, cost: Cost, goal: Goal) -> str:
    """The best baseline's cost over ours; a lower bound if no baseline reached the goal."""
    own = ours.median_cost(cost, goal)
    if best is None or not best.measured(goal) or not 0 < own < math.inf:
        return NOTHING
    missed = math.isinf(best.median_cost(cost, goal))
    ratio = (best.least_median_cost if missed else best.median_cost)(cost, goal) / own
    processors = {one.machine.get("cpu") for one in ours.results + best.results if one.machine}
    doubt = " (different processors)" if cost == "cpu_seconds" and len(processors) > 1 else ""
    return f"{'over ' if missed else ''}{_three_digits(ratio)}x{doubt}"


def _cost(series: Series, cost: Cost, goal: Goal) -> str:
    """The median, or if that is a miss, what the misses spent."""
    if not series.measured(goal):
        return NOT_MEASURED
    written = "{:,.0f}".format if cost == "steps" else _three_digits
    if math.isfinite(median := series.median_cost(cost, goal)):
        return written(median)
    spent = float(np.median(series.spent(cost)[np.isinf(series.costs(cost, goal))]))
    return f"missed in {written(spent)}" if spent else "crashed"


def _steps_with_range(series: Series, goal: Goal) -> str:
    steps, median = series.costs("steps", goal), _cost(series, "steps", goal)
    if len(steps) == 1 or not np.isfinite(steps.min()):
        return median
    most = f"{steps.max():,.0f}" if np.isfinite(steps.max()) else "missed"
    return f"{median} ({steps.min():,.0f} to {most})"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _interval(estimate: Estimate | None, form: str) -> str:
    if estimate is None:
        return NOTHING
    value, low, high = (f"{x:,.0f}" if abs(x) >= 1000 else form.format(x) for x in estimate)
    return value if math.isnan(estimate.low) else f"{value} [{low}, {high}]"
