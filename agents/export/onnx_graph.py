"""Building an ONNX graph of standard operators."""

from importlib import import_module
from typing import Any

import numpy as np

from protorefine import __version__
from protorefine.commands import install_command

# Those of ONNX 1.12. The library's defaults are the newest, which most runtimes refuse.
_OPSET, _IR_VERSION = 17, 8


class Graph:
    """Collects nodes. A value is the name of a node's output, or else numbers to store."""

    def __init__(self, real: Any) -> None:
        """`real` is the type of all arithmetic, float32 or float64."""
        self.real = np.dtype(real)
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
        if (numbers := np.asarray(numbers)).dtype == float:
            numbers = numbers.astype(self.real)
        self._stored.append(self._onnx.numpy_helper.from_array(numbers, name))
        return name

    def packed(self, numbers: np.ndarray, dtype: Any) -> str:
        """Numbers that are stored in the smallest type that holds them exactly."""
        with np.errstate(all="ignore"):
            narrowed = (numbers.astype(kind) for kind in (np.uint8, np.int16, np.float32))
            return self.cast(next((n for n in narrowed if (n == numbers).all()), numbers), dtype)

    def cast(self, value: Any, dtype: Any) -> str:
        return self("Cast", value, to=self._type(dtype))

    def clipped(self, values: str, low: Any, high: Any) -> str:
        return self("Min", self("Max", values, low), high)

    def squared_lengths(self, rows: str) -> str:
        return self("ReduceSumSquare", rows, axes=[1])

    def first_largest(self, rows: str) -> str:
        return self("ArgMax", rows, axis=1, keepdims=0)

    def columns(self, rows: str, columns: Any) -> str:
        return self("Gather", rows, np.asarray(columns, np.int64), axis=1)

    def read(self, rows: str, columns: np.ndarray, labels: np.ndarray) -> str:
        """These columns, each as a number or, if it has a label, as that label's flag."""
        picked = self.columns(rows, columns)
        if (numbers := np.isnan(labels)).all():
            return picked
        flags = self.cast(self("Equal", picked, np.nan_to_num(labels)), self.real)
        return self("Where", numbers, picked, flags)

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
