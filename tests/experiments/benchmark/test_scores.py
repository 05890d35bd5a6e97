import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from protorefine.experiments.benchmark import report
from protorefine.experiments.benchmark.plan import Request, make_job, plan
from protorefine.experiments.benchmark.scores import cost_ratio, margin, pair_up, trials_of
from protorefine.experiments.benchmark.tasks import select
from protorefine.experiments.compare.holding import is_settled
from protorefine.experiments.compare.jobs import Result, Run, Study
from protorefine.experiments.environments import EnvRecipe


def result_of(checks, returns, linear=None, **fields):
    count = len(returns)
    curves = checks[:count], [1.0] * count, list(returns), [None] * count
    kinds = ["kernel"] * count
    return Result(*curves, linear_returns=list(linear or returns), model_kinds=kinds, **fields)


def trial(name, returns, yardstick, seed=0, quick=True, **fields):
    job = replace(make_job(*select([name]), Request({}, quick)), seed=seed)
    result = result_of(job.study.checks, returns, yardstick=yardstick, **fields)
    return trials_of([Run(job, result)])[0]


def test_a_cost_ratio_is_above_one_when_we_do_worse():
    assert [cost_ratio(-30, -10), cost_ratio(5, 10), cost_ratio(20, 10)] == [3, 2, 0.5]
    assert cost_ratio(-1, 10) == math.inf


def test_a_score_is_bounded_and_still_shows_a_change_far_from_the_reference():
    scores = [trial("process", [-ratio] * 4, -1).score for ratio in (0, 1, 4, 5, 1e12)]
    assert scores == pytest.approx([2, 1, 0.4, 1 / 3, 0], abs=1e-9)


def test_learning_sooner_scores_higher():
    assert trial("process", [-3, -1, -1, -1], -1).score == (0.5 + 3) / 4
    assert trial("process", [-3, -3, -1, -1], -1).score == (1 + 2) / 4


def test_an_early_hold_keeps_its_score_and_a_crash_loses_it():
    returns = [250, 500, 500, 500]  # from 25 for random actions to the target of 475
    held, crashed = trial("cartpole", returns, 25), trial("cartpole", returns, 25, error="Oh")
    checks = len(held.study.checks)
    assert (held.score, crashed.score) == pytest.approx([(checks - 0.5) / checks, 3.5 / checks])
    assert trial("process", [], None, error="Oh").score == 0


def test_lapses():
    assert trial("process", [-1, -2, -2.1, -2.3], -1).lapses == [False, True]
    assert trial("cartpole", [500, 0, 500, 500, 500, 0, 500], 25).lapses == [True, False]
    assert trial("cartpole", [500, 500, 0, 500, 500], 25).lapses == []


@pytest.mark.parametrize(
    ("returns", "linear", "settled"),
    [
        ([9, 9, 9], None, False),  # the later check is still to come
        ([9, 9, 9, 0], None, True),
        ([9, 9, 9, 9], [0, 0, 9, 9], False),  # the linear policy may yet hold
        ([0, 0], None, False),
        ([0, 0, 0], None, True),  # the next check is past the last start
        ([0, 0, 9], None, False),
    ],
)
def test_a_run_ends_once_both_policies_hold_or_cannot(returns, linear, settled):
    study = Study([100, 125, 157, 196, 245], False, hold_by=160, later_checks=1)
    assert is_settled(result_of(study.checks, returns, linear), 5, study) == settled


def test_the_interval_is_students_for_equal_tasks():
    values = np.array([[0.1, 0.4], [-0.2, 0.3], [0.0, 0.25]])
    low, high = stats.ttest_1samp(values.ravel(), 0).confidence_interval()
    assert margin(values) == pytest.approx((high - low) / 2)
    assert math.isnan(margin([[0.3]]))


def test_differences_are_paired_and_each_task_counts_once():
    old = [trial("process", [-3] * 4, -1, seed) for seed in range(3)]
    old += [trial("stock", [-1] * 4, -1), trial("upkeep", [-1] * 4, -1)]
    new = [trial("process", [-1] * 4, -1, seed) for seed in (1, 2, 7)]
    new += [trial("stock", [-1] * 4, -1), trial("upkeep", [-1] * 9, -1, quick=False)]
    rows = {row[0]: row[1:5] for row in report.difference_table(pair_up(new, old)).rows}
    assert list(rows) == ["process", "stock", "families", "overall"]
    assert rows["process"] == [2, 0, "0.500", "+0.500 ± 0.000"]
    assert rows["stock"] == [1, 1, "1.000", "+0.000"]
    assert rows["overall"][:3] == [3, 1, "0.750"] and rows["overall"][3].startswith("+0.250 ±")


def test_the_tables_give_the_median_and_the_worst_and_count_a_miss_as_never():
    runs = [trial("process", [-9, -9, -9, -cost], -1, cost) for cost in (1, 2, 7)]
    runs += [trial("cartpole", [0] * late + [500] * 3, 25, late) for late in (0, 2)]
    runs += [trial("cartpole", [0], 25, 3, error="Traceback\nOh")]
    ratios, holds, crashes, _ = (table.rows[0] for table in report.sections(runs).values())
    assert ratios[:4] == ["process", 3, "9.00 (9.00)", "2.00 (7.00)"]
    assert holds[:4] == ["cartpole", "475", "2 of 3", "157"]
    assert crashes == ["cartpole 3: crashed: Oh"]


def test_tuning_and_reported_runs_share_no_task():
    def numbers(**options):
        jobs, _ = plan(select(["stock"]), Request({}, **options))
        return [job.task.for_seed(job.seed).env.kwargs["task"] for job in jobs]

    assert (numbers(quick=True), numbers(tuning=True, repeats=3)) == ([0, 1], [100, 101, 102])
    with pytest.raises(ValueError, match="at most 100"):
        numbers(repeats=101)


def test_a_quick_group_leaves_out_slow_robots_unless_they_are_named():
    names = [entry.name for entry in select(["robots", "Ant-v5"], quick=True)]
    assert "ant" in names and "hopper" in names and "humanoid" not in names


def test_what_is_not_installed_is_skipped_by_name():
    present, other = select(["stock", "tanks"])
    absent = replace(other, env=EnvRecipe("Absent-v0", packages=("no_such_package",)))
    jobs, (sentence,) = plan([present, absent], Request({}, quick=True))
    assert len(jobs) == 2 and sentence.startswith("Skipped tanks: Cannot import 'no_such_package'")
