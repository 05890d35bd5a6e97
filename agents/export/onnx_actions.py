"""The ONNX nodes that turn scores into actions, under masks and beside a baseline's action."""

from typing import NamedTuple

import numpy as np

from protorefine.agents.export import float32
from protorefine.agents.export.blueprint import Amounts, Blueprint, Mode
from protorefine.agents.export.onnx_graph import Graph


class Baseline(NamedTuple):
    values: str  # (batch, size) within the action's limits
    flat: str  # as the policy reads it


class Choice(NamedTuple):
    values: str  # (batch, size) the action's numbers
    outputs: str  # what a memory keeps of them


def baseline(graph: Graph, plan: Blueprint, given: str) -> Baseline:
    parts = plan.acting.parts
    values = graph.cast(graph("Reshape", given, [-1, parts.size]), graph.real)
    values = graph.clipped(_rounded(graph, values, parts.whole), parts.low, parts.high)
    if plan.acting.count:
        offsets = graph("Sub", values, parts.low)
        return Baseline(values, graph("MatMul", offsets, 1.0 * plan.strides[:, None]))
    amounts = plan.amounts
    offsets = graph("Sub", graph.columns(values, amounts.columns), amounts.centre)
    scaled = graph.clipped(graph("Div", offsets, amounts.unit), -1.0, 1.0)
    taken = (graph("Sub", graph.columns(values, [mode.column]), mode.first) for mode in plan.modes)
    signs = [_signs(graph, index, mode) for index, mode in zip(taken, plan.modes, strict=True)]
    return Baseline(values, graph("Concat", *signs, scaled, axis=1))


def finite(
    graph: Graph, plan: Blueprint, scores: str, given: Baseline | None, masked: bool
) -> Choice:
    if given and plan.band and plan.band.follows:
        # The baseline's action comes first, and the scores decide only where a mask forbids it.
        own = graph("Equal", given.flat, np.arange(plan.acting.count, dtype=float))
        scores = graph("Where", own, np.inf, _without_nan(graph, scores))
    if masked:
        scores = graph("Where", _allowed(graph, plan), scores, -np.inf)
    best = graph.first_largest(scores)
    values = graph("Gather", plan.actions.astype(np.int64), best)
    return Choice(values, graph.cast(graph("Unsqueeze", best, [1]), graph.real))


def continuous(graph: Graph, plan: Blueprint, scores: str, given: Baseline | None) -> Choice:
    amounts = float32.inward(plan.amounts) if graph.real == np.float32 else plan.amounts
    last = np.arange(plan.acting.dimensions)[-len(amounts.columns) :]
    scores = graph.clipped(_without_nan(graph, scores) if given else scores, -1.0, 1.0)
    signs = [_signs(graph, _winner(graph, scores, mode), mode) for mode in plan.modes]
    flat = outputs = graph("Concat", *signs, graph.columns(scores, last), axis=1)
    if given:
        room = graph("Sub", -1.0, given.flat), graph("Sub", 1.0, given.flat)
        moves = graph.clipped(graph("Mul", outputs, plan.deviation), *room)
        outputs = graph("Div", moves, np.where(plan.deviation > 0, plan.deviation, 1.0))
        flat = graph("Add", given.flat, moves)
        values = _moved(graph, plan, amounts, given, graph.columns(moves, last))
    else:
        values = graph("Mul", graph.columns(flat, last), plan.amounts.radius)
        values = graph("Add", values, plan.amounts.centre)
    values = _rounded(graph, graph.clipped(values, amounts.low, amounts.high), amounts.whole)
    if plan.modes:
        modes = [graph("Add", _winner(graph, flat, mode), mode.first) for mode in plan.modes]
        order = np.argsort([*(mode.column for mode in plan.modes), *amounts.columns])
        values = graph.columns(graph("Concat", *modes, values, axis=1), order)
    return Choice(values, outputs)


def _moved(graph: Graph, plan: Blueprint, amounts: Amounts, given: Baseline, moves: str) -> str:
    """The baseline's amounts after these moves, which no rounding carries out of the band."""
    start = graph.columns(given.values, amounts.columns)
    margin = graph("Mul", graph("Abs", start), amounts.rounding)
    most = graph("Max", graph("Sub", plan.reach(amounts), margin), 0.0)
    moves = graph.clipped(graph("Mul", moves, plan.amounts.radius), graph("Neg", most), most)
    return graph("Add", start, moves)


def _allowed(graph: Graph, plan: Blueprint) -> str:
    """Joint masks from an input in either of the agent's forms, which its width tells apart."""
    counts, count = plan.counts, plan.acting.count
    # It has no default value, since OpenVINO turns an input that has one into a constant.
    masks = graph.input("action_masks", bool, ["masks", "flags" if len(counts) > 1 else count])
    if len(counts) == 1:
        return masks
    by_part = graph("Equal", graph("Shape", masks, start=1), counts.sum())
    # This fails for any other width, which would otherwise be misread in silence.
    shape = graph("Where", by_part, [0, counts.sum()], [0, count])
    flags = graph.cast(graph("Reshape", masks, shape), np.float32)
    joint = np.arange(count, dtype=np.int64)
    of_parts = np.column_stack(np.unravel_index(joint, counts)) + counts.cumsum() - counts
    columns = graph("Where", by_part, graph.packed(of_parts, np.int64), joint[:, None])
    needed = graph("Gather", flags, columns, axis=1)
    return graph.cast(graph("ReduceMin", needed, axes=[2], keepdims=0), bool)


def _winner(graph: Graph, scores: str, mode: Mode) -> str:
    """(batch, 1) which of the mode's values has the highest score."""
    own = graph.columns(scores, range(mode.scores.start, mode.scores.stop))
    return graph.cast(graph("Unsqueeze", graph.first_largest(own), [1]), graph.real)


def _signs(graph: Graph, index: str, mode: Mode) -> str:
    """The mode's scores: 1 at the index, and -1 elsewhere."""
    indices = np.arange(mode.scores.stop - mode.scores.start, dtype=float)
    return graph("Where", graph("Equal", index, indices), 1.0, -1.0)


def _rounded(graph: Graph, values: str, whole: np.ndarray) -> str:
    return graph("Where", whole, graph("Round", values), values) if whole.any() else values


def _without_nan(graph: Graph, scores: str) -> str:
    return graph("Where", graph("Equal", scores, scores), scores, 0.0)
