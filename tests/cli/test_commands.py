"""The train, evaluate, enjoy, fit and export commands, run as a user would."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI
from protorefine.cli.main import COMMANDS, main

CORRIDOR = "--env mine/Corridor-v0 --gym-packages corridor_env"
RUN = Path("logs/protorefine/mine-Corridor-v0_1")
AGENT = RUN / "mine-Corridor-v0.zip"
QUIET = "--seed 0 -tb '' --eval-freq -1"
ROOT = Path(__file__).parents[2]
ENVIRON = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests' / 'support'}"}


def protorefine(words):
    try:
        return main(shlex.split(words))
    except SystemExit as stop:
        return stop.code


def summary(capsys):
    rows = (line.partition(":") for line in capsys.readouterr().out.splitlines())
    return {name: value.strip() for name, _, value in rows}


def scalars(folder):
    log = EventAccumulator(str(folder)).Reload()
    return {tag: {e.step: e.value for e in log.Scalars(tag)} for tag in log.Tags()["scalars"]}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A finished run in a corridor of five cells, so the best return is -4."""
    root = tmp_path_factory.mktemp("trained")
    flags = f"-f {root / 'logs'} -tb {root / 'runs'} --eval-freq 150 --save-freq 150"
    assert protorefine(f"train {CORRIDOR} --env-kwargs length:5 -n 400 --seed 0 {flags}") == 0
    return root / RUN


def test_run_folder_has_the_zoos_layout(run):
    assert {path.relative_to(run).as_posix() for path in run.rglob("*.*")} == {
        "0.monitor.csv",
        "best_model.zip",
        "evaluations.npz",
        "mine-Corridor-v0.zip",
        "mine-Corridor-v0/command.txt",
        "mine-Corridor-v0/config.yml",
        "rl_model_150_steps.zip",
        "rl_model_300_steps.zip",
    }
    with np.load(run / "evaluations.npz") as evaluations:
        assert evaluations["timesteps"].tolist() == [150, 300, 400]
        assert evaluations["results"][-1].tolist() == [-4] * 5
        assert evaluations["ep_lengths"][-1].tolist() == [4] * 5
        assert evaluations["successes"][-1].all()
    episodes = np.genfromtxt(run / "0.monitor.csv", None, delimiter=",", names=True, skip_header=1)
    assert (episodes["r"] == -episodes["l"]).all()
    assert 380 < episodes["l"].sum() <= 400
    assert episodes["is_success"][episodes["l"] < 20].all()


def test_tensorboard_has_sb3s_tags_and_the_agents_own(run):
    folder = run.parents[2] / "runs/mine-Corridor-v0/PrototypeLSPI_1"
    curves = scalars(folder)
    assert curves["eval/mean_reward"][400] == -4
    assert curves["model/samples"][400] == 400
    assert set(curves) >= {
        *("rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/success_rate", "time/fps"),
        *("eval/mean_ep_length", "eval/success_rate", "model/next_state_error"),
        *("train/prototypes", "train/layers", "train/cover_radius", "train/bellman_residual"),
        "train/guarded_share",
    }
    images = EventAccumulator(str(folder)).Reload().Tags()["images"]
    assert images == ["pictures/value_function", "pictures/prototypes"]
    assert (folder / "projector_config.pbtxt").exists()


def test_the_zoos_plotting_commands_read_the_run(run, monkeypatch, capsys):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("Agg")
    with matplotlib.rc_context():  # importing the Zoo restyles Matplotlib
        pytest.importorskip("seaborn")
        zoo = pytest.importorskip("rl_zoo3.cli")
        from matplotlib import pyplot

        def plot(words):
            monkeypatch.setattr(sys, "argv", ["rl_zoo3", *shlex.split(words)])
            zoo.main()
            return pyplot.gca().lines[0]

        monkeypatch.setattr(pyplot, "show", lambda: None)
        for number in (1, 2):  # plot_from_file wants two runs
            shutil.copytree(run, RUN.with_name(f"mine-Corridor-v0_{number}"))
        found = "-a protorefine -e Corridor -f logs"
        assert plot(f"plot_train {found} -w 1").get_ydata().max() == -4
        assert plot(f"plot_train {found} -w 1 -y success").get_ydata().max() == 1
        line = plot(f"all_plots {found} -l ours --no-million -o results")
        assert line.get_xydata()[-1].tolist() == [400, -4]
        capsys.readouterr()
        plot("plot_from_file -i results.pkl")
        assert "-4 +/- 0" in capsys.readouterr().out
        pyplot.close("all")


@pytest.mark.parametrize(
    ("choice", "steps"),
    [
        ("{run}", 400),
        ("{run}/rl_model_150_steps.zip --n-envs 2", 150),
        ("{run} --load-best", 400),
        ("{run} --load-checkpoint 150", 150),
        ("--env mine/Corridor-v0 -f {logs} --load-last-checkpoint", 300),
    ],
)
def test_evaluate_finds_the_agent_and_its_environment(run, capsys, choice, steps):
    assert protorefine(f"evaluate {choice.format(run=run, logs=run.parents[1])} --episodes 3") == 0
    rows = summary(capsys)
    assert f"({steps} steps)" in rows["Agent"]
    assert (rows["Score"], rows["Success"]) == ("-4.00 +/- 0.00 over 3 episodes", "100%")


def test_an_episode_without_an_end_is_capped_with_a_message(capsys):
    endless = "--env mine/EndlessCorridor-v0 --gym-packages corridor_env --env-kwargs length:99"
    assert protorefine(f"train {endless} -n 1 -tb '' --max-episode-steps 9") == 0
    printed = capsys.readouterr()
    assert "-9.00 +/- 0.00" in printed.out
    assert "cap of 9 steps" in printed.err


def test_the_summarys_commands_survive_a_shell(capsys):
    folder = "-my $logs; it's [b]"
    flags = f"-n 5 --eval-freq -1 --verbose 0 {shlex.quote(f'--log-folder={folder}')}"
    assert protorefine(f"train {CORRIDOR} {flags}") == 0
    rows = summary(capsys)
    program, *arguments = shlex.split(rows["TensorBoard"])
    assert (Path(program).name, arguments) == ("tensorboard", ["--logdir", f"./{folder}"])
    assert list(Path(folder).rglob("events.out.tfevents.*"))
    assert main(shlex.split(rows["Evaluate"])[1:]) == 0


def test_flags_beat_params_which_beat_the_file_and_the_record_repeats_the_run():
    Path("my_wrappers.py").write_text(
        "import gymnasium\n"
        "class Scale(gymnasium.wrappers.TransformReward):\n"
        "    def __init__(self, env, by):\n"
        "        super().__init__(env, lambda reward: by * reward)\n"
    )
    Path("conf.yml").write_text(
        "mine/Corridor-v0:\n"
        "  {n_timesteps: 1e3, gamma: 0.5, basis: tabular, gym_packages: corridor_env,\n"
        "   env_wrapper: {my_wrappers.Scale: {by: 3}}}"
    )
    quiet = "-tb '' --eval-freq -1"
    assert protorefine(f"train -conf conf.yml -params gamma:0.8 n_timesteps:9 -n 60 {quiet}") == 0
    first = PrototypeLSPI.load(AGENT)
    assert (first.num_timesteps, first.gamma, first.settings.basis) == (60, 0.8, "tabular")
    assert set(first.transitions().rewards) == {-3}

    assert protorefine(f"train -conf {RUN}/mine-Corridor-v0/config.yml {quiet}") == 0
    second = PrototypeLSPI.load(RUN.with_name("mine-Corridor-v0_2") / AGENT.name)
    np.testing.assert_array_equal(first.transitions().actions, second.transitions().actions)


def test_resuming_keeps_samples_counter_and_random_state(run):
    before = PrototypeLSPI.load(run / AGENT.name).transitions()
    assert protorefine(f"train -i {run} -n 50 -tb runs --eval-freq -1") == 0
    assert protorefine(f"train -i {run / AGENT.name} -n 50 {QUIET}") == 0  # the same seed again
    resumed, again = (PrototypeLSPI.load(p) for p in sorted(Path("logs").glob("*/*/mine*.zip")))
    assert resumed.num_timesteps == len(resumed.transitions()) == 450
    np.testing.assert_array_equal(resumed.transitions().actions[:400], before.actions)
    np.testing.assert_array_equal(resumed.transitions().actions, again.transitions().actions)
    steps = scalars("runs/mine-Corridor-v0/PrototypeLSPI_1")["rollout/ep_rew_mean"]
    assert (min(steps) > 400, max(steps)) == (True, 450)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_before_leaving(capsys, stop):
    handler = signal.getsignal(stop)
    fault = f"--env-kwargs fault:{stop.name} fault_at:120"
    assert protorefine(f"train {CORRIDOR} {fault} -n 200 {QUIET}") == 128 + stop
    assert signal.getsignal(stop) == handler
    agent = PrototypeLSPI.load(AGENT)
    assert len(agent.transitions()) == agent.num_timesteps >= 119
    assert main(shlex.split(summary(capsys)["Resume"])[1:]) == 0
    assert PrototypeLSPI.load(RUN.with_name("mine-Corridor-v0_2") / AGENT.name).num_timesteps == 200


def test_under_nohup_a_hangup_changes_nothing():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert (
            protorefine(f"train {CORRIDOR} --env-kwargs fault:SIGHUP fault_at:5 -n 9 {QUIET}") == 0
        )
    finally:
        signal.signal(signal.SIGHUP, before)
    assert PrototypeLSPI.load(AGENT).num_timesteps == 9


def test_closing_the_terminal_saves_the_run():
    words = shlex.split(f"train {CORRIDOR} --env-kwargs fault:hang fault_at:25 {QUIET}")
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    child = subprocess.Popen([sys.executable, "-m", "protorefine", *words], env=ENVIRON, **streams)
    os.close(theirs)
    with open(ours, "rb") as terminal:
        assert any(b"waiting" in line for line in terminal)
    child.send_signal(signal.SIGHUP)  # as a shell does to its jobs
    assert child.wait() == 128 + signal.SIGHUP
    assert PrototypeLSPI.load(AGENT).num_timesteps == 24


@pytest.mark.parametrize("flag", ["-f", "-tb"])
def test_a_folder_that_cannot_be_written_is_found_before_any_step(capsys, flag):
    for name in ("protorefine", "mine-Corridor-v0"):
        Path("locked", name).mkdir(parents=True, mode=0o555)
        if os.access(Path("locked", name), os.W_OK):  # root may write anywhere, but not there
            Path("locked", name).rmdir()
            Path("locked", name).symlink_to("/proc")
    assert protorefine(f"train {CORRIDOR} --env-kwargs fault:bug fault_at:1 {flag} locked") == 2
    assert "locked" in capsys.readouterr().err
    assert os.listdir() == ["locked"]


@pytest.mark.parametrize(
    "words", ["train --env-kwargs fault_at:0", "evaluate {run} --env-kwargs fault_at:2"]
)
def test_an_environments_value_error_keeps_its_traceback_in_any_command(run, words):
    with pytest.raises(ValueError, match="the simulator") as raised:
        main(shlex.split(f"{words.format(run=run)} fault:value {CORRIDOR}"))
    assert raised.traceback[-1].name == "meet_fault"


def test_a_nan_is_named_and_loses_nothing(capsys):
    assert protorefine(f"train {CORRIDOR} --env-kwargs fault:nan fault_at:90 {QUIET}") == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("step 90", "reward", str(AGENT)))
    agent = PrototypeLSPI.load(AGENT)
    assert agent.last_fit.samples == agent.num_timesteps == 89
    assert agent.predict(np.arange(3))[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("fault", "error"),
    [("bug", RuntimeError), ("exit", SystemExit), ("value", ValueError), ("file", OSError)],
)
def test_any_other_exception_is_passed_on_and_the_samples_kept(fault, error):
    with pytest.raises(error, match="the simulator"):
        main(shlex.split(f"train {CORRIDOR} --env-kwargs fault:{fault} fault_at:8 {QUIET}"))
    assert len(PrototypeLSPI.load(AGENT).transitions()) == 7


def test_a_kill_inside_a_save_leaves_the_last_checkpoint():
    fault = "--env-kwargs fault:kill_in_next_save fault_at:25"
    words = shlex.split(f"train {CORRIDOR} {fault} --save-freq 10 {QUIET}")
    killed = subprocess.run([sys.executable, "-m", "protorefine", *words], env=ENVIRON)
    assert killed.returncode == -signal.SIGKILL
    steps = {path.name: PrototypeLSPI.load(path).num_timesteps for path in RUN.glob("*.zip")}
    assert steps == {AGENT.name: 20, "rl_model_10_steps.zip": 10, "rl_model_20_steps.zip": 20}


def test_enjoy_plays_the_steps_asked_for(run, capsys):
    assert protorefine(f"enjoy {run} -n 6 --no-render") == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Episode 1: return -4 in 4 steps",
        "Episode 2: return -2 in 2 steps, cut short",
    ]


@pytest.mark.parametrize("name", ["new folder/a:b.mp4", "walk.gif"])
def test_enjoy_records_each_frame(run, name):
    imageio = pytest.importorskip("imageio.v2")
    assert protorefine(f"enjoy {run} --episodes 1 --video {shlex.quote(name)}") == 0
    with imageio.get_reader(Path(name).absolute()) as video:
        cells = [frame[7, 8::16, 0].argmax() for frame in video.iter_data()]
    assert cells == [0, 1, 2, 3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_enjoy_without_a_display_names_the_way_out(run, monkeypatch, capsys):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(variable, raising=False)
    assert protorefine(f"enjoy {run}") == 2
    assert "--video" in capsys.readouterr().err


@pytest.mark.parametrize("data", ["samples.csv", "samples.npz"])
def test_exported_samples_fit_an_agent_that_acts_and_goes_on_learning(run, capsys, data):
    corridor = f"{CORRIDOR} --env-kwargs length:5"
    assert protorefine(f"export {run} -o {data}") == 0
    assert protorefine(f"fit {data} --labels obs -o fitted -params gamma:0.5") == 0
    assert summary(capsys)["Saved"] == "fitted.zip"
    best_value = PrototypeLSPI.load("fitted.zip").q_values(0).max()
    assert best_value == pytest.approx(-(1 + 0.5 + 0.25 + 0.125), abs=0.05)
    assert protorefine(f"evaluate fitted.zip {corridor}") == 0
    assert summary(capsys)["Score"].startswith("-4.00")
    assert protorefine(f"train -i fitted.zip {corridor} -n 10 {QUIET}") == 0
    assert len(PrototypeLSPI.load(AGENT).transitions()) == 410


def test_fit_says_when_it_thins_the_data(run, capsys):
    assert protorefine(f"export {run} -o samples.npz") == 0
    assert protorefine("fit samples.npz -params max_samples:100") == 0
    kept = len(PrototypeLSPI.load("agent.zip").transitions())
    assert kept <= 100 and summary(capsys)["Transitions"].startswith(f"400, thinned to {kept} ")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "COMMAND"),
        ("train", "--env"),
        ("train --env CartPol-v1", "CartPole"),
        ("train --env Taxi-v3", "Taxi-v4"),
        ("train --env CartPole-v1 -n 0", "whole number from 1"),
        ("train --env CartPole-v1 -n nan", "whole number from 1"),
        ("train --env CartPole-v1 -params gamma=0.9", "name:value"),
        ("train --env CartPole-v1 -params gama:0.9", "Did you mean 'gamma'"),
        ("train --env CartPole-v1 -params gamma:1", "below 1"),
        ("train --env CartPole-v1 -params gamma:exit()", "cannot read"),
        ("train --env CartPole-v1 -conf none.yml", "none.yml: No such file"),
        ("train --env CartPole-v1 -tb notes.txt", "notes.txt"),
        ("train --env CartPole-v1 -f notes.txt", "notes.txt"),
        ("train --env CartPole-v1 -i notes.txt", "notes.txt"),
        ("train --env FrozenLake-v1 --env-kwargs map_name:9x9", "9x9"),
        ("train --env FrozenLake-v1 --eval-env-kwargs map_name:8x8", "64"),
        ("train -i {run} --env CartPole-v1", "Discrete(5)"),
        ("evaluate", "--env"),
        ("evaluate nowhere", "nowhere"),
        ("evaluate .", "not a run's folder"),
        ("evaluate --env CartPole-v1", "no run of CartPole-v1"),
        ("evaluate {run} --load-checkpoint 290", "nearest is at 300"),
        ("evaluate {run} --env CartPole-v1", "Discrete(5)"),
        ("enjoy {run} --video walk.txt", ".mp4"),
        ("fit none.csv", "none.csv"),
        ("fit notes.txt", "notes.txt"),
        ("export {run} -o samples.xls", ".csv"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing_behind(run, capsys, words, message):
    Path("notes.txt").write_text("hello\n")
    assert protorefine(words.format(run=run)) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["notes.txt"]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_command_has_help(capsys, command):
    assert protorefine(f"{command} --help") == 0
    assert f"usage: protorefine {command}" in capsys.readouterr().out


def test_the_model_and_the_lookahead_can_be_set(capsys):
    assert protorefine(f"train {CORRIDOR} -n 60 {QUIET} -params model:kernel lookahead:0") == 0
    agent = PrototypeLSPI.load(AGENT)
    assert (agent.model_kind, agent.settings.lookahead) == ("kernel", 0)
    assert protorefine(f"train {CORRIDOR} -n 60 {QUIET} -i {AGENT} -params lookahead:None") == 0
    agent = PrototypeLSPI.load(RUN.with_name("mine-Corridor-v0_2") / AGENT.name)
    assert (agent.model_kind, agent.settings.lookahead) == ("kernel", None)
    for wrong in ("model:mlp", "lookahead:-1"):
        assert protorefine(f"train {CORRIDOR} -params {wrong}") == 2
        assert f"{wrong.partition(':')[0]} must be" in capsys.readouterr().err


def test_train_ends_by_saying_what_looks_wrong(capsys):
    assert protorefine(f"train {CORRIDOR} --env-kwargs length:99 -n 40 {QUIET}") == 0
    assert summary(capsys)["Warning"].startswith("The reward has never varied")
    assert protorefine(f"train {CORRIDOR} -n 200 {QUIET}") == 0
    assert "Warning" not in summary(capsys)
