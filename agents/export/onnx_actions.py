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
    if given:
        values, outputs = _moved(graph, plan, amounts, given, scores)
        # The modes stay the baseline's.
        modes = [graph.columns(given.values, [mode.column]) for mode in plan.modes]
    else:
        scores = graph.clipped(scores, -1.0, 1.0)
        own = _of_amounts(graph, plan, scores)
        values = graph("Add", graph("Mul", own, plan.amounts.radius), plan.amounts.centre)
        winners = [(_winner(graph, scores, mode), mode) for mode in plan.modes]
        outputs = graph("Concat", *(_signs(graph, *pair) for pair in winners), own, axis=1)
        modes = [graph("Add", index, mode.first) for index, mode in winners]
    values = _rounded(graph, graph.clipped(values, amounts.low, amounts.high), amounts.whole)
    if modes:
        order = np.argsort([*(mode.column for mode in plan.modes), *amounts.columns])
        values = graph.columns(graph("Concat", *modes, values, axis=1), order)
    return Choice(values, outputs)


def _moved(
    graph: Graph, plan: Blueprint, amounts: Amounts, given: Baseline, scores: str
) -> tuple[str, str]:
    """The baseline's amounts after a move that no rounding carries out of the band; the outputs."""
    wanted = graph("Mul", graph.clipped(_without_nan(graph, scores), -1.0, 1.0), plan.deviation)
    flat = graph.clipped(wanted, graph("Sub", -1.0, given.flat), graph("Sub", 1.0, given.flat))
    start = graph.columns(given.values, amounts.columns)
    margin = graph("Mul", graph("Abs", start), amounts.rounding)
    most = graph("Max", graph("Sub", plan.reach(amounts), margin), 0.0)
    moves = graph("Mul", _of_amounts(graph, plan, flat), plan.amounts.radius)
    values = graph("Add", start, graph.clipped(moves, graph("Neg", most), most))
    return values, graph("Div", flat, np.where(plan.deviation > 0, plan.deviation, 1.0))


def _of_amounts(graph: Graph, plan: Blueprint, scores: str) -> str:
    if not plan.modes:
        return scores
    return graph.columns(scores, range(plan.modes[-1].scores.stop, plan.acting.dimensions))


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
