"""Write a saved agent's policy as C, ONNX or Python, or its samples as CSV, NPZ or for Minari."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np

from protorefine.agents.linear_policy import LinearPolicy
from protorefine.agents.prototype_lspi import PrototypeLSPI
from protorefine.agents.runner.baseline import most_copies, require_baseline
from protorefine.agents.runner.evaluation import Evaluation, run_episodes
from protorefine.cli.options import (
    add_copies,
    add_env_arguments,
    add_step_cap,
    at_least,
    configured,
    user_path,
)
from protorefine.cli.saved_runs import (
    add_agent_arguments,
    chosen_agent,
    fitted_agent,
    recorded_config,
)
from protorefine.cli.summary import print_rows, score, warn_of_cap
from protorefine.experiments.train.config import RunConfig

POLICIES, SAMPLES = (".c", ".onnx", ".py"), (".csv", ".npz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    meaning = "the policy as .c, .onnx or .py, or the samples as .csv or .npz"
    add("-o", "--output", type=user_path, metavar="FILE", help=meaning)
    add("--minari", metavar="ID", help="a new local Minari dataset, such as mine/cartpole-v0")
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "float64"),
        default="auto",
        help="of an ONNX model (auto: float32 where that gives the same actions)",
    )
    group = parser.add_argument_group("scoring an exported policy beside the agent's predict")
    add = group.add_argument
    add("--episodes", type=at_least(0), default=20, metavar="N", help="0 to skip it (20)")
    add("--seed", type=at_least(0), default=0, help="episode i is reset with this plus i (0)")
    add_copies(group, "--n-envs")
    add_step_cap(group)
    add_agent_arguments(parser)
    add_env_arguments(parser, required=False)


def run(args: argparse.Namespace) -> None:
    suffix = args.output.suffix.lower() if args.output else None
    if args.output and suffix not in POLICIES + SAMPLES:
        raise ValueError(
            f"Cannot write '{args.output}': end its name in .c, .onnx or .py for the policy, "
            "or in .csv or .npz for the samples."
        )
    file, folder = chosen_agent(args)
    if suffix in POLICIES:
        _export_policy(args, file, configured(recorded_config(folder), args))
        return
    data = PrototypeLSPI.load(file, tensorboard_log=None).transitions()
    if args.minari:
        data.to_minari(args.minari)
    else:
        data.write(args.output)
    print(f"Wrote {len(data):,} transitions to {args.minari or args.output}")


def _export_policy(args: argparse.Namespace, file: Path, config: RunConfig) -> None:
    from protorefine.agents.export.files import ExportedPolicy  # slow, and --help has no use for it

    agent, obstacle = _agent(args, file, config)
    policy = _linear_policy(agent, file)
    masked = agent.use_masks and agent.transitions().action_masks is not None
    with ExitStack() as stack:
        envs, obstacle = ([], obstacle) if obstacle else _environments(args, config, agent, stack)
        policy.export(args.output, action_masks=masked, precision=args.precision)
        print_rows(_description(args.output, config, agent, masked, policy.memory_length))
        try:
            spaces = agent.observation_space, agent.action_space
            exported = ExportedPolicy(args.output, *spaces, agent.baseline) if envs else None
        except ValueError as error:
            envs, obstacle = [], str(error)
        if not envs:
            print(f"Not scored. {obstacle}")
            return
        seeds, cap = range(args.seed, args.seed + args.episodes), args.max_episode_steps
        ours, theirs = (
            run_episodes(player, envs, seeds, max_steps=cap, use_masks=agent.use_masks)
            for player in (exported, agent)
        )
    print(f"Returns in {config.env}")
    print_rows(
        {
            "Exported file": score(ours),
            "Agent's predict": score(theirs),
            "Difference": _difference(ours, theirs),
        }
    )
    warn_of_cap(ours if ours.capped.any() else theirs)


def _agent(args: argparse.Namespace, file: Path, config: RunConfig) -> tuple[PrototypeLSPI, str]:
    """The agent, and why it cannot be scored. Its baseline is imported only to score it."""
    if not args.episodes:
        return fitted_agent(file), "There were no episodes to play."
    try:
        agent = fitted_agent(file, config.baseline)
        require_baseline(agent.baseline)
    except ValueError as error:
        if args.baseline:
            raise
        return fitted_agent(file), f"The baseline is not at hand: {error}"
    return agent, ""


def _linear_policy(agent: PrototypeLSPI, file: Path) -> LinearPolicy:
    try:
        return agent.linear_policy()
    except ValueError:
        print(f"{file} was saved without a linear policy; fitting one to its samples.", flush=True)
    # A second copy, so that the file is scored against the agent as it was saved.
    return PrototypeLSPI.load(file, tensorboard_log=None).replan().linear_policy()


def _environments(
    args: argparse.Namespace, config: RunConfig, agent: PrototypeLSPI, stack: ExitStack
) -> tuple[list[gym.Env], str]:
    """Copies to score in, or why there are none. Only one that flags asked for is required."""
    if config.env is None:
        return [], "Name an environment with --env to see how the file does beside predict."
    copies = args.n_envs or most_copies(agent.baseline)
    try:
        envs = config.recipe.make_copies(stack, args.episodes, copies)
        agent.set_env(envs[0])  # refuses spaces that do not fit
    except (ValueError, OSError) as error:
        if args.env or args.env_kwargs or args.env_wrapper or args.gym_packages:
            raise
        return [], f"The run's environment is not at hand: {error}"
    return envs, ""


def _description(
    output: Path, config: RunConfig, agent: PrototypeLSPI, masked: bool, memory: int
) -> dict[str, object]:
    from protorefine.agents.export import c_text, onnx_file  # These are slow to import too.

    suffix, size = output.suffix.lower(), f"{output.stat().st_size / 1000:,.1f} kB"
    rows: dict[str, object] = {"Wrote": f"{output} ({size})"}
    step = f"{c_text.identifier(output.stem)}_step"
    if suffix == ".c":
        rows["Wrote"] = f"{output} ({size} of text) and {output.with_suffix('.h')}"
    if suffix == ".onnx":
        rows["Precision"] = onnx_file.precision_of(output)
    if masked:
        how = f"to {step}" if suffix == ".c" else "to the file as action_masks"
        rows["Masks"] = f"The agent learned with action masks; give them {how}."
    if agent.baseline is not None:
        how = f"to {step}" if suffix == ".c" else "to the file as baseline_action"
        idle = " The samples show no gain on it yet, so the file gives that action."
        rows["Baseline"] = f"At each step, give its action {how}.{idle * agent.follows_baseline}"
    if memory:
        how = {
            ".c": f"the same state, through {step}",
            ".onnx": "next_state back as state",
            ".py": "back the state from predict_with_state",
        }[suffix]
        rows["Memory"] = f"{memory} step{'s' * (memory > 1)}; at each step, give the file {how}."
    if config.env_wrapper:
        names = (name if isinstance(name, str) else ", ".join(name) for name in config.env_wrapper)
        rows["Wrappers"] = (
            f"The file does not include {', '.join(names)}. Do to its observations and actions "
            "whatever they did."
        )
    return rows


def _difference(ours: Evaluation, theirs: Evaluation) -> str:
    """Of the returns, episode by episode, which takes the luck of the starts out of the error."""
    gains = ours.returns - theirs.returns
    if not gains.any():
        return "none in any episode"
    if len(gains) == 1:
        return f"{gains[0]:+.3g} for the file"
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return f"{gains.mean():+.3g} for the file, with a standard error of {error:.2g}"
