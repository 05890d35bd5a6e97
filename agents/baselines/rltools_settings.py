"""The settings of RLtools' SAC: its authors' own, and the check on a user's."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

# From examples/learning_curves in rl-tools/python-interface, for Hopper-v4 and Ant-v4.
LOCOMOTION_SETTINGS = {
    "ACTOR_HIDDEN_DIM": 256,
    "CRITIC_HIDDEN_DIM": 256,
    "ACTOR_BATCH_SIZE": 256,
    "CRITIC_BATCH_SIZE": 256,
    "OPTIMIZER_ALPHA": 3e-4,
    "OPTIMIZER_EPSILON": 1e-8,
    "ALPHA": 1.0,
    "N_WARMUP_STEPS": 10_000,
}
_LOCOMOTION = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
_DEFAULT_BATCH_SIZE = 100

ACTIVATIONS = ("IDENTITY", "RELU", "GELU", "TANH", "FAST_TANH", "SIGMOID")
# Each whole number has its least value.
_COUNTS = {
    "ACTOR_BATCH_SIZE": 1,
    "CRITIC_BATCH_SIZE": 1,
    "ACTOR_HIDDEN_DIM": 1,
    "CRITIC_HIDDEN_DIM": 1,
    "ACTOR_NUM_LAYERS": 2,
    "CRITIC_NUM_LAYERS": 2,
    "ACTOR_TRAINING_INTERVAL": 1,
    "CRITIC_TRAINING_INTERVAL": 1,
    "CRITIC_TARGET_UPDATE_INTERVAL": 1,
    "N_WARMUP_STEPS": 1,
    "N_WARMUP_STEPS_ACTOR": 1,
    "N_WARMUP_STEPS_CRITIC": 1,
    "REPLAY_BUFFER_CAP": 1,
}
MAX_COUNT = 2**31 - 1
_NUMBERS = (
    "GAMMA",
    "ACTOR_POLYAK",
    "CRITIC_POLYAK",
    "ALPHA",
    "TARGET_ENTROPY",
    "LOG_STD_LOWER_BOUND",
    "LOG_STD_UPPER_BOUND",
    "LOG_PROBABILITY_EPSILON",
    "OPTIMIZER_ALPHA",
    "OPTIMIZER_BETA_1",
    "OPTIMIZER_BETA_2",
    "OPTIMIZER_EPSILON",
    "OPTIMIZER_EPSILON_SQRT",
)
_BOOLEANS = ("ADAPTIVE_ALPHA", "IGNORE_TERMINATION", "SHARED_BATCH")
_FUNCTIONS = ("ACTOR_ACTIVATION_FUNCTION", "CRITIC_ACTIVATION_FUNCTION")
NAMES = (*_COUNTS, *_NUMBERS, *_BOOLEANS, *_FUNCTIONS)


def published_settings(env_ids: Iterable[str]) -> tuple[str, dict[str, Any]]:
    """Where the settings for the task come from, and those that differ from the defaults."""
    names = {env_id.rpartition("-v")[0] for env_id in env_ids}
    if names.intersection(_LOCOMOTION):
        return "RLtools' settings for Hopper and Ant", dict(LOCOMOTION_SETTINGS)
    # Its README trains on Pendulum with the defaults.
    return ("RLtools' defaults" if "Pendulum" in names else "untuned, RLtools' defaults"), {}


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise a ValueError unless all is safe to paste into C++, and meets its static assertions."""
    for name, value in settings.items():
        if wanted := _unmet(name, value):
            raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    batch = settings.get("ACTOR_BATCH_SIZE", _DEFAULT_BATCH_SIZE)
    if batch != settings.get("CRITIC_BATCH_SIZE", _DEFAULT_BATCH_SIZE):
        raise ValueError("ACTOR_BATCH_SIZE and CRITIC_BATCH_SIZE must be equal; give both.")
    if settings.get("N_WARMUP_STEPS", batch) < batch:
        raise ValueError(f"N_WARMUP_STEPS must be at least the batch size, {batch}.")


def _unmet(name: str, value: Any) -> str | None:
    """What the value should be, if it is not. Types are exact, since a bool is also an int."""
    if name in _COUNTS:
        fits = type(value) is int and _COUNTS[name] <= value <= MAX_COUNT
        return None if fits else f"a whole number from {_COUNTS[name]} to {MAX_COUNT:,}"
    if name in _NUMBERS:
        whole = type(value) is int and abs(value) <= MAX_COUNT
        fits = whole or (type(value) is float and math.isfinite(value))
        return None if fits else "a finite number"
    if name in _BOOLEANS:
        return None if type(value) is bool else "True or False"
    if name in _FUNCTIONS:
        fits = type(value) is str and value in ACTIVATIONS
        return None if fits else f"one of {', '.join(ACTIVATIONS)}"
    raise ValueError(f"Unknown rltools setting {name!r}.")
