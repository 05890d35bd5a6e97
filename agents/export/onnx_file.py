"""The policy as an ONNX model of standard operators.

Inside, all is float64, as in the policy. 1 / (1 + d²) gets d² as a difference of larger squares,
and the weights on those features largely cancel, so float32 would lose two of its seven digits.
"""

import json
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from protorefine import __version__
from protorefine.agents.export.scorers import Layers, Nearest, Scorer, Table
from protorefine.agents.spaces.actions import ActionCodec, FiniteActions, given_masks
from protorefine.agents.spaces.observations import ObservationCodec, bounds
from protorefine.commands import install_command
from protorefine.control.policy import FourierLayer, PrototypeLayer
from protorefine.files import PathLike
from protorefine.learner.memory import Memory
from protorefine.maths.neighbours import TIE
from protorefine.models.normaliser import Normaliser

# Those of ONNX 1.12. The library's defaults are the newest, which most runtimes refuse.
_OPSET, _IR_VERSION = 17, 8


def render(
    scorer: Scorer, memory: Memory, observing: ObservationCodec, acting: ActionCodec, masked: bool
) -> bytes:
    graph = _Graph()
    given = graph.input("observation", np.float32, ["batch", observing.size])
    rows = wide = graph.cast(given, float)
    if memory.length:
        windows = _windows(graph, memory, rows)
        wide = graph("Concat", rows, windows, axis=1)
    scores = _SCORES[type(scorer)](graph, scorer, wide)
    action, flat = (
        _best(graph, acting, scores, masked) if acting.count else _scaled(graph, acting, scores)
    )
    graph.output("action", action, acting.space.dtype, ["batch", *acting.space.shape])
    if memory.length:
        state = graph.cast(_next_state(graph, memory, rows, flat(), windows), np.float32)
        graph.output("next_state", state, np.float32, ["batch", memory.state_size])
    model = graph.model()
    model.metadata_props.add(key="observation", value=json.dumps(observing.labels))
    return model.SerializeToString()


def load(path: PathLike, observing: ObservationCodec, acting: ActionCodec) -> Callable[..., Any]:
    """The file under ONNX Runtime, as `predict_with_state` of the Python file, for batches."""
    try:
        import onnxruntime
    except ImportError:
        raise ValueError(f"Running ONNX needs onnxruntime: {install_command('onnx')}") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3  # errors only
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    masked = any(given.name == "action_masks" for given in session.get_inputs())

    def predict(observations: Any, state: Any, starts: Any, action_masks: Any) -> tuple[Any, Any]:
        rows = observing.encode(observations)[0]
        inputs = {"observation": rows.astype(np.float32)}
        if state is not None:
            kept = np.logical_not(starts).reshape(-1, 1)
            inputs["state"] = (state * kept).astype(np.float32)
        if masked:
            assert isinstance(acting, FiniteActions)
            masks = np.ones(acting.count, bool) if action_masks is None else action_masks
            joint = given_masks(acting, masks, len(rows))
            inputs["action_masks"] = acting.written_masks(joint)
        actions, *states = session.run(None, inputs)
        return actions, states[0] if states else None

    return predict


class _Graph:
    """Collects nodes. A value is the name of a node's output, or else numbers to store."""

    def __init__(self) -> None:
        try:
            self._onnx = import_module("onnx")
        except ImportError:
            raise ValueError(
                f"Writing ONNX needs onnx: {install_command('onnx')} (a .py file needs nothing)."
            ) from None
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._stored: list[Any] = []
        self._nodes: list[Any] = []

    def __call__(self, operator: str, *values: Any, **attributes: Any) -> str:
        inputs = [value if isinstance(value, str) else self.store(value) for value in values]
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def input(self, name: str, dtype: Any, shape: list[Any], default: Any = None) -> str:
        self._inputs.append(self._described(name, dtype, shape))
        if default is not None:
            self._stored.append(self._onnx.numpy_helper.from_array(default.astype(dtype), name))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: list[Any]) -> None:
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._described(name, dtype, shape))

    def store(self, numbers: Any) -> str:
        name = f"numbers_{len(self._stored)}"
        self._stored.append(self._onnx.numpy_helper.from_array(np.asarray(numbers), name))
        return name

    def packed(self, numbers: np.ndarray, dtype: Any) -> str:
        """Numbers that are stored in the smallest type that holds them exactly."""
        with np.errstate(all="ignore"):
            narrowed = (numbers.astype(kind) for kind in (np.uint8, np.int16, np.float32))
            return self.cast(next((n for n in narrowed if (n == numbers).all()), numbers), dtype)

    def cast(self, value: Any, dtype: Any) -> str:
        return self("Cast", value, to=self._type(dtype))

    def model(self) -> Any:
        helper = self._onnx.helper
        return helper.make_model(
            helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, self._stored),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="protorefine",
            producer_version=__version__,
        )

    def _described(self, name: str, dtype: Any, shape: list[Any]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), shape)

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _layers(graph: _Graph, scorer: Layers, observations: str) -> str:
    metric, layers = scorer.basis
    points = _standardised(graph, scorer.normaliser, observations)
    # A column of zeros before the metric becomes the constant feature.
    features = graph("MatMul", points, np.pad(metric, [(0, 0), (1, 0)]))
    features = graph("Add", features, np.eye(1, 1 + metric.shape[1]))
    for layer in layers:
        features = graph("Concat", features, _layer(graph, layer, features), axis=1)
    scores = graph("MatMul", features, scorer.weights)
    return scores if scorer.limits is None else _clipped(graph, scores, *scorer.limits)


def _layer(graph: _Graph, layer: PrototypeLayer | FourierLayer, before: str) -> str:
    places = graph("MatMul", before, layer.projection)
    if isinstance(layer, FourierLayer):
        return graph("Sin", graph("Add", places, np.pi / 2))  # older runtimes lack a float64 Cos
    squares = graph("Add", graph("MatMul", places, layer.lifted[:-1]), layer.lifted[-1])
    return graph("Reciprocal", graph("Add", squares, _squared_lengths(graph, places)))


def _table(graph: _Graph, scorer: Table, observations: str) -> str:
    offsets = graph("Sub", _clipped(graph, observations, scorer.low, scorer.high), scorer.low)
    places = graph("ReduceSum", graph("Mul", offsets, scorer.strides), [1], keepdims=0)
    return _looked_up(graph, scorer, graph.cast(places, np.int64))


def _nearest(graph: _Graph, scorer: Nearest, observations: str) -> str:
    points = _standardised(graph, scorer.normaliser, observations)
    states = _standardised(graph, scorer.normaliser, graph.packed(scorer.states, float))
    # By products, since differences would take memory for every coordinate of every pair.
    products = graph("MatMul", points, graph("Transpose", graph("Mul", states, -2.0)))
    squares = graph("Add", products, graph("Transpose", _squared_lengths(graph, states)))
    squares = graph("Max", graph("Add", squares, _squared_lengths(graph, points)), 0.0)
    least = graph("ReduceMin", squares, axes=[1])
    # ONNX Runtime would drop a product with 1 + TIE, which it rounds to 1.
    limit = graph("Add", least, graph("Mul", least, TIE))
    nearest = graph.cast(graph("LessOrEqual", squares, limit), np.float32)
    return _looked_up(graph, scorer, _first_largest(graph, nearest))


_SCORES: dict[type, Callable[..., str]] = {Layers: _layers, Table: _table, Nearest: _nearest}


def _windows(graph: _Graph, memory: Memory, observations: str) -> str:
    """As `Memory.recall`. The state's default, one row of zeros, stands for first steps."""
    size, count, observed = memory.state_size, len(memory.depths), memory.signals.observed
    state = graph.cast(
        graph.input("state", np.float32, ["states", size], np.zeros((1, size))), float
    )
    seen = _read(
        graph, observations, memory.signals.columns[:observed], memory.signals.labels[:observed]
    )
    first = graph("Add", graph("MatMul", seen, memory.prior[1:]), memory.prior[0])
    first = _clipped(graph, first, *memory.limits)
    first = graph("Round", first) if memory.wide_layout.discrete else first
    newest = graph("MatMul", seen, 1.0 * (np.arange(observed)[:, None] == memory.sources))
    carried = graph("Add", graph("Slice", state, [count], [size], [1]), newest)
    mismatch = graph("Sub", graph("Slice", state, [0], [count], [1]), 1.0 * memory.depths)
    return graph("Where", graph("Less", _squared_lengths(graph, mismatch), 0.5), carried, first)


def _next_state(graph: _Graph, memory: Memory, observations: str, flat: str, windows: str) -> str:
    """As `Memory.state_after`."""
    step = _read(graph, graph("Concat", observations, flat, axis=1), *memory.signals[:2])
    signs = np.where(np.arange(len(memory.depths)) < memory.signals.observed, -1.0, 1.0)
    sources = graph("Concat", graph("Mul", step, signs), windows, axis=1)
    depths = graph("Expand", 1.0 * memory.depths, graph("Shape", step))
    carried = graph("Gather", sources, memory.sources.astype(np.int64), axis=1)
    return graph("Concat", depths, carried, axis=1)


# The environment's action, and a function that adds the nodes of the flat one.
_Action = tuple[str, Callable[[], str]]


def _best(graph: _Graph, acting: ActionCodec, scores: str, masked: bool) -> _Action:
    if masked:
        scores = graph("Where", _allowed(graph, acting), scores, -np.inf)
    actions = acting.decode(np.arange(acting.count))
    best = _first_largest(graph, scores)
    return graph("Gather", actions, best), lambda: graph.cast(graph("Unsqueeze", best, [1]), float)


def _allowed(graph: _Graph, acting: ActionCodec) -> str:
    """Joint masks from an input in either of the agent's forms, which its width tells apart."""
    low, high = bounds(acting.space)
    counts, joint = (high - low + 1).astype(np.int64), np.arange(acting.count, dtype=np.int64)
    # It has no default value, since OpenVINO turns an input that has one into a constant.
    masks = graph.input("action_masks", bool, ["masks", "flags" if len(low) > 1 else acting.count])
    if len(low) == 1:
        return masks
    by_part = graph("Equal", graph("Shape", masks, start=1), counts.sum())
    # This fails for any other width, which would otherwise be misread in silence.
    shape = graph("Where", by_part, [0, counts.sum()], [0, acting.count])
    flags = graph.cast(graph("Reshape", masks, shape), np.float32)
    of_parts = np.column_stack(np.unravel_index(joint, counts)) + counts.cumsum() - counts
    columns = graph("Where", by_part, graph.packed(of_parts, np.int64), joint[:, None])
    needed = graph("Gather", flags, columns, axis=1)
    return graph.cast(graph("ReduceMin", needed, axes=[2], keepdims=0), bool)


def _scaled(graph: _Graph, acting: ActionCodec, scores: str) -> _Action:
    space = acting.space
    low, high = bounds(space)
    values = graph("Add", graph("Mul", scores, (high - low) / 2), (high + low) / 2)
    values = _clipped(graph, values, low, high)
    if np.dtype(space.dtype).kind != "f":
        values = graph("Round", values)
    action = graph.cast(graph("Reshape", values, [-1, *space.shape]), space.dtype)
    return action, lambda: _clipped(graph, scores, -1.0, 1.0)


def _read(graph: _Graph, rows: str, columns: np.ndarray, labels: np.ndarray) -> str:
    """These columns, each as a number or, if it has a label, as that label's flag."""
    picked = graph("Gather", rows, columns.astype(np.int64), axis=1)
    if (numbers := np.isnan(labels)).all():
        return picked
    flags = graph.cast(graph("Equal", picked, np.nan_to_num(labels)), float)
    return graph("Where", numbers, picked, flags)


def _standardised(graph: _Graph, normaliser: Normaliser, observations: str) -> str:
    picked = _read(graph, observations, normaliser.columns, normaliser.labels)
    standard = graph("Div", graph("Sub", picked, normaliser.mean), normaliser.scale)
    return _clipped(graph, standard, normaliser.floor, normaliser.ceiling)


def _looked_up(graph: _Graph, scorer: Table | Nearest, places: str) -> str:
    rows = graph("Gather", graph.packed(scorer.rows, np.int64), places)
    return graph("Gather", graph.packed(scorer.scores, float), rows)


def _clipped(graph: _Graph, values: str, low: Any, high: Any) -> str:
    return graph("Min", graph("Max", values, low), high)


def _squared_lengths(graph: _Graph, rows: str) -> str:
    return graph("ReduceSumSquare", rows, axes=[1])


def _first_largest(graph: _Graph, rows: str) -> str:
    return graph("ArgMax", rows, axis=1, keepdims=0)
