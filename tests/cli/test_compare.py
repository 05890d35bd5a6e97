import csv
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client, LocalCluster
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine.cli.main import main
from protorefine.experiments.compare import report as compare_report
from protorefine.experiments.compare import workers as compare_workers
from protorefine.experiments.compare.jobs import Result, Run
from protorefine.experiments.compare.store import RunStore

SMALL = ["compare", "--gym-packages", "compare_envs", "--eval-episodes", "3", "--seeds", "2"]
REAL = [*SMALL, "--env", "Drift-v0", "-n", "130", "--algos", "protorefine", "dqn"]
RULE = "compare_envs:towards_zero"
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


def returns(folder):
    runs = RunStore(folder).load()
    return {str(run.job): (run.result.returns, run.result.final_returns) for run in runs}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    assert main([*REAL, "-j", "1", "-o", str(folder)]) == 0
    return folder


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr(compare_report, "write_reports", lambda tasks, folder: None)


def test_a_real_comparison_writes_its_reports_and_curves(local):
    runs = RunStore(local).load()
    assert [run.completed for run in runs] == [True] * 4
    assert len({tuple(run.result.final_returns) for run in runs}) > 2
    for run in runs:
        name = f"{run.job.algorithm.label}_{run.job.seed}"
        events = EventAccumulator(str(local / "tensorboard/Drift-v0" / name)).Reload()
        curve = events.Scalars("eval/mean_reward")
        assert [point.step for point in curve] == [100, 125, 130]
        assert [point.value for point in curve] == pytest.approx(run.result.returns)
        cpu = run.result.cpu_seconds
        assert curve[-1].wall_time - curve[0].wall_time == pytest.approx(cpu[-1] - cpu[0], abs=1e-4)
    assert "untuned" in (local / "report.html").read_text(encoding="utf-8")
    assert len((local / "curves.csv").read_text().splitlines()) == 1 + 4 * 3


def test_a_cluster_that_loses_a_worker_gives_the_same_returns(
    local, tmp_path, monkeypatch, no_reports
):
    monkeypatch.chdir(Path(__file__).parents[1] / "support")  # the victim is elsewhere
    mid_run = tmp_path / "mid-run"
    options = LOOPBACK | {"processes": False, "threads_per_worker": 2, "local_directory": tmp_path}
    # The scheduler then gives up on every job that the victim held, as after repeated deaths.
    options["scheduler_kwargs"] = {"allowed_failures": 0}
    with ThreadPoolExecutor(1) as pool, LocalCluster(n_workers=0, **options) as cluster:
        address = cluster.scheduler_address
        start = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        start += ["--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard"]
        start += ["--dashboard-address", "127.0.0.1:0", "--local-directory", str(tmp_path)]
        environment = os.environ | {"DRIFT_HANGS": str(mid_run)}
        victim = subprocess.Popen(start, cwd=tmp_path, env=environment)
        try:
            command = [*REAL[:-1], "--cluster", address, "-o", str(tmp_path / "out")]
            status = pool.submit(main, command)
            deadline = time.monotonic() + 300
            while not mid_run.exists():
                assert not status.done() and victim.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            victim.kill()
            victim.wait()
        cluster.scale(1)
        assert status.result(timeout=300) == 0
    ours = {name: scores for name, scores in returns(local).items() if "protorefine" in name}
    assert returns(tmp_path / "out") == ours


def test_a_finished_run_is_not_repeated_when_its_worker_is_lost(local, tmp_path, monkeypatch):
    log, go = tmp_path / "started", tmp_path / "go"

    def note(job):
        with log.open("a") as file:
            file.write(str(job.seed))
        while job.seed and not go.exists():
            time.sleep(0.01)
        return Result()

    monkeypatch.setattr(compare_workers, "_run_apart", note)
    jobs = [replace(our_job(local), seed=seed) for seed in range(2)]
    options = LOOPBACK | {"processes": False, "threads_per_worker": 2, "local_directory": tmp_path}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        try:
            runs = compare_workers.run_on_cluster(jobs, client)
            assert next(runs).job.seed == 0
            client.submit(int).result()  # the scheduler has now heard all that we sent
            (victim,) = cluster.workers.values()
            cluster.sync(victim.close, executor_wait=False)
            cluster.scale(2)
        finally:
            go.touch()
        assert [run.job.seed for run in runs] == [1]
    assert log.read_text().count("0") == 1


def test_a_run_on_a_worker_has_a_process_and_so_a_clock_of_its_own(local, monkeypatch):
    process = multiprocessing.current_process()
    monkeypatch.setitem(process._config, "daemon", True)  # as under Dask's nanny
    monkeypatch.setattr(compare_workers, "run_job", lambda job: os.getpid())
    assert compare_workers._run_apart(our_job(local)) != os.getpid()


def our_job(folder, trouble=None):
    job = next(run.job for run in RunStore(folder).load() if run.job.algorithm.family != "dqn")
    recipe = replace(job.task.env, kwargs={"trouble": trouble})
    return replace(job, task=replace(job.task, env=recipe))


def test_a_dead_process_costs_only_its_own_run(local):
    jobs = [our_job(local, trouble) for trouble in ("exit", "quit")]
    *dead, last = compare_workers.run_locally([*jobs, job := our_job(local)], 1)
    errors = [f"Its process died, with code {code}." for code in (7, 0)]
    assert [run.result.error for run in dead] == errors
    assert last.result.final_returns == returns(local)[str(job)][1]
    assert not multiprocessing.active_children()


def test_a_death_spares_the_run_beside_it_and_closing_ends_that(local):
    runs = compare_workers.run_locally([our_job(local, "hang"), our_job(local, "exit")], 2)
    with closing(runs):
        assert next(runs).job.task.env.kwargs == {"trouble": "exit"}
        (hanging,) = multiprocessing.active_children()
    assert not hanging.is_alive()


@pytest.fixture
def pretend(monkeypatch, no_reports):
    """Replaces training: each job takes the next of the outcomes, and is noted as started."""
    outcomes, started = [], []

    def run_locally(jobs, processes):
        for job in jobs:
            started.append(job.seed)
            outcome = outcomes.pop(0)
            if outcome == "interrupt":
                raise KeyboardInterrupt
            good = Result([100], [1.0], [0.0], [None], [0.0])
            yield Run(job, good if outcome == "ok" else Result(error=outcome))

    monkeypatch.setattr(compare_workers, "run_locally", run_locally)
    return outcomes, started


def test_an_interrupted_comparison_continues_and_crashes_are_retried(pretend, tmp_path, capsys):
    outcomes, started = pretend
    command = [*SMALL, "--env", "Drift-v0", "--algos", "ppo", "--seeds", "3", "-o", str(tmp_path)]
    outcomes += ["ok", "interrupt", "Boom", "ok", "ok"]
    assert main(command) == 130
    assert main(["compare", "--report-only", "-o", str(tmp_path)]) == 0
    assert "2 unfinished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "seed 1: crashed: Boom" in capsys.readouterr().out
    assert main(command) == 0
    assert started == [0, 1, 1, 2, 1]


def test_impossible_pairs_can_be_skipped_and_each_env_has_its_terms(pretend, tmp_path, capsys):
    pretend[0].extend(["ok"] * 2)
    command = ["compare", "--env", "CartPole-v1", "Pendulum-v1", "--target", "9", "-500"]
    command += ["-n", "300", "1e3"]
    command += ["--algos", "dqn", "sac", "--seeds", "1", "--skip-impossible", "-o", str(tmp_path)]
    assert main(command) == 0
    assert capsys.readouterr().out.startswith("Skipped: sac cannot run on CartPole-v1")
    jobs = [run.job for run in RunStore(tmp_path).load()]
    assert [(job.algorithm.label, job.task.target, job.steps) for job in jobs] == [
        ("dqn", 9, 300),
        ("sac", -500, 1000),
    ]


def test_packed_runs_are_not_run_again(pretend, tmp_path):
    outcomes, started = pretend
    outcomes += ["ok"] * 3
    command = [*SMALL, "--env", "Drift-v0", "--algos", "fourier", "-o", str(tmp_path)]
    assert main([*command, "--pack"]) == 0
    assert not (tmp_path / "runs").exists()
    assert main([*command, "--seeds", "3"]) == 0
    assert started == [0, 1, 2]
    assert [path.name for path in tmp_path.glob("runs/*/*")] == ["fourier_2.json"]


@pytest.fixture
def in_this_process(monkeypatch):
    def run_locally(jobs, processes):
        yield from (Run(job, compare_workers.run_job(job)) for job in jobs)

    monkeypatch.setattr(compare_workers, "run_locally", run_locally)


def test_a_controller_and_chance_are_scored_on_the_usual_episodes(in_this_process, tmp_path):
    command = [*SMALL, "--env", "Drift-v0", "--algos", "random", RULE, "--final-episodes", "20"]
    assert main([*command, "-o", str(tmp_path)]) == 0
    env, total = gym.make("Drift-v0"), 0.0
    for seed in range(1_000_000, 1_000_020):
        observation, _ = env.reset(seed=seed)
        for _ in range(5):
            observation, reward, *_ = env.step(int(observation[0] < 0))
            total += reward
    with (tmp_path / "runs.csv").open() as file:
        finals = [float(row["final_return"]) for row in csv.DictReader(file)]
    assert finals[:2] == pytest.approx([total / 20] * 2)
    assert finals[2] != finals[3] and np.max(finals[2:]) < finals[0]


def test_an_edited_controller_is_scored_again(pretend, tmp_path, monkeypatch):
    outcomes, started = pretend
    outcomes += ["ok"] * 4
    monkeypatch.syspath_prepend(tmp_path)
    command = [*SMALL, "--env", "Drift-v0", "--algos", "My_Rule:Act", "-o", str(tmp_path / "out")]
    for action, budget, runs in [(0, "100", 2), (0, "999", 2), (1, "100", 4)]:
        (tmp_path / "My_Rule.py").write_text(f"def Act(observation):\n    return {action}\n")
        assert main([*command, "-n", budget]) == 0
        assert len(started) == runs


def test_a_second_comparison_on_one_folder_is_refused(pretend, tmp_path, capsys):
    command = [*SMALL, "--env", "Drift-v0", "--algos", "random", "-o", str(tmp_path)]
    pretend[0].extend(["ok"] * 2)
    assert main(command) == 0
    before = RunStore(tmp_path).load()
    with RunStore(tmp_path).claimed([]):
        for flag in ("--redo", "--report-only"):
            assert main([*command, flag]) == 2
            assert f"Another comparison is using {tmp_path}" in capsys.readouterr().err
    assert RunStore(tmp_path).load() == before
    assert main(command) == 0


@pytest.mark.parametrize("blocked", ["", "runs", "tensorboard/Drift-v0", "report.html"])
def test_what_cannot_be_written_is_found_before_any_run(blocked, pretend, tmp_path, capsys):
    path = tmp_path / "out" / blocked
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir() if path.suffix else path.touch()  # permissions would not stop root
    assert main([*SMALL, "--env", "Drift-v0", "--algos", "ppo", "-o", str(tmp_path / "out")]) == 2
    assert f"Cannot write {path}: " in capsys.readouterr().err
    assert pretend[1] == []


def test_the_folder_may_be_under_the_home_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert main(["compare", "--report-only", "--output=~/out"]) == 2
    assert f"{tmp_path / 'out'} holds no runs" in capsys.readouterr().err


def test_settings_reach_the_jobs(pretend, tmp_path):
    pretend[0].extend(["ok"] * 2)
    ppo = "PPO:gamma=0.5,policy_kwargs=dict(net_arch=[8,8],ortho_init=False),learning_rate=lin_0.1"
    command = ["compare", "--env", "CartPole-v1", "--algos", "fourier", ppo, "--seeds", "1"]
    assert main([*command, "-params", "gamma:0.9", "basis:rbf", "-o", str(tmp_path)]) == 0
    files = sorted(tmp_path.glob("runs/*/*.json"))
    ours, theirs = (json.loads(file.read_text())["job"]["algorithm"]["settings"] for file in files)
    assert (ours["gamma"], ours["basis"]) == (0.9, "fourier")
    assert (theirs["gamma"], theirs["learning_rate"], theirs["n_envs"]) == (0.5, "lin_0.1", 8)
    assert theirs["policy_kwargs"] == {"net_arch": [8, 8], "ortho_init": False}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--env Pendulum-v1 --algos ppo dqn", "dqn cannot run on Pendulum-v1"),
        ("--env Pendulum-v1 --algos dqn --skip-impossible", "dqn cannot run"),
        ("--env CartPole-v1 --algos pppo", "Did you mean 'ppo'"),
        ("--env CartPole-v1 --algos ppo:gama=0.9", "Did you mean 'gamma'"),
        ("--env CartPole-v1 --algos ppo:seed=1", "Unknown ppo setting 'seed'"),
        ("--env CartPole-v1 --algos ppo:0.9", "name:setting=value"),
        ("--env CartPole-v1 --algos ppo:learning_rate='0.1'", "a number or lin_NUMBER"),
        ("--env CartPole-v1 --algos ppo:policy=CnnPolicy", "SB3 refuses its settings"),
        ("--env CartPole-v1 --algos dqn:policy_kwargs=dict(arch=[8])", "argument 'arch'"),
        ("--env CartPole-v1 --algos ppo:gamma", "name:setting=value"),
        ("--env CartPole-v1 --algos random:seed=1", "takes no settings"),
        ("--env CartPole-v1 --algos protorefine:cores=2", "Leave out cores: a comparison"),
        ("--env CartPole-v1 --algos td3", "TD3 needs Box actions"),
        ("--env Pendulum-v1 --algos td3:noise_type=pink", "a noise_type of"),
        ("--env Taxi-v4 --algos ppo_lstm", "policy with memory"),
        ("--env CartPole-v1 --algos no_such_module:rule", "Cannot import 'no_such_module'"),
        ("--env CartPole-v1 --algos compare_envs.py:rule", "not a module's name"),
        ("--env CartPole-v1 --algos compare_envs:rule", "has no function named 'rule'"),
        ("--env CartPole-v1 --algos compare_envs:Drift", "must be a function"),
        ("--env CartPole-v1 --algos compare_envs:too_far", "returned 2, which is not an action"),
        ("--env Pendulum-v1 --algos compare_envs:mistaken", "compare_envs.py, line"),
        ("--env CartPole-v1 --cluster=", "needs an address"),
        ("--env CartPole-v1 -params gamma:2", "gamma must be"),
        ("--env CartPole-v1 --target 1 2", "one per environment"),
        ("--env CartPole-v1 --target nan", "finite"),
        ("--env CartPole-v1 --seeds 1e9", "too many"),
        ("--env CartPoll-v1", "Unknown environment"),
        ("", "--env"),
        ("--report-only", "holds no runs"),
    ],
)
def test_a_mistake_is_reported_before_any_work(words, message, tmp_path, capsys):
    assert main(["compare", *words.split(), "-o", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
