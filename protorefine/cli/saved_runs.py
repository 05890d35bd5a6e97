"""Flags that pick a saved agent, and the environment that its run recorded."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from protorefine.agents.prototype_lspi import PrototypeLSPI
from protorefine.agents.runner.baseline import most_copies, require_baseline
from protorefine.cli.options import add_baseline, at_least, configured, user_path
from protorefine.experiments.train.config import RunConfig
from protorefine.experiments.train.folder import RunFolder, numbered_run
from protorefine.experiments.user_code import find_baseline


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("saved agent")
    group.add_argument(
        "agent", nargs="?", type=user_path, help="a run's folder or an agent's file; or give --env"
    )
    group.add_argument(
        "-f", "--folder", type=user_path, default="logs", help="where to find --env's runs (logs)"
    )
    group.add_argument(
        "--exp-id", type=at_least(0), default=0, metavar="N", help="which of them (0: the latest)"
    )
    add_baseline(group, "the controller that it learned beside (the run's own)")
    which = group.add_mutually_exclusive_group()
    which.add_argument("--load-best", action="store_true", help="the run's best evaluated agent")
    which.add_argument(
        "--load-checkpoint", type=at_least(1), metavar="STEPS", help="one of the run's checkpoints"
    )
    which.add_argument("--load-last-checkpoint", action="store_true", help="its last checkpoint")


def chosen_agent(args: argparse.Namespace) -> tuple[Path, RunFolder | None]:
    """The agent's file, and its run if it lies in one."""
    if args.agent is None and args.env is None:
        raise ValueError("Name a run's folder or an agent's file, or find the run with --env.")
    path = args.agent or numbered_run(args.folder, args.env, args.exp_id)
    file, run = locate(path)
    if not (args.load_best or args.load_checkpoint or args.load_last_checkpoint):
        return file, run
    if run is None:
        raise ValueError(f"The --load flags choose within a run's folder; {path} is not in one.")
    if args.load_best:
        if not run.best_file.exists():
            raise FileNotFoundError(f"{run.path} was never evaluated; leave out --load-best.")
        return run.best_file, run
    saved = run.checkpoints()
    if not saved:
        raise FileNotFoundError(f"{run.path} has no checkpoints; train with --save-freq for them.")
    if args.load_checkpoint and args.load_checkpoint not in saved:
        nearest = min(saved, key=lambda steps: abs(steps - args.load_checkpoint))
        raise FileNotFoundError(
            f"{run.path} has no checkpoint at {args.load_checkpoint}; the nearest is at {nearest}."
        )
    return run.checkpoint_file(args.load_checkpoint or saved[-1]), run


def locate(path: Path) -> tuple[Path, RunFolder | None]:
    """The same for a run's folder, which stands for its last agent, or for a file."""
    if not path.is_dir():
        if not (path.exists() or Path(f"{path}.zip").exists()):
            raise FileNotFoundError(f"There is no run's folder or agent's file at {path}.")
        return path, RunFolder.at(path.parent)
    run = RunFolder.at(path)
    if run is None:
        raise FileNotFoundError(
            f"{path} is not a run's folder, such as logs/protorefine/CartPole-v1_1."
        )
    return run.agent_file, run


def recorded_config(run: RunFolder | None) -> RunConfig:
    """A run's environment and length. Its settings and seed are in the agent's own file."""
    if run is None:
        return RunConfig()
    return replace(RunConfig().updated_from(run.config_file), seed=None, settings={})


def fitted_agent(file: Path, baseline: str | None = None) -> PrototypeLSPI:
    controller = find_baseline(baseline) if baseline else None
    agent = PrototypeLSPI.load(file, tensorboard_log=None, baseline=controller)
    if agent.model_kind is None:
        raise ValueError(f"{file} has no policy yet: train or fit the agent first.")
    return agent


@contextmanager
def agent_in_env(
    args: argparse.Namespace, episodes: int = 1, copies: int | None = 1, **env_kwargs: Any
) -> Iterator[tuple[PrototypeLSPI, list[gym.Env]]]:
    """The chosen agent and copies of its environment, as recorded unless flags say otherwise."""
    file, run = chosen_agent(args)
    config = configured(recorded_config(run), args)
    agent, recipe = fitted_agent(file, config.baseline), config.recipe
    require_baseline(agent.baseline)
    copies = copies or most_copies(agent.baseline)
    with ExitStack() as stack:
        envs = recipe.make_copies(stack, episodes, copies, **env_kwargs)
        agent.set_env(envs[0])  # refuses spaces that do not fit
        print(f"Agent: {file} ({agent.num_timesteps:,} steps), in {recipe.id}")
        yield agent, envs
