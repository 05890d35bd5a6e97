"""The learner in format 3, which docs/saved-files.md describes.

Every name in quotes here is part of the format, and stays as it is whatever the code comes to call
it. The model is not: it is a cache, in `model_cache.py`.
"""

import functools
import math
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from protorefine.agents.checkpoint import model_cache
from protorefine.agents.checkpoint.schema import (
    Array,
    Arrays,
    Given,
    OneOf,
    Record,
    Series,
    Sizes,
    between,
    indices,
    read_all,
    require,
    require_keys,
)
from protorefine.agents.checkpoint.upgrade import Format1Policy
from protorefine.config import Config
from protorefine.control.plan import Plan
from protorefine.control.policy import Features, FourierLayer, LinearPolicy, Lookup, PrototypeLayer
from protorefine.data.samples import Layout, Samples
from protorefine.learner.band import Band
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.changes import DIFFERENCES, Regimes
from protorefine.learner.fit import Fit
from protorefine.learner.learner import Learner
from protorefine.learner.memory import NO_MEMORY, Memory, Signals
from protorefine.learner.reestimation import reestimate_model
from protorefine.learner.report import FitReport, LogReport
from protorefine.learner.selection import Selection
from protorefine.learner.update import State
from protorefine.models.actions import Actions
from protorefine.models.counts.model import SeenStates
from protorefine.models.goals.reward import FittedGoal, SmoothReward
from protorefine.models.normaliser import Normaliser
from protorefine.models.pessimism import Objective

_NOT_FINITE = "nan", "inf", "-inf"
FROM_FORMAT_2 = "policy_from_format_2"  # Present only until such a policy's next fit.
_FOLLOWS = "follows_baseline"  # Present only with a baseline.
_WIDTH = "exploration_width"  # Present only with a baseline or a log. No limit is written as 1.
_COUNTERS = (
    "samples_added",
    "fitted_at",
    "regime_from",
    "forgotten_at",
    "models_compared_at",
    "memory_chosen_at",
)
_OTHERS = (
    "segments",
    "changes",
    "model_kind",
    "counts_excluded",
    "random_state",
    "last_fit",
    "cache_version",
)


def _positive(form: str) -> Array:
    return Array(form, lambda sizes, _: np.isfinite(sizes) & (sizes > 0))


# The spaces fix the sizes d (of an observation), k (of an action), A (actions in the grid) and
# `columns` (of the actor). A record's entries are in the order of the tuple that it stands for.
_SAMPLES = Record(
    lambda *parts: parts,
    observations=Array("float n d"),
    actions=Array("float n k"),
    rewards=Array("float n"),
    next_observations=Array("float n d"),
    terminated=Array("bool n"),
    truncated=Array("bool n"),
    starts=Array("bool n"),
    masks=Array("bool n m"),
    next_masks=Array("bool n m"),
    steps=Array("int n", lambda steps, _: np.diff(steps, prepend=-1) > 0),
    from_log=Array("bool n"),
    previous=Array("int n", lambda steps, _: steps >= -1),
)
# With a memory, d in all that follows is the size of an observation and its window of W values.
_MEMORY = OneOf(
    lambda _: "window",
    window=Record(
        Memory,
        layout=Given("layout"),
        depths=between("int signals", 0, 100),
        prior=Array("float 1+observed W"),
    ),
)
_INPUTS = Record(
    Normaliser,
    column=indices("int D", "d"),
    label=Array("float D", lambda labels, _: ~np.isinf(labels)),
    mean=Array("float D"),
    scale=_positive("float D"),
    low=Array("float D", lambda limits, _: ~np.isnan(limits)),
    high=Array("float D", lambda limits, _: ~np.isnan(limits)),
    floor=Array("float D"),
    ceiling=Array("float D"),
    example=Array("float d"),
)
_LAYER = OneOf(
    lambda layer: "prototypes" if len(layer.prototypes) else "fourier",
    prototypes=Record(
        PrototypeLayer,
        projection=Array("float _before _rank"),
        lifted=Array("float _rank+1 _count"),
        observations=Array("float _count d"),
    ),
    fourier=Record(
        FourierLayer, projection=Array("float _before _count"), observations=Array("float 0 d")
    ),
)
_POLICY = OneOf(
    lambda saved: saved.kind if isinstance(saved, Format1Policy) else _basis_kind(saved[1]),
    layers=Record(
        lambda *parts: parts,
        inputs=_INPUTS,
        features=Record(Features, metric=Array("float D _read"), layers=Series(_LAYER)),
        weights=Array("float K 1+columns"),
        action_range=between("float 2 k", -1, np.inf),
    ),
    lookup=Record(
        lambda *parts: parts,
        inputs=_INPUTS,
        features=Record(
            lambda *parts: parts,
            states=Array("float S d"),
            prototypes=indices("int K", "S"),
            classes=indices("int S", "K"),
        ),
        weights=Array("float K 1+A"),
        action_range=between("float 2 k", -1, np.inf),
    ),
    format_1=Format1Policy,
)
_GOAL = Record(
    FittedGoal,
    achieved=indices("int G", "d"),
    desired=indices("int G", "d"),
    scale=_positive("float G"),
    terminal_reward=Array("float", lambda level, _: level > -np.inf),
    reward=Record(
        SmoothReward,
        projection=Array("float G+G G+G"),
        origin=Array("float G+G"),
        centres=Array("float _count G+G"),
        squared_widths=_positive("float _count"),
        weights=Array("float _count 2"),
        offsets=Array("float 2"),
        limits=Array("float 2 2"),
    ),
)
_PLANNING = OneOf(
    lambda _: "used",
    used=Record(
        lambda *parts: parts,
        lookahead_steps=between("int", 0, 100),
        lookahead_reach=between("float", 0, np.inf),
        lowest_value=Array("float"),
        highest_value=Array("float"),
        pessimistic_value=Array("float"),
        reward_scale=Array("float"),
        termination_penalty=between("float", 0, np.inf),
        goal=OneOf(lambda _: "fitted", fitted=_GOAL),
    ),
)


def write(learner: Learner) -> tuple[dict[str, Any], Arrays]:
    """The learner's part of the file's record, and its arrays."""
    buffer, state = learner.buffer, learner.state
    fit, regimes = state.fit, state.regimes
    record = {
        "samples_added": buffer.added,
        "fitted_at": state.fitted_at,
        "regime_from": regimes.followed_from,
        "forgotten_at": regimes.forgotten_at,
        "segments": list(zip(regimes.starts, regimes.differs, strict=True)),
        "changes": regimes.history,
        "model_kind": state.selection.kind,
        "models_compared_at": state.selection.compared_at,
        "memory_chosen_at": state.memory_chosen_at,
        "counts_excluded": state.selection.counts_excluded,
        "random_state": learner.rng.bit_generator.state,
        "last_fit": learner.report and _plain(asdict(learner.report)),
        "cache_version": model_cache.VERSION,
    }
    if fit and fit.shows_planned_weights:
        record[FROM_FORMAT_2] = True
    if learner.band:
        record[_FOLLOWS] = learner.band.follows
    if (width := learner.caution.width) is not None and (learner.band or buffer.offline.any()):
        record[_WIDTH] = np.minimum(width, 1).tolist()
    samples = [getattr(buffer.samples, field.name) for field in fields(Samples)]
    policy, planning = learner.loaded, None
    if fit:
        policy = _policy_parts(fit.policy)
        planning = fit.plan.lookahead, fit.plan.reach, *fit.plan.objective[1:], fit.goal
    return record, {
        **_SAMPLES.write("samples", (*samples, buffer.steps, buffer.offline, buffer.previous)),
        **_MEMORY.write("memory", state.memory if state.memory.length else None),
        **_POLICY.write("policy", policy),
        **_PLANNING.write("planning", planning),
        **model_cache.write(fit),
    }


def read(
    layout: Layout, config: Config, record: dict[str, Any], arrays: Arrays, band: Band | None = None
) -> Learner:
    expected = *_COUNTERS, *_OTHERS, *([_FOLLOWS] if band else [])
    require_keys(record.keys() - {FROM_FORMAT_2, _WIDTH}, expected)
    for name in _COUNTERS:
        if type(record[name]) is not int or record[name] < 0:
            raise ValueError(f"its {name} is {record[name]!r:.40}")
    added, fitted_at, regime_from, forgotten_at, compared_at, chosen_at = (
        record[name] for name in _COUNTERS
    )
    starts, differs = zip(*((int(step), what) for step, what in record["segments"]), strict=True)
    rising = starts[0] == 0 and (np.diff(starts, append=added) >= 0).all()
    if max(fitted_at, regime_from) > added or not rising or not set(differs) <= set(DIFFERENCES):
        raise ValueError("its counters contradict each other")
    if (kind := record["model_kind"]) not in ("", "counts", "kernel", "network"):
        raise ValueError(f"its model_kind is {kind!r:.40}")

    grid = Actions(layout).grid
    sizes: Sizes = {"d": len(layout.low), "A": len(grid), "k": grid.shape[1]}
    sizes["columns"] = layout.action_dims or layout.n_actions
    sizes["deviations"] = layout.action_dims if band else 0
    parts = _grouped(arrays, "samples", "memory", "policy", "planning", "cache")
    *columns, steps, from_log, previous = read_all(_SAMPLES, "samples", parts["samples"], sizes)
    samples = Samples(*columns)
    require("samples/masks", samples.masks.shape[1] in (0, layout.n_actions))
    require("samples/actions", not layout.n_actions or np.isin(samples.actions, grid).all())
    require("samples/steps", (steps < added).all())
    require("samples/previous", (previous < steps).all())

    buffer = ReplayBuffer.of(layout, samples, steps, from_log, previous, added)
    signals, rng = Signals.of(layout), np.random.default_rng()
    known = {"signals": len(signals.columns), "observed": signals.observed}
    if memory := read_all(_MEMORY, "memory", parts["memory"], known, layout=layout):
        require("memory", memory.depths.sum() == memory.prior.shape[1])
        layout, sizes["d"] = memory.wide_layout, len(memory.wide_layout.low)
    rng.bit_generator.state = record["random_state"]
    learner = Learner(buffer, config, rng)
    learner.report = _report(record["last_fit"])
    if band:
        follows = record[_FOLLOWS]
        require(_FOLLOWS, follows is True or (follows is False and learner.report is not None))
        learner.band = replace(band, follows=follows)
    if _WIDTH in record:
        width = np.array(record[_WIDTH], float)
        require(_WIDTH, width.shape == (sizes["k"],) and bool((width >= 0).all()))
        learner.caution.width = np.where(width < 1, width, np.inf)
    regimes = Regimes(
        starts, differs, regime_from, tuple(map(str, record["changes"])), forgotten_at
    )
    policy = read_all(_POLICY, "policy", parts["policy"], sizes, layout=layout, config=config)
    planning, fit = read_all(_PLANNING, "planning", parts["planning"], sizes), None
    require("planning", (planning is not None) == isinstance(policy, tuple))
    require("memory", memory is None or (planning is not None and planning[-1] is None))
    require("policy", (policy is None) == (learner.report is None))
    if planning is None:
        learner.loaded = policy
    else:
        lookahead, reach, *objective, goal = planning
        linear = _policy(layout, *policy)._replace(confined=FROM_FORMAT_2 not in record)
        require(
            "policy",
            bool(kind and len(buffer)) and (kind == "counts") == isinstance(linear.basis, Lookup),
        )
        plan = Plan(linear, Objective(config.gamma, *objective), lookahead, reach)
        model = None
        if record["cache_version"] == model_cache.VERSION:
            model = model_cache.read(parts["cache"], sizes, layout, plan, goal, config)
            require("cache", model is None or model.kind == kind)
        fitted, memory = buffer.taken(slice(buffer.row(fitted_at) or None)), memory or NO_MEMORY
        source = model or functools.partial(
            reestimate_model, kind, plan, goal, fitted, memory, regimes, config
        )
        offline = bool(learner.report and learner.report.log)
        fit = Fit(kind, plan, source, goal, config, offline, FROM_FORMAT_2 in record, memory)
        learner.set_task(goal and goal.task)
    selection = Selection(kind, compared_at, bool(record["counts_excluded"]))
    depths = tuple(fit.memory.depths) if fit else ()
    learner.state = State(fit, fitted_at, selection, regimes, depths, chosen_at)
    return learner


def _grouped(arrays: Arrays, *folders: str) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {folder: {} for folder in folders}
    for name, array in arrays.items():
        if (folder := name.partition("/")[0]) not in groups:
            raise ValueError(f"it has the unknown array {name!r}")
        groups[folder][name] = array
    return groups


def _basis_kind(basis: Any) -> str:
    return "layers" if isinstance(basis, Features) else "lookup"


def _policy_parts(policy: LinearPolicy) -> Any:
    basis: Any = policy.basis
    if isinstance(basis, Lookup):
        basis = basis.seen.observations, basis.prototypes, basis.classes
    return policy.normaliser, basis, policy.weights, policy.actions.limits


def _policy(
    layout: Layout, normaliser: Normaliser, basis: Any, weights: np.ndarray, limits: np.ndarray
) -> LinearPolicy:
    if isinstance(basis, Features):
        size = first = 1 + basis.metric.shape[1]
        for layer in basis.layers:
            require("layers", layer is not None and len(layer.projection) == size)
            size += len(layer.prototypes) or layer.projection.shape[1]
        require("weights", len(weights) == size > first)
    else:
        states, prototypes, classes = basis
        basis = Lookup(SeenStates(normaliser, states), classes, prototypes)
    return LinearPolicy(normaliser, basis, weights, Actions(layout, limits))


def _plain(numbers: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN and no infinity, so those become text."""
    return {
        name: _plain(value)
        if isinstance(value, dict)
        else str(value)
        if isinstance(value, float) and not math.isfinite(value)
        else value
        for name, value in numbers.items()
    }


def _report(saved: dict[str, Any] | None) -> FitReport | None:
    """A field that the file lacks is None, and one that this release lacks is left out."""

    def known(kind: Any, values: dict[str, Any]) -> Any:
        found = {field.name: values.get(field.name) for field in fields(kind)}
        return kind(**{name: float(x) if x in _NOT_FINITE else x for name, x in found.items()})

    if saved is None:
        return None
    return known(FitReport, saved | {"log": saved.get("log") and known(LogReport, saved["log"])})
