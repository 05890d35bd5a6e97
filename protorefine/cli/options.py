"""Flags that several commands share, spelled as in the RL Zoo."""

import argparse
import ast
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from protorefine.experiments.environments import EnvRecipe
from protorefine.experiments.train.config import RunConfig
from protorefine.settings import Settings

WORDS = {"true": True, "false": False, "none": None, "null": None}


def at_least(least: int) -> Callable[[str], int]:
    """An argparse type for whole numbers, which may be written 10_000 or 1e4."""

    def whole_number(text: str) -> int:
        number = int(text) if text.isdecimal() else float(text)
        if not (number % 1 == 0 and number >= least):
            raise argparse.ArgumentTypeError(f"needs a whole number from {least}, not {text!r}")
        return int(number)

    whole_number.__name__ = "whole number"  # argparse puts this in its message
    return whole_number


def user_path(text: str) -> Path:
    """An argparse type for paths; shells leave the ~ of `--flag=~/x` as it is."""
    return Path(os.path.expanduser(text))


def parse_value(text: str) -> Any:
    """A Python literal, `dict(a=1)`, or else a bare word as text. Nothing is evaluated."""
    text = text.strip()
    try:
        return _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        if not text or set(text) & set("([{'\""):
            raise ValueError(
                f"cannot read the value {text!r}; write a number, True, False, None, a word, "
                "quoted text, or a list, tuple or dict of those"
            ) from None
        return WORDS.get(text.lower(), text)


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(k.arg for k in node.keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_literal, keys), map(_literal, values), strict=True))
        case ast.List(elts=items):
            return list(map(_literal, items))
        case ast.Tuple(elts=items):
            return tuple(map(_literal, items))
        case ast.Constant(value=str() | int() | float() | None) | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a literal")


class KeyValues(argparse.Action):
    """Gathers `name:value` words into a dict; the flag may be repeated."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        pairs = dict(getattr(namespace, self.dest) or {})
        for word in values:
            name, colon, text = word.partition(":")
            if not (colon and name.isidentifier() and text):
                raise argparse.ArgumentError(self, f"write name:value, not {word!r}")
            try:
                pairs[name] = parse_value(text)
            except ValueError as error:
                raise argparse.ArgumentError(self, f"{name}: {error}") from None
        setattr(namespace, self.dest, pairs)


def add_key_values(parser: Any, *flags: str, help: str) -> None:
    parser.add_argument(
        *flags, nargs="+", action=KeyValues, default={}, metavar="NAME:VALUE", help=help
    )


def add_env_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    group = parser.add_argument_group("environment")
    group.add_argument("--env", required=required, metavar="ID", help="a Gymnasium id")
    add_key_values(group, "--env-kwargs", help="arguments for the environment")
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    group.add_argument(
        "--gym-packages", **names, metavar="MODULE", help="modules that register environments"
    )
    group.add_argument(
        "--env-wrapper", **names, metavar="MODULE.CLASS", help="wrappers, the inmost first"
    )


def add_step_cap(parser: Any) -> None:
    parser.add_argument(
        "--max-episode-steps",
        type=at_least(1),
        metavar="N",
        help="cap on a scored episode (the time limit, or 10000 if there is none)",
    )


def add_copies(parser: Any, flag: str) -> None:
    meaning = "copies side by side (up to 20 of a built-in environment, otherwise 1)"
    parser.add_argument(flag, type=at_least(1), metavar="N", help=meaning)


def env_recipe(args: argparse.Namespace) -> EnvRecipe:
    return EnvRecipe(args.env, args.env_kwargs, tuple(args.gym_packages), tuple(args.env_wrapper))


def add_setting_arguments(parser: argparse.ArgumentParser) -> None:
    listed = "; ".join(
        f"{each.name} ({each.default}): {each.metadata['help']}" for each in fields(Settings)
    )
    group = parser.add_argument_group("agent")
    group.add_argument("--seed", type=at_least(-1), help="by default, or with -1, a random one")
    add_key_values(group, "-params", "--hyperparams", help=listed.replace("%", "%%"))
    group.add_argument(
        "-conf", "--conf-file", type=user_path, metavar="YAML", help="the same and more, in a file"
    )
    add_baseline(group, "a controller to start from, and to stay near")
    group.add_argument(
        "--max-deviation",
        nargs="+",
        type=float,
        metavar="X",
        help="the most that an action differs from the baseline's, or that for each axis; for "
        "finite actions, the share of exploring steps that may differ",
    )
    group.add_argument("--exploration", type=float, metavar="X", help="a factor on exploring (1)")


def add_baseline(parser: Any, meaning: str) -> None:
    parser.add_argument("--baseline", metavar="MODULE:NAME", help=meaning)


def configured(config: RunConfig, args: argparse.Namespace) -> RunConfig:
    """A configuration overridden by -conf, then -params, then flags, where a command has them."""
    flags = {
        name: value
        for name in ("env", "env_kwargs", "gym_packages", "env_wrapper", "n_timesteps", "seed")
        if (value := getattr(args, name, None)) not in (None, [], {}, -1)
    }
    for name in ("baseline", "max_deviation", "exploration"):
        if (value := getattr(args, name, None)) is not None:
            flags[name] = value[0] if isinstance(value, list) and len(value) == 1 else value
    if getattr(args, "conf_file", None):
        config = config.updated_from(args.conf_file, args.env or config.env)
    return config.updated(getattr(args, "hyperparams", {})).updated(flags)
