"""Train an agent in an environment, or go on training a saved one."""

import argparse
import os
import sys
from itertools import pairwise
from statistics import fmean

from protorefine.agents.runner.evaluation import Evaluation
from protorefine.cli import options
from protorefine.cli.options import at_least, user_path
from protorefine.cli.saved_runs import locate, recorded_config
from protorefine.cli.summary import print_findings, print_rows, score, warn_of_cap
from protorefine.commands import command_line, quoted
from protorefine.experiments.train.run import RunOptions, TrainingRun

DEFAULT_EVALUATIONS = 5
MAX_DEFAULT_EVAL_FREQ = 25_000  # the RL Zoo's default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--n-timesteps", type=at_least(1), metavar="N", help="steps to take (10000)")
    add("-i", "--trained-agent", type=user_path, metavar="PATH", help="a run or file to resume")
    options.add_env_arguments(parser, required=False)
    options.add_setting_arguments(parser)

    add = parser.add_argument_group("output").add_argument
    add("-f", "--log-folder", type=user_path, default="logs", metavar="DIR", help="for runs (logs)")
    add("-tb", "--tensorboard-log", metavar="DIR", help="by default the run's folder; '' for none")
    add("--save-freq", type=at_least(-1), default=-1, metavar="N", help="steps per checkpoint")
    add("--log-interval", type=at_least(1), metavar="N", help="episodes per logged point")
    add("--verbose", type=int, choices=(0, 1, 2), default=1, help="0: the summary only; 2: tables")
    add("-P", "--progress", action="store_true", help="a progress bar even with --verbose 0")

    group = parser.add_argument_group("evaluation while training")
    add = group.add_argument
    add("--eval-freq", type=at_least(-1), metavar="N", help="steps between (a fifth); -1: never")
    add("--eval-episodes", type=at_least(1), default=5, metavar="N", help="episodes in each (5)")
    options.add_copies(group, "--n-eval-envs")
    options.add_key_values(group, "--eval-env-kwargs", help="override --env-kwargs there")
    options.add_step_cap(group)


def run(args: argparse.Namespace) -> None:
    agent_file, earlier_run = locate(args.trained_agent) if args.trained_agent else (None, None)
    config = options.configured(recorded_config(earlier_run), args)

    def report(step: int, result: Evaluation) -> None:
        if args.verbose:
            print(f"Step {step:,}: {score(result)}", flush=True)

    training = TrainingRun(config, _run_options(args, config.n_timesteps), agent_file, report)
    if args.verbose:
        seed, folder = training.config.seed, training.folder.path
        print(f"Training on {config.env} with seed {seed}, into {folder}", flush=True)
    training.train()
    try:
        _conclude(training, args.words)
    except OSError:
        if not training.stopped_by:
            raise
        # The terminal has gone, and Python would try once more to write to it on leaving.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if training.stopped_by:
        raise SystemExit(128 + training.stopped_by)


def _conclude(training: TrainingRun, words: list[str]) -> None:
    print_rows(_summary(training, words))
    print_findings(training.agent.diagnose())
    sys.stdout.flush()
    if training.evaluations:
        warn_of_cap(training.evaluations[max(training.evaluations)])


def _run_options(args: argparse.Namespace, n_timesteps: int) -> RunOptions:
    default_freq = min(-(-n_timesteps // DEFAULT_EVALUATIONS), MAX_DEFAULT_EVAL_FREQ)
    return RunOptions(
        log_folder=args.log_folder,
        tensorboard=args.tensorboard_log != "",
        tensorboard_log=user_path(args.tensorboard_log) if args.tensorboard_log else None,
        eval_freq=default_freq if args.eval_freq is None else max(0, args.eval_freq),
        eval_episodes=args.eval_episodes,
        n_eval_envs=args.n_eval_envs,
        eval_env_kwargs=args.eval_env_kwargs,
        max_episode_steps=args.max_episode_steps,
        save_freq=max(0, args.save_freq),
        log_interval=args.log_interval,
        progress_bar=args.progress or args.verbose > 0,
        verbose=max(0, args.verbose - 1),
        command=quoted(["protorefine", *args.words]),
    )


def _summary(training: TrainingRun, words: list[str]) -> dict[str, object]:
    agent, folder = training.agent, training.folder
    stopped = f", stopped by {training.stopped_by.name}" if training.stopped_by else ""
    rows: dict[str, object] = {"Steps": f"{agent.num_timesteps:,}{stopped}"}
    if agent.num_timesteps in training.evaluations:
        rows["Score"] = score(training.evaluations[agent.num_timesteps])
    elif returns := [episode["r"] for episode in agent.ep_info_buffer]:
        rows["Score"] = f"{fmean(returns):.4g} while exploring, over {len(returns)} episodes"
    if agent.follows_baseline:
        rows["Policy"] = "still the baseline, as the samples show no gain on it"
    rows["Saved"] = folder.agent_file
    if agent.num_timesteps < training.end:
        rows["Resume"] = _resume_command(training, words)
    else:
        rows["Evaluate"] = command_line("protorefine", "evaluate", folder.path)
    if training.tensorboard_root:
        rows["TensorBoard"] = command_line("tensorboard", "--logdir", training.tensorboard_root)
    return rows


def _resume_command(training: TrainingRun, words: list[str]) -> str:
    """The command that was given, now from the saved agent and for the steps that are left."""
    replaced = {"-i", "--trained-agent", "-n", "--n-timesteps"}
    kept = [word for before, word in pairwise(["", *words]) if not {before, word} & replaced]
    left = training.end - training.agent.num_timesteps
    return command_line("protorefine", *kept, "-i", training.folder.path, "-n", str(left))
