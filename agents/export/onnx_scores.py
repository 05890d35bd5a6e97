"""The ONNX nodes that turn rows into scores.

In float64, squared distances come from products, since differences take memory for every
coordinate of every pair. In float32 those products would cancel, so differences are taken.
"""

import numpy as np

from protorefine.agents.export import float32
from protorefine.agents.export.onnx_graph import Graph
from protorefine.agents.export.scorers import Layers, Nearest, Scorer, Table
from protorefine.control.policy import FourierLayer, PrototypeLayer
from protorefine.maths.neighbours import TIE
from protorefine.models.normaliser import Normaliser


def scores(graph: Graph, scorer: Scorer, rows: str) -> str:
    single = graph.real == np.float32
    if isinstance(scorer, Layers):
        return _layers(graph, float32.rearranged(scorer) if single else scorer, rows)
    states = (
        _place_in_table(graph, scorer, rows)
        if isinstance(scorer, Table)
        else _nearest(graph, scorer, rows)
    )
    found = graph("Gather", graph.packed(scorer.rows, np.int64), states)
    return graph("Gather", graph.packed(scorer.scores, graph.real), found)


def _layers(graph: Graph, scorer: Layers, rows: str) -> str:
    metric, layers = scorer.basis
    points = _standardised(graph, scorer.normaliser, rows)
    # A column of zeros before the metric becomes the constant feature.
    features = graph("MatMul", points, np.pad(metric, [(0, 0), (1, 0)]))
    features = graph("Add", features, np.eye(1, 1 + metric.shape[1]))
    for layer in layers:
        features = graph("Concat", features, _layer(graph, layer, features), axis=1)
    found = graph("MatMul", features, scorer.weights)
    return found if scorer.limits is None else graph.clipped(found, *scorer.limits)


def _layer(graph: Graph, layer: PrototypeLayer | FourierLayer, before: str) -> str:
    places, single = graph("MatMul", before, layer.projection), graph.real == np.float32
    if isinstance(layer, FourierLayer):
        # Older runtimes lack a float64 Cos.
        return graph("Cos", places) if single else graph("Sin", graph("Add", places, np.pi / 2))
    if single:
        gaps = graph("Sub", graph("Unsqueeze", places, [1]), float32.centres(layer))
        return graph("Reciprocal", graph("Add", _summed_squares(graph, gaps), 1.0))
    squares = graph("Add", graph("MatMul", places, layer.lifted[:-1]), layer.lifted[-1])
    return graph("Reciprocal", graph("Add", squares, graph.squared_lengths(places)))


def _place_in_table(graph: Graph, scorer: Table, rows: str) -> str:
    offsets = graph("Sub", graph.clipped(rows, scorer.low, scorer.high), scorer.low)
    places = graph("ReduceSum", graph("Mul", offsets, scorer.strides), [1], keepdims=0)
    return graph.cast(places, np.int64)


def _nearest(graph: Graph, scorer: Nearest, rows: str) -> str:
    normaliser, seen = scorer.normaliser, graph.packed(scorer.states, graph.real)
    if single := graph.real == np.float32:
        limits, read = float32.raw_limits(normaliser), (normaliser.columns, normaliser.labels)
        points, states = (graph.clipped(graph.read(each, *read), *limits) for each in (rows, seen))
        gaps = graph("Sub", graph("Unsqueeze", points, [1]), states)
        squares = _summed_squares(graph, graph("Div", gaps, normaliser.scale))
    else:
        points, states = (_standardised(graph, normaliser, each) for each in (rows, seen))
        products = graph("MatMul", points, graph("Transpose", graph("Mul", states, -2.0)))
        squares = graph("Add", products, graph("Transpose", graph.squared_lengths(states)))
        squares = graph("Max", graph("Add", squares, graph.squared_lengths(points)), 0.0)
    least = graph("ReduceMin", squares, axes=[1])
    # ONNX Runtime would drop a product with 1 + TIE, which it rounds to 1.
    limit = graph("Add", least, graph("Mul", least, float32.TIE if single else TIE))
    return graph.first_largest(graph.cast(graph("LessOrEqual", squares, limit), np.float32))


def _standardised(graph: Graph, normaliser: Normaliser, rows: str) -> str:
    picked = graph.read(rows, normaliser.columns, normaliser.labels)
    standard = graph("Div", graph("Sub", picked, normaliser.mean), normaliser.scale)
    return graph.clipped(standard, normaliser.floor, normaliser.ceiling)


def _summed_squares(graph: Graph, gaps: str) -> str:
    return graph("ReduceSumSquare", gaps, axes=[2], keepdims=0)
