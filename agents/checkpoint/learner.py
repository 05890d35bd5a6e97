"""The learner's state as named arrays. Search trees and the finite MDP are rebuilt, not saved."""

import json
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from protorefine.agents.checkpoint import format_1
from protorefine.agents.checkpoint.schema import Arrays, read_all, require, require_keys
from protorefine.agents.checkpoint.tables import POLICY, SAMPLES
from protorefine.agents.checkpoint.upgrade import Format1Policy, spaces_of
from protorefine.agents.history import History
from protorefine.agents.reports import FitReport
from protorefine.control.logged.report import LogReport
from protorefine.control.protocols import Policy
from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.choice import Choice


class Snapshot(NamedTuple):
    samples: Samples
    seen: int
    fitted: int
    rng: np.random.Generator
    policy: Policy | None
    report: FitReport | None
    choice: Choice
    history: History
    logged: int  # of the samples seen, those that came from logs


def to_arrays(snapshot: Snapshot) -> Arrays:
    progress = {
        "seen": snapshot.seen,
        "fitted": snapshot.fitted,
        "rng": snapshot.rng.bit_generator.state,
        "report": snapshot.report and asdict(snapshot.report),
        "choice": asdict(snapshot.choice),
        "history": asdict(snapshot.history),
        "logged": snapshot.logged,
    }
    return {
        "progress": np.frombuffer(json.dumps(progress).encode(), np.uint8),
        **SAMPLES.write("samples", snapshot.samples),
        **POLICY.write("policy", snapshot.policy),
    }


def from_arrays(layout: Layout, arrays: Arrays, version: int) -> Snapshot:
    if version == 1:
        old = format_1.read(spaces_of(layout), arrays)
        progress = {
            "seen": old.seen,
            "fitted": old.fitted,
            "rng": old.rng_state,
            "report": old.report,
            "choice": asdict(Choice()),
            "history": asdict(History()),
            "logged": 0,
        }
        return _snapshot(
            Samples(**old.samples), progress, Format1Policy(old.policy) if old.policy else None
        )
    actions = Actions(layout)
    sizes = {"d": len(layout.low), "A": len(actions), "k": actions.grid.shape[1]}
    sizes |= {"c": actions.grid_codes.shape[1], "columns": layout.action_dims or layout.n_actions}
    own = {name: array for name, array in arrays.items() if name.startswith("samples/")}
    rest = {name: arrays[name] for name in arrays.keys() - own.keys() - {"progress"}}
    samples = read_all(SAMPLES, "samples", own, sizes)
    require("samples/masks", samples.masks.shape[1] in (0, layout.n_actions))
    if layout.n_actions:
        require("samples/actions", np.isin(samples.actions, actions.grid).all())
    try:
        progress = json.loads(arrays["progress"].tobytes())
    except ValueError as error:
        raise ValueError(f"its record of progress is unreadable ({error!r})") from None
    return _snapshot(samples, progress, read_all(POLICY, "policy", rest, sizes, layout=layout))


def _snapshot(samples: Samples, progress: dict, policy: Policy | None) -> Snapshot:
    require_keys(progress, ("seen", "fitted", "rng", "report", "choice", "history", "logged"))
    require_keys(progress["choice"], asdict(Choice()))
    kind, tried_at, counted = (progress["choice"][name] for name in asdict(Choice()))
    require("progress", kind in (None, "counts", "kernel", "network"))
    rng, seen, fitted = np.random.default_rng(), int(progress["seen"]), int(progress["fitted"])
    rng.bit_generator.state = progress["rng"]
    if report := progress["report"]:
        log = report.get("log")
        report = FitReport(**report | {"log": log and LogReport(**log)})
    require_keys(progress["history"], asdict(History()))
    dynamics_from, rewards_from, changes = (progress["history"][name] for name in asdict(History()))
    history = History(int(dynamics_from), int(rewards_from), tuple(map(str, changes)))
    whole = 0 <= fitted <= seen and len(samples) <= seen and (report is None) == (policy is None)
    require(
        "progress", whole and 0 <= history.dynamics_from <= history.rewards_from <= len(samples)
    )
    choice = Choice(kind, int(tried_at), bool(counted))
    return Snapshot(
        samples, seen, fitted, rng, policy, report, choice, history, int(progress["logged"])
    )
