"""The user's settings, defined once for the constructor, the command line and saved files."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

BASES = ("refined", "prototypes", "krylov", "fourier", "rbf", "tabular")
COUNT_BASES = ("krylov", "tabular")  # These exist only for a finite model.
MODELS = ("auto", "counts", "kernel", "network")
# What people bring along from SB3 scripts and the RL Zoo's files.
_SB3_OPTIONS = {
    *("policy", "policy_kwargs", "learning_rate", "batch_size", "buffer_size"),
    *("learning_starts", "train_freq", "n_steps", "n_envs", "normalize", "custom_objects"),
}


def _setting(default: Any, meaning: str, least: int = 0, most: int = 0) -> Any:
    return field(default=default, metadata={"help": meaning, "least": least, "most": most})


@dataclass(frozen=True)
class Settings:
    gamma: float = _setting(0.99, "discount, from 0 to below 1")
    basis: str = _setting("refined", f"features of the value function: {', '.join(BASES)}")
    learn_metric: bool = _setting(True, "learn which directions of the observation matter")
    n_prototypes: int = _setting(
        16, "most prototypes in a layer on counts; 12 times as many otherwise", 2, 1024
    )
    max_samples: int = _setting(100_000, "most transitions kept; past it they thin", 100, 10**7)
    max_states: int = _setting(4000, "most states of the estimated model", 16, 200_000)
    model: str = _setting("auto", f"kind of model to estimate: {', '.join(MODELS)}")
    lookahead: int | None = _setting(None, "steps that predict imagines ahead", 0, 100)
    memory: int | str = _setting("auto", "past steps that the policy reads, or auto", 0, 32)

    def __post_init__(self) -> None:
        gamma = self.gamma
        if isinstance(gamma, bool) or not isinstance(gamma, Real) or not 0 <= float(gamma) < 1:
            raise ValueError(f"gamma must be a number from 0 to below 1, not {gamma!r}; try 0.99.")
        for name, names in (("basis", BASES), ("model", MODELS)):
            if not isinstance(value := getattr(self, name), str) or value not in names:
                raise ValueError(f"{name} must be one of {', '.join(names)}, not {value!r}.")
        if not isinstance(self.learn_metric, bool | np.bool_):
            raise ValueError(f"learn_metric must be True or False, not {self.learn_metric!r}.")
        for setting in fields(self):
            value = getattr(self, setting.name)
            least, most = setting.metadata["least"], setting.metadata["most"]
            word = f"{setting.default!r} or " if most and isinstance(setting.default, str) else ""
            if (value is None and setting.default is None) or (word and str(value) == "auto"):
                continue
            if isinstance(value, float) and value.is_integer() and most:  # as in 1e5
                value = int(value)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if most and not (whole and least <= int(value) <= most):
                raise ValueError(
                    f"{setting.name} must be {word}a whole number from {least} to {most}, "
                    f"not {value!r}."
                )
            # Plain Python values, so that NumPy scalars survive JSON.
            object.__setattr__(
                self, setting.name, int(value) if most else type(setting.default)(value)
            )

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], other_options: Sequence[str] = ()) -> Self:
        """Like the constructor, but an unknown name is a ValueError that suggests the nearest."""
        known = [setting.name for setting in fields(cls)]
        for name in values:
            if name not in known:
                raise unknown_setting(name, [*known, *other_options])
        return cls(**values)


@dataclass(frozen=True)
class Hardware:
    """What the networks may use. It belongs to a machine, so it is never saved."""

    device: str = "cpu"
    cores: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.device, str) or self.device not in ("cpu", "gpu", "cuda"):
            raise ValueError(f"device must be 'cpu', 'gpu' or 'cuda', not {self.device!r}.")
        if isinstance(self.cores, bool) or self.cores not in (1, 2):
            raise ValueError(f"cores must be 1 or 2, not {self.cores!r}.")


def unknown_setting(name: object, known: Sequence[str]) -> ValueError:
    if name in _SB3_OPTIONS:
        hint = "SB3 has that option, but this agent does not need it: leave it out."
    elif close := difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.7):
        hint = f"Did you mean {close[0]!r}?"
    else:
        hint = f"Known: {', '.join(known)}."
    return ValueError(f"Unknown setting {name!r}. {hint}")
