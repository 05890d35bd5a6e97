import gymnasium as gym
import pytest

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.cli.benchmark import parse_setting
from protorefine.cli.main import main
from protorefine.envs.families.base import reference_returns
from protorefine.experiments.benchmark import plan
from protorefine.experiments.compare import workers
from protorefine.experiments.compare.jobs import Run
from protorefine.experiments.compare.protocol import run_job
from protorefine.experiments.compare.store import RunStore


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capsys):
    """Runs a short benchmark in this process, and returns its status and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "BUDGETS", (60,))
    monkeypatch.setattr(workers, "run_locally", lambda jobs, _: (Run(j, run_job(j)) for j in jobs))

    def run(words):
        status = main(["benchmark", "--quick", "--repeats", "1", *words.split()])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


def test_a_run_records_what_the_agent_and_the_reference_score(benchmark, tmp_path):
    assert benchmark("tracking --tuning -o out --set gamma=0.9 --set lookahead=2")[0] == 0
    (run,) = RunStore(tmp_path / "out").load()
    envs = [gym.make("protorefine/Tracking-v0", task=100) for _ in range(21)]
    agent = PrototypeLSPI(envs.pop(), seed=100, gamma=0.9, lookahead=2).learn(60)
    seeds = range(20_000, 20_020)
    ours, linear = (run_episodes(x, envs, seeds).mean for x in (agent, agent.linear_policy()))
    assert ours != linear
    assert [*run.result.returns, *run.result.linear_returns] == pytest.approx([ours, linear])
    assert run.result.yardstick == pytest.approx(sum(reference_returns(envs[0], seeds)) / 20)
    assert run.result.model_kinds == [agent.model_kind]


def test_it_resumes_packs_and_pairs_but_does_not_mix(benchmark):
    assert benchmark("cliffwalking -o old --pack old.jsonl")[0] == 0
    assert "1 of 2 runs are saved" in benchmark("cliffwalking -o old --repeats 2")[1]
    status, output = benchmark("-o old --report-only --against old.jsonl")
    assert status == 0 and "cliffwalking -13 2 of 2" in output and "overall 1 1 " in output
    assert "cliffwalking -13 1 of 1" in benchmark("-o old.jsonl --report-only")[1]
    for words in ("taxi --set gamma=0.5", "taxi --tuning"):
        status, output = benchmark(f"-o old {words}")
        assert status == 2 and "holds other runs (quick, reported seeds)" in output
    status, output = benchmark("cliffwalking --tuning -o new --against old")
    assert status == 2 and "none of these runs to pair with" in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("proces", "Did you mean 'process'?"),
        ("stock --set gama=0.9", "Did you mean 'gamma'?"),
        ("stock --set gamma=2", "gamma must be"),
        ("stock --set seed=2", "--set does not suit stock"),
        ("stock --set gamma", "takes NAME=VALUE"),
        ("stock --set gamma=[1,", "Cannot read the value"),
        ("stock --against nowhere", "nowhere holds no finished runs"),
        ("--report-only", "holds no finished runs"),
    ],
)
def test_a_mistake_is_named_before_any_work(benchmark, tmp_path, words, message):
    status, output = benchmark(words)
    assert status == 2 and message in output
    assert not list(tmp_path.iterdir())


def test_values_are_yaml():
    words = ["a.b=false", "c=[64, 1e-3]", "d=rbf", "e=null", "f=1e-3"]
    found = {"a.b": False, "c": [64, 0.001], "d": "rbf", "e": None, "f": 0.001}
    assert dict(map(parse_setting, words)) == found
