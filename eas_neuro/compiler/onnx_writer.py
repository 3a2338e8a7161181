"""Builds an ONNX model, one operator at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, checker, helper, numpy_helper

from eas_neuro.errors import UserError

OPSET = 17

Operand = str | float | NDArray


class Writer:
    """Each method adds to the model, and gives the name of the result."""

    def __init__(self) -> None:
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._bytes = 0

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name, array = f"constant{len(self._constants)}", np.asarray(value, dtype)
        self._bytes += array.nbytes
        if self._bytes > checker.MAXIMUM_PROTOBUF:
            raise UserError("The network's weights pass 2 GB, which one ONNX file cannot hold.")
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        """An input that is not a name becomes a float constant."""
        return self.op_with_results(1, kind, *inputs, **attributes)[0]

    def op_with_results(
        self, count: int, kind: str, *inputs: Operand, **attributes: Any
    ) -> list[str]:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{kind}{len(self._nodes)}.{index}" for index in range(count)]
        self._nodes.append(helper.make_node(kind, names, results, **attributes))
        return results

    def to_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def cut(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.op("Slice", x, *map(self.integers, (start, stop, axis)))

    def conv(self, x: str, weight: NDArray, *bias: NDArray, stride: int = 1) -> str:
        size = weight.shape[-1]
        shape = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return self.op("Conv", x, weight, *bias, **shape)

    def finish(self, x: str, name: str, shape: Sequence[int]) -> bytes:
        """The model whose one output is `x`, without what `x` does not need."""
        nodes, needed = [helper.make_node("Identity", [x], [name])], {x}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        constants = [constant for constant in self._constants if constant.name in needed]
        graph = helper.make_graph(nodes[::-1], "eas-snn", self._inputs, [output], constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()
