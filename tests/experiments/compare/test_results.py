"""The folder, the statistics and the reports, on runs written out by hand."""

import csv
import math
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from saved_files import FORMAT_1
from scipy import stats

from protorefine.experiments.compare import statistics, tables
from protorefine.experiments.compare.figures import choose_colours, median_curve, overview_figure
from protorefine.experiments.compare.holding import checkpoints
from protorefine.experiments.compare.jobs import (
    BASELINES,
    RANDOM,
    Algorithm,
    Job,
    Result,
    Run,
    Task,
)
from protorefine.experiments.compare.report import console_summary, write_reports
from protorefine.experiments.compare.store import RunStore
from protorefine.experiments.environments import EnvRecipe

TASK = Task(EnvRecipe("Toy-v0", {"size": (1, 2)}), 10.0, False, 20, 100, 50)


def job(label="protorefine", seed=0, **changes):
    family = label if label in (*BASELINES, RANDOM) else "protorefine"
    algorithm = Algorithm(label, family, {"gamma": 0.9}, "defaults")
    return replace(Job(TASK, algorithm, seed, 400, False), **changes)


def run(label, seed, met_at, pace=1.0, final=10.0, **changes):
    """A run that takes `pace` seconds per 100 steps and meets the target from step `met_at`."""
    steps = [100, 200, 400]
    returns = [10.0 if step >= met_at else 0.0 for step in steps]
    seconds = [pace * step / 100 for step in steps]
    return Run(job(label, seed, **changes), Result(steps, seconds, returns, [None] * 3, [final]))


def crash(label, seed, error="Boom", **changes):
    return Run(job(label, seed, **changes), Result(error=error))


def rows(table):
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


@pytest.fixture
def store(tmp_path):
    store = RunStore(tmp_path)
    for saved in [run("protorefine", 0, 100), crash("protorefine", 1), run("ppo", 0, 200)]:
        store.save(saved)
    return store


def test_only_missing_and_crashed_jobs_run_again(store):
    jobs = [job(seed=seed) for seed in range(3)]
    assert store.admit(jobs) == jobs[1:]
    assert [saved.result is None for saved in store.load()] == [False, False, True, True]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (job(seed=5, steps=500), "steps 400, not 500"),
        (job(stop_at_target=True), "stop-at-target False, not True"),
        (job(stop_when_held=True), "stop-when-held False, not True"),
        (job(max_cpu_seconds=9), "max-cpu None, not 9"),
        (job(algorithm=replace(job().algorithm, settings={"gamma": 0.5})), "gamma 0.9, not 0.5"),
        (job("dqn", task=replace(TASK, target=3.0)), "target 10.0, not 3.0"),
        (job("dqn", task=replace(TASK, episodes=5)), "episodes 20, not 5"),
        (job("dqn", task=replace(TASK, env=EnvRecipe("Toy-v0"))), "env kwargs"),
    ],
)
def test_other_settings_are_refused_and_nothing_changes(store, other, message):
    before = store.load()
    with pytest.raises(ValueError, match=message):
        store.admit([other])
    assert store.load() == before


def test_each_algorithm_and_environment_may_have_its_own_budget(store):
    elsewhere = replace(TASK, env=EnvRecipe("Other-v0"), target=1.0)
    jobs = [job("dqn", steps=9), job(task=elsewhere, steps=7)]
    assert store.admit(jobs) == jobs


def test_redo_replaces_one_algorithm_and_keeps_the_rest(store):
    new = job(seed=7, steps=500)
    assert store.admit([new], redo=True) == [new]
    assert [(str(saved.job), saved.completed) for saved in store.load()] == [
        ("Toy-v0 ppo seed 0", True),
        ("Toy-v0 protorefine seed 7", False),
    ]
    assert [path.name for path in store.folder.glob("tensorboard/*/*")] == ["ppo_0"]


def test_redo_cannot_change_the_task_under_other_algorithms(store):
    with pytest.raises(ValueError, match="ppo ran with target"):
        store.admit([job(task=replace(TASK, target=3.0))], redo=True)
    assert len(store.load()) == 3


def test_settings_that_only_crashed_give_way(tmp_path):
    store = RunStore(tmp_path)
    store.save(crash("ppo", 3))
    store.admit([job("ppo", steps=9)])
    assert [saved.job.steps for saved in store.load()] == [9]


def test_a_run_copied_in_from_other_settings_is_refused(store):
    store.save(run("ppo", 1, 100, steps=999))
    with pytest.raises(ValueError, match=r"ppo_1\.json does not belong"):
        store.load()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace('"target": 10.0', '"target": "n/a"'),
        lambda text: text.replace('"format": 3', '"format": 4'),
        lambda text: text.replace('"seed": 0', '"seed": 4'),
        lambda text: text.replace('"task"', '"tusk"'),
        lambda text: text.replace("[100, 200, 400]", "[100]"),
        lambda text: text.replace("[100, 200, 400]", '[100, "200", 400]'),
    ],
)
def test_a_damaged_run_is_named(store, damage):
    path = store.folder / "runs/Toy-v0/ppo_0.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=r"Cannot read the run .*ppo_0\.json"):
        store.load()


def test_packing_keeps_every_run_and_leaves_the_crash_its_file(store):
    before = store.load()
    store.pack()
    assert store.load() == before
    assert [path.name for path in store.folder.glob("runs/*/*")] == ["protorefine_1.json"]
    with pytest.raises(ValueError, match="steps 400, not 500"):
        store.admit([job(steps=500)])


def test_a_runs_own_file_overrides_its_line(store):
    store.pack()
    store.save(run("ppo", 0, 200, final=3.0))
    assert [saved.result.final_returns for saved in store.load()] == [[3.0], [10.0], []]


def test_redo_discards_packed_runs(store):
    store.pack()
    store.admit([job(seed=7, steps=500)], redo=True)
    assert [(saved.job.algorithm.label, saved.job.seed) for saved in store.load()] == [
        ("ppo", 0),
        ("protorefine", 7),
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda text: text[:-9], "line 2 of .*runs.jsonl"), (lambda text: text * 2, "3 .* repeats")],
)
def test_a_damaged_line_is_named(store, damage, message):
    store.pack()
    path = store.folder / "runs.jsonl"
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=message):
        store.load()


def test_labels_stay_apart_and_inside_the_folder(tmp_path):
    store, labels = RunStore(tmp_path), ["x:a=1", "x:a=-1", "../../x", "x" * 400]
    store.admit([job(label) for label in labels])
    assert sorted(saved.job.algorithm.label for saved in store.load()) == sorted(labels)


def test_the_published_runs_open():
    runs = RunStore(Path(__file__).parents[3] / "docs/results").load()
    assert {"dqn", "ppo", "sac"} & {saved.job.algorithm.family for saved in runs}


def test_interquartile_mean_ignores_the_outer_quarters():
    estimate = statistics.interquartile_mean(np.array([-900.0, 0, 1, 2, 3, 4, 5, 900]))
    assert estimate.value == 2.5
    assert math.isnan(statistics.interquartile_mean(np.array([3.0])).low)


def test_its_interval_agrees_with_scipy():
    scores = np.random.default_rng(1).normal(size=20)
    peer = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile"
    )
    assert statistics.interquartile_mean(scores)[1:] == pytest.approx(
        tuple(peer.confidence_interval), abs=0.06
    )


def test_probability_of_improvement_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    tasks = [(rng.integers(5, size=7) + shift, rng.integers(5, size=4)) for shift in (0, 2)]
    expected = np.mean([stats.mannwhitneyu(x, y).statistic / 28 for x, y in tasks])
    estimate = statistics.probability_of_improvement(tasks)
    assert estimate.value == pytest.approx(expected)
    assert estimate.low < expected < estimate.high


def test_misses_and_crashes_count_as_never():
    ours = [run("protorefine", 0, 100), run("protorefine", 1, 200, final=4.0)]
    ours += [crash("protorefine", 2), Run(job(seed=3), None)]
    ppo = [run("ppo", 0, 100), run("ppo", 1, math.inf), run("ppo", 2, math.inf)]
    tasks = statistics.by_task(ppo + ours)
    first, second = rows(tables.summary_table(tasks["Toy-v0"]))
    assert first["Steps to target (range)"] == "200 (100 to missed)"
    assert (first["Met target"], first["Stays solved"]) == ("2 of 3", "1 of 3")
    assert first["Notes"] == "1 crashed, 1 unfinished, 1 ended too soon to confirm a hold"
    assert second["Steps to target (range)"] == "missed in 400 (100 to missed)"
    (headline,) = rows(tables.headline_table(tasks, "meet"))
    assert headline["Steps, SB3 / ours"] == "over 2x"
    # Of nine pairs of runs: by steps four wins and three ties; by final return three ties.
    (chances,) = rows(tables.improvement_table(tasks))
    assert chances["Fewer steps to target"].startswith(f"{5.5 / 9:.2f} ")
    assert chances["Higher final return"].startswith(f"{1.5 / 9:.2f} ")


@pytest.mark.parametrize(
    ("second", "note"), [("1.0", None), ("1.1", "mixed processors or versions")]
)
def test_seeds_from_different_versions_are_pointed_out(second, note):
    runs = [run("protorefine", seed, 100) for seed in range(2)]
    for saved, version in zip(runs, ["1.0", second], strict=True):
        saved.result.machine["protorefine"] = version
    (row,) = rows(tables.summary_table(statistics.by_task(runs)["Toy-v0"]))
    assert row.get("Notes") == note


@pytest.mark.parametrize(("theirs", "ratio"), [("A", "2x"), ("B", "2x (different processors)")])
def test_a_cpu_ratio_between_different_processors_is_marked(theirs, ratio):
    runs = [run("protorefine", 0, 100), run("ppo", 0, 200)]
    for saved, processor in zip(runs, ["A", theirs], strict=True):
        saved.result.machine["cpu"] = processor
    (row,) = rows(tables.headline_table(statistics.by_task(runs), "meet"))
    assert (row["Steps, SB3 / ours"], row["CPU, SB3 / ours"]) == ("2x", ratio)


def test_a_miss_shows_what_the_misses_spent():
    half = [run("ppo", 0, 100), run("ppo", 1, math.inf)]
    table = tables.summary_table(statistics.by_task([*half, crash("sac", 0)])["Toy-v0"])
    assert [row["CPU s to target"] for row in rows(table)] == ["missed in 4", "crashed"]


def test_the_best_baseline_is_chosen_for_each_cost():
    runs = [run("protorefine", 0, 100, pace=0.5), run("dqn", 0, 200, pace=10), run("ppo", 0, 400)]
    runs += [run("a2c", 0, math.inf, pace=0.01), crash("sac", 0), run("tabular", 0, 100, pace=0.1)]
    (row,) = rows(tables.headline_table(statistics.by_task(runs), "meet"))
    assert (row["Best SB3: steps"], row["Steps, SB3 / ours"]) == ("dqn 200", "2x")
    assert (row["Best SB3: CPU s"], row["CPU, SB3 / ours"]) == ("ppo 4", "8x")


def checked(label, marks, seed=0, **changes):
    """A run with a check per mark, at 100, 125, 157... steps; "+" meets the target."""
    steps = checkpoints(10**6)[: len(marks)]
    returns = [10.0 * (mark == "+") for mark in marks]
    result = Result(steps, [step / 100 for step in steps], returns, [None] * len(marks), [0.0])
    return Run(job(label, seed, **changes), result)


@pytest.mark.parametrize(
    ("marks", "met", "hold", "held"),
    [
        ("+++", 100, "held", 100),
        ("-++-+++-", 125, "held", 245),
        ("++-++-", 100, "missed", None),
        ("--++", 157, "unconfirmed", None),
        ("---", None, "missed", None),
    ],
)
def test_a_hold_begins_at_the_first_of_three_checks_in_a_row(marks, met, hold, held):
    (row,) = rows(tables.run_table([checked("ppo", marks)]))
    assert (row["steps_to_target"], row["hold"], row["steps_to_hold"]) == (met, hold, held)
    assert row["cpu_seconds_to_hold"] == (held and held / 100)


def test_a_check_just_after_another_does_not_complete_a_hold():
    close = checked("ppo", "+++")
    close.result.steps[-1] = 130
    assert rows(tables.run_table([close]))[0]["hold"] == "unconfirmed"
    # Rounding leaves some checks a little less than 25% apart, as 157 and 196.
    ends = [checked("ppo", "-" * misses + "+++") for misses in range(30)]
    assert {row["hold"] for row in rows(tables.run_table(ends))} == {"held"}


@pytest.mark.parametrize(
    ("baselines", "best", "ratio"),
    [
        ([checked("ppo", "+--+++"), checked("dqn", "--+++")], "dqn 157", "1.57x"),
        ([checked("ppo", "+--++")], "ppo missed in 245", "over 1.96x"),
        (
            [checked("ppo", "-+", stop_at_target=True), checked("dqn", "--+++")],
            "ppo not measured",
            "-",
        ),
        (
            [checked("ppo", "---+", stop_at_target=True), checked("dqn", "--+++")],
            "dqn 157",
            "1.57x",
        ),
    ],
)
def test_the_ratio_of_holds_claims_no_more_than_was_measured(baselines, best, ratio):
    tasks = statistics.by_task([checked("protorefine", "+++"), *baselines])
    (row,) = rows(tables.headline_table(tasks, "hold"))
    assert (row["Best SB3: steps"], row["Steps, SB3 / ours"]) == (best, ratio)


def test_runs_saved_in_format_1_hold_only_if_their_curves_show_it():
    tasks = statistics.by_task(RunStore(FORMAT_1 / "compare").load())
    summary = {row["Algorithm"]: row for row in rows(tables.summary_table(tasks["CartPole-v1"]))}
    # Against a target of 30, one seed scored 48.5, 40, 40 and 21.5; the other at most 15.5.
    assert summary["a2c"]["Held"] == "1 of 2"
    stopped = checked("ppo", "--+", stop_at_target=True)
    (row,) = rows(tables.summary_table(statistics.by_task([stopped])["Toy-v0"]))
    assert (row["Met target"], row["Held"]) == ("1 of 1", "not measured")


def test_total_cpu_is_shown_whether_or_not_the_target_is_met():
    runs = [run("ppo", seed, math.inf, pace) for seed, pace in enumerate([1, 2, 6])]
    rivals = statistics.by_task([*runs, run("protorefine", 0, 100, pace=0.25)])["Toy-v0"]
    assert [row["Total CPU s per run"] for row in rows(tables.summary_table(rivals))] == ["1", "8"]
    assert "37 CPU s in all" in tables.describe_task(rivals)


@pytest.mark.parametrize("seeds", [4, 5])
def test_too_few_seeds_to_rank_are_pointed_out(seeds):
    runs = [run("protorefine", seed, 100) for seed in range(5)]
    runs += [run("ppo", seed, 200) for seed in range(seeds)] + [Run(job("ppo", 9), None)]
    tasks = statistics.by_task([*runs, run(RANDOM, 0, math.inf)])
    assert ("Too few seeds to rank: ppo has 4;" in console_summary(tasks)) == (seeds == 4)
    for table in tables.headline_table(tasks, "meet"), tables.improvement_table(tasks):
        assert rows(table)[0].get("Notes") == ("too few seeds to rank" if seeds == 4 else None)


def test_a_policy_that_does_not_learn_is_in_no_race_for_steps():
    fixed = Run(job(RANDOM, steps=0), Result([0], [0.0], [10.0], [None], [12.0]))
    tasks = statistics.by_task([fixed, run("protorefine", 0, 200)])
    row = rows(tables.summary_table(tasks["Toy-v0"]))[1]
    assert (row["Met target"], row["Steps to target (range)"], row["Held"]) == ("1 of 1", "-", "-")
    assert rows(tables.headline_table(tasks, "meet"))[0]["Best SB3: steps"] == "-"
    (chances,) = rows(tables.improvement_table(tasks))
    assert (chances["Fewer steps to target"], chances["Higher final return"]) == ("-", "0.00")


def test_the_median_curve_keeps_runs_that_stopped_early():
    x, y = median_curve([([1, 2], [0, 9]), ([1, 2, 3], [0, 1, 2]), ([2, 3], [5, 20])])
    assert (x.tolist(), y.tolist()) == ([2, 3], [5, 9])


def test_the_overviews_legend_fits_many_algorithms():
    labels = [*BASELINES, "a_package.with_rules:a_long_named_controller"]
    tasks = statistics.by_task(run(label, 0, 100) for label in labels)
    figure = overview_figure(tasks, choose_colours(tasks))
    assert figure.legends[0].get_window_extent().width < figure.bbox.width


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    label, env = "=x:<i>a|b</i>$\\frac$", '"><u>Toy-v0'
    task = replace(TASK, env=EnvRecipe(env))
    runs = [run(label, 0, 200, task=task), crash("ppo", 0, "<b>Boom</b>", task=task)]
    write_reports(statistics.by_task(runs), tmp_path)
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"i", "u", "b"}
    assert all(text in page.text for text in (label, env, "<b>Boom</b>", "1 crashed"))
    assert {source[:5] for source in page.sources} == {"data:"}
    assert "\\<i\\>a\\|b" in (tmp_path / "summary.md").read_text(encoding="utf-8")
    with (tmp_path / "runs.csv").open(encoding="utf-8") as file:
        assert list(csv.reader(file))[1:] == [
            [
                env,
                f"'{label}",
                "0",
                "completed",
                "200",
                "2.0",
                "10.0",
                "unconfirmed",
                "",
                "",
                "400",
                "4.0",
            ],
            [env, "ppo", "0", "crashed", "", "", "", "missed", "", "", "", ""],
        ]
