"""The policy as an ONNX model of standard operators, in float32 or float64."""

import json
from pathlib import Path

import numpy as np

from protorefine.agents.export import float32, onnx_actions, onnx_scores
from protorefine.agents.export.blueprint import Blueprint
from protorefine.agents.export.onnx_graph import Graph
from protorefine.agents.export.scorers import Nearest
from protorefine.learner.memory import Memory


def render(plan: Blueprint, masked: bool, precision: str) -> bytes:
    if precision == "float32":
        float32.require(plan, "The ONNX model", "export with precision='float64'")
    graph = Graph(_real_type(plan) if precision == "auto" else precision)
    parts, memory, kind = plan.acting.parts, plan.memory, _action_type(plan, graph.real)
    shape = [*map(int, parts.space.shape)] if parts.plain else [parts.size]
    observed = graph.input("observation", np.float32, ["batch", plan.observing.size])
    rows, given = graph.cast(observed, graph.real), None
    if plan.band:
        action = graph.input("baseline_action", kind, ["batch", *shape])
        given = onnx_actions.baseline(graph, plan, action)
        rows = graph("Concat", rows, given.flat, axis=1)
    wide = rows
    if memory.length:
        windows = _windows(graph, plan, rows)
        wide = graph("Concat", rows, windows, axis=1)
    scores = onnx_scores.scores(graph, plan.scorer, wide)
    values, outputs = (
        onnx_actions.finite(graph, plan, scores, given, masked)
        if plan.acting.count
        else onnx_actions.continuous(graph, plan, scores, given)
    )
    action = graph.cast(graph("Reshape", values, [-1, *shape]), kind)
    graph.output("action", action, kind, ["batch", *shape])
    if memory.length:
        state = graph.cast(_next_state(graph, memory, rows, outputs, windows), np.float32)
        graph.output("next_state", state, np.float32, ["batch", memory.state_size])
    model = graph.model()
    model.metadata_props.add(key="observation", value=json.dumps(plan.observing.labels))
    model.metadata_props.add(key="action", value=json.dumps(parts.labels))
    model.metadata_props.add(key="precision", value=graph.real.name)
    return model.SerializeToString()


def precision_of(path: Path) -> str:
    """The type of a written model's arithmetic."""
    import onnx

    model = onnx.load_model_from_string(path.read_bytes())
    return next(entry.value for entry in model.metadata_props if entry.key == "precision")


def _real_type(plan: Blueprint) -> str:
    """float32, where that gives the same actions."""
    # A float64 output needs a runtime with float64 anyway, and nearest states turn on ties.
    wide = np.dtype(float) in plan.action_types or isinstance(plan.scorer, Nearest)
    return "float64" if wide or float32.obstacle(plan) or float32.disagreement(plan) else "float32"


def _action_type(plan: Blueprint, real: np.dtype) -> np.dtype:
    """A Dict's or a Tuple's numbers stand side by side, so they share one type."""
    if (parts := plan.acting.parts).plain:
        return real if parts.space.dtype == float else parts.space.dtype
    if parts.whole.all():
        return np.dtype(np.int64)
    wide = np.dtype(float) in plan.action_types or float32.obstacle(plan)
    return real if wide else np.dtype(np.float32)


def _windows(graph: Graph, plan: Blueprint, rows: str) -> str:
    """As `Memory.recall`. The state's default, one row of zeros, stands for first steps."""
    memory, (centres, prior) = plan.memory, plan.centred_prior()
    size, count, observed = memory.state_size, len(memory.depths), memory.signals.observed
    state = graph.input("state", np.float32, ["states", size], np.zeros((1, size)))
    state = graph.cast(state, graph.real)
    seen = graph.read(rows, memory.signals.columns[:observed], memory.signals.labels[:observed])
    first = graph("Add", graph("MatMul", graph("Sub", seen, centres), prior[1:]), prior[0])
    first = graph.clipped(first, *memory.limits)
    first = graph("Round", first) if memory.wide_layout.discrete else first
    newest = graph("MatMul", seen, 1.0 * (np.arange(observed)[:, None] == memory.sources))
    carried = graph("Add", graph("Slice", state, [count], [size], [1]), newest)
    mismatch = graph("Sub", graph("Slice", state, [0], [count], [1]), 1.0 * memory.depths)
    return graph("Where", graph("Less", graph.squared_lengths(mismatch), 0.5), carried, first)


def _next_state(graph: Graph, memory: Memory, rows: str, outputs: str, windows: str) -> str:
    """As `Memory.state_after`."""
    step = graph.read(graph("Concat", rows, outputs, axis=1), *memory.signals[:2])
    signs = np.where(np.arange(len(memory.depths)) < memory.signals.observed, -1.0, 1.0)
    sources = graph("Concat", graph("Mul", step, signs), windows, axis=1)
    depths = graph("Expand", 1.0 * memory.depths, graph("Shape", step))
    return graph("Concat", depths, graph.columns(sources, memory.sources), axis=1)
