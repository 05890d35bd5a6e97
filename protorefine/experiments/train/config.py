"""A run's configuration: YAML in the RL Zoo's form, overridden by the command line."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import yaml

from protorefine.experiments.environments import EnvRecipe, WrapperEntry
from protorefine.experiments.user_code import find_baseline
from protorefine.settings import Hardware, Settings, unknown_setting

SETTING_KEYS = tuple(setting.name for setting in fields(Settings))
AGENT_KEYS = (*SETTING_KEYS, "use_masks", "max_deviation", "exploration", *vars(Hardware()))
EXPECTED = {
    "baseline": "a controller's name, such as plant:rule",
    "env": "a Gymnasium id",
    "env_kwargs": "names with values, such as {is_slippery: false}",
    "env_wrapper": "a wrapper class's full name, or a list of them",
    "gym_packages": "a module's name, or a list of them",
    "n_timesteps": "a whole number from 1, such as 10000",
    "seed": "a whole number from 0",
    "use_masks": "true or false",
}
TUPLE_TAG = "tag:yaml.org,2002:python/tuple"
INT_TAG, FLOAT_TAG = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"
# YAML 1.1, which PyYAML reads, takes 1e5 and 09 for text, 010 for 8 and 1:30 for 90.
DECIMAL = re.compile(r"[-+]?[0-9][0-9_]*$")
EXPONENT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$")


@dataclass(frozen=True)
class RunConfig:
    """In YAML each field is a key, except `settings`, whose entries stand beside the others."""

    env: str | None = None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    env_wrapper: tuple[WrapperEntry, ...] = ()
    gym_packages: tuple[str, ...] = ()
    n_timesteps: int = 10_000
    seed: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    baseline: str | None = None

    @property
    def recipe(self) -> EnvRecipe:
        if self.env is None:
            raise ValueError("Name the environment with --env, such as --env CartPole-v1.")
        return EnvRecipe(self.env, self.env_kwargs, self.gym_packages, self.env_wrapper)

    @property
    def agent_options(self) -> dict[str, Any]:
        """The settings, with the baseline that is named."""
        return {**self.settings, "baseline": self.baseline and find_baseline(self.baseline)}

    def updated(self, entries: Mapping[str, Any]) -> Self:
        """Checked entries override these ones; `env_kwargs` are overridden one by one."""
        changes = {key: _checked(key, value) for key, value in entries.items()}
        settings = {key: changes.pop(key) for key in AGENT_KEYS if key in changes}
        Settings(**{key: settings[key] for key in SETTING_KEYS if key in settings})
        # One environment's arguments mean nothing to another.
        kept = self.env_kwargs if self.env in (None, changes.get("env", self.env)) else {}
        changes["env_kwargs"] = {**kept, **changes.get("env_kwargs", {})}
        changes["gym_packages"] = tuple(
            dict.fromkeys([*self.gym_packages, *changes.get("gym_packages", ())])
        )
        return replace(self, **changes, settings={**self.settings, **settings})

    def updated_from(self, path: Path, env_id: str | None = None) -> Self:
        """Overridden by a YAML or JSON file: its section for the environment, or all of it."""
        try:
            return self.updated(_section(_document(path), env_id))
        except json.JSONDecodeError as error:
            problem = f"line {error.lineno}: {error.msg}."
            raise ValueError(f"{path} is not valid JSON: {problem}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"{path} is not valid YAML: {_one_line(error)}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def to_yaml(self) -> str:
        """Text from which `updated_from` gives this configuration back."""
        entries = {
            "n_timesteps": self.n_timesteps,
            "seed": self.seed,
            "gym_packages": list(self.gym_packages),
            "env_kwargs": dict(self.env_kwargs),
            "env_wrapper": list(self.env_wrapper),
            **({"baseline": self.baseline} if self.baseline else {}),
            **self.settings,
        }
        return yaml.dump({self.env: entries}, Dumper=_Dumper, sort_keys=False)


RUN_KEYS = tuple(entry.name for entry in fields(RunConfig) if entry.name != "settings")
KEYS = (*RUN_KEYS, *AGENT_KEYS)


def _checked(key: str, value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # the Zoo writes `n_timesteps: !!float 1e5`
    match key, value:
        case ("env", str()) | ("baseline", str() | None):
            return value
        case "env_kwargs", None | Mapping():
            return value or {}
        case "env_wrapper" | "gym_packages", None | str() | Mapping():
            return _checked(key, [value] if value else [])
        case "env_wrapper", list() | tuple():
            return tuple(value)
        case "gym_packages", list() | tuple() if all(isinstance(name, str) for name in value):
            return tuple(value)
        case "n_timesteps", int() if value >= 1 and value is not True:
            return value
        case "seed", None | int() if not isinstance(value, bool) and (value or 0) >= 0:
            return value
        case "use_masks", bool():
            return value
        case _ if key in AGENT_KEYS and key not in EXPECTED:  # The agent checks these.
            return value
    if key in EXPECTED:
        given = f"the text {value!r}" if isinstance(value, str) else repr(value)
        raise ValueError(f"{key} must be {EXPECTED[key]}, not {given}.")
    raise unknown_setting(key, KEYS)


def _document(path: Path) -> Any:
    """JSON goes to its own parser, because YAML forbids the tabs that may indent it."""
    content = path.read_bytes()
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError) as not_json:
        try:
            return yaml.load(content, _Loader)
        except yaml.YAMLError as not_yaml:
            raise (not_json if path.suffix.lower() == ".json" else not_yaml) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"it repeats {key!r}; keep one of them.")
        entries[key] = value
    return entries


def _section(document: Any, env_id: str | None) -> Mapping[str, Any]:
    if not isinstance(document, Mapping):
        raise ValueError("expected lines of `name: value`, such as `gamma: 0.99`.")
    headings = [
        key for key, value in document.items() if key not in KEYS and isinstance(value, dict | None)
    ]
    if not headings:
        return document
    if loose := [key for key in document if key not in headings]:
        raise ValueError(
            f"{loose[0]!r} stands beside {headings[0]!r}, which is no setting. Indent each "
            "setting under an environment's id, or give settings alone."
        )
    named = [key for key in document if key != "default"]
    if env_id is None and len(named) == 1:
        env_id = named[0]
    if env_id in document:
        return {**(document[env_id] or {}), "env": env_id}
    if "default" in document:
        return document["default"] or {}
    sections = ", ".join(map(str, named))
    if env_id is None:
        raise ValueError(f"choose one of its sections with --env: {sections}.")
    raise ValueError(f"it has no section `{env_id}:` or `default:`, only {sections}.")


def _one_line(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        remedy = "Use plain spaces to indent, and one after each colon."
        return f"line {error.problem_mark.line + 1}: {error.problem}. {remedy}"
    return " ".join(str(error).split())


class _Loader(yaml.SafeLoader):
    """Safe YAML with tuples and decimal numbers, in which a repeated key is an error."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise ValueError(f"line {line} repeats {key.value!r}; keep one of them.")
            seen.add(str(key.value))
        return node

    def construct_number(self, node: Any) -> int | float | str:
        text = self.construct_scalar(node)
        if ":" in text:
            return text
        if node.tag == FLOAT_TAG:
            return self.construct_yaml_float(node)
        return int(text.replace("_", "")) if DECIMAL.match(text) else self.construct_yaml_int(node)

    def construct_tuple(self, node: Any) -> tuple:
        return tuple(self.construct_sequence(node, deep=True))


class _Dumper(yaml.SafeDumper):
    """Keeps tuples apart from lists, as an environment's arguments may need."""


_Loader.add_constructor(TUPLE_TAG, _Loader.construct_tuple)
for _tag in (INT_TAG, FLOAT_TAG):
    _Loader.add_constructor(_tag, _Loader.construct_number)
_Dumper.add_representer(tuple, lambda dump, items: dump.represent_sequence(TUPLE_TAG, items, True))
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(FLOAT_TAG, EXPONENT, list("-+.0123456789"))
    _side.add_implicit_resolver(INT_TAG, DECIMAL, list("-+0123456789"))
