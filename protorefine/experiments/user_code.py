"""A user's modules and functions, found by name."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from protorefine.commands import command_line


def find_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise ValueError(f"{name!r} is not a module's name; give one such as my_package.envs.")
    # `python -m` looks in the current folder, and the installed command should do the same.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(
            f"Cannot import {name!r}: {error}. Install it with {command_line('pip', 'install')}, "
            "or start in the folder that holds it."
        ) from error


def find_function(name: str, purpose: str) -> Callable[..., Any]:
    """`module:function`, or `module:object.method`. `purpose` says in errors what it must do."""
    function = _find(name)
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"{name} must be a function {purpose}.")
    return function


def find_baseline(name: str) -> Any:
    """The same for a controller, which may also be an object with SB3's `predict`."""
    if not all(name.partition(":")):
        raise ValueError(f"Name a baseline as MODULE:NAME, such as plant:rule, not {name!r}.")
    found = _find(name)
    if isinstance(found, type) or not (callable(found) or hasattr(found, "predict")):
        raise ValueError(
            f"{name} must be a function from an observation to an action, or an object (not its "
            "class) that can be called so or has SB3's predict."
        )
    return found


def _find(name: str) -> Any:
    module_name, _, path = name.partition(":")
    try:
        module = find_module(module_name)
    except SyntaxError as error:
        raise ValueError(f"Cannot import {module_name!r}: {error}.") from error
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError as error:
        raise ValueError(f"{module_name} has no function named {path!r}.") from error
