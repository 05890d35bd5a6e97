"""Fit an agent to logged transitions, with no environment."""

import argparse
import sys
import textwrap
import warnings
from contextlib import closing
from pathlib import Path

from protorefine.agents.prototype_lspi import PrototypeLSPI
from protorefine.cli.options import add_env_arguments, add_setting_arguments, configured, user_path
from protorefine.cli.summary import print_findings, print_rows
from protorefine.commands import command_line
from protorefine.data.arrays import side_by_side
from protorefine.data.columns import ROLES
from protorefine.data.transitions import RewardFunction, Transitions
from protorefine.experiments.train.config import RunConfig
from protorefine.experiments.user_code import find_function


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a CSV (also compressed), .xlsx, .parquet or .npz file, or a Minari folder")
    add("-o", "--output", type=user_path, default="agent.zip", metavar="FILE", help="(agent.zip)")
    add("--minari", action="store_true", help="data is the id of a local Minari dataset")
    add(
        "--columns",
        nargs="+",
        action="extend",
        type=_role_and_name,
        default=[],
        metavar="ROLE:NAME",
        help="the file's own names, such as 'obs:T room' 'obs:flow*' action:valve; the roles are "
        + ", ".join(names[0] for names in ROLES.values()),
    )
    add(
        "--labels",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="columns whose numbers name things and are no quantities; obs and action stand for "
        "all of theirs",
    )
    add("--reward", metavar="MODULE:FUNCTION", help="gets the transitions, returns their rewards")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a CSV's decimal mark, if in doubt")
    add("-tb", "--tensorboard-log", metavar="DIR", help="log the fit to TensorBoard")
    add_env_arguments(parser, required=False)
    add_setting_arguments(parser)
    parser.epilog = "--env only supplies the spaces, which are otherwise inferred from the data."


def run(args: argparse.Namespace) -> None:
    config = configured(RunConfig(), args)
    data = _in_spaces(logged := _read(args), config, args.labels)
    tensorboard_log = user_path(args.tensorboard_log) if args.tensorboard_log else None
    agent = PrototypeLSPI(
        observation_space=data.observation_space,
        action_space=data.action_space,
        seed=config.seed,
        tensorboard_log=tensorboard_log,
        **config.agent_options,
    ).fit(data)
    output = args.output if args.output.suffix.lower() == ".zip" else Path(f"{args.output}.zip")
    agent.save(output)
    rows: dict[str, object] = {
        "Transitions": f"{len(data):,}",
        "Episodes": f"{data.starts.sum():,}, of which {data.terminated.sum():,} terminated",
        "Observations": data.observation_space,
        "Actions": data.action_space,
    }
    if data.observation_names:
        rows["Names"] = textwrap.shorten(", ".join(data.observation_names), 400, placeholder=" ...")
    inferred = config.env is None and logged.observation_space is None
    if inferred and not args.labels and not (side_by_side(data.observations) % 1).any():
        rows["Observations"] = (
            f"{data.observation_space}: whole numbers, read as quantities. If they only name "
            "states, add --labels obs."
        )
    if report := agent.last_fit:
        if report.samples < len(data):
            rows["Transitions"] = f"{len(data):,}, thinned to {report.samples:,} by max_samples"
        ending = "converged" if report.converged else "not converged"
        states = f"{report.model_states:,} model states, " if report.model_states else ""
        rows["Fit"] = (
            f"{states}{report.prototypes} prototypes, {ending} after "
            f"{report.layers} layers (Bellman residual {report.bellman_residual:.3g})"
        )
        rows["Policy"] = report.log or (
            "The log is too short to judge this policy, which may be worse than the logged one."
        )
    rows["Saved"] = output
    if tensorboard_log:
        rows["TensorBoard"] = command_line("tensorboard", "--logdir", tensorboard_log)
    print_rows(rows)
    print_findings(agent.diagnose())


def _role_and_name(word: str) -> tuple[str, str]:
    role, _, name = word.partition(":")
    if not (role and name):
        raise argparse.ArgumentTypeError(
            f"write ROLE:NAME for each column, in quotes if it has spaces, not {word!r}"
        )
    return role, name


def _reward_function(name: str) -> RewardFunction:
    module, _, function = name.rpartition(":")
    if not (module and function):
        raise ValueError(
            f"--reward takes MODULE:FUNCTION, such as plant:reward for plant.py, not {name!r}. "
            "To name a column of rewards, use --columns reward:NAME."
        )
    return find_function(name, "from transitions to their rewards")


def _read(args: argparse.Namespace) -> Transitions:
    if args.minari and args.columns:
        raise ValueError("A Minari dataset has no columns to name. Leave out --columns.")
    reward = None if args.reward is None else _reward_function(args.reward)
    columns: dict[str, list[str]] = {}
    for role, name in args.columns:
        columns.setdefault(role, []).append(name)
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = _show_warning
        if args.minari:
            return Transitions.from_minari(args.data, reward=reward)
        path = user_path(args.data)
        return Transitions.read(path, columns=columns, reward=reward, decimal=args.decimal)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"protorefine fit: warning: {message}", file=sys.stderr)


def _in_spaces(data: Transitions, config: RunConfig, labels: list[str]) -> Transitions:
    if config.env is None:
        return data.with_spaces(labels=labels)
    with closing(config.recipe.make()) as env:
        return data.with_spaces(env.observation_space, env.action_space, labels=labels)
