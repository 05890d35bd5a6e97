"""Environments described by plain data, so that a run can record one and make it again."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from protorefine.agents.runner.collector import make_env
from protorefine.experiments.user_code import find_module

# As in the RL Zoo's `env_wrapper`: "module.Class", or {"module.Class": {argument: value}}.
WrapperEntry = str | Mapping[str, Mapping[str, Any] | None]

MAX_DEFAULT_COPIES = 20
_BUILT_IN = ("gymnasium.envs.", "protorefine.envs.")


@dataclass(frozen=True)
class EnvRecipe:
    """An id, its keyword arguments, the packages that register it, and wrappers inmost first."""

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    packages: Sequence[str] = ()
    wrappers: Sequence[WrapperEntry] = ()

    @property
    def name(self) -> str:
        return file_name(self.id)

    def make(self, **more_kwargs: Any) -> gym.Env:
        module, _, _ = self.id.rpartition(":")  # Gymnasium's "module:Id-v0"
        for package in [*self.packages, module] if module else self.packages:
            find_module(package)
        wrappers = [_wrapper(entry) for entry in self.wrappers]
        kwargs = {**self.kwargs, **more_kwargs}
        try:
            env = make_env(self.id, **kwargs)
        except (LookupError, AssertionError, AttributeError) as error:
            if not kwargs:
                raise  # then it is the environment's fault, and its traceback will help
            raise ValueError(f"{self.id} refuses the arguments {kwargs}: {error!r}") from error
        for wrapper, arguments in wrappers:
            try:
                env = wrapper(env, **arguments)
            except (TypeError, KeyError, AssertionError, gym.error.Error) as error:
                env.close()
                raise ValueError(
                    f"{wrapper.__name__} cannot wrap {self.id} with the arguments {arguments}: "
                    f"{str(error) or 'it refuses this environment'}"
                ) from error
        return env

    def make_copies(
        self, stack: ExitStack, episodes: int, copies: int | None, **more_kwargs: Any
    ) -> list[gym.Env]:
        """Copies on which to play so many episodes side by side. `stack` closes them.

        By default there are several only of an environment known to be cheap and self-contained.
        """
        first = stack.enter_context(closing(self.make(**more_kwargs)))
        if copies is None:
            built_in = type(first.unwrapped).__module__.startswith(_BUILT_IN)
            plain = not self.wrappers and first.render_mode is None
            copies = MAX_DEFAULT_COPIES if built_in and plain else 1
        others = (self.make(**more_kwargs) for _ in range(min(copies, episodes) - 1))
        return [first, *(stack.enter_context(closing(env)) for env in others)]


def file_name(env_id: str) -> str:
    """The id as one part of a path; a namespace is joined by "-", as in the RL Zoo."""
    return re.sub(r"[/\\:]", "-", env_id)


def _wrapper(entry: WrapperEntry) -> tuple[type[gym.Wrapper], dict[str, Any]]:
    match list(entry.items()) if isinstance(entry, Mapping) else [(entry, None)]:
        case [(str(path), None | Mapping() as arguments)] if "." in path:
            module, _, name = path.rpartition(".")
        case _:
            raise ValueError(
                f"Cannot read the wrapper {entry!r}. Give a class's full name, such as "
                "gymnasium.wrappers.TimeLimit, with any arguments indented below it."
            )
    wrapper = getattr(find_module(module), name, None)
    # Nothing else is called, so a run's settings cannot name an arbitrary function.
    if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
        raise ValueError(f"{module} has no subclass of gymnasium.Wrapper named {name!r}.")
    return wrapper, dict(arguments or {})
