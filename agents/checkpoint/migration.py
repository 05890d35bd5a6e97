"""The learner of an earlier format, rewritten as format 3, whose reader then checks it."""

import json
import re
from dataclasses import fields
from typing import Any

import numpy as np

from protorefine.agents.checkpoint import format_1
from protorefine.agents.checkpoint.format_3 import FROM_FORMAT_2
from protorefine.agents.checkpoint.schema import (
    Array,
    Arrays,
    Entry,
    Reading,
    Sizes,
    Word,
    between,
    indices,
)
from protorefine.agents.checkpoint.upgrade import spaces_of
from protorefine.data.paths import preceding
from protorefine.data.samples import Layout, Samples
from protorefine.models.normaliser import Normaliser

_INPUTS = "column", "label", "mean", "scale", "low", "high", "floor", "ceiling", "example"
_COORDINATES = "sources", "labels", *_INPUTS[2:]  # Format 2's names for the same.
_DRAWS = 3600  # Format 2's normal noise becomes a table of this many draws.
_BINARY_NOISE = 1.7 / 3  # Its deviation on a binary variable's output, which made it near logistic.
_UNCERTAINTY = 0.005  # Format 2's networks all had this.
_FARTHEST = 1e6  # Format 2 had no floor or ceiling, and clipped every state here.
# From the parts of a name in format 2's model to those in version 4 of the cache.
_CACHE_NAMES = {
    "coordinates": "normaliser",
    "sources": "columns",
    "points": "states",
    "dynamics": "mean",
    "switches": "binary",
    "motion": "dynamics",
    "switching": "binary_log_odds",
    "sharp": "reward",
    "misses": "residuals",
    "switched": "next_binary",
    "ending": "termination",
    "walls": "thresholds",
    "places": "limits",
    "flags": "binary",
    "units": "change_units",
    "usual_spread": "usual_error",
    "last_rewards": "terminal_rewards",
}

_KINDS = "counts", "kernel", "network", "kernel_with_goal", "network_with_goal"
_GAMMA = Array("float", lambda gamma, _: 0 <= gamma < 1)
# Format 3's reader never sees these arrays as they were saved, so they are checked here.
_COUNTS: dict[str, Entry] = {
    "model/observations": Array("float S d"),
    "values": Array("float S+1"),
    "model/visits": between("int pairs", 0, np.inf),
    "model/rewards": Array("float pairs"),
    "model/risks": between("float pairs", 0, 1),
    "model/edges": indices("int edges 2", "pairs"),
    "model/chances": between("float edges", 0, 1),
    "scales/gamma": _GAMMA,
    "scales/scale": Array("float", lambda scale, _: 0 < scale < np.inf),
    "scales/floor": Array("float"),
}
_BOUNDS: dict[str, Entry] = {
    f"bounds/{name}": Array("float") for name in ("least", "most", "floor")
}
_AIM: dict[str, Entry] = {
    "model/aim/desired": Array("int G"),
    "model/aim/scale": Array("float G"),
    "model/aim/payoff/origin": Array("float G+G"),
    "model/world/coordinates/sources": Array("int D"),
    **{
        f"model/world/coordinates/{name}": Array("float D", lambda *_: True)
        for name in ("labels", "mean", "scale", "low", "high")
    },
}
# These match the other names in a policy, which are either handed on or no longer read.
_OTHER_COUNTS = "model/allowed|scales/pessimism|prototypes/.*"
_OTHER_CONTINUOUS = "linear/weights|linear/basis/.*|latest(/.*)?|depth|reach|request/.*"
_OTHER_AIM = "model/world/.*|model/aim/(achieved|examples|level|payoff/.*)"


def from_format_1(layout: Layout, arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    old = format_1.read(spaces_of(layout), arrays)
    progress = {"seen": old.seen, "fitted": old.fitted, "rng": old.rng_state, "report": old.report}
    progress |= {"choice": {"kind": None, "tried_at": 0, "counted": False}, "logged": 0}
    progress["history"] = {"dynamics_from": 0, "rewards_from": 0, "changes": []}
    found = _inside("samples", old.samples)
    found |= _one_of("policy", "format_1", old.policy.arrays) if old.policy else _none("policy")
    return _from_progress(layout, progress, found)


def from_format_2(layout: Layout, arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    try:
        progress = json.loads(arrays["progress"].tobytes())
    except ValueError as error:
        raise ValueError(f"its record of progress is unreadable ({error!r})") from None
    return _from_progress(layout, progress, {k: v for k, v in arrays.items() if k != "progress"})


def _from_progress(
    layout: Layout, progress: dict[str, Any], arrays: Arrays
) -> tuple[dict[str, Any], Arrays]:
    """Format 2 kept no step numbers or origins. The samples are taken to be the latest steps, with
    those from logs first."""
    count, seen = len(arrays["samples/rewards"]), progress["seen"]
    history, choice = progress["history"], progress["choice"]
    kind = Word(("none", "format_1", *_KINDS)).read("policy", Reading(dict(arrays), {}, {}))
    found = arrays | _none("planning")
    if kind not in ("none", "format_1"):
        old, folder = _under(f"policy/{kind}", arrays), f"policy/{kind}/"
        found = {name: x for name, x in arrays.items() if not name.startswith(folder)}
        _check_policy(kind, old, {"d": len(layout.low)})
        kind = kind.removesuffix("_with_goal")
        found |= _from_counts(layout, old) if kind == "counts" else _from_continuous(kind, old)
    found["samples/steps"] = np.arange(seen - count, seen)
    found["samples/from_log"] = np.arange(count) * seen < progress["logged"] * count
    found["samples/previous"] = _previous_steps(layout, found, seen)
    found |= _none("memory")
    record = {
        "samples_added": seen,
        "memory_chosen_at": 0,
        "fitted_at": progress["fitted"],
        "changes": history["changes"],
        "forgotten_at": 0,
        "model_kind": "" if kind in ("none", "format_1") else kind,
        "models_compared_at": choice["tried_at"],
        "counts_excluded": choice["counted"],
        "random_state": progress["rng"],
        "last_fit": progress["report"],
        "cache_version": 4,
        FROM_FORMAT_2: True,
    }
    rows = history["dynamics_from"], history["rewards_from"]
    dynamics_from, record["regime_from"] = (row and seen - count + row for row in rows)
    segments = [(0, "dynamics"), (dynamics_from, "rewards"), (record["regime_from"], "")]
    record["segments"] = list(dict(segments).items())  # This drops the empty ones.
    return record, found


def _previous_steps(layout: Layout, arrays: Arrays, seen: int) -> np.ndarray:
    """A sample is taken to follow the one that led to its observation.

    If samples were thinned away, whole numbers also meet by chance, so none are joined.
    """
    table = {name: Array("bool n") for name in ("terminated", "truncated", "starts")}
    table |= {name: Array("float n d") for name in ("observations", "next_observations")}
    reading = Reading(dict(arrays), {"n": (count := len(arrays["samples/rewards"]))}, {})
    for name, entry in table.items():
        entry.read(f"samples/{name}", reading)
    rows = preceding(Samples(*(arrays[f"samples/{field.name}"] for field in fields(Samples))))
    return np.where((rows < 0) | (layout.discrete and count < seen), -1, seen - count + rows)


def _check_policy(kind: str, old: Arrays, sizes: Sizes) -> None:
    table, others = _COUNTS, _OTHER_COUNTS
    if kind != "counts":
        goal = kind.endswith("_with_goal")
        model = "model/world" if goal else "model"
        table = _BOUNDS | {f"{model}/gamma": _GAMMA} | (_AIM if goal else {})
        if kind.startswith("network"):
            table[f"{model}/forfeit"] = between("float", 0, np.inf)
        others = f"{_OTHER_CONTINUOUS}|{_OTHER_AIM if goal else 'model/.*'}"
    reading = Reading(dict(old), sizes, {})
    for name, entry in table.items():
        entry.read(name, reading)
    if unknown := [name for name in reading.unread if not re.fullmatch(others, name)]:
        raise ValueError(f"it has the unknown array {min(unknown)!r}")


def _from_continuous(kind: str, old: Arrays) -> Arrays:
    aim = _under("model/aim", old)
    model = _under("model/world" if aim else "model", old)
    farthest = np.full(len(model["coordinates/mean"]), _FARTHEST)
    model |= {"coordinates/floor": -farthest, "coordinates/ceiling": farthest}
    inputs = [model[f"coordinates/{name}"] for name in _COORDINATES]
    goal = _none("goal")
    if aim:  # The policy reads the desired goal after the world's coordinates.
        width = len(aim["scale"])
        far, mean = np.full(width, np.inf), aim["payoff/origin"][:width]
        limits = -far, far, np.full(width, -_FARTHEST), np.full(width, _FARTHEST)
        added = aim["desired"], np.full(width, np.nan), mean, aim["scale"], *limits
        inputs[:-1] = map(np.concatenate, zip(inputs[:-1], added, strict=True))
        fitted = {name: aim[name] for name in ("achieved", "desired", "scale")}
        fitted |= {"terminal_reward": aim["level"], **_inside("reward", _under("payoff", aim))}
        goal = _one_of("goal", "fitted", fitted)

    features = {
        re.sub("/prototypes$", "/observations", name): array
        for name, array in _under("linear/basis", old).items()
    }
    policy = _inside("inputs", dict(zip(_INPUTS, inputs, strict=True))) | _inside(
        "features", features
    )
    policy |= {"weights": old["linear/weights"], "action_range": model["action_limits"]}
    low, high, pessimistic = (old[f"bounds/{name}"] for name in ("least", "most", "floor"))
    scale = (1 - model["gamma"]) * (high - low) / 2 or 1.0
    numbers = old["depth"], old["reach"], low, high, pessimistic, scale, model.get("forfeit", 0.0)

    cached = {
        "/".join(_CACHE_NAMES.get(part, part) for part in name.split("/")): array
        for name, array in model.items()
        if name not in ("gamma", "forfeit")
    }
    for name in [name for name in cached if "/termination/reward/" in name]:
        folder, _, last = name.rpartition("/")
        cached |= {folder: np.array("smoother"), f"{folder}/smoother/{last}": cached.pop(name)}
    # A model is estimated again from the samples if its reward had narrow RBFs, or if its networks
    # added a terminal reward to the usual one.
    usable = not any("/sharp/" in name or "/ending/networks/" in name for name in model)
    if usable and kind == "network":
        cached |= _as_network_cache(cached)
    cache = _one_of("model", kind, cached) if usable else _none("model")
    cache |= _none("goal_examples")
    if aim and usable:
        cache |= {"goal_examples": np.array("goals"), "goal_examples/goals": aim["examples"]}
    return _one_of("policy", "layers", policy) | _planning(numbers, goal) | _inside("cache", cache)


def _as_network_cache(cached: Arrays) -> Arrays:
    """Format 2's networks read every column, and their noise was normal, with these deviations."""
    reading = Reading(dict(cached), {}, {})
    noise = Array("float D").read("ensemble/noise", reading)
    binary = Array("bool D").read("ensemble/binary", reading)
    example = Array("float d").read("normaliser/example", reading)
    normals = np.random.default_rng(0).standard_normal((_DRAWS, len(noise)))
    return {
        "ensemble/noise": (normals * np.where(binary, _BINARY_NOISE, noise)).astype(np.float32),
        "ensemble/uncertainty": np.array(_UNCERTAINTY),
        "estimates": np.zeros((1 + len(noise), len(example))),
        "chosen_at": np.array(0, np.int64),
    }


def _from_counts(layout: Layout, old: Arrays) -> Arrays:
    """Format 2 held the values, and derived the linear policy from them as this does."""
    gamma, scale, floor = (old[f"scales/{name}"] for name in ("gamma", "scale", "floor"))
    (pairs, reached), values, states = (
        old["model/edges"].T,
        old["values"],
        old["model/observations"],
    )
    untried, rewards = old["model/visits"] == 0, old["model/rewards"]
    ends = np.where(untried, 1.0, old["model/risks"])
    ahead = np.bincount(
        pairs, old["model/chances"] * (1 - ends)[pairs] * values[reached], len(ends)
    )
    q_values = (rewards + ends * (floor - rewards) + gamma * ahead).reshape(len(states), -1)
    untried = untried.reshape(q_values.shape)
    lowest = np.where(untried, floor, q_values).min(axis=1, keepdims=True)
    outputs = np.column_stack([values[:-1], np.where(untried, lowest - scale, q_values)])
    order = np.argsort(-outputs[:, 1:], axis=1, kind="stable")
    keys = np.hstack([(outputs / (1e-4 * scale)).round(), order])
    _, prototypes, classes = np.unique(keys, axis=0, return_index=True, return_inverse=True)

    features = {"states": states, "prototypes": prototypes, "classes": classes.ravel()}
    inputs = dict(zip(_INPUTS, Normaliser.fit(layout, states), strict=True))
    action_range = np.repeat([[-1.0], [1.0]], max(layout.action_dims, 1), axis=1)
    policy = _inside("inputs", inputs) | _inside("features", features)
    policy |= {"weights": outputs[prototypes], "action_range": action_range}
    numbers = 0, 0.0, values.min(), values.max(), floor, scale, 0.0
    cache = _inside("cache", _none("model") | _none("goal_examples"))
    return _one_of("policy", "lookup", policy) | _planning(numbers, _none("goal")) | cache


def _planning(numbers: tuple[Any, ...], goal: Arrays) -> Arrays:
    names = ["lookahead_steps", "lookahead_reach", "lowest_value", "highest_value"]
    names += ["pessimistic_value", "reward_scale", "termination_penalty"]
    return _one_of(
        "planning", "used", dict(zip(names, map(np.asarray, numbers), strict=True)) | goal
    )


def _under(folder: str, arrays: Arrays) -> Arrays:
    start = f"{folder}/"
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}


def _inside(folder: str, arrays: Arrays) -> Arrays:
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def _one_of(key: str, kind: str, arrays: Arrays) -> Arrays:
    return {key: np.array(kind), **_inside(f"{key}/{kind}", arrays)}


def _none(key: str) -> Arrays:
    return _one_of(key, "none", {})
