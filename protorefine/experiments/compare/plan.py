"""From a user's request to jobs, with every mistake found before any work starts."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import Any

import gymnasium as gym

from protorefine.agents.baselines import catalogue, rltools_settings
from protorefine.agents.baselines.catalogue import CATALOGUE, RLTOOLS
from protorefine.agents.baselines.spaces import BaselineSpaces, has_goals
from protorefine.agents.baselines.zoo import tuned_settings
from protorefine.agents.runner.evaluation import STEP_CAP
from protorefine.experiments.compare.controllers import controller_settings, find_controller
from protorefine.experiments.compare.jobs import (
    BASELINES,
    CONTROLLER,
    OURS,
    RANDOM,
    Algorithm,
    Task,
)
from protorefine.experiments.compare.scoring import has_true_table
from protorefine.experiments.environments import EnvRecipe
from protorefine.experiments.targets import EPISODE_STEPS, default_target, lineage
from protorefine.settings import BASES, Hardware, Settings

# Our agent and its controls, by name: the settings that each one changes.
VARIANTS: dict[str, dict[str, Any]] = {
    OURS: {},
    **{basis: {"basis": basis} for basis in BASES},
    "no-metric": {"learn_metric": False},
    "no-masks": {"use_masks": False},
}
ZOO = "zoo"  # stands for every algorithm that the Zoo has tuned for a task
NAMES = (*VARIANTS, *BASELINES, ZOO, RANDOM)
# The Zoo's 10,000 random steps suit runs of a million, and would hide how soon these can learn.
LEARNING_STARTS = 1000
# These would give a baseline another task than the other algorithms have.
_NO_TABLE = "a policy with memory cannot be scored from a transition table."
_CHANGE_THE_TASK = ("env_wrapper", "frame_stack", "env_kwargs")
_ZOO_SETTINGS = ("n_envs", "n_timesteps", "normalize", "noise_type", "noise_std")
_SET_BY_THE_PROTOCOL = ("env", "seed", "device", "tensorboard_log", "verbose", "_init_setup_model")


@dataclass(frozen=True)
class Choice:
    """An algorithm as the user asked for it, before it is fitted to an environment."""

    label: str
    name: str  # one of NAMES, or a controller's `module:function`
    overrides: Mapping[str, Any]


def make_task(
    recipe: EnvRecipe,
    *,
    target: float | None = None,
    episodes: int = 20,
    final_episodes: int = 100,
    max_episode_steps: int | None = None,
) -> Task:
    with recipe.make() as env:
        limit = env.spec.max_episode_steps if env.spec else None
        target = default_target(env) if target is None else target
        exact = has_true_table(env)
    cap = max_episode_steps or limit or EPISODE_STEPS.get(recipe.id, STEP_CAP)
    return Task(recipe, target, exact, episodes, final_episodes, min(cap, limit or cap))


def pair_up(
    tasks: Sequence[Task], choices: Sequence[Choice]
) -> tuple[list[tuple[Task, Algorithm]], list[str]]:
    """The pairs that can run, and a sentence on each that cannot."""
    for choice in choices:
        _check_choice(choice)
    pairs, impossible = [], []
    for task in tasks:
        with task.env.make() as env:
            for choice in _spelled_out(choices, env):
                try:
                    pairs.append((task, _fitted(choice, env, task)))
                except ValueError as error:
                    impossible.append(f"{choice.label} cannot run on {task.env.id}: {error}")
    return pairs, impossible


def _spelled_out(choices: Sequence[Choice], env: gym.Env) -> list[Choice]:
    """Each choice once. ZOO gives way to its algorithms, and stays only if it has none."""
    spelled: dict[str, Choice] = {}
    for choice in choices:
        names = BASELINES if choice.name == ZOO else ()
        tuned = [Choice(name, name, {}) for name in names if tuned_settings(name, lineage(env))[0]]
        spelled |= {each.label: each for each in tuned or [choice]}
    return list(spelled.values())


def _fitted(choice: Choice, env: gym.Env, task: Task) -> Algorithm:
    if choice.name in VARIANTS:
        return _ours(choice, env, task)
    if choice.name == RLTOOLS:
        return _rltools(choice, env)
    if choice.name in BASELINES:
        return _baseline(choice, env, task)
    if choice.name == RANDOM:
        return Algorithm(choice.label, RANDOM, {}, "random actions")
    if choice.name == ZOO:
        raise ValueError("the RL Zoo has tuned nothing for it. Name algorithms, such as ppo.")
    return Algorithm(choice.label, CONTROLLER, controller_settings(choice.name, env), "controller")


def _check_choice(choice: Choice) -> None:
    if choice.name in VARIANTS:
        _our_settings(choice)
    elif choice.name in BASELINES:
        catalogue.require(choice.name)
        if choice.overrides:
            _check_baseline_overrides(choice)
    elif ":" in choice.name:
        find_controller(choice.name)
    elif choice.name not in NAMES:
        hint = "Name a controller of your own as module:function."
        raise ValueError(f"{_unknown('algorithm', choice.name, NAMES)} {hint}")
    elif choice.overrides:
        raise ValueError(f"{choice.name} takes no settings, as in {choice.label!r}.")
    elif choice.name == ZOO:
        catalogue.require("ppo")


def _check_baseline_overrides(choice: Choice) -> None:
    if choice.name == RLTOOLS:
        known = list(rltools_settings.NAMES)
    else:
        arguments = inspect.signature(catalogue.model_class(choice.name)).parameters
        known = [name for name in [*arguments, *_ZOO_SETTINGS] if name not in _SET_BY_THE_PROTOCOL]
    for name in choice.overrides:
        if name not in known:
            raise ValueError(_unknown(f"{choice.name} setting", name, known))


def _unknown(what: str, name: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
    return f"Unknown {what} {name!r}. {hint}"


def _our_settings(choice: Choice) -> dict[str, Any]:
    """Every setting, defaults included, so that a changed default is a changed job."""
    given = VARIANTS[choice.name] | dict(choice.overrides)
    use_masks = given.pop("use_masks", True)
    if not isinstance(use_masks, bool):
        raise ValueError(f"use_masks must be True or False, not {use_masks!r}.")
    if hardware := sorted(given.keys() & asdict(Hardware())):
        raise ValueError(f"Leave out {hardware[0]}: a comparison runs each agent on one CPU core.")
    return asdict(Settings.from_mapping(given)) | {"use_masks": use_masks}


def _ours(choice: Choice, env: gym.Env, task: Task) -> Algorithm:
    from protorefine.agents.prototype_lspi import PrototypeLSPI

    settings = _our_settings(choice)
    PrototypeLSPI(env, **settings)  # refuses the spaces that it cannot take
    if task.exact and settings["memory"] not in ("auto", 0):
        raise ValueError(_NO_TABLE)
    defaults = _our_settings(Choice(OURS, OURS, {}))
    changed = {name: value for name, value in settings.items() if value != defaults[name]}
    return Algorithm(choice.label, OURS, settings, _origin("defaults", changed))


def _baseline(choice: Choice, env: gym.Env, task: Task) -> Algorithm:
    BaselineSpaces(choice.name, env)  # refuses the spaces that it cannot take
    if choice.name == catalogue.RECURRENT and task.exact:
        raise ValueError(_NO_TABLE)
    tuned_as = catalogue.TUNED_AS.get(choice.name, choice.name)
    tuned_on, tuned = tuned_settings(tuned_as, lineage(env))
    source = f"RL Zoo, {tuned_on}" if tuned_on else "untuned, RL Zoo's default"
    if choice.name == "droq":
        source, tuned = "untuned, SBX's DroQ", dict(catalogue.DROQ_SETTINGS)
    if not tuned_on and choice.name in catalogue.TAKE_HER and has_goals(env):
        source, tuned = f"{source}, with HER", tuned | catalogue.HER_SETTINGS
    if left_out := [name for name in _CHANGE_THE_TASK if tuned.pop(name, None) is not None]:
        source += f", without its {' and '.join(left_out)}"
    # An entry that was tuned to start sooner keeps its head start. SB3's own is 100 steps.
    starts_late = not tuned_on or tuned.get("learning_starts", 100) > LEARNING_STARTS
    shortened = CATALOGUE[choice.name].actions == "box" and starts_late
    changes = ({"learning_starts": LEARNING_STARTS} if shortened else {}) | dict(choice.overrides)
    settings = tuned | changes
    # The Zoo's settings for flat observations always build, so they are spared importing torch.
    flat = str(settings.get("policy", "Mlp")).startswith(("Mlp", "Linear"))
    if choice.overrides or not flat:
        _try_building(choice.name, settings, task.env)
    return Algorithm(choice.label, choice.name, settings, _origin(source, changes))


def _rltools(choice: Choice, env: gym.Env) -> Algorithm:
    BaselineSpaces(RLTOOLS, env)  # refuses the spaces that it cannot take
    source, published = rltools_settings.published_settings(lineage(env))
    starts_late = published.get("N_WARMUP_STEPS", 0) > LEARNING_STARTS
    changes = ({"N_WARMUP_STEPS": LEARNING_STARTS} if starts_late else {}) | dict(choice.overrides)
    rltools_settings.check_settings(published | changes)
    return Algorithm(choice.label, RLTOOLS, published | changes, _origin(source, changes))


def _try_building(name: str, settings: Mapping[str, Any], recipe: EnvRecipe) -> None:
    from protorefine.agents.baselines.algorithms import Baseline

    try:
        Baseline(name, settings, recipe.make, seed=0, steps=1).close()
    except Exception as error:  # SB3 and torch refuse settings with errors of every kind
        raise ValueError(f"SB3 refuses its settings ({type(error).__name__}: {error}).") from error


def _origin(source: str, changes: Mapping[str, Any]) -> str:
    return ", ".join([source, *(f"{name}={value}" for name, value in changes.items())])
